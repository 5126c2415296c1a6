"""Reading an ELF file's headers, dynamic section and notes with pyelftools. elf.py caches them."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from itertools import takewhile
from operator import itemgetter
from typing import Any

from elftools.common.utils import struct_parse
from elftools.elf import enums
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable, GNUHashTable
from elftools.elf.notes import iter_notes

from dtl.binary import elf
from dtl.binary.elf import Headers, Section, Segment, segment_at, text_at
from dtl.binary.files import Blob, CorruptFile
from dtl.binary.parsing import Stream, parsing

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
# pyelftools would take twenty times as long over the rows of these tables.
_SEGMENT, _SECTION, _DYNAMIC = map(struct.Struct, ("<IIQQ8xQQ8x", "<IIQQQQI12xQ", "<QQ"))
_MAX_SECTIONS = 1 << 16
_MAX_SECTION_NAME = 256
_MAX_SMALL_TABLE = 1 << 16  # of notes, of versions and of the dynamic section
_MAX_NOTE_TABLES = 64
_MAX_NOTE_READS = 1 << 20
_WORD = (1 << 64) - 1
_KIND_BYTES, _MOST_KINDS = 20, 16  # e_ident, e_type and e_machine

_like: dict[bytes, Any] = {}


def read_headers(stream: Stream) -> Headers:
    with parsing():
        file = _opened(stream) if stream.read(6).endswith(b"\2\1") else None  # class, order
        if file is None or file["e_machine"] not in _MACHINES:
            raise CorruptFile("it is not a 64-bit x86-64 or aarch64 file")
        # pyelftools' own Segment objects need sound section headers, which the loader does not.
        segments = tuple(
            map(Segment._make, _table(file, _SEGMENT, file["e_phoff"], file["e_phnum"]))
        )
        dynamic = tuple(_dynamic(file, segments))
        notes = list(_notes(file, [(s.offset, s.file_size) for s in segments if _is_note(s)]))
    sections: tuple[Section, ...] = ()
    implied: tuple[Section, ...] = ()
    damaged = False
    try:
        with parsing():
            sections = _sections(file)
    except CorruptFile:
        damaged = True
    notes = [
        *_notes(file, [(s.offset, s.size) for s in sections if s.type == elf.SHT_NOTE]),
        *notes,
    ]
    try:
        with parsing():
            implied = () if sections else tuple(_implied_sections(file, segments, dict(dynamic)))
    except CorruptFile:
        damaged = True
    ids = (n.n_descdata for n in notes if (n.n_name, n.n_type) == ("GNU", "NT_GNU_BUILD_ID"))
    return Headers(
        _MACHINES[file["e_machine"]],
        file["e_type"] == "ET_DYN",
        file["e_entry"],
        next(ids, b"")[:64].hex(),
        sorted({note.n_name or "" for note in notes}),
        damaged,
        segments,
        sections,
        implied,
        dynamic,
    )


def _opened(stream: Stream) -> Any:
    """An ELFFile spends a millisecond making parsers, which depend only on the first few bytes."""
    stream.seek(0)
    kind = stream.read(_KIND_BYTES)
    if kind not in _like:
        file = ELFFile(stream)
        if len(_like) < _MOST_KINDS:
            _like[kind] = copy(file)
            vars(_like[kind]).update(stream=None, _section_header_stringtable=None)
        return file
    file = copy(_like[kind])
    stream.seek(0, os.SEEK_END)
    file.stream, file.stream_len = stream, stream.tell()
    file.header = struct_parse(file.structs.Elf_Ehdr, stream, 0)
    return file


def note_contents(blob: Blob, section: Section, owner: str, kind: int) -> list[bytes]:
    """Those of a section's notes that have this owner and type."""
    with parsing():
        file = ELFFile(Stream(blob.read, blob.size, _MAX_NOTE_READS))
        return [
            note.n_descdata
            for note in iter_notes(file, section.offset, section.size)
            if (note.n_name, enums.ENUM_NOTE_N_TYPE.get(note.n_type, note.n_type)) == (owner, kind)
        ]


