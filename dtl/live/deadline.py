"""Ends a trace after its duration."""

from __future__ import annotations

import threading
from collections.abc import Callable

from dtl.base.errors import DtlError


class Deadline:
    """It has a thread of its own, so the probes stop on time even while the output is blocked."""

    def __init__(self, seconds: float | None, stop: Callable[[], None]) -> None:
        if seconds is not None and not seconds > 0:
            raise DtlError(f"the duration must be a positive number of seconds, not {seconds}")
        self.seconds = seconds
        self._stop = stop
        self._timer: threading.Timer | None = None

    def start(self) -> None:
        """It does nothing while the time is running."""
        if self.seconds and not self._timer:
            self._timer = threading.Timer(min(self.seconds, threading.TIMEOUT_MAX), self._stop)
            self._timer.daemon = True
            self._timer.start()

    def cancel(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
            timer.join()
