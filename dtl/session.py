"""The Python API. The command line and the REPL are both its clients.

Two locks: `_probing` guards the clauses, the providers and the attachments, and `_reading` guards
the results. A held target waits only for the first, so a slow reader never holds it up. Whoever
needs both takes `_reading` first.
"""

from __future__ import annotations

import select
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self

from dtl.binary.modules import Modules
from dtl.check.namespace import Namespace
from dtl.check.program import check, parse
from dtl.check.tree import Clause
from dtl.codegen.generate import Generated, generate
from dtl.codegen.records import BUSY_RING_BYTES
from dtl.errors import DtlError, Warn
from dtl.kernel.requirements import require_tracing
from dtl.linkage import Library
from dtl.options import Options
from dtl.providers.base import Argument, Context, Probe
from dtl.providers.registry import Providers, is_per_process
from dtl.runtime.consumer import Consumer
from dtl.runtime.probes import ProbeIds
from dtl.runtime.results import Results
from dtl.runtime.targets import Targets
from dtl.runtime.tracing import FIXED_OPTIONS, Hits, Tracing
from dtl.runtime.world import LiveWorld
from dtl.scripts import OneScript, Script, Setting, as_options, as_scripts
from dtl.values import Aggregation, Event, Notice

if TYPE_CHECKING:
    from dtl.output.writer import Writer

_LONGEST_WAIT = 0.05  # seconds; a stop() or a walk that needs Python is noticed within this


class Change(NamedTuple):
    """Clauses that have been checked, and are not live yet."""

    clauses: tuple[Clause, ...]
    replacing: frozenset[int]
    namespace: Namespace
    options: Options
    edition: int  # of the session, when they were checked

    @property
    def probe_count(self) -> int:
        return _probe_count(self.clauses)


class Stats(NamedTuple):
    probes: int  # that are live
    drops: Mapping[str, int]  # by Drop.kind
    by_probe: Mapping[Probe, Hits]  # with the option `stats`, or in an editable session
    walks: Mapping[str, int]  # with the option `stats`: stack walks, by how they ended

    @property
    def hits(self) -> int:
        return sum(hits.total for hits in self.by_probe.values())


