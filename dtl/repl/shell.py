"""One REPL session: the prompt, the running trace, and the changes that go between them."""

from __future__ import annotations

import codecs
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from prompt_toolkit.application import Application, get_app, get_app_or_none
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples

from dtl.base.errors import DtlError
from dtl.builtins.registry import BUILTINS
from dtl.config.scripts import Script
from dtl.lang.diagnostics import CompileError
from dtl.model.run import Run
from dtl.model.values import Aggregation, Drop, Event, Fault, Record
from dtl.output import colour, progress
from dtl.output.profile import one_line
from dtl.output.text import aggregation_text
from dtl.repl import cursor, interrupts, prompt
from dtl.repl.catalog import Catalog
from dtl.repl.completion import Suggester, Usage
from dtl.repl.console import Console
from dtl.repl.status import Status, describe_target, plural
from dtl.repl.worksheet import SheetClause, Worksheet
from dtl.session import Change, Session

MANY_PROBES = 10_000
_MENU_ROWS = 8
_HALTED = "exit() has stopped the probes, until a clause changes"
# In a flood of events, reading pauses while a command runs; it may be the one to end the flood.
_FLOOD = 500  # events from one poll
_COMMAND_SLICE = 1.0  # seconds


class Shell:
    def __init__(self, session: Session, commands: Mapping[str, Usage]) -> None:
        self.session = session
        self.console = Console()
        self.worksheet = Worksheet(session)
        self.catalog = Catalog(session, self.worksheet)
        self.status = Status(session)
        self.draft = Document()  # what the next prompt starts with
        self.editing: SheetClause | None = None  # what the next clause replaces
        self.quitting = False
        self._started = time.time_ns()
        self._held = self._held_for_a_clause = self._is_waiting = False
        self._editor = prompt.editor(Suggester(self.catalog, commands), self.toolbar)
        self._pump = threading.Thread(target=self._pass_events, daemon=True)
        self._idle = threading.Event()
        self._failure: Exception | None = None

    # The trace

    def start(self) -> None:
        self.session.set_option("empty")  # an input may be no more than a pragma
        with progress.working("starting"):
            self.session.start()
        self._pump.start()
        self.catalog.preload()

    def finish(self) -> None:
        """Stop the probes, and show what END and the aggregations have to say."""
        self.quitting = True
        self.session.stop()
        with progress.working("reading the last records"):
            self._pump.join()
        self.console.flush()
        if self._failure:
            raise self._failure

    def _pass_events(self) -> None:
        halted = False
        try:
            while not self.session.finished:
                events = self.session.poll()
                for event in events:
                    self._show(event)
                if len(events) > _FLOOD and not self.quitting:
                    self._idle.wait(_COMMAND_SLICE)
                if not halted and self.session.exit_status is not None:
                    self.console.post(_HALTED, "hint")
                halted = self.session.exit_status is not None
                self._notice_run()
                self.status.update()
                if self._idle.is_set() and not colour.is_terminal(sys.stdout):
                    self.console.flush(final=False)  # a dumb terminal's prompt has no relay
        except Exception as error:  # for `finish` to raise in the main thread
            self._failure = error
        self.quit()

    def _show(self, event: Event) -> None:
        if isinstance(event, Record) and event.probe.name in ("BEGIN", "END"):
            self.console.post(event.line)
        elif isinstance(event, Record):
            values = (value for item in event.items for value in item.values)
            is_report = any(isinstance(value, Aggregation) for value in values)
            self.console.offer("report" if is_report else "record", event.line)
        elif isinstance(event, Aggregation):
            self.console.post(self.aggregation_text(event))
        elif isinstance(event, Fault | Drop):
            self.console.offer(type(event).__name__, f"{event}\n", "error")
        else:
            self.console.post(str(event), "warning")

    def aggregation_text(self, aggregation: Aggregation) -> str:
        rows = aggregation_text(aggregation, self.session.options, True).rstrip("\n")
        return f"{aggregation.name}:\n{rows or '  no data yet'}"

    def run(self) -> Run:
        """The session so far, for a page that is written from it."""
        return Run(
            (("the REPL's clauses", self.worksheet.script()),),
            targets=tuple(map(describe_target, self.session.targets)),
            host=os.uname().nodename,
            started=self._started,
            nanoseconds=time.time_ns() - self._started,
        )

    # Targets

    def attach(self, take: Callable[[], None]) -> None:
        """Says what `take` has added to the session."""
        before = self.describe_targets()
        with progress.working("attaching"):
            take()
        self.catalog.preload()
        added = [each for each in self.describe_targets() if each not in before]
        self.console.say(f"attached to {', '.join(added)}" if added else "that is a target already")

    def describe_targets(self) -> list[str]:
        cgroups = [f"cgroup {one_line(path)}" for path in self.session.cgroups]
        return cgroups or list(map(describe_target, self.session.targets))

    def wait_for(self, program: str) -> None:
        self.session.wait_for(program)
        self._is_waiting = True
        self.console.say(f"waiting for {self.session.waiting or program}; :detach gives up")

    def _notice_run(self) -> None:
        """With a clause in place the session lets the program go by itself."""
        if self._is_waiting and not self.session.waiting:
            self._is_waiting = False
            self._held = self._held_for_a_clause = not self.session.clauses
            self.catalog.preload()
            until = "; it is held until the first clause is live, or :continue" * self._held
            for target in self.describe_targets():
                self.console.post(f"caught {target}{until}")

    def launch(self, command: str, *, hold: bool = False) -> None:
        reading, writing = os.pipe()
        threading.Thread(target=self._pass_output, args=(reading,), daemon=True).start()
        with open(os.devnull, "rb") as nothing, open(writing, "wb"), progress.working("starting"):
            pid = self.session.run(command, streams=(nothing.fileno(), writing, writing))
        self.catalog.preload()
        self._held, self._held_for_a_clause = True, not hold
        if hold or not self.worksheet.entries:
            until = ":continue" if hold else "the first clause is live, or :continue"
            self.console.say(f"started {describe_target(pid)}; it is held until {until}")
        else:
            self.console.say(f"started {describe_target(pid)}")
            self.resume()

    def _pass_output(self, descriptor: int) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        with open(descriptor, "rb", buffering=0) as pipe:
            while data := pipe.read(1 << 16):
                for line in decoder.decode(data).splitlines(keepends=True):
                    self.console.offer("command", line)

    def resume(self) -> None:
        if not self._held:
            raise DtlError("no command is being held")
        self._held = self._held_for_a_clause = False
        self.session.resume()

    def detach(self) -> None:
        if not (targets := self.session.waiting or ", ".join(self.describe_targets())):
            raise DtlError("there is no target")
        self._is_waiting = False
        self.session.detach()
        self._held = self._held_for_a_clause = False
        self.console.say(f"detached from {targets}")

    # Clauses

    def add(self, script: Script) -> None:
        """Make D text live, unless the user thinks better of it."""
        change = self._checked(script)
        if change is None:
            return
        sites = plural(change.probe_count, "probe")
        if change.probe_count > MANY_PROBES and not self.ask(f"This matches {sites}. Enable them?"):
            return
        with progress.working(f"compiling, and enabling {sites}"):
            entries = self.worksheet.apply(change, script.text, self.editing)
        # Stopping halfway could lose the other clauses' hits, so Ctrl-C undoes it afterwards.
        if entries and not self.editing and interrupts.was_pressed():
            with progress.working("detaching probes"):
                self.worksheet.drop(entries)
            raise interrupts.Interrupted
        if entries:
            numbers = ", ".join(str(entry.number) for entry in entries)
            self.console.say(f"[{numbers}] live, matched {sites}", "code", first=True)
        if entries and self._held_for_a_clause:
            self.resume()

    def _checked(self, script: Script) -> Change | None:
        try:
            with progress.working("matching probes"):
                replacing = [self.editing.id] if self.editing else []
                prepare = partial(self.session.prepare, script, replacing=replacing)
                return interrupts.interruptibly(prepare)
        except CompileError as error:
            if not (names := self.worksheet.conflicts(error)):
                raise
            self.console.report(error)
        users = [e for e in self.worksheet.entries if any(map(e.mentions, names))]
        others = ", ".join(f"[{entry.number}]" for entry in users if entry != self.editing)
        if not self.ask(f"Reset {' and '.join(names)}{others and f', and drop {others}'}?"):
            return None
        self.worksheet.drop(users)
        for name in names:
            self.session.forget(name)
        return self._checked(script)

    # The terminal

    def read(self) -> str:
        """The next input. Ctrl-C raises KeyboardInterrupt, and the session's end EOFError."""
        self.status.invalidate()
        self.console.flush(final=False)
        draft, self.draft = self.draft, Document()
        rows = self._editor.output.get_size().rows
        self._editor.reserve_space_for_menu = min(_MENU_ROWS, rows // 2)
        with self._waiting_for_keys():
            return self._editor.prompt(default=draft, pre_run=self._relay, handle_sigint=False)

    def ask(self, question: str) -> bool:
        try:
            session = prompt.question(question, self.toolbar)
            with self._waiting_for_keys():
                answer = session.prompt(pre_run=self._relay, handle_sigint=False)
        except (KeyboardInterrupt, EOFError):
            return False
        return answer.strip().lower() in ("y", "yes")

    def view(self, app: Application[None], task: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Give the whole screen to an application. Output waits until it is left."""
        if not colour.is_terminal(sys.stdout):
            raise DtlError("this terminal cannot show a live view; use :print")

        def start() -> None:
            app.create_background_task(task())

        with self._waiting_for_keys():
            app.run(pre_run=start, handle_sigint=False)

    @contextmanager
    def _waiting_for_keys(self) -> Iterator[None]:
        self._idle.set()
        try:
            yield
        finally:
            self._idle.clear()

    def _relay(self) -> None:
        app = get_app()
        app.create_background_task(self.console.relay(app))

    def quit(self) -> None:
        """Any thread or signal handler may call it."""
        self.quitting = True
        if (app := get_app_or_none()) and app.loop:
            app.loop.call_soon_threadsafe(lambda: app.is_done or app.exit(exception=EOFError))

    def toolbar(self) -> StyleAndTextTuples:
        call = cursor.locate(self._editor.default_buffer.document.text_before_cursor).call
        notes = [
            "held" if self._held else "",
            f"editing [{self.editing.number}]" if self.editing else "",
            BUILTINS[call].signature if call in BUILTINS else "",
            *(f"{task}..." for task in self.status.tasks[-1:]),
        ]
        return [*self.status.fragments, *(("bold", f" | {note}") for note in notes if note)]
