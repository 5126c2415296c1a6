"""Hooks that are loaded and attached, and that go away together."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType

from dtl.abi.linkage import (
    Hook,
    KernelFunction,
    Library,
    Once,
    Point,
    ProgramKind,
    Timer,
    Tracepoint,
    Uprobes,
    Visits,
    Watches,
    scope_of,
)
from dtl.abi.scope import MACHINE, Scope
from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.kernel import links
from dtl.kernel.compiler import Function, compile_units
from dtl.kernel.linker import Linker
from dtl.kernel.maps import Maps
from dtl.kernel.program import Program, Target, load
from dtl.live.late_semaphores import LateSemaphores
from dtl.live.rounds import Round
from dtl.live.ticker import Tick
from dtl.live.watchpoints import Watchpoints

_OF_SITES = (ProgramKind.ANY_TRACEPOINT, ProgramKind.FENTRY)  # see kernel_sites.py


class UprobeCare(NamedTuple):
    """What uprobes need besides their links."""

    announce: Callable[[int, Sequence[Uprobes]], None]  # before any is placed in that pid
    late: LateSemaphores


class Attachments:
    """`shared` is the library that every hook here is linked against, besides its own."""

    def __init__(
        self,
        shared: Library,
        maps: Maps,
        warn: Warn,
        *,
        multi: bool = True,
        care: UprobeCare | None = None,
        watchpoints: Watchpoints | None = None,
    ) -> None:
        self.ticks: list[Tick] = []
        self.rounds: list[Round] = []
        self.omitted: Collection[str] = ()  # functions that every program can do without
        self._library = shared
        self._maps = maps
        self._warn = warn
        self._multi = multi
        self._care = care
        self._watchpoints = watchpoints
        self._functions: dict[str, Function] = {}
        self._compiled = Library()
        self._programs: dict[str, Program] = {}
        self._once: list[tuple[Once, Program]] = []
        self._links: dict[Scope, list[int]] = {}
        self._tracepoints: set[tuple[Program, Tracepoint]] = set()  # later plans may ask again
        self._closing: list[threading.Thread] = []
        self._placing = threading.RLock()  # a budget's thread lifts and restores the uprobes
        self._lifted = self._ended = False
        self._placed: dict[Scope, list[tuple[Program, Uprobes]]] = {}
        self._rows: dict[Scope, list[tuple[str, list[bytes]]]] = {}  # a table and its keys

    def __contains__(self, entry: str) -> bool:
        return entry in self._programs

    @property
    def uprobes(self) -> dict[int, list[Uprobes]]:
        """Those that are attached, by pid."""
        placed = [point for each in list(self._placed.values()) for _, point in each]
        return _by_pid([*placed, *(self._care.late.attached() if self._care else ())])

    def add(
        self, hooks: Sequence[Hook], omit: Mapping[str, Collection[str]] = MappingProxyType({})
    ) -> None:
        """`omit` gives, by entry, the functions that a program can do without."""
        for hook in (each for each in hooks if each.kind is ProgramKind.FENTRY):
            from dtl.live.kernel_sites import admit

            admit(hook, self._multi)
        self._load([hook for hook in hooks if hook.entry not in self], omit)
        for hook in hooks:
            scope = next(map(scope_of, hook.points), MACHINE)
            for name, rows in hook.rows.items():
                self._maps[name].update_many(rows)
                if scope != MACHINE:
                    self._rows.setdefault(scope, []).append((name, list(rows)))
        semaphores = _semaphores(point for hook in hooks for point in hook.points)
        uprobes = _by_pid(point for hook in hooks for point in hook.points)
        for pid, points in uprobes.items():
            if self._care:
                self._care.announce(pid, points)
        for hook in hooks:
            if hook.kind in _OF_SITES:
                self._attach_sites(hook, {*self.omitted, *omit.get(hook.entry, ())})
                continue
            program = self._programs[hook.entry]
            for point in (_counting(each, semaphores) for each in hook.points):
                if self._care and isinstance(point, Uprobes):
                    self._attach(program, self._care.late.take(program, point))
                else:
                    self._attach(program, point)
        self.review(uprobes)

    def review(self, pids: Iterable[int]) -> None:
        """These processes may have loaded or relocated a module that has a semaphore."""
        for pid in pids:
            if self._care:
                self._care.late.review(pid)

    def reattach(self, pid: int) -> None:
        """Make a process's links anew. The old ones go first, or each hit would fire twice."""
        scope = Scope.of_process(pid)
        placed = self._placed.get(scope, [])
        self.detach(scope)
        self.await_detached()
        for program, point in placed:
            self._attach(program, point)
        self.review([pid])

    def forget(self, scope: Scope) -> None:
        """Start to take down a scope's links, and free its rows."""
        self.detach(scope)
        for name, keys in self._rows.pop(scope, ()):
            self._maps[name].delete_many(keys)

    def run_once(self, *, at_end: bool) -> None:
        """Fire BEGIN, or END."""
        for once, program in self._once:
            if once.at_end == at_end:
                program.run(once.arguments)

    def missed(self) -> int:
        """Events that came while their program was busy with another on the same CPU."""
        return sum(program.missed() for program in self._programs.values())

    def detach(self, scope: Scope | None = None) -> None:
        """Start to take down one scope's links, or all."""
        if self._watchpoints:
            self._watchpoints.release(self._library.constants["generation"], scope)
        with self._placing:
            self._ended |= scope is None
            doomed = self._care.late.release(scope) if self._care else []
            for owner in list(self._links) if scope is None else [scope]:
                doomed += self._links.pop(owner, [])
                self._placed.pop(owner, None)
            self._start_closing(doomed)

    def lift(self) -> None:
        """Start to take out the breakpoints. They, and any that are added, wait for `restore`."""
        with self._placing:
            if self._care and not self._lifted:
                self._lifted = self._care.late.withheld = True
                doomed = [link for scope in self._placed for link in self._links.pop(scope, [])]
                self._start_closing([*doomed, *self._care.late.release(None)])

    def restore(self, has_exited: Callable[[int], bool]) -> None:
        """The earlier links go first, or each hit would fire twice."""
        with self._placing:
            if self._care and self._lifted and not self._ended:
                self.await_detached()
                self._lifted = self._care.late.withheld = False
                for scope, placed in self._placed.items():
                    for program, point in placed:
                        if not has_exited(point.pid):
                            made = links.attach(program, point, lambda _: None)
                            self._links.setdefault(scope, []).extend(made)
                self._care.late.review_all()

    def _start_closing(self, doomed: Sequence[int]) -> None:
        if doomed:
            thread = threading.Thread(target=links.detach, args=(doomed,), name="dtl detach")
            thread.start()
            self._closing = [*filter(threading.Thread.is_alive, self._closing), thread]

    def await_detached(self) -> None:
        for thread in self._closing:
            thread.join()

    def close(self) -> None:
        self.detach()
        self.await_detached()
        while self._programs:
            self._programs.popitem()[1].close()

    def _load(self, hooks: Sequence[Hook], omit: Mapping[str, Collection[str]]) -> None:
        if not hooks:
            return
        self._library = library = self._library.join(*(hook.library for hook in hooks))
        fresh = (unit for unit in library.units if unit not in self._compiled.units)
        self._functions = compile_units(fresh, self._functions.values())
        self._compiled = library
        self._maps.declare(library.maps)
        linker = Linker(self._functions, self._maps, library.constants)
        for entry, kind in {hook.entry: hook.kind for hook in hooks}.items():
            multi = kind is ProgramKind.UPROBE and self._multi and links.has_uprobe_multi()
            left_out = {*self.omitted, *omit.get(entry, ())}
            if kind is ProgramKind.VISIT:
                from dtl.kernel.visiting import Visitor

                self._programs[entry] = Visitor(linker, entry, left_out)
            elif kind not in _OF_SITES:
                self._programs[entry] = load(linker, entry, kind, multi=multi, omit=left_out)
        if any(hook.kind not in (ProgramKind.UPROBE, ProgramKind.DIRECT) for hook in hooks):
            self._maps.prime()

    def _attach_sites(self, hook: Hook, omit: Collection[str]) -> None:
        from dtl.live import kernel_sites

        def load_for(site: int, target: Target | None) -> Program:
            linker = Linker(self._functions, self._maps, {**self._library.constants, "site": site})
            program = load(linker, hook.entry, hook.kind, omit=omit, target=target)
            self._programs[f"{hook.entry} {len(self._programs)}"] = program
            return program

        made: list[int] = []
        try:
            kernel_sites.attach(hook, load_for, made, self._multi, self._warn)
        finally:
            self._links.setdefault(MACHINE, []).extend(made)
        self._maps.prime()

    def _attach(self, program: Program, point: Point) -> None:
        assert not isinstance(point, KernelFunction)
        if isinstance(point, Timer):
            self.ticks.append(Tick(point, program))
        elif isinstance(point, Visits):
            self.rounds.append(Round.of(point, program))
        elif isinstance(point, Watches):
            assert self._watchpoints
            generation, trap = self._library.constants["generation"], self._programs[point.trap]
            self._watchpoints.hold(generation, trap, program, point)
        elif isinstance(point, Once):
            self._once.append((point, program))
        elif not (isinstance(point, Tracepoint) and (program, point) in self._tracepoints):
            if isinstance(point, Tracepoint):
                self._tracepoints.add((program, point))
            scope = scope_of(point)
            with self._placing:
                made = links.attach(program, point, self._warn)
                if isinstance(point, Uprobes):
                    self._placed.setdefault(scope, []).append((program, point))
                if self._lifted and isinstance(point, Uprobes):
                    self._start_closing(made)  # what the kernel refuses has now been said
                else:
                    self._links.setdefault(scope, []).extend(made)


def _by_pid(points: Iterable[Point]) -> dict[int, list[Uprobes]]:
    found: dict[int, list[Uprobes]] = {}
    for point in points:
        if isinstance(point, Uprobes):
            found.setdefault(point.pid, []).append(point)
    return found


def _semaphores(points: Iterable[Point]) -> dict[str, dict[int, int]]:
    """By path, and then by the offset of the instruction."""
    found: dict[str, dict[int, int]] = {}
    for point in points:
        if isinstance(point, Uprobes):
            for site in filter(attrgetter("semaphore"), point.sites):
                found.setdefault(point.path, {})[site.offset] = site.semaphore
    return found


def _counting(point: Point, semaphores: Mapping[str, Mapping[int, int]]) -> Point:
    """The kernel wants all the probes on an instruction to name the same semaphore."""
    if not isinstance(point, Uprobes) or point.path not in semaphores:
        return point
    known = semaphores[point.path]
    sites = tuple(site._replace(semaphore=known.get(site.offset, 0)) for site in point.sites)
    return point._replace(sites=sites)
