"""Tells the kernel's programs which processes are targets; see builtins/c/targets.h."""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Iterable

from dtl.abi.headers import header
from dtl.abi.linkage import Hook, Library, ProgramKind, Tracepoint, header_unit
from dtl.abi.scope import Extent
from dtl.builtins.targets import LIBRARY, TARGET_CGROUPS, TARGETS
from dtl.ir.tree import Clause
from dtl.kernel.maps import Maps
from dtl.live.attachments import Attachments
from dtl.process.control import Processes

_PID, _WORD = struct.Struct("I"), struct.Struct("Q")
_INHERIT = "dtl_inherit_target"
_SWEEP_SECONDS = 1


class Roster:
    """It costs nothing unless a script reads `targeted`, or traces by cgroup or by file."""

    def __init__(self, maps: Maps, watches: Attachments, processes: Processes) -> None:
        self._maps = maps
        self._watches = watches
        self._processes = processes
        self._is_kept = self._follows = False
        self._sweep_due = 0.0

    def library(self) -> Library:
        """For a program that asks who is a target."""
        constants = {"has_cgroups": bool(self._processes.cgroups), "own_pid": os.getpid()}
        return LIBRARY.join(Library(constants=constants))

    def prepare(self, script: Library, *, follow: bool, by_file: bool) -> Library:
        """Brings the tables up to date for a new set of clauses, and gives what it must link."""
        cgroups = self._processes.cgroups
        self._follows = follow
        is_confined = by_file or bool(cgroups)
        self._is_kept |= is_confined or TARGETS in script.maps
        if not self._is_kept:
            return Library()
        self._maps.declare(LIBRARY.maps)
        table, ids = self._maps[TARGET_CGROUPS.name], {_WORD.pack(each.id) for each in cgroups}
        table.delete_many([key for key, _ in table.items() if key not in ids])
        for key in ids:
            table.update(key, b"\1")
        self.add(self._processes.pids())
        if (follow or by_file) and _INHERIT not in self._watches:
            point = Tracepoint("sched_process_fork")
            self._watches.add([Hook(_INHERIT, ProgramKind.TRACEPOINT, self.library(), (point,))])
        return self.library().join(Library((header_unit("outside.h"),) * is_confined))

    def add(self, pids: Iterable[int]) -> None:
        """A cgroup's member needs no row, and with one would stay a target after it had left."""
        for pid in pids if self._is_kept else ():
            if self._follows:
                self._give(pid, "TARGET_FOLLOWED")
            elif self._processes.is_named(pid):
                self._give(pid, "TARGET_NAMED")

    def add_mapper(self, pid: int) -> None:
        self._give(pid, "TARGET_MAPS_FILE")

    def add_probed(self, clauses: Iterable[Clause]) -> None:
        """A description such as pid123 fires in that process, even if it is outside the cgroups."""
        if self._processes.cgroups:
            probes = (x for clause in clauses for each in clause.enablings for x in each.probes)
            pids = {probe.pid for probe in probes if probe.scope.extent is Extent.PROCESS}
            for pid in pids - set(self._processes.pids()):
                self._give(pid, "TARGET_PROBED")

    def remove(self, pid: int) -> None:
        if self._is_kept and pid > 0:
            self._maps[TARGETS.name].delete(_PID.pack(pid))

    def poll(self) -> list[int]:
        """Frees the rows of processes that have exited unseen by dtl, and gives their pids."""
        if _INHERIT not in self._watches or time.monotonic() < self._sweep_due:
            return []
        self._sweep_due = time.monotonic() + _SWEEP_SECONDS
        pids = [_PID.unpack(key)[0] for key, _ in self._maps[TARGETS.name].items()]
        gone = [pid for pid in pids if not os.path.exists(f"/proc/{pid}")]
        self._maps[TARGETS.name].delete_many([_PID.pack(pid) for pid in gone])
        return gone

    def _give(self, pid: int, reason: str) -> None:
        self._maps[TARGETS.name].update(_PID.pack(pid), _WORD.pack(header("targets.h")[reason]))
