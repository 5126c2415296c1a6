"""Runs scripts that count stacks, and reduces what they print to what a test can state."""

import re
from collections import Counter
from pathlib import Path

from tests.support.running import dtl

PROGRAMS = Path(__file__).parent / "programs"
BY_STACK = "{ @[ustack()] = count(); }"
AT_MARK = f"pid$target:a.out:mark:entry {BY_STACK}"
REAL_FRAMES = ("-x", "rawstacks")
START = ("main", "__libc_start_call_main", "__libc_start_main", "_start")
THREAD_START = ("start_thread", "clone3")


def count_stacks(script, command, *flags, **options):
    return dtl("-q", *REAL_FRAMES, *flags, "-n", script, "-c", command, **options).stacks


def function(frame):
    """A frame's line without its module and offset. Markers stay."""
    return re.sub(r"^[^`]*`|\+0x[0-9a-f]+", "", frame)


def by_functions(stacks):
    """The counts of stacks that differ only in their offsets, added up."""
    merged = Counter()
    for stack, count in stacks.items():
        merged[tuple(map(function, stack))] += count
    return merged


def share_of(stacks, wanted):
    return sum(count for stack, count in stacks.items() if wanted(stack)) / sum(stacks.values())


def is_whole(stack):
    return not stack[-1].startswith("[stack ends")
