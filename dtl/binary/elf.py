"""The headers of a 64-bit little-endian ELF file, and the bytes that they point to.

Every start of dtl reads these for every module, and importing pyelftools alone would take longer
than all of that.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from dtl.binary.compression import ZLIB, inflate
from dtl.binary.files import MALFORMED, Blob, CorruptFile

MAGIC = b"\x7fELF"
MACHINES = {62: "x86_64", 183: "aarch64"}
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
SHT_PROGBITS, SHT_NOTE, SHT_NOBITS = 1, 7, 8
SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 2, 4, 0x800
DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_DEBUG, DT_JMPREL = 10, 14, 21, 23
DT_GNU_HASH, DT_VERSYM, DT_VERDEF = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC
SYMBOL = struct.Struct("<IBBHQQ")

_HEADER = struct.Struct("<4sBB10xHH4xQQQ6xHHHHH")
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_SECTION = struct.Struct("<IIQQQQI12xQ")
_COMPRESSION = struct.Struct("<I4xQ8x")
_NT_GNU_BUILD_ID = 3
_SHN_XINDEX = 0xFFFF
_MAX_SECTIONS = 1 << 18
_MAX_SECTION_NAME = 256
_MAX_SMALL_TABLE = 1 << 16  # of notes and of the dynamic section
MAX_NAME = 1 << 16


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int

    @property
    def executable(self) -> bool:
        return bool(self.flags & 1)

    @property
    def writable(self) -> bool:
        return bool(self.flags & 2)

    def overlaps(self, offset: int, size: int) -> bool:
        """Whether it has any byte in this part of the file."""
        return self.offset < offset + size and offset < self.offset + self.file_size


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    entry_size: int = 0

    @property
    def executable(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)

    @property
    def compressed(self) -> bool:
        return bool(self.flags & SHF_COMPRESSED) or self.name.startswith(".zdebug")

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.size


def text_at(table: bytes, offset: int, limit: int = MAX_NAME) -> str:
    """The C string at an offset. Bytes that are not UTF-8 survive as surrogates."""
    end = table.find(0, offset, offset + limit)
    return table[offset : end if end >= 0 else offset + limit].decode("utf-8", "surrogateescape")


class ElfFile:
    """Raises one of files.MALFORMED wherever the file makes no sense."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        magic, bits, order, kind, machine, self.entry, *tables = _HEADER.unpack(
            blob.read(0, _HEADER.size)
        )
        if magic != MAGIC:
            raise CorruptFile("it is not an ELF file")
        if (bits, order) != (2, 1) or machine not in MACHINES:
            raise CorruptFile("it is not a 64-bit x86-64 or aarch64 file")
        self.machine: str = MACHINES[machine]
        self.position_independent: bool = kind == 3
        segments_at, sections_at, _, segment_count, _, section_count, names_index = tables
        headers = blob.read(segments_at, segment_count * _SEGMENT.size)
        self.segments = tuple(map(Segment._make, _SEGMENT.iter_unpack(headers)))
        self.loads = tuple(segment for segment in self.segments if segment.type == PT_LOAD)
        self.sections_damaged = False
        try:
            self.sections = self._read_sections(sections_at, section_count, names_index)
        except MALFORMED:  # the loader does not use them, so such a file runs
            self.sections, self.sections_damaged = (), True
        self._inflated: dict[Section, bytes] = {}

    def _read_sections(self, offset: int, count: int, names_index: int) -> tuple[Section, ...]:
        if not offset:
            return ()
        first = Section("", *_SECTION.unpack(self.blob.read(offset, _SECTION.size))[1:])
        count = min(count or first.size, _MAX_SECTIONS)
        rows = list(_SECTION.iter_unpack(self.blob.read(offset, count * _SECTION.size)))
        names = self.blob.read(
            *rows[first.link if names_index == _SHN_XINDEX else names_index][4:6]
        )
        return tuple(Section(text_at(names, row[0], _MAX_SECTION_NAME), *row[1:]) for row in rows)

    @cached_property
    def _by_name(self) -> dict[str, Section]:
        sections = self.sections or self._implied_sections()
        return {
            section.name.replace(".zdebug", ".debug"): section
            for section in reversed(sections)
            if section.type != SHT_NOBITS
        }

    def section(self, name: str) -> Section | None:
        """The section of that name, if its content is in this file."""
        return self._by_name.get(name)

    def data(self, name: str) -> bytes:
        """A section's content, decompressed; empty if there is no such section."""
        section = self.section(name)
        return self.content(section) if section else b""

    def content(self, section: Section) -> bytes:
        if not section.compressed:
            return self.blob.read(section.offset, section.size)
        if section not in self._inflated:
            raw = self.blob.read(section.offset, section.size)
            if section.flags & SHF_COMPRESSED:
                (method, size), start = _COMPRESSION.unpack_from(raw), _COMPRESSION.size
            else:
                method, size, start = ZLIB, int.from_bytes(raw[4:12], "big"), 12
            self._inflated[section] = inflate(method, raw[start:], size)
        return self._inflated[section]

    def part(self, name: str, start: int, size: int) -> bytes:
        """Up to `size` bytes of a section, without reading the rest where that can be avoided."""
        section = self.section(name)
        if section is None or section.compressed:
            return self.data(name)[start : start + size]
        size = min(size, section.size - start)
        return self.blob.read(section.offset + start, size) if size > 0 else b""

    def segment_at(self, address: int) -> Segment | None:
        for segment in self.loads:
            if 0 <= address - segment.address < segment.file_size:
                return segment
        return None

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes at an address, as far as the file holds them."""
        segment = self.segment_at(address)
        if segment is None:
            return b""
        skip = address - segment.address
        offset = segment.offset + skip
        size = min(size, segment.file_size - skip, self.blob.size - offset)
        return self.blob.read(offset, size) if size > 0 else b""

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    @cached_property
    def dynamic(self) -> tuple[tuple[int, int], ...]:
        """The (tag, value) pairs of the dynamic section."""
        segment = self.segment(PT_DYNAMIC)
        if segment is None:
            return ()
        data = self.read(segment.address, min(segment.file_size, _MAX_SMALL_TABLE))
        entries = [(tag, value) for tag, value in records(struct.Struct("<QQ"), data)]
        tags = [tag for tag, _ in entries]
        return tuple(entries[: tags.index(0)] if 0 in tags else entries)

    def dynamic_strings(self, wanted: int) -> tuple[str, ...]:
        table = dict(self.dynamic).get(DT_STRTAB, 0)
        offsets = (value for tag, value in self.dynamic if tag == wanted)
        return tuple(text_at(self.read(table + offset, 4096), 0) for offset in offsets)

    @cached_property
    def build_id(self) -> str:
        places = [(s.offset, s.size) for s in self.sections if s.type == SHT_NOTE]
        places += [(s.offset, s.file_size) for s in self.segments if s.type == PT_NOTE]
        for offset, size in places[:64]:
            if size <= _MAX_SMALL_TABLE and offset + size <= self.blob.size:
                for owner, kind, content in notes(self.blob.read(offset, size)):
                    if (owner, kind) == (b"GNU\0", _NT_GNU_BUILD_ID):
                        return content[:64].hex()
        return ""

    def _implied_sections(self) -> tuple[Section, ...]:
        """For a file without section headers, those that the program headers give away."""
        tags = dict(self.dynamic)
        symbols = self._dynamic_symbol_count(tags)
        spans = [
            (".dynsym", tags.get(DT_SYMTAB), symbols * SYMBOL.size),
            (".dynstr", tags.get(DT_STRTAB), tags.get(DT_STRSZ, 0)),
            (".gnu.version", tags.get(DT_VERSYM), symbols * 2),
            (".gnu.version_d", tags.get(DT_VERDEF), _MAX_SMALL_TABLE),
            (".rela.dyn", tags.get(DT_RELA), tags.get(DT_RELASZ, 0)),
            (".rela.plt", tags.get(DT_JMPREL), tags.get(DT_PLTRELSZ, 0)),
        ]
        if index := self.segment(PT_GNU_EH_FRAME):
            spans.append((".eh_frame_hdr", index.address, index.file_size))
            header = self.read(index.address, 8)
            if header[:2] == b"\x01\x1b":  # version 1, with a relative 32-bit pointer
                start = index.address + 4 + int.from_bytes(header[4:], "little", signed=True)
                spans.append((".eh_frame", start, self.blob.size))
        sections = []
        for name, address, size in spans:
            if address and (segment := self.segment_at(address)):
                skip = address - segment.address
                size = min(size, segment.file_size - skip)
                sections.append(
                    Section(name, SHT_PROGBITS, SHF_ALLOC, address, segment.offset + skip, size)
                )
        return tuple(sections)

    def _dynamic_symbol_count(self, tags: dict[int, int]) -> int:
        if DT_HASH in tags:
            return int.from_bytes(self.read(tags[DT_HASH] + 4, 4), "little")
        if DT_GNU_HASH not in tags:
            return 0
        word = struct.Struct("<I")
        bucket_count, first, filter_size = struct.unpack("<III", self.read(tags[DT_GNU_HASH], 12))
        buckets = tags[DT_GNU_HASH] + 16 + 8 * filter_size
        last: int = max(records(word, self.read(buckets, 4 * bucket_count)), default=(0,))[0]
        if last < first:
            return int(first)
        chain = records(word, self.read(buckets + 4 * (bucket_count + last - first), 4096))
        return last + next((n for n, (entry,) in enumerate(chain, 1) if entry & 1), 0)


def records(layout: struct.Struct, data: bytes) -> Iterator[tuple[int, ...]]:
    """The whole records in a table."""
    return layout.iter_unpack(memoryview(data)[: len(data) - len(data) % layout.size])


def notes(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """The (owner, type, content) of each note."""
    position = 0
    while position + 12 <= len(data):
        owner_size, size, kind = struct.unpack_from("<III", data, position)
        owner = position + 12
        content = owner + (owner_size + 3 & ~3)
        yield data[owner : owner + owner_size], kind, data[content : content + size]
        position = content + (size + 3 & ~3)
