"""Reads a recording back into raw events. Nothing in the file is trusted."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from dtl.abi import formats
from dtl.abi.layout import MAX_RECORD_BYTES, STACKS, STYLES, SYMBOLS, Action, Field, Kind, Shape
from dtl.abi.scales import MOST_STEPS, Linear, LogLinear, Powers, Scale
from dtl.base.errors import DtlError, Warn
from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.model.frames import Image, ImageKind, Location, RawStack, RawSymbol, RuntimeFrame
from dtl.model.run import Run
from dtl.model.values import Drop, Fault, Notice, ProbeName, encode
from dtl.output.text_values import safe
from dtl.output.typed import Typed
from dtl.recording.images import import_image
from dtl.recording.writer import FORMAT, RECORDED_OPTIONS, VERSION
from dtl.results.events import Batch, Delta, IntervalEnd, RawEvent, RawRow, Stopped

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

_LONGEST_LINE = 64 << 20
_BATCH_ROWS = 4096
_MOST_FRAMES = 1 << 16  # a runtime gives several frames for one that has calls inlined
_NUMBERS = {"count": 1, "sum": 1, "min": 1, "max": 1, "avg": 2, "stddev": 3}
_T = TypeVar("_T")


class Recording:
    """One file, read once from start to end."""

    def __init__(self, path: str, warn: Warn) -> None:
        self.path, self._warn = path, warn
        self.run = Run()  # once the events have been read
        try:
            self._stream = open(path, "rb")  # noqa: SIM115
        except OSError as error:
            raise DtlError(f"cannot read {path}: {error.strerror}") from None
        try:
            self.options = self._header()
        except DtlError:
            self.close()
            raise

    def close(self) -> None:
        self._stream.close()

    def events(self, modules: Modules, terminal: bool) -> Iterator[RawEvent]:
        """What has no file is given to `modules`. On a terminal, even formats are only text."""
        parser, rows, damaged = _Parser(modules, terminal), [], 0
        for number, line in enumerate(iter(self._line, b""), 2):
            try:
                tag, *parts = json.loads(line)
                if tag == "record":
                    rows.append(parser.record(*parts))
                event = None if tag == "record" else parser.other(tag, parts)
            except (*MALFORMED, DtlError):
                damaged = damaged or number * line.endswith(b"\n")
                continue
            if rows and (event is not None or len(rows) >= _BATCH_ROWS):
                yield Batch(rows, parser.clauses, parser.probes)
                rows = []
            if event is not None:
                yield event
        if rows:
            yield Batch(rows, parser.clauses, parser.probes)
        self.run = parser.run
        if damaged:
            self._warn(f"{self.path} is corrupt at line {damaged}; damaged lines were left out")
        if not parser.ended:
            self._warn(f"{self.path} was cut short (truncated); this is all that it holds")

    def _line(self) -> bytes:
        try:
            line = self._stream.readline(_LONGEST_LINE)
        except OSError as error:
            raise DtlError(f"cannot read {self.path}: {error.strerror}") from None
        if len(line) == _LONGEST_LINE:
            raise DtlError(f"{self.path} is not a recording: it has a line of over 64 MiB")
        return line

    def _header(self) -> Options:
        try:
            header = json.loads(self._line())
            known, version = header["format"] == FORMAT, _of(int, header["version"])
        except MALFORMED:
            known = False
        if not known:
            raise DtlError(f"{self.path} is not a dtl recording, or was cut short in its header")
        if not 1 <= version <= VERSION:
            raise DtlError(
                f"{self.path} has format version {version}; this dtl reads 1 to {VERSION}"
            )
        options = Options()
        try:
            for name in header["options"].keys() & set(RECORDED_OPTIONS):
                options = options.set(name, str(int(header["options"][name])))
        except (*MALFORMED, DtlError):
            raise DtlError(f"{self.path} is corrupt: its header has a bad option") from None
        return options


def _of(kind: type[_T], value: Any) -> _T:
    if type(value) is not kind:
        raise TypeError(kind)
    return value


def _within(value: Any, low: int, high: int) -> int:
    number = _of(int, value)
    if not low <= number <= high:
        raise ValueError(number)
    return number


def _word(value: Any) -> int:
    return _within(value, -(1 << 63), (1 << 64) - 1)


def _text(value: Any) -> str:
    encode(_of(str, value))  # refuses the surrogates that stand for no byte
    return str(value)


def _scale(function: str, numbers: Any) -> Scale | None:
    if function == "quantize":
        return Powers()
    if function == "lquantize":
        base, step, levels = numbers
        return Linear(_word(base), _within(step, 1, MOST_STEPS), _within(levels, 1, MOST_STEPS))
    if function == "llquantize":
        factor, low, high, steps = numbers
        magnitudes = _within(low, 0, 62), _within(high, low, 62)
        scale = LogLinear(
            _within(factor, 2, MOST_STEPS), *magnitudes, _within(steps, 1, MOST_STEPS)
        )
        _word(scale.ceiling)
        return scale
    if function not in _NUMBERS:
        raise ValueError(function)
    return None


def _new(table: dict[int, _T], id: Any, value: _T) -> None:
    if _of(int, id) in table:
        raise ValueError(id)
    table[id] = value


class _Parser:
    """Each `_on_` method takes the parts of one kind of line, or raises one of MALFORMED."""

    def __init__(self, modules: Modules, terminal: bool) -> None:
        self._modules, self._terminal = modules, terminal
        self.clauses: dict[int, tuple[Action, ...]] = {}
        self.probes: dict[int, ProbeName] = {}
        self.ended = False
        self.run = Run()
        self._images: dict[int, Image] = {}
        self._places: dict[int, Location | RuntimeFrame] = {}
        self._stacks: dict[int, RawStack] = {}
        self._shapes: dict[int, Shape] = {}
        self._readers: dict[int, list[Callable[[Any], Any]]] = {}

    def record(self, clause: int, probe: int, cpu: Any, thread: Any, *values: Any) -> RawRow:
        if probe not in self.probes:
            raise KeyError(probe)
        pairs = zip(self._readers[clause], values, strict=True)
        cells = [None if value is None else read(value) for read, value in pairs]
        return [_word(clause), _word(probe), _word(cpu), _word(thread), *cells]

    def other(self, tag: str, parts: Sequence[Any]) -> RawEvent | None:
        """A kind of line that a later release has added is passed over."""
        handler = getattr(self, f"_on_{_of(str, tag)}", None)
        return handler(*parts) if handler else None

    def _on_image(self, id: int, kind: str, *parts: Any) -> None:
        name, path, build_id, key, pid = parts
        texts = _text(name), _text(path), _text(build_id), _text(key)
        _new(self._images, id, Image(ImageKind(kind), *texts, _word(pid)))

    def _on_embed(self, image: int, data: str) -> None:
        import_image(self._modules, self._images[image], b64decode(data))

    def _on_place(self, id: int, image: int, address: int, exact: bool, guessed: bool) -> None:
        address = _within(address, 0, (1 << 64) - 1)
        _new(self._places, id, Location(self._images[image], address, bool(exact), bool(guessed)))

    def _on_frame(self, id: int, runtime: str, *parts: Any) -> None:
        function, file, line, inlined, approximate = parts
        function, file = (None if text is None else _text(text) for text in (function, file))
        line = None if line is None else _word(line)
        marks = bool(inlined), bool(approximate)
        _new(self._places, id, RuntimeFrame(_text(runtime), function, file, line, *marks))

    def _on_stack(self, id: int, places: list[int], end: str) -> None:
        _within(len(places), 0, _MOST_FRAMES)
        _new(self._stacks, id, RawStack(tuple([self._places[n] for n in places]), _text(end)))

    def _on_probe(self, id: int, *names: str) -> None:
        _new(self.probes, id, ProbeName(*map(_text, names)))

    def _on_aggregation(self, id: int, name: str, function: str, keys: Any, scale: Any) -> Delta:
        shape = Shape(_text(name), function, tuple(map(self._field, keys)), _scale(function, scale))
        _new(self._shapes, id, shape)
        return Delta(shape)

    def _on_clause(self, id: int, actions: list[dict[str, Any]]) -> None:
        _new(self.clauses, id, tuple(map(self._action, actions)))
        fields = [field for action in self.clauses[id] for field in action.all_fields]
        self._readers[id] = [*map(self._reader, fields)]

    def _on_row(self, aggregation: int, epoch: int, keys: list[Any], numbers: list[int]) -> Delta:
        shape = self._shapes[aggregation]
        if len(numbers) != _NUMBERS.get(shape.function, 2):
            raise ValueError(numbers)
        raw = [self._reader(field)(key) for field, key in zip(shape.keys, keys, strict=True)]
        gained = tuple([_within(number, -(1 << 128), 1 << 128) for number in numbers])
        return Delta(shape, _word(epoch), [(tuple(raw), gained)])

    def _on_address(self, aggregation: int, letter: str, symbol: Any) -> Delta:
        delta, symbols = Delta(self._shapes[aggregation]), [self._symbol(Kind.USER_ADDRESS, symbol)]
        if letter == "A":
            return delta._replace(user_addresses=symbols)
        return delta._replace(kernel_addresses=symbols)

    def _on_fault(self, cpu: int, probe_id: int, probe: list[str], *parts: Any) -> Fault:
        clause, action, message, source, line = parts
        where = _word(cpu), _word(probe_id), ProbeName(*map(_text, probe))
        return Fault(
            *where, _word(clause), _word(action), _text(message), _text(source), _word(line)
        )

    def _on_drop(self, kind: str, lost: int, message: str) -> Drop:
        return Drop(_text(kind), _word(lost), _text(message))

    def _on_notice(self, message: str) -> Notice:
        return Notice(_text(message))

    def _on_stopped(self) -> Stopped:
        return Stopped()

    def _on_interval(self) -> IntervalEnd:
        return IntervalEnd()

    def _on_run(self, run: dict[str, Any]) -> None:
        started, origin, nanoseconds, probes = (
            None if run[name] is None else _within(run[name], 0, 1 << 62)
            for name in ("started", "origin", "nanoseconds", "probes")
        )
        hits = run["hits"]
        self.run = Run(
            tuple((_text(name), _text(text)) for name, text in run["scripts"]),
            tuple(map(_text, run["arguments"])),
            tuple(map(_text, run["targets"])),
            _text(run["host"]),
            started,
            origin,
            nanoseconds,
            probes,
            None if hits is None else tuple((_text(probe), _word(n)) for probe, n in hits),
            tuple(map(_text, run["warnings"])),
        )

    def _on_end(self) -> None:
        self.ended = True

    def _field(self, parts: list[Any]) -> Field:
        kind, size, signed, trusted = parts
        size = _within(size, kind == Kind.INTEGER, 16 if kind == Kind.INTEGER else MAX_RECORD_BYTES)
        return Field(Kind(kind), size, bool(signed), bool(trusted) and not self._terminal)

    def _action(self, parts: dict[str, Any]) -> Action:
        format = None if parts["format"] is None else encode(parts["format"])
        if format is not None:
            format = safe(format) if self._terminal else format
            formats.parse(format)
        return Action(
            _text(parts["name"]),
            tuple(map(self._field, parts["fields"])),
            format,
            tuple(self._shapes[id] for id in parts["aggregations"]),
            bool(parts["conditional"]),
        )

    def _symbol(self, kind: Kind, parts: Any) -> RawSymbol:
        place, address = parts
        location = None if place is None else _of(Location, self._places[place])
        return RawSymbol(STYLES[kind], location, _word(address))

    def _reader(self, field: Field) -> Callable[[Any], Any]:
        kind = field.kind
        if kind in STACKS:
            return self._stacks.__getitem__
        if kind in SYMBOLS:
            return lambda parts: self._symbol(kind, parts)
        return _READERS.get(kind, bytes.fromhex)


_READERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.INTEGER: _word,
    Kind.FLOAT: float,
    Kind.STRING: encode,
    Kind.TYPED: lambda parts: Typed(parts[0], _text(parts[1])),
}
