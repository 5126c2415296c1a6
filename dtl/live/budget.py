"""-x budget: takes the probes out for as long as a process needs to pay off what they have cost.

All the probes go and come together, so every result covers the same stretches of time. One word
says whether they fire. It changes only while all the breakpoints are in, so a stretch has sharp
ends, however long the kernel takes over them. c/budget.h is the other half.
"""

from __future__ import annotations

import os
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from dtl.abi.headers import header
from dtl.abi.layout import WORD
from dtl.abi.linkage import Library, MapKind, MapSpec, Unit, data_map
from dtl.abi.scope import Scope
from dtl.base.errors import DtlError
from dtl.builtins.goroutines import OWNER
from dtl.codegen.storage import GOROUTINE_BLOCKS, THREAD_ARRAYS
from dtl.ir.tree import Clause
from dtl.kernel.control import Control
from dtl.kernel.maps import Maps
from dtl.live.attachments import Attachments
from dtl.live.partial_results import Affected, Coverage, fires_in_dtl
from dtl.live.trap_cost import measure_traps
from dtl.model.values import Notice
from dtl.providers import wall
from dtl.providers.base import Probe, Trap
from dtl.providers.registry import Providers, route

_C = header("budget.h")
_STATE = _C.struct("budget")
_PHASE, _PAID_AT, _ORPHANS = (_STATE.offset(x) // WORD for x in ("phase", "paid_at", "orphans"))
_ROW = _C.struct("budget_probe").codec("roles", "pair", "trap")
_ID = struct.Struct("I")
_OWNER = OWNER.codec("id", "serial", "g", "goid")
_MAPS = (
    data_map("budget", _STATE.size),
    MapSpec("budget_threads", MapKind.TASK_STORAGE, 4, WORD),
    MapSpec("budget_accounts", MapKind.LRU_HASH, 4, _C.struct("account").size, 1 << 13),
    MapSpec(
        "budget_calls",
        MapKind.LRU_HASH,
        _C.struct("call_key").size,
        _C.struct("open_calls").size,
        1 << 16,
    ),
)
_ENDS = {"entry": _C["ROLE_ENTERS"], "return": _C["ROLE_LEAVES"]}

_CHECK_INTERVAL = 0.005  # seconds
_LEAST_GAP = 1_000_000_000  # nanoseconds
# Every fork on the machine needs the lock that placing and removing a breakpoint takes. A gap lasts
# this many times as long as placing them all did, which keeps the lock free for 95% of the time.
_GAP_RATIO = 40


class Budget:
    """`steady` keeps a gap from beginning or ending; hold it to change the generation."""

    def __init__(
        self,
        maps: Maps,
        control: Control,
        providers: Providers,
        attachments: Callable[[], Attachments | None],
        has_exited: Callable[[int], bool],
    ) -> None:
        maps.declare(_MAPS)
        self.steady = threading.RLock()
        self._maps, self._control, self._providers = maps, control, providers
        self._attachments, self._has_exited = attachments, has_exited
        self._options = providers.context.options
        self._words = memoryview(maps["budget"].memory).cast("Q")
        self._affected = Affected()
        self._least_gap = _LEAST_GAP
        self._started = 0
        # Gaps that have begun, the length of those that have ended, and the open one's start.
        self._gaps = (0, 0, 0)
        self._reported = Coverage()
        self._announced = False
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="dtl budget", daemon=True)

    @property
    def orphans(self) -> int:
        return self._words[_ORPHANS]

    def library(self, clauses: Sequence[Clause], script: Library, most_probes: int) -> Library:
        """What these clauses' programs need in order to keep to the budget."""
        self._affected = self._affected.with_clauses(clauses)
        blocks = [each for each in script.maps if each.name.startswith("threads_")]
        routes = (route(each.description) for clause in clauses for each in clause.enablings)
        if any("plockstat" in owner.names for owners in routes for owner in owners):
            from dtl.providers.plockstat.provider import LOCK_CALLS

            blocks.append(LOCK_CALLS)
        calls = (f" forget_block(DTL_MAP({x.name}), DTL_CONST({x.name}_bytes));" for x in blocks)
        text = f'#define FORGET_BLOCKS(){"".join(calls)}\n#include "budget.h"\n'
        rows = MapSpec("budget_probes", MapKind.HASH, 4, _ROW.size, most_probes, transient=True)
        constants = {
            "budget_ppm": round(self._options.budget * 10_000),
            "least_trap": self._traps[Trap.EMULATED],
            "keeps_blocks": bool(blocks),
            **{f"{each.name}_bytes": each.value_size for each in blocks},
        }
        return Library((Unit("budget", text),), (*_MAPS, rows, *blocks), constants)

    def admit(self, probes: Mapping[Probe, int]) -> None:
        """For probes, each with its id, that have been planned and are not yet attached."""
        ends: dict[str, dict[Probe, int]] = {name: {} for name in _ENDS}
        for probe, number in probes.items():
            if probe.name in ends:
                ends[probe.name][_function_of(probe)] = number
        rows = {}
        for probe, number in probes.items():
            roles, pair, function = _roles(probe), 0, _function_of(probe)
            if probe.name in ends and all(function in each for each in ends.values()):
                roles |= _ENDS[probe.name] | _C["ROLE_IN_GO"] * _is_in_go(probe)
                pair = ends["entry"][function]
            trap = self._traps.get(self._providers.of(probe).trap(probe), 0)
            rows[_ID.pack(number)] = _ROW.pack(roles, pair, trap)
        self._maps["budget_probes"].update_many(rows)

    def forget(self, pid: int, live: Mapping[Probe, int]) -> None:
        ended = Scope.of_process(pid)
        keys = [_ID.pack(number) for probe, number in live.items() if probe.scope == ended]
        self._maps["budget_probes"].delete_many(keys)

    def start(self) -> None:
        if not self._started:
            self._started = time.monotonic_ns()
            self._thread.start()

    def stop(self) -> None:
        """Once this has returned, no breakpoint is put back."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def close(self) -> None:
        self.stop()
        self._words.release()

    def coverage(self) -> Coverage:
        """Of the whole trace so far."""
        count, closed, since = self._gaps
        now = self._control.stopped_at or time.monotonic_ns()
        missed = closed + (max(now - since, 0) if since else 0)
        return Coverage(now - (self._started or now), missed, count)

    def notices(self, *, summing_up: bool) -> Iterator[Notice]:
        """A summary is of the time since the last one."""
        if failure := self._failure:
            self._failure = None
            raise DtlError(f"cannot keep to -x budget: {failure}") from failure
        if self._gaps[0] and not self._announced:
            self._announced = True
            yield Notice(self._affected.announcement(self._options.budget))
        if summing_up:
            before, self._reported = self._reported, self.coverage()
            if (part := self._reported.since(before)).missed:
                yield Notice(self._affected.summary(self._options.budget, part))

    @cached_property
    def _traps(self) -> Mapping[Trap, int]:
        with suppress(DtlError):  # a kernel without uprobes has no breakpoint to charge for
            return measure_traps(not self._options.nomulti)
        return dict.fromkeys(Trap, 0)

    def _run(self) -> None:
        try:
            while not self._stopping.wait(_CHECK_INTERVAL):
                owed = self._words[_PAID_AT] - time.monotonic_ns()
                if self._control.stopped_at:
                    continue
                with self.steady:
                    if self._words[_PHASE] & 1:
                        self._keep_out() if owed > 0 else self._end_gap()
                    elif owed > self._least_gap:
                        self._begin_gap()
        except Exception as failure:  # the reader raises it, which ends the trace
            self._failure = failure

    def _begin_gap(self) -> None:
        self._words[_PHASE] += 1
        count, closed, _ = self._gaps
        self._gaps = (count + 1, closed, time.monotonic_ns())
        self._keep_out()
        self._control.quiesce()
        self._clear_maps()

    def _keep_out(self) -> None:
        """A generation that is new has put its breakpoints in."""
        if attachments := self._attachments():
            attachments.lift()

    def _end_gap(self) -> None:
        if attachments := self._attachments():
            attachments.await_detached()
            before = time.thread_time_ns()
            attachments.restore(self._has_exited)
            self._least_gap = max(_LEAST_GAP, _GAP_RATIO * (time.thread_time_ns() - before))
        if not self._control.stopped_at:
            count, closed, since = self._gaps
            self._gaps = (count, closed + time.monotonic_ns() - since, 0)
            self._words[_PHASE] += 1

    def _clear_maps(self) -> None:
        """The returns that wait on tail calls, and the self-> variables that no block holds."""
        own = {int(name) for name in os.listdir("/proc/self/task")}
        for table in self._maps:
            name = table.spec.name
            if name.startswith(("uprobe_links", GOROUTINE_BLOCKS, THREAD_ARRAYS)):
                keys = [key for key, _ in table.items()]
                if name.startswith(THREAD_ARRAYS):
                    keys = [key for key in keys if _OWNER.unpack_from(key, WORD)[0] not in own]
                table.delete_many(keys)


def _function_of(probe: Probe) -> Probe:
    return probe._replace(name="", site=None)


def _roles(probe: Probe) -> int:
    if fires_in_dtl(probe):
        return _C["ROLE_OWN"] | _C["ROLE_FREE"]
    if probe.provider == wall.START.provider:
        return _C["ROLE_FREE"] | _C["ROLE_ALWAYS"] * (probe in (wall.START, wall.END))
    return 0


def _is_in_go(probe: Probe) -> bool:
    from dtl.providers.pid.target import Place

    return isinstance(probe.site, Place) and bool(probe.site.module.section(".gopclntab"))
