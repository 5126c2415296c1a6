"""lockstat, against planted waits for the kernel's locks."""

from pathlib import Path

import pytest

from tests.support.running import OWN_PID_NAMESPACE, dtl

SOURCE = Path(__file__).with_name("programs") / "kernel_locks.c"
HELD = 50_000_000
SCRIPT = rf"""
lockstat:::adaptive-block /pid == $target && arg1 >= {HELD}/
{{
    printf("mutex %d %d\n", tid, args[1]);
}}
lockstat:::rw-block /pid == $target && arg1 >= {HELD} && arg2 == RW_WRITER/
{{
    printf("semaphore %d %d\n", tid, arg1);
    @[stack(), ustack()] = count();
}}
"""


@pytest.mark.kernel
def test_a_wait_lasts_while_the_lock_is_held_and_ends_within_the_call(build):
    result = dtl("-qn", SCRIPT, "-c", build(SOURCE, "-O2", "-pthread"), prefix=OWN_PID_NAMESPACE)
    calls = {(kind, tid): int(ns) for kind, tid, ns in map(str.split, result.err.splitlines())}
    lines = [line.split() for line in result.lines if line.startswith(("mutex ", "semaphore "))]
    waits = {(kind, tid): int(ns) for kind, tid, ns in lines}
    assert len(calls) == 2
    assert all(HELD <= waits[waiter] <= calls[waiter] for waiter in calls)
    assert "down_write" in result.out and "`want" in result.out


def test_uncontended_locks_are_left_out():
    assert "reports only the waits" in dtl("-en", "lockstat:::adaptive-acquire", status=1).err
