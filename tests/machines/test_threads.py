"""Threads that are not running can be looked at, or the kernel's age is given as the reason."""

import pytest

from dtl.providers import visits
from tests.support.running import dtl
from tests.threads.support import PROGRAMS, settle, started

pytestmark = pytest.mark.kernel


def test_a_dump_finds_a_deadlock_and_a_running_thread(build):
    program = build(PROGRAMS / "crowd.c", "-O2", "-w", "-pthread")
    with started(program, "deadlock", "spinner") as process:
        settle(process.pid)
        result = dtl("stacks", "-p", process.pid, status=1 if visits.problem() else 0)
    if visits.problem():
        assert "Linux 6.2" in result.err
    else:
        assert "deadlock of 2 threads" in result.out
        assert result.out.count("crowd`take_both+") == 2
        assert "crowd`spinner+" in result.out
