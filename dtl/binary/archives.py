"""ELF files that are mapped from inside another file, as Android maps libraries from an APK.

To be mapped, such a member must be stored uncompressed and start on a page boundary. So it is
found by its ELF header, whatever the archive's format; the format only supplies its name.
"""

from __future__ import annotations

import mmap
import os
import re
import struct

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import MAGIC, ElfFile
from dtl.binary.files import MALFORMED, File

_FARTHEST = 256 << 20  # from a member's start to one of its mappings
_MOST_HEADERS = 64
_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # of an ELF header: e_shoff, e_shentsize, e_shnum
_ZIP_MAGIC = b"PK\3\4"
_ZIP_HEADER = struct.Struct("<22xIHH")  # the sizes of the content, the name and the extra field
_ZIP_REACH = _ZIP_HEADER.size + 2 * 0xFFFF
_TAR_HEADER = struct.Struct("100s24x12s121x5s250x")  # the name, the size and "ustar"
_MEMBER_PATH = re.compile(r"(.+?)(?:!/(.+)|@0x([0-9a-f]+))", re.DOTALL)


class Member(NamedTuple):
    start: int
    size: int
    name: str  # "" if the archive gives none

    def path(self, archive: str) -> str:
        """As in app.apk!/lib/libx.so, or bundle@0x4000."""
        return f"{archive}!/{self.name}" if self.name else f"{archive}@{self.start:#x}"


def member_at(archive: File, offset: int, size: int) -> Member | None:
    """The member that has a segment in this part of the archive."""
    last = min(offset, archive.size - len(MAGIC)) // mmap.PAGESIZE * mmap.PAGESIZE
    headers = 0
    try:
        for start in range(last, max(last - _FARTHEST, 0), -mmap.PAGESIZE):
            if archive.read(start, len(MAGIC)) != MAGIC:
                continue
            if member := _member(archive, start, offset - start, size):
                return member
            if (headers := headers + 1) == _MOST_HEADERS:
                break
    except MALFORMED:
        pass
    return None


def _member(archive: File, start: int, offset: int, size: int) -> Member | None:
    try:
        rest = archive.part(start, archive.size - start)
        elf = ElfFile(rest)
    except MALFORMED:
        return None
    if not any(segment.overlaps(offset, size) for segment in elf.loads):
        return None
    table, entry_size, count = _SECTION_TABLE.unpack(rest.read(0, _SECTION_TABLE.size))
    ends = [table + entry_size * max(count, len(elf.sections))]
    ends += [segment.offset + segment.file_size for segment in elf.segments]
    ends += [each.offset + each.size for each in elf.sections if elf.section(each.name) is each]
    name, listed_size = _zip_entry(archive, start) or _tar_entry(archive, start) or ("", 0)
    return Member(start, min(max(listed_size, *ends), rest.size), name)


def _zip_entry(archive: File, start: int) -> tuple[str, int] | None:
    """The name and size in the local header that ends at `start`."""
    before = archive.read(max(start - _ZIP_REACH, 0), min(start, _ZIP_REACH))
    at = len(before) - _ZIP_HEADER.size + len(_ZIP_MAGIC)
    while (at := before.rfind(_ZIP_MAGIC, 0, at)) >= 0:
        size, name_size, extra_size = _ZIP_HEADER.unpack_from(before, at)
        name = at + _ZIP_HEADER.size
        if name + name_size + extra_size == len(before):
            is_zip64 = size == 0xFFFFFFFF
            return os.fsdecode(before[name : name + name_size]), 0 if is_zip64 else size
    return None


def _tar_entry(archive: File, start: int) -> tuple[str, int] | None:
    name, size, magic = _TAR_HEADER.unpack(archive.read(start - _TAR_HEADER.size, _TAR_HEADER.size))
    digits = re.match(rb"[0-7]+", size)
    if magic != b"ustar" or not digits:
        return None
    return os.fsdecode(name.partition(b"\0")[0]), int(digits[0], 8)


def archive_path(path: str) -> str:
    """The archive in a member's path; "" if the path is not of that form."""
    match = _MEMBER_PATH.fullmatch(path)
    return match[1] if match else ""


def open_member(archive: File, path: str) -> File | None:
    """The member that `Member.path` described so."""
    match = _MEMBER_PATH.fullmatch(path)
    if match is None:
        return None
    starts = [int(match[3], 16)] if match[3] else range(0, archive.size, mmap.PAGESIZE)[1:]
    try:
        for start in starts[: (4 << 30) // mmap.PAGESIZE]:
            if start and archive.read(start, len(MAGIC)) == MAGIC:
                member = _member(archive, start, 0, archive.size)
                if member and member.path(match[1]) == path:
                    return archive.part(member.start, member.size)
    except MALFORMED:
        pass
    return None
