"""Tells the kernel's programs which processes are targets; see builtins/c/targeted.h."""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Iterable

from dtl.abi.headers import header
from dtl.abi.linkage import Hook, Library, ProgramKind, Tracepoint
from dtl.builtins.targets import LIBRARY, TARGETS
from dtl.kernel.maps import Maps
from dtl.live.attachments import Attachments

_PID, _REASONS = struct.Struct("I"), struct.Struct("Q")
_INHERIT = "dtl_inherit_target"
_SWEEP_SECONDS = 1


class Roster:
    """It costs nothing until a script reads `targeted`."""

    def __init__(self, maps: Maps, watches: Attachments) -> None:
        self._maps = maps
        self._watches = watches
        self._is_kept = False
        self._sweep_due = 0.0

    def open(self, library: Library, *, follow: bool) -> None:
        """Starts to keep the table, if the programs of this library read it."""
        self._is_kept |= TARGETS in library.maps
        if not self._is_kept:
            return
        self._maps.declare(LIBRARY.maps)
        if follow and _INHERIT not in self._watches:
            constants = {"inherited_reasons": header("targeted.h")["TARGET_NAMED"]}
            point = Tracepoint("sched_process_fork")
            own = LIBRARY.join(Library(constants=constants))
            self._watches.add([Hook(_INHERIT, ProgramKind.TRACEPOINT, own, (point,))])

    def add(self, pids: Iterable[int]) -> None:
        for pid in pids if self._is_kept else ():
            reasons = _REASONS.pack(header("targeted.h")["TARGET_NAMED"])
            self._maps[TARGETS.name].update(_PID.pack(pid), reasons)

    def remove(self, pid: int) -> None:
        if self._is_kept:
            self._maps[TARGETS.name].delete(_PID.pack(pid))

    def poll(self) -> None:
        """Frees the rows that the kernel made for processes which dtl never met."""
        if _INHERIT in self._watches and time.monotonic() > self._sweep_due:
            self._sweep_due = time.monotonic() + _SWEEP_SECONDS
            for (pid,) in [_PID.unpack(key) for key, _ in self._maps[TARGETS.name].items()]:
                if not os.path.exists(f"/proc/{pid}"):
                    self.remove(pid)
