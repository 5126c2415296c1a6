"""JSON Lines: one object an event. docs/output.md gives the schema."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import BinaryIO

from dtl.model.frames import Frame, FrameKind, Stack
from dtl.model.values import (
    Aggregation,
    Drop,
    Event,
    Fault,
    Histogram,
    ProbeName,
    Record,
    Symbol,
    Value,
    WithPercentiles,
    encode,
)

Object = dict[str, object]

# The output is ASCII, so no string in it can act on a terminal.
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def json_text(text: str) -> str:
    """Strict parsers refuse a lone surrogate, so a byte that is not UTF-8 is spelt out."""
    return text if text.isascii() else encode(text).decode("utf-8", "backslashreplace")


@lru_cache(maxsize=1 << 16)
def _frame(frame: Frame) -> Object:
    is_marker = frame.kind in (FrameKind.END, FrameKind.UNKNOWN_TAIL_CALLS, FrameKind.UNKNOWN)
    fields: Object = {
        "module": None if is_marker else json_text(frame.module),
        "address": None if is_marker or frame.runtime else frame.address,
        "function": frame.function and json_text(frame.function),
        "offset": frame.offset,
        "kind": frame.kind.value,
        "file": frame.file and json_text(frame.file),
        "line": frame.line,
    }
    if frame.runtime:
        fields["runtime"] = json_text(frame.runtime)
    if frame.approximate:
        fields["approximate"] = True
    return {**fields, "reason": json_text(frame.reason)} if frame.kind is FrameKind.END else fields


def _histogram(histogram: Histogram) -> Object:
    buckets = [{"low": b.low, "high": b.high, "count": b.hits} for b in histogram.buckets]
    if not isinstance(histogram, WithPercentiles):
        return {"buckets": buckets}
    found = {f"p{n}": {"low": b.low, "high": b.high} for n, b in histogram.percentiles().items()}
    return {"buckets": buckets, "percentiles": found}


def json_value(value: Value | Histogram) -> object:
    match value:
        case int() | None:
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case str():
            return json_text(value)
        case bytes():
            return {"bytes": value.hex()}
        case Stack():
            return {"stack": [_frame(frame) for frame in value]}
        case Symbol():
            return {"symbol": json_text(value.text), "frame": value.frame and _frame(value.frame)}
        case Histogram():
            return _histogram(value)
        case Aggregation():
            return {"aggregation": value.name}
        case Mapping():
            return {
                "struct": {json_text(name): json_value(member) for name, member in value.items()}
            }
        case list():
            return [json_value(element) for element in value]


def _aggregation(aggregation: Aggregation) -> Object:
    rows = [
        {"keys": [json_value(key) for key in keys], "value": json_value(value)}
        for keys, value in aggregation.rows
    ]
    return {
        "type": "aggregation",
        "name": aggregation.name,
        "function": aggregation.function,
        "rows": rows,
    }


def probe_object(probe_id: int, probe: ProbeName) -> Object:
    return {"id": probe_id, **{field: json_text(name) for field, name in probe._asdict().items()}}


def _origin(event: Record | Fault) -> Object:
    return {"cpu": event.cpu, "probe": probe_object(event.probe_id, event.probe)}


def _record(record: Record) -> Iterator[Object]:
    items = [
        {"action": item.action, "values": [json_value(value) for value in item.values]}
        for item in record.items
    ]
    line = {"type": "record", **_origin(record), "items": items, "text": json_text(record.text)}
    if record.stamp:
        line["stamp"] = {name: json_value(each) for name, each in record.stamp._asdict().items()}
    yield line
    for item in record.items:
        yield from (_aggregation(value) for value in item.values if isinstance(value, Aggregation))


def _objects(event: Event) -> Iterator[Object]:
    match event:
        case Record():
            yield from _record(event)
        case Aggregation():
            yield _aggregation(event)
        case Fault():
            yield {
                "type": "error",
                **_origin(event),
                "message": json_text(event.message),
                "clause": event.clause,
                "action": event.action,
                "source": json_text(event.source),
                "line": event.line,
            }
        case Drop():
            yield {"type": "drop", "kind": event.kind, "count": event.lost, "message": str(event)}
        case _:
            yield {"type": "notice", "message": json_text(str(event))}


class JsonWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, event: Event) -> None:
        for value in _objects(event):
            self._stream.write(f"{to_json(value)}\n".encode())

    def write_lines(self, lines: Iterable[str]) -> None:
        self._stream.write("".join(lines).encode())

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        self.flush()
