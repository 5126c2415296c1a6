"""The units of .debug_info, and the entries in them.

pyelftools builds an object for every entry and attribute. Naming frames needs few of either, so
this reader steps over the rest by plans made from the abbreviations.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.forms import Value
from dtl.binary.elf import ElfFile, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import sleb, uleb
from dtl.binary.module import Module

Attributes = Mapping[int, Value]

_MAX_ATTRIBUTES = 128  # of one entry; those of no size would otherwise cost time for free
_MAX_UNITS = 1 << 20
_KEPT_UNITS = 64
_MAX_STRING = 4096
_UNIT_EXTRAS = {2: 12, 4: 8, 5: 8, 6: 12}  # bytes in the header of type and split units


class Abbreviation(NamedTuple):
    tag: int
    has_children: bool
    fields: tuple[tuple[int, int, int], ...]  # attribute, form, implicit constant
    plan: tuple[int, ...]  # to step over the fields: bytes, or minus a form of no fixed size


def initial_length(data: bytes) -> tuple[int, int]:
    """The size of a unit with its length field, and the size of an offset in it."""
    (length,) = struct.unpack_from("<I", data)
    if length == 0xFFFFFFFF:
        return struct.unpack_from("<Q", data, 4)[0] + 12, 8
    return length + 4, 4


class DebugSections:
    """The DWARF of one file."""

    def __init__(
        self, module: Module, elf: ElfFile, supplement: DebugSections | None = None
    ) -> None:
        self.module, self.elf = module, elf
        self.supplement = supplement
        self.range_lists: dict[tuple[int, Value], list[tuple[int, int]]] = {}  # by unit, and place
        self.range_reads: Counter[str] = Counter()  # that those took, by section
        self._whole: dict[str, bytes] = {}
        self._units: dict[int, Unit] = {}
        self._abbreviations: dict[tuple[int, int, int], Abbreviations] = {}

    def data(self, name: str) -> bytes:
        if name not in self._whole:
            self._whole[name] = self.elf.data(name)
        return self._whole[name]

    def string(self, section: str, offset: int) -> str:
        return text_at(self.elf.part(section, offset, _MAX_STRING), 0)

    @cached_property
    def unit_offsets(self) -> list[int]:
        offsets: list[int] = []
        offset = 0
        while len(header := self.elf.part(".debug_info", offset, 12)) == 12:
            size, _ = initial_length(header)
            if size < 11 or len(offsets) == _MAX_UNITS:
                break
            offsets.append(offset)
            offset += size
        return offsets

    def unit(self, offset: int) -> Unit:
        unit = self._units.pop(offset, None) or Unit(self, offset)
        self._units[offset] = unit
        if len(self._units) > _KEPT_UNITS:
            del self._units[next(iter(self._units))]
        return unit

    def unit_holding(self, offset: int) -> Unit:
        return self.unit(self.unit_offsets[bisect_right(self.unit_offsets, offset) - 1])

    def abbreviations(self, offset: int, sizes: Mapping[int, int]) -> Abbreviations:
        key = (offset, sizes[forms.SEC_OFFSET], sizes[forms.REF_ADDR])
        if key not in self._abbreviations:
            if len(self._abbreviations) > _KEPT_UNITS:
                self._abbreviations.clear()
            self._abbreviations[key] = Abbreviations(self.data(".debug_abbrev"), offset, sizes)
        return self._abbreviations[key]


class Abbreviations(dict[int, Abbreviation]):
    """By code. The table is read only as far as the codes that are asked for."""

    def __init__(self, data: bytes, position: int, sizes: Mapping[int, int]) -> None:
        self._data, self._position, self._sizes = data, position, sizes

    def __missing__(self, wanted: int) -> Abbreviation:
        data = self._data
        while wanted not in self:
            code, position = uleb(data, self._position)
            if not code:
                raise CorruptFile("an entry has an unknown abbreviation")
            tag, position = uleb(data, position)
            has_children, position = bool(data[position]), position + 1
            fields = []
            while True:
                attribute, position = uleb(data, position)
                form, position = uleb(data, position)
                constant = 0
                if form == forms.IMPLICIT_CONST:
                    constant, position = sleb(data, position)
                if not form:
                    break
                fields.append((attribute, form, constant))
                if len(fields) > _MAX_ATTRIBUTES:
                    raise CorruptFile("an abbreviation has no end")
            self[code] = Abbreviation(tag, has_children, tuple(fields), self._plan(fields))
            self._position = position
        return self[wanted]

    def _plan(self, fields: list[tuple[int, int, int]]) -> tuple[int, ...]:
        plan: list[int] = []
        for _, form, _ in fields:
            step = self._sizes.get(form, -form)
            if plan and step >= 0 and plan[-1] >= 0:
                plan[-1] += step
            else:
                plan.append(step)
        return tuple(plan)


class Unit:
    """Positions are offsets from the start of the unit."""

    def __init__(self, sections: DebugSections, offset: int) -> None:
        self.sections, self.offset = sections, offset
        size, self.offset_size = initial_length(sections.elf.part(".debug_info", offset, 12))
        self.data = data = sections.elf.part(".debug_info", offset, size)
        if len(data) < size:
            raise CorruptFile("a unit runs past the end of its section")
        position = 4 if self.offset_size == 4 else 12
        (self.version,) = struct.unpack_from("<H", data, position)
        if not 2 <= self.version <= 5:
            raise CorruptFile(f"a unit claims DWARF version {self.version}")
        table = position + (4 if self.version == 5 else 2)
        end = table + self.offset_size
        self._first = end + (_UNIT_EXTRAS.get(data[position + 2], 0) if self.version == 5 else 1)
        self.sizes = forms.fixed_sizes(self.offset_size, self.version)
        self.abbreviations = sections.abbreviations(
            int.from_bytes(data[table:end], "little"), self.sizes
        )
        self.top = self.attributes(self._first)

    def attributes(self, position: int) -> Attributes:
        data, sizes = self.data, self.sizes
        code, position = uleb(data, position)
        found = {}
        for attribute, form, constant in self.abbreviations[code].fields:
            size = sizes.get(form)
            if size is None:
                form, value, position = forms.read(data, position, form, sizes)
            elif size:
                value = int.from_bytes(data[position : position + size], "little")
                position += size
            else:
                value = constant if form == forms.IMPLICIT_CONST else 1
            found[attribute] = (form, value)
        return found

    def walk(self, tags: frozenset[int]) -> Iterator[tuple[int, int, int]]:
        """The (position, depth, tag) of each entry that has one of these tags or has children."""
        data, sizes, abbreviations = self.data, self.sizes, self.abbreviations
        position, end, depth = self._first, len(data), 0
        while position < end:
            start, code = position, data[position]
            if code < 0x80:
                position += 1
            else:
                code, position = uleb(data, position)
            if not code:
                depth -= 1
                if depth <= 0:
                    return
                continue
            tag, has_children, _, plan = abbreviations[code]
            for step in plan:
                if step >= 0:
                    position += step
                else:
                    position = forms.read(data, position, -step, sizes)[2]
            if has_children or tag in tags:
                yield start, depth, tag
            depth += has_children

    def string(self, value: Value) -> str:
        form, number = value
        sections = self.sections
        if form == forms.STRING:
            return text_at(self.data, number, _MAX_STRING)
        if form == forms.LINE_STRP:
            return sections.string(".debug_line_str", number)
        if form in forms.SUPPLEMENT_STRINGS:
            return sections.supplement.string(".debug_str", number) if sections.supplement else ""
        if form in forms.STRING_INDEXES:
            base = self.number(codes.STR_OFFSETS_BASE)
            number = self.word(".debug_str_offsets", base, number, self.offset_size)
        return sections.string(".debug_str", number)

    def number(self, attribute: int) -> int:
        """An attribute of the unit itself, or 0."""
        return self.top.get(attribute, (0, 0))[1]

    def address(self, value: Value) -> int:
        return self.indexed_address(value[1]) if value[0] in forms.ADDRESS_INDEXES else value[1]

    def indexed_address(self, index: int) -> int:
        base = self.number(codes.ADDR_BASE) or self.number(codes.GNU_ADDR_BASE)
        return self.word(".debug_addr", base, index, 8)

    def word(self, section: str, base: int, index: int, size: int) -> int:
        return int.from_bytes(self.sections.elf.part(section, base + index * size, size), "little")

    def follow(self, value: Value) -> tuple[Unit, int] | None:
        """The unit and the position of the entry that a reference names, if it is at hand."""
        form, number = value
        if form in forms.LOCAL_REFERENCES:
            return self, number
        sections = self.sections.supplement if form in forms.SUPPLEMENT_REFERENCES else None
        sections = self.sections if form == forms.REF_ADDR else sections
        if sections is None:
            return None
        unit = sections.unit_holding(number)
        return unit, number - unit.offset

    def ranges(self, attributes: Attributes) -> list[tuple[int, int]]:
        """The (start, end) of an entry's code, less what is empty or the linker discarded."""
        found = []
        if codes.RANGES in attributes:
            found = self._range_list(attributes[codes.RANGES])
        elif codes.LOW_PC in attributes and codes.HIGH_PC in attributes:
            start, high = self.address(attributes[codes.LOW_PC]), attributes[codes.HIGH_PC]
            absolute = high[0] == forms.ADDR or high[0] in forms.ADDRESS_INDEXES
            found = [(start, self.address(high) if absolute else start + high[1])]
        return [(start, end) for start, end in found if is_live(start) and start < end < 1 << 64]

    @cached_property
    def base(self) -> int:
        return self.address(self.top.get(codes.LOW_PC, (forms.ADDR, 0)))

    def _range_list(self, value: Value) -> list[tuple[int, int]]:
        from dtl.binary.dwarf.decoding import range_list

        known, key = self.sections.range_lists, (self.offset, value)
        if key not in known:
            known[key] = range_list(self, value)
        return known[key]


def is_live(address: int) -> bool:
    """Linkers point the debug information of code that they drop at 0, 1, -1 or -2."""
    return 1 < address < (1 << 64) - 2
