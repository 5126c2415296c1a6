"""Raw events to the events that people read. It never touches the kernel, so it replays too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from dtl.abi.layout import STACKS, SYMBOLS, Action, Kind, Shape
from dtl.base.errors import DtlError
from dtl.config.options import IGNORED, Options
from dtl.model.values import Aggregation, Event, Item, Notice, ProbeName, Record, Value, decode
from dtl.output.printf import Printer
from dtl.output.text import Margin, TextWriter
from dtl.output.text_values import safe
from dtl.results import shell
from dtl.results.events import (
    CLAUSE,
    CPU,
    PROBE,
    THREAD,
    VALUES,
    Batch,
    Delta,
    RawEvent,
    RawRow,
    Stopped,
)
from dtl.results.naming import Namer, Names
from dtl.results.rendering import ACTIVE, action_printer, command_pieces, printa_text, shown_bytes
from dtl.results.totals import Totals, snapshot

OUTPUT_OPTIONS = (
    "aggskipzero",
    "aggsortkey",
    "aggsortkeypos",
    "aggsortpos",
    "aggsortrev",
    "flowindent",
    "quiet",
    "rawbytes",
    "stackindent",
    "switchrate",
)
"""What setopt() can change. The other options are built into the programs."""

_ORIGIN = itemgetter(CPU, PROBE)


class _Step(NamedTuple):
    action: Action
    first: int  # the index in the row of its first field
    printer: Printer
    unnamed: tuple[int, ...]  # the indices of its stacks and addresses


class Consumer:
    """With `text`, records are written there, and not yielded: that is many times faster.

    Only a `live` consumer runs system() and freopen().
    """

    def __init__(
        self,
        options: Options,
        names: Names,
        *,
        terminal: bool = False,
        live: bool = False,
        text: TextWriter | None = None,
    ) -> None:
        self._options = options
        self._namer = Namer(names)
        self._terminal = text.terminal if text else terminal
        self._live = live
        self._text = text
        self._margin = Margin()
        self._clauses: dict[int, tuple[_Step, ...]] = {}
        self._totals: dict[Shape, Totals] = {}

    @property
    def options(self) -> Options:
        """As setopt() has left them."""
        return self._options

    @options.setter
    def options(self, options: Options) -> None:
        self._options = options
        self._clauses.clear()
        if self._text:
            self._text.options = options

    def feed(self, events: Iterable[RawEvent]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, Batch):
                yield from self._batch(event)
            elif isinstance(event, Delta):
                self._totals_of(event.shape).receive(event)
            elif not isinstance(event, Stopped):
                yield event

    def aggregations(self) -> dict[str, Aggregation]:
        """All that has been fed, by name."""
        return {t.shape.name: snapshot([t], self._options)[0] for t in self._current()}

    def clear(self, name: str) -> None:
        for totals in self._current():
            if totals.shape.name == name:
                totals.clear()

    def forget(self, name: str) -> None:
        self._totals = {shape: t for shape, t in self._totals.items() if shape.name != name}

    def absorb(self, other: Consumer) -> list[str]:
        """Adds another's aggregations, as not yet printed. Gives the names whose shapes clash."""
        names = {shape.name for shape in self._totals}
        clashes = [s.name for s in other._totals if s not in self._totals and s.name in names]
        for totals in other._current():
            self._totals_of(totals.shape).absorb(totals)
        return clashes

    def finish(self) -> Iterator[Aggregation]:
        """The aggregations that the script never printed."""
        waiting = [totals for totals in self._totals.values() if not totals.printed]
        for totals in reversed(waiting) if self._options.aggsortrev else waiting:
            totals.advance(self._namer)
            (aggregation,) = snapshot([totals], self._options)
            if aggregation.rows:
                yield aggregation

    def _current(self) -> Iterable[Totals]:
        for totals in self._totals.values():
            totals.advance(self._namer)
        return self._totals.values()

    def _totals_of(self, shape: Shape) -> Totals:
        if shape not in self._totals:
            self._totals[shape] = Totals(shape)
        return self._totals[shape]

    def _batch(self, batch: Batch) -> Iterator[Event]:
        if self._text and (lines := self._plain_lines(batch)) is not None:
            self._text.write_bytes(b"".join(lines))
            return
        for row in batch.rows:
            yield from self._record(batch, row)

    def _plain_lines(self, batch: Batch) -> list[bytes] | None:
        """The fast lane, for a batch that only prints."""
        printers = {}
        for id in set(map(itemgetter(CLAUSE), batch.rows)):
            steps = self._clause(batch, id)
            if not steps or any(s.action.conditional or s.action.name in ACTIVE for s in steps):
                return None
            printers[id] = _joined([self._naming(s) if s.unnamed else s.printer for s in steps])
        if self._options.quiet and not self._options.flowindent:
            return [printers[row[CLAUSE]](row) for row in batch.rows]
        rows, probes, end = batch.rows, batch.probes, self._line_end(True)
        if self._options.flowindent:
            margins = [self._before(row, probes[row[PROBE]]) for row in rows]
        else:
            first = self._before(rows[0], probes[rows[0][PROBE]])  # it may bring the heading
            origins = list(map(_ORIGIN, rows))
            columns = {
                (cpu, id): self._margin.columns(cpu, id, probes[id], self._terminal)
                for cpu, id in set(origins)
            }
            margins = [first, *map(columns.__getitem__, origins[1:])]
        pairs = zip(margins, rows, strict=True)
        return [margin + printers[row[CLAUSE]](row) + end for margin, row in pairs]

    def _naming(self, step: _Step) -> Printer:
        """For raw rows of one batch, which keeps its values alive. Most share a few stacks."""
        known: dict[tuple[int, ...], bytes] = {}
        fields = slice(step.first, step.first + len(step.action.fields))

        def printer(row: RawRow) -> bytes:
            key = tuple(map(id, row[fields]))
            if key not in known:
                known[key] = step.printer(self._named(step, row))
            return known[key]

        return printer

    def _named(self, step: _Step, raw: RawRow) -> RawRow:
        row = list(raw)
        for index in step.unnamed:
            row[index] = self._namer.name(row[index])
        return row

    def _clause(self, batch: Batch, id: int) -> tuple[_Step, ...]:
        if id not in self._clauses:
            self._clauses[id] = _compile(batch.clauses[id], self._options, self._terminal)
        return self._clauses[id]

    def _before(self, row: RawRow, probe: ProbeName) -> bytes:
        if self._options.flowindent:
            place = (row[CPU], row[PROBE], probe, self._terminal)
            return self._margin.flow(*place, row[THREAD], row[CLAUSE])
        if self._options.quiet:
            return b""
        return self._margin.columns(row[CPU], row[PROBE], probe, self._terminal)

    def _line_end(self, has_text: bool) -> bytes:
        options = self._options
        return b"" if options.quiet and (has_text or not options.flowindent) else b"\n"

    def _record(self, batch: Batch, row: RawRow) -> Iterator[Event]:
        count, probe = len(batch.clauses[row[CLAUSE]]), batch.probes[row[PROBE]]
        line: list[bytes] = []
        emit: Callable[[bytes], None] = self._text.write_bytes if self._text else line.append
        emit(self._before(row, probe))
        items, notices = [], []
        for index in range(count):
            # Looked up each time, since setopt() changes how the later actions print.
            action, first, printer, unnamed = step = self._clause(batch, row[CLAUSE])[index]
            if action.conditional and not row[first - len(action.aggregations) - 1]:
                continue
            row = self._named(step, row) if unnamed else row
            values = _public(action, row[first : first + len(action.fields)])
            try:
                values, text = (
                    self._act(step, row, values)
                    if action.name in ACTIVE
                    else (values, printer(row))
                )
            except DtlError as error:
                notices.append(Notice(str(error)))
                continue
            emit(text)
            if not self._text:
                items.append(Item(action.name, values, decode(text)))
        emit(self._line_end(count > 0))
        if not self._text:
            yield Record(row[CPU], row[PROBE], probe, tuple(items), decode(b"".join(line)))
        yield from notices

    def _act(
        self, step: _Step, row: RawRow, values: tuple[Any, ...]
    ) -> tuple[tuple[Value, ...], bytes]:
        """Carries out an action, and gives its values and its text."""
        action, first, printer, _ = step
        if action.aggregations:
            group = [self._totals_of(shape) for shape in action.aggregations]
            for totals, epoch in zip(group, row[first - len(group) : first], strict=True):
                totals.advance(self._namer, epoch)
            if action.name == "printa":
                return self._printa(action, group)
            _change(action.name, group[0], *values)
            return (group[0].shape.name, *values), b""
        if action.name == "setopt":
            self._setopt(*values)
        elif action.name == "system" and self._live:
            return values, self._system(command_pieces(action, row[first:]))
        elif action.name == "freopen" and self._live:
            self._freopen(printer(row))
        elif action.name == "ftruncate" and self._live and self._text:
            self._text.truncate()
        return values, b""

    def _printa(self, action: Action, group: Sequence[Totals]) -> tuple[tuple[Value, ...], bytes]:
        def address(letter: str, key: int) -> Any:
            known = (totals.addresses[letter].get(key % (1 << 64)) for totals in group)
            return self._namer.name(next(filter(None, known), key))

        aggregations = snapshot(group, self._options)
        for totals in group:
            totals.printed = totals.printed or bool(aggregations[0].rows)
        return aggregations, printa_text(
            action, aggregations, address, self._options, self._terminal
        )

    def _setopt(self, name: str, value: str | None = None) -> None:
        try:
            changed = self._options.set(name, value)
        except DtlError as error:
            raise DtlError(f"setopt() error: {error}") from None
        if name not in OUTPUT_OPTIONS and name not in IGNORED:
            raise DtlError(f"setopt() error: option '{name}' cannot change while tracing")
        self.options = changed

    def _system(self, pieces: Iterable[tuple[bytes, bool]]) -> bytes:
        command = shell.command_line(pieces)
        if self._text is None:
            output = shell.capture(command)
            return safe(output) if self._terminal else output
        self._text.flush()
        shell.run(command, self._text.diverted)
        return b""

    def _freopen(self, path: bytes) -> None:
        if self._text is None:
            raise DtlError("freopen() has no effect here: it moves only the text format's output")
        self._text.flush()
        try:
            self._text.divert(b"" if path == b"." else path)
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise DtlError(f"freopen() error: cannot open {decode(safe(path))}: {reason}") from None
        self._terminal = self._text.terminal
        self._clauses.clear()


