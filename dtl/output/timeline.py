"""Chrome's trace-event JSON, which Perfetto opens.

An entry is held until its return comes, and the two are written as one complete event. So an entry
whose return is not probed, or never happens, is an instant like any other record.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.model.frames import Stack
from dtl.model.values import (
    Aggregation,
    Drop,
    Event,
    Fault,
    Histogram,
    ProbeName,
    Record,
    Stamp,
    Symbol,
    Value,
)
from dtl.output.intervals import row_label
from dtl.output.jsonlines import json_text, json_value, to_json

Object = dict[str, object]
_Track = tuple[int, int]  # a process, and a thread or a goroutine of it

_MOST_HELD = 1 << 16  # entries, of all threads together
_FIRST_GOROUTINE = 1 << 23  # above every thread's id
_LARGEST_EXACT = 1 << 53


class _Firing(NamedTuple):
    probe: ProbeName
    probe_id: int
    timestamp: int
    records: list[Record]  # one for each clause that ran

    @property
    def call(self) -> tuple[str, ...]:
        """What an entry and its return have in common."""
        return (*self.probe[:3], self.probe.name.rpartition("-")[0])

    @property
    def side(self) -> str:
        return self.probe.name.rpartition("-")[2]  # function-entry is an entry too


def _value(value: Value | Histogram) -> object:
    """As a viewer can show it: it has no use for a frame's parts, and rounds large numbers."""
    match value:
        case Stack():
            return [json_text(str(frame)) for frame in value]
        case Symbol():
            return json_text(value.text)
        case Aggregation():
            return {json_text(row_label(keys)): _value(each) for keys, each in value.rows}
        case Histogram():
            return {bucket.label: bucket.hits for bucket in value.buckets}
        case int() if abs(value) > _LARGEST_EXACT:
            return str(value)
    return json_value(value)


def _arguments(firing: _Firing) -> Object:
    values = [_value(v) for record in firing.records for i in record.items for v in i.values]
    text = json_text("".join(record.text for record in firing.records).strip())
    return {name: each for name, each in (("text", text), ("values", values)) if each}


class TimelineWriter:
    def __init__(self, stream: BinaryIO, warn: Warn) -> None:
        self._stream, self._warn = stream, warn
        self._separator = "\n"
        self._names: dict[_Track, str] = {}
        self._last: dict[_Track, _Firing] = {}  # more of its clauses' records may follow
        self._open: dict[_Track, list[_Firing]] = {}
        self._held = self._now = self._unstamped = self._stamped = 0
        stream.write(b'{"displayTimeUnit":"ns","traceEvents":[')

    def write(self, event: Event) -> None:
        match event:
            case Record(stamp=None):
                self._unstamped += 1
            case Record(stamp=Stamp() as stamp):
                self._record(event, stamp)
            case Aggregation():
                self._global(event.name, {"rows": _value(event)})
            case _:
                kind = {Drop: "drop", Fault: "error"}.get(type(event), "notice")
                self._global(kind, {"text": json_text(str(event))})

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        for track, firing in self._last.items():
            self._place(track, firing)
        for track, entries in self._open.items():
            self._instants(track, entries)
        self._stream.write(b"\n]}\n")
        self.flush()
        if self._unstamped:
            self._warn(
                f"{self._unstamped} records have no time and were left out; record with -x timeline"
            )
        elif not self._stamped:
            self._warn("the timeline is empty: a clause that only aggregates makes no record")

    def _record(self, record: Record, stamp: Stamp) -> None:
        self._stamped += 1
        self._now = max(self._now, stamp.timestamp)
        track = (stamp.pid, _FIRST_GOROUTINE + stamp.goid if stamp.goid else stamp.tid)
        self._name((stamp.pid, -1), "process_name", stamp.execname)
        self._name(track, "thread_name", f"goroutine {stamp.goid}" if stamp.goid else stamp.thread)
        last = self._last.get(track)
        if last and (last.probe_id, last.timestamp) == (record.probe_id, stamp.timestamp):
            last.records.append(record)
            return
        if last:
            self._place(track, last)
        self._last[track] = _Firing(record.probe, record.probe_id, stamp.timestamp, [record])

    def _place(self, track: _Track, firing: _Firing) -> None:
        entries = self._open.setdefault(track, [])
        if firing.side == "entry":
            entries.append(firing)
            self._held += 1
            if self._held > _MOST_HELD:
                self._give_up_oldest()
            return
        depths = reversed(range(len(entries))) if firing.side == "return" else ()
        depth = next((n for n in depths if entries[n].call == firing.call), None)
        if depth is None:
            self._instants(track, [firing])
            return
        entry, *abandoned = entries[depth:]  # as by an exception
        del entries[depth:]
        self._held -= 1 + len(abandoned)
        self._instants(track, abandoned)
        sides = {"entry": _arguments(entry), "return": _arguments(firing)}
        self._event(
            track,
            entry.timestamp,
            ph="X",
            dur=(firing.timestamp - entry.timestamp) / 1000,
            name=json_text(entry.probe.function or entry.probe.name),
            cat=json_text(entry.probe.module or entry.probe.provider),
            args={side: values for side, values in sides.items() if values},
        )

    def _give_up_oldest(self) -> None:
        """Entries pile up only where their returns are not probed."""
        for track, entries in self._open.items():
            count = (len(entries) + 1) // 2
            self._instants(track, entries[:count])
            del entries[:count]
            self._held -= count

    def _instants(self, track: _Track, firings: Iterable[_Firing]) -> None:
        for firing in firings:
            probe = firing.probe
            name = json_text(":".join(filter(None, (probe.function, probe.name))))
            category = json_text(probe.module or probe.provider)
            arguments = _arguments(firing)
            self._event(track, firing.timestamp, ph="i", name=name, cat=category, args=arguments)

    def _global(self, name: str, arguments: Object) -> None:
        """For what has no time of its own. It stands at the latest record."""
        self._event((0, 0), self._now, ph="i", s="g", name=name, args=arguments)

    def _name(self, track: _Track, kind: str, name: str) -> None:
        if self._names.get(track) != name:
            self._names[track] = name
            place = (track[0], max(track[1], 0))
            self._event(place, 0, ph="M", name=kind, args={"name": json_text(name)})

    def _event(self, track: _Track, timestamp: int, **fields: object) -> None:
        event = {**fields, "pid": track[0], "tid": track[1], "ts": timestamp / 1000}
        self._stream.write(f"{self._separator}{to_json(event)}".encode())
        self._separator = ",\n"
