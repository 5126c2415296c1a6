"""What a module's file says of its thread-local storage."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise

from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.elf import SYMBOL, ElfFile, records, text_at
from dtl.binary.module import Module

_PT_TLS = 7
_RELOCATION = struct.Struct("<QIIQ")
_AARCH64_TCB_BYTES = 16
_WORD = (1 << 64) - 1
# mov %fs:0, %rax; then add $N, %rax, with one byte or four
_X86_ERRNO = re.compile(rb"\x64\x48\x8b\x04\x25\0\0\0\0\x48(?:\x83\xc0(.)|\x05(.{4}))", re.DOTALL)
_MRS_X0_TPIDR, _SUB_X0, _IMMEDIATE = 0xD53BD040, 0xD1000000, 0xFFF << 10


class Model(IntEnum):
    """What the loader leaves in a GOT slot, best first."""

    INITIAL_EXEC = 0
    DESCRIPTOR = 1
    DYNAMIC = 2


_MODELS = {  # TPOFF, TLSDESC and DTPMOD
    "x86_64": {18: Model.INITIAL_EXEC, 36: Model.DESCRIPTOR, 16: Model.DYNAMIC},
    "aarch64": {1030: Model.INITIAL_EXEC, 1031: Model.DESCRIPTOR, 1028: Model.DYNAMIC},
}


class TlsSlot(NamedTuple):
    model: int
    address: int
    name: str  # of the variable that it is for; "" for one of the module's own
    addend: int


def tls_slots(module: Module) -> list[TlsSlot]:
    def build() -> bytes:
        rows: list[TlsSlot] = module.attempt("relocations", lambda: list(_slots(module.elf)), [])
        return columns.pack_rows(rows, "nnsn")

    packed = module.cached("tls", module.key, build)
    return [TlsSlot._make(row) for row in columns.unpack_rows(packed, "nnsn")]


def _slots(elf: ElfFile) -> Iterator[TlsSlot]:
    models, symbols, names = _MODELS[elf.machine], elf.data(".dynsym"), elf.data(".dynstr")
    for section in (".rela.dyn", ".rela.plt"):
        for place, kind, symbol, addend in records(_RELOCATION, elf.data(section)):
            if kind in models:
                at, *_, value, _ = SYMBOL.unpack_from(symbols, symbol * SYMBOL.size)
                name = text_at(names, at, 1024) if at else ""  # a section's symbol has none
                yield TlsSlot(models[kind], place, name, addend if name else addend + value & _WORD)


def program_block(module: Module) -> int | None:
    """How far a program's own block is from the thread pointer. The ABI fixes that."""

    def read() -> int | None:
        elf = module.elf
        segment = elf.segment(_PT_TLS)
        if segment is None:
            return None
        (table,) = struct.unpack("<Q", elf.blob.read(32, 8))  # e_phoff
        (alignment,) = struct.unpack(
            "<Q",
            elf.blob.read(table + 56 * elf.segments.index(segment) + 48, 8),  # p_align
        )
        if elf.machine == "aarch64":
            return _AARCH64_TCB_BYTES + (segment.address - _AARCH64_TCB_BYTES) % (alignment or 1)
        size = segment.memory_size
        return -int(size + (-segment.address - size) % (alignment or 1))

    found: int | None = module.attempt("headers", read, None)
    return found


def errno_distance(module: Module) -> int | None:
    """musl keeps errno in its record of the thread, and only __errno_location says where."""
    for symbol in module.functions.named("__errno_location"):
        code = module.read(symbol.address, 32)
        if module.machine == "x86_64":
            found = _X86_ERRNO.search(code)
            return found and int.from_bytes(found[1] or found[2], "little", signed=True)
        words = [word for (word,) in records(struct.Struct("<I"), code)]
        for first, second in pairwise(words):
            if first == _MRS_X0_TPIDR and second & ~_IMMEDIATE == _SUB_X0:
                return -((second & _IMMEDIATE) >> 10)
    return None
