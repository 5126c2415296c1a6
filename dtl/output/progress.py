"""A line on the terminal that says what dtl is busy with, once that has taken a second."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from dtl.model.values import printable
from dtl.output import colour

_PATIENCE = 1.0
_REDRAW = 0.1
_ERASE = "\r\x1b[K"


class _Spinner:
    """Shows the innermost of the tasks under way. The lock guards the terminal's last line."""

    def __init__(self) -> None:
        self.tasks: dict[threading.Event, str] = {}  # each by the event that says it is done
        self.lock = threading.RLock()
        self._drawn_on: TextIO | None = None

    def erase(self) -> None:
        with self.lock, suppress(OSError):
            stream, self._drawn_on = self._drawn_on, None
            if stream:
                os.write(stream.fileno(), _ERASE.encode())

    def spin(self, stream: TextIO, done: threading.Event) -> None:
        started = time.monotonic()
        done.wait(_PATIENCE)
        for glyph in itertools.cycle("|/-\\"):
            with self.lock, suppress(OSError):
                if done.is_set():
                    return
                line = f"{glyph} {[*self.tasks.values()][-1]} ({time.monotonic() - started:.0f} s)"
                width = (os.get_terminal_size(stream.fileno()).columns or 80) - 1
                line = colour.paint(printable(line)[:width], "faint", colour.wanted(stream))
                os.write(stream.fileno(), f"{_ERASE}{line}\r".encode())
                self._drawn_on = stream
            done.wait(_REDRAW)


_spinner = _Spinner()


@contextmanager
def working(task: str) -> Iterator[None]:
    """Name the work done inside, on stderr if that is a terminal. Uses may nest."""
    done = threading.Event()
    with _spinner.lock:
        _spinner.tasks[done] = task
        if len(_spinner.tasks) == 1 and colour.is_terminal(sys.stderr):
            threading.Thread(target=_spinner.spin, args=(sys.stderr, done), daemon=True).start()
    try:
        yield
    finally:
        with _spinner.lock:
            done.set()
            _spinner.tasks.pop(done, None)
            _spinner.erase()


def abandon() -> None:
    """Stop showing the work that is under way. It goes on, with nobody waiting for it."""
    with _spinner.lock:
        while _spinner.tasks:
            _spinner.tasks.popitem()[0].set()
        _spinner.erase()


@contextmanager
def paused() -> Iterator[None]:
    """Take the progress line away while something else is written to the terminal."""
    with _spinner.lock:
        _spinner.erase()
        yield
