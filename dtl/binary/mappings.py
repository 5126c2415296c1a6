"""What a process has mapped, as /proc tells it."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from dtl.base.libc import LIBC, last_error
from dtl.base.tuples import NamedTuple

_DELETED = " (deleted)"
_STAT_STARTTIME, _STAT_STARTCODE = 22, 26  # fields of /proc/PID/stat, as proc(5) numbers them
_IN_USE = 0x40  # in the top byte of an entry of pagemap: "swapped", and above it "present"

_MMAP = ctypes.CFUNCTYPE(*[ctypes.c_long] * 7, use_errno=True)(("mmap", LIBC))
_READ_MEMORY = ctypes.CFUNCTYPE(
    ctypes.c_long, ctypes.c_int, *[ctypes.c_char_p, ctypes.c_ulong] * 2, ctypes.c_ulong
)(("process_vm_readv", LIBC))
_VECTOR = struct.Struct("QQ")  # struct iovec
_WORD = (1 << 64) - 1


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str  # as in "r-xp"
    offset: int  # in the file
    device: int  # as os.makedev gives it. With the inode, it can be that of several files.
    inode: int  # 0 where no file is mapped
    path: str  # as the kernel spells it, so possibly "[vdso]" or ending in " (deleted)"

    @property
    def executable(self) -> bool:
        return self.permissions[2] == "x"

    @property
    def is_vdso(self) -> bool:
        return self.path == "[vdso]"

    @property
    def is_kernels(self) -> bool:
        """Whether the kernel supplied its code."""
        return self.path in ("[vdso]", "[vsyscall]", "[uprobes]", "[uprobes-trampoline]")

    @property
    def file_path(self) -> str:
        """The path that the file has, or had before it was deleted."""
        return self.path.removesuffix(_DELETED)


def shortenings(name: str) -> Iterator[str]:
    """What a file may be called in a description: libc.so.6, libc.so and libc."""
    while name:
        yield name
        name = name.rpartition(".")[0]


def proc_directory(pid: int) -> str:
    """The folder in /proc that shows the process's memory and root."""
    return f"/proc/{live_thread(pid)}"


def live_thread(pid: int) -> int:
    """The main thread; or another once that has exited, and /proc shows no memory for it."""
    if _has_memory(f"/proc/{pid}"):
        return pid
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return pid
    return next((int(thread) for thread in threads if _has_memory(f"/proc/{thread}")), pid)


def _has_memory(directory: str) -> bool:
    try:
        os.readlink(f"{directory}/exe")
    except OSError:
        return False
    return True


def read_mappings(pid: int) -> list[Mapping]:
    """In order of address; none if the process is gone. Raises PermissionError."""
    try:
        with open(f"{proc_directory(pid)}/maps", "rb", buffering=0) as file:
            text = os.fsdecode(file.readall())
    except (FileNotFoundError, ProcessLookupError):
        return []
    return parse_mappings(text)


def read_memory(directory: str, address: int, size: int) -> bytes:
    """The memory that a folder of /proc shows, as far as it can be read.

    The folder's `mem` is closed to other users, even to those who have CAP_SYS_PTRACE.
    """
    data = ctypes.create_string_buffer(size)
    local, remote = _VECTOR.pack(ctypes.addressof(data), size), _VECTOR.pack(address & _WORD, size)
    count = _READ_MEMORY(int(directory.rpartition("/")[2]), local, 1, remote, 1, 0)
    return data.raw[: max(count, 0)]


def read_word(directory: str, address: int) -> int:
    """Eight bytes of the memory that a folder of /proc shows. Raises OSError."""
    word = read_memory(directory, address, 8)
    if len(word) < 8:
        raise OSError(f"cannot read {address:#x}")
    return int.from_bytes(word, "little")


def has_touched(pid: int, start: int, end: int) -> bool:
    """False only if none of these addresses is in the process's page tables."""
    first, last = start // mmap.PAGESIZE, -(-end // mmap.PAGESIZE)
    try:
        with open(f"{proc_directory(pid)}/pagemap", "rb", buffering=0) as file:
            entries = os.pread(file.fileno(), 8 * (last - first), 8 * first)
    except (OSError, OverflowError):
        return True
    return max(entries[7::8], default=_IN_USE) >= _IN_USE


def start_of_code(directory: str) -> int:
    """Where exec put the program's first executable segment; 0 if the process is gone."""
    return _stat_field(directory, _STAT_STARTCODE)


def start_time(pid: int) -> int:
    """Nanoseconds from boot to the process's start, rounded down to a tick; 0 if it is gone."""
    return _stat_field(f"/proc/{pid}", _STAT_STARTTIME) * 10**9 // os.sysconf("SC_CLK_TCK")


def _stat_field(directory: str, number: int) -> int:
    try:
        with open(f"{directory}/stat", "rb", buffering=0) as file:
            # The second field is the name, in brackets, and can hold anything.
            return int(file.read().rpartition(b")")[2].split()[number - 3])
    except (OSError, IndexError):
        return 0


@contextmanager
def own_mapping(descriptor: int, offset: int = 0, *, populate: bool = False) -> Iterator[int]:
    """The address of a page of a file, mapped into dtl for the kernel to look at. Raises OSError.

    dtl must never touch the page: if the file has shrunk, that is a SIGBUS.
    """
    flags = mmap.MAP_PRIVATE | (mmap.MAP_POPULATE if populate else 0)
    address = _MMAP(0, mmap.PAGESIZE, mmap.PROT_READ, flags, descriptor, offset)
    if address == -1:
        raise last_error()
    try:
        yield address
    finally:
        LIBC.munmap(ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE))


def parse_mappings(text: str) -> list[Mapping]:
    return [_parse(line) for line in text.split("\n") if line]


@lru_cache(maxsize=1024)  # a process that loads libraries is read again after each
def _parse(line: str) -> Mapping:
    span, permissions, offset, device, inode, *path = line.split(None, 5)
    start, end = span.split("-")
    major, minor = device.split(":")
    return Mapping(
        int(start, 16),
        int(end, 16),
        permissions,
        int(offset, 16),
        os.makedev(int(major, 16), int(minor, 16)),
        int(inode),
        path[0].replace("\\012", "\n") if path else "",
    )
