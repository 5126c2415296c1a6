"""A disposable store on disk for what is slow to compute.

dtl runs as root and loads cached bytecode into the kernel, so a folder that another user could
write to is not used at all. An entry is a checksum and plain bytes, and appears atomically.
A cache that cannot be used costs time and nothing else: no function here raises.
"""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import zlib
from _blake2 import blake2b  # hashlib would load OpenSSL, at 4 MB and 5 ms

from dtl.base.version import VERSION

LIMIT = 512 << 20
"""Bytes kept. Past this, the entries least recently used go."""

_PREBUILT = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "prebuilt")
_CHECKSUM_BYTES = 4
_BLOCK_BYTES = 4096
_unswept: dict[int, int] = {}  # bytes stored since the last eviction, by folder


def digest(*parts: bytes | memoryview) -> str:
    """A name for some content that no other content can be made to have."""
    hasher = blake2b(digest_size=20)
    for part in parts:
        hasher.update(len(part).to_bytes(8, "little"))
        hasher.update(part)
    return hasher.hexdigest()


def directory() -> str:
    if chosen := os.environ.get("DTL_CACHE_DIR"):
        return chosen
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # sudo can keep the caller's HOME, and root must leave no files there.
    if os.geteuid() == 0 and _owner(home) != 0:
        return "/var/cache/dtl"
    return os.path.join(home, "dtl")


def problem() -> str:
    """Why the cache is not in use, or "" if it is."""
    opened = _open_directory(directory())
    return opened if isinstance(opened, str) else ""


def has(kind: str, key: str) -> bool:
    """Whether `load` is likely to find it."""
    folder = _open_directory(directory())
    return isinstance(folder, int) and os.access(_entry_name(kind, key), os.R_OK, dir_fd=folder)


def load(kind: str, key: str) -> bytes | None:
    folder = _open_directory(directory())
    if isinstance(folder, str):
        return None
    name = _entry_name(kind, key)
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb", buffering=0) as file:
            status = os.fstat(descriptor)
            if not (stat.S_ISREG(status.st_mode) and _private(status) and status.st_size <= LIMIT):
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
            with contextlib.suppress(OSError):
                os.utime(descriptor)
    except OSError:
        return None
    return data if checksum == _checksum(name, data) else None


def load_prebuilt(kind: str, key: str) -> bytes | None:
    """An entry that was installed with dtl, and so is trusted as its code is; or else `load`."""
    name = _entry_name(kind, key)
    with contextlib.suppress(OSError), open(os.path.join(_PREBUILT, name), "rb", 0) as file:
        checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
        if checksum == _checksum(name, data):
            return data
    return load(kind, key)


def entry(kind: str, key: str, data: bytes) -> tuple[str, bytes]:
    """The name and the content of its file."""
    name = _entry_name(kind, key)
    return name, _checksum(name, data) + data


def store(kind: str, key: str, data: bytes) -> None:
    folder = _open_directory(directory())
    if isinstance(folder, str) or len(data) > LIMIT // 2:
        return
    name = _entry_name(kind, key)
    with contextlib.suppress(OSError):
        # The file has no name until it is whole, so a killed run leaves nothing half-written.
        descriptor = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=folder)
        with open(descriptor, "wb") as file:
            file.write(_checksum(name, data))
            file.write(data)
            file.flush()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            os.link(f"/proc/self/fd/{descriptor}", name, dst_dir_fd=folder, follow_symlinks=True)
        # Listing the folder is slow, so it is done at a run's first store and then now and again.
        _unswept[folder] = _unswept.get(folder, LIMIT) + max(len(data), _BLOCK_BYTES)
        if _unswept[folder] > LIMIT // 32:
            _unswept[folder] = 0
            _evict(folder)


def _entry_name(kind: str, key: str) -> str:
    return f"{kind}-{digest(VERSION.encode(), key.encode(errors='surrogateescape'))}.dtl"


def _checksum(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES, "little")


def _owner(path: str) -> int:
    """Who owns the path, or the nearest folder above it that exists."""
    path = os.path.abspath(path)
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_uid


def _private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@functools.cache
def _open_directory(path: str) -> int | str:
    """The folder's descriptor, which no later rename can redirect, or why there is none."""
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        return f"cannot use the cache {path}: {error.strerror}"
    if not _private(os.fstat(folder)):
        os.close(folder)
        return f"not using the cache {path}, as another user can write to it"
    return folder


def _evict(folder: int) -> None:
    entries = []
    with os.scandir(f"/proc/self/fd/{folder}") as listing:
        for entry in listing:
            if entry.name.endswith(".dtl"):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    size = max(status.st_size, _BLOCK_BYTES)
                    entries.append((status.st_mtime_ns, size, entry.name))
    excess = sum(size for _, size, _ in entries) - LIMIT
    for _, size, name in sorted(entries):
        if excess <= 0:
            break
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        excess -= size
