"""Finds things in large DWARF by their bytes, where reading every unit would take minutes."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.units import DebugSections
from dtl.binary.files import MALFORMED
from dtl.binary.leb128 import uleb

_LARGE = 8 << 20  # bytes of .debug_info

_PRODUCER, _STRP, _PARTIAL_UNIT = 0x25, 0x0E, 0x3C
_MOST_NEEDLES = 1000


def occurrences(data: bytes, needle: bytes) -> Iterator[int]:
    at = data.find(needle)
    while at >= 0:
        yield at
        at = data.find(needle, at + 1)


def can_find_definition(declaration: Die) -> bool:
    """gcc puts a struct's name first, and the linker gives equal names one offset."""
    unit = declaration.unit
    if unit.sections.origin or unit.sections.signatures or unit.offset_size != 4:
        return False
    is_gcc = _PRODUCER in unit.top and unit.string(unit.top[_PRODUCER]).startswith("GNU")
    is_large = unit.sections.size(".debug_info") > _LARGE
    return (
        is_gcc
        and is_large
        and declaration.attributes.get(codes.NAME, (0, 0))[0] in (_STRP, forms.STRING)
    )


def units_defining(declaration: Die) -> Iterator[int]:
    """The offsets of those that seem to. A match could be other bytes, so each needs reading."""
    sections, (form, number) = declaration.unit.sections, declaration.attributes[codes.NAME]
    needle = declaration.name.encode(errors="surrogateescape") + b"\0"
    needle = number.to_bytes(4, "little") if form == _STRP else needle
    data = sections.data(".debug_info")
    for at in occurrences(data, needle):
        with suppress(*MALFORMED):
            unit = sections.unit_holding(at)
            for start in (at - 1, at - 2):  # where its abbreviation's code may start
                code, end = uleb(data, start)
                fields = unit.abbreviations[code].fields if end == at and code else ()
                if fields[:1] == ((codes.NAME, form, 0),) and all(
                    attribute != codes.DECLARATION for attribute, _, _ in fields
                ):
                    yield unit.offset


def mention_of(sections: DebugSections, name: str) -> re.Pattern[bytes]:
    """It matches the header of every line table that has a file of this base name.

    A header has a path itself, or its offset among strings whose tails the linker may have shared.
    """
    needle = name.encode(errors="surrogateescape") + b"\0"
    strings, needles = sections.data(".debug_line_str"), [needle]
    for at in occurrences(strings, needle):
        first = strings.rfind(b"\0", 0, at) + 1 if strings[at - 1 : at] == b"/" else at
        needles += (start.to_bytes(4, "little") for start in range(first, at + 1))
        if len(needles) > _MOST_NEEDLES:
            return re.compile(b"")
    return re.compile(b"|".join(map(re.escape, needles)))


class TableOwners:
    """Linkers keep units and their line tables in one order, so few units need be read."""

    def __init__(self, sections: DebugSections) -> None:
        self._sections = sections
        self._table_of = cache(self._read)

    def _read(self, offset: int) -> int:
        unit = self._sections.stored_unit(offset)
        is_whole = next(unit.walk(frozenset()), (0, 0, 0))[2] != _PARTIAL_UNIT
        return unit.number(codes.STMT_LIST) if is_whole and codes.STMT_LIST in unit.top else -1

    def unit_with(self, table: int) -> int | None:
        offsets = self._sections.unit_offsets
        guess = bisect_left(offsets, table, key=self._table_of)
        for distance in range(len(offsets) + 1):
            for index in (guess + distance, guess - distance - 1):
                if 0 <= index < len(offsets) and self._table_of(offsets[index]) == table:
                    return offsets[index]
        return None
