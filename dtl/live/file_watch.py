"""Probes by file: finds the files that appear later, and the processes that map any of them.

c/file_arrivals.h is the other half. The probes themselves are in the file, so a process needs no
attention to fire them.
"""

from __future__ import annotations

import os
import resource
import struct
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import (
    Hook,
    Library,
    MapKind,
    MapSpec,
    ProgramKind,
    Tracepoint,
    Uprobes,
    header_unit,
)
from dtl.base.errors import DtlError
from dtl.binary import identity
from dtl.binary.btf import tracepoint_arguments
from dtl.binary.go_module import is_go
from dtl.binary.stand_ins import Wanted, code_mappings, file_of
from dtl.live.arrivals import Arrival, Listener
from dtl.live.stops import stops_library
from dtl.providers.base import Context, Needs

if TYPE_CHECKING:
    from dtl.live.copy_guard import CopyGuard
    from dtl.live.tracing import Tracing

_C = header("file_arrivals.h")
_VERSION = _C.struct("file_version").codec("inode", "size", "device", "changed")
_REPORT = _C.struct("file_arrival")
_DETAILS = _REPORT.codec("version.inode", "version.size", "length", "names")
_WORD = struct.Struct("Q")
_HASH_START, _HASH_FACTOR = _C["HASH_START"], _C["HASH_FACTOR"]
_MINOR_BITS = 20  # of the kernel's own device numbers
_SWEEP_SECONDS = 1

_RING = MapSpec("file_arrivals", MapKind.RINGBUF, entries=1 << 20)
_STATES = MapSpec("mapped_files", MapKind.LRU_HASH, _VERSION.size, _WORD.size, 1 << 14)
_WANTED = MapSpec("wanted_files", MapKind.HASH, _WORD.size, 1, 1 << 13)
_PROGRAMS = {
    "dtl_file_mapped": "mmap_lock_released",
    "dtl_file_executed": "sched_process_exec",
    "dtl_mapper_forked": "sched_process_fork",
}


