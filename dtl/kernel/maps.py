"""BPF maps, and the session's set of them by name."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from threading import RLock, Thread
from typing import Any

from dtl.abi.linkage import MapKind, MapSpec
from dtl.base.errors import DtlError
from dtl.base.libc import last_error
from dtl.kernel.btf_writer import BtfWriter
from dtl.kernel.requirements import explain_failure
from dtl.kernel.syscalls import Command, address, bpf, repeatable

_NO_PREALLOC = 1
_MMAPABLE = 1 << 10
_ELEMENT = struct.Struct("IQQQ")
_BATCH = struct.Struct("QQQQIIQQ")
_BATCH_COUNT = struct.Struct("32xI")
_BATCH_BYTES = 256 << 10


class Map:
    """Keys and values are bytes of exactly the sizes in the spec."""

    def __init__(self, spec: MapSpec) -> None:
        self.spec = spec
        self._memory: mmap.mmap | None = None
        self._looking = RLock()
        self._lookup: tuple[Any, ...] | None = None
        try:
            self.fd = _create(spec)
        except OSError as error:
            raise explain_failure(f"cannot create the map '{spec.name}'", error) from None

    @property
    def memory(self) -> mmap.mmap:
        """An array's values, each padded to 8 bytes. All of it counts in dtl's memory."""
        if self._memory is None:
            self._memory = self.map_range(0, -(-self.spec.value_size // 8) * 8 * self.spec.entries)
        return self._memory

    def map_range(self, offset: int, size: int, *, writable: bool = True) -> mmap.mmap:
        """Part of the map's memory, from a page boundary. The caller closes it."""
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        return mmap.mmap(self.fd, size, mmap.MAP_SHARED, protection, offset=offset)

    def lookup(self, key: bytes) -> bytes | None:
        """The buffers are kept, since finding their addresses takes longer than the call."""
        with self._looking:
            if self._lookup is None:
                buffers = bytearray(self.spec.key_size), bytearray(self.spec.value_size)
                request = bytearray(_ELEMENT.pack(self.fd, *map(address, buffers), 0))
                call = repeatable(Command.MAP_LOOKUP_ELEM, request)
                self._lookup = (memoryview(buffers[0]), memoryview(buffers[1]), call)
            wanted, value, call = self._lookup
            wanted[:] = key
            if call() == 0:
                return bytes(value)
            if isinstance(error := last_error(), FileNotFoundError):
                return None
            raise error

    def update(self, key: bytes, value: bytes, *, only_new: bool = False) -> bool:
        """False if the key is there already and `only_new` is set."""
        self._check_sizes(len(key), len(value), 1)
        attributes = _ELEMENT.pack(self.fd, address(key), address(value), only_new)
        try:
            bpf(Command.MAP_UPDATE_ELEM, attributes)
        except FileExistsError:
            return False
        except OSError as error:
            raise self._unwritable(error) from None
        return True

    def delete(self, key: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):
            bpf(Command.MAP_DELETE_ELEM, _ELEMENT.pack(self.fd, address(key), 0, 0))

    def update_many(self, rows: Mapping[bytes, bytes]) -> None:
        self.update_packed(b"".join(rows), b"".join(rows.values()))

    def update_packed(self, keys: bytes, values: bytes) -> None:
        """Many rows at once, from keys and values laid end to end."""
        count = len(keys) // self.spec.key_size
        self._check_sizes(len(keys), len(values), count)
        attributes = _BATCH.pack(0, 0, address(keys), address(values), count, self.fd, 0, 0)
        try:
            bpf(Command.MAP_UPDATE_BATCH, bytearray(attributes))
        except OSError as error:
            raise self._unwritable(error) from None

    def delete_many(self, keys: Sequence[bytes]) -> None:
        packed, size, done = b"".join(keys), self.spec.key_size, 0
        while done < len(keys):
            start = address(packed) + done * size
            attributes = bytearray(_BATCH.pack(0, 0, start, 0, len(keys) - done, self.fd, 0, 0))
            with contextlib.suppress(FileNotFoundError):
                bpf(Command.MAP_DELETE_BATCH, attributes)
            # A batch stops at a key that is missing, so step over that one.
            done += _BATCH_COUNT.unpack_from(attributes)[0] + 1

    def batches(self) -> Iterator[tuple[bytes, bytes]]:
        """All the rows, as runs of packed keys and packed values."""
        key_size, value_size = self.spec.key_size, self.spec.value_size
        room = max(64, _BATCH_BYTES // (key_size + value_size))
        keys, values = bytearray(room * key_size), bytearray(room * value_size)
        cursor = bytearray(max(8, key_size))
        resume, more = 0, True
        while more:
            buffers = (address(cursor), address(keys), address(values))
            attributes = bytearray(_BATCH.pack(resume, *buffers, room, self.fd, 0, 0))
            try:
                bpf(Command.MAP_LOOKUP_BATCH, attributes)
            except FileNotFoundError:
                more = False
            resume = address(cursor)
            if count := _BATCH_COUNT.unpack_from(attributes)[0]:
                yield bytes(keys[: count * key_size]), bytes(values[: count * value_size])

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        key_size, value_size = self.spec.key_size, self.spec.value_size
        for keys, values in self.batches():
            for n in range(len(keys) // key_size):
                key = keys[n * key_size : (n + 1) * key_size]
                yield key, values[n * value_size : (n + 1) * value_size]

    def close(self) -> None:
        if self._memory is not None:
            self._memory.close()
        os.close(self.fd)

    def _check_sizes(self, key_bytes: int, value_bytes: int, count: int) -> None:
        # The kernel would read past a short buffer without a word.
        if (key_bytes, value_bytes) != (count * self.spec.key_size, count * self.spec.value_size):
            raise ValueError(f"rows of the wrong size for {self.spec}")

    def _unwritable(self, error: OSError) -> DtlError:
        if error.errno == errno.E2BIG:
            return DtlError(f"the table '{self.spec.name}' is full, at {self.spec.entries} rows")
        return explain_failure(f"cannot write to the map '{self.spec.name}'", error)


class Maps:
    """The session's maps. Each is made when it is first asked for. Any thread may ask."""

    def __init__(self) -> None:
        self._specs: dict[str, MapSpec] = {}
        self._made: dict[str, Map] = {}
        self._primed: set[str] = set()
        self._lock = RLock()

    def declare(self, specs: Iterable[MapSpec]) -> None:
        """A map that exists keeps its contents and its first spec."""
        self._specs.update((spec.name, spec) for spec in specs if spec.name not in self._made)

    def __getitem__(self, name: str) -> Map:
        with self._lock:
            if name not in self._made:
                self._made[name] = Map(self._specs[name])
            return self._made[name]

    def make(self, names: Iterable[str]) -> None:
        """Makes these in two threads, since the kernel takes long to clear a large one."""

        def work() -> None:
            with contextlib.suppress(IndexError, DtlError):  # asking for the map gives the error
                while spec := pending.pop():
                    self._made[spec.name] = Map(spec)

        with self._lock:
            pending = [self._specs[name] for name in set(names) - self._made.keys()]
            if len(pending) > 1:
                helper = Thread(target=work, name="dtl maps")
                helper.start()
                work()
                helper.join()

    def __iter__(self) -> Iterator[Map]:
        """Those that have been made."""
        with self._lock:
            return iter(list(self._made.values()))

    def get(self, name: str) -> Map | None:
        """The map, if anything has used it yet."""
        return self._made.get(name)

    @contextlib.contextmanager
    def renewing(self, tentative: Iterable[str] = ()) -> Iterator[None]:
        """Transient maps are made anew from here on, unless the block fails.

        Programs that are already loaded keep the ones that they have. A failure also discards the
        `tentative` maps, as their names may next be given to maps of other shapes.
        """
        retired = self._take_transient()
        try:
            yield
        except BaseException:
            failed = self._take_transient()
            with self._lock:
                failed |= {name: self._made.pop(name) for name in tentative if name in self._made}
                self._primed -= failed.keys()
            self._made |= retired
            retired = failed
            raise
        finally:
            for made in retired.values():
                made.close()

    def prime(self) -> None:
        """Stock each CPU's reserve of elements for every hash that is not preallocated.

        A reserve starts with as little as one element and is refilled by an interrupt, so a
        program that runs with interrupts off would lose the inserts of its first firing.
        """
        with self._lock:
            fresh = [
                made
                for name, made in self._made.items()
                if _grows(made.spec) and name not in self._primed
            ]
            self._primed.update(made.spec.name for made in fresh)
        allowed = os.sched_getaffinity(0)
        try:
            for cpu in allowed if fresh else ():
                os.sched_setaffinity(0, [cpu])
                for made in fresh:
                    key = b"\xff" * made.spec.key_size
                    with contextlib.suppress(DtlError):
                        if made.update(key, bytes(made.spec.value_size), only_new=True):
                            made.delete(key)
        finally:
            os.sched_setaffinity(0, allowed)

    def close(self) -> None:
        with self._lock:
            while self._made:
                self._made.popitem()[1].close()

    def _take_transient(self) -> dict[str, Map]:
        with self._lock:
            names = [name for name, made in self._made.items() if made.spec.transient]
            self._primed.difference_update(names)
            return {name: self._made.pop(name) for name in names}


def _grows(spec: MapSpec) -> bool:
    return spec.kind is MapKind.HASH and not spec.preallocated


def _create(spec: MapSpec) -> int:
    flags = _NO_PREALLOC if _grows(spec) else _MMAPABLE if spec.kind is MapKind.ARRAY else 0
    name = f"dtl_{spec.name}".encode()[:15]

    def create(key_size: int, entries: int, flags: int, *types: int) -> int:
        shape = (spec.kind, key_size, spec.value_size, entries, flags)
        return bpf(Command.MAP_CREATE, struct.pack("5I8x16s4x3I", *shape, name, *types))

    if spec.kind is not MapKind.TASK_STORAGE:
        return create(spec.key_size, spec.entries, flags, 0, 0, 0)
    btf = BtfWriter()
    key, value = btf.integer(4), btf.block(spec.value_size)
    descriptor = btf.load()
    try:
        return create(4, 0, _NO_PREALLOC, descriptor, key, value)
    finally:
        os.close(descriptor)
