"""Ctrl-C during a slow command.

The terminal stays raw, so that no signal reaches dtl's helpers or a change that is half made. The
command runs in a thread, which Ctrl-C abandons. That thread then ends at its next `checkpoint`: an
exception at any other place could lose counts, or leave a helper's reply to be read as the next.
"""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from prompt_toolkit.application import get_app_session
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.keys import Keys

_T = TypeVar("_T")


class Interrupted(BaseException):
    """No handler for errors may take it for one."""


class Worker(threading.Thread, Generic[_T]):
    def __init__(self, work: Callable[[], _T], done: int) -> None:
        super().__init__(daemon=True)
        self._work, self._done = work, done
        self.abandoned = self.shielded = False
        self.results: list[_T] = []
        self.failure: BaseException | None = None

    def run(self) -> None:
        try:
            self.results.append(self._work())
        except BaseException as error:  # for the thread that waits, if it still does
            self.failure = error
        finally:
            os.close(self._done)


def checkpoint() -> None:
    thread = threading.current_thread()
    if isinstance(thread, Worker) and thread.abandoned and not thread.shielded:
        raise Interrupted


def is_in_command() -> bool:
    """Whether the prompt is waiting for this thread."""
    thread = threading.current_thread()
    return not thread.abandoned if isinstance(thread, Worker) else thread is threading.main_thread()


@contextmanager
def shielded() -> Iterator[None]:
    """What is inside runs to its end, even if the command has been abandoned."""
    if not isinstance(thread := threading.current_thread(), Worker):
        yield
        return
    thread.shielded = True
    try:
        yield
    finally:
        thread.shielded = False
    checkpoint()


def was_pressed(until: int | None = None) -> bool:
    """Whether Ctrl-C comes before that descriptor is readable, or with none has come already.

    Other keys are kept for the prompt.
    """
    terminal = get_app_session().input
    watched = [terminal.fileno(), *([] if until is None else [until])]
    timeout = 0 if until is None else None
    while not terminal.closed and select.select(watched, [], [], timeout)[0] == watched[:1]:
        keys = terminal.read_keys()
        pressed = next((n for n, key in enumerate(keys, 1) if key.key is Keys.ControlC), 0)
        store_typeahead(terminal, keys[pressed:])
        if pressed:
            return True
    return False


def interruptibly(work: Callable[[], _T]) -> _T:
    """For work that changes nothing."""
    if isinstance(threading.current_thread(), Worker):
        return work()
    waiting, done = os.pipe()
    worker = Worker(work, done)
    worker.start()
    try:
        worker.abandoned = was_pressed(waiting)
    finally:
        os.close(waiting)
    if worker.abandoned:
        raise Interrupted
    worker.join()
    if worker.failure:
        raise worker.failure
    return worker.results[0]
