"""Each aggregation's running totals, and their order when they print.

Rows are held by how their keys print, so stacks that read the same are one row before anything
is sorted or truncated.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, islice, repeat
from math import isqrt
from operator import add
from sys import getsizeof
from typing import Any

from dtl.abi import scales
from dtl.abi.layout import Shape
from dtl.config.options import Options
from dtl.model.frames import Image, Location, RawStack, RawSymbol
from dtl.model.values import Aggregation, Histogram, Key, Row, WithPercentiles
from dtl.results.events import Delta
from dtl.results.frame_table import FrameTable
from dtl.results.naming import KeyCodec, Namer, Packed

_SIGN = 1 << 63
_SLICE_ROWS = 1024
_ROW_BYTES = 240  # besides its keys: two tuples, a number, and a place in a dict
_FEW_FRAMES = 10_000

State = Any
"""The numbers of a Change, or a histogram's count at each mark; None while there is nothing."""


def _stddev(count: int, total: int, squares: int) -> int:
    return isqrt(max(count * squares - total * total, 0)) // count if count > 0 else 0


_RESULTS: dict[str, Callable[..., int]] = {
    "avg": lambda count, total: scales.divide(total, count) if count else 0,
    "stddev": _stddev,
}
_MERGES: dict[str, Callable[[int, int], int]] = {"min": min, "max": max}


class Quota:
    """The bytes that some aggregations' totals may take between them."""

    def __init__(self, most: int) -> None:
        self.left = most
        self.refused: Counter[str] = Counter()  # rows that found no room, by aggregation


def _weight(keys: Packed) -> int:
    return _ROW_BYTES + sum(map(getsizeof, keys))


class Totals:
    def __init__(self, shape: Shape, namer: Namer, quota: Quota | None = None) -> None:
        self.shape = shape
        self._quota, self._charged = quota if shape.keys else None, 0
        self._codec = KeyCodec(shape.keys, namer)
        self.normal = 1
        self.printed = False
        self.has_news = False  # it has gained something since it was last printed or emptied
        self.addresses: dict[str, dict[int, RawSymbol]] = {"A": {}, "a": {}}  # by conversion
        self._period = 0
        self._states: dict[Packed, State] = {}  # by the keys' identity
        self._keys: dict[Packed, Packed] = {}  # where they differ from it
        self._pending: deque[Delta] = deque()  # they come in the order of their epochs

    def __len__(self) -> int:
        return len(self._states)

    def receive(self, delta: Delta) -> None:
        if delta.changes:
            self._pending.append(delta)
        self.addresses["A"].update((symbol.address, symbol) for symbol in delta.user_addresses)
        self.addresses["a"].update((symbol.address, symbol) for symbol in delta.kernel_addresses)
        if delta.is_settled:
            self.advance()

    def advance(self, epoch: int | None = None) -> None:
        """Takes in what was gained up to that epoch, or all of it."""
        pack, histogram = self._codec.pack, self.shape.scale is not None
        while self._pending and (epoch is None or self._pending[0].epoch <= epoch):
            for raw, state in self._pending.popleft().changes:
                keys = pack(raw)
                if not self._quota or self._admit(keys, self._quota):
                    self._merge(keys, {state[0]: state[1]} if histogram else state)

    def _admit(self, keys: Packed, quota: Quota) -> bool:
        if self._codec.identity(keys) in self._states:
            return True
        if (weight := _weight(keys)) > quota.left:
            quota.refused[self.shape.name] += 1
            return False
        quota.left -= weight
        self._charged += weight
        return True

    def unnamed_images(self) -> set[Image]:
        """Those of the addresses that it holds, and has yet to name."""
        raw = [key for delta in self._pending for keys, _ in delta.changes for key in keys]
        raw += self.addresses["A"].values()
        places = [each.location for each in raw if isinstance(each, RawSymbol)]
        stacks = [each.locations for each in raw if isinstance(each, RawStack)]
        return {at.image for at in chain(places, *stacks) if isinstance(at, Location)}

    def repack(self, namer: Namer) -> None:
        """Goes over to the namer's new table of frames."""
        old, has_news = copy(self), self.has_news
        self._codec, self._states, self._keys = KeyCodec(self.shape.keys, namer), {}, {}
        self.absorb(old)
        self.has_news = has_news

    def absorb(self, other: Totals) -> None:
        for identity, state in other._states.items():
            self._merge(self._codec.adopt(other._keys.get(identity, identity), other._codec), state)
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
        ranked = sorted(self._states if count else (), key=self._codec.order, reverse=count > 0)
        ranked.sort(key=self._rank, reverse=count > 0)
        self._states = {row: self._states[row] for row in ranked[: abs(count)]}
        self._keys = {row: keys for row, keys in self._keys.items() if row in self._states}
        if self._quota:
            before, self._charged = self._charged, sum(map(_weight, self._states))
            self._quota.left += before - self._charged

    def keep_first(self, count: int) -> int:
        """Keeps the rows that came first, and gives the number of the others."""
        others = list(islice(self._states, count, None))
        for row in others:
            del self._states[row]
            self._keys.pop(row, None)
        return len(others)

    def bucket_span(self) -> int:
        """How many buckets lie from the lowest that any row uses to the highest."""
        marks = {mark: 1 for state in self._states.values() for mark in state or ()}
        return len(scales.histogram(self.shape.scale, marks).buckets) if self.shape.scale else 0

    def _merge(self, keys: Packed, gained: State) -> None:
        identity = self._codec.identity(keys)
        if identity != keys and identity not in self._states:
            self._keys[identity] = keys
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

    def _result(self, identity: Packed) -> int:
        state = self._states.get(identity)
        if state is None:
            return 0
        result = _RESULTS.get(self.shape.function)
        return result(*state) if result else (state[0] + _SIGN) % (2 * _SIGN) - _SIGN

    def _rank(self, identity: Packed) -> int | tuple[int, int]:
        if self.shape.scale is None:
            return self._result(identity)
        counts = self._states.get(identity) or {}
        return sum(mark * count for mark, count in counts.items()), counts.get(0, 0)

    def _is_zero(self, identity: Packed) -> bool:
        if self.shape.scale is None:
            return not self._result(identity)
        return not any((self._states.get(identity) or {}).values())

    def _value(self, identity: Packed, percentiles: bool) -> int | Histogram:
        if self.shape.scale is None:
            return scales.divide(self._result(identity), self.normal)
        found = scales.histogram(self.shape.scale, self._states.get(identity) or {}, self.normal)
        return WithPercentiles(found.buckets) if percentiles else found


