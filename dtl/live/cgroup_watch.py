"""Keeps the session's targets equal to the processes of its cgroups.

Kernel probes need none of this: a firing asks the kernel for its cgroup. It serves whatever is done
for each process, above all placing pid and USDT probes. No breakpoint is ever put in a process
outside, as one by file would be.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial

from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Tracepoint, header_unit
from dtl.base.errors import Warn
from dtl.live.arrivals import Arrival, Listener
from dtl.live.stops import stops_library
from dtl.live.targets import Targets
from dtl.live.tracing import Tracing
from dtl.process import procfs
from dtl.process.family import Change, OnChange

_RING = MapSpec("cgroup_arrivals", MapKind.RINGBUF, entries=1 << 18)
_PROGRAMS = {
    "dtl_cgroup_move": "cgroup_attach_task",
    "dtl_cgroup_fork": "sched_process_fork",
    "dtl_cgroup_exec": "sched_process_exec",
}


class CgroupWatch(Listener):
    def __init__(
        self, targets: Targets, on_change: OnChange, is_probed: Callable[[int], bool], warn: Warn
    ) -> None:
        super().__init__()
        self._targets, self._processes = targets, targets.processes
        self._on_change, self._is_probed, self._warn = on_change, is_probed, warn
        self._late: set[int] = set()  # that got their probes while they were running
        self._has_warned = False

    def catch_arrivals(self, tracing: Tracing) -> None:
        """From now on a newcomer waits for its probes. To be called once the members are held."""
        if self._source:
            return
        self.listen(tracing.maps, _RING, tracing.stops)
        is_inside = any(each.holds(os.getpid()) for each in self._processes.cgroups)
        own = Library((header_unit("cgroup_arrivals.h"),), (_RING,), {"dtl_is_inside": is_inside})
        library = tracing.roster.library().join(stops_library(), own)
        tracing.watch(
            [
                Hook(entry, ProgramKind.TRACEPOINT, library, (Tracepoint(name),))
                for entry, name in _PROGRAMS.items()
            ]
        )

    def attend(self, arrivals: Sequence[Arrival]) -> None:
        pid, stopped = arrivals[0].pid, any(each.ticket for each in arrivals)
        if stopped:
            self._late.discard(pid)
        if self._processes.is_in_cgroups(pid):
            self._admit(pid, stopped=stopped)
        else:
            self._processes.dismiss(pid)

    def review(self) -> None:
        if self._late and not self._has_warned:
            self._has_warned = True
            self._warn(
                f"pid {min(self._late)} was running when it got its probes, so its first calls in"
                " the cgroup may have been missed: it was put there by another process, or its"
                " parent would have acted on a stop"
            )
        self._targets.note_removed_cgroups()
        known, members = set(self._processes.pids()), self._processes.cgroup_members()
        if self._source and self._source[0].waiting():
            return  # some of the newcomers are stopped, and their reports say which
        for pid in sorted(members - known - {os.getpid()}):
            self._admit(pid, stopped=False)
        for pid in known - members:
            self._processes.dismiss(pid)

    def _admit(self, pid: int, *, stopped: bool) -> None:
        if self._processes.is_holding:
            self._processes.as_tracer(partial(self._seize, pid, stopped))
        elif self._processes.adopt(pid) or stopped:
            self._on_change(pid, Change.FORK)

    def _seize(self, pid: int, stopped: bool) -> None:
        # A member's child waits from its birth, and may be listed before ptrace has reported it.
        is_waiting = stopped or procfs.status(pid).get("TracerPid") == str(
            threading.get_native_id()
        )
        for each in self._processes.admit(pid, stopped=stopped):
            if not (is_waiting and each == pid) and self._is_probed(each):
                self._late.add(each)
