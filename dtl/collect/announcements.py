"""The kernel's notices of mappings that are new to the walk, and its keys for files."""

from __future__ import annotations

import mmap
import os

from dtl.abi.headers import header
from dtl.abi.linkage import ProgramKind, data_map, header_unit
from dtl.base.tuples import NamedTuple
from dtl.binary.mappings import Mapping, own_mapping
from dtl.binary.moved_code import Sample
from dtl.kernel import program
from dtl.kernel.compiler import compile_units
from dtl.kernel.linker import Linker
from dtl.kernel.maps import Maps

_C = header("mapping_keys.h")
_MINOR_BITS = 20  # of a device's number inside the kernel
_FILE_MEMBERS = ("device", "generation", "inode", "size", "modified", "object", "changed", "offset")
_FILE_KEY = _C.struct("mapping_key").codec(*(f"file.{name}" for name in _FILE_MEMBERS))
_ANONYMOUS_END = _C.struct("mapping_key").codec("anonymous.end")
_HEAD = _C.struct("announcement").member("head")
_FIELDS = _HEAD.codec("id", "pid", "start", "end", "offset", "address", "flags", "path_size")
_KEY = slice(_HEAD.offset("key"), _HEAD.offset("key") + _FILE_KEY.size)
_SAMPLE_AT = _C.struct("announcement").offset("code")
_OWN_KEY = _C.struct("own_search").offset("key")

_OWN_SEARCH = data_map("own_search", _C.struct("own_search").size)


class FileKey(NamedTuple):
    """As the `file` of union mapping_key."""

    device: int
    generation: int
    inode: int
    size: int
    modified: int
    object: int
    changed: int
    offset: int

    def pack(self) -> bytes:
        return _FILE_KEY.pack(*self)

    def untouched(self) -> FileKey:
        """Equal before and after a chmod, a rename or an unlink."""
        return self._replace(changed=0)


class Announcement(NamedTuple):
    id: int
    pid: int
    key: FileKey | None  # None for code in no file
    mapping: Mapping  # without a file, its offset is from the start of its 4 GiB of addresses
    sample: Sample
    is_region: bool  # it stands for all of a process's generated code in those 4 GiB


def parse(record: bytes) -> Announcement:
    id, pid, start, end, offset, address, flags, path_size = _FIELDS.unpack_from(record)
    names = record[_HEAD.size : _HEAD.size + path_size].split(b"\0")[:-1]
    key = FileKey._make(_FILE_KEY.unpack(record[_KEY]))
    permissions = "rwxp" if flags & _C["VM_WRITE"] else "r-xp"
    mapping = Mapping(start, end, permissions, offset, 0, 0, "")
    sample = Sample(address, record[_SAMPLE_AT:])
    if not key.device:
        is_region = _ANONYMOUS_END.unpack(record[_KEY]) == (0,)
        return Announcement(id, pid, None, mapping, sample, is_region)
    device = os.makedev(key.device >> _MINOR_BITS, key.device & (1 << _MINOR_BITS) - 1)
    path = os.fsdecode(b"/" + b"/".join(reversed(names)))
    mapping = mapping._replace(device=device, inode=key.inode, path=path)
    return Announcement(id, pid, key, mapping, sample, False)


class FileKeys:
    """Asks the kernel, since on overlayfs and btrfs stat() does not describe a mapping's inode."""

    def __init__(self) -> None:
        self._own = Maps()
        self._own.declare([_OWN_SEARCH])
        self._result = self._own[_OWN_SEARCH.name]
        linker = Linker(compile_units([header_unit("identify_file.h")]), self._own, {})
        self._program = program.load(linker, "dtl_identify_file", ProgramKind.DIRECT)

    def of(self, descriptor: int, offset: int) -> FileKey | None:
        """The key of a mapping that begins in the page with this offset. One caller at a time."""
        try:
            with own_mapping(descriptor) as address:
                found = self._program.run([address, offset & -mmap.PAGESIZE])
        except OSError:
            return None
        fields = _FILE_KEY.unpack_from(self._result.memory, _OWN_KEY)
        return FileKey._make(fields) if found else None

    def close(self) -> None:
        self._program.close()
        self._own.close()
