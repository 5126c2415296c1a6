"""All that a session has in the kernel: its maps, its live generation, and their readers."""

from __future__ import annotations

import os
import struct
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.abi.linkage import Hook, Library, Once, ProgramKind, Uprobes
from dtl.abi.scope import Extent
from dtl.base.errors import DtlError
from dtl.codegen.generate import Generated
from dtl.collect.decoding import Places
from dtl.collect.reader import Reader
from dtl.compile.compilation import Compilation
from dtl.ir.allocation import Allocation
from dtl.ir.tree import Clause
from dtl.kernel.control import (
    MOST_PROBES,
    Control,
    base_library,
    firing_library,
    in_nested_pid_namespace,
)
from dtl.kernel.links import wait_for_hits
from dtl.kernel.maps import Maps
from dtl.live.attachments import Attachments
from dtl.live.departed import Departed
from dtl.live.forks import ForkRelief
from dtl.live.generation import Generation, Surroundings, needs_of
from dtl.live.goroutines import Goroutines
from dtl.live.main_threads import MainThreads
from dtl.live.preparing import Preparer, walks_only_at_own_probes
from dtl.live.probe_names import ProbeNames
from dtl.live.roster import Roster
from dtl.live.rounds import Rounds
from dtl.live.slowdown import Slowdown
from dtl.live.stats import Stats
from dtl.live.thread_arrays import Sweeper
from dtl.live.ticker import Ticker
from dtl.live.watchpoints import Watchpoints
from dtl.providers.base import Needs

if TYPE_CHECKING:
    from dtl.collect.kernel_stacks import KernelStacks
    from dtl.collect.stacks import StackStore
    from dtl.live.budget import Budget
    from dtl.live.copy_guard import CopyGuard
    from dtl.live.file_watch import FileWatch
    from dtl.live.stops import Stops
    from dtl.process.control import Processes

_FIND_NAMESPACE = Hook("dtl_find_namespace", ProgramKind.DIRECT, Library(), (Once(False, ()),))