class Session:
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
        pid: int | Sequence[int] = (),
        command: str | Sequence[str] | None = None,
        args: Sequence[object] = (),
        options: Options | Mapping[str, Setting] = Options(),  # noqa: B008
        editable: bool = False,
        warn: Warn | None = None,
    ) -> None:
        self._args = [str(each) for each in args]
        self._wanted = ([pid] if isinstance(pid, int) else list(pid), command)
        self._notices: deque[Event] = deque()
        self._warned: set[str] = set()
        self._show = warn or (lambda message: self._notices.append(Notice(message)))
        self._probing, self._reading = threading.RLock(), threading.RLock()
        self.namespace = Namespace()
        self.clauses: tuple[Clause, ...] = ()
        self.finished = False
        self.exit_status: int | None = None  # what the script gave to exit()
        scripts = as_scripts(script)
        sources, fields = [each.source for each in scripts], [each.last_field for each in scripts]
        self._scripts, self.options = parse(sources, self._args, as_options(options), None, fields)
        if editable and not self.options.bufsize:
            self.options = self.options._replace(bufsize=BUSY_RING_BYTES)
        self._editable = editable
        self._checked = False
        self._edition = 0
        self._stopping = False
        self._tracing: Tracing | None = None
        self._results: Results | None = None
        self._cleanup = ExitStack()
        modules = Modules(self.options, self._warn)
        self._cleanup.callback(modules.close)
        self._targets = Targets(self._warn)
        self._processes = self._targets.processes
        self.context = Context(
            self.options, modules, self._processes.pids, self._warn, self._hint, editable
        )
        self._providers = Providers(self.context)
        self._ids = ProbeIds(self._providers)
        self._world = LiveWorld(self._providers, self._targets.first)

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

    # Targets

    @property
    def targets(self) -> list[int]:
        """The pids of the traced processes that are still running."""
        return self._processes.pids()

    def attach(self, pid: int) -> None:
        self._targets.attach(pid)
        self._retarget()

    def run(
        self, command: str | Sequence[str], *, streams: tuple[int, int, int] | None = None
    ) -> int:
        """Start a command, which waits for `resume` with its libraries loaded. Gives its pid.

        With `streams` for its standard descriptors, it is also cut off from the terminal.
        """
        pid = self._targets.launch(command, streams)
        self._retarget()
        return pid

    def resume(self) -> None:
        self._processes.release()

    def detach(self) -> None:
        """Let go of every target, and kill those that were started. Clauses and values stay."""
        with self._probing:
            for pid in self.targets:
                self._forget(pid)
        self._targets.close()

    def kill_commands(self) -> None:
        """Kill the commands that were started, and wait for nothing. For a process that quits."""
        self._targets.kill_launched()

    # Tracing

    def check(self) -> tuple[Clause, ...]:
        """Check the scripts against the targets. It loads nothing into the kernel."""
        (pids, command), self._wanted = self._wanted, ([], None)
        for pid in pids:
            self.attach(pid)
        if command is not None:
            self.run(command)
        with self._probing:
            if not self._checked:
                self.clauses = check(self._scripts, self.namespace, self._world, self.options)
                self._checked = True
            return self.clauses

    def matches(self) -> list[int]:
        """How many probes each of the scripts matched."""
        clauses = iter(self.check())
        return [_probe_count(islice(clauses, len(each.clauses))) for each in self._scripts]

    def c_source(self) -> str:
        """The C that the clauses compile to."""
        return self._generate(self.check(), self.namespace, self.options).library.units[0].text

    def start(self, *, writer: Writer | None = None, record: BinaryIO | None = None) -> None:
        """Make the probes live and run BEGIN. A command still waits for `resume`.

        With a `writer`, records and aggregations go to it and are not yielded. With `record`,
        they are stored there unnamed.
        """
        require_tracing()
        self.check()
        self._tracing = tracing = Tracing(self._providers, self._ids, self.namespace)
        self._cleanup.callback(tracing.close)
        self._hold_if_asked()
        with self._reading, self._probing:
            self._install(self.clauses, self.namespace, self.options)
            self._results = Results(self.options, self.context, writer, record)
            self._cleanup.callback(self._results.close)
            if not self._editable:
                self._targets.require_running()
            if not self._stopping:
                tracing.control.start()

    def poll(self, timeout: float = _LONGEST_WAIT) -> list[Event]:
        """The events that have come, after waiting up to `timeout` seconds for some."""
        tracing, results = self._running()
        if self.finished:
            return self._take_notices()
        if not (self._is_over(tracing) or tracing.reader.pending):
            seconds = min(timeout, _LONGEST_WAIT, self.options.switchrate / 1e9)
            waiter = select.poll()
            for descriptor in (*tracing.descriptors(), self._processes.fileno()):
                waiter.register(descriptor, select.POLLIN)
            waiter.poll(1000 * seconds)
        with self._probing:
            over = self._is_over(tracing)
            self._notice_exits()
            if over:
                tracing.settle()
            else:
                tracing.tend()
        with self._reading:
            reader = tracing.reader
            events = results.feed(reader.read())
            if over and not reader.pending and not self.finished:
                self.finished = True
                events += results.feed(reader.stop())
                tracing.run_end()
                events += results.feed(reader.finish())
                events += results.finish()
            elif self._editable and tracing.control.exited and self.exit_status is None:
                events += results.feed(reader.take_exit())
            elif results.checkpoint_is_due():
                events += results.feed(reader.sync())
            self.exit_status = reader.exit_status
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
        if self._tracing and self._results:
            self._tracing.halt()

    def close(self) -> None:
        """Release everything, without running END."""
        self.stop()
        self._targets.close()
        with self._reading, self._probing:
            self.finished = True
            self._tracing = None
            self._cleanup.close()

    # Results

    def aggregations(self) -> dict[str, Aggregation]:
        """Every aggregation as it stands, by its name with the @."""
        with self._reading:
            return self._synchronized().aggregations()

    def clear(self, name: str) -> None:
        """Zero an aggregation's values, as clear() does."""
        with self._reading:
            self._synchronized().clear(name)

    def stats(self) -> Stats:
        tracing, _ = self._running()
        with self._probing:
            by_probe = tracing.hits()
            live = len(tracing.generation.live) if tracing.generation else 0
            walks = tracing.stacks.ends() if tracing.stacks else {}
        return Stats(live, tracing.reader.losses.totals(), by_probe, walks)

    # Looking around

    def probes(self, pattern: str | None = None) -> list[tuple[int, Probe]]:
        """The probes, each with its id, that a description matches; or all that need no target."""
        with self._probing:
            if pattern is None:
                return self._ids.listing()
            options = self.options._replace(zdefs=True, argref=True, cpp=False)
            change = self._prepare(Script(pattern, "<pattern>"), (), options)
            return self.probes_of(change.clauses)

    def probes_of(self, clauses: Sequence[Clause]) -> list[tuple[int, Probe]]:
        matched = (p for clause in clauses for each in clause.enablings for p in each.probes)
        return [(self._ids.id(probe), probe) for probe in dict.fromkeys(matched)]

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        """The types of a probe's `args[]`."""
        with self._probing:
            return self._world.arguments(probe)

    # Editing

    def prepare(self, script: str | Script, *, replacing: Collection[int] = ()) -> Change:
        """Check more D, to take the place of the clauses with these ids. It changes nothing."""
        with self._probing:
            return self._prepare(as_scripts(script)[0], replacing, self.options)

    def apply(self, change: Change) -> tuple[Clause, ...]:
        """Make a change live. The other clauses run on, and neither lose nor repeat a hit."""
        with self._reading, self._probing:
            if change.edition != self._edition:
                raise DtlError("the clauses have changed since this was checked; prepare it again")
            clauses = list(self.clauses)
            old = [n for n, clause in enumerate(clauses) if clause.id in change.replacing]
            place = old[0] if old else len(clauses)
            kept = [clause for clause in clauses if clause.id not in change.replacing]
            self._edit((*kept[:place], *change.clauses, *kept[place:]), change)
        self._hold_if_asked()
        return change.clauses

    def remove(self, ids: Collection[int]) -> None:
        with self._reading, self._probing:
            self._edit(tuple(clause for clause in self.clauses if clause.id not in ids))

    def forget(self, name: str) -> None:
        """Discard an aggregation that no clause uses, so that its name can take other keys."""
        with self._reading, self._probing:
            self._synchronized().forget(name)
            self.namespace.aggregations.pop(name.removeprefix("@"), None)
            self._edition += 1

    def set_option(self, name: str, value: str | None = None) -> None:
        """Change an option that applies to later clauses, or to how results are shown."""
        with self._reading, self._probing:
            self._take_options(self.options.set(name, value))
        self._hold_if_asked()

    def _prepare(self, script: Script, replacing: Collection[int], options: Options) -> Change:
        draft = self.namespace.draft()
        parsed = parse([script.source], self._args, options, draft, script.last_field)
        clauses = check(parsed.scripts, draft, self._world, parsed.options)
        return Change(clauses, frozenset(replacing), draft, parsed.options, self._edition)

    def _edit(self, clauses: Sequence[Clause], change: Change | None = None) -> None:
        if not self._editable:
            raise DtlError("the clauses can be changed only in a session with editable=True")
        tracing, _ = self._running()
        saved, options = self.namespace.draft(), self.options
        try:
            if change:
                self._take_options(change.options)
                self.namespace.adopt(change.namespace)
            self._install(clauses, self.namespace, self.options)
        except BaseException:
            self.namespace.adopt(saved)
            self._take_options(options)
            raise
        self._edition += 1
        self.exit_status = None
        tracing.control.start()

    def _take_options(self, options: Options) -> None:
        if self._results:
            for name in FIXED_OPTIONS:
                if getattr(options, name) != getattr(self.options, name):
                    raise DtlError(f"'{name}' is fixed once tracing starts; give it with -x")
            self._results.set_options(options)
        self.options = options

    def _install(self, clauses: Sequence[Clause], namespace: Namespace, options: Options) -> None:
        assert self._tracing
        if self._editable or self._targets.holding:
            clauses = [self._rematched(clause) for clause in clauses]
        self._tracing.install(clauses, self._generate(clauses, namespace, options))
        self.clauses = tuple(clauses)

    def _rematched(self, clause: Clause) -> Clause:
        enablings = tuple(
            each._replace(probes=tuple(self._providers.rematch(each.description, each.probes)))
            for each in clause.enablings
        )
        return clause._replace(enablings=enablings)

    def _generate(
        self, clauses: Sequence[Clause], namespace: Namespace, options: Options
    ) -> Generated:
        generated = generate(clauses, namespace, options)
        present = Library(constants=self._world.constants())
        return generated._replace(library=generated.library.join(present))

    def _retarget(self) -> None:
        if self._results:
            with self._reading, self._probing:
                self._edit(self.clauses)
            self._hold_if_asked()

    def _hold_if_asked(self) -> None:
        """-Z holds a target only for the sake of descriptions that a new library could match."""
        if self._targets.holding or not self._tracing or not self.targets:
            return
        descriptions = [each.description for c in self.clauses for each in c.enablings]
        awaits_code = self.options.zdefs and any(map(is_per_process, descriptions))
        if self.options.follow or awaits_code:
            hook = self._targets.hold(self._catch_up, follow=self.options.follow)
            with self._probing:
                self._tracing.watch([hook])

    def _catch_up(self, pid: int, _: object) -> None:
        with self._probing:
            if self._tracing and not self._stopping:
                self._tracing.follow(pid)

    def _notice_exits(self) -> None:
        for target in self._processes.collect():
            self._forget(target.pid)
            if message := self._targets.obituary(target, self.options.quiet):
                self._notices.append(Notice(message))

    def _forget(self, pid: int) -> None:
        if self._tracing:
            self._tracing.forget(pid)

    def _is_over(self, tracing: Tracing) -> bool:
        if not self._editable and (
            tracing.reader.exit_status is not None or self._targets.all_gone()
        ):
            self._stopping = True
        return self._stopping

    def _running(self) -> tuple[Tracing, Results]:
        if not (self._tracing and self._results):
            raise DtlError("the session is not running; use it in a `with` statement")
        return self._tracing, self._results

    def _synchronized(self) -> Consumer:
        """The results, brought up to date. The events met on the way wait for `poll`."""
        if self._results and self.finished:
            return self._results.consumer
        tracing, results = self._running()
        self._notices += results.feed(tracing.reader.sync())
        return results.consumer

    def _take_notices(self) -> list[Event]:
        return [self._notices.popleft() for _ in range(len(self._notices))]

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._show(message)

    def _hint(self, message: str) -> None:
        if not self.options.quiet:
            self._warn(message)


def _probe_count(clauses: Iterable[Clause]) -> int:
    return sum(len(each.probes) for clause in clauses for each in clause.enablings)
