"""What the signals that ask dtl to end do, before the probes are live and after."""

from __future__ import annotations

import os
import signal
from typing import TYPE_CHECKING, NoReturn

from dtl.process.spawn import inheritance

if TYPE_CHECKING:
    from dtl.session import Session


class Interrupted(KeyboardInterrupt):
    """A signal came while there was no trace to end in order."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def status_for(number: int) -> int:
    """The exit status that a shell reports for a death by this signal."""
    return 128 + number


def raise_on_signals() -> None:
    """The first signal unwinds the stack, so that all is released. The second quits."""

    def interrupt(number: int, _: object) -> NoReturn:
        for each in _endings():
            signal.signal(each, lambda again, _: os._exit(status_for(again)))
        raise Interrupted(number)

    for number in _endings():
        signal.signal(number, interrupt)


def stop_on_signals(session: Session) -> None:
    """The first signal ends the trace in order. The second quits, even in mid-write."""

    def quit_now(number: int, _: object) -> None:
        session.kill_commands()
        os._exit(status_for(number))

    def stop(*_: object) -> None:
        for number in _endings():
            signal.signal(number, quit_now)
        session.stop()

    for number in _endings():
        signal.signal(number, stop)


def _endings() -> list[signal.Signals]:
    """SIGHUP stays ignored under nohup. The first call notes what a command is to inherit."""
    hangup = [] if signal.SIGHUP in inheritance().ignored else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]
