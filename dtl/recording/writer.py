"""Writes raw events as a recording: JSON Lines, as docs/recordings.md describes.

Everything is defined on a line before the first that refers to it, so any beginning of a
recording is a recording.
"""

from __future__ import annotations

import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from dtl.abi.layout import STACKS, SYMBOLS, Action, Field, Kind, Shape
from dtl.base import version
from dtl.base.errors import DtlError
from dtl.binary.modules import Modules
from dtl.builtins.registry import playback_of
from dtl.config.options import OUTPUT_OPTIONS, Options
from dtl.model.frames import Image, ImageKind, Location, RawStack, RawSymbol, RuntimeFrame
from dtl.model.run import Run
from dtl.model.values import Drop, Event, Fault, Notice, decode
from dtl.recording.images import export_image, portable
from dtl.results import shell
from dtl.results.events import (
    CLAUSE,
    PROBE,
    VALUES,
    Batch,
    Delta,
    IntervalEnd,
    RawEvent,
    RawRow,
    Stopped,
)
from dtl.results.naming import Namer, Names

FORMAT = "dtl recording"
VERSION = 2
RECORDED_OPTIONS = (*OUTPUT_OPTIONS, "lines", "nodemangle", "rawstacks")

_ROWS_AT_ONCE = 16  # rows stay near their stacks, so a file that is cut short has both
_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_TAGS = {Fault: "fault", Drop: "drop", Notice: "notice"}
_MOST_STACKS = 1 << 18


