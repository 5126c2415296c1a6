"""The order in which a process's dynamic loader searches its modules."""

from __future__ import annotations

import os
import struct

from dtl.binary.elf import DT_DEBUG, PT_DYNAMIC, ElfFile

_MAX_MODULES = 1 << 14


def load_order(directory: str, program: ElfFile, bias: int) -> list[int]:
    """The bias of each module in the loader's list; as many as can be read."""
    segment, tags = program.segment(PT_DYNAMIC), [tag for tag, _ in program.dynamic]
    if segment is None or DT_DEBUG not in tags:
        return []
    biases: list[int] = []
    try:
        with open(f"{directory}/mem", "rb", buffering=0) as memory:

            def word(address: int) -> int:
                return int(struct.unpack("<Q", os.pread(memory.fileno(), 8, address))[0])

            debug = word(bias + segment.address + 16 * tags.index(DT_DEBUG) + 8)
            entry = word(debug + 8)  # r_debug.r_map
            while entry and len(biases) < _MAX_MODULES:
                biases.append(word(entry))  # link_map.l_addr
                entry = word(entry + 24)  # link_map.l_next
    except (OSError, OverflowError, struct.error):
        pass  # the loader has yet to make the list, or is changing it
    return biases
