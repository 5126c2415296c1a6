"""Fires the wall probes. A round visits every thread of the targets, for one probe.

Rounds have a thread of their own, since one can take long and must not delay a tick.
"""

from __future__ import annotations

import os
import struct
import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, cast

from dtl.abi.headers import header
from dtl.abi.linkage import Visits
from dtl.base.errors import DtlError
from dtl.base.libc import LIBC, syscall
from dtl.base.tuples import NamedTuple
from dtl.kernel.control import Control
from dtl.kernel.program import Program
from dtl.kernel.syscalls import MACHINE, address
from dtl.process import procfs
from dtl.providers.base import Context

if TYPE_CHECKING:
    from dtl.kernel.visiting import Visitor

_SECOND = 1_000_000_000
_MOST_BACKLOG = _SECOND  # late rounds are made up for, and those later than this are lost
_SLACK = _SECOND // 10  # that the last rounds can be late by without a word

_PR_SET_TIMERSLACK = 29
_SCHED_SETATTR = 274 if MACHINE == "aarch64" else 314
_SCHED_ATTR = struct.Struct("I12xi4xQ16x")  # its size, the nice value and the slice
_SHORTEST_SLICE = 100_000  # nanoseconds


class Round(NamedTuple):
    point: Visits
    visitor: Visitor

    @classmethod
    def of(cls, point: Visits, program: Program) -> Round:
        """It loads what is left to load, so that no round is held up by that."""
        visitor = cast("Visitor", program)
        visitor.running  # noqa: B018
        return cls(point, visitor)


class Rounds:
    def __init__(self, context: Context, control: Control) -> None:
        self.missed = 0  # firings, in rounds for which there was no time
        self._context, self._control = context, control
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, rounds: Sequence[Round]) -> None:
        """Once the probes are live. Fires wall-start, and then the periodic ones until `stop`."""
        self.stop()
        for each in rounds:
            if not (each.point.period or each.point.at_end):
                self._run(each)
        if periodic := [each for each in rounds if each.point.period]:
            self._stopping.clear()
            self._thread = threading.Thread(
                target=self._repeat, args=(periodic,), name="dtl rounds", daemon=True
            )
            self._thread.start()

    def stop(self) -> None:
        if self._thread:
            self._stopping.set()
            self._thread.join()
            self._thread = None

    def finish(self, rounds: Sequence[Round]) -> None:
        """Fires wall-end."""
        for each in rounds:
            if each.point.at_end:
                with self._control.exit_suspended():
                    self._run(each)

    def _repeat(self, rounds: Sequence[Round]) -> None:
        _be_punctual()
        periods = [each.point.period for each in rounds]
        due = [time.monotonic_ns() + period for period in periods]
        while True:
            n = due.index(min(due))
            early = (due[n] - time.monotonic_ns()) / _SECOND
            if self._stopping.wait(min(early, threading.TIMEOUT_MAX)) or self._control.stopped_at:
                break
            due[n] += self._give_up(due[n], periods[n], _MOST_BACKLOG) + periods[n]
            self._run(rounds[n])
        for each, period in zip(due, periods, strict=True):
            self._give_up(each, period, _SLACK)

    def _give_up(self, due: int, period: int, allowed: int) -> int:
        """Counts the rounds since `due` as lost if that is too long ago. Gives their time."""
        late = (self._control.stopped_at or time.monotonic_ns()) - due
        if late <= allowed:
            return 0
        threads = sum(len(procfs.threads(pid)) for pid in self._context.targets())
        self.missed += threads * (late // period)
        return late // period * period

    def _run(self, round: Round) -> None:
        point, visitor = round
        memory = visitor.maps["wall_round"].memory
        _controls().pack_into(memory, 0, point.at_end)
        memory[: len(point.probe)] = point.probe
        try:
            for pid in visitor.visit(self._context.targets()):
                self._context.warn(f"threads of pid {pid} exit so fast that wall probes miss some")
        except DtlError as error:
            self.missed += 1
            self._context.warn(str(error))


def _be_punctual() -> None:
    """A thread that waits for a target to sleep, or wakes with the target's timer, sees it asleep.

    So this one asks for exact timers, and for the short slice that lets it preempt from Linux 6.12.
    Neither gives it a larger share of the CPU.
    """
    LIBC.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, nice, _SHORTEST_SLICE)
        syscall(_SCHED_SETATTR, 0, address(attributes), 0, 0, 0)


@cache
def _controls() -> struct.Struct:
    return header("wall.h").struct("wall_round").codec("is_last")