class Recorder:
    """`names` is used only for a system() that prints a stack or an address."""

    def __init__(self, stream: BinaryIO, modules: Modules, options: Options, names: Names) -> None:
        self._stream, self._modules, self._namer = stream, modules, Namer(names)
        self._lines: list[str] = []
        self._numbers: dict[str, dict[Any, int]] = defaultdict(dict)
        self._encoders: dict[int, Callable[[RawRow], str]] = {}
        self._forgotten = 0  # stacks, which are defined anew if they come again
        self._probes: set[int] = set()
        self._addresses: dict[Image, list[int]] = defaultdict(list)
        self._unexported: dict[Image, list[int]] = defaultdict(list)
        self._exported: dict[Image, bytes] = {}
        kept = {name: getattr(options, name) for name in RECORDED_OPTIONS}
        header = {"format": FORMAT, "version": VERSION, "dtl": version.VERSION, "options": kept}
        self._write([_json(header)])

    def images(self) -> set[Image]:
        """Those whose names it will want at its end."""
        return set(self._addresses)

    def feed(self, events: Iterable[RawEvent]) -> Iterator[Event]:
        """Stores them all, and gives back those that the user should see at once."""
        for event in events:
            if isinstance(event, Batch):
                self._write(self._batch(event))
                yield from self._run_commands(event)
            elif isinstance(event, Delta):
                for start in range(0, max(len(event.changes), 1), _ROWS_AT_ONCE):
                    self._write(self._delta(event, start))
            elif isinstance(event, Stopped | IntervalEnd):
                self._write([_json(["stopped" if isinstance(event, Stopped) else "interval"])])
            else:
                self._write([_json([_TAGS[type(event)], *event])])
                yield event

    def describe(self, run: Run) -> None:
        self._write([_json(["run", run._asdict()])])

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        # A JIT compiler may have named more of its code by now, and a process loaded more modules.
        self._unexported = self._addresses
        self._write([_json(["end"])])
        self.flush()

    def _write(self, lines: list[str]) -> None:
        """After the definitions that these lines called for."""
        for image, addresses in self._unexported.items():
            data = export_image(self._modules, image, addresses)
            if data and data != self._exported.get(image):
                self._exported[image] = data
                self._define("embed", self._image(image), b64encode(data).decode())
        self._unexported = defaultdict(list)
        self._stream.write("\n".join([*self._lines, *lines, ""]).encode())
        self._lines.clear()

    def _define(self, *parts: object) -> None:
        self._lines.append(_json(parts))

    def _number(self, tag: str, thing: Any, describe: Callable[[Any], Sequence[object]]) -> int:
        numbers = self._numbers["place" if tag == "frame" else tag]  # a stack lists both kinds
        number = numbers.get(thing)
        if number is None:
            description = describe(thing)
            if tag == "stack" and len(numbers) >= _MOST_STACKS:
                self._forgotten += len(numbers)
                numbers.clear()
            number = numbers[thing] = len(numbers) + self._forgotten * (tag == "stack")
            self._define(tag, number, *description)
        return number

    def _image(self, image: Image) -> int:
        return self._number("image", image, lambda each: tuple(portable(self._modules, each)))

    def _place(self, location: Location | RuntimeFrame) -> int:
        if isinstance(location, RuntimeFrame):
            return self._number("frame", location, tuple)
        return self._number("place", location, self._describe_place)

    def _describe_place(self, location: Location) -> Sequence[object]:
        image = location.image
        if image not in self._addresses or image.kind not in (ImageKind.FILE, ImageKind.VDSO):
            self._addresses[image].append(location.address)
            self._unexported[image].append(location.address)
        return self._image(image), *location[1:]

    def _stack(self, stack: RawStack) -> int:
        return self._number("stack", stack, lambda _: ([*map(self._place, stack[0])], stack.end))

    def _symbol(self, symbol: RawSymbol) -> list[int | None]:
        return [symbol.location and self._place(symbol.location), symbol.address]

    def _shape(self, shape: Shape) -> int:
        return self._number("aggregation", shape, tuple)

    def _encoder(self, field: Field) -> Callable[[Any], str]:
        kind = field.kind
        if kind is Kind.INTEGER:
            return str
        if kind is Kind.STRING:
            return lambda text: _json(decode(text))
        if kind is Kind.FLOAT:
            return lambda number: f'"{number!r}"'
        if kind in STACKS:
            return lambda stack: str(self._stack(stack))
        if kind in SYMBOLS:
            return lambda symbol: _json(self._symbol(symbol))
        return _json if kind is Kind.TYPED else lambda data: f'"{data.hex()}"'

    def _row_encoder(self, id: int, actions: Sequence[Action]) -> Callable[[RawRow], str]:
        self._define("clause", id, [self._describe_action(action) for action in actions])
        fields = [field for action in actions for field in action.all_fields]
        template = '["record"' + ",%s" * (VALUES + len(fields)) + "]"
        optional = any(action.conditional for action in actions)
        steps = [
            (index, self._encoder(field))
            for index, field in enumerate(fields, VALUES)
            if optional or field.kind is not Kind.INTEGER
        ]

        def encode(row: RawRow) -> str:
            cells = list(row)
            for index, encoder in steps:
                cells[index] = "null" if cells[index] is None else encoder(cells[index])
            return template % tuple(cells)

        return encode

    def _describe_action(self, action: Action) -> dict[str, object]:
        return action._asdict() | {
            "format": None if action.format is None else decode(action.format),
            "aggregations": [*map(self._shape, action.aggregations)],
        }

    def _batch(self, batch: Batch) -> list[str]:
        for id in {row[PROBE] for row in batch.rows} - self._probes:
            self._probes.add(id)
            self._define("probe", id, *batch.probes[id])
        for id in batch.clauses.keys() - self._encoders.keys():
            self._encoders[id] = self._row_encoder(id, batch.clauses[id])
        return [self._encoders[row[CLAUSE]](row) for row in batch.rows]

    def _delta(self, delta: Delta, start: int) -> list[str]:
        number = self._shape(delta.shape)
        for letter, symbols in (("A", delta.user_addresses), ("a", delta.kernel_addresses)):
            for symbol in () if start else symbols:
                self._define("address", number, letter, self._symbol(symbol))
        encoders = [self._encoder(key) for key in delta.shape.keys]
        lines = []
        for keys, numbers in delta.changes[start : start + _ROWS_AT_ONCE]:
            cells = ",".join([encoder(key) for encoder, key in zip(encoders, keys, strict=True)])
            gained = ",".join(map(str, numbers))
            lines.append(f'["row",{number},{delta.epoch},[{cells}],[{gained}]]')
        return lines

    def _run_commands(self, batch: Batch) -> Iterator[Notice]:
        """system() acts on the traced machine, so it runs now and never in a report."""
        names = {action.name for actions in batch.clauses.values() for action in actions}
        commands = {name: playback_of(name).command for name in names}
        if not any(commands.values()):
            return
        for row in batch.rows:
            end = VALUES
            for action in batch.clauses[row[CLAUSE]]:
                start, end = end, end + len(action.all_fields)
                command = commands[action.name]
                if command and (row[start] if action.conditional else True):
                    values = [*map(self._namer.name, row[start + action.conditional : end])]
                    try:
                        shell.run(shell.command_line(command(action, values)), None)
                    except DtlError as error:
                        yield Notice(str(error))
