"""Raw events to the events that people read. It never touches the kernel, so it replays too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from dtl.abi.layout import STACKS, STAMP, SYMBOLS, Action, Shape
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.builtins.registry import playback_of
from dtl.config.memory import Share
from dtl.config.options import Options
from dtl.ir.playback import Command, Occurrence, Playback, public_values
from dtl.model.frames import Image
from dtl.model.values import (
    Aggregation,
    Drop,
    Event,
    Item,
    Notice,
    ProbeName,
    Record,
    Stamp,
    decode,
)
from dtl.output.printf import Printer
from dtl.output.text import Margin, TextWriter
from dtl.output.text_values import safe
from dtl.output.writer import TakesJsonLines, Writer
from dtl.results import shell
from dtl.results.events import (
    CLAUSE,
    CPU,
    PROBE,
    THREAD,
    VALUES,
    Batch,
    Delta,
    IntervalEnd,
    RawEvent,
    RawRow,
    Stopped,
)
from dtl.results.naming import Namer, Names
from dtl.results.totals import Quota, Tidier, Totals, in_slices, snapshot

_ORIGIN = itemgetter(CPU, PROBE)
_CLAUSE_AND_PROBE = itemgetter(CLAUSE, PROBE)


class _Step(NamedTuple):
    action: Action
    playback: Playback
    first: int  # the index in the row of its first field
    printer: Printer
    unnamed: tuple[int, ...]  # the indices of its stacks and addresses


class Consumer:
    """Where `writer` is for text or JSON, records go straight there: that is many times faster.

    It is the Stage on which actions are performed. Only a `live` one touches files or the shell.
    """

    def __init__(
        self,
        options: Options,
        names: Names,
        *,
        terminal: bool = False,
        live: bool = False,
        writer: Writer | None = None,
    ) -> None:
        self._options = options
        self._namer = Namer(names)
        self._tidier = Tidier(self._namer)
        self._live = live
        self._quota = Quota(most) if live and (most := Share.TOTALS.bytes()) else None
        self.write_to(writer)
        self.terminal = self._text.terminal if self._text else terminal
        self._clauses: dict[int, tuple[_Step, ...]] = {}
        self._totals: dict[Shape, Totals] = {}
        self.rows_refused = 0  # as `refusals` has given them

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
                self._prepare(event)
                yield from self._batch(event)
            elif isinstance(event, Delta):
                self._tidier.tidy(self._totals.values())
                if any(field.kind in STACKS for field in event.shape.keys):
                    self._namer.prepare(key for keys, _ in event.changes for key in keys)
                self._totals_of(event.shape).receive(event)
            elif isinstance(event, IntervalEnd):
                yield from self._end_interval()
            elif not isinstance(event, Stopped):
                yield event

    def write_to(self, writer: Writer | None) -> None:
        """Starts a file."""
        self._text = writer if isinstance(writer, TextWriter) else None
        self._json = writer if isinstance(writer, TakesJsonLines) else None
        self._margin = Margin()

    def aggregations(self) -> dict[str, Aggregation]:
        """All that has been fed, by name."""
        return {t.shape.name: snapshot([t], self._options)[0] for t in self._current()}

    def clear(self, name: str) -> None:
        for totals in self._current():
            if totals.shape.name == name:
                totals.clear()

    def refusals(self) -> Iterator[Drop]:
        """The rows that have found no room in the totals since the last call."""
        while self._quota and self._quota.refused:
            name, lost = self._quota.refused.popitem()
            self.rows_refused += lost
            text = f"{lost} row drop{'s' * (lost != 1)} from {name} (no memory for further keys)"
            yield Drop("row", lost, text)

    def forget(self, name: str) -> None:
        for totals in self._totals.values():
            if totals.shape.name == name:
                totals.truncate(0)
        self._totals = {shape: t for shape, t in self._totals.items() if shape.name != name}

    def unnamed_images(self) -> set[Image]:
        return {image for totals in self._totals.values() for image in totals.unnamed_images()}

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
            totals.advance()
            # In text, one slice after another is the same as the whole.
            parts = (
                in_slices(totals, self._options)
                if self._text
                else snapshot([totals], self._options)
            )
            yield from (aggregation for aggregation in parts if aggregation.rows)

    def _end_interval(self) -> Iterator[Aggregation]:
        for totals in self._current():
            totals.printed = not totals.has_news
        yield from self.finish()
        for totals in self._totals.values():
            totals.truncate(0)

    def _current(self) -> Iterable[Totals]:
        for totals in self._totals.values():
            totals.advance()
        return self._totals.values()

    def _totals_of(self, shape: Shape) -> Totals:
        if shape not in self._totals:
            self._totals[shape] = Totals(shape, self._namer, self._quota)
        return self._totals[shape]

    def _prepare(self, batch: Batch) -> None:
        used = set(map(itemgetter(CLAUSE), batch.rows))
        places = {x: [n for step in self._clause(batch, x) for n in step.unnamed] for x in used}
        if any(places.values()):
            raws = {id(row[n]): row[n] for row in batch.rows for n in places[row[CLAUSE]]}
            self._namer.prepare(raws.values())

    def _batch(self, batch: Batch) -> Iterator[Event]:
        if self._text and (lines := self._plain_lines(batch)) is not None:
            self._text.write_bytes(b"".join(lines))
            return
        if self._json and (objects := self._json_lines(batch)) is not None:
            self._json.write_lines(objects)
            return
        for row in batch.rows:
            yield from self._record(batch, row)

    def _json_lines(self, batch: Batch) -> Iterable[str] | None:
        """The fast lane, for a batch whose actions only record values."""
        origins = list(map(_CLAUSE_AND_PROBE, batch.rows))
        groups: dict[tuple[int, int], list[RawRow]] = {origin: [] for origin in set(origins)}
        for id, _ in groups:
            steps = self._clause(batch, id)
            is_plain = all(_only_prints(s) and s.playback.values is public_values for s in steps)
            if not is_plain or STAMP in batch.clauses[id]:
                return None
        if len(groups) == 1:
            return self._json_of(batch, batch.rows)
        for origin, row in zip(origins, batch.rows, strict=True):
            groups[origin].append(row)
        lines = {origin: self._json_of(batch, rows) for origin, rows in groups.items()}
        return map(next, map(lines.__getitem__, origins))

    def _json_of(self, batch: Batch, rows: Sequence[RawRow]) -> Iterator[str]:
        from dtl.output.json_columns import Recorded, record_lines

        steps, probe = self._clause(batch, rows[0][CLAUSE]), rows[0][PROBE]
        texts = map(_joined([self._naming(s) if s.unnamed else s.printer for s in steps]), rows)
        if unnamed := [index for step in steps for index in step.unnamed]:
            raws = {id(row[index]): row[index] for row in rows for index in unnamed}
            names = {key: self._namer.name(raw) for key, raw in raws.items()}
            rows = [[names.get(id(value), value) for value in row] for row in rows]
        recorded = [Recorded(step.action, step.first) for step in steps]
        cpus = map(itemgetter(CPU), rows)
        return record_lines(recorded, probe, batch.probes[probe], cpus, rows, texts)

    def _plain_lines(self, batch: Batch) -> list[bytes] | None:
        """The fast lane, for a batch that only prints."""
        printers = {}
        for id in set(map(itemgetter(CLAUSE), batch.rows)):
            steps = self._clause(batch, id)
            if not steps or not all(map(_only_prints, steps)):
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
                (cpu, id): self._margin.columns(cpu, id, probes[id], self.terminal)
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
            self._clauses[id] = _compile(batch.clauses[id], self._options, self.terminal)
        return self._clauses[id]

    def _before(self, row: RawRow, probe: ProbeName) -> bytes:
        if self._options.flowindent:
            place = (row[CPU], row[PROBE], probe, self.terminal)
            return self._margin.flow(*place, row[THREAD], row[CLAUSE])
        if self._options.quiet:
            return b""
        return self._margin.columns(row[CPU], row[PROBE], probe, self.terminal)

    def _line_end(self, has_text: bool) -> bytes:
        options = self._options
        return b"" if options.quiet and (has_text or not options.flowindent) else b"\n"

    def _record(self, batch: Batch, row: RawRow) -> Iterator[Event]:
        count, probe = len(self._clause(batch, row[CLAUSE])), batch.probes[row[PROBE]]
        line: list[bytes] = []
        emit: Callable[[bytes], None] = self._text.write_bytes if self._text else line.append
        emit(self._before(row, probe))
        items, notices = [], []
        for index in range(count):
            # Looked up each time, since setopt() changes how the later actions print.
            step = self._clause(batch, row[CLAUSE])[index]
            action, playback, first, printer, unnamed = step
            if action.conditional and not row[first - len(action.aggregations) - 1]:
                continue
            row = self._named(step, row) if unnamed else row
            fields = row[first : first + len(action.fields)]
            values = playback.values(action, fields)
            try:
                if playback.perform:
                    totals = self._as_of(action.aggregations, row, first)
                    values, text = playback.perform(
                        self, Occurrence(action, fields, values, totals)
                    )
                else:
                    text = printer(row)
            except DtlError as error:
                notices.append(Notice(str(error)))
                continue
            emit(text)
            if not self._text:
                items.append(Item(action.name, values, decode(text)))
        emit(self._line_end(count > 0))
        if not self._text:
            stamp = _stamp(row) if batch.clauses[row[CLAUSE]][:1] == (STAMP,) else None
            yield Record(row[CPU], row[PROBE], probe, tuple(items), decode(b"".join(line)), stamp)
        yield from notices

    def _as_of(self, shapes: Sequence[Shape], row: RawRow, first: int) -> list[Totals]:
        """The aggregations at the epochs that the row holds, just before the action's fields."""
        group = [self._totals_of(shape) for shape in shapes]
        for totals, epoch in zip(group, row[first - len(group) : first], strict=True):
            totals.advance(epoch)
        return group

    # The Stage

    def show(self, group: Sequence[Totals]) -> tuple[Aggregation, ...]:
        aggregations = snapshot(group, self._options)
        for totals in group:
            totals.printed = totals.printed or bool(aggregations[0].rows)
            totals.has_news = False
        return aggregations

    def address(self, group: Sequence[Totals], letter: str, key: int) -> Any:
        known = (totals.addresses[letter].get(key % (1 << 64)) for totals in group)
        return self._namer.name(next(filter(None, known), key))

    def run(self, command: Command) -> bytes:
        if not self._live:
            return b""
        line = shell.command_line(command)
        if self._text is None:
            output = shell.capture(line)
            return safe(output) if self.terminal else output
        self._text.flush()
        shell.run(line, self._text.diverted)
        return b""

    def divert(self, path: bytes) -> None:
        if not self._live:
            return
        if self._text is None:
            raise DtlError("freopen() has no effect here: it moves only the text format's output")
        self._text.flush()
        try:
            self._text.divert(path)
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise DtlError(f"freopen() error: cannot open {decode(safe(path))}: {reason}") from None
        self.terminal = self._text.terminal
        self._clauses.clear()

    def truncate(self) -> None:
        if self._live and self._text:
            self._text.truncate()


def _compile(actions: Sequence[Action], options: Options, terminal: bool) -> tuple[_Step, ...]:
    steps, position = [], VALUES
    for action in actions:
        position += len(action.all_fields)
        if action == STAMP:
            continue
        first = position - len(action.fields)
        playback = playback_of(action.name)
        printer = playback.printer(action, first, options, terminal)
        unnamed = [n for n, f in enumerate(action.fields, first) if f.kind in STACKS | SYMBOLS]
        steps.append(_Step(action, playback, first, printer, tuple(unnamed)))
    return tuple(steps)


def _only_prints(step: _Step) -> bool:
    return not (step.action.conditional or step.playback.perform)


def _stamp(row: RawRow) -> Stamp:
    timestamp, pid, tid, goid, *names = row[VALUES : VALUES + len(STAMP.fields)]
    return Stamp(timestamp, pid, tid, goid, *(decode(name.partition(b"\0")[0]) for name in names))


def _joined(printers: Sequence[Printer]) -> Printer:
    if len(printers) == 1:
        return printers[0]
    return lambda row: b"".join([printer(row) for printer in printers])
