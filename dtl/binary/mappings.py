"""What a process has mapped, as /proc tells it."""

from __future__ import annotations

import ctypes
import os
from typing import NamedTuple

_DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str  # as in "r-xp"
    offset: int  # in the file
    device: int  # as os.makedev gives it
    inode: int  # 0 where no file is mapped
    path: str  # as the kernel spells it, so possibly "[vdso]" or ending in " (deleted)"

    @property
    def executable(self) -> bool:
        return self.permissions[2] == "x"

    @property
    def is_vdso(self) -> bool:
        return self.path == "[vdso]"

    @property
    def file_path(self) -> str:
        """The path that the file has, or had before it was deleted."""
        return self.path.removesuffix(_DELETED)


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
        with open(f"{proc_directory(pid)}/maps", "rb") as file:
            text = os.fsdecode(file.read())
    except (FileNotFoundError, ProcessLookupError):
        return []
    return parse_mappings(text)


def read_word(directory: str, address: int) -> int:
    """Eight bytes of the memory that a folder of /proc shows. Raises OSError.

    The folder's `mem` is closed to other users, even to those who have CAP_SYS_PTRACE.
    """
    word, vector = ctypes.c_uint64(), ctypes.c_uint64 * 2
    local, remote, one = vector(ctypes.addressof(word), 8), vector(address, 8), ctypes.c_ulong(1)
    read = ctypes.CDLL(None).process_vm_readv
    if read(int(os.path.basename(directory)), local, one, remote, one, ctypes.c_ulong(0)) != 8:
        raise OSError(f"cannot read {address:#x}")
    return word.value


def parse_mappings(text: str) -> list[Mapping]:
    return [_parse(line) for line in text.split("\n") if line]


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
