"""A module's unwind table, as the pages that the kernel searches (unwind/c/walk_tables.h).

Page 0 is the root of a tree of three levels, the rules follow it, and then come the other
levels. A page of the tree has 512 offsets in the file, and for each a page or, in the last
level, the number of a rule. The same bytes are cached on disk and searched from Python.
"""

from __future__ import annotations

import functools
import marshal
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from weakref import WeakKeyDictionary

from dtl.abi.headers import header
from dtl.base import cache
from dtl.binary import columns
from dtl.binary.module import Module
from dtl.unwind import rules
from dtl.unwind.rules import RULE_BYTES, Rule, Span
from dtl.unwind.runtime import Claim

_FORMAT = 13
_C = header("walk_tables.h")
_ROWS, _LEVELS = _C["PAGE_ROWS"], _C["TABLE_LEVELS"]
PAGE_BYTES = _C.struct("table_page").size
_VALUES_AT = _C.struct("table_page").offset("values")
_MOST_RULES = 1 << 16
_MOST_ROWS = _ROWS << 15


class WholeClaim(Claim):
    """Code in which the hook always finds the caller, so that the kernel needs no rule there."""

    __slots__ = ()


class Table:
    def __init__(
        self, pages: bytes, status: str, postponed: Callable[[int], Rule] = lambda _: rules.GUESS
    ) -> None:
        self.pages = pages
        self.status = status  # one line, for people
        self._postponed = postponed

    def rule_at(self, offset: int) -> Rule:
        """The rule at an offset in the file."""
        pages, found = memoryview(self.pages), 0
        for _ in range(_LEVELS):
            page = pages[found * PAGE_BYTES : (found + 1) * PAGE_BYTES]
            row = bisect_right(page[:_VALUES_AT].cast("I"), offset, 1) - 1
            found = page[_VALUES_AT:].cast("H")[row]
        rule = Rule.unpack(self.pages, PAGE_BYTES + found * RULE_BYTES)
        if rule._replace(flags=0, runtime=0, part=0) != rules.POSTPONED:
            return rule
        real = self._postponed(offset)
        return real._replace(flags=real.flags | rule.flags, runtime=rule.runtime, part=rule.part)


class _Postponed:
    """The rules that the kernel does without. Each function is disassembled when it is met."""

    def __init__(self, module: Module, packed: bytes) -> None:
        self._module = module
        self._starts, self._ends = map(columns.numbers, columns.unpack(packed))
        self._spans: dict[int, Span] = {}

    def __call__(self, offset: int) -> Rule:
        address = self._module.address_of(offset) or 0
        index = bisect_right(self._starts, address) - 1
        if index not in self._spans:
            from dtl.unwind.builder import disassemble
            from dtl.unwind.text import Stretch

            function = Stretch(self._starts[index], self._ends[index])
            self._spans[index] = disassemble(self._module, function)
        start, _, steps, found = self._spans[index]
        return found[bisect_right(steps, address - start) - 1] if found else rules.GUESS


_Claims = Mapping[int, Sequence[Claim]]
_claimed: WeakKeyDictionary[Module, _Claims] = WeakKeyDictionary()


def unwind_table(module: Module, claims: _Claims | None = None) -> Table:
    """Damage to the module gives a warning, and guesses for the code that it affects.

    `claims` has those of each runtime, by its number. A caller that gives none does not care for
    them, and may get the table that was built with some.
    """
    claims = _claimed[module] = _claimed.get(module, {}) if claims is None else claims

    def build() -> bytes:
        from dtl.unwind.builder import build_rows

        offsets, found, summary, postponed = build_rows(module, _spared(claims))
        for runtime, own in claims.items():
            starts = ((module.offset_of(claim.start), claim) for claim in own)
            placed = sorted((start, claim) for start, claim in starts if start is not None)
            offsets, found = _marked(offsets, found, placed, runtime)
        functions = columns.pack_rows([each[:2] for each in postponed], "nn")
        return columns.pack([pack_pages(offsets, found), summary.encode(), functions])

    key = f"{module.key}-{_FORMAT}-{module.thorough}"
    if claims:
        key += cache.digest(marshal.dumps([(n, [*map(tuple, claims[n])]) for n in claims], 2))
    pages, status, functions = columns.unpack(module.cached("unwind", key, build))
    return Table(pages, status.decode(), _Postponed(module, functions))


def _spared(claims: _Claims) -> range:
    """The addresses over which a hook unwinds by itself. Only padding lies between its claims."""
    own = [claim for each in claims.values() for claim in each if isinstance(claim, WholeClaim)]
    return range(min(own).start, max(own).end) if own else range(0)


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
