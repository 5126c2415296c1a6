"""The Python API. The command line and the REPL are both its clients.

Two locks: `_probing` guards the clauses, the providers and the attachments, and `_reading` guards
the results. A held target waits only for the first, so a slow reader never holds it up. Whoever
needs both takes `_reading` first.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from dtl.base.errors import DtlError, Warn
from dtl.binary.modules import Modules
from dtl.codegen.generate import Generated
from dtl.codegen.records import busy_ring_bytes
from dtl.collect.delivery import Outlet, Results
from dtl.compile.compilation import Change as Change
from dtl.compile.compilation import Compilation, parse_scripts
from dtl.config.options import Options
from dtl.config.scripts import OneScript, Script, Setting, as_options, as_scripts
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Clause
from dtl.kernel.compiler import compile_ahead
from dtl.kernel.requirements import require_tracing
from dtl.live.choosing import Choosing
from dtl.live.deadline import Deadline
from dtl.live.features import kernel_has
from dtl.live.follower import Follower
from dtl.live.readout import Readout
from dtl.live.real_inodes import real_inode
from dtl.live.stats import Stats as Stats
from dtl.live.targets import Targets
from dtl.live.tracing import Tracing
from dtl.model.values import Aggregation, Event, Notice
from dtl.providers.base import Argument, Context, Probe
from dtl.results.consumer import Consumer

if TYPE_CHECKING:
    from dtl.model.threads import Dump

_LONGEST_WAIT = 0.05  # seconds; a stop() from another thread is noticed within this


class Session(Choosing):
    """A D script and the processes that it traces.

    Entering it starts the trace, iterating yields events until the trace ends, and leaving it
    releases everything and kills a command that it started. Warnings arrive as Notice events,
    unless `warn` takes them. An `editable` session outlives its targets, and its clauses can be
    changed while it runs.
    """

    def __init__(
        self,
        script: OneScript | Sequence[OneScript] = (),
        *,
        pid: int | str | Sequence[int | str] = (),
        command: str | Sequence[str] | None = None,
        wait: str | os.PathLike[str] | None = None,
        cgroup: str | os.PathLike[str] | None = None,
        unit: str | None = None,
        container: str | None = None,
        args: Sequence[object] = (),
        options: Options | Mapping[str, Setting] = Options(),  # noqa: B008
        duration: float | None = None,
        editable: bool = False,
        warn: Warn | None = None,
    ) -> None:
        arguments = [str(each) for each in args]
        parsed = parse_scripts(as_scripts(script), arguments, as_options(options))
        options = parsed.options
        if editable and not options.bufsize:
            options = options._replace(bufsize=busy_ring_bytes())
        self._wanted = [
            *((self.attach, each) for each in ([pid] if isinstance(pid, int | str) else pid)),
            (self.attach_cgroup, cgroup),
            (self.attach_unit, unit),
            (self.attach_container, container),
            (self.run, command),
            (self.wait_for, wait),
        ]
        self._deadline = Deadline(duration, self.stop)
        self._notices: deque[Event] = deque()
        self._warned: set[str] = set()
        self._show = warn or (lambda message: self._notices.append(Notice(message)))
        self._probing, self._reading = threading.RLock(), threading.RLock()
        self._started = self._stopping = self._closed = False
        self._follower: Follower | None = None
        self._outlet: Outlet | None = None
        self._live: Readout | None = None  # an editable session has none until its first clause
        self._cleanup = ExitStack()
        modules = Modules(options, self._warn)
        modules.real_inode = real_inode
        self._cleanup.callback(modules.close)
        self._targets = Targets(self._warn)
        self._targets.processes.for_probes = editable or bool(parsed.scripts)
        pids, reach = self._targets.processes.pids, self._targets.reach
        self.context = Context(
            options, modules, pids, self._warn, self._hint, editable, reach, has=kernel_has
        )
        self._compilation = Compilation(parsed, arguments, self.context, self._targets.first)
        self.exit_status: int | None = None  # what the script gave to exit()

    def __enter__(self) -> Self:
        try:
            self.start()
            self.resume()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        while not self.finished:
            yield from self.poll()

    @property
    def options(self) -> Options:
        """With what the scripts' pragmas set."""
        return self._compilation.options

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return self._compilation.clauses

    @property
    def namespace(self) -> Namespace:
        return self._compilation.namespace

    @property
    def finished(self) -> bool:
        return self._closed or (self._live.finished if self._live else self._stopping)

    # Targets

    def wait_for(self, program: str | os.PathLike[str]) -> None:
        """Make the next run of a program a target. It returns once none can be missed."""
        require_tracing()
        self._targets.wait_for(os.fspath(program), compiles=self.context.editable)
        if self._started:
            self._targets.await_run_elsewhere(lambda: self._stopping, self._begin_caught)

    def await_run(self) -> None:
        """Before `check`: block until that run has begun. It then waits for `resume`."""
        program = self.waiting
        self._deadline.start()
        self._targets.await_run(lambda: self._stopping, self._deadline.cancel)
        if self._stopping:
            raise DtlError(f"{program} was not run before the duration was over")

    def resume(self) -> None:
        self._deadline.start()
        if not self.waiting:
            self._targets.processes.release()

    def start_clock(self) -> None:
        """Let the duration run, as `resume` does, with a command still waiting."""
        self._deadline.start()

    def detach(self) -> None:
        """Let go of every target, and kill those that were started. Clauses and values stay."""
        self._targets.stop_waiting()
        was_confined = bool(self.cgroups)
        with self._probing:
            for pid in self.targets if self._live else ():
                self._running().tracing.forget(pid, wait=True)
        if self._live and not self._closed:
            self._live.tracing.sweep_targets()
        self._targets.close()
        if was_confined and not self._closed:
            self._retarget()

    # Tracing

    def check(self) -> tuple[Clause, ...]:
        """Check the scripts against the targets. It loads nothing into the kernel."""
        self._take_wanted()
        with self._probing:
            try:
                clauses = self._compilation.check()
            except DtlError:
                self._targets.require_running(same_program=True)  # else that is the cause
                raise
            if self._targets.are_several:
                self._compilation.warn_of_several_targets()
            return clauses

    def start(self, outlet: Outlet | None = None) -> None:
        """Make the probes live and run BEGIN. A command still waits for `resume`.

        With an `outlet`, records and aggregations go to what it opens, and are not yielded.
        """
        require_tracing()
        self._outlet = outlet
        self._take_wanted()
        if self.waiting:
            self._started = True
            self._targets.await_run_elsewhere(lambda: self._stopping, self._begin_caught)
        else:
            self._begin()

    def _begin_caught(self) -> None:
        """An editable session that has no clause yet leaves the program to `resume`."""
        self._retarget() if self._live else self._begin()
        if self.clauses or not self.context.editable:
            self._deadline.cancel()
            self._deadline.start()
            self._targets.processes.release()

    def _begin(self) -> None:
        if not (self.check() or self.context.editable or self.options.zdefs):
            raise DtlError("no probes matched: the script has no clause")
        self._started = True
        if self.clauses or not self.context.editable:
            with self._reading, self._probing:
                self._compilation.install(self._install)
            self._hold_if_asked()

    def poll(self, timeout: float = _LONGEST_WAIT) -> list[Event]:
        """The events that have come, after waiting up to `timeout` seconds for some."""
        if self.finished:
            return self._take_notices()
        self._targets.check()
        if self._follower:
            self._follower.check()
        seconds = min(timeout, _LONGEST_WAIT, self.options.switchrate / 1e9)
        if self._started and not self._live:
            time.sleep(seconds)
            self._notice_exits()
            return self._take_notices()
        live = self._running()
        if not self._is_over(live):
            live.wait(seconds, self._targets.processes.fileno())
        with self._probing:
            over = self._is_over(live)
            self._notice_exits()
            live.tracing.settle() if over else live.tracing.tend(holding=self._targets.holding)
        with self._reading:
            events = live.read_last() if over else live.read()
            self.exit_status = live.exit_status
            if not over:
                live.reclaimer.poll(self._probing)
        return [*self._take_notices(), *events]

    def wait(self, timeout: float | None = None) -> int | None:
        """Pass over the events until the trace ends, or stop it after `timeout` seconds."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self.finished:
            if deadline is not None and time.monotonic() > deadline:
                self.stop()
            self.poll()
        return self.exit_status

    def stop(self) -> None:
        """Stop the probes at once. END and the aggregations then come as the last events.

        Any thread or signal handler may call it.
        """
        self._stopping = True
        if self._live and not self._closed:
            self._live.tracing.halt()

    def close(self) -> None:
        """Release everything, without running END."""
        self._deadline.cancel()
        self.stop()
        self._targets.kill_launched()
        self._targets.stop_waiting()
        if self._follower:
            self._follower.close()
        if self._live and not self._closed:
            with self._probing:  # a held target may have been getting new probes
                self._live.tracing.halt()
            self._live.tracing.end_guard()
        self._targets.close()
        with self._reading, self._probing:
            self._closed = True
            self._cleanup.close()

    # Results

    def aggregations(self) -> dict[str, Aggregation]:
        """Every aggregation as it stands, by its name with the @."""
        with self._reading:
            consumer = self._consumer()
            return consumer.aggregations() if consumer else {}

    def clear(self, name: str) -> None:
        """Zero an aggregation's values, as clear() does."""
        with self._reading:
            if consumer := self._consumer():
                consumer.clear(name)

    def stats(self) -> Stats:
        with self._probing:
            return self._running().stats() if self._live else Stats(0, {}, {}, {})

    # Looking around

    def threads(self) -> Dump:
        """What every thread of the targets is doing now. The session need not have started."""
        from dtl.live.dump import take_dump

        self.check()
        with self._reading:
            return take_dump(self.context, self.options, self.targets)

    def matches(self) -> list[int]:
        """How many probes each of the scripts matched."""
        return self._compilation.matches()

    def c_source(self) -> str:
        """The C that the checked clauses compile to."""
        return self._compilation.generate().library.units[0].text

    def probes(self, pattern: str | None = None) -> list[tuple[int, Probe]]:
        """The probes, each with its id, that a description matches; or all that need no target."""
        with self._probing:
            if pattern is None:
                return self._compilation.ids.listing()
            options = self.options._replace(zdefs=True, argref=True, cpp=False)
            change = self._compilation.prepare(Script(pattern, "<pattern>"), (), options)
            return self.probes_of(change.clauses)

    def probes_of(self, clauses: Sequence[Clause]) -> list[tuple[int, Probe]]:
        with self._probing:
            return self._compilation.probes_of(clauses)

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        """The types of a probe's `args[]`."""
        with self._probing:
            return self._compilation.world.arguments(probe)

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        """What a probe offers as `locals->name`."""
        with self._probing:
            return dict(self._compilation.world.values(probe))

    # Editing

    def prepare(self, script: str | Script, *, replacing: Collection[int] = ()) -> Change:
        """Check more D, to take the place of the clauses with these ids. It changes nothing."""
        with self._probing:
            return self._compilation.prepare(as_scripts(script)[0], replacing, self.options)

    def apply(self, change: Change) -> tuple[Clause, ...]:
        """Make a change live. The other clauses run on, and neither lose nor repeat a hit."""
        if not (self.context.editable and self._started):
            raise DtlError("the clauses can change only in a running session with editable=True")
        with self._reading, self._probing:
            self._check_options(change.options)
            self._compilation.apply(change, self._install)
        self._hold_if_asked()
        return change.clauses

    def remove(self, ids: Collection[int]) -> None:
        self.apply(self._compilation.removal(ids))

    def forget(self, name: str) -> None:
        """Discard an aggregation that no clause uses, so that its name can take other keys."""
        with self._reading, self._probing:
            if consumer := self._consumer():
                consumer.forget(name)
            self._compilation.forget(name)

    def set_option(self, name: str, value: str | None = None) -> None:
        """Change an option that applies to later clauses, or to how results are shown."""
        with self._reading, self._probing:
            self._check_options(options := self.options.set(name, value))
            self._compilation.options = options
            if self._live:
                self._live.results.set_options(options)
        self._hold_if_asked()

    def _check_options(self, options: Options) -> None:
        for name in ("debugdir", *(Tracing.FIXED_OPTIONS if self._live else ())):
            if getattr(options, name) != getattr(self.options, name):
                raise DtlError(f"'{name}' is fixed once tracing starts; give it with -x")

    def _install(self, clauses: Sequence[Clause], generated: Generated) -> None:
        if self._live:
            self._live.tracing.install(clauses, generated)
            self._live.results.set_options(self.options)
            self._live.rearm()
        elif clauses or not self.context.editable:
            compile_ahead(generated.library.units)  # while the targets' tables are built
            with ExitStack() as opened:
                tracing = Tracing(self._compilation, self._targets.processes)
                opened.callback(tracing.close)
                tracing.install(clauses, generated)
                results = Results(self.options, self.context, self._outlet)
                opened.callback(results.close)
                self._follower = Follower(
                    tracing, self._compilation, self._targets, self._probing, lambda: self._stopping
                )
                self._live = Readout(tracing, results, self.context.modules)
                self._cleanup.push(opened.pop_all())
        if not self.context.editable:
            self._targets.require_running()
        self.exit_status = None
        if self._live and not self._stopping:
            self._live.tracing.start()

    def _retarget(self) -> None:
        if self._live:
            self.remove(())

    def _hold_if_asked(self) -> None:
        if self._follower:
            self._follower.refresh()

    def _notice_exits(self) -> None:
        for target in self._targets.processes.collect():
            if self._live:
                self._live.tracing.forget(target.pid)
                if self._targets.processes.has(target.pid):  # it has come back to its cgroup
                    self._live.tracing.follow([target.pid])
            if message := self._targets.exit_notice(target, self.options.quiet):
                self._notices.append(Notice(message))

    def _is_over(self, live: Readout) -> bool:
        if not self.context.editable and (live.exit_status is not None or self._targets.all_gone()):
            self._stopping = True
        return self._stopping

    def _running(self) -> Readout:
        if self._closed or not self._live:
            raise DtlError("the session is not running; use it in a `with` statement")
        return self._live

    def _consumer(self) -> Consumer | None:
        """With every aggregation up to date. The events met on the way wait for `poll`."""
        if self._started and not self._live:
            return None
        live = self._live if self._live and self._live.finished else self._running()
        consumer, events = live.synchronize()
        self._notices += events
        return consumer

    def _take_notices(self) -> list[Event]:
        return [self._notices.popleft() for _ in range(len(self._notices))]

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._show(message)

    def _hint(self, message: str) -> None:
        if not self.options.quiet:
            self._warn(message)
