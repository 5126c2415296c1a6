"""Modules, their ids and tables, and the names of runtimes' functions do not pile up."""

import gc
import os
import subprocess
import sys
from weakref import WeakSet

import pytest

from dtl import Record, Session, Stack
from dtl.collect import runtime_frames
from dtl.live import reclaimer
from tests.support.running import wait_until

pytestmark = pytest.mark.kernel

PROGRAM = """
#include <unistd.h>
__attribute__((noipa)) int unique_0000(void) { return getppid() + 1; }
int main(void) { return !unique_0000(); }
"""
PYTHON = """
import os, sys
for line in sys.stdin:
    for n in range(*map(int, line.split())):
        exec(f"def made_{n}(): os.getppid()\\nmade_{n}()")
"""
HOLDING = """
syscall::getppid:entry /{mine}/ {{ {stack}; }}
syscall::getppid:entry /{mine} && !taken++/ {{ first = {stack}; }}
END {{ printf("%k", first); }}
"""


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(reclaimer, "_CODE_PERIOD", 0)
    monkeypatch.setattr(reclaimer, "_CODE_REST", 0)
    monkeypatch.setattr(runtime_frames, "_FEW_FUNCTIONS", 100)
    monkeypatch.setattr(reclaimer, "_FEW_FUNCTIONS", 100)


class Watched:
    def __init__(self, session, prefix):
        self.session, self.prefix, self.names = session, prefix, []

    def poll(self):
        records = [each for each in self.session.poll(0.01) if isinstance(each, Record)]
        values = [value for each in records for item in each.items for value in item.values]
        for stack in (each for each in values if isinstance(each, Stack)):
            self.names.append([f.function for f in stack if self.prefix in (f.function or "")])
        return len(self.names)

    def until(self, count):
        wait_until(lambda: self.poll() >= count, "records")

    def finish(self):
        self.session.stop()
        while not self.session.finished:
            self.poll()


def test_programs_come_and_go(build, tmp_path):
    content, count = build(PROGRAM, "-O2").read_bytes(), 240
    script = HOLDING.format(mine=f"ppid == {os.getpid()}", stack="ustack()")
    with Session(script) as session:
        watched, alive = Watched(session, "unique_"), WeakSet()
        for first in range(0, count, 20):
            paths = [tmp_path / f"program_{n}" for n in range(first, first + 20)]
            for n, path in enumerate(paths, first):
                path.write_bytes(content.replace(b"unique_0000", b"unique_%04d" % n))
                path.chmod(0o700)
                subprocess.run([path], check=True)
            watched.until(first + 20)
            alive.update(session.context.modules)
            for path in paths:
                path.unlink()
                watched.poll()
        maps = session._live.tracing.maps
        ids_made = int.from_bytes(maps["walk_totals"].memory[:8], sys.byteorder)
        tables = {key[4:] for key, _ in maps["unwind_tables"].items()}
        gc.collect()
        modules = len(alive)
        watched.finish()

    assert watched.names == [[f"unique_{n:04}"] for n in [*range(count), 0]]
    assert max(ids_made, len(tables), modules) < count // 2


def test_a_python_process_makes_functions_without_end(spawn):
    target, count = spawn(sys.executable, "-c", PYTHON), 1000
    script = HOLDING.format(mine=f"pid == {target.pid}", stack="jstack()")
    with Session(script, pid=target.pid) as session:
        watched = Watched(session, "made_")
        # The first ones come again, long after their names have been freed.
        for done, first in enumerate([*range(0, count, 100), 0], 1):
            print(first, first + 100, file=target.stdin, flush=True)
            watched.until(100 * done)
            for _ in range(5):
                watched.poll()
        _, functions = session._live.tracing.stacks.sizes()
        watched.finish()

    assert watched.names == [[f"made_{n}"] for n in [*range(count), *range(100), 0]]
    assert functions < count // 2
