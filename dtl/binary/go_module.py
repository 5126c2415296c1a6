"""Finds a Go file's `moduledata`, from which the runtime learns where its code and tables lie.

The table of functions holds only offsets. Their base is not the start of `.text` once a C linker
has put code before Go's, and the copy of it in the table's header is absent from Go 1.26 on.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import ElfFile
from dtl.binary.files import CorruptFile
from dtl.binary.pointers import WORD, Pointers
from dtl.binary.witness import INSTRUCTION_STEP

GO_1_18, GO_1_20 = b"\xf0\xff\xff\xff\0\0", b"\xf1\xff\xff\xff\0\0"
"""How the table starts. Each format is named for the release that brought it."""

_BEFORE_1_18 = (b"\xfa\xff\xff\xff\0\0", b"\xfb\xff\xff\xff\0\0")
_TABLE_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
_HEADER = struct.Struct("<6sBxQ16xQQQQQ")
_OFFSET = struct.Struct("<I4x")  # a row of the table: a function's offset, and then its record's

# The words of `moduledata` that every release from 1.18 has in the same place.
_NAMES, _ROWS, _ROW_COUNT, _FIRST_PC, _LAST_PC, _TEXT, _TEXT_END = 1, 16, 17, 20, 21, 22, 23
_WORDS = 56  # as far as `textsectmap` might lie; it has been word 39, 41 and 42
_MOST_TEXT_SECTIONS = 1024
_MOST_CANDIDATES = 16


class Header(NamedTuple):
    """Go's `pcHeader`. The last five are offsets from the header to its tables."""

    magic: bytes
    step: int  # the unit of distances in code
    functions: int
    names: int
    units: int
    files: int
    values: int
    rows: int


class GoModule(NamedTuple):
    table: int  # the address of the header
    header: Header
    text: tuple[int, int]  # where Go's code starts and ends
    sections: tuple[tuple[int, int], ...]  # each text section's first offset, and its address

    def address(self, offset: int) -> int:
        """Of an offset that the table gives for code."""
        first, address = self.sections[bisect_right(self.sections, (offset, 1 << 64)) - 1]
        return address + offset - first


def is_go(elf: ElfFile) -> bool:
    if elf.sections:
        return any(map(elf.section, (*_TABLE_SECTIONS, ".go.buildinfo", ".note.go.buildid")))
    return "Go" in elf.note_owners


def find_go_module(pointers: Pointers) -> GoModule | None:
    """None unless Go 1.18 or later built the file. Raises CorruptFile if dtl cannot follow it."""
    elf = pointers.elf
    if not is_go(elf):
        return None
    section = next(filter(None, map(elf.section, _TABLE_SECTIONS)), None)
    if section and elf.read(section.address, len(GO_1_18)) in _BEFORE_1_18:
        return None
    # A C linker can merge the table into another section. The file may also embed other Go files.
    tables = [section.address] if section else islice(_search_tables(pointers), _MOST_CANDIDATES)
    for table in tables:
        header = Header._make(_HEADER.unpack(elf.read(table, _HEADER.size)))
        if header.magic not in (GO_1_18, GO_1_20):
            raise CorruptFile("its table of Go functions has a format that dtl does not know")
        for place in islice(pointers.pointing_to(table, writable=True), _MOST_CANDIDATES):
            if found := _read(pointers, place, table, header):
                return found
    if not section and any(next(pointers.search(_start(elf, each)), 0) for each in _BEFORE_1_18):
        return None
    raise CorruptFile("nothing in it says where its Go code starts")


def _start(elf: ElfFile, magic: bytes) -> bytes:
    return magic + bytes([INSTRUCTION_STEP[elf.machine], WORD.size])


def _search_tables(pointers: Pointers) -> Iterator[int]:
    for magic in (GO_1_20, GO_1_18):
        found = pointers.search(_start(pointers.elf, magic))
        yield from (address for address in found if address % WORD.size == 0)


def _read(pointers: Pointers, place: int, table: int, header: Header) -> GoModule | None:
    """The module, if what lies there passes the checks that the runtime makes as it starts."""
    elf, rows = pointers.elf, table + header.rows
    if len(elf.read(place, _WORDS * WORD.size)) < _WORDS * WORD.size:
        return None
    words = pointers.words(place, _WORDS)
    described = (table + header.names, rows, header.functions + 1)
    if (words[_NAMES], words[_ROWS], words[_ROW_COUNT]) != described:
        return None
    text = words[_TEXT], words[_TEXT_END]
    module = GoModule(table, header, text, _text_sections(pointers, words))
    (first,) = _OFFSET.unpack(elf.read(rows, _OFFSET.size))
    (last,) = struct.unpack("<I", elf.read(rows + _OFFSET.size * header.functions, 4))
    if (module.address(first), module.address(last)) != (words[_FIRST_PC], words[_LAST_PC]):
        return None
    segment = elf.segment_at(words[_FIRST_PC])
    return module if segment and segment.executable else None


def _text_sections(pointers: Pointers, words: list[int]) -> tuple[tuple[int, int], ...]:
    """`textsectmap`: a slice of (offset, end, address), whose first address is that of the text."""
    row_bytes = 3 * WORD.size
    for n in range(_TEXT_END + 1, _WORDS - 2):
        start, length, capacity = words[n : n + 3]
        if not 0 < length == capacity <= _MOST_TEXT_SECTIONS:
            continue
        if len(pointers.elf.read(start, length * row_bytes)) == length * row_bytes:
            rows = pointers.words(start, 3 * length)
            if (rows[0], rows[2]) == (0, words[_TEXT]):
                return tuple(zip(rows[::3], rows[2::3], strict=True))
    return ((0, words[_TEXT]),)
