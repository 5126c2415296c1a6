"""The completion scripts, by pressing Tab in the real shells."""

import os

import pytest

from dtl.base.errors import UsageError
from dtl.tools.shell_completion import script
from tests.repl.terminal import Terminal

SHELLS = {
    "bash": ("bash --norc", "source ./_dtl"),
    "zsh": ("zsh -f", "autoload -U compinit; compinit -u -D; source ./_dtl"),
    "zsh from fpath": ("zsh -f", "fpath+=($PWD); autoload -U compinit; compinit -u -D"),
}
CASES = {
    "dtl ann": "dtl annotate",
    "dtl offc": "dtl offcpu",
    "dtl latency --dur": "dtl latency --duration",
    "dtl scripts lockw": "dtl scripts lockwait",
    "dtl --form": "dtl --format",
    "dtl --format fla": "dtl --format flamegraph",
    "dtl --format=pp": "dtl --format=pprof",
    "dtl -q -x rawst": "dtl -q -x rawstacks",
    "dtl -s lea": "dtl -s leaks.d",
    "dtl annotate --sam": "dtl annotate --sample",
    "dtl report lea": "dtl report leaks.d",
    "dtl completion z": "dtl completion zsh",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_and_values(shell, tmp_path):
    command, load = SHELLS[shell]
    (tmp_path / "_dtl").write_text(script(command.split()[0]))
    (tmp_path / "leaks.d").touch()
    env = {"HOME": os.fspath(tmp_path), "EDITOR": "", "VISUAL": ""}
    with Terminal(*command.split(), cwd=tmp_path, env=env) as terminal:
        terminal.send(f"{load}; PS1='ready''> '\r")
        for typed, completed in CASES.items():
            terminal.until(lambda: terminal.line == "ready>", "the prompt")
            terminal.send(f"{typed}\t")
            terminal.expect(f"^ready> {completed}=?$")
            terminal.send("\x15")


def test_another_shell_is_refused():
    with pytest.raises(UsageError, match="bash and zsh"):
        script("fish")
