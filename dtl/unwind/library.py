"""The unwinder's C, with the maps and constants that it names."""

from __future__ import annotations

import mmap
from collections.abc import Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, Unit, data_map, header_unit
from dtl.config.memory import Share, is_default
from dtl.config.options import MIB, Options
from dtl.unwind.runtime import Runtime, Traits

MOST_INSTANCES = 1 << 14

_C = header("walk_tables.h")
_ID_BYTES = 8
_ANNOUNCEMENT_BYTES = MIB
_NOTICE_BYTES = 2 * MIB
_MOST_IDS = _C["FIRST_OWN_ID"]
_MOST_PAGES = 1 << 16
_FEWEST_CHUNKS = 1 << 19
_SETS = {
    "NAMING_RUNTIMES": Traits.NAMES,
    "STEPPING_RUNTIMES": Traits.STEPS,
    "GENERATING_RUNTIMES": Traits.GENERATES,
    "CHAINED_RUNTIMES": Traits.CHAINED,
    "ANCHORED_RUNTIMES": Traits.ANCHORED,
}


def library(options: Options, runtimes: Sequence[Runtime], *, interpreted: bool = False) -> Library:
    """What a script needs if it calls anything in ustack.h; dtl_jstack needs `interpreted`."""
    chunks = max(2 * options.maxstacks, _FEWEST_CHUNKS)
    if is_default(options, "maxstacks"):
        chunks = Share.USER_STACKS.rows(chunks, _ID_BYTES, _size("chunk"))
    maps = (
        data_map("walk_totals", _size("walk_totals")),
        data_map("rule_cache", _size("rule_cache")),
        data_map("spare_ids", _size("spare_ids")),
        data_map("told_ids", _size("told_ids")),
        MapSpec(
            "mapping_ids", MapKind.HASH, _size("mapping_key"), _size("known_mapping"), _MOST_IDS
        ),
        MapSpec("placements", MapKind.HASH, _ID_BYTES, _size("placement"), _MOST_IDS),
        MapSpec("unwind_tables", MapKind.HASH, _ID_BYTES, _size("table_page"), _MOST_PAGES),
        MapSpec("stack_chunks", MapKind.HASH, _ID_BYTES, _size("chunk"), chunks),
        MapSpec("announcements", MapKind.RINGBUF, entries=_ANNOUNCEMENT_BYTES),
        MapSpec("runtime_notices", MapKind.RINGBUF, entries=_NOTICE_BYTES),
        _runtime_map("runtime_files", "file_key", "runtime_file"),
        _runtime_map("runtime_instances", "instance_key", "runtime_instance"),
    )
    constants = {
        "announcement_backlog": _ANNOUNCEMENT_BYTES * 3 // 4,
        "count_walks": options.stats,
        "most_snapshot_chunks": chunks // 4,
        "most_stacks": options.maxstacks,
        "page_bytes": mmap.PAGESIZE,
        "visiting": 0,  # kernel/visiting.py sets it
    }
    hooks = (each.library for each in runtimes if interpreted or Traits.STEPS in each.traits)
    return Library((_walk_unit(runtimes), header_unit("look_up.h")), maps, constants).join(*hooks)


def _size(tag: str) -> int:
    return _C.struct(tag).size


def _runtime_map(name: str, key: str, value: str) -> MapSpec:
    return MapSpec(name, MapKind.HASH, _size(key), _size(value), MOST_INSTANCES)


def _walk_unit(runtimes: Sequence[Runtime]) -> Unit:
    """walk.h, after the definitions that walk_runtimes.h asks for."""
    assert len(runtimes) < _C["WORD_TAGS"], "a frame's tag has no room for another runtime"
    lines, calls = ['#include "firing.h"'], ""
    for name, trait in _SETS.items():
        bits = sum(1 << n for n, runtime in enumerate(runtimes, 1) if trait in runtime.traits)
        lines.append(f"#define {name} {bits}")
    for number, runtime in enumerate(runtimes, 1):
        hook, wanted = runtime.hook, "1" if Traits.STEPS in runtime.traits else "all"
        lines.append(f"DTL_IMPORT({hook}, struct dtl_firing *f);")
        calls += f"({wanted}) && (number) == {number} ? {hook}(f) : "
    lines.append(f"#define CALL_HOOK(f, number, all) ({calls}RUNTIME_UNWIND)")
    return Unit("walk.h", "\n".join([*lines, '#include "walk.h"', ""]))