class Tracing:
    """Only `halt` may be called while another method runs."""

    FIXED_OPTIONS = (
        *("aggsize", "budget", "bufpolicy", "bufsize", "dynvarsize", "maxstacks", "noguard"),
        *("nomulti", "nspec", "specsize", "strsize"),
    )
    """These shape maps and other things that last as long as this does."""

    def __init__(self, compilation: Compilation, processes: Processes) -> None:
        self._compilation, self._processes = compilation, processes
        self._guard: CopyGuard | None = None
        self.files: FileWatch | None = None
        self._context = context = compilation.providers.context
        self.options = options = compilation.options
        self.allocation = Allocation()  # of the clauses that have gone live
        self.editable = context.editable
        self._may_change = context.may_change
        self.maps = Maps()
        self.control = Control(self.maps)
        self._around = Surroundings(
            self.maps,
            compilation.providers,
            compilation.ids,
            ProbeNames(self.maps),
            counting=context.editable or options.stats or options.hits or bool(options.budget),
            multi=not options.nomulti,
            announce=self._guard_uprobes,
            watchpoints=Watchpoints(self.maps, context.warn),
            planned=lambda probes: self.budget.admit(probes) if self.budget else None,
        )
        self.departed = Departed(self._around)
        self._goroutines = Goroutines(self.maps, context)
        self._sweeper = Sweeper(self._goroutines)
        self._missed = 0  # by the programs of earlier generations
        self._ticker = Ticker()
        self._rounds = Rounds(context, self.control)
        self._generations = 0
        self._begun: set[int] = set()
        self.preparer = Preparer(processes)
        self.generation: Generation | None = None
        self.stacks: StackStore | None = None
        self._watches = Attachments(base_library(), self.maps, context.warn)
        self._hold = Attachments(base_library(), self.maps, context.warn)
        self._forks = ForkRelief(self.maps, self._watches, self._around.multi)
        self.roster = Roster(self.maps, self._watches, processes)
        self._main_threads = MainThreads(self.maps, context.warn)
        self.budget = self._make_budget() if options.budget else None
        self._slowdown = Slowdown(
            self.maps, self.control, compilation.providers, compilation.ids.probe
        )
        if in_nested_pid_namespace():
            self.watch([_FIND_NAMESPACE])
            self._watches.run_once(at_end=False)

    @cached_property
    def reader(self) -> Reader:
        """Made once the first clauses are installed, as they decide the size of the buffer."""
        places = Places(
            lambda number: self._user_stacks().stack(number),
            lambda word: self._user_stacks().location(word),
            lambda number: self._kernel_stacks.stack(number),
            lambda address: self._kernel_stacks.location(address),
            lambda numbers: self._user_stacks().stacks(numbers),
        )
        return Reader(
            self.maps,
            self.control,
            lambda: self.allocation.layouts,
            self.options,
            probe=self._around.ids.probe,
            places=places,
            other_drops={
                "stack": self.stack_drops,
                "firing": lambda: self.control.busy_drops,
                "packet": lambda: self.control.packet_drops,
                "nested": self._nested_drops,
                "unseen": lambda: self._tally("unseen_drops"),
                "gap": lambda: self.budget.coverage().missed // 1_000_000 if self.budget else 0,
                "orphan": lambda: self.budget.orphans if self.budget else 0,
                "round": lambda: self._rounds.missed,
            },
        )

    @property
    def awaits_relocation(self) -> bool:
        """Whether some probes can be placed only once a target has relocated a module."""
        return bool(self.generation and self.generation.late.awaits_relocation)

    @property
    def must_be_prompt(self) -> bool:
        """Whether threads may come to wait for dtl, or files be gone before it has opened them."""
        may_stop = self._processes.is_holding or self._guard is not None
        return self.editable or may_stop or not self._processes.pids()

    @property
    def uprobes(self) -> dict[int, list[Uprobes]]:
        """Those that are attached in single processes, by pid."""
        attached = self.generation.attachments.uprobes if self.generation else {}
        return {pid: points for pid, points in attached.items() if pid > 0}

    @cached_property
    def stops(self) -> Stops:
        from dtl.live.stops import Stops

        return Stops(self.maps, self._context.warn)

    def hold(self, hook: Hook) -> None:
        """It takes the place of an earlier one, which was for a tracer that has gone."""
        self._hold.close()
        self._hold.add([hook])
        if self.generation and self.generation.get_ready():
            self._copy_guard()

    def is_watching(self, entry: str) -> bool:
        return entry in self._watches

    def watch(self, hooks: Sequence[Hook]) -> None:
        """Attach hooks that fire no probe, for the rest of the session."""
        self._watches.add(hooks)

    def install(self, clauses: Sequence[Clause], generated: Generated) -> None:
        """Attach these clauses, run their BEGIN, and let them take over from the live ones."""
        with self.budget.steady if self.budget else nullcontext():
            self._install(clauses, generated)

    def _install(self, clauses: Sequence[Clause], generated: Generated) -> None:
        self._generations += 1
        needs = needs_of(clauses)
        if needs & Needs.THREAD:
            self._goroutines.prepare_for(clauses)
        wanted, follow = self._compilation.wanted_files(clauses), self.options.follow
        support = self._support(clauses, generated).join(
            self.roster.prepare(generated.library, follow=follow, by_file=bool(wanted))
        )
        self.roster.add_probed(clauses)
        if wanted or self.files:
            self._file_watch().want(wanted, needs)
        with self.maps.renewing(tentative=generated.allocation.maps - self.allocation.maps):
            new = Generation(clauses, generated, support, self._around)
            try:
                if needs & Needs.USER_STACK:
                    stacks = self._user_stacks()  # with no target too, to load tables as it goes
                    for pid in self._context.targets():
                        self.preparer.now(stacks, pid)
                    if self._sees_only_todays_code(clauses):
                        new.attachments.omitted = stacks.forgo_compilers(self._context.targets())
                if needs & Needs.VTIMESTAMP:
                    self._keep_cpu_time()
                new.enable_checked(self._begun)
                if new.walks_own_stack:
                    self._user_stacks().prepare(os.getpid())
            except BaseException:
                new.attachments.close()
                raise
        self.allocation = generated.allocation
        old, self.generation = self.generation, new
        self._main_threads.close()
        self._main_threads.watch(self.uprobes)
        if self.editable:
            self.control.forgive_exit()
        self._begun = {clause.id for clause in clauses}
        new.attachments.run_once(at_end=False)
        if old:
            self.control.announce(self._generations)
            wait_for_hits()
        self.control.switch_to(self._generations)
        if old:
            self._ticker.schedule(new.attachments.ticks)
            self._rounds.stop()
            wait_for_hits()
            self._missed += old.attachments.missed()
            old.attachments.close()
            self.control.announce(0)

    def start(self) -> None:
        """Let the installed probes fire."""
        self.control.start()
        if self.budget:
            self.budget.start()
        self._rounds.start(self.generation.attachments.rounds if self.generation else ())
        self._ticker.schedule(self.generation.attachments.ticks if self.generation else ())

    def follow(self, pids: Sequence[int]) -> None:
        """Catch up with processes that are new, or have new code."""
        self._revise()
        self.roster.add(pids)
        if self.stacks:
            for pid in pids:
                if self._may_walk(pid):
                    self.preparer.now(self.stacks, pid)
                else:
                    self.preparer.later(pid)
        if self.generation:
            for pid in pids if self.generation.needs & Needs.THREAD else ():
                self._goroutines.prepare(pid)
            self.generation.enable_new(pids)
            self._main_threads.watch(self.uprobes)

    def _may_walk(self, pid: int) -> bool:
        if not self.generation or self.files or self._context.options.nolazy or pid in self.uprobes:
            return True
        return not walks_only_at_own_probes(self.generation.clauses)

    def follow_files(self, numbers: Sequence[int]) -> None:
        """Put probes in files that are new, by the numbers that stand for them."""
        if self.generation and numbers:
            self._revise()
            self.generation.enable_new(numbers)

    def follow_mapper(self, pid: int) -> None:
        """For a process that has a Go file with probes."""
        self._goroutines.prepare(pid)

    def _revise(self) -> None:
        """Puts in place the clauses that awaited the types of a library."""
        try:
            if change := self._compilation.revision():
                self._compilation.apply(change, self.install)
        except DtlError as error:
            self._context.warn(f"cannot set the probes of a library that has been loaded: {error}")

    def forget(self, pid: int, *, wait: bool = False) -> None:
        """Take down a process's probes; with `wait`, before returning."""
        self.roster.remove(pid)
        self.preparer.forget(pid)
        self.departed.add(pid)
        self._main_threads.forget(pid)
        self._goroutines.forget(pid)
        if self.generation:
            if self.budget:
                self.budget.forget(pid, self.generation.live)
            self.generation.forget(pid)
            if wait:
                self.generation.attachments.await_detached()
        if self._guard:
            self._guard.forget(pid)

    def tend(self, *, holding: bool) -> None:
        """The chores that are due every few milliseconds. A hold sees to an exec by itself."""
        if self.stacks:
            self.stacks.poll()
        if self._guard:
            self._guard.poll()
        if self.generation:
            if not holding:
                self.generation.late.poll()
            self._forks.poll(self.uprobes)
            if not self.budget:
                self._slowdown.poll(lambda: self.uprobes)
            for process in self._main_threads.poll():
                self.generation.attachments.reattach(process.pid)
                if process.exited:  # its pid may have been another's by then
                    self.forget(process.pid)
                if not holding:
                    self._context.warn(
                        f"a thread of pid {process.pid} other than the main one called exec, so "
                        "the new program's first calls were missed; -x follow catches those too"
                    )
        for pid in self.roster.poll():
            self._goroutines.forget(pid)
        self._around.watchpoints.poll(following=holding)
        self._sweeper.poll(self.maps)

    def free_probes(self, recorded: Collection[int]) -> None:
        """Those of processes that went a while ago, but for the ids that records may still have."""
        needed = {x for c in self._compilation.clauses for each in c.enablings for x in each.probes}
        needed.update(self.generation.live if self.generation else ())
        self.reader.forget_probes(self.departed.free(needed, recorded))

    def forget_modules(self) -> None:
        """After the session has freed some."""
        self._around.providers.forget()

    def stats(self) -> Stats:
        live = len(self.generation.live) if self.generation else 0
        walks = self.stacks.ends() if self.stacks else {}
        return Stats(live, self.reader.losses.totals(), self.departed.hits(), walks)

    def halt(self) -> None:
        """No probe fires from now on. It takes no lock, so a signal handler can call it."""
        self.control.stop()
        self._watches.detach()
        self._hold.detach()
        if self.generation:
            self.generation.attachments.detach()

    def settle(self) -> None:
        """Halt, and wait for the firings that were under way."""
        self.halt()
        self._ticker.schedule(())
        self._rounds.stop()
        self.control.quiesce()
        if self._guard:
            self._guard.report()
        if self.generation:
            self.generation.late.forget_all()

    def sweep_targets(self) -> None:
        """After each has been forgotten, and before they are let go."""
        if self._guard:
            self._guard.dismiss_all()

    def end_guard(self) -> None:
        """After `halt`, and before the targets are let go: take out copies of the breakpoints."""
        if self._guard:
            self._forks.close()
            if self.generation:
                self.generation.attachments.await_detached()
            self._guard.close()

    def run_end(self) -> None:
        if self.generation:
            self._rounds.finish(self.generation.attachments.rounds)
            self.generation.attachments.run_once(at_end=True)

    def close(self) -> None:
        self.halt()
        if self.budget:
            self.budget.close()
        self._ticker.schedule(())
        self._rounds.stop()
        self.end_guard()
        self._forks.close()
        self._main_threads.close()
        self._hold.close()
        self.preparer.close()
        self._watches.close()
        if self.files:
            self.files.close()
        if "stops" in vars(self):
            self.stops.close()
        if self.generation:
            self.generation.attachments.close()
        if self.stacks:
            self.stacks.close()
        if "reader" in vars(self):
            self.reader.close()
        self.control.close()
        self.maps.close()

    def _sees_only_todays_code(self, clauses: Sequence[Clause]) -> bool:
        """Whether stacks are only machine frames, at probes in code that the targets have now."""
        if self.editable or self._awaits_more(clauses):
            return False
        walking = [clause for clause in clauses if needs_of([clause]) & Needs.USER_STACK]
        probes = (probe for clause in walking for each in clause.enablings for probe in each.probes)
        is_native = not needs_of(walking) & Needs.RUNTIME_FRAMES
        return is_native and all(probe.scope.extent is Extent.PROCESS for probe in probes)

    def _awaits_more(self, clauses: Sequence[Clause]) -> bool:
        """Whether processes or libraries that come later get probes too."""
        is_open = self.options.zdefs or self.options.follow or self._processes.cgroups
        return bool(is_open or self._compilation.wanted_files(clauses))

    def _support(self, clauses: Sequence[Clause], generated: Generated) -> Library:
        editable = self._may_change
        matched = sum(len(each.probes) for clause in clauses for each in clause.enablings)
        awaits_more = self._awaits_more(clauses)
        can_grow = editable or awaits_more
        most_probes = MOST_PROBES if can_grow else min(matched + 3, MOST_PROBES)
        budgeted = (
            [self.budget.library(clauses, generated.library, most_probes)] if self.budget else []
        )
        return firing_library(
            generated.library.constants["memory_bytes"],
            self._generations,
            editable,
            self._around.counting,
            most_probes,
        ).join(self._goroutines.library(awaits_more), *budgeted)

    def _make_budget(self) -> Budget:
        from dtl.live.budget import Budget

        def attachments() -> Attachments | None:
            return self.generation.attachments if self.generation else None

        providers, has_exited = self._around.providers, self._main_threads.has_exited
        return Budget(self.maps, self.control, providers, attachments, has_exited)

    def _guard_uprobes(self, pid: int, points: Sequence[Uprobes]) -> None:
        if self.stacks:
            self.preparer.before_placing(self.stacks, pid, points)
        (self._copy_guard() if pid > 0 else self._file_watch()).admit(pid, points)

    def _copy_guard(self) -> CopyGuard:
        if self._guard is None:
            from dtl.live.copy_guard import CopyGuard

            self._guard = CopyGuard(self._context, self.maps, self._processes, self.stops)
        return self._guard

    def _file_watch(self) -> FileWatch:
        if self.files is None:
            from dtl.live.file_watch import FileWatch

            self.files = FileWatch(self, self._context, self._copy_guard())
        return self.files

    def _keep_cpu_time(self) -> None:
        from dtl.providers.kernel_builtins import VTIMESTAMP_HOOK

        if VTIMESTAMP_HOOK.entry not in self._watches:
            self.watch([VTIMESTAMP_HOOK])

    def _nested_drops(self) -> int:
        """The firings that the kernel skipped, and those that nesting.h refused."""
        missed = self.generation.attachments.missed() if self.generation else 0
        return self._missed + missed + self._around.watchpoints.missed + self._tally("nested_drops")

    def _tally(self, name: str) -> int:
        """A map that is one counter, and exists only if a provider has used it."""
        counter = self.maps.get(name)
        return int(struct.unpack_from("Q", counter.memory)[0]) if counter else 0

    def stack_drops(self) -> int:
        return sum(each.drops() for each in (self.stacks, self.kernel_stacks) if each)

    def stored_stacks(self) -> int:
        """The user's or the kernel's, whichever are more: each kind has `maxstacks` to itself."""
        return max(each.stored() if each else 0 for each in (self.stacks, self.kernel_stacks))

    @property
    def kernel_stacks(self) -> KernelStacks | None:
        """If a clause takes any."""
        return self._kernel_stacks if self.maps.get("kernel_stack_totals") else None

    def _user_stacks(self) -> StackStore:
        if self.stacks is None:
            from dtl.collect.stacks import StackStore

            context = self._context
            self.stacks = StackStore(self.maps, context.modules, self.options, context.warn)
        return self.stacks

    @cached_property
    def _kernel_stacks(self) -> KernelStacks:
        from dtl.collect.kernel_stacks import KernelStacks

        return KernelStacks(self.maps, self._context.modules, self._context.warn)
