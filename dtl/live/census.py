"""Looks at every thread and goroutine of some processes. c/dump.h is the other half."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, ProgramKind, data_map, header_unit
from dtl.base.tuples import NamedTuple
from dtl.binary.link_map import Loaded
from dtl.builtins.goroutines import OWNERS
from dtl.collect.stacks import StackStore
from dtl.kernel.compiler import compile_units
from dtl.kernel.control import Control, firing_library, in_nested_pid_namespace
from dtl.kernel.linker import Linker
from dtl.kernel.maps import Maps
from dtl.kernel.program import load
from dtl.kernel.visiting import Visitor
from dtl.live.goroutines import Goroutines
from dtl.process import procfs
from dtl.providers import visits
from dtl.providers.base import Context
from dtl.results.waits import Seen
from dtl.runtimes.registry import RUNTIMES
from dtl.unwind.library import library as unwinder

_C = header("dump.h")
_CENSUS = _C.struct("census")
_THREAD = _C.struct("seen_thread").codec(
    *("round", *Seen._fields[: Seen._fields.index("futex")]),
    *(f"wait.{name}" for name in ("futex", "lock", "kind", "holder", "is_timed", "is_shared")),
)
_GOROUTINE = _C.struct("seen_goroutine").codec("g", "goid", "stack", "creator", "status", "reason")
_G_MEMBERS = {
    "itself": "g.sched.g",
    "status": "g.atomicstatus",
    "goid": "g.goid",
    "reason": "g.waitreason",
    "turns": "g.trackingSeq",
    "creator": "g.gopc",
    "start": "g.startpc",
    "sp": "g.sched.sp",
    "pc": "g.sched.pc",
    "fp": "g.sched.bp",
    "link": "g.sched.lr",
    "syscall_sp": "g.syscallsp",
    "syscall_pc": "g.syscallpc",
}
_LAYOUT = _C.struct("g_layout").codec("size", *_G_MEMBERS)
_FIRINGS = 4  # one is in use at a time
_SPARE_THREADS = 1 << 14  # that can start while dtl looks

# The bits of a task's state, with those that go first where several are set.
_STATES = {_C["ZOMBIE"]: "zombie", 8: "traced", 4: "stopped", 2: "uninterruptible", 1: "sleeping"}
_ON_CPU = _C["ON_CPU"]


class SeenGoroutine(NamedTuple):
    g: int
    goid: int
    stack: int
    creator: int
    status: int | None  # None if it would not keep still
    reason: int


class Census:
    """It has programs and maps of its own, so it needs no trace and disturbs none."""

    def __init__(
        self,
        context: Context,
        loaded: Mapping[int, Sequence[Loaded]],
        frames: int,
        cleanup: ExitStack,
    ) -> None:
        """`loaded` has each process's modules, which take long to find among many stacks."""
        self._context, self._pids, self._frames = context, list(loaded), frames
        self._maps = maps = Maps()
        cleanup.callback(maps.close)
        self._control = Control(maps)
        cleanup.callback(self._control.close)
        self.stacks = StackStore(maps, context.modules, context.options, context.warn)
        cleanup.callback(self.stacks.close)
        self.goroutines = Goroutines(maps, context)
        for pid, modules in loaded.items():
            self.stacks.prepare(pid, modules)
            if any(self.stacks.has_runtime(each.module, "go") for each in modules):
                self.goroutines.prepare(pid)
        library, omitted = self._library()
        maps.declare(library.maps)
        linker = Linker(compile_units(library.units), maps, library.constants)
        if in_nested_pid_namespace():
            finder = load(linker, "dtl_find_namespace", ProgramKind.DIRECT)
            cleanup.callback(finder.close)
            finder.run()
        self._visitor = Visitor(linker, "dtl_dump", omitted)
        cleanup.callback(self._visitor.close)

    def threads(self) -> dict[int, Seen]:
        """By tid."""
        self._ask(0)
        drops = self._control.busy_drops
        missed = self._visitor.visit(self._pids)
        self.stacks.poll()
        if missed or self._control.busy_drops > drops:
            self._context.warn("threads start and exit so fast that the dump lacks some")
        table, found = self._maps["seen_threads"], {}
        rows = dict(table.items())
        table.delete_many(list(rows))
        for row in rows.values():
            _, *members = _THREAD.unpack(row)
            seen = Seen._make(members)
            is_running = seen.mark == _ON_CPU
            state = next((name for bit, name in _STATES.items() if bit & int(seen.state)), "")
            state = "running" if is_running and state != "zombie" else state or "runnable"
            found[seen.tid] = seen._replace(state=state, mark=0 if is_running else seen.mark)
        return found

    def parked(
        self, tid: int, offsets: Mapping[str, int], addresses: Sequence[int]
    ) -> Iterator[SeenGoroutine]:
        """The goroutines at these addresses. Any live thread of their process serves as `tid`.

        Raises KeyError for a release that lacks a member.
        """
        layout = [offsets[member] for member in _G_MEMBERS.values()]
        if (size := max(layout) + 8) >= _C["G_BYTES"]:
            raise KeyError("g")
        memory, start = self._maps["census"].memory, _CENSUS.offset("rows")
        _LAYOUT.pack_into(memory, _CENSUS.offset("layout"), size, *layout)
        for first in range(0, len(addresses), _C["GOROUTINES_AT_ONCE"]):
            share = addresses[first : first + _C["GOROUTINES_AT_ONCE"]]
            rows = b"".join(_GOROUTINE.pack(g, 0, 0, 0, _C["NOT_SEEN"], 0) for g in share)
            memory[start : start + len(rows)] = rows
            self._ask(len(share))
            self._visitor.visit_sleeper(tid)
            for row in map(
                SeenGoroutine._make, _GOROUTINE.iter_unpack(memory[start:][: len(rows)])
            ):
                yield row._replace(status=None) if row.status == _C["NOT_SEEN"] else row

    def _ask(self, goroutines: int) -> None:
        with memoryview(self._maps["census"].memory).cast("Q") as words:
            words[_CENSUS.offset("frames") // 8] = self._frames
            words[_CENSUS.offset("goroutines") // 8] = goroutines

    def _library(self) -> tuple[Library, list[str]]:
        """With the functions that it can do without. The kernel would verify each of them."""
        absent = self.stacks.absent_runtimes()
        unused = {unit for each in absent for unit in each.library.units}
        walk = unwinder(self._context.options, RUNTIMES, interpreted=True)
        walk = walk._replace(units=tuple(unit for unit in walk.units if unit not in unused))
        firing = firing_library(0, 0, editable=False, counting=False, most_probes=1)
        threads = _SPARE_THREADS + sum(len(procfs.threads(pid)) for pid in self._pids)
        maps = (
            MapSpec("firings", MapKind.ARRAY, 4, firing.constants["firing_bytes"], _FIRINGS),
            MapSpec("seen_threads", MapKind.HASH, 4, _THREAD.size, threads),
            data_map("census", _CENSUS.size),
            data_map("output", header("record.h").struct("dtl_output").size),
        )
        has_go = any(pid in self.goroutines for pid in self._pids)
        own = Library(
            (header_unit("dump.h"),), maps, {"firing_slots": _FIRINGS, "meets_go": has_go}
        )
        omitted = [each.hook for each in absent] + ["dtl_find_goroutine"] * (not has_go)
        return firing.join(walk, visits.library(), *[OWNERS] * has_go, own), omitted
