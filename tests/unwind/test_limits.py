"""Counts are exact, and so are drops."""

import re

import pytest

from tests.support.running import dtl
from tests.unwind.support import (
    AT_MARK,
    PROGRAMS,
    REAL_FRAMES,
    THREAD_START,
    by_functions,
    count_stacks,
)

pytestmark = pytest.mark.kernel

DROPPED = ("[stack ends: stack dropped; raise -x maxstacks]",)


@pytest.fixture
def many(build):
    return build(PROGRAMS / "many.c", "-O2")


def test_eight_threads_lose_no_count(many):
    found = by_functions(count_stacks(AT_MARK, f"{many} 2 8 50000"))

    callers = ["right"] * 16
    assert found == {
        ("mark", *callers, first, "work", *THREAD_START): 400_000 for first in ("left", "right")
    }


def test_a_hundred_thousand_stacks_are_all_kept(many):
    found = by_functions(count_stacks(AT_MARK, f"{many} 100000 1 1"))

    routes = {sum(1 << n for n, name in enumerate(s[17:0:-1]) if name == "left") for s in found}
    assert routes == set(range(100_000))
    assert set(found.values()) == {1}


def test_past_the_limit_every_drop_is_counted(many):
    result = dtl("-q", *REAL_FRAMES, "-x", "maxstacks=100", "-n", AT_MARK, "-c", f"{many} 300 4 2")

    found = result.stacks
    dropped = found.pop(DROPPED)
    assert len(found) == 100
    assert dropped + sum(found.values()) == 300 * 4 * 2
    reports = [line for line in result.err.splitlines() if "maxstacks" in line]
    assert sum(int(re.search(r"\d+", line)[0]) for line in reports) == dropped
