"""Takes a dump: every thread's stack and state, what it waits for, and Go's goroutines."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING

from dtl.base.errors import DtlError
from dtl.binary.files import MALFORMED
from dtl.binary.go_module import is_go
from dtl.binary.link_map import Loaded
from dtl.binary.mappings import live_thread
from dtl.builtins.stack_actions import MOST_FRAMES
from dtl.config.options import Options
from dtl.kernel.requirements import require_tracing
from dtl.live.census import Census, SeenGoroutine
from dtl.model.frames import Frame, FrameKind, Location, RawSymbol, Stack, SymbolStyle
from dtl.model.threads import Dump, Gil, Goroutine, Process, Thread, Wait
from dtl.model.values import decode
from dtl.process import procfs
from dtl.providers import visits
from dtl.providers.base import Context
from dtl.providers.syscall import system_calls
from dtl.results.waits import Look, Seen, find_cycles, find_waits
from dtl.symbols.symbolizer import Symbolizer
from dtl.unwind import runtime

if TYPE_CHECKING:
    from dtl.binary.go_runtime import GoRuntime

_MOST_LOOKS = 5
_RESTLESS = Stack([Frame(FrameKind.END, reason="the goroutine ran each time that dtl looked")])
_GO_RUNNING, _GO_SYSCALL, _GO_WAITING = 2, 3, 4


def take_dump(context: Context, options: Options, pids: Sequence[int]) -> Dump:
    require_tracing()
    if problem := visits.problem():
        raise DtlError(problem)
    if not pids:
        raise DtlError("no target is running, so there are no threads to show")
    with ExitStack() as cleanup:
        return _Dumper(context._replace(options=options), pids, cleanup).take()


def _frame_limit(options: Options) -> int:
    """A dump is of whole stacks, unless an option says otherwise."""
    is_set = options.ustackframes != Options().ustackframes
    return min(
        options.jstackframes or (options.ustackframes if is_set else MOST_FRAMES), MOST_FRAMES
    )


class _Dumper:
    def __init__(self, context: Context, pids: Sequence[int], cleanup: ExitStack) -> None:
        self._pids, self._warn = pids, context.warn
        self._loaded = {pid: context.modules.loaded(pid) for pid in pids}
        self._census = census = Census(
            context, self._loaded, _frame_limit(context.options), cleanup
        )
        self._names = names = Symbolizer(context.modules, context.options, context.warn)
        cleanup.callback(names.close)
        self._stack = cache(lambda number: names.stack(census.stacks.stack(number)))
        self._gil_readers = {pid: list(self._find_gils(pid)) for pid in pids}
        self._calls = {call.number: name for name, call in system_calls(os.uname().machine).items()}

    def take(self) -> Dump:
        look, cycles = self._settle()
        threads = {tid: self._thread(look.threads[tid], look) for tid in sorted(look.threads)}
        by_pid: dict[int, list[Thread]] = {}
        for thread in threads.values():
            by_pid.setdefault(thread.pid, []).append(thread)
        if not by_pid:
            raise DtlError(f"process {self._pids[0]} exited before dtl could look at it")
        processes = []
        for pid in self._pids:
            if own := by_pid.get(pid):
                gils = look.gils[pid]
                gil = "held" if any(each.is_held for each in gils) else "free" if gils else None
                name = threads.get(pid, own[0]).name
                processes.append(Process(pid, name, tuple(own), self._goroutines(pid, look), gil))
            else:
                self._warn(f"process {pid} exited before dtl could look at it")
        return Dump(tuple(processes), tuple(tuple(threads[tid] for tid in each) for each in cycles))

    # Threads

    def _settle(self) -> tuple[Look, list[tuple[int, ...]]]:
        """Looks until nothing is in doubt. Gives the last look, and its certain deadlocks."""
        earlier = None
        for _ in range(_MOST_LOOKS):
            look, is_steady = self._look()
            cycles = find_cycles(look.waits)
            certain = [each for each in cycles if earlier and look.confirms(each, earlier)]
            if is_steady and certain == cycles and (earlier or not self._may_improve(look)):
                break
            earlier = look
        return look, certain

    def _look(self) -> tuple[Look, bool]:
        """And whether each GIL stayed with one thread while it was taken."""
        before = self._gils()
        threads = self._census.threads()
        gils = self._gils()
        return Look(threads, gils, find_waits(list(threads.values()), gils)), gils == before

    def _may_improve(self, look: Look) -> bool:
        """A lock's holder may have only just started, and a runtime's names may have come late."""
        frames = (
            frame for n in {x.stack for x in look.threads.values()} for frame in self._stack(n)
        )
        has_gap = any(frame.kind is FrameKind.UNKNOWN for frame in frames)
        if has_gap:
            self._stack.cache_clear()
        return has_gap or any(wait.owner and not wait.holder for wait in look.waits.values())

    def _thread(self, seen: Seen, look: Look) -> Thread:
        stack, wait = self._stack(seen.stack), look.waits.get(seen.tid)
        if wait and wait.kind == "mutex" and not wait.holder and not _is_locking(stack):
            wait = None  # some other futex, which only happens to look like a mutex
        return Thread(
            seen.pid,
            seen.tid,
            decode(seen.name.partition(b"\0")[0]),
            seen.state,
            self._call(seen),
            stack,
            wait and self._named(seen.pid, wait),
            any(gil.is_held_by(seen.thread_pointer) for gil in look.gils.get(seen.pid, ())),
            seen.goid or None,
        )

    def _call(self, seen: Seen) -> str | None:
        if seen.call < 0 or seen.state == "zombie" or not self._stack(seen.stack):
            return None
        if seen.is_32_bit:
            return f"32-bit call {seen.call}"
        return self._calls.get(seen.call, f"call {seen.call}")

    def _named(self, pid: int, wait: Wait) -> Wait:
        for module, bias, *_ in self._loaded[pid] if wait.kind in ("mutex", "rwlock") else ():
            address = wait.address - bias
            inside = any(0 <= address - each.address < each.memory_size for each in module.segments)
            if inside and module.variables.covering(address):
                place = RawSymbol(SymbolStyle.ADDRESS, Location(module.image, address), 0)
                return wait._replace(symbol=self._names.symbol(place))
        return wait

    # Python

    def _find_gils(self, pid: int) -> Iterator[Callable[[], list[Gil]]]:
        for module, bias, *_ in self._loaded[pid]:
            if self._census.stacks.has_runtime(module, "python"):
                from dtl.runtimes.python.gil import gil_reader

                if reader := module.attempt("GIL", partial(gil_reader, module), None):
                    yield partial(reader.read, runtime.Process(pid, bias))

    def _gils(self) -> dict[int, list[Gil]]:
        found: dict[int, list[Gil]] = {pid: [] for pid in self._pids}
        for pid, readers in self._gil_readers.items():
            for read in readers:
                try:
                    found[pid] += read()
                except MALFORMED as error:
                    if procfs.program(live_thread(pid)):
                        self._warn(f"cannot tell who has the GIL in process {pid}: {error}")
        return found

    # Go

    def _goroutines(self, pid: int, look: Look) -> tuple[Goroutine, ...]:
        if pid not in self._census.goroutines:
            return ()
        from dtl.binary.go_runtime import find_go_runtime
        from dtl.runtimes.go.goroutines import STATES, all_goroutines, wait_reasons

        home = next(each for each in self._loaded[pid] if is_go(each.module.elf))
        go = find_go_runtime(home.module)
        assert go is not None
        try:
            addresses = all_goroutines(home.module, go, runtime.Process(pid, home.bias))
            rows, on_threads = self._see_goroutines(pid, go, addresses, look.threads)
        except MALFORMED as error:
            self._warn(f"cannot list the goroutines of process {pid}: {error}")
            return ()
        reasons, creator = dict(enumerate(wait_reasons(home.module))), self._creators(home)
        found = []
        for _, goid, stack, created_at, status, reason in sorted(rows, key=lambda row: row.goid):
            if goid and (status is None or status in STATES):
                state = STATES[status or _GO_RUNNING]
                state = (status == _GO_WAITING and reasons.get(reason)) or state
                thread = (
                    on_threads.get(goid) if status in (None, _GO_RUNNING, _GO_SYSCALL) else None
                )
                if thread:  # it has the frames of any C that the goroutine has called, too
                    frames = self._stack(thread.stack)
                else:
                    frames = _RESTLESS if status in (None, _GO_RUNNING) else self._stack(stack)
                made_by = creator(created_at) if goid != 1 else ""
                found.append(
                    Goroutine(goid, state, frames, made_by, thread.tid if thread else None)
                )
        return tuple(found)

    def _see_goroutines(
        self, pid: int, go: GoRuntime, addresses: Sequence[int], threads: Mapping[int, Seen]
    ) -> tuple[list[SeenGoroutine], dict[int, Seen]]:
        """Each is caught either while it is parked, or on a thread. Gives those threads by goid."""
        rows: dict[int, SeenGoroutine] = {}
        on_threads: dict[int, Seen] = {}
        for attempt in range(_MOST_LOOKS):
            threads = self._census.threads() if attempt else threads
            on_threads |= {each.goid: each for each in threads.values() if each.pid == pid}
            rows |= {x.g: x for x in self._census.parked(live_thread(pid), go.offsets, addresses)}
            moving = (rows[g] for g in addresses if rows[g].status in (None, _GO_RUNNING))
            if not (addresses := [x.g for x in moving if not x.goid or x.goid not in on_threads]):
                break
        if unread := sum(not rows[g].goid for g in addresses):
            self._warn(f"{unread} of the goroutines of process {pid} could not be read")
        return list(rows.values()), on_threads

    def _creators(self, home: Loaded) -> Callable[[int], str]:
        @cache
        def creator(return_address: int) -> str:
            address = return_address - home.bias
            if not home.module.is_code(address):
                return ""
            place = Location(home.module.image, address, exact=False)
            return self._names.symbol(RawSymbol(SymbolStyle.FUNCTION, place, 0))

        return creator


def _is_locking(stack: Stack) -> bool:
    names = (frame.function or "" for frame in stack[:8])
    return any("pthread_mutex" in name or "pthread_cond" in name for name in names)
