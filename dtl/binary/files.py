"""Opening and reading files that other users control.

Only regular files are ever opened, a target's paths cannot leave its root, and files are read
rather than mapped, since a mapped file that shrinks would kill dtl with SIGBUS.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator
from functools import cached_property

from dtl.base import cache
from dtl.base.errors import DtlError
from dtl.binary import identity

MAX_READ = 1 << 30  # a sparse file can claim any size at no cost to its owner
_SNAPSHOT_SIZE = 256 << 10  # a file up to this size is kept in memory
_MAX_HASHED = 256 << 20
_SAMPLED_CHUNKS = 64  # of a file that is too large to hash
_WORTH_THREADS, _MOST_HASHERS = 32 << 20, 4
_SLOW_TO_HASH = 4 << 20
_GLIMPSES, _GLIMPSE_BYTES = 16, 16 << 10
_MAX_LINKS = 40
_MAX_DEPTH = 128
_CHUNK = 1 << 20


class CorruptFile(DtlError):
    """The content of a file makes no sense. The message says what, not which file."""


MALFORMED = (CorruptFile, struct.error, LookupError, ValueError, OverflowError)
"""What a parser may raise on bytes that lie about their own offsets and sizes."""


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, CorruptFile) else "it is truncated or corrupt"


class Blob:
    """Bytes in memory that can stand in for a file."""

    descriptor = -1
    owner = 0
    start = 0  # where the content begins in the descriptor's file; not 0 in an archive's member

    def __init__(self, data: bytes) -> None:
        self._data: bytes | None = data
        self.size = len(data)

    def read(self, offset: int, size: int) -> bytes:
        """Exactly these bytes."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise CorruptFile("it is truncated, or an offset in it is wrong")
        if size > MAX_READ:
            raise CorruptFile("a table in it is too large")
        if self._data is None:
            return self._fetch(offset, size)
        return self._data[offset : offset + size]

    def _fetch(self, offset: int, size: int) -> bytes:
        raise NotImplementedError

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, _CHUNK):
            yield self.read(offset, min(_CHUNK, self.size - offset))

    @cached_property
    def digest(self) -> str:
        """Differs whenever the content does."""
        return _hash(self.chunks())

    @property
    def fingerprint(self) -> str:
        """So does this, but two copies need not have the same one. It is quicker."""
        return self.digest

    def rewritten(self) -> bool:
        """Whether the file has been written to since it was opened."""
        return False

    @property
    def version(self) -> object:
        """As `rewritten` last found it. A chmod or a rename changes it too."""
        return None

    def reliable(self) -> bool:
        """Whether `read` still gives the content that the file had when it was opened."""
        return self._data is not None or not self.rewritten()

    def close(self) -> None:
        """Releases the descriptor, if there is one."""


