"""Finding an address among sorted ranges that may nest."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from dtl.binary import columns


def pack_ranges(starts: Sequence[int], ends: Sequence[int]) -> bytes:
    """What Ranges takes. Of ranges that start together, the outer must come first."""
    parts = (starts, ends, _enclosing(starts, ends))
    return columns.pack([columns.pack_numbers(part) for part in parts])


def _enclosing(starts: Sequence[int], ends: Sequence[int]) -> Iterator[int]:
    """For each range, one more than the index of the latest that is open at its start, or 0."""
    unfinished: list[int] = []
    for index, start in enumerate(starts):
        while unfinished and ends[unfinished[-1]] <= start:
            unfinished.pop()
        yield unfinished[-1] + 1 if unfinished else 0
        unfinished.append(index)


class Ranges:
    def __init__(self, packed: bytes) -> None:
        self.starts, self.ends, self._outer = map(columns.numbers, columns.unpack(packed))

    def innermost(self, address: int) -> int | None:
        """The index of the range that holds an address. An empty range holds only its start."""
        index = bisect_right(self.starts, address) - 1
        while index >= 0:
            if address < self.ends[index] or address == self.starts[index]:
                return index
            index = self._outer[index] - 1
        return None