class FileWatch(Listener):
    """`want` and `admit` are for a caller that holds `lock`, which guards the probes."""

    def __init__(self, tracing: Tracing, context: Context, guard: CopyGuard) -> None:
        super().__init__()
        self.lock: AbstractContextManager[object] = nullcontext()
        self.is_stopping: Callable[[], bool] = lambda: False
        self._tracing, self._context, self._guard = tracing, context, guard
        self._files = context.modules.stand_ins
        self._wanted: Collection[Wanted] = ()
        self._needs = Needs.NOTHING
        self._probed: set[int] = set()
        self._is_searched = False
        self._sweep_due = 0.0
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each file stays open
        self.listen(tracing.maps, _RING, tracing.stops)

    def want(self, wanted: Collection[Wanted], needs: Needs) -> None:
        """What the next set of clauses asks for. To be called before its probes are placed."""
        maps = self._tracing.maps
        maps.declare([_STATES, _WANTED])
        self._wanted, self._needs, self._is_searched = wanted, needs, False
        self._probed.clear()
        for table in (maps[_WANTED.name], maps[_STATES.name]):
            table.delete_many([key for key, _ in table.items()])
        # Those that are known are marked first, so that nobody is stopped for them.
        for number in {number for each in wanted for number in self._files.known(each)}:
            self._mark(number)
        for each in wanted:
            for key in map(_name_hash, each.spellings) if each.is_exact else [_C["ANY_NAME"]]:
                maps[_WANTED.name].update(_WORD.pack(key), b"\1")
        if not self._tracing.is_watching("dtl_file_mapped"):
            self._tracing.watch(self._hooks())
        self._files.census(fresh=True)

    def admit(self, number: int, points: Sequence[Uprobes]) -> None:
        """To be called before these breakpoints are placed in a file."""
        self._guard.admit_file(number, points)
        self._probed.add(number)
        for pid, code in self._files.mappers(number):
            self._tracing.roster.add_mapper(pid)
            if all(each.inode and each.path == each.file_path for each in code):
                self._guard.watch_mapper(pid)
            else:  # it has made code already
                with suppress(DtlError):
                    self._guard.admit(pid, points)
            if self._needs_each_process(number):
                self._tracing.follow_mapper(pid)

    def attend(self, arrivals: Sequence[Arrival]) -> None:
        with self.lock:
            if not self.is_stopping():
                self._drop_overwritten()
                for arrival in arrivals:
                    self._attend(arrival)

    def review(self) -> None:
        with self.lock:
            if self.is_stopping():
                return
            self._drop_overwritten()
            if not self._is_searched:  # for files that came between the check and the watch
                self._is_searched = True
                found = {number for each in self._wanted for number in self._files.search(each)}
                self._tracing.follow_files(sorted(found - self._probed))
            if time.monotonic() > self._sweep_due:
                self._sweep_due = time.monotonic() + _SWEEP_SECONDS
                self._guard.forget_exited()

    def _attend(self, arrival: Arrival) -> None:
        pid, start = arrival.pid, _REPORT.offset("version")
        version = arrival.record[start : start + _VERSION.size]
        inode, size, length, names = _DETAILS.unpack(arrival.record)
        path = "/".join(reversed(os.fsdecode(names[:length]).split("/")))
        is_whole = length <= len(names)
        if is_whole and not any(self._files.fits(each, path) for each in self._wanted):
            return
        mappings = [each for each in code_mappings(pid) if each.inode == inode]
        numbers = self._files.offer_mappings(pid, mappings, self._wanted)
        is_seen = bool(mappings) and bool(numbers or code_mappings(pid))
        if not is_seen and is_whole and _is_file(path, inode, size):  # the process has gone
            numbers, is_seen = self._files.offer_path(path, self._wanted), True
        if not is_seen:
            self._tracing.maps[_STATES.name].delete(version)  # the next to map it is reported
            return
        fresh = set(numbers) - self._probed
        self._files.census(fresh=bool(fresh))
        self._tracing.follow_files(numbers)
        probed = self._probed.intersection(numbers)
        state = "FILE_PROBED" if probed else "FILE_IGNORED"
        if any(map(self._needs_each_process, probed)):
            state = "FILE_AWAITED"
            self._tracing.follow_mapper(pid)
        self._tracing.maps[_STATES.name].update(version, _WORD.pack(_C[state]))
        if probed:
            self._tracing.roster.add_mapper(pid)
        if fresh & probed and not arrival.ticket:
            self._context.warn(
                f"{path} was already running when it got its probes, so its first calls may have"
                " been missed"
            )

    def _needs_each_process(self, number: int) -> bool:
        """Whether self-> must find goroutines, which takes a row for each process."""
        module = self._files.module(number)
        if not module or not self._needs & Needs.THREAD:
            return False
        return module.attempt("headers", lambda: is_go(module.elf), False)

    def _mark(self, number: int) -> None:
        """Where the kernel has other numbers for the file, its first report puts that right."""
        module = self._files.module(number)
        file = file_of(module) if module else None
        if file and not (self._needs_each_process(number) or identity.on_overlay(file.descriptor)):
            status = os.fstat(file.descriptor)
            device = os.major(status.st_dev) << _MINOR_BITS | os.minor(status.st_dev)
            key = _VERSION.pack(status.st_ino, status.st_size, device, status.st_ctime_ns % 10**9)
            self._tracing.maps[_STATES.name].update(key, _WORD.pack(_C["FILE_PROBED"]))

    def _drop_overwritten(self) -> None:
        """The kernel would put the old breakpoints into the new code."""
        for number, module in self._files.take_overwritten().items():
            self._tracing.forget(number, wait=True)
            if number in self._probed:
                self._context.hint(f"{module.path} was overwritten, and its probes are placed anew")

    def _hooks(self) -> list[Hook]:
        constants = {
            "guarding": not self._context.options.noguard,
            "lock_is_write_place": (tracepoint_arguments("mmap_lock_released") or 1) - 1,
        }
        own = Library((header_unit("file_arrivals.h"),), (_RING, _STATES, _WANTED), constants)
        library = self._tracing.roster.library().join(stops_library(), own)
        return [
            Hook(entry, ProgramKind.TRACEPOINT, library, (Tracepoint(name),))
            for entry, name in _PROGRAMS.items()
        ]


def _name_hash(name: str) -> int:
    """As dtl_name_step makes it: of a path's names from the last, each with a slash after it."""
    if "/" in name:
        name = "".join(f"{part}/" for part in reversed(name.strip("/").split("/")))
    value = _HASH_START
    for byte in os.fsencode(name):
        value = (value ^ byte) * _HASH_FACTOR % (1 << 64)
    return value


def _is_file(path: str, inode: int, size: int) -> bool:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    return (status.st_ino, status.st_size) == (inode, size)
