"""Reads the ring buffer and the aggregations' maps, and gives raw events.

A record that acts on an aggregation comes after the deltas that it is to see.
"""

from __future__ import annotations

import select
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter

from dtl.abi.headers import header
from dtl.abi.layout import (
    COMMIT_RECORD,
    FAULT_RECORD,
    HEADER_BYTES,
    KEYLESS_MAP,
    KEYLESS_SLOTS,
    OUTPUT,
    WORD,
    Action,
    FaultKind,
    Layouts,
)
from dtl.collect.decoding import Places, record_decoder
from dtl.collect.draining import drain
from dtl.collect.losses import Losses
from dtl.config.memory import room, row_bytes
from dtl.config.options import MIB, Options
from dtl.kernel.control import Control
from dtl.kernel.maps import Maps
from dtl.kernel.ring import Ring
from dtl.model.values import Fault, Notice, ProbeName
from dtl.providers.base import Probe
from dtl.results.events import CLAUSE, PROBE, VALUES, Batch, Delta, RawEvent, RawRow, Stopped

_CUTS, _SNAPSHOTS, _STATUS, _LAST_SIZE, _DROPS = (
    OUTPUT.offset(name) // WORD for name in ("cuts", "snapshots", "status", "last_size", "drops")
)
_LAST = OUTPUT.offset("last")
_TAKEN = -1  # in place of the last record's size
_FAULT = (
    header("record.h")
    .struct("dtl_fault_record")
    .codec("header.probe", "header.cpu", "site", "kind", "value")
)
_FAULT_TAG = FAULT_RECORD.to_bytes(4, "little")
_COMMIT_TAG = COMMIT_RECORD.to_bytes(4, "little")
_BATCH_BYTES = 256 * 1024  # bytes of records at a time, so that they stay in the processor's cache
_KEPT_BYTES = 4 * MIB  # under bufpolicy ring or fill, if bufsize is not set
_DROP_INTERVAL = 1.0
_AMPLE_BYTES = 2048 * MIB


