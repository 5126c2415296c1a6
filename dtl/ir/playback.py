"""An action's second half: what dtl does with its values once they are back from the kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from dtl.abi.layout import Action, Kind
from dtl.base.tuples import NamedTuple
from dtl.config.options import Options
from dtl.model.values import Aggregation, Value, decode, encode
from dtl.output.printf import Printer
from dtl.output.text_values import safe, trace_text

Command = Iterable[tuple[bytes, bool]]
"""A shell command in pieces, each with whether the shell may read it as code."""


class Totals(Protocol):
    """An aggregation, as it stood when the action ran."""

    normal: int  # its values print divided by this

    def clear(self) -> None: ...

    def truncate(self, count: int, /) -> None: ...


class Stage(Protocol):
    """What an action can act on. A replayed recording leaves files and the shell alone."""

    options: Options
    terminal: bool

    def show(self, group: Sequence[Any]) -> tuple[Aggregation, ...]:
        """The Totals side by side and sorted. They then do not print again at the end."""

    def address(self, group: Sequence[Any], letter: str, key: int) -> Any:
        """What an integer key of these Totals is called under %a or %A."""

    def run(self, command: Command) -> bytes:
        """Gives the command's output, unless that went straight to dtl's own."""

    def divert(self, path: bytes) -> None:
        """Sends later text to a file; or, with an empty path, where it went at first."""

    def truncate(self) -> None:
        """Empties the file that the text goes to."""


class Occurrence(NamedTuple):
    """One action of one record."""

    action: Action
    fields: Sequence[Any]  # as they were recorded, with stacks and addresses named
    values: tuple[Any, ...]  # as the API gives them
    totals: Sequence[Totals]  # one for each of the action's aggregations


def silent(action: Action, first: int, options: Options, terminal: bool) -> Printer:
    return lambda row: b""


def _value_printer(action: Action, first: int, options: Options, terminal: bool) -> Printer:
    (field,) = action.fields
    if field.kind is Kind.TYPED:
        return lambda row: (safe if terminal else bytes)(encode(row[first].text))
    return lambda row: trace_text(row[first], field, options, terminal)


def public_values(action: Action, fields: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        decode(value) if kind is Kind.STRING else value.value if kind is Kind.TYPED else value
        for (kind, *_), value in zip(action.fields, fields, strict=True)
    )


class Playback(NamedTuple):
    printer: Callable[[Action, int, Options, bool], Printer] = silent
    """Makes the function from a record's row to the action's text, given the index in the row of
    its first field, and whether the text is for a terminal."""

    values: Callable[[Action, Sequence[Any]], tuple[Any, ...]] = public_values

    perform: Callable[[Stage, Occurrence], tuple[tuple[Value, ...], bytes]] | None = None
    """In place of the printer, for an action that does more than print its own values. It gives
    the values and the text, or raises DtlError for a notice."""

    command: Callable[[Action, Sequence[Any]], Command] | None = None
    """What it runs on the traced machine. That happens while recording, and not in the report."""


ONE_VALUE = Playback(_value_printer)
"""For an action that records one value, which prints as its type says."""
