"""The unwinder's C, with the maps and constants that it names."""

from __future__ import annotations

import mmap

from dtl.abi.linkage import Library, MapKind, MapSpec, data_map, header_unit
from dtl.config.options import KIB, Options
from dtl.unwind.tables import PAGE_BYTES

CHUNK_BYTES = 192  # union chunk

_TOTALS_BYTES = 160
_SEARCH_BYTES = 184
_RULE_CACHE_BYTES = (32 << 12) + (16 << 14)
_ANNOUNCEMENT_BYTES = 256 * KIB
_MOST_MODULES = 1 << 15
_MOST_PAGES = 1 << 16
_FEWEST_CHUNKS = 1 << 19


def library(options: Options) -> Library:
    """What a script needs if it calls anything in ustack.h."""
    chunks = max(2 * options.maxstacks, _FEWEST_CHUNKS)
    maps = (
        data_map("walk_totals", _TOTALS_BYTES),
        data_map("own_search", _SEARCH_BYTES),
        data_map("rule_cache", _RULE_CACHE_BYTES),
        MapSpec("module_ids", MapKind.HASH, 32, 8, _MOST_MODULES),
        MapSpec("unwind_tables", MapKind.HASH, 8, PAGE_BYTES, _MOST_PAGES),
        MapSpec("stack_chunks", MapKind.HASH, 8, CHUNK_BYTES, chunks),
        MapSpec("announcements", MapKind.RINGBUF, entries=_ANNOUNCEMENT_BYTES),
    )
    constants = {
        "announcement_backlog": _ANNOUNCEMENT_BYTES * 3 // 4,
        "count_walks": options.stats,
        "most_snapshot_chunks": chunks // 4,
        "most_stacks": options.maxstacks,
        "page_bytes": mmap.PAGESIZE,
    }
    return Library((header_unit("walk.h"),), maps, constants)
