"""What every output format is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from dtl.model.run import Run
from dtl.model.values import Event


class Writer(Protocol):
    """Turns events into bytes on a binary stream, which it neither opens nor closes.

    Faults, drops and notices also go to stderr, whatever the format, so a writer may skip them.
    """

    def write(self, event: Event) -> None: ...

    def flush(self) -> None:
        """Nothing more is waiting: let a reader see what there is."""

    def finish(self) -> None:
        """The trace has ended: write what remains, and flush."""


@runtime_checkable
class Described(Protocol):
    """An output that has a place for what was traced. It is told before it is finished."""

    def describe(self, run: Run) -> None: ...


@runtime_checkable
class TakesJsonLines(Protocol):
    """A writer to which records can go as ready lines, and not as events."""

    def write_lines(self, lines: Iterable[str]) -> None: ...
