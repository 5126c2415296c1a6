"""The units of .debug_info, and the entries in them.

pyelftools builds an object for every entry and attribute. Naming frames needs few of either, so
this reader steps over the rest by plans made from the abbreviations.

One number, an offset, names any unit or entry of a module. .debug_types counts as if it followed
.debug_info, and each file of split DWARF starts at an origin of its own, far beyond both.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.abbreviations import Abbreviation, Abbreviations
from dtl.binary.dwarf.forms import Value
from dtl.binary.elf import ElfFile, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.module import Module

if TYPE_CHECKING:
    from dtl.binary.dwarf.split import SplitFiles

Attributes = Mapping[int, Value]

ORIGIN_SHIFT = 40
_MAX_UNITS = 1 << 20
_KEPT_UNITS = 64
_KEPT_STRINGS = 1 << 14
_MAX_STRING = 4096
_LONGEST_HEADER = 40
_TYPE_UNITS, _SPLIT_UNITS = (2, 6), (4, 5)  # kinds in a header of DWARF 5
_GNU_DWO_ID = 0x2131
_SKELETON_READS = (codes.COMP_DIR, codes.RANGES)  # whose values point into its own sections
_FROM_SKELETON = (codes.STMT_LIST, codes.LOW_PC, codes.HIGH_PC, *_SKELETON_READS)


def initial_length(data: bytes) -> tuple[int, int]:
    """The size of a unit with its length field, and the size of an offset in it."""
    (length,) = struct.unpack_from("<I", data)
    if length == 0xFFFFFFFF:
        return struct.unpack_from("<Q", data, 4)[0] + 12, 8
    return length + 4, 4


class _Header(NamedTuple):
    size: int
    offset_size: int
    version: int
    abbreviations: int  # their offset
    identity: int  # a type unit's signature; in DWARF 5 also a split unit's id
    type_position: int  # of the entry that a type unit is for; 0 in any other unit
    end: int


def _header(data: bytes, in_types: bool) -> _Header:
    size, offset_size = initial_length(data)
    position = 4 if offset_size == 4 else 12

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int.from_bytes(data[position - count : position], "little")

    version = take(2)
    if version == 5:
        kind, _, table = take(1), take(1), take(offset_size)
    else:
        kind, table, _ = _TYPE_UNITS[0] if in_types else 0, take(offset_size), take(1)
    identity = take(8) if kind in _TYPE_UNITS + _SPLIT_UNITS else 0
    type_position = take(offset_size) if kind in _TYPE_UNITS else 0
    return _Header(size, offset_size, version, table, identity, type_position, position)


class DebugSections:
    """The DWARF of one file."""

    origin = 0
    skeleton: Unit | None = None  # in the linked file, if these sections were split from it

    def __init__(
        self, module: Module, elf: ElfFile, supplement: DebugSections | None = None
    ) -> None:
        self.module, self.elf = module, elf
        self.supplement = supplement
        self.range_lists: dict[tuple[int, Value], list[tuple[int, int]]] = {}  # by unit, and place
        self.range_reads: Counter[str] = Counter()  # that those took, by section
        self._strings: dict[tuple[str, int], str] = {}
        self._whole: dict[str, bytes] = {}
        self._units: dict[int, Unit] = {}
        self._abbreviations: dict[tuple[int, int, int], Abbreviations] = {}
        self._declared: dict[tuple[int, int], dict[bytes, Abbreviation]] = {}  # by those sizes

    @property
    def linked(self) -> DebugSections:
        """The sections that went through the linker."""
        return self

    def data(self, name: str) -> bytes:
        if name not in self._whole:
            self._whole[name] = self._read(name)
        return self._whole[name]

    def _read(self, name: str) -> bytes:
        return self.elf.data(name)

    def part(self, name: str, start: int, size: int) -> bytes:
        return self.elf.part(name, start, size)

    def size(self, name: str) -> int:
        section = self.elf.section(name)
        return section.size if section and not section.compressed else len(self.data(name))

    def string(self, section: str, offset: int) -> str:
        if (text := self._strings.get((section, offset))) is None:
            text = text_at(self.part(section, offset, _MAX_STRING), 0)
            if len(self._strings) < _KEPT_STRINGS:
                self._strings[section, offset] = text
        return text

    def place_of(self, offset: int) -> tuple[str, int]:
        """The section that holds an offset, and where in it."""
        offset, size = offset - self.origin, self.size(".debug_info")
        return (".debug_info", offset) if offset < size else (".debug_types", offset - size)

    @cached_property
    def _directory(self) -> dict[int, int | None]:
        """For the offset of every unit, its signature if it is a type unit."""
        found: dict[int, int | None] = {}
        for name, start in ((".debug_info", 0), (".debug_types", self.size(".debug_info"))):
            offset = 0
            while len(data := self.part(name, offset, _LONGEST_HEADER)) >= 12:
                header = _header(data, name == ".debug_types")
                if header.size < 11 or len(found) == _MAX_UNITS:
                    break
                signature = header.identity if header.type_position else None
                found[self.origin + start + offset] = signature
                offset += header.size
        return found

    @cached_property
    def starts(self) -> list[int]:
        """The offsets of the units that are stored here, of whatever kind."""
        return sorted(self._directory)

    @cached_property
    def unit_offsets(self) -> list[int]:
        """Of the units that can have code, which type units cannot."""
        return [offset for offset, signature in self._directory.items() if signature is None]

    @cached_property
    def signatures(self) -> dict[int, int]:
        """The offsets of the type units that are stored here."""
        return {each: offset for offset, each in self._directory.items() if each is not None}

    @cached_property
    def type_unit_offsets(self) -> list[int]:
        """With those of the split DWARF, all of which has to be opened for that."""
        split = self._split.type_units() if self.elf.section(".debug_addr") else []
        return [*self.signatures.values(), *split]

    @cached_property
    def _split(self) -> SplitFiles:
        from dtl.binary.dwarf.split import SplitFiles

        return SplitFiles(self)

    def _holder(self, offset: int) -> DebugSections:
        number = offset >> ORIGIN_SHIFT
        if number == self.origin >> ORIGIN_SHIFT:
            return self
        return self.linked._split.sections(number) if number else self.linked

    def stored_unit(self, offset: int) -> Unit:
        """A skeleton stays one. It has the line table and the ranges, and opens no other file."""
        unit = self._units.pop(offset, None) or Unit(self._holder(offset), offset)
        self._units[offset] = unit
        if len(self._units) > _KEPT_UNITS:
            del self._units[next(iter(self._units))]
        return unit

    def unit(self, offset: int) -> Unit:
        """For a skeleton, the unit that it stands for, whose own offset is another."""
        unit = self._holder(offset).stored_unit(offset)
        is_skeleton = unit.split_id and not unit.sections.origin
        return self.linked._split.unit(unit) if is_skeleton else unit

    def position_of(self, offset: int) -> int:
        """Among `starts`, that of the unit which holds an offset."""
        return bisect_right(self.starts, offset) - 1

    def unit_holding(self, offset: int) -> Unit:
        holder = self._holder(offset)
        return holder.stored_unit(holder.starts[holder.position_of(offset)])

    def type_entry(self, signature: int) -> tuple[Unit, int] | None:
        if signature not in self.signatures:
            return None
        unit = self.stored_unit(self.signatures[signature])
        return unit, unit.type_position

    def abbreviations(self, offset: int, sizes: Mapping[int, int]) -> Abbreviations:
        key = (offset, sizes[forms.SEC_OFFSET], sizes[forms.REF_ADDR])
        if key not in self._abbreviations:
            if len(self._abbreviations) > _KEPT_UNITS:
                self._abbreviations.clear()
            data, known = self.data(".debug_abbrev"), self._declared.setdefault(key[1:], {})
            self._abbreviations[key] = Abbreviations(data, offset, sizes, known)
        return self._abbreviations[key]


class Unit:
    """Positions are offsets from the start of the unit."""

    def __init__(self, sections: DebugSections, offset: int) -> None:
        self.sections, self.offset = sections, offset
        name, start = sections.place_of(offset)
        header = _header(sections.part(name, start, _LONGEST_HEADER), name == ".debug_types")
        self.data = sections.part(name, start, header.size)
        if len(self.data) < header.size:
            raise CorruptFile("a unit runs past the end of its section")
        self.offset_size, self.version = header.offset_size, header.version
        if not 2 <= self.version <= 5:
            raise CorruptFile(f"a unit claims DWARF version {self.version}")
        self._first, self.type_position = header.end, header.type_position
        self.sizes = forms.fixed_sizes(self.offset_size, self.version)
        self.abbreviations = sections.abbreviations(header.abbreviations, self.sizes)
        self.top = self.attributes(self._first)
        # What a skeleton and its split unit have in common; 0 in any other unit.
        self.split_id = 0 if self.type_position else header.identity or self.number(_GNU_DWO_ID)
        if sections.origin:
            self.top = self._completed()

    def _completed(self) -> Attributes:
        """The attributes of a split unit, with those that it leaves out."""
        top = {key: value for key, value in self.top.items() if key not in _FROM_SKELETON}
        if self.version == 5:  # each table starts right after its header
            length = 4 if self.offset_size == 4 else 12
            top[codes.STR_OFFSETS_BASE] = (forms.SEC_OFFSET, length + 4)
            top[codes.LOCLISTS_BASE] = top[codes.RNGLISTS_BASE] = (forms.SEC_OFFSET, length + 8)
        if (skeleton := self.sections.skeleton) and not self.type_position:
            top |= {key: skeleton.top[key] for key in _FROM_SKELETON if key in skeleton.top}
            top |= {key: (forms.SKELETON, key) for key in top.keys() & _SKELETON_READS}
        return top

    @property
    def skeleton(self) -> Unit:
        """The unit's part in the linked file, which is all of it unless it is split."""
        return self.sections.skeleton or self

    def attributes(self, position: int) -> Attributes:
        data, sizes = self.data, self.sizes
        code, position = uleb(data, position)
        abbreviation, found = self.abbreviations[code], dict[int, Value]()
        if abbreviation.layout:
            numbers, names, kinds, implied = abbreviation.layout
            # The three are of one length, and strict=True would double the time that this takes.
            found.update(zip(names, zip(kinds, numbers.unpack_from(data, position))))  # noqa: B905
            found.update(implied)
            return found
        for attribute, form, constant in abbreviation.fields:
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

    def walk(
        self, tags: frozenset[int], top: int = 0, *, skim: bool = False
    ) -> Iterator[tuple[int, int, int]]:
        """The (position, depth, tag) of each entry that has one of these tags or has children.

        With `top`, the walk starts at that entry and ends with its children, if it has any.
        With `skim`, it leaves out the children of any other entry that says where they end.
        """
        data, sizes, abbreviations = self.data, self.sizes, self.abbreviations
        position, end, depth = top or self._first, len(data), 0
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
            tag, has_children, _, plan, names_sibling, _ = abbreviations[code]
            for step in plan:
                if step >= 0:
                    position += step
                else:
                    position = forms.read(data, position, -step, sizes)[2]
            if has_children or tag in tags:
                yield start, depth, tag
            if skim and names_sibling and depth:
                sibling = int.from_bytes(data[position - 4 : position], "little")
                if position < sibling <= end:
                    position = sibling
                    continue
            depth += has_children

    def string(self, value: Value) -> str:
        form, number = value
        sections = self.sections
        if form == forms.STRING:
            return text_at(self.data, number, _MAX_STRING)
        if form == forms.SKELETON:
            return self.skeleton.string(self.skeleton.top[number])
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
        base = self.skeleton.number(codes.ADDR_BASE) or self.skeleton.number(codes.GNU_ADDR_BASE)
        return self.word(".debug_addr", base, index, 8)

    def word(self, section: str, base: int, index: int, size: int) -> int:
        return int.from_bytes(self.sections.part(section, base + index * size, size), "little")

    def follow(self, value: Value) -> tuple[Unit, int] | None:
        """The unit and the position of the entry that a reference names, if it is at hand."""
        form, number = value
        if form in forms.LOCAL_REFERENCES:
            return self, number
        if form == forms.REF_SIG8:
            return self.sections.type_entry(number)
        sections = self.sections.supplement if form in forms.SUPPLEMENT_REFERENCES else None
        sections = self.sections if form == forms.REF_ADDR else sections
        if sections is None:
            return None
        if number >> ORIGIN_SHIFT:
            raise CorruptFile("an entry refers to one beyond its section")
        unit = sections.unit_holding(sections.origin + number)
        return unit, sections.origin + number - unit.offset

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
        if value[0] == forms.SKELETON:
            return self.skeleton._range_list(self.skeleton.top[value[1]])
        known, key = self.sections.range_lists, (self.offset, value)
        if key not in known:
            from dtl.binary.dwarf.usual_forms import range_list

            known[key] = range_list(self, value)
        return known[key]


def is_live(address: int) -> bool:
    """Linkers point the debug information of code that they drop at 0, 1, -1 or -2."""
    return 1 < address < (1 << 64) - 2
