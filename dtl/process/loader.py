"""Landmarks of a program that has just been exec'd, read from its memory."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable

from dtl.base.tuples import NamedTuple
from dtl.process import procfs

_AT_PHDR, _AT_BASE, _AT_ENTRY = 3, 7, 9
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 5, 6, 10
_SYMBOL = struct.Struct("=I2xHQ8x")  # name, section, value
_STATE_OFFSET = 24  # of r_state in struct r_debug
_MAX_READ = 1 << 18


class Landmarks(NamedTuple):
    """Addresses; 0 for what the program lacks."""

    entry: int = 0  # where the dynamic loader will enter the program
    notifier: int = 0  # the function that glibc's loader calls whenever its state changes
    state: int = 0  # where it keeps that state


def landmarks(pid: int) -> Landmarks:
    try:
        vector = dict(struct.iter_unpack("=QQ", procfs.read(pid, "auxv")))
        base = vector.get(_AT_BASE, 0)
        # With no interpreter, the program may be the loader itself, run by name.
        symbols = _exports(pid, base or vector[_AT_PHDR] & ~0xFFF)
        entry = vector[_AT_ENTRY] if base else 0
    except (struct.error, KeyError, PermissionError):  # not a 64-bit program that dtl may read
        return Landmarks()
    if symbols.keys() >= {b"_rtld_global", b"_dl_debug_state", b"_r_debug"}:
        return Landmarks(entry, symbols[b"_dl_debug_state"], symbols[b"_r_debug"] + _STATE_OFFSET)
    return Landmarks(entry)


def _exports(pid: int, header: int) -> dict[bytes, int]:
    """The dynamic symbols of a mapped ELF image that has not relocated itself yet."""
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return _read_exports(lambda at, size: os.pread(memory, min(size, _MAX_READ), at), header)
    except (OSError, OverflowError, ValueError, KeyError, struct.error):
        return {}
    finally:
        os.close(memory)


def _read_exports(read: Callable[[int, int], bytes], header: int) -> dict[bytes, int]:
    magic, table, count = struct.unpack("=5s27xQ16xH", read(header, 58))
    if magic != b"\x7fELF\x02":
        return {}
    segments = list(struct.iter_unpack("=I12xQ16xQ8x", read(header + table, 56 * count)))
    bias = header - min(address for kind, address, _ in segments if kind == _PT_LOAD)
    address, size = {kind: place for kind, *place in segments}[_PT_DYNAMIC]
    tags = dict(struct.iter_unpack("=QQ", read(bias + address, size)))
    names = read(bias + tags[_DT_STRTAB], tags[_DT_STRSZ])
    # No tag gives the number of symbols, but the linker puts their names right after them.
    symbols = read(bias + tags[_DT_SYMTAB], tags[_DT_STRTAB] - tags[_DT_SYMTAB])
    whole = symbols[: len(symbols) - len(symbols) % _SYMBOL.size]
    return {
        names[name : names.find(0, name)]: bias + value
        for name, section, value in reversed(list(_SYMBOL.iter_unpack(whole)))
        if section and name < len(names)
    }
