"""`dtl top`: the hottest functions and their callers, redrawn every second."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from prompt_toolkit.application import Application
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import FormattedTextControl, Layout, Window

from dtl.base.errors import UsageError
from dtl.commands.arguments import Arguments
from dtl.commands.messages import say
from dtl.commands.signals import stop_on_signals
from dtl.commands.targets import duration, names_targets, take_targets
from dtl.config.options import Options
from dtl.model.values import Aggregation, Record
from dtl.output import colour
from dtl.output.profile import one_line
from dtl.output.progress import working
from dtl.process.names import process_label
from dtl.session import Session
from dtl.tools.hottest import Cost, Hottest

_RATE = 499
_SCRIPT = f"""
profile-{_RATE} /targeted/ {{ @samples[stack(), jstack()] = count(); }}
tick-1s, END {{ printa("%@.0d", @samples); trunc(@samples); }}
"""
_KEYS = "q leave | up, down choose | s sort | space pause"
_CALLER_DEPTH = 4
_CALLER_ROWS = 6
_PLAIN_ROWS = 15
_KEPT_MESSAGES = 20
_HEADING = f"{'OWN':>7} {'TOTAL':>7}  FUNCTION"


def _summary(hottest: Hottest, title: str) -> str:
    return f"{title} | {hottest.samples:,} samples in the last {hottest.seconds} s"


def _cost_line(cost: Cost, whole: int) -> str:
    return f"{cost.own / whole:7.1%} {cost.total / whole:7.1%}  {cost.function}"


def _caller_lines(hottest: Hottest, cost: Cost, most: int) -> Iterator[str]:
    for chain, count in hottest.callers(cost.function, _CALLER_DEPTH)[:most]:
        # A module is named only where it changes.
        pairs = zip((cost.function, *chain), chain, strict=False)
        names = [caller.removeprefix(callee.partition("`")[0] + "`") for callee, caller in pairs]
        yield f"{'':7} {count / cost.total:7.1%}    < {' < '.join(names) or '(no caller)'}"


def _intervals(session: Session, tell: Callable[[object], None]) -> Iterator[Aggregation]:
    for event in session:
        if isinstance(event, Record):
            values = (value for item in event.items for value in item.values)
            yield from (value for value in values if isinstance(value, Aggregation))
        elif not isinstance(event, Aggregation):
            tell(event)


def _print_each_second(session: Session, title: str) -> None:
    """For a pipe or a file: each function with its commonest callers."""
    hottest = Hottest()
    for interval in _intervals(session, say):
        hottest.add(interval)
        lines = [_summary(hottest, title), _HEADING]
        for cost in hottest.costs(by_total=False)[:_PLAIN_ROWS]:
            lines.append(_cost_line(cost, hottest.samples))
            lines += _caller_lines(hottest, cost, 2 if cost.own else 0)
        print("\n".join(lines), end="\n\n", flush=True)


class _Screen:
    def __init__(self, title: str, messages: deque[str]) -> None:
        self._title, self._messages = title, messages
        self._hottest = Hottest()
        self._lock = threading.Lock()
        self._chosen = ""  # a function, so that the choice stays with it as the order changes
        self._by_total = self._paused = False
        self._failure: Exception | None = None
        window = Window(FormattedTextControl(self._text), always_hide_cursor=True)
        self._app: Application[None] = Application(
            Layout(window), key_bindings=self._bindings(), full_screen=True
        )

    def run(self, session: Session) -> None:
        reader = threading.Thread(target=self._read, args=(session,), daemon=True)
        self._app.run(pre_run=reader.start, handle_sigint=False)
        session.stop()
        reader.join()
        if self._failure:
            raise self._failure

    def _read(self, session: Session) -> None:
        try:
            for interval in _intervals(session, lambda event: self._messages.append(str(event))):
                with self._lock:
                    if not self._paused:
                        self._hottest.add(interval)
                self._app.invalidate()
        except Exception as error:  # for the main thread to raise
            self._failure = error
        with suppress(RuntimeError):  # the user has left already
            if loop := self._app.loop:
                loop.call_soon_threadsafe(lambda: self._app.is_done or self._app.exit())

    def _position(self, costs: list[Cost]) -> int:
        return next((n for n, cost in enumerate(costs) if cost.function == self._chosen), 0)

    def _text(self) -> StyleAndTextTuples:
        rows, columns = self._app.output.get_size()
        with self._lock:
            lines = list(self._lines(max(rows - _CALLER_ROWS - 4, 1)))
        last = one_line(self._messages[-1]) if self._messages else ""
        lines += [("", "")] * (rows - 1 - len(lines))
        lines.append(("reverse", " | ".join(filter(None, (_KEYS, last)))))
        return [(style, f"{text[:columns]:{columns}}\n") for style, text in lines]

    def _lines(self, room: int) -> Iterator[tuple[str, str]]:
        hottest, order = self._hottest, "total" if self._by_total else "own"
        paused = " | PAUSED" * self._paused
        yield "reverse", f"{_summary(hottest, self._title)} | by {order} time{paused}"
        yield "bold", _HEADING
        if not (costs := hottest.costs(self._by_total)):
            yield "", "  No samples yet. For where idle threads wait, see dtl stacks or dtl wall."
            return
        chosen = costs[position := self._position(costs)]
        first = max(0, position - room + 1)
        for cost in costs[first : first + room]:
            yield "reverse" * (cost is chosen), _cost_line(cost, hottest.samples)
        yield "bold", f"{'':7} {'SHARE':>7}  CALLERS OF {chosen.function}"
        yield from (("", line) for line in _caller_lines(hottest, chosen, _CALLER_ROWS))

    def _bindings(self) -> KeyBindings:
        bindings = KeyBindings()
        for key in ("q", "c-c", "c-d", "escape"):
            bindings.add(key)(lambda event: event.app.exit())
        for key, step in (("up", -1), ("down", 1), ("pageup", -10), ("pagedown", 10)):
            bindings.add(key)(self._mover(step))
        bindings.add("s")(lambda _: setattr(self, "_by_total", not self._by_total))
        bindings.add(" ")(lambda _: setattr(self, "_paused", not self._paused))
        return bindings

    def _mover(self, step: int) -> Callable[[object], None]:
        def move(_: object) -> None:
            with self._lock:
                if costs := self._hottest.costs(self._by_total):
                    position = max(0, min(self._position(costs) + step, len(costs) - 1))
                    self._chosen = costs[position].function

        return move


def run(arguments: Arguments) -> int:
    if arguments.operands or not names_targets(arguments):
        raise UsageError("top takes a target and nothing more, as in 'dtl top -p PID'")
    on_screen = os.isatty(0) and colour.is_terminal(sys.stdout)
    messages: deque[str] = deque(maxlen=_KEPT_MESSAGES)
    options = arguments.options(Options(quiet=True))
    warn = messages.append if on_screen else say
    session = Session(_SCRIPT, options=options, duration=duration(arguments), warn=warn)
    try:
        with closing(session):
            take_targets(session, arguments)
            with working("starting to sample"):
                session.start()
            stop_on_signals(session)
            title = ", ".join(map(process_label, session.targets[:3])) or "waiting"
            session.resume()
            if on_screen:
                _Screen(one_line(title), messages).run(session)
            else:
                _print_each_second(session, one_line(title))
    finally:
        for message in messages:
            say(message)
    return 0
