"""Finds functions in a unit without reading the types that are most of it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise

from dtl.binary import columns
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.units import Unit
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.ranges import Ranges, pack_ranges

WHOLE_UNIT = 0
"""In place of a function's position."""

_FUNCTIONS = frozenset((codes.SUBPROGRAM,))
_SCOPES = frozenset((codes.NAMESPACE, codes.CLASS, codes.STRUCTURE, codes.UNION))
_DEEPEST_SCOPE = 32
_SMALL_UNIT = 32 << 10  # bytes; it is read whole, which saves on entries in the cache
_EVERYWHERE = (0, (1 << 64) - 1, WHOLE_UNIT)

_Entry = tuple[int, int, int]  # position, depth, tag


class Skim:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._levels: dict[int, list[_Entry]] = {}

    def pack_functions(self, *, nested: bool) -> bytes:
        """What Spans takes. Few are `nested` in a type or in another function."""
        unit = self._unit
        if len(unit.data) < _SMALL_UNIT:
            return pack_spans([_EVERYWHERE])
        spans = sorted(self._spans(unit.walk(_FUNCTIONS) if nested else self._below(WHOLE_UNIT)))
        # Functions that the linker has folded into one all have a say in its addresses.
        if any(later[0] < earlier[1] for earlier, later in pairwise(spans)):
            return pack_spans([_EVERYWHERE])
        return pack_spans(spans)

    def scopes(self, function: int) -> list[int]:
        """The namespaces and classes in which a function is declared, the outermost first."""
        found: list[int] = []
        for position, tag in self._holders(function):
            # An unnamed class is a lambda's, and no namespace.
            is_scope = tag == codes.NAMESPACE or (
                tag in _SCOPES and codes.NAME in self._unit.attributes(position)
            )
            found = [*found, position] if is_scope else []
        return found

    def _holders(self, function: int) -> list[tuple[int, int]]:
        """The position and tag of each entry around it, bar the unit's own."""
        holders: list[tuple[int, int]] = []
        top = WHOLE_UNIT
        while len(holders) < _DEEPEST_SCOPE:
            entries = self._below(top)
            index = bisect_right(entries, (function + 1,)) - 1
            if index <= 0:
                break
            top, depth, tag = entries[index]
            # From an entry whose children were skipped, the search goes on among them.
            chain = [] if top == function else [(top, tag)]
            while depth > 1:
                index -= 1
                if entries[index][1] < depth:
                    position, depth, outer = entries[index]
                    chain.append((position, outer))
            holders += reversed(chain)
            if top == function:
                return holders if tag == codes.SUBPROGRAM and len(holders) < _DEEPEST_SCOPE else []
        return []

    def _below(self, top: int) -> list[_Entry]:
        """The first is `top` itself."""
        if top not in self._levels:
            entries: list[_Entry] = []
            for entry in self._unit.walk(_FUNCTIONS, top, skim=True):
                if entries and not entry[1]:
                    break
                entries.append(entry)
            self._levels[top] = entries
        return self._levels[top]

    def _spans(self, entries: Iterable[_Entry]) -> Iterator[tuple[int, int, int]]:
        unit, has_code = self._unit, dict[int, bool]()
        budget = (1 << 16) + len(unit.data)  # entries could all share one long list of ranges
        for position, _, tag in entries:
            if tag == codes.SUBPROGRAM:
                code, _ = uleb(unit.data, position)
                if code not in has_code:
                    fields = unit.abbreviations[code].fields
                    has_code[code] = any(x[0] in (codes.LOW_PC, codes.RANGES) for x in fields)
                if has_code[code]:
                    ranges = unit.ranges(unit.attributes(position))
                    if (budget := budget - len(ranges)) < 0:
                        raise CorruptFile("a unit is implausibly intricate")
                    yield from ((start, end, position) for start, end in ranges)


def pack_spans(spans: list[tuple[int, int, int]]) -> bytes:
    ranges = pack_ranges([span[0] for span in spans], [span[1] for span in spans])
    return columns.pack([ranges, columns.pack_numbers(span[2] for span in spans)])


class Spans:
    """Ranges of addresses, each with the place of the unit or the function that it belongs to."""

    def __init__(self, packed: bytes) -> None:
        ranges, owners = columns.unpack(packed)
        self._ranges, self._owners = Ranges(ranges), columns.numbers(owners)

    def owner(self, address: int) -> int | None:
        index = self._ranges.innermost(address)
        return None if index is None else self._owners[index]
