"""What generated code has been given: places in maps for its variables, and layouts for its data.

Generating code starts from the session's Allocation and returns a larger one. That becomes the
session's only when the code goes live, so code that is merely generated takes nothing.
"""

from __future__ import annotations

from collections.abc import Mapping

from dtl.abi.layout import FaultSite, Layouts
from dtl.base.tuples import NamedTuple


class Location(NamedTuple):
    """Where a global or thread-local variable lies. Maps cannot grow, so they come in blocks."""

    block: str  # the map
    offset: int


class Allocation(NamedTuple):
    layouts: Layouts = Layouts()
    locations: Mapping[int | bytes, Location] = {}  # by variable id, or a constant's text
    blocks: Mapping[str, tuple[int, int]] = {}  # bytes used, and bytes in all
    holders: frozenset[str] = frozenset()  # the maps of variables that can hold handles

    @property
    def maps(self) -> set[str]:
        """The names of the maps whose shapes this decides."""
        return {*self.blocks, *(each.map.name for each in self.layouts.aggregations.values())}


class Allocator:
    """A working copy of an Allocation, for one run of the code generator."""

    def __init__(self, before: Allocation) -> None:
        self.before = before
        self.records = dict(before.layouts.records)
        self.aggregations = dict(before.layouts.aggregations)
        self.locations = dict(before.locations)
        self.blocks = dict(before.blocks)
        self.holders = set(before.holders)
        self._fault_sites = {site: n for n, site in enumerate(before.layouts.fault_sites)}

    def fault_site(self, site: FaultSite) -> int:
        return self._fault_sites.setdefault(site, len(self._fault_sites))

    def result(self) -> Allocation:
        layouts = Layouts(dict(self.records), dict(self.aggregations), tuple(self._fault_sites))
        return Allocation(layouts, dict(self.locations), dict(self.blocks), frozenset(self.holders))
