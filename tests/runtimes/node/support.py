"""Runs JavaScript programs that note their own stacks with witness.js, and compares dtl's."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.runtimes.python.support import is_whole, noted, stacks_in
from tests.runtimes.versions import builds
from tests.support.running import dtl

HERE = Path(__file__).parent
NODES = builds("node", "node", shutil.which("node") or "/usr/bin/node")
ON_X86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="V8 is known on x86-64")


def at_hits(stack="jstack(1000)", probe="syscall::ftruncate:entry", only="progenyof($target)"):
    return f"{probe} /arg0 == 999 && {only}/ {{ trace(arg1); {stack}; }}"


class Node:
    def __init__(self, path, folder):
        self.path, self.folder = path, folder
        self.output = folder / "out.json"

    def command(self, text, *flags, name="app.js"):
        (self.folder / name).write_bytes(text.encode())
        return [str(self.path), *flags, str(self.folder / name)]

    def trace(self, text, *flags, script=None, name="app.js"):
        """dtl's stacks and the program's own, each by the number of the hit."""
        command = shlex.join(self.command(text, *flags, name=name))
        options = ("--format", "json", "-o", self.output, "-x", "rawstacks", "-x", "bufsize=32m")
        result = dtl("-qn", script or at_hits(), *options, "-c", command, cwd=self.folder)
        assert all("SIGKILL" in line for line in result.err.splitlines()), result.err
        return stacks_in(self.output), noted(self.folder)


def javascript_frames(stack):
    """Those beyond the witness's own."""
    found = [(f["function"], f.get("file"), f.get("line")) for f in stack if "runtime" in f]
    names = [name for name, _, _ in found]
    return found[names.index("noteHit") + 1 :] if "noteHit" in names else found


def comparable(frames):
    """Without built-ins, which are native frames if they are C++, and are gone if inlined.

    Node renames many of its own functions as it runs, and dtl has the names in the source.
    """
    frames = [(None if name == "eval" else name, file, line) for name, file, line in frames]
    return [
        (
            "" if file.startswith("node:") else name or "<anonymous>",
            file.removeprefix("file://"),
            at,
        )
        for name, file, at in frames
        if file
    ]


def assert_same(ours, theirs):
    """One hit in 400 may have a frame that is marked unknown: see docs/node.md."""
    assert ours.keys() == theirs.keys() and ours
    spare = len(ours) // 400
    for number, stack in ours.items():
        frames = javascript_frames(stack)
        if spare and [frame["kind"] for frame in stack].count("unknown") == 1:
            spare -= 1
            true, known = comparable(theirs[number]), comparable(frames)
            assert any(known == true[:n] + true[n + 1 :] for n in range(len(true))), number
            continue
        assert comparable(frames) == comparable(theirs[number]), number
        assert is_whole(stack), stack
        built_in = iter(name for name, file, _ in theirs[number] if not file)
        assert all((name or "") in built_in for name, file, _ in frames if not file), stack