def _compile(actions: Sequence[Action], options: Options, terminal: bool) -> tuple[_Step, ...]:
    steps, position = [], VALUES
    for action in actions:
        position += len(action.all_fields)
        first = position - len(action.fields)
        printer = action_printer(action, first, options, terminal)
        unnamed = [n for n, f in enumerate(action.fields, first) if f.kind in STACKS | SYMBOLS]
        steps.append(_Step(action, first, printer, tuple(unnamed)))
    return tuple(steps)


def _joined(printers: Sequence[Printer]) -> Printer:
    if len(printers) == 1:
        return printers[0]
    return lambda row: b"".join([printer(row) for printer in printers])


def _public(action: Action, values: Sequence[Any]) -> tuple[Any, ...]:
    if action.name == "tracemem":
        return (shown_bytes(*values),)
    return tuple(
        decode(value) if kind is Kind.STRING else value.value if kind is Kind.TYPED else value
        for (kind, *_), value in zip(action.fields, values, strict=True)
    )


def _change(name: str, totals: Totals, amount: int = 0) -> None:
    if name == "clear":
        totals.clear()
    elif name == "trunc":
        totals.truncate(amount)
    elif name == "denormalize":
        totals.normal = 1
    elif amount:
        totals.normal = amount
    else:
        raise DtlError(f"normalize() error: {totals.shape.name} cannot be divided by 0")
