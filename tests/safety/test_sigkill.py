"""However dtl dies, its targets go on as if it had never been there."""

import os
import random
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.running import DTL, PATIENCE, Tracer, wait_until

pytestmark = pytest.mark.kernel

SCRIPT = """
pid$target:a.out:triangle:, pid$target:libc:malloc:entry { @[ustack()] = count(); }
shop$target:::round { printf("%d\\n", arg0); }
syscall::wait4:entry /pid == $target/ { @waits = count(); }
tick-50ms { printa(@); }
tick-200ms { exit(0); }
"""
HOLDING = ["-Z", "-x", "follow", "-n", "pid$target:libm:cbrt:entry { @roots = count(); }"]


@pytest.fixture
def program(build):
    return build(Path(__file__).with_name("target.c"), "-O2")


def report(target):
    """Failures and the semaphore, once both of the target's threads have moved on."""
    print(file=target.stdin, flush=True)
    assert select.select([target.stdout], [], [], PATIENCE)[0], "the target is stuck"
    return [int(word) for word in target.stdout.readline().split()[1:]]


def code_of(pid):
    """The program's and the C library's instructions, as they are in memory."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    wanted = [x for x in lines if " r-xp " in x and x.endswith(("/target", "/libc.so.6"))]
    ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in wanted]
    assert len(ranges) == 2
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return [os.pread(memory.fileno(), end - start, start) for start, end in ranges]


def bpf_objects(pid):
    """(kind, id) of each BPF program, map and link that a process holds."""
    found = set()
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            fields = [line.split() for line in path.read_text().splitlines()]
        except OSError:
            continue
        found |= {
            (f[0][:-4], f[1]) for f in fields if f and f[0] in ("prog_id:", "map_id:", "link_id:")
        }
    return found


def still_exists(kind, number):
    command = ["bpftool", kind, "show", "id", number]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def duration(command, environment):
    """Of a whole run, once the cache is warm."""
    for _ in range(2):
        started = time.monotonic()
        subprocess.run(command, env=environment, capture_output=True, check=True)
    return time.monotonic() - started


def kill_after(seconds, command, environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **quiet) as tracer:
        time.sleep(seconds)
        tracer.kill()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("flags", [[], HOLDING], ids=["plain", "holding"])
def test_a_target_survives_dtl_being_killed_at_any_moment(program, spawn, tmp_path, flags):
    target = spawn(program)
    assert report(target) == [0, 0]
    untraced, mounts = code_of(target.pid), Path("/proc/self/mountinfo").read_text()
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    command = [DTL, "-n", SCRIPT, *flags, "-p", str(target.pid)]
    whole, moments = duration(command, environment), random.Random(len(flags))
    for _ in range(100):
        kill_after(moments.uniform(0.05, 1) * whole, command, environment)
        wait_until(lambda: code_of(target.pid) == untraced, "the code to be restored")
        wait_until(lambda: report(target) == [0, 0], "no failure, and a semaphore of 0")
    assert "TracerPid:\t0\n" in Path(f"/proc/{target.pid}/status").read_text()
    assert os.listdir(tmp_path) == []
    assert Path("/proc/self/mountinfo").read_text() == mounts


def test_nothing_is_left_in_the_kernel(program, spawn):
    target = spawn(program)
    endless = SCRIPT.replace("exit(0);", "")
    with Tracer("-n", endless, *HOLDING, "-p", target.pid) as tracer:
        assert report(target) == [0, 1]
        held = {each for each in bpf_objects(tracer.process.pid) if still_exists(*each)}
        assert {kind for kind, _ in held} == {"prog", "map", "link"}
        tracer.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not any(still_exists(*each) for each in held), "the objects to go")
    assert report(target) == [0, 0]
