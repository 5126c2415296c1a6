"""Watches the main thread of each probed process, to which the kernel ties its uprobes.

Once that thread is gone they stop firing, at once or later, and the kernel does not say so.
"""

from __future__ import annotations

import contextlib
import struct
import time
from collections.abc import Iterable

from dtl.abi.linkage import MapKind, MapSpec
from dtl.base.errors import DtlError, Warn
from dtl.kernel.maps import Maps
from dtl.process import procfs
from dtl.process.target import Target

# A thread that calls exec takes over the main thread's id and start time, so those cannot show the
# change. Task storage is not taken over, so a tag that is put there goes missing.
_TAGS = MapSpec("main_threads", MapKind.TASK_STORAGE, 4, 8)
_LEAST_INTERVAL = 0.05  # seconds
_INTERVAL_PER_PROCESS = 0.002


class MainThreads:
    def __init__(self, maps: Maps, warn: Warn) -> None:
        maps.declare([_TAGS])
        self._maps = maps
        self._warn = warn
        self._processes: dict[int, Target] = {}
        self._headless: set[int] = set()
        self._due = 0.0

    def watch(self, pids: Iterable[int]) -> None:
        for pid in set(pids) - self._processes.keys():
            with contextlib.suppress(OSError):  # it has exited
                self._processes[pid] = Target(pid)
                self._tag(self._processes[pid])

    def forget(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            process.close()

    def has_exited(self, pid: int) -> bool:
        """Its number may then be another process's. A file's negative number never is."""
        process = self._processes.get(pid)
        return bool(process and process.exited)

    def poll(self) -> list[Target]:
        """Warns of main threads that have exited. Gives the processes that have a new one."""
        if time.monotonic() < self._due:
            return []
        interval = max(_LEAST_INTERVAL, _INTERVAL_PER_PROCESS * len(self._processes))
        self._due = time.monotonic() + interval
        # Every exit and exec of a process with threads looks like this for a moment.
        headless = set(filter(procfs.outlives_main_thread, self._processes))
        for pid in headless & self._headless:
            self._warn(
                f"the main thread of pid {pid} has exited; the kernel can now drop its pid and "
                "USDT probes at any moment, so later calls may be missed"
            )
        self._headless = headless
        replaced = [
            process
            for process in self._processes.values()
            if self._maps[_TAGS.name].lookup(_key(process)) is None and not process.exited
        ]
        for process in replaced:
            self._tag(process)
        return replaced

    def close(self) -> None:
        for pid in list(self._processes):
            self.forget(pid)

    def _tag(self, process: Target) -> None:
        try:
            self._maps[_TAGS.name].update(_key(process), bytes(_TAGS.value_size))
        except DtlError:
            if not process.exited:
                raise


def _key(process: Target) -> bytes:
    return struct.pack("i", process.fileno())
