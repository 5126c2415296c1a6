"""The BPF programs that tell of changes in a target."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from dtl.abi.headers import header
from dtl.abi.linkage import (
    Hook,
    Library,
    MapKind,
    MapSpec,
    ProgramKind,
    Tracepoint,
    data_map,
    header_unit,
)

FORKS = "forks"
"""A block whose one word counts the times that a process given to `fork_hook` was copied."""

RELOCATING = MapSpec("relocating", MapKind.HASH, 4, 1, 1 << 14)
"""The pids that `hold_hook` also stops when they have made memory read-only."""

PASSED = "passed"
"""A map of the programs and libraries at whose meeting `hold_hook` stops nothing."""
MOST_PASSED = 1 << 14

_FORK_PARENTS = MapSpec("fork_parents", MapKind.LRU_HASH, 4, 1, 1024)


def hold_hook(tracer: int) -> Hook:
    """Stops the threads that this thread of dtl traces, whenever they have mapped code."""
    passed = MapSpec(PASSED, MapKind.HASH, header("hold.h").struct("meeting").size, 1, MOST_PASSED)
    library = Library((header_unit("hold.h"),), (RELOCATING, passed), {"tracer_tid": tracer})
    return Hook("dtl_hold", ProgramKind.TRACEPOINT, library, (Tracepoint("mmap_lock_released"),))


def fork_hook(pids: Iterable[int]) -> Hook:
    """A copy inherits the breakpoints, and pays for them until some link on them is closed."""
    library = Library((header_unit("forks.h"),), (_FORK_PARENTS, data_map(FORKS, 8)))
    rows = {_FORK_PARENTS.name: {pid.to_bytes(4, sys.byteorder): b"\1" for pid in pids}}
    point = Tracepoint("sched_process_fork")
    return Hook("dtl_count_fork", ProgramKind.TRACEPOINT, library, (point,), rows)
