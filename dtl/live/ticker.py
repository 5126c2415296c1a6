"""Runs the tick probes' programs on time, from a thread of its own."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from dtl.abi.linkage import Timer
from dtl.base.tuples import NamedTuple
from dtl.kernel.program import Program

_SECOND = 1_000_000_000
_MOST_BACKLOG = _SECOND  # late ticks are made up for, but not those of a dtl that was suspended


class Tick(NamedTuple):
    timer: Timer
    program: Program

    @property
    def probe(self) -> int:
        return self.timer.arguments[0]


class Ticker:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._ticks: dict[int, Tick] = {}
        self._due: dict[int, int] = {}
        self._thread: threading.Thread | None = None

    def schedule(self, ticks: Sequence[Tick]) -> None:
        """Run these and no others. A probe that was ticking already keeps its beat."""
        now = time.monotonic_ns()
        with self._changed:
            self._ticks = {tick.probe: tick for tick in ticks}
            self._due = {t.probe: self._due.get(t.probe, now + t.timer.period) for t in ticks}
            self._changed.notify()
            if ticks and self._thread is None:
                self._thread = threading.Thread(target=self._run, name="dtl ticks", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while self._step():
            pass

    def _step(self) -> bool:
        with self._changed:
            if not self._due:
                self._thread = None
                return False
            probe, due = min(self._due.items(), key=lambda item: item[1])
            now = time.monotonic_ns()
            if due > now:
                self._changed.wait(min((due - now) / _SECOND, threading.TIMEOUT_MAX))
            else:
                timer, program = self._ticks[probe]
                self._due[probe] = (due if now - due < _MOST_BACKLOG else now) + timer.period
                program.run(timer.arguments)
        return True
