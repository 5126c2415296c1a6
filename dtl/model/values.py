"""What a trace yields, as Python values.

A string holds the target's bytes decoded as UTF-8 with `surrogateescape`, so `encode` gives
them back exactly. Nothing in a value is escaped: that is up to whoever shows it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import TypeAlias

from dtl.base.tuples import NamedTuple
from dtl.model.frames import Frame, Stack

_ROUNDING = 1e-13  # more than adding up the shares of a histogram's buckets can lose


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


_CONTROLS = {
    **{code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F) if chr(code) not in "\t\n"},
    **{code: f"\\u{code:04x}" for code in range(0x80, 0xA0)},
    **{0xDC00 + byte: f"\\x{byte:02x}" for byte in range(0x80, 0x100)},
}


def printable(text: str) -> str:
    """The text with all that a terminal would act on, and all invalid UTF-8, spelt out."""
    return text if text.isprintable() else text.translate(_CONTROLS)


class Symbol(NamedTuple):
    """A named address, from ufunc(), umod(), uaddr() and their kin."""

    text: str
    frame: Frame | None = None  # None where the address lay in no mapped code

    def __str__(self) -> str:
        return self.text


class Bucket(NamedTuple):
    """The values from `low` to `high`, both included. None is no limit."""

    label: str  # as in the value column of a printed histogram
    low: int | None
    high: int | None
    hits: int  # already divided, after normalize()
    share: float = 0.0  # of the whole histogram, before any division; negative if the hits are


class Histogram(NamedTuple):
    """The buckets that are in use, those between them, and one empty one at each end."""

    buckets: tuple[Bucket, ...]

    @property
    def total(self) -> int:
        return sum(bucket.hits for bucket in self.buckets)

    def percentiles(self, percents: Iterable[int] = (50, 90, 99)) -> dict[int, Bucket]:
        """The bucket in which each lies. There are none if it is empty, or a count is negative."""
        shares = [bucket.share for bucket in self.buckets]
        if not any(shares) or min(shares) < 0:
            return {}
        reached = list(accumulate(shares))
        return {p: self.buckets[bisect_left(reached, p / 100 - _ROUNDING)] for p in percents}


class WithPercentiles(Histogram):
    """A histogram that prints its percentiles too."""

    __slots__ = ()


def add_histograms(one: Histogram, other: Histogram | None) -> Histogram:
    """Both have the same scale. Empty buckets between their ranges are not filled in."""
    if other is None:
        return one
    merged = {bucket.low: bucket for bucket in other.buckets}
    for bucket in one.buckets:
        known = merged.get(bucket.low)
        merged[bucket.low] = bucket._replace(hits=bucket.hits + (known.hits if known else 0))
    whole = sum(abs(bucket.hits) for bucket in merged.values()) or 1
    ordered = sorted(merged.values(), key=lambda bucket: (bucket.low is not None, bucket.low))
    return Histogram(tuple(bucket._replace(share=bucket.hits / whole) for bucket in ordered))


Key: TypeAlias = int | str | bytes | Stack | Symbol


class Row(NamedTuple):
    keys: tuple[Key, ...]
    value: int | Histogram  # already divided, after normalize()


class Aggregation(NamedTuple):
    """One aggregation at one moment. As an event, it is one that the script never printed."""

    name: str  # with its @
    function: str  # count, sum, min, max, avg, stddev, quantize, lquantize or llquantize
    rows: tuple[Row, ...]  # in the order in which they print
    period: int = 0  # how often it has been emptied, by clear() or by trunc() to nothing
    key_sizes: tuple[int, ...] = ()  # in bytes; an integer key's column is as wide as its type


Value: TypeAlias = "Key | float | Aggregation | Mapping[str, Value] | list[Value] | None"
"""print() gives a struct as a mapping and an array as a list; tracemem() gives bytes.

None is what print() gives for an empty optional, a nil interface or a null smart pointer.
"""


class ProbeName(NamedTuple):
    provider: str
    module: str
    function: str
    name: str

    def __str__(self) -> str:
        return ":".join(self)


class Item(NamedTuple):
    """What one action recorded."""

    action: str  # printf, trace, printa, ustack, tracemem, print, ufunc, system, ...
    values: tuple[Value, ...]  # for printf, its arguments; for printa, the aggregations
    text: str  # as the action prints them


class Stamp(NamedTuple):
    """When a record was made, and by whom."""

    timestamp: int
    pid: int
    tid: int
    goid: int  # 0 outside a goroutine
    execname: str
    thread: str  # its name


class Record(NamedTuple):
    """One run of one clause."""

    cpu: int
    probe_id: int
    probe: ProbeName
    items: tuple[Item, ...]
    line: str  # all that the text format shows for it, the CPU and probe columns included
    stamp: Stamp | None = None  # with the option `timeline`

    @property
    def text(self) -> str:
        """What the clause's actions print."""
        return "".join(item.text for item in self.items)


class Fault(NamedTuple):
    """A run-time error, which abandoned one clause. `str(fault)` is DTrace's line for it."""

    cpu: int
    probe_id: int
    probe: ProbeName
    clause: int  # counted from 1
    action: int  # counted from 1; 0 is the predicate
    message: str  # as in "invalid address (0x0)"
    source: str  # the script's name
    line: int

    def __str__(self) -> str:
        place = f"action #{self.action}" if self.action else "predicate"
        return (
            f"error on enabled probe ID {self.clause} (ID {self.probe_id}: {self.probe}): "
            f"{self.message} in {place} at line {self.line} of {self.source}"
        )


class Drop(NamedTuple):
    """Data lost since the last Drop of this kind. `str(drop)` is the line that reports it."""

    # record, aggregation, row, dynamic variable, speculative, speculation, stack, firing or clause;
    # or millisecond, of the time for which -x budget had the probes out
    kind: str
    lost: int
    message: str  # the count, the cause, and the option that raises the limit

    def __str__(self) -> str:
        return self.message


class Notice(NamedTuple):
    """A warning or a hint from dtl itself."""

    message: str

    def __str__(self) -> str:
        return self.message


Event: TypeAlias = Record | Aggregation | Fault | Drop | Notice
