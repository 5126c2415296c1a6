"""Warns, once, when probes take more than half of a target's CPU time.

It adds nothing to a hit. Each firing's claim already counts up, and is odd while its clauses run,
and the firing's memory still names its last probe. So those are sampled, once they move fast enough
to matter, and set against the CPU time of the process.
"""

from __future__ import annotations

import struct
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from dtl.abi.headers import header
from dtl.base.errors import DtlError
from dtl.kernel.control import Control
from dtl.kernel.maps import Maps
from dtl.providers.base import Probe, Trap
from dtl.providers.registry import Providers

_PERIOD = 1.0  # seconds
_LEAST_RATE = 2000  # firings a second; fewer cost a few hundredths of a CPU at most
_LEAST_CPU = 0.05  # of the period; a process that is nearly idle is not being held up
_MOST_SLOTS = 8  # that are read for one sample
_CPU_CLOCK = 2  # CPUCLOCK_SCHED, in the id of a process's clock


class Slowdown:
    def __init__(
        self, maps: Maps, control: Control, providers: Providers, probe: Callable[[int], Probe]
    ) -> None:
        self._maps, self._control, self._providers, self._probe = maps, control, providers, probe
        self._began = time.monotonic()
        self._warned = False
        self._firings = 0  # by the start of the period
        self._claims: list[int] = []  # at the last sample; none while probes fire slowly
        self._cpu: dict[int, float] = {}  # at the start of the period, by pid
        self._samples = 0
        self._hits: Counter[int] = Counter()  # by probe id
        self._caught: Counter[int] = Counter()  # in the middle of their clauses
        self._traps: Mapping[Trap, int] = {}

    def poll(self, probed: Callable[[], Collection[int]]) -> None:
        """Call it often. `probed` gives the processes that have breakpoints."""
        if self._warned:
            return
        if self._claims:
            self._sample()
        if (elapsed := time.monotonic() - self._began) < _PERIOD:
            return
        if self._hits:
            self._judge(elapsed)
        claims = self._control.claims()
        before, self._firings = self._firings, sum(claims) // 2
        is_fast = self._firings - before >= _LEAST_RATE * elapsed
        self._cpu = {pid: _cpu_time(pid) for pid in probed()} if is_fast else {}
        self._claims = claims if self._cpu else []
        self._began, self._samples = time.monotonic(), 0
        self._hits.clear()
        self._caught.clear()

    def _sample(self) -> None:
        before, self._claims = self._claims, self._control.claims()
        self._samples += 1
        moved = [
            (now - then, slot)
            for slot, (then, now) in enumerate(zip(before, self._claims, strict=True))
            if now != then
        ]
        at = header("firing.h").struct("dtl_firing").offset("probe")
        for change, slot in sorted(moved, reverse=True)[:_MOST_SLOTS]:
            if firing := self._maps["firings"].lookup(struct.pack("I", slot)):
                (number,) = struct.unpack_from("I", firing, at)
                self._hits[number] += change // 2
                self._caught[number] += self._claims[slot] & 1

    def _judge(self, elapsed: float) -> None:
        by_process: dict[int, dict[Probe, int]] = {}
        for number in self._hits:
            with suppress(LookupError):  # a provider may keep a number of its own there
                probe = self._probe(number)
                if probe.scope.is_user_code and probe.pid in self._cpu:
                    by_process.setdefault(probe.pid, {})[probe] = number
        for pid, probes in by_process.items():
            used = _cpu_time(pid) - self._cpu[pid]
            hits = sum(self._hits[number] for number in probes.values())
            if used < _LEAST_CPU * elapsed or hits < _LEAST_RATE * elapsed:
                continue
            costs = {
                probe: self._hits[number] * self._trap(probe)
                + self._caught[number] / self._samples * min(used, elapsed)
                for probe, number in probes.items()
            }
            if (share := sum(costs.values()) / used) > 0.5:
                self._warned = True
                self._providers.context.warn(
                    f"probes are slowing pid {pid} by more than half: {hits / elapsed:,.0f} hits a "
                    f"second take about {min(round(share, 1), 0.9):.0%} of its CPU time, and "
                    f"{max(costs, key=costs.__getitem__)} costs most; -x budget=5% limits that"
                )
                return

    def _trap(self, probe: Probe) -> float:
        """Seconds."""
        if not self._traps:
            from dtl.live.trap_cost import measure_traps

            self._traps = {Trap.NONE: 0}
            with suppress(DtlError, OSError):  # the clauses' time is still known
                self._traps = measure_traps(not self._providers.context.options.nomulti)
        return self._traps.get(self._providers.of(probe).trap(probe), 0) / 1e9


def _cpu_time(pid: int) -> float:
    """Seconds, of all its threads; 0 if it is gone."""
    try:
        return time.clock_gettime(~pid << 3 | _CPU_CLOCK)
    except OSError:
        return 0