class File(Blob):
    """An open regular file, or part of one. It stays readable when it is deleted or replaced."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.status = os.fstat(descriptor)
        self.size = self.status.st_size
        self.owner = self.status.st_uid
        self._data = None
        self._rewritten = False
        self._fingerprint = self._glimpsed = ""

    def part(self, start: int, size: int) -> File:
        """Some of the descriptor's file, as a file of its own."""
        part = File(os.dup(self.descriptor))
        part.start, part.size = start, size
        return part

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """Equal for two that are open on the same part of the same file."""
        handle = identity.file_handle(self.descriptor)
        return self.status.st_dev, self.status.st_ino, handle, self.start

    def __del__(self) -> None:
        self.close()

    def snapshot(self) -> None:
        """Keeps a small file's content, since plug-ins get overwritten in place once unloaded."""
        if self.size <= _SNAPSHOT_SIZE:
            self._data = self.read(0, self.size)

    def release(self, contents: dict[bytes, bytes]) -> None:
        """Closes the descriptor if there is a snapshot. Equal snapshots share `contents`' copy."""
        if self._data is not None:
            self._data = contents.setdefault(self._data, self._data)
            self.close()

    def resume(self, again: File) -> bool:
        """Whether a file of equal identity is this one, unchanged. It may give its descriptor."""
        if self.descriptor >= 0:
            now, other = os.fstat(self.descriptor), os.fstat(again.descriptor)
            return identity.version(now) == identity.version(other) and not self.rewritten()
        again.snapshot()
        if again._data != self._data:  # the inode's number has gone to another file
            return False
        self.descriptor, self.status, again.descriptor = again.descriptor, again.status, -1
        return True

    def _fetch(self, offset: int, size: int) -> bytes:
        if self.rewritten():
            raise CorruptFile("it was overwritten in place")
        try:
            data = os.pread(self.descriptor, size, self.start + offset)
        except OSError as error:
            raise CorruptFile(f"reading it failed: {error.strerror}") from None
        if len(data) < size:
            raise CorruptFile("it was truncated while in use")
        return data

    @cached_property
    def digest(self) -> str:
        """The content's hash, remembered under what only this version of this file has."""
        if self._data is not None:
            return _hash(self.chunks())
        name = identity.lasting_name(self.descriptor, self.status)
        key = f"{name}-{self.start}-{self.size}"
        if name and (known := cache.load("digest", key)):
            return known.decode()
        try:
            digest = self._whole_digest() if self.size <= _MAX_HASHED else _hash(self._sample(key))
        except CorruptFile:
            return os.urandom(20).hex()  # nothing that is derived from it may be found again
        if name:
            cache.store("digest", key, digest.encode())
        return digest

    @property
    def fingerprint(self) -> str:
        if not self._fingerprint:
            is_slow = self.size >= _SLOW_TO_HASH
            self._fingerprint = (is_slow and self._name_if_unlike_any()) or self.digest
        return self._fingerprint

    def _name_if_unlike_any(self) -> str:
        """A large file is hashed only if it may be a copy, and so can share another's work."""
        try:
            name, glimpse = identity.lasting_name(self.descriptor, self.status), self._glimpse()
        except CorruptFile:
            return ""
        own = cache.digest(f"{name}-{self.start}-{self.size}".encode())
        if (first := cache.load("first", glimpse)) is None and name:
            cache.store("first", glimpse, own.encode())
        if not name or first not in (None, own.encode()):
            return ""
        self._glimpsed = glimpse
        return own

    def _glimpse(self) -> str:
        """Of a few places, among them the headers with the build-id."""
        last, size = self.size - _GLIMPSE_BYTES, _GLIMPSE_BYTES
        return cache.digest(*(self.read(last * n // _GLIMPSES, size) for n in range(_GLIMPSES + 1)))

    def _whole_digest(self) -> str:
        """Reading and hashing both leave the interpreter free, so threads share a large file."""
        workers = min(len(os.sched_getaffinity(0)), _MOST_HASHERS)
        if self.size < _WORTH_THREADS or workers == 1:
            return _hash(self.chunks())
        from concurrent.futures import ThreadPoolExecutor

        def of_chunk(offset: int) -> bytes:
            return cache.digest(self.read(offset, min(_CHUNK, self.size - offset))).encode()

        with ThreadPoolExecutor(workers, "dtl digest") as pool:
            return cache.digest(*pool.map(of_chunk, range(0, self.size, _CHUNK)))

    def _sample(self, key: str) -> Iterator[bytes]:
        yield key.encode()
        for n in range(_SAMPLED_CHUNKS):
            yield self.read((self.size - _CHUNK) * n // (_SAMPLED_CHUNKS - 1), _CHUNK)

    def rewritten(self) -> bool:
        if self.descriptor >= 0 and not self._rewritten:
            now = os.fstat(self.descriptor)
            if identity.version(now) != identity.version(self.status):
                if self._only_touched(now):
                    self.status = now
                else:
                    self._rewritten = True
        return self._rewritten

    @property
    def version(self) -> object:
        return self.status.st_ino, identity.version(self.status)

    def _only_touched(self, now: os.stat_result) -> bool:
        """Whether the content is as it was. A rename, an unlink or a chmod changes a time too."""
        if now.st_size != self.status.st_size:
            return False
        if self.size <= _MAX_HASHED and ("digest" in vars(self) or self._data is not None):
            return self.part(self.start, self.size).digest == self.digest
        if now.st_mtime_ns != self.status.st_mtime_ns:
            return False
        return not self._glimpsed or self.part(self.start, self.size)._glimpse() == self._glimpsed

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def _hash(chunks: Iterator[bytes]) -> str:
    return cache.digest(*(cache.digest(chunk).encode() for chunk in chunks))


def open_regular(path: str) -> File | None:
    """The file at one of dtl's own paths, unless it is missing, empty or not a regular file."""
    try:
        handle = os.open(path, os.O_PATH)
    except (OSError, ValueError):
        return None
    try:
        return _reopen(handle)
    finally:
        os.close(handle)


def _reopen(handle: int) -> File | None:
    """O_PATH reaches a file without opening it, which for a FIFO or a device has effects."""
    try:
        status = os.fstat(handle)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return None
        # O_NONBLOCK: the owner of a lease could otherwise make the open wait.
        return File(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return None


class Root:
    """The file system as one process sees it. It stays usable after the process has gone."""

    def __init__(self, directory: str = "/", namespace: str | None = None) -> None:
        self._held: list[int] = []
        self._held.append(os.open(directory, os.O_PATH | os.O_DIRECTORY))
        if namespace:  # its mounts would vanish with its last process
            self._held.append(os.open(namespace, os.O_RDONLY))

    def __del__(self) -> None:
        self.close()

    def open(self, path: str) -> File | None:
        """As `open_regular`, with `..` and symbolic links kept inside this root."""
        trail: list[int] = []
        try:
            return _reopen(trail[-1]) if self._held and self._walk(path, trail) else None
        except (OSError, ValueError):
            return None
        finally:
            _close_all(trail)

    def _walk(self, path: str, trail: list[int]) -> bool:
        """Leaves a handle for each component in `trail`. The kernel follows no link or `..`."""
        pending = path.split("/")[::-1]
        links = 0
        while pending and links <= _MAX_LINKS and len(trail) <= _MAX_DEPTH:
            name = pending.pop()
            if name == ".." and trail:
                os.close(trail.pop())
            if name in ("", ".", ".."):
                continue
            parent = trail[-1] if trail else self._held[0]
            trail.append(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent))
            if stat.S_ISLNK(os.fstat(trail[-1]).st_mode):
                links += 1
                target = os.readlink(name, dir_fd=parent)
                os.close(trail.pop())
                if target.startswith("/"):
                    _close_all(trail)
                pending += target.split("/")[::-1]
        return bool(trail) and not pending

    def close(self) -> None:
        _close_all(self._held)


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
