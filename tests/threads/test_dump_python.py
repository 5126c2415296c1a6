"""`dtl stacks` on Python, against py-spy."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import dtl as api
from dtl.config.options import Options
from dtl.output.threads import dump_text
from tests.runtimes.python.support import Python
from tests.runtimes.versions import builds
from tests.support.running import wait_until
from tests.support.tools import run
from tests.threads.support import PROGRAMS, settle, started, switches, tell

pytestmark = pytest.mark.kernel

PYTHONS = builds("python", "python3", "/usr/bin/python3")
PY_SPY = Path(sys.executable).with_name("py-spy")


@pytest.fixture(params=PYTHONS)
def python(request):
    return Python(PYTHONS[request.param])


@contextmanager
def threads_of(python, order):
    with started(python.path, "-I", "-Xgil=1", PROGRAMS / "gil.py", order) as process:
        settle(process.pid)
        yield process, json.loads(process.greeting)


def take(process):
    return api.stacks(process.pid, warn=pytest.fail)


def held(process, tid):
    """A dump, once the thread has blocked with the GIL and another has come to want it."""

    def attempt():
        dump = take(process)
        holders = [(each.tid, each.state) for each in dump.threads if each.has_gil]
        wanted = any(each.wait and each.wait.kind == "gil" for each in dump.threads)
        is_blocked = any(
            "ffi" in str(x) for each in dump.threads if each.has_gil for x in each.stack
        )
        return holders == [(tid, "sleeping")] and wanted and is_blocked and dump

    tell(process)
    return wait_until(attempt, "the GIL to be held")


def test_frames_equal_py_spys():
    with threads_of(Python("/usr/bin/python3"), "hold") as (process, tids):
        before = switches(process.pid)
        dump = take(process)
        assert switches(process.pid) == before
        theirs = json.loads(run(PY_SPY, "dump", "--json", "--pid", process.pid))
        busy = held(process, tids["keeper"])
        owners = json.loads(run(PY_SPY, "dump", "--json", "--pid", process.pid))
    ours = {
        thread.tid: [
            (x.function.rpartition(".")[2], x.file, x.line) for x in thread.stack if x.runtime
        ]
        for thread in dump.threads
    }
    assert len(ours) == 5
    assert ours == {
        thread["os_thread_id"]: [
            (x["name"].rpartition(".")[2], x["filename"], x["line"]) for x in thread["frames"]
        ]
        for thread in theirs
    }
    assert dump.processes[0].gil == "free"
    assert "no thread has the GIL" in dump_text(dump, Options())
    assert [each["os_thread_id"] for each in owners if each["owns_gil"]] == [tids["keeper"]]
    assert f"the GIL is held by thread {tids['keeper']} " in dump_text(busy, Options())
    assert not busy.deadlocks


def test_a_deadlock_through_the_gil(python):
    with threads_of(python, "knot") as (process, tids):
        dump = held(process, tids["keeper"])
    (cycle,) = dump.deadlocks
    assert {each.tid: (each.wait.kind, each.wait.holder) for each in cycle} == {
        tids["keeper"]: ("mutex", tids["asker"]),
        tids["asker"]: ("gil", tids["keeper"]),
    }
    reader = next(each for each in dump.threads if each.tid == tids["reader"])
    assert [x.function for x in reader.stack if x.runtime][:5] == ["descend"] * 4 + ["reader"]
