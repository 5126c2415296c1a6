"""The terminal above the prompt. Any thread may post to it."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from prompt_toolkit.application import Application

from dtl.base.errors import DtlError
from dtl.lang.diagnostics import CompileError
from dtl.model.values import printable
from dtl.output import colour, progress
from dtl.output.colour import Style
from dtl.repl import interrupts

BURST = 400  # lines that may arrive at once
RATE = 50  # lines a second, after that
_BACKLOG = 5000  # texts kept while a view has the screen
_LINE = 200  # characters that count as one line, however few newlines there are
_REFRESH = 0.05
_WIDEST = 48  # of a column; a longer cell pushes the rest of its row aside


class Throttle:
    """Lets through what a person can follow, and counts the rest."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._credit = float(BURST)
        self._credited_at = self._reported_at = clock()
        self._withheld = 0

    def admits(self, text: str, *, room: bool = True) -> bool:
        """A long text is admitted whole or not at all."""
        now = self._clock()
        self._credit = min(BURST, self._credit + (now - self._credited_at) * RATE)
        self._credited_at = now
        if self._credit < 1 or not room:
            self._withheld += 1
            return False
        lines = max(1, text.count("\n"), len(text) // _LINE)
        self._credit = max(-RATE, self._credit - lines)
        return True

    def report(self, *, final: bool = False) -> int:
        """How many texts were withheld since the last report; one report a second at most."""
        if not self._withheld or (self._clock() - self._reported_at < 1 and not final):
            return 0
        withheld, self._withheld, self._reported_at = self._withheld, 0, self._clock()
        return withheld


class Console:
    def __init__(self) -> None:
        self.coloured = colour.wanted(sys.stdout)
        self._lock = threading.Lock()
        self._waiting: list[str] = []
        self._throttles: defaultdict[str, Throttle] = defaultdict(Throttle)

    def paint(self, text: str, style: Style | None) -> str:
        """The text, made harmless and then coloured."""
        return colour.paint(printable(text), style, self.coloured) if style else printable(text)

    def post(self, text: str, style: Style | None = None) -> None:
        """Queue a line that must not be missed."""
        with self._lock:
            self._waiting.append(self.paint(text.removesuffix("\n"), style) + "\n")

    def offer(self, kind: str, text: str, style: Style | None = None) -> None:
        """Queue traced output, unless there is a flood of its kind."""
        with self._lock:
            if self._throttles[kind].admits(text, room=len(self._waiting) < _BACKLOG):
                self._waiting.append(self.paint(text, style))

    def say(self, text: str, style: Style | None = None, *, first: bool = False) -> None:
        """Write a line at once, after what is queued unless `first`. Not while a prompt is up."""
        interrupts.checkpoint()
        if not first:
            self.flush()
        self._write(self.paint(text, style) + "\n")

    def show(self, painted: str) -> None:
        interrupts.checkpoint()
        self.flush()
        self._write(painted + "\n")

    def report(self, error: DtlError) -> None:
        text = printable(str(error) if isinstance(error, CompileError) else f"error: {error}")
        self.show(colour.paint_error(text, self.coloured))

    def table(self, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        widths = [
            min(max(map(len, column)), _WIDEST) for column in zip(heading, *rows, strict=True)
        ]
        first, *others = (
            "  ".join(map(str.ljust, row, widths)).rstrip() for row in (heading, *rows)
        )
        self.show("\n".join([self.paint(first, "strong"), *map(printable, others)]))

    def flush(self, *, final: bool = True) -> None:
        self._write(self._take(final))

    async def relay(self, app: Application[str]) -> None:
        """Move what is queued to above the prompt, for as long as that is up.

        Unlike prompt_toolkit's own way, this leaves the terminal raw, so that a key pressed
        meanwhile is neither echoed nor turned into a signal.
        """
        while True:
            await asyncio.sleep(_REFRESH)
            if app.renderer.waiting_for_cpr:
                await app.renderer.wait_for_cpr_responses()
            if not app.is_done and (text := self._take(final=False)):
                app.renderer.erase()
                self._write(text)
                app.renderer.request_absolute_cursor_position()
                app.renderer.render(app, app.layout)

    def _take(self, final: bool) -> str:
        with self._lock:
            text, self._waiting = "".join(self._waiting), []
            withheld = sum(each.report(final=final) for each in self._throttles.values())
        if text and not text.removesuffix(colour.RESET).endswith("\n"):
            text += "\n"
        if withheld:
            notice = f"[output throttled: {withheld:,} not shown; aggregations miss nothing]"
            text += self.paint(notice, "warning") + "\n"
        return text

    def _write(self, text: str) -> None:
        with progress.paused():
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
