"""The headers of a 64-bit little-endian ELF file, and the bytes that they point to."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from dtl.base import cache
from dtl.base.tuples import NamedTuple
from dtl.binary.compression import ZLIB, inflate
from dtl.binary.files import MALFORMED, Blob, CorruptFile
from dtl.binary.parsing import PAGE, Stream

if TYPE_CHECKING:
    from concurrent.futures import Future

MAGIC = b"\x7fELF"
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
SHT_PROGBITS, SHT_NOTE, SHT_NOBITS = 1, 7, 8
SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 2, 4, 0x800
DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_DEBUG, DT_JMPREL = 10, 14, 21, 23
DT_GNU_HASH, DT_VERSYM, DT_VERDEF = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC
SYMBOL = struct.Struct("<IBBHQQ")

_COMPRESSION = struct.Struct("<I4xQ8x")
_FORMAT = 1  # of the cached headers
_MAX_READS = 1 << 20  # of fields in the headers
_SLOW = 4 << 20  # compressed bytes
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


def segment_at(segments: Iterable[Segment], address: int) -> Segment | None:
    """The loaded segment whose bytes in the file include an address."""
    for segment in segments:
        if 0 <= address - segment.address < segment.file_size and segment.type == PT_LOAD:
            return segment
    return None


class Headers(NamedTuple):
    machine: str
    position_independent: bool
    entry: int
    build_id: str
    note_owners: list[str]
    sections_damaged: bool
    segments: Sequence[Segment]
    sections: Sequence[Section]
    implied_sections: Sequence[Section]  # where there are no section headers
    dynamic: Sequence[tuple[int, int]]


def _headers(blob: Blob) -> Headers:
    """A cached entry holds for any file that is the same in the pages that were read for it.

    So no file is hashed whole merely to learn its name or its build-id.
    """

    def page(number: int) -> bytes:
        return blob.read(number * PAGE, min(PAGE, blob.size - number * PAGE))

    key = f"{_FORMAT}-{blob.size}-{cache.digest(page(0))}"
    if stored := cache.load("headers", key):
        numbers, digest, *fields, segments, sections, implied, dynamic = json.loads(stored)
        if digest == cache.digest(*map(page, numbers)):
            fields.append([Segment._make(row) for row in segments])
            fields += ([Section._make(row) for row in rows] for rows in (sections, implied))
            return Headers._make([*fields, [(tag, value) for tag, value in dynamic]])
    from dtl.binary.elf_headers import read_headers

    stream = Stream(blob.read, blob.size, _MAX_READS)
    headers = read_headers(stream)
    rest = {number: data for number, data in stream.pages.items() if number}
    if blob.reliable() and not headers.sections_damaged:  # which a failed read can cause
        entry = [list(rest), cache.digest(*rest.values()), *headers]
        cache.store("headers", key, json.dumps(entry).encode())
    return headers


class ElfFile:
    """Raises one of files.MALFORMED wherever the file makes no sense."""

    def __init__(self, blob: Blob) -> None:
        if blob.read(0, len(MAGIC)) != MAGIC:
            raise CorruptFile("it is not an ELF file")
        self.blob, headers = blob, _headers(blob)
        self.machine, self.entry = headers.machine, headers.entry
        self.position_independent = headers.position_independent
        self.build_id, self.note_owners = headers.build_id, headers.note_owners
        self.segments, self.sections = tuple(headers.segments), tuple(headers.sections)
        self.loads = tuple(segment for segment in self.segments if segment.type == PT_LOAD)
        self.sections_damaged = headers.sections_damaged  # the loader does not mind
        self.dynamic = tuple(headers.dynamic)  # (tag, value) pairs
        self._implied_sections = tuple(headers.implied_sections)
        self._inflated: dict[Section, bytes] = {}
        self._inflating: dict[Section, Future[bytes]] = {}

    @cached_property
    def _by_name(self) -> dict[str, Section]:
        sections = self.sections or self._implied_sections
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
            ahead = self._inflating.pop(section, None)
            self._inflated[section] = ahead.result() if ahead else self._inflater(section)()
        return self._inflated[section]

    def _inflater(self, section: Section) -> Callable[[], bytes]:
        raw = self.blob.read(section.offset, section.size)
        if section.flags & SHF_COMPRESSED:
            (method, size), start = _COMPRESSION.unpack_from(raw), _COMPRESSION.size
        else:
            method, size, start = ZLIB, int.from_bytes(raw[4:12], "big"), 12
        return partial(inflate, method, raw[start:], size)

    def inflate_ahead(self, *names: str) -> None:
        """Starts on those of these sections that take long, in another thread."""
        sections = (each for each in map(self.section, names) if each and each.compressed)
        started = self._inflated.keys() | self._inflating.keys()
        if large := [each for each in sections if each.size > _SLOW and each not in started]:
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(1, "dtl inflate")
            with suppress(*MALFORMED):  # which the first use of the section reports
                for section in large:
                    self._inflating[section] = pool.submit(self._inflater(section))
            pool.shutdown(wait=False)

    def part(self, name: str, start: int, size: int) -> bytes:
        """Up to `size` bytes of a section, without reading the rest where that can be avoided."""
        section = self.section(name)
        if section is None or section.compressed:
            return self.data(name)[start : start + size]
        size = min(size, section.size - start)
        return self.blob.read(section.offset + start, size) if size > 0 else b""

    def segment_at(self, address: int) -> Segment | None:
        return segment_at(self.loads, address)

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

    def dynamic_strings(self, wanted: int) -> tuple[str, ...]:
        table = dict(self.dynamic).get(DT_STRTAB, 0)
        offsets = (value for tag, value in self.dynamic if tag == wanted)
        return tuple(text_at(self.read(table + offset, 4096), 0) for offset in offsets)


def records(layout: struct.Struct, data: bytes) -> Iterator[tuple[int, ...]]:
    """The whole records in a table."""
    return layout.iter_unpack(memoryview(data)[: len(data) - len(data) % layout.size])
