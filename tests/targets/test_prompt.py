"""Choosing targets in the REPL, and completing their names."""

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from dtl.repl.catalog import Catalog
from dtl.repl.commands import COMMANDS
from dtl.repl.completion import Suggester
from dtl.repl.worksheet import Worksheet
from dtl.session import Session
from tests.repl.terminal import Terminal
from tests.support.containers import inside, path_of, unique
from tests.support.running import DTL, dtl
from tests.support.tools import run

pytestmark = pytest.mark.kernel


def test_one_clause_follows_a_run_a_cgroup_and_a_name(caller, cgroup, paused, spawn, tmp_path):
    with Terminal(DTL, "--wait", caller, env={"XDG_STATE_HOME": str(tmp_path)}) as terminal:

        def enter(line, answer):
            terminal.until(lambda: terminal.line == "dtl>")
            terminal.send(f"{line}\r")
            terminal.until(lambda: answer in terminal.text)

        terminal.until(lambda: f"waiting for {caller}" in terminal.text)
        first = spawn(caller, 0)
        terminal.until(lambda: f"caught pid {first.pid}" in terminal.text)
        enter(f"pid$target:{caller.name}:work:entry {{ @ = count(); }}", "[1] live")
        assert first.wait() == 0
        enter(f":cgroup {cgroup}", f"attached to cgroup {path_of(cgroup)}")
        run(*inside(cgroup), caller, 9)
        enter(":detach", "detached from cgroup")
        named = paused(caller, "pause", 100)
        enter(f":attach {caller.name}", f"attached to pid {named.pid}")
        print(file=named.stdin, flush=True)
        assert named.wait() == 0
        enter(":print", " 111\n")


def test_targets_are_completed(caller, cgroup, paused, monkeypatch):
    unit, identity = f"{unique()}.service", unique("") * 2
    for name in (unit, f"docker-{identity}.scope", "$(odd).service"):
        (cgroup / name).mkdir()
    paused(caller, "pause")
    monkeypatch.setenv("PATH", str(caller.parent), prepend=":")
    with Session(editable=True) as session:
        suggester = Suggester(Catalog(session, Worksheet(session)), COMMANDS)
        for command, wanted in (
            (":attach ", caller.name),
            (":wait ", caller.name),
            (":cgroup ", path_of(cgroup)),
            (":unit ", unit),
            (":container ", identity),
            ("pid*:", caller.name),
            (f"pid*:{caller.name}:", "finish"),
        ):
            typed = Document(command + wanted[:-2])
            offers = suggester.get_completions(typed, CompleteEvent(completion_requested=True))
            assert next(offers).text == wanted
    for_shells = dtl("completion", "units").lines
    assert unit in for_shells
    assert "$(odd).service" not in for_shells
