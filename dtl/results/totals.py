"""Each aggregation's running totals, and their order when they print.

Rows are held by how their keys print, so stacks that read the same are one row before anything
is sorted or truncated.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from math import isqrt
from operator import add
from typing import Any

from dtl.abi import scales
from dtl.abi.layout import Shape
from dtl.config.options import Options
from dtl.lang.types import INT64, wrap
from dtl.model.frames import RawSymbol
from dtl.model.values import Aggregation, Histogram, Key, Row, WithPercentiles
from dtl.results.events import Delta
from dtl.results.naming import Identity, Namer

State = Any
"""The numbers of a Change, or a histogram's count at each mark; None while there is nothing."""


def _stddev(count: int, total: int, squares: int) -> int:
    return isqrt(max(count * squares - total * total, 0)) // count if count > 0 else 0


_RESULTS: dict[str, Callable[..., int]] = {
    "avg": lambda count, total: scales.divide(total, count) if count else 0,
    "stddev": _stddev,
}
_MERGES: dict[str, Callable[[int, int], int]] = {"min": min, "max": max}


class Totals:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.normal = 1
        self.printed = False
        self.has_news = False  # it has gained something since it was last printed or emptied
        self.addresses: dict[str, dict[int, RawSymbol]] = {"A": {}, "a": {}}  # by conversion
        self._period = 0
        self._keys: dict[Identity, tuple[Key, ...]] = {}
        self._states: dict[Identity, State] = {}
        self._pending: deque[Delta] = deque()  # they come in the order of their epochs

    def __len__(self) -> int:
        return len(self._states)

    def receive(self, delta: Delta) -> None:
        if delta.changes:
            self._pending.append(delta)
        self.addresses["A"].update((symbol.address, symbol) for symbol in delta.user_addresses)
        self.addresses["a"].update((symbol.address, symbol) for symbol in delta.kernel_addresses)

    def advance(self, namer: Namer, epoch: int | None = None) -> None:
        """Takes in what was gained up to that epoch, or all of it."""
        name, histogram = namer.key_namer(self.shape.keys), self.shape.scale is not None
        while self._pending and (epoch is None or self._pending[0].epoch <= epoch):
            for raw, state in self._pending.popleft().changes:
                self._merge(*name(raw), {state[0]: state[1]} if histogram else state)

    def absorb(self, other: Totals) -> None:
        for identity, state in other._states.items():
            self._merge(identity, other._keys[identity], state)
        for letter, symbols in other.addresses.items():
            self.addresses[letter].update(symbols)
        self.normal = other.normal

    def clear(self) -> None:
        self._states = dict.fromkeys(self._states)
        self._period += 1
        self.has_news = False

    def truncate(self, count: int) -> None:
        """Keeps the greatest rows, or the least if `count` is negative."""
        self._period += not count
        rows = self._states if count else ()
        ranked = sorted(rows, key=lambda row: (self._rank(row), row), reverse=count > 0)
        self._states = {row: self._states[row] for row in ranked[: abs(count)]}
        self._keys = {row: self._keys[row] for row in self._states}

    def keep_first(self, count: int) -> int:
        """Keeps the rows that came first, and gives the number of the others."""
        others = list(islice(self._states, count, None))
        for row in others:
            del self._states[row], self._keys[row]
        return len(others)

    def bucket_span(self) -> int:
        """How many buckets lie from the lowest that any row uses to the highest."""
        marks = {mark: 1 for state in self._states.values() for mark in state or ()}
        return len(scales.histogram(self.shape.scale, marks).buckets) if self.shape.scale else 0

    def _merge(self, identity: Identity, keys: tuple[Key, ...], gained: State) -> None:
        self._keys.setdefault(identity, keys)
        self.has_news = True
        state = self._states.get(identity)
        if state is None or gained is None:
            self._states[identity] = state or gained
        elif self.shape.scale is not None:
            for mark, count in gained.items():
                state[mark] = state.get(mark, 0) + count
        else:
            merge = _MERGES.get(self.shape.function, add)
            self._states[identity] = tuple(map(merge, state, gained))

    def _result(self, identity: Identity) -> int:
        state = self._states.get(identity)
        if state is None:
            return 0
        result = _RESULTS.get(self.shape.function)
        return result(*state) if result else wrap(state[0], INT64)

    def _rank(self, identity: Identity) -> int | tuple[int, int]:
        if self.shape.scale is None:
            return self._result(identity)
        counts = self._states.get(identity) or {}
        return sum(mark * count for mark, count in counts.items()), counts.get(0, 0)

    def _is_zero(self, identity: Identity) -> bool:
        if self.shape.scale is None:
            return not self._result(identity)
        return not any((self._states.get(identity) or {}).values())

    def _value(self, identity: Identity, percentiles: bool) -> int | Histogram:
        if self.shape.scale is None:
            return scales.divide(self._result(identity), self.normal)
        found = scales.histogram(self.shape.scale, self._states.get(identity) or {}, self.normal)
        return WithPercentiles(found.buckets) if percentiles else found


def snapshot(group: Sequence[Totals], options: Options) -> tuple[Aggregation, ...]:
    """Aggregations to print side by side: each has a row, zero if need be, for every key."""
    keys: dict[Identity, tuple[Key, ...]] = {}
    for totals in group:
        keys.update(totals._keys)
    shown = [
        identity
        for identity in keys
        if not (options.aggskipzero and all(totals._is_zero(identity) for totals in group))
    ]
    shown.sort(key=_order(group, options), reverse=options.aggsortrev)
    return tuple(
        Aggregation(
            totals.shape.name,
            totals.shape.function,
            tuple([Row(keys[row], totals._value(row, options.percentiles)) for row in shown]),
            totals._period,
            tuple(key.size for key in totals.shape.keys),
        )
        for totals in group
    )


def _order(group: Sequence[Totals], options: Options) -> Callable[[Identity], Any]:
    """A position that is out of range counts as the first, and the comparison wraps around."""
    first = options.aggsortpos if options.aggsortpos < len(group) else 0
    ranks = [totals._rank for totals in (*group[first:], *group[:first])]
    start = options.aggsortkeypos if options.aggsortkeypos < len(group[0].shape.keys) else 0
    if options.aggsortkey:
        return lambda keys: keys[start:] + keys[:start]
    return lambda keys: (*[rank(keys) for rank in ranks], keys[start:] + keys[:start])
