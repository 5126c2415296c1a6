"""The thread that is the tracer. The kernel takes ptrace requests from that one thread alone.

When it ends, by `close` or with dtl, the kernel lets go of every tracee without stopping it.
"""

from __future__ import annotations

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

from dtl.base.libc import LIBC, tgkill
from dtl.process import ptrace
from dtl.process.ptrace import Report

# Sent to the tracer's thread to end its wait for tracees, when there is a job for it.
_KNOCK = signal.SIGRTMAX - 3
_KNOCK_SECONDS = 0.002


class Closed(Exception):
    """The tracer was closed in the middle of a job."""


@cache
def _let_knocks_interrupt() -> None:
    """Python sets handlers in the main thread only, so a harmless C function is the handler."""
    LIBC.signal(_KNOCK, ctypes.cast(LIBC.getpid, ctypes.c_void_p))
    LIBC.siginterrupt(_KNOCK, 1)


class Tracer:
    """Runs jobs for other threads, and between them attends to the tracees that are running."""

    def __init__(self) -> None:
        _let_knocks_interrupt()
        self._on_report: Callable[[Report], None] | None = None
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._closing = False
        self._waiting = False  # in the kernel's wait, or about to be
        self._thread = threading.Thread(target=self._serve, name="dtl tracer", daemon=True)
        self._thread.start()
        self.tid = self._thread.native_id or 0

    def run(self, job: Callable[[], object]) -> None:
        """Does the job on the tracer's thread, and raises what it raises."""
        if threading.current_thread() is self._thread:
            job()
            return
        done = threading.Event()
        failures: list[Exception] = []

        def attempt() -> None:
            try:
                job()
            except Exception as failure:
                failures.append(failure)
            done.set()

        self._jobs.put(attempt)
        while self._thread.is_alive() and not done.is_set():
            self._knock()
            done.wait(_KNOCK_SECONDS)
        if failures:
            raise failures[0]

    def attend(self, on_report: Callable[[Report], None]) -> None:
        """For jobs: from now on every report goes to this function."""
        self._on_report = on_report

    def wait(self, tid: int) -> Report:
        """For jobs: the next report of one tracee."""
        while not self._closing:
            if report := self._next_report(tid):
                return report
        raise Closed

    def close(self) -> None:
        self._closing = True
        self._jobs.put(lambda: None)
        while self._thread.is_alive():
            self._knock()
            self._thread.join(_KNOCK_SECONDS)
        # Python's thread ends a moment before the kernel's, which is what lets the tracees go.
        while os.path.exists(f"/proc/self/task/{self.tid}"):
            time.sleep(_KNOCK_SECONDS / 10)

    def _knock(self) -> None:
        """A signal that comes just before the wait is lost, so callers repeat it."""
        if self._waiting:
            with suppress(ProcessLookupError):  # the thread has just ended
                tgkill(os.getpid(), self.tid, _KNOCK)

    def _next_report(self, tid: int | None = None) -> Report | None:
        self._waiting = True
        try:
            return ptrace.next_report(tid)
        finally:
            self._waiting = False

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {_KNOCK})
        while not self._closing:
            if not self._jobs.empty() or not self._on_report:
                self._jobs.get()()
                continue
            try:
                report = self._next_report()
            except ChildProcessError:  # there is no tracee
                self._jobs.get()()
                continue
            if report:
                with suppress(ProcessLookupError, ChildProcessError):  # killed while it was stopped
                    self._on_report(report)
