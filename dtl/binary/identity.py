"""Tells files apart where a device and an inode number do not.

The subvolumes of a btrfs file system repeat each other's inode numbers, and so do the layers of
an overlay. A file system image that is mounted after another can repeat its device too.
"""

from __future__ import annotations

import ctypes
import os
import struct

from dtl.base.libc import LIBC, statx

_AT_EMPTY_PATH = 0x1000
_AT_HANDLE_FID = 0x200  # the handle need only be comparable, which an overlay allows from 6.6
_MAX_HANDLE_BYTES = 128
_HANDLE_HEADER = struct.Struct("Ii")  # struct file_handle: the size, and the type
_STATX_MNT_ID_UNIQUE = 0x4000
_STATX = struct.Struct("I140xQ104x")  # struct statx: stx_mask and stx_mnt_id
_STATFS = struct.Struct("q112x")  # struct statfs: f_type
_OVERLAYFS_MAGIC = 0x794C7630


def version(status: os.stat_result) -> tuple[int, int, int]:
    """What a write to a file changes. Unlike the modification time, the last cannot be set back."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_handle(descriptor: int) -> bytes:
    """The file system's own name for a file, which covers its subvolume; b"" if it gives none."""
    mount = ctypes.byref(ctypes.c_int())
    for flags in (_AT_EMPTY_PATH, _AT_EMPTY_PATH | _AT_HANDLE_FID):
        handle = ctypes.create_string_buffer(_HANDLE_HEADER.size + _MAX_HANDLE_BYTES)
        _HANDLE_HEADER.pack_into(handle, 0, _MAX_HANDLE_BYTES, 0)
        if LIBC.name_to_handle_at(descriptor, b"", handle, mount, flags) == 0:
            size, _ = _HANDLE_HEADER.unpack_from(handle)
            return handle.raw[: _HANDLE_HEADER.size + size]
    return b""


def lasting_name(descriptor: int, status: os.stat_result) -> str:
    """A name for this version of this file that no other has in a later run; "" if there is none.

    A change time that the kernel took from its clock makes the name unique. One in whole seconds
    comes from an image's builder, and says nothing, so such a name holds for one mount only.
    """
    fields = (status.st_dev, status.st_ino, *version(status), status.st_uid)
    name = "-".join(f"{field:x}" for field in fields) + file_handle(descriptor).hex()
    if status.st_ctime_ns % 10**9:
        return name
    mount = _unique_mount(descriptor)
    return mount and f"{name}-{mount}"


def _unique_mount(descriptor: int) -> str:
    """A name for the mount that no other ever gets; "" before Linux 6.8."""
    try:
        valid, mount = _STATX.unpack(statx(descriptor, _STATX_MNT_ID_UNIQUE))
    except OSError:
        return ""
    if not valid & _STATX_MNT_ID_UNIQUE:
        return ""
    with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        return f"{file.read().strip()}-{mount:x}"


def on_overlay(descriptor: int) -> bool:
    result = ctypes.create_string_buffer(_STATFS.size)
    LIBC.fstatfs(descriptor, result)
    return bool(_STATFS.unpack(result.raw)[0] == _OVERLAYFS_MAGIC)
