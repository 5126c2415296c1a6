"""The Python side of copies.h: which processes it watches, and what it reports."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from enum import IntFlag
from itertools import pairwise

from dtl.abi.headers import header
from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Tracepoint, header_unit
from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.kernel.control import base_library
from dtl.kernel.maps import Maps
from dtl.kernel.ring import Ring
from dtl.live.attachments import Attachments
from dtl.live.stops import stops_library

_C = header("copies.h")
_RANGES = _C["COPY_RANGES"]
_WATCH = _C.struct("copy_watch").codec("flags", "expires", "starts", "ends")
_REPORT = _C.struct("copy_report").codec("pid", "tid", "ticket", "in_a_file", "start", "end")
_PID = struct.Struct("I")
_NEVER = (1 << 64) - 1

_WATCHES = MapSpec("copy_watches", MapKind.HASH, _PID.size, _WATCH.size, 1 << 14)
_INHERITED = MapSpec("inherited_copy_watches", MapKind.LRU_HASH, _PID.size, _WATCH.size, 4096)
_REPORTS = MapSpec("copy_reports", MapKind.RINGBUF, entries=1 << 16)
_PROGRAMS = {
    "dtl_watch_copies": "mmap_lock_released",
    "dtl_inherit_copy_watch": "sched_process_fork",
}


class Flag(IntFlag):
    WATCH_ALL = _C["COPY_WATCH_ALL"]
    MAY_STOP = _C["COPY_MAY_STOP"]
    STOP_UNSEEN = _C["COPY_STOP_UNSEEN"]


class Report(NamedTuple):
    """struct copy_report."""

    pid: int
    tid: int
    ticket: int
    in_a_file: int
    start: int
    end: int


class CopyWatches:
    def __init__(self, maps: Maps, warn: Warn, *, attach: bool) -> None:
        self._maps = maps
        self._attachments = Attachments(base_library(), maps, warn)
        specs = (_WATCHES, _INHERITED, _REPORTS)
        maps.declare(specs)
        library = Library((header_unit("copies.h"),), specs).join(stops_library())
        try:
            self._attachments.add(
                [
                    Hook(entry, ProgramKind.TRACEPOINT, library, (Tracepoint(name),))
                    for entry, name in _PROGRAMS.items()
                    if attach
                ]
            )
        except BaseException:
            self._attachments.close()
            raise
        self._ring = Ring(maps[_REPORTS.name])

    def fileno(self) -> int:
        """Readable while a report waits."""
        return self._ring.fileno()

    def has_reports(self) -> bool:
        return bool(self._ring.waiting())

    def take(self) -> list[Report]:
        return [Report(*_REPORT.unpack(each)) for each in self._ring.take()]

    def watched(self) -> list[int]:
        return [_PID.unpack(key)[0] for key, _ in self._maps[_WATCHES.name].items()]

    def watch(self, pid: int, flags: Flag, probed: Iterable[tuple[int, int]]) -> None:
        ranges = sorted(probed)
        while len(ranges) > _RANGES:  # join the two that are closest
            gaps = [after[0] - before[1] for before, after in pairwise(ranges)]
            n = gaps.index(min(gaps))
            ranges[n : n + 2] = [(ranges[n][0], max(ranges[n][1], ranges[n + 1][1]))]
        starts, ends = zip(*ranges, *[(0, 0)] * (_RANGES - len(ranges)), strict=True)
        self._maps[_WATCHES.name].update(_PID.pack(pid), _WATCH.pack(flags, _NEVER, *starts, *ends))

    def narrow(self, pid: int) -> None:
        """From now on, only a change to the probed code itself is reported."""
        for table in (self._maps[_WATCHES.name], self._maps[_INHERITED.name]):
            if row := table.lookup(_PID.pack(pid)):
                flags, *rest = _WATCH.unpack(row)
                table.update(_PID.pack(pid), _WATCH.pack(flags & ~Flag.WATCH_ALL.value, *rest))

    def forget(self, pid: int) -> None:
        self._maps[_WATCHES.name].delete(_PID.pack(pid))

    def detach(self) -> None:
        """On return, no more reports come."""
        self._attachments.close()

    def close(self) -> None:
        self._ring.close()
