"""The pages that the kernel searches (unwind/c/walk_tables.h).

A tree has three levels. Page 0 is its root, the rules follow it, and then come the other levels.
A page of the tree has 512 offsets in the file, and for each a page or, in the last level, the
number of a rule. The same bytes are cached on disk and searched from Python.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Sequence

from dtl.abi.headers import header
from dtl.unwind import rules
from dtl.unwind.rules import RULE_BYTES, Rule

_C = header("walk_tables.h")
PAGE_BYTES, TREE_PAGES = _C["TABLE_PAGE_BYTES"], _C["TREE_PAGES"]
WHOLE, PROVISIONAL, INDEX, FRAMES, FIRST_REGION = (
    _C[name]
    for name in ("TREE_WHOLE", "TREE_PROVISIONAL", "TREE_INDEX", "TREE_FRAMES", "FIRST_REGION")
)
_ROWS, _LEVELS = _C["PAGE_ROWS"], _C["TABLE_LEVELS"]
_VALUES_AT = _C.struct("table_page").offset("values")
_MOST_RULES = 1 << 16
_MOST_ROWS = _ROWS << 15


def rule_in(tree: bytes, offset: int) -> Rule:
    """The rule at an offset in the file."""
    pages, found = memoryview(tree), 0
    for _ in range(_LEVELS):
        page = pages[found * PAGE_BYTES : (found + 1) * PAGE_BYTES]
        row = bisect_right(page[:_VALUES_AT].cast("I"), offset, 1) - 1
        found = page[_VALUES_AT:].cast("H")[row]
    return Rule.unpack(tree, PAGE_BYTES + found * RULE_BYTES)


def pack_tree(offsets: Sequence[int], found: Sequence[Rule]) -> bytes:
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
    pages = _cut(packed, PAGE_BYTES)
    starts, values = array("I", offsets), array("H", map(by_identity.__getitem__, map(id, found)))
    for _ in range(_LEVELS):
        first = 1 + len(pages)
        pages += [_page(starts, values, row) for row in range(0, len(starts), _ROWS)]
        starts, values = starts[::_ROWS], array("H", range(first, 1 + len(pages)))
    return b"".join([pages[-1], *pages[:-1]])


def pack_index(rows: bytes) -> bytes:
    return b"".join(_cut(rows, PAGE_BYTES))


def pack_frames(section: bytes) -> bytes:
    return b"".join(_cut(section, _C["FRAMES_STRIDE"]))


def _cut(data: bytes, stride: int) -> list[bytes]:
    starts = range(0, len(data), stride)
    return [data[start : start + PAGE_BYTES].ljust(PAGE_BYTES, b"\0") for start in starts]


def _page(starts: array[int], values: array[int], first: int) -> bytes:
    held = slice(first, first + _ROWS)
    offsets = starts[held].tobytes().ljust(_VALUES_AT, b"\xff")
    return (offsets + values[held].tobytes()).ljust(PAGE_BYTES, b"\0")
