"""Searches the kernel's memory for handles: the ids of stacks, and words with a module's id.

A handle goes from a variable to a speculation, and from either to the ring or to an aggregation,
but never back. So they are searched in that order, and the firings in flight are waited out
before each step. builtins/c/handles.h covers a handle that goes from one variable to another.
Any word that looks like a handle counts as one, which at worst keeps something for longer.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator

from dtl.abi.headers import header
from dtl.abi.layout import HANDLES, HEADER_BYTES, WORD, Layouts
from dtl.abi.linkage import MapKind
from dtl.config.options import MIB, Options
from dtl.ir.allocation import Allocation
from dtl.kernel.control import Control
from dtl.kernel.maps import Map, Maps

_C = header("handles.h")
_SHIFT, _MARKS = _C["DTL_MARK_SHIFT"], _C["DTL_MARKS"]
_SEARCHES = header("firing.h").struct("dtl_control").offset("searches") // WORD
_SPECULATION = header("speculate_support.h").struct("speculation")


class Unsettled(Exception):
    """A firing would not end, so it may hold a handle that no search can see."""


def settle(control: Control) -> None:
    if not control.quiesce():
        raise Unsettled


class Search:
    """It finds every handle that was anywhere when it was made, and has not been read out since."""

    def __init__(
        self, maps: Maps, control: Control, allocation: Allocation, options: Options
    ) -> None:
        self._maps, self._control, self._allocation = maps, control, allocation
        self._specsize = options.specsize // WORD * WORD
        self.marks = bytes(_MARKS)  # once `words` has ended
        if table := maps.get("handle_marks"):
            table.memory[:_MARKS] = self.marks
        with memoryview(maps["control"].memory) as memory, memory.cast("Q") as words:
            words[_SEARCHES] += 1  # providers drop the ids that they keep between firings
        settle(control)

    def words(self, unread: Callable[[], Iterable[bytes]]) -> Iterator[set[int]]:
        """A part at a time. `unread` gives the records that have yet to be decoded."""
        for data in self._memory(unread):
            for start in range(0, len(data), MIB):
                part = data[start : start + MIB]
                yield set(memoryview(part)[: len(part) // WORD * WORD].cast("Q"))

    def probes(self, unread: Callable[[], Iterable[bytes]]) -> set[int]:
        """The ids that records may have, which are the high halves of their first words."""
        found: set[int] = set()
        for data in self._records(unread):
            found.update(memoryview(data)[: len(data) // WORD * WORD].cast("I")[1::2])
        return found

    def marked(self, handles: Iterable[int]) -> list[int]:
        """Those that a clause may have read from a variable during the search."""
        marks = self.marks
        return [each for each in handles if marks[each >> _SHIFT & _MARKS - 1]]

    def _memory(self, unread: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
        maps, layouts = self._maps, self._allocation.layouts
        for table in filter(None, map(maps.get, self._allocation.holders)):
            if table.spec.kind is MapKind.ARRAY:
                yield from _ranges(table, [(0, table.spec.value_size)])
            else:
                for keys, values in table.batches():
                    yield from (keys, values)
        settle(self._control)
        if table_of_marks := maps.get("handle_marks"):
            self.marks = table_of_marks.memory[:_MARKS]
        if in_records(layouts):
            yield from self._records(unread)
        names = {
            each.map.name
            for each in layouts.aggregations.values()
            if each.located or any(key.kind in HANDLES for key in each.shape.keys)
        }
        for table in filter(None, map(maps.get, names)):
            yield from (keys for keys, _ in table.batches())

    def _records(self, unread: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
        yield from self._speculated()
        settle(self._control)
        yield from unread()

    def _speculated(self) -> Iterator[bytes]:
        states, buffers = self._maps.get("speculations"), self._maps.get("speculated")
        if not (states and buffers):
            return
        codec, size = _SPECULATION.codec("asked"), self._specsize
        used = [
            (HEADER_BYTES + n * (HEADER_BYTES + size), min(asked, size))
            for n in range(states.spec.entries)
            if (asked := codec.unpack_from(states.memory, n * _SPECULATION.size)[0])
        ]
        yield from _ranges(buffers, used)


def in_records(layouts: Layouts) -> bool:
    """Whether some record has a handle."""
    return any(slot.field.kind in HANDLES for x in layouts.records.values() for slot in x.slots)


def _ranges(table: Map, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """Each is mapped only while it is copied, since all that is mapped counts in dtl's memory."""
    for start, size in ranges:
        inside = start % mmap.PAGESIZE
        with table.map_range(start - inside, inside + size, writable=False) as memory:
            data = memory[inside:]
        yield data
