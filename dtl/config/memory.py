"""How much memory dtl's cgroup leaves it, and how the default limits share that out.

The kernel charges BPF maps to the cgroup, and kills dtl if they fill it. A limit that the user has
set is left as it is.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache

from dtl.config.options import MIB, Options

_OWN_NEEDS = 96 * MIB  # for Python, symbols and the small maps
_LEAST_ROOM = 16 * MIB
_UNLIMITED = 1 << 60  # version 1 has no word for it
_ELEMENT_HEAD, _BUCKET = 48, 16  # struct htab_elem, and struct bucket
_ALLOCATOR_HEAD = 8  # of what bpf_mem_alloc hands out
# For each version: the files of the limits, the file of the usage, and how memory.stat calls the
# page cache, which the kernel gives up before it kills anything.
_VERSION_2 = ("memory.max", "memory.high"), "memory.current", r"(?m)^(?:in)?active_file (\d+)"
_VERSION_1 = ("memory.limit_in_bytes",), "memory.usage_in_bytes", r"total_(?:in)?active_file (\d+)"


class Share(Enum):
    """Hundredths of the room. What is left over is for the copies that printing makes."""

    AGGREGATIONS = 30  # their rows in the kernel
    TOTALS = 15  # and in Python
    RING = 17
    VARIABLES = 12
    USER_STACKS = 10
    KERNEL_STACKS = 9

    def bytes(self) -> int | None:
        """None if there is no limit."""
        return (left := room()) and left * self.value // 100

    def rows(self, wanted: int, key: int, value: int, tables: int = 1) -> int:
        """As many of the wanted rows of a hash map as fit, if so many tables share alike."""
        most = self.bytes()
        return max(min(wanted, most // tables // row_bytes(key, value)), 1) if most else wanted


def is_default(options: Options, name: str) -> bool:
    return bool(getattr(options, name) == Options._field_defaults[name])


def row_bytes(key: int, value: int) -> int:
    """What a row of a hash map takes: the allocator has sizes of 96, 192 and powers of two."""
    size = _ALLOCATOR_HEAD + _ELEMENT_HEAD + -(-key // 8) * 8 + -(-value // 8) * 8
    return _BUCKET + min(each for each in (96, 192, 1 << (size - 1).bit_length()) if each >= size)


@cache
def room() -> int | None:
    """For tables, under the tightest limit of dtl's cgroup and those above it, when first asked."""
    free = free_bytes(_read("/proc/self/cgroup"), _read("/proc/self/mountinfo"))
    return None if free is None else max(free - _OWN_NEEDS, _LEAST_ROOM)


def free_bytes(cgroups: str, mounts: str) -> int | None:
    """From the text of those two files of /proc."""
    found = []
    for folder, is_unified in _folders(cgroups, mounts):
        files, usage, page_cache = _VERSION_2 if is_unified else _VERSION_1
        texts = [_read(f"{folder}/{name}").strip() for name in files]
        limit = min((int(text) for text in texts if text.isdigit()), default=_UNLIMITED)
        if limit < _UNLIMITED:
            cached = sum(map(int, re.findall(page_cache, _read(f"{folder}/memory.stat"))))
            found.append(limit - max(int(_read(f"{folder}/{usage}") or 0) - cached, 0))
    return min(found, default=None)


def _folders(cgroups: str, mounts: str) -> Iterator[tuple[str, bool]]:
    """Those of dtl's cgroup and of each above it that is mounted, and whether it is version 2."""
    lines = re.findall(r"(?m)^\d+:([^:]*):(.*)$", cgroups)
    paths = {name: path for names, path in lines for name in names.split(",")}
    mounted = re.findall(r"(?m)^(?:\S+ ){3}(\S+) (\S+) .*- (cgroup2?) \S+ (\S+)$", mounts)
    for root, top, kind, flags in mounted:
        is_unified = kind == "cgroup2"
        path = paths.get("" if is_unified else "memory")
        if path and (is_unified or "memory" in flags.split(",")):
            parts = os.path.relpath(path, root).split("/")
            for depth in range(len(parts) + 1) if parts[0] != ".." else ():
                yield "/".join([top, *parts[:depth]]), is_unified


def _read(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""
