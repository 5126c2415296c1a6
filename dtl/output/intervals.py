"""What an aggregation gained between one printing and the next, for a heat map over time."""

from __future__ import annotations

from collections import Counter

from dtl.base.tuples import NamedTuple
from dtl.model.frames import Stack
from dtl.model.values import Aggregation, Histogram
from dtl.output.profile import Keys, frames_of, function_label, is_additive, key_label

_MOST_ROWS = 40  # of a heat map of keys; one of a histogram has all its buckets
_OTHERS = "(all others)"


class HeatMap(NamedTuple):
    rows: list[str]  # from the top
    ends: list[int | None]  # the `timestamp` at which each interval ended
    cells: list[list[int | None]]  # by interval, then by row. None: no value fell there


class Intervals:
    """A histogram is split by bucket, a stack by its innermost function, and the rest by key."""

    def __init__(self) -> None:
        self._last: tuple[int, Counter[str]] = (-1, Counter())  # its period, and its values
        self._gains: list[tuple[int | None, dict[str, int]]] = []
        self._bounds: dict[str, float] = {}  # by a bucket's label
        self._additive = True

    def add(self, snapshot: Aggregation, timestamp: int | None) -> None:
        self._additive = is_additive(snapshot.function)
        values = self._values(snapshot)
        period, earlier = self._last
        self._last = (snapshot.period, values.copy())
        if self._additive and period == snapshot.period:
            values.subtract({row: earlier[row] for row in values})
        self._gains.append((timestamp, {row: value for row, value in values.items() if value}))

    def heat_map(self) -> HeatMap | None:
        """None unless it was printed at least twice."""
        if len(self._gains) < 2:
            return None
        sizes: Counter[str] = Counter()
        for _, gains in self._gains:
            sizes.update({row: abs(value) for row, value in gains.items()})
        if self._bounds:
            rows = sorted(self._bounds, key=self._bounds.__getitem__, reverse=True)
        else:
            rows = [row for row, _ in sizes.most_common(_MOST_ROWS)]
        cells = [[gains.get(row) for row in rows] for _, gains in self._gains]
        if self._additive and len(rows) < len(sizes):
            for column, (_, gains) in zip(cells, self._gains, strict=True):
                column.append(sum(gains.values()) - sum(filter(None, column)) or None)
            rows.append(_OTHERS)
        return HeatMap(rows, [end for end, _ in self._gains], cells) if sizes else None

    def _values(self, snapshot: Aggregation) -> Counter[str]:
        values: Counter[str] = Counter()
        for keys, value in snapshot.rows:
            if isinstance(value, Histogram):
                for bucket in value.buckets if value.total else ():
                    # llquantize's middle bucket has a shorter label when it is the lowest.
                    label = bucket.label.removeprefix("abs() ")
                    values[label] += bucket.hits
                    self._bounds[label] = float("-inf") if bucket.low is None else bucket.low
            elif self._additive:
                values[row_label(keys, 1)] += value
            else:
                values[row_label(keys)] = value
        return values


def row_label(keys: Keys, most_frames: int | None = None) -> str:
    """A row's keys on one line, with the functions of its stacks innermost first."""
    plain = [key_label(key) for key in keys if not isinstance(key, Stack)]
    callers = " < ".join(map(function_label, frames_of(keys)[::-1][:most_frames]))
    return ", ".join(filter(None, (*plain, callers))) or "(all)"
