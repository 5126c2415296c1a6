"""Finds DWARF entries: a function by its address, inlined copies, variables and structs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

from dtl.base import cache
from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.debugfiles import DebugFile
from dtl.binary.dwarf import codes, forms, searching
from dtl.binary.dwarf.entries import SIGNATURE, Die
from dtl.binary.dwarf.index import DwarfIndex
from dtl.binary.dwarf.locations import static_address
from dtl.binary.dwarf.units import Unit, is_live
from dtl.binary.module import Module

_VARIABLE = 0x34
_ENTRY_PC = 0x52
_DECL_COLUMN, _DECL_LINE, _CALL_COLUMN = 0x39, 0x3B, 0x57
_AGGREGATES = frozenset((codes.STRUCTURE, codes.UNION, codes.CLASS))
_STUBS = frozenset((codes.DECLARATION, SIGNATURE))
_LISTED = frozenset((codes.INLINED_SUBROUTINE, _VARIABLE, *_AGGREGATES))


class Row(NamedTuple):
    tag: int
    name: str  # of a function: mangled, if the file has that
    address: int  # where an inlined copy starts, or a variable lies
    offset: int  # of the entry


class Catalogue:
    """`function` and `entry` raise one of files.MALFORMED on damage; the rest warn."""

    def __init__(self, module: Module, file: DebugFile) -> None:
        self._module, self._file = module, file
        self.index = DwarfIndex(module, file)
        self._sections = self.index.sections
        self._functions: dict[int, dict[int, int]] = {}

    def entry(self, row: Row) -> Die:
        unit = self._sections.unit_holding(row.offset)
        return Die(unit, row.offset - unit.offset)

    def function(self, address: int) -> Die | None:
        """The function that has a range of code which starts at an address."""
        offset = self.index.unit_at(address)
        if offset is None:
            return None
        unit = self._sections.unit(offset)
        if offset not in self._functions:
            key = f"{self._module.debug_key}-{offset}"
            packed = self._module.cached("functions", key, lambda: _pack_functions(unit))
            self._functions[offset] = dict(columns.unpack_rows(packed, "nn"))
        position = self._functions[offset].get(address)
        return None if position is None else Die(unit, position)

    def copies_near(self, address: int) -> list[Row]:
        """The inlined copies in the unit whose code holds an address."""
        offset = self.index.unit_at(address)
        rows = [] if offset is None else self._read(offset)
        return [row for row in rows if row.tag == codes.INLINED_SUBROUTINE]

    @cached_property
    def copies(self) -> dict[str, list[Row]]:
        """Every inlined copy, by its function's name."""
        found: dict[str, list[Row]] = {}
        for row in self._rows:
            if row.tag == codes.INLINED_SUBROUTINE:
                found.setdefault(row.name, []).append(row)
        return found

    def variable(self, address: int) -> Die | None:
        rows = (row for row in self._rows if row.tag == _VARIABLE and row.address == address)
        return next(map(self.entry, rows), None)

    def definition(self, declaration: Die) -> Die | None:
        """The struct that one unit only declares, from a unit that defines it."""
        if searching.can_find_definition(declaration):
            name = cache.digest(declaration.name.encode(errors="surrogateescape"))[:16]
            key = f"{self._module.debug_key}-{name}"
            packed = self._module.cached("definition", key, lambda: self._search(declaration))
            return next((self.entry(Row(0, "", 0, at)) for at in columns.numbers(packed)), None)
        row = self._definitions.get(declaration.name)
        return self.entry(row) if row else None

    def _search(self, declaration: Die) -> bytes:
        for offset in searching.units_defining(declaration):
            for row in self._read(offset):
                if row.tag in _AGGREGATES and row.name == declaration.name:
                    return columns.pack_numbers([row.offset])
        return b""

    @cached_property
    def _definitions(self) -> dict[str, Row]:
        return {row.name: row for row in self._rows if row.tag in _AGGREGATES}

    @cached_property
    def _rows(self) -> list[Row]:
        def build() -> bytes:
            offsets = self._listed(lambda: self._sections.unit_offsets)
            offsets = offsets + self._listed(lambda: self._sections.type_unit_offsets)
            rows = (row for offset in offsets for row in self._read(offset))
            distinct = {row[:3]: row for row in rows}
            return columns.pack_rows(list(distinct.values()), "nsnn")

        packed = self._module.cached("catalogue", self._module.debug_key, build)
        tags, names, addresses, offsets = columns.unpack(packed)
        numbers = columns.numbers
        return list(
            map(Row, numbers(tags), columns.strings(names), numbers(addresses), numbers(offsets))
        )

    def _listed(self, offsets: Callable[[], list[int]]) -> list[int]:
        return self._module.attempt("DWARF", offsets, [], self._file.path)

    def _read(self, offset: int) -> list[Row]:
        def read() -> list[Row]:
            return list(_rows_of(self._sections.unit(offset)))

        return self._module.attempt("DWARF", read, [], self._file.path)


def function_name(entry: Die) -> str:
    linkage = entry.text(codes.LINKAGE_NAME) or entry.text(codes.MIPS_LINKAGE_NAME)
    return linkage if linkage.startswith(("_Z", "_R")) else entry.name


def _pack_functions(unit: Unit) -> bytes:
    """The start of each range of a function's code, and the position of its entry."""
    rows = [
        (start, position)
        for position, _, tag in unit.walk(frozenset((codes.SUBPROGRAM,)))
        if tag == codes.SUBPROGRAM
        for start, _ in unit.ranges(unit.attributes(position))
    ]
    return columns.pack_rows(rows, "nn")


def _rows_of(unit: Unit) -> Iterator[Row]:
    for position, _, tag in unit.walk(_LISTED):
        if tag not in _LISTED:
            continue
        entry, offset = Die(unit, position), unit.offset + position
        if tag == codes.INLINED_SUBROUTINE:
            if (start := start_of_copy(entry)) and not _is_own_remainder(entry):
                yield Row(tag, function_name(entry), start, offset)
        elif tag == _VARIABLE:
            if address := static_address(unit, entry.block(codes.LOCATION) or b""):
                yield Row(tag, "", address, offset)
        elif _STUBS.isdisjoint(entry.attributes) and entry.name:
            yield Row(tag, entry.name, 0, offset)


def start_of_copy(copy: Die) -> int:
    ranges = copy.unit.ranges(copy.attributes)
    value = copy.attributes.get(_ENTRY_PC) or copy.attributes.get(codes.LOW_PC)
    if value and (value[0] == forms.ADDR or value[0] in forms.ADDRESS_INDEXES):
        start = copy.unit.address(value)
    else:
        start = ranges[0][0] + (value[1] if value else 0) if ranges else 0
    return start if is_live(start) else 0


def _is_own_remainder(copy: Die) -> bool:
    """gcc splits a function, inlines the rest of it again, and gives its name as the call."""
    called = copy.number(codes.CALL_LINE), copy.number(_CALL_COLUMN)
    return all(called) and called == (copy.number(_DECL_LINE), copy.number(_DECL_COLUMN))
