"""Raw events: what the kernel said, decoded but not yet named. A recording is a file of these.

A raw value is an int, a float, bytes (a string is cut at its NUL), a RawStack, a RawSymbol or a
Typed, as its Field says; or None, in an action that did not run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dtl.abi.layout import Action, Shape
from dtl.base.tuples import NamedTuple
from dtl.model.frames import RawSymbol
from dtl.model.values import Drop, Fault, Notice, ProbeName

RawRow = Sequence[Any]
CLAUSE, PROBE, CPU, THREAD, VALUES = range(5)
"""The indices of a row. The values of all its clause's actions follow one another."""


class Batch(NamedTuple):
    """Records, in order."""

    rows: Sequence[RawRow]
    clauses: Mapping[int, tuple[Action, ...]]  # at least those that the rows name
    probes: Mapping[int, ProbeName]


Change = tuple[tuple[Any, ...], tuple[int, ...]]
"""A row's keys, and what it gained: a count, a sum, a least or a greatest value; (count, sum) for
avg, and the sum of squares too for stddev; (mark, count) for a bucket of a histogram."""


class Delta(NamedTuple):
    """What an aggregation gained in one epoch. With no changes, it only declares it."""

    shape: Shape
    epoch: int = 0
    changes: Sequence[Change] = ()
    user_addresses: Sequence[RawSymbol] = ()  # of integer keys that print by %A
    kernel_addresses: Sequence[RawSymbol] = ()  # and by %a
    is_settled: bool = False  # no action that is still to come is of an earlier epoch


class Stopped(NamedTuple):
    """The probes have stopped. Only the records of exit() and END are still to come."""


class IntervalEnd(NamedTuple):
    """An interval of --every is over: what is not yet printed prints, and aggregations restart."""


RawEvent = Batch | Delta | Stopped | IntervalEnd | Fault | Drop | Notice
