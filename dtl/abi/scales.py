"""How quantize, lquantize and llquantize divide the integers into buckets.

A bucket is known by its *mark*, the number that labels it. builtins/c/aggregate.h finds the same
marks in the kernel, and a mark always lies in its own bucket.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from dtl.base.tuples import NamedTuple
from dtl.model.values import Bucket, Histogram

MOST_STEPS = 65535
_LAST_POWER = 1 << 62


class Range(NamedTuple):
    mark: int
    low: int | None
    high: int | None
    label: str


def _mirrored(positive: Range) -> Range:
    mark, _, high, _ = positive
    label = f"<= {-mark}" if positive.label.startswith(">=") else str(-mark)
    return Range(-mark, None if high is None else -high, -mark, label)


class Powers(NamedTuple):
    """quantize: 0, and each power of two on either side of it."""

    def range_of(self, value: int) -> Range:
        if value < 0:
            return _mirrored(self.range_of(-value))
        low = min(1 << value.bit_length() >> 1, _LAST_POWER)
        return Range(low, low, None if low == _LAST_POWER else max(2 * low - 1, 0), str(low))

    @property
    def first_when_empty(self) -> int:
        return -1


class Linear(NamedTuple):
    """lquantize: `levels` steps up from `base`, and a bucket beyond each end."""

    base: int
    step: int
    levels: int

    @property
    def limit(self) -> int:
        return self.base + self.step * self.levels

    def range_of(self, value: int) -> Range:
        if value < self.base:
            return Range(self.base - 1, None, self.base - 1, f"< {self.base}")
        if value >= self.limit:
            return Range(self.limit, self.limit, None, f">= {self.limit}")
        low = value - (value - self.base) % self.step
        return Range(low, low, low + self.step - 1, str(low))

    @property
    def first_when_empty(self) -> int:
        return self.base - 1


class LogLinear(NamedTuple):
    """llquantize: each power of `factor` is cut in steps, on either side of zero."""

    factor: int
    low_magnitude: int
    high_magnitude: int
    steps: int

    @property
    def floor(self) -> int:
        return int(self.factor**self.low_magnitude)

    @property
    def ceiling(self) -> int:
        return int(self.factor ** (self.high_magnitude + 1))

    def range_of(self, value: int) -> Range:
        start = self.floor
        if abs(value) < start:
            return Range(0, 1 - start, start - 1, f"abs() < {start}" if start > 1 else "0")
        if value < 0:
            return _mirrored(self.range_of(-value))
        if value >= self.ceiling:
            return Range(self.ceiling, self.ceiling, None, f">= {self.ceiling}")
        while start * self.factor <= value:
            start *= self.factor
        width = max(start * self.factor // self.steps, 1)
        aligned = value - value % width
        low = max(aligned, start)
        return Range(low, low, aligned + width - 1, str(low))

    @property
    def first_when_empty(self) -> int:
        return 0


Scale = Powers | Linear | LogLinear


def histogram(scale: Scale, counts: Mapping[int, int], normal: int = 1) -> Histogram:
    """From the count at each mark."""
    total = sum(map(abs, counts.values())) or 1
    buckets: list[Bucket] = []
    for mark, low, high, label in _shown(scale, [mark for mark in counts if counts[mark]]):
        count = counts.get(mark, 0)
        if not buckets:  # with nothing below it, llquantize's middle bucket is just the lowest
            label = label.removeprefix("abs() ")
        buckets.append(Bucket(label, low, high, divide(count, normal), count / total))
    return Histogram(tuple(buckets))


def divide(dividend: int, divisor: int) -> int:
    """As C divides: toward zero."""
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _shown(scale: Scale, used: list[int]) -> Iterator[Range]:
    if used:
        first, last = scale.range_of(min(used)), max(used)
        current = first if first.low is None else scale.range_of(first.low - 1)
    else:
        current = scale.range_of(scale.first_when_empty)
        last = scale.range_of((current.high or 0) + 1).mark
    yield current
    while current.mark <= last and current.high is not None:
        current = scale.range_of(current.high + 1)
        yield current
