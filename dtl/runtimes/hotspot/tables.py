"""Reads the tables in which HotSpot describes its own structures to debuggers.

The library's constructors fill in part of them, so they are read from a process. Their strings are
read from the file.
"""

from __future__ import annotations

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import text_at
from dtl.binary.module import Module
from dtl.unwind.runtime import Process

_MOST_ROWS = 1 << 13
_MOST_ROW_BYTES = 256
_MOST_NAME_BYTES = 200
_ROWS_AT_ONCE = 64


class Rows(NamedTuple):
    members: list[list[int]]  # type's name, member's name, whether static, offset, address
    types: list[list[int]]  # name, size


class Tables(NamedTuple):
    offsets: dict[str, int]  # of members, as "Method::_constMethod"; and sizes, as "Method"
    addresses: dict[str, int]  # of static members


def read_rows(module: Module, process: Process) -> Rows:
    """Until the constructors have run, they are missing or wrong."""

    def variable(name: str) -> int:
        symbols = module.variables.named(f"gHotSpotVM{name}")
        return _word(process.read(process.bias + symbols[0].address, 8), 0) if symbols else 0

    def table(kind: str, *columns: str) -> list[list[int]]:
        """Up to the row whose first column is 0."""
        start, stride = variable(f"{kind}s"), variable(f"{kind}EntryArrayStride")
        places = [variable(f"{kind}Entry{column}Offset") for column in columns]
        rows: list[list[int]] = []
        while max(places) < stride <= _MOST_ROW_BYTES and len(rows) < _MOST_ROWS:
            data = process.read(start + len(rows) * stride, _ROWS_AT_ONCE * stride)
            for at in range(0, len(data), stride):
                if not _word(data, at + places[0]):
                    return rows
                rows.append([_word(data, at + place) for place in places])
        return rows

    members = table("Struct", "TypeName", "FieldName", "IsStatic", "Offset", "Address")
    return Rows(members, table("Type", "TypeName", "Size"))


def named(rows: Rows, module: Module, bias: int) -> Tables:
    section, strings = module.section(".rodata"), module.section_data(".rodata")

    def text(address: int) -> str:
        offset = address - bias - (section.address if section else 0)
        return text_at(strings, offset, _MOST_NAME_BYTES) if 0 <= offset < len(strings) else ""

    tables = Tables({text(name): size for name, size in rows.types}, {})
    for owner, member, is_static, offset, address in rows.members:
        name = f"{text(owner)}::{text(member)}"
        if is_static & 0xFFFFFFFF:
            tables.addresses[name] = address
        else:
            tables.offsets[name] = offset
    return tables


def _word(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")
