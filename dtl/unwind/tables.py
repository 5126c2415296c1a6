"""A module's unwind table: the pages that the kernel gets, and the same rules for Python.

The table's own tree holds few rules. For most code it points to the module's call-frame
information, and for long stretches that have none, to a region, which is disassembled when needed.
"""

from __future__ import annotations

import marshal
import threading
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from weakref import WeakKeyDictionary

from dtl.base import cache
from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.module import Module
from dtl.binary.moved_code import code_size
from dtl.unwind import pages, rules
from dtl.unwind.frame_index import FrameIndex, frame_index
from dtl.unwind.rules import Kind, Rule, Span, Stretch
from dtl.unwind.runtime import Claim

_FORMAT = 14
_QUICK = 4 << 20  # bytes of code, whose tree takes no longer to build than a provisional one
_CODE_A_FUNCTION = 2048  # with more than this, much of a module must be undescribed

Claims = Mapping[int, Sequence[Claim]]
Trees = Mapping[int, bytes]
"""Pages by their tree's number, in the order in which to load them."""


class WholeClaim(Claim):
    """Code in which the hook always finds the caller, so that the kernel needs no rule there."""

    __slots__ = ()


class Region(NamedTuple):
    gaps: Sequence[Stretch]
    is_embedded: bool = False  # a runtime's own code, whose functions are disassembled one by one


class Outline(NamedTuple):
    """What is cached of a module."""

    tree: bytes
    status: str  # one line, for people
    is_indexed: bool = False  # the tree points to call-frame information
    regions: Sequence[Region] = ()
    entries: Sequence[int] = ()  # where functions begin in those
    postponed: Sequence[Stretch] = ()  # the functions that have rules.POSTPONED

    def pack(self) -> bytes:
        numbered = enumerate(self.regions)
        gaps = [(n, each.is_embedded, *gap) for n, each in numbered for gap in each.gaps]
        parts = [self.tree, self.status.encode(), bytes([self.is_indexed])]
        parts += columns.pack_rows(gaps, "nnnnn"), columns.pack_numbers(self.entries)
        return columns.pack([*parts, columns.pack_rows(self.postponed, "nnn")])

    @classmethod
    def unpack(cls, packed: bytes) -> Outline:
        tree, status, (is_indexed,), gaps, entries, postponed = columns.unpack(packed)
        regions = [
            Region([Stretch(*row[2:]) for row in rows], bool(is_embedded))
            for (_, is_embedded), rows in groupby(
                columns.unpack_rows(gaps, "nnnnn"), itemgetter(0, 1)
            )
        ]
        functions = [*map(Stretch._make, columns.unpack_rows(postponed, "nnn"))]
        return cls(
            tree, status.decode(), bool(is_indexed), regions, columns.numbers(entries), functions
        )


class Table:
    """Each part is built when it is first used. Any thread may call it.

    Damage to the module gives a warning, and guesses for the code that it affects.
    """

    def __init__(self, module: Module, claims: Claims) -> None:
        self._module, self._claims = module, claims
        self._key = f"{module.key}-{_FORMAT}-{module.thorough}"
        if claims:
            rows = [(number, [*map(tuple, own)]) for number, own in claims.items()]
            self._key += cache.digest(marshal.dumps(rows, 2))
        self._outline: Outline | None = None
        self._regions: dict[int, bytes] = {}
        self._spans: dict[int, Span | None] = {}  # by their start
        self._building = threading.RLock()

    @property
    def outline(self) -> Outline:
        def build() -> bytes:
            from dtl.unwind.builder import build_outline

            return build_outline(self._module, self._claims).pack()

        with self._building:
            if self._outline is None:
                self._outline = Outline.unpack(self._module.cached("unwind", self._key, build))
            return self._outline

    def whole(self) -> Trees:
        """All but the regions."""
        index = frame_index(self._module) if self.outline.is_indexed else None
        return {**(self._sections(index) if index else {}), pages.WHOLE: self.outline.tree}

    def provisional(self) -> Trees:
        """What can be had at once, and serves every function that has call-frame information.

        Empty if that would leave out much, or save little.
        """
        module = self._module
        size = code_size(module)
        if size <= _QUICK or self._outline or module.has_cached("unwind", self._key):
            return {}
        # Only the C library has other code than a signal's return that defies its own entry.
        has_own_libc = not any(name.startswith("libc.") for name in module.needed)
        index = frame_index(module)
        if index is None or has_own_libc or size > _CODE_A_FUNCTION * len(index):
            return {}
        from dtl.unwind.layout import provisional_tree

        tree = provisional_tree(module, index, self._claims)
        return {**self._sections(index), pages.PROVISIONAL: tree}

    def describes(self, offset: int) -> bool:
        """Whether the provisional tree serves the code at an offset in the file."""
        index, address = frame_index(self._module), self._module.address_of(offset) or 0
        return index is not None and address in index.extent(address)

    def region(self, tree: int) -> bytes:
        def build() -> bytes:
            from dtl.unwind.builder import build_region

            region = self.outline.regions[tree - pages.FIRST_REGION]
            return build_region(self._module, region, self.outline.entries)

        with self._building:
            if tree not in self._regions:
                self._regions[tree] = self._module.cached("region", f"{self._key}-{tree}", build)
            return self._regions[tree]

    def has_built(self, tree: int) -> bool:
        return self._module.has_cached("region", f"{self._key}-{tree}")

    def rule_at(self, offset: int) -> Rule:
        """The rule at an offset in the file."""
        marked = pages.rule_in(self.outline.tree, offset)
        if marked.kind is Kind.DESCRIBED:
            rule = self._described(self._module.address_of(offset) or 0)
        elif marked.kind is Kind.REGION:
            rule = pages.rule_in(self.region(marked.offset), offset)
        elif marked.kind is Kind.GUESS and marked.addend == rules.POSTPONED.addend:
            rule = self._postponed(self._module.address_of(offset) or 0)
        else:
            return marked
        if not marked.runtime:
            return rule
        flags = rule.flags | marked.flags
        return rule._replace(flags=flags, runtime=marked.runtime, part=marked.part)

    def _sections(self, index: FrameIndex) -> Trees:
        frames = pages.pack_frames(self._module.section_data(".eh_frame"))
        return {pages.INDEX: pages.pack_index(index.rows), pages.FRAMES: frames}

    def _described(self, address: int) -> Rule:
        index = frame_index(self._module)
        if index is None:
            return rules.GUESS
        start = index.start(address)
        if start not in self._spans:
            what = "call-frame information (.eh_frame)"
            self._spans[start] = self._module.attempt(what, lambda: index.span(address), None)
        span = self._spans[start]
        return Rule.unpack(span.at(address).pack(), 0) if span else rules.GUESS

    def _postponed(self, address: int) -> Rule:
        functions = self.outline.postponed
        function = functions[bisect_right(functions, address, key=itemgetter(0)) - 1]
        if function.start not in self._spans:
            from dtl.unwind.builder import disassemble

            self._spans[function.start] = disassemble(self._module, function)
        span = self._spans[function.start]
        return span.at(address) if span else rules.GUESS


_claimed: WeakKeyDictionary[Module, Claims] = WeakKeyDictionary()


def unwind_table(module: Module, claims: Claims | None = None) -> Table:
    """`claims` has those of each runtime, by its number. A caller that gives none does not care for
    them, and may get the table that was built with some."""
    claims = _claimed[module] = _claimed.get(module, {}) if claims is None else claims
    return Table(module, claims)