def _is_note(segment: Segment) -> bool:
    return segment.type == elf.PT_NOTE


def _table(file: Any, row: struct.Struct, offset: int, count: int) -> Iterator[tuple[int, ...]]:
    file.stream.seek(offset)
    for _ in range(count):
        if len(data := file.stream.read(row.size)) < row.size:
            raise CorruptFile("it is truncated, or an offset in it is wrong")
        yield row.unpack(data)


def _sections(file: Any) -> tuple[Section, ...]:
    """From the bare headers: pyelftools' Section objects parse whole hash tables when made."""
    if (count := file.num_sections()) > _MAX_SECTIONS:
        raise CorruptFile("it claims too many sections")
    rows = list(_table(file, _SECTION, file["e_shoff"], count))
    if not rows:
        return ()
    offset, size = rows[file.get_shstrndx()][4:6]
    file.stream.seek(offset)
    if len(names := file.stream.read(size)) < size:
        raise CorruptFile("it is truncated")
    return tuple(
        Section._make((text_at(names, name, _MAX_SECTION_NAME), *rest)) for name, *rest in rows
    )


def _dynamic(file: Any, segments: tuple[Segment, ...]) -> Iterator[tuple[int, int]]:
    segment = next((each for each in segments if each.type == elf.PT_DYNAMIC), None)
    if segment and (load := segment_at(segments, segment.address)):
        offset = load.offset + segment.address - load.address
        size = min(segment.file_size, _MAX_SMALL_TABLE, file.stream_len - offset)
        rows = _table(file, _DYNAMIC, offset, max(size, 0) // _DYNAMIC.size)
        yield from ((tag, value) for tag, value in takewhile(itemgetter(0), rows))


def _notes(file: Any, places: list[tuple[int, int]]) -> Iterator[Any]:
    """One damaged table of notes does not hide the others."""
    for offset, size in places[:_MAX_NOTE_TABLES]:
        if size <= _MAX_SMALL_TABLE:
            with suppress(CorruptFile), parsing():
                yield from iter_notes(file, offset, size)


def _implied_sections(
    file: Any, segments: tuple[Segment, ...], tags: dict[int, int]
) -> Iterator[Section]:
    """For a file without section headers, those that the program headers give away."""

    def section(name: str, address: int | None, size: int = _WORD) -> Section | None:
        if not address or not (load := segment_at(segments, address)):
            return None
        skip = address - load.address
        size = min(size, load.file_size - skip)
        return Section(name, elf.SHT_PROGBITS, elf.SHF_ALLOC, address, load.offset + skip, size)

    symbols = 0
    if table := section(".gnu.hash", tags.get(elf.DT_GNU_HASH)):
        symbols = GNUHashTable(file, table.offset, None).get_number_of_symbols()
    elif table := section(".hash", tags.get(elf.DT_HASH)):
        symbols = ELFHashTable(file, table.offset, None, None).get_number_of_symbols()
    found = [
        section(".dynsym", tags.get(elf.DT_SYMTAB), symbols * elf.SYMBOL.size),
        section(".dynstr", tags.get(elf.DT_STRTAB), tags.get(elf.DT_STRSZ, 0)),
        section(".gnu.version", tags.get(elf.DT_VERSYM), symbols * 2),
        section(".gnu.version_d", tags.get(elf.DT_VERDEF), _MAX_SMALL_TABLE),
        section(".rela.dyn", tags.get(elf.DT_RELA), tags.get(elf.DT_RELASZ, 0)),
        section(".rela.plt", tags.get(elf.DT_JMPREL), tags.get(elf.DT_PLTRELSZ, 0)),
    ]
    if index := next((each for each in segments if each.type == elf.PT_GNU_EH_FRAME), None):
        found.append(section(".eh_frame_hdr", index.address, index.file_size))
        file.stream.seek(index.offset)
        header = file.stream.read(8)
        if header[:2] == b"\x01\x1b":  # version 1, with a relative 32-bit pointer
            distance = int.from_bytes(header[4:], "little", signed=True)
            found.append(section(".eh_frame", index.address + 4 + distance))
    return filter(None, found)
