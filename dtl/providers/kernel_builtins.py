"""What `stack()`, `vtimestamp` and nested probes need in the kernel, for any provider."""

from __future__ import annotations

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
from dtl.config.memory import Share, is_default
from dtl.config.options import Options

KERNEL_STACKS = "kernel_stacks"
KERNEL_STACK_TOTALS = "kernel_stack_totals"

_STACK = header("firing.h").struct("dtl_firing").member("kernel_stack")
_CLOCKS = header("vtimestamp.h")
_MOST_CPUS = 8192

VTIMESTAMP = Library(
    (header_unit("vtimestamp.h"),),
    (
        MapSpec("processors", MapKind.ARRAY, 4, _CLOCKS.struct("processor").size, _MOST_CPUS),
        MapSpec("thread_clocks", MapKind.TASK_STORAGE, 4, _CLOCKS.struct("thread_clock").size),
    ),
)
"""Has `dtl_vtimestamp(f)`, which is right only while VTIMESTAMP_HOOK is attached."""

VTIMESTAMP_HOOK = Hook(
    "dtl_anchor_clocks", ProgramKind.TRACEPOINT, VTIMESTAMP, (Tracepoint("sched_switch"),)
)

NESTING = Library((header_unit("nesting_support.h"),), (data_map("nested_drops", 8),))
"""Has `dtl_refuse_nested`, of nesting.h. With it, every firing signs its claim."""

UNSEEN = Library(maps=(data_map("unseen_drops", 8),))
"""What unseen.h counts in."""


def kernel_stack_library(options: Options) -> Library:
    """Has `dtl_kstack(f, frames)`."""
    rows = options.maxstacks
    if is_default(options, "maxstacks"):
        rows = Share.KERNEL_STACKS.rows(rows, 8, _STACK.size)
    stacks = MapSpec(KERNEL_STACKS, MapKind.HASH, 8, _STACK.size, rows)
    size = header("kstack_store.h").struct(KERNEL_STACK_TOTALS).size
    return Library((header_unit("kstack_store.h"),), (stacks, data_map(KERNEL_STACK_TOTALS, size)))