class Reader:
    """Call `read` while the probes run, `stop` once they have settled, and `finish` after END."""

    def __init__(
        self,
        maps: Maps,
        control: Control,
        layouts: Callable[[], Layouts],
        options: Options,
        *,
        probe: Callable[[int], Probe],
        places: Places,
        other_drops: dict[str, Callable[[], int]],
    ) -> None:
        self._maps, self._control = maps, control
        self._layouts = layouts
        self._probe, self._places = probe, places
        self._ring = Ring(maps["records"])
        # The ring itself is readable whenever it holds a record, and would make its reader spin.
        self._wakeups = select.epoll()
        self._wakeups.register(self._ring.fileno(), select.EPOLLIN | select.EPOLLET)
        self._output = maps["output"].memory
        self._words = memoryview(self._output)[:_LAST].cast("q")
        self._drops = self._words[_DROPS : _DROPS + OUTPUT.member("drops").size // WORD]
        self.losses = Losses(self._drops, other_drops)
        self._drops_due = 0.0
        self._may_advise = not options.aggsize
        self._tight_room = left if (left := room() or 0) < _AMPLE_BYTES else 0
        self._policy, self._room = options.bufpolicy, options.bufsize or _KEPT_BYTES
        self._kept: deque[bytes] = deque()
        self._filled = False
        self._decoders: dict[bytes, Callable[[bytes], RawRow]] = {}
        self._clauses: dict[int, tuple[Action, ...]] = {}
        self._cutting: set[int] = set()
        self._probes: dict[int, ProbeName] = {}
        self._declared: set[int] = set()
        self.pending = False  # the last `read` left records behind
        self.drains = 0  # how often rows have been taken from the aggregations' maps

    def fileno(self) -> int:
        """Readable when the ring has filled past a mark. Until then, read every `switchrate`."""
        return self._wakeups.fileno()

    @property
    def exit_status(self) -> int | None:
        """What exit() was given; 0 if bufpolicy=fill ended the trace; None while it goes on."""
        if self._control.exited:
            return self._words[_STATUS]
        return 0 if self._filled else None

    def read(self) -> list[RawEvent]:
        """Some of what is waiting."""
        self._wakeups.poll(0)
        records = self._ring.take(_BATCH_BYTES)
        self.pending = sum(map(len, records)) >= _BATCH_BYTES // 2
        events = list(self._admit(records))
        if time.monotonic() >= self._drops_due:
            self._drops_due = time.monotonic() + _DROP_INTERVAL
            events += self._news()
        return events

    def sync(self) -> Iterator[RawEvent]:
        """Everything up to this moment, with what every aggregation has gained."""
        self._words[_SNAPSHOTS] += 1
        closed = self._words[_CUTS] + self._words[_SNAPSHOTS] - 1
        self._control.quiesce()
        yield from self._waiting()
        for delta in self._deltas(self._layouts().aggregations, closed):
            yield delta._replace(is_settled=not self._kept)

    def take_exit(self) -> Iterator[RawEvent]:
        """The rest of the records and then exit()'s, for a session that is to carry on."""
        self._control.quiesce()
        yield from self._waiting()
        yield from self._last_record()
        self._words[_LAST_SIZE] = 0

    def stop(self) -> Iterator[RawEvent]:
        """The rest of the records. It leaves the ring empty for END's."""
        yield from self._waiting()
        self._policy = "switch"
        yield from self._decode(list(self._kept))
        self._kept.clear()
        yield Stopped()
        yield from self._last_record()

    def finish(self) -> Iterator[RawEvent]:
        yield from self.sync()
        yield from self._news()

    def unread(self) -> Iterator[bytes]:
        """The records that have yet to be decoded, as bytes in no order."""
        yield from self._ring.peek()
        yield b"".join(record + bytes(-len(record) % WORD) for record in self._kept)
        yield self._output[_LAST : _LAST + max(self._words[_LAST_SIZE], 0)]

    def forget_handles(self) -> None:
        """The decoders remember what handles stood for, and those that are freed can come again."""
        self._decoders.clear()

    def forget_probes(self, ids: Iterable[int]) -> None:
        for id in ids:
            self._probes.pop(id, None)

    def close(self) -> None:
        self._wakeups.close()
        self._ring.close()
        self._drops.release()
        self._words.release()

    def _news(self) -> Iterator[RawEvent]:
        for drop in self.losses.news():
            yield drop
            if self._tight_room and "raise -x" in drop.message:
                yield Notice(
                    f"dtl's cgroup leaves {self._tight_room // MIB} MiB for its tables, and the "
                    "default limits were sized to fit; raise the cgroup's memory limit first"
                )
                self._tight_room = 0
            if drop.kind == "aggregation" and self._may_advise:
                self._may_advise = False
                specs = [each.map for each in self._layouts().aggregations.values()]
                size = max(x.entries * row_bytes(x.key_size, x.value_size) for x in specs)
                yield Notice(f"without -x aggsize, the largest aggregation has {size // MIB} MiB")

    def _waiting(self) -> Iterator[RawEvent]:
        """What the ring holds now, however fast more arrives."""
        left = self._ring.waiting()
        while left > 0 and (records := self._ring.take(_BATCH_BYTES)):
            left -= sum(map(len, records)) + WORD * len(records)
            yield from self._admit(records)

    def _last_record(self) -> Iterator[RawEvent]:
        size, self._words[_LAST_SIZE] = self._words[_LAST_SIZE], _TAKEN
        if size > 0:
            yield from self._decode([self._output[_LAST : _LAST + size]])

    def _admit(self, records: list[bytes]) -> Iterator[RawEvent]:
        if self._policy == "switch":
            yield from self._decode(records)
            return
        for record in _flattened(records):
            if record.startswith(_FAULT_TAG):
                yield self._fault(record)
            elif not self._filled:
                yield from self._keep(record)

    def _keep(self, record: bytes) -> Iterator[Notice]:
        if self._policy == "fill" and len(record) > self._room:
            self._filled = True
            self._control.stop()
            yield Notice("the buffer is full, which ends a trace with bufpolicy=fill")
            return
        self._kept.append(record)
        self._room -= len(record)
        while self._room < 0:
            self._room += len(self._kept.popleft())

    def _decode(self, records: list[bytes]) -> Iterator[RawEvent]:
        decoders = self._decoders
        try:
            rows = [decoders[record[:4]](record) for record in records]
        except KeyError:
            rows = []
            for record in _flattened(records):
                if record.startswith(_FAULT_TAG):
                    yield from self._batch(rows)
                    yield self._fault(record)
                    rows = []
                else:
                    rows.append(self._decoder(record[:4])(record))
        yield from self._batch(rows)

    def _decoder(self, tag: bytes) -> Callable[[bytes], RawRow]:
        if tag not in self._decoders:
            id = int.from_bytes(tag, "little")
            layout = self._layouts().records[id]
            self._decoders[tag] = record_decoder(layout, self._places)
            self._clauses[id] = layout.actions
            if layout.cuts:
                self._cutting.add(id)
        return self._decoders[tag]

    def _batch(self, rows: Sequence[RawRow]) -> Iterator[RawEvent]:
        if not rows:
            return
        for id in set(map(itemgetter(PROBE), rows)):
            self._name(id)
        records = self._layouts().records
        cuts = [
            (id, row[VALUES + index])
            for row in (rows if self._cutting else ())
            for id, index in records[row[CLAUSE]].cuts
            if row[VALUES + index] is not None
        ]
        if cuts:
            self._control.quiesce()
            yield from self._deltas({id for id, _ in cuts}, max(epoch for _, epoch in cuts))
        yield Batch(rows, self._clauses, self._probes)

    def _deltas(self, ids: Iterable[int], closed: int) -> Iterator[Delta]:
        known = self._layouts().aggregations
        for id in sorted(known.keys() - self._declared):
            self._declared.add(id)
            yield Delta(known[id].shape)
        for name in sorted({known[id].map.name for id in ids if id in known}):
            if table := self._maps.get(name):
                slots = self._maps.get(KEYLESS_SLOTS.name) if name == KEYLESS_MAP else None
                self.drains += 1
                yield from drain(table, slots, closed, known, self._places)

    def _name(self, id: int) -> ProbeName:
        if id not in self._probes:
            self._probes[id] = ProbeName(*self._probe(id)[:4])
        return self._probes[id]

    def _fault(self, record: bytes) -> Fault:
        probe, cpu, site, kind, value = _FAULT.unpack(record)
        clause, action, source, line = self._layouts().fault_sites[site]
        message = FaultKind(kind).describe(value)
        return Fault(cpu, probe, self._name(probe), clause, action, message, source, line)


def _flattened(records: Iterable[bytes]) -> Iterator[bytes]:
    """With the records that each committed speculation holds in its place."""
    for record in records:
        if not record.startswith(_COMMIT_TAG):
            yield record
            continue
        position = HEADER_BYTES
        while position < len(record):
            start = position + WORD
            position = start + int.from_bytes(record[position:start], "little")
            yield record[start:position]
