"""Archives whose members start on page boundaries, so that they can be mapped."""

import io
import mmap
import struct
import tarfile
import zipfile

_ZIP_HEADER_BYTES = 30
_ALIGNMENT_FIELD = 0xD935  # the extra field with which Android's tools pad


def _zip(stream, members):
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            padding = -(stream.tell() + _ZIP_HEADER_BYTES + len(name.encode()) + 4) % mmap.PAGESIZE
            entry.extra = struct.pack("<HH", _ALIGNMENT_FIELD, padding) + bytes(padding)
            archive.writestr(entry, data)


def _tar(stream, members):
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in members.items():
            padding = bytes(-(stream.tell() + 2 * tarfile.BLOCKSIZE) % mmap.PAGESIZE)
            for entry, content in (tarfile.TarInfo("pad"), padding), (tarfile.TarInfo(name), data):
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))


def _bare(stream, members):
    for data in members.values():
        stream.write(b"-" * (mmap.PAGESIZE - stream.tell() % mmap.PAGESIZE) + data)


FORMATS = {"zip": _zip, "tar": _tar, "bare": _bare}


def write_archive(path, kind, members):
    """`members` is {name: bytes}. Gives the offset of each."""
    with open(path, "wb") as stream:
        FORMATS[kind](stream, members)
    content = path.read_bytes()
    return [content.index(data) for data in members.values()]