def snapshot(group: Sequence[Totals], options: Options) -> tuple[Aggregation, ...]:
    """Aggregations to print side by side: each has a row, zero if need be, for every key."""
    return _rows_of(group, _sorted(group, options), options)


def in_slices(totals: Totals, options: Options) -> Iterator[Aggregation]:
    """A snapshot, a few rows at a time, so that they are never all unpacked at once."""
    rows = _sorted([totals], options)
    for start in range(0, len(rows), _SLICE_ROWS):
        yield from _rows_of([totals], rows[start : start + _SLICE_ROWS], options)


def _rows_of(
    group: Sequence[Totals], rows: Sequence[Packed], options: Options
) -> tuple[Aggregation, ...]:
    def keys_of(row: Packed) -> tuple[Key, ...]:
        holder = group[0] if len(group) == 1 else next(t for t in group[::-1] if row in t._states)
        return holder._codec.unpack(holder._keys.get(row, row))

    keys = [*map(keys_of, rows)]
    return tuple(
        Aggregation(
            totals.shape.name,
            totals.shape.function,
            tuple(map(Row, keys, map(totals._value, rows, repeat(options.percentiles)))),
            totals._period,
            tuple(key.size for key in totals.shape.keys),
        )
        for totals in group
    )


def _sorted(group: Sequence[Totals], options: Options) -> list[Packed]:
    """A position that is out of range counts as the first, and the comparison wraps around."""
    rows = list(group[0]._states)
    if group[1:]:
        rows = list(dict.fromkeys(row for totals in group for row in totals._states))
    if options.aggskipzero:
        rows = [row for row in rows if not all(totals._is_zero(row) for totals in group)]
    order, count = group[0]._codec.order, len(group[0].shape.keys)
    start = options.aggsortkeypos if options.aggsortkeypos < count else 0

    def by_keys(row: Packed) -> Any:
        keys = order(row)
        return keys[0] if count == 1 else keys[start:] + keys[:start]

    # The sort is stable, so what matters least goes first.
    rows.sort(key=by_keys, reverse=options.aggsortrev)
    first = options.aggsortpos if options.aggsortpos < len(group) else 0
    for totals in () if options.aggsortkey else reversed((*group[first:], *group[:first])):
        rows.sort(key=totals._rank, reverse=options.aggsortrev)
    return rows


class Tidier:
    """Drops the frames that no row holds any longer, each time that their table has doubled."""

    def __init__(self, namer: Namer) -> None:
        self._namer = namer
        self._limit = _FEW_FRAMES

    def tidy(self, every: Iterable[Totals]) -> None:
        if len(self._namer.frames) > self._limit:
            self._namer.frames = FrameTable()
            for totals in every:
                totals.repack(self._namer)
            self._limit = max(2 * len(self._namer.frames), _FEW_FRAMES)
