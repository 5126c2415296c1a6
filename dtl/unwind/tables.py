"""A module's unwind table, as the pages that the kernel searches (unwind/c/walk_tables.h).

Page 0 is the root of a tree of three levels, the rules follow it, and then come the other
levels. A page of the tree has 512 offsets in the file, and for each a page or, in the last
level, the number of a rule. The same bytes are cached on disk and searched from Python.
"""

from __future__ import annotations

import functools
import gc
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dtl.abi.headers import header
from dtl.base import cache
from dtl.binary.module import Module
from dtl.unwind import rules
from dtl.unwind.rules import RULE_BYTES, Rule
from dtl.unwind.runtime import Claim

_FORMAT = 12
_C = header("walk_tables.h")
_ROWS, _LEVELS = _C["PAGE_ROWS"], _C["TABLE_LEVELS"]
PAGE_BYTES = _C.struct("table_page").size
_VALUES_AT = _C.struct("table_page").offset("values")
_MOST_RULES = 1 << 16
_MOST_ROWS = _ROWS << 15


class Table(NamedTuple):
    pages: bytes
    status: str  # one line, for people

    def rule_at(self, offset: int) -> Rule:
        """The rule at an offset in the file."""
        pages, found = memoryview(self.pages), 0
        for _ in range(_LEVELS):
            page = pages[found * PAGE_BYTES : (found + 1) * PAGE_BYTES]
            row = bisect_right(page[:_VALUES_AT].cast("I"), offset, 1) - 1
            found = page[_VALUES_AT:].cast("H")[row]
        return Rule.unpack(self.pages, PAGE_BYTES + found * RULE_BYTES)


def unwind_table(module: Module, claims: Mapping[int, Sequence[Claim]] | None = None) -> Table:
    """Damage to the module gives a warning, and guesses for the code that it affects.

    `claims` has those of each runtime, by its number.
    """

    def build() -> bytes:
        from dtl.unwind.builder import build_rows

        with _no_collections():
            offsets, found, summary = build_rows(module)
        for runtime, own in (claims or {}).items():
            starts = ((module.offset_of(claim.start), claim) for claim in own)
            placed = sorted((start, claim) for start, claim in starts if start is not None)
            offsets, found = _marked(offsets, found, placed, runtime)
        pages = pack_pages(offsets, found)
        return pages + b"\n" + summary.encode()

    key = f"{module.key}-{_FORMAT}" + (f"-{cache.digest(repr(claims).encode())}" if claims else "")
    pages, _, status = module.cached("unwind", key, build).rpartition(b"\n")
    return Table(pages, status.decode())


def _marked(
    offsets: list[int], found: list[Rule], claims: Iterable[tuple[int, Claim]], runtime: int
) -> tuple[list[int], list[Rule]]:
    """The rows, with the rules of each claim made to call the runtime's hook.

    The claims come in order, each with the offset at which it begins.
    """

    @functools.cache
    def mark(rule: Rule, part: int, steps: bool, wrapped: bool) -> Rule:
        flags = rule.flags | steps * rules.NEEDS_HOOK | wrapped * rules.WRAPPED
        return rule._replace(runtime=runtime, part=part, flags=flags)

    new_offsets: list[int] = []
    new_rules: list[Rule] = []
    copied = 0
    for start, claim in claims:
        end = min(start + claim.end - claim.start, _C["MODULE_SPAN"] - 1)
        if end <= start:
            continue
        first, last = bisect_right(offsets, start), bisect_right(offsets, end - 1)
        how = (claim.part, claim.steps, claim.wrapped)
        marked = [mark(rule, *how) for rule in found[first - 1 : last]]
        # Of two rows with the same offset, the later one counts.
        new_offsets += *offsets[copied:first], start, *offsets[first:last], end
        new_rules += *found[copied:first], *marked, found[last - 1]
        copied = last
    return new_offsets + offsets[copied:], new_rules + found[copied:]


@contextmanager
def _no_collections() -> Iterator[None]:
    """A build makes a million tuples and no cycle. Searching them would add a third to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def table_of_guesses() -> Table:
    """For a module whose file cannot be had."""
    return Table(pack_pages([0], [rules.GUESS]), "frame pointers only")


def pack_pages(offsets: Sequence[int], found: Sequence[Rule]) -> bytes:
    """The offsets ascend from 0."""
    if len(offsets) > _MOST_ROWS:
        offsets, found = offsets[:_MOST_ROWS], [*found[: _MOST_ROWS - 1], rules.GUESS]
    # Hashing a rule is slow, and most rows share the very same object.
    numbers, by_identity = {rules.GUESS: 0}, {}
    for identity, rule in dict(zip(map(id, found), found, strict=True)).items():
        has_room = len(numbers) < _MOST_RULES
        by_identity[identity] = (
            numbers.setdefault(rule, len(numbers)) if has_room else numbers.get(rule, 0)
        )
    packed = b"".join(rule.pack() for rule in numbers)
    pages = [
        packed[start : start + PAGE_BYTES].ljust(PAGE_BYTES, b"\0")
        for start in range(0, len(packed), PAGE_BYTES)
    ]
    starts, values = array("I", offsets), array("H", map(by_identity.__getitem__, map(id, found)))
    for _ in range(_LEVELS):
        first = 1 + len(pages)
        pages += [_page(starts, values, row) for row in range(0, len(starts), _ROWS)]
        starts, values = starts[::_ROWS], array("H", range(first, 1 + len(pages)))
    return b"".join([pages[-1], *pages[:-1]])


def _page(starts: array[int], values: array[int], first: int) -> bytes:
    held = slice(first, first + _ROWS)
    offsets = starts[held].tobytes().ljust(_VALUES_AT, b"\xff")
    return (offsets + values[held].tobytes()).ljust(PAGE_BYTES, b"\0")
