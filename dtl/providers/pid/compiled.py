"""One function as its debug information has it: its scopes, its statements and its stack frame."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.scopes import Scope, read_scopes
from dtl.binary.dwarf.statements import Statement, Statements, is_rewritten
from dtl.binary.symtab import is_part
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.debug_info import DebugInfo
from dtl.providers.pid.signature import Signature

if TYPE_CHECKING:
    from dtl.providers.line.placement import Placement


class Cfa(NamedTuple):
    """A register plus an offset; with an addend, the word there plus that."""

    base: str
    offset: int
    addend: int | None = None


class Compiled:
    """Raises one of files.MALFORMED where the debug information is damaged."""

    def __init__(self, analysis: Analysis, info: DebugInfo, die: Die, entry: int) -> None:
        self.analysis, self.info, self.die, self.entry = analysis, info, die, entry
        self.arch, self.is_rewritten = analysis.code.arch, is_rewritten(analysis.module)
        self.signature = Signature(analysis, info, die, entry)

    @cached_property
    def is_by_llvm(self) -> bool:
        return "clang" in self.signature.producer

    # Scopes

    @cached_property
    def scopes(self) -> list[Scope]:
        rows = self.analysis.recall("scopes", self.entry, lambda: read_scopes(self.die))
        return list(map(Scope._make, rows))

    def entry_of(self, scope: int) -> Die:
        return Die(self.die.unit, self.scopes[scope].position)

    def blocks(self, frame: int) -> list[Scope]:
        """The scopes of the function itself or of one inlined call, from the outermost."""
        return self._by_frame[frame]

    @cached_property
    def _by_frame(self) -> dict[int, list[Scope]]:
        found: dict[int, list[Scope]] = {}
        for scope in self.scopes:
            found.setdefault(scope.frame, []).append(scope)
        return found

    # Statements

    @cached_property
    def table(self) -> Statements:
        return self.info.sources.of_unit(self.die.unit.skeleton.offset)

    @cached_property
    def statements(self) -> list[Statement]:
        return [row for span in sorted(self.scopes[0].ranges) for row in self.table.between(*span)]

    @cached_property
    def marks_statements(self) -> bool:
        """When gcc optimizes, it marks the start of every copy of a statement, and no more."""
        producer = self.signature.producer
        has_lost_them = self.is_rewritten and " -O" in producer and " -O0" not in producer
        return producer.startswith("GNU") and (self.table.has_markers or has_lost_them)

    @cached_property
    def prologue_end(self) -> int:
        """gcc does not say. Unless it optimizes, the prologue has a row to itself."""
        end = next((end for start, end in self.scopes[0].ranges if start <= self.entry < end), 0)
        rows = [row for row in self.statements if self.entry <= row.address < end]
        if marked := [row.address for row in rows if row.ends_prologue]:
            return marked[0]
        if self.marks_statements or self.signature.is_go:
            return self.entry
        return next((row.address for row in rows if row.address > self.entry), self.entry)

    @cached_property
    def placement(self) -> Placement:
        from dtl.providers.line.placement import Placement

        return Placement(self)

    # The frame

    def cfa(self, address: int) -> Cfa | None:
        if address == self.entry:
            return Cfa(self.arch.sp, self.arch.stack_arguments)
        index = bisect_right(self._cfas, address, key=itemgetter(0)) - 1
        return self._cfas[index][1] if index >= 0 else None

    @cached_property
    def body_cfa(self) -> Cfa | None:
        """As it is while the frame is whole, and nothing is pushed for a call."""
        initial = self.cfa(self.entry)
        if (first := self.cfa(self.prologue_end)) != initial:
            return first
        sizes: Counter[Cfa] = Counter()
        for (start, cfa), (end, _) in pairwise(self._cfas):
            if cfa and cfa != initial:
                sizes[cfa] += end - start
        return sizes.most_common(1)[0][0] if sizes else initial

    @cached_property
    def _cfas(self) -> list[tuple[int, Cfa | None]]:
        rows = self.analysis.recall("frames", self.entry, self._read_cfas)
        return [(address, cfa and Cfa._make(cfa)) for address, cfa in rows]

    def _read_cfas(self) -> list[tuple[int, Cfa | None]]:
        from dtl.unwind.rules import INDIRECT, Kind

        found: list[tuple[int, Cfa | None]] = []
        for start, _ in sorted(self.scopes[0].ranges):
            if span := self.info.frame_rules.holding(start):
                for step, rule in zip(span.steps, span.rules, strict=True):
                    is_known = rule.kind is Kind.FRAME and rule.base < len(self.arch.dwarf)
                    addend = rule.addend if rule.flags & INDIRECT else None
                    cfa = Cfa(self.arch.dwarf[rule.base], rule.offset, addend) if is_known else None
                    found.append((span.start + step, cfa))
                found.append((span.end, None))
        return sorted(found, key=itemgetter(0))


def compiled_at(analysis: Analysis, info: DebugInfo, address: int) -> Compiled | None:
    """The function whose code, hot or cold, holds an address."""
    holder = analysis.code.function(address)
    if holder is None:
        return None
    entry = holder.parent or holder.address
    if entry not in analysis.compiled:
        die = info.catalogue.function(entry)
        is_stray = (is_part(holder.name) or not holder.symbols) and not holder.parent
        first = die.unit.ranges(die.attributes)[0][0] if die and is_stray else entry
        function = Compiled(analysis, info, die, first) if die else None
        analysis.compiled[entry] = analysis.compiled.setdefault(first, function)
    return analysis.compiled[entry]
