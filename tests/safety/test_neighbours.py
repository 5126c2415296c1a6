"""dtl beside another dtl, beside gdb, and beside a target that will not keep still."""

import os
import random
import re
import subprocess
import sys
from contextlib import closing

import pytest

from dtl import DtlError, Session
from tests.support.running import OWN_PID_NAMESPACE, Tracer, dtl
from tests.support.worker import ENTRY

pytestmark = pytest.mark.kernel

COUNT = "pid$target:a.out:work:entry, pid$target:a.out:work:return { @ = count(); }"


def test_two_runs_on_one_process_count_the_same_calls(worker):
    target = worker(4)
    untraced = target.code()
    with Tracer("-n", COUNT, "-p", target.pid) as first:
        with Tracer("-n", COUNT, "-p", target.pid, "-x", "nomulti") as second:
            assert target.ask(1000) == 4000
            assert second.interrupt().lines == ["8000"]
        target.ask(1000)
        assert first.interrupt().lines == ["16000"]
    assert target.code() == untraced


@pytest.mark.parametrize("flags", [[], ["-Z"]])
def test_gdb_keeps_its_breakpoints_and_dtl_its_count(worker, spawn, flags):
    target = worker()
    steps = ["break getppid", "ignore 1 1000", "echo attached\\n", "continue", "info breakpoints"]
    debugger = spawn("gdb", "-batch", "-nx", "-p", target.pid, *(f"-ex={step}" for step in steps))
    assert "attached\n" in iter(debugger.stdout.readline, "")
    with Tracer("-n", ENTRY + "{ @ = count(); }", "-p", target.pid, *flags) as tracer:
        assert target.ask(50) == 50
        target.end()
        result = tracer.finish()
    assert result.lines == ["50"]
    assert ("cannot hold" in result.err) == bool(flags)
    assert "already hit 50 times" in debugger.stdout.read()


def test_a_target_that_exits_or_execs_during_the_attach_gives_a_clean_message(spawn):
    script = "pid$target:libc::entry { @[ustack()] = count(); } tick-1s { exit(0); }"
    moments = random.Random(8)
    for ending in ["exit", "exec sleep 0.05"] * 6:
        target = spawn("sh", "-c", f"sleep {moments.uniform(0.05, 0.6):.3f}; {ending}")
        result = dtl("-qn", script, "-p", target.pid, "-o", os.devnull, status=None)
        assert result.status in (0, 1), result.err
        if result.status:
            assert re.search("exited|called exec|has no module 'libc'", result.err), result.err


def test_an_exec_between_the_attach_and_the_start_is_reported(spawn):
    def across_an_exec(script):
        target = spawn("sh", "-c", "echo; read _; exec cat")
        target.stdout.readline()
        with closing(Session(script, warn=warnings.append)) as session:
            session.attach(target.pid)
            print("\nechoed", file=target.stdin, flush=True)
            assert target.stdout.readline() == "echoed\n"
            session.start()

    warnings = []
    across_an_exec("pid$target:libc:read:entry {}")
    assert ["called exec" in warning for warning in warnings] == [True]
    with pytest.raises(DtlError, match="called exec while dtl was attaching"):
        across_an_exec("pid$target:dash::entry {}")


REUSE = """
import subprocess, dtl
first = subprocess.Popen(["sh", "-c", "echo; read _"], stdin=-1, stdout=-1)
first.stdout.readline()
session = dtl.Session("pid$target:libc:exit:entry { trace(pid); }", pid=first.pid)
session.check()
first.kill(); first.wait()
with open("/proc/sys/kernel/ns_last_pid", "w") as last:
    last.write(str(first.pid - 1))
assert subprocess.Popen(["sleep", "100"]).pid == first.pid
try:
    session.start()
except dtl.DtlError as error:
    print(error)
"""


def test_a_reused_pid_is_not_traced():
    command = [*OWN_PID_NAMESPACE, sys.executable, "-c", REUSE]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "process 2 exited before it could be traced\n"
