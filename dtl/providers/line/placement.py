"""Chooses, among the statements of one line in one function, those at which its probe stands.

The aim is one hit each time that the line runs. A debugger takes the line's first statement in each
block. That misses the copies which an optimizer makes within a block, and stops twice for a line
that spans two.
"""

from __future__ import annotations

from functools import cached_property

from dtl.arch.base import Flow
from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.statements import Statement
from dtl.providers.line.graph import Graph
from dtl.providers.pid.compiled import Compiled

_DECL_FILE, _DECL_LINE = 0x3A, 0x3B
_ALL_CALLS = {0x7A, 0x2117}  # attributes of a function, which clang and rustc give if they optimize
_FARTHEST_SLIDE = 8  # instructions
_CLOSURES = ("operator()", "{closure", "{async_block")


class Stand(NamedTuple):
    address: int  # 0 where the kernel can probe no instruction that would do
    frame: int  # the scope of the function, or of the inlined call, whose line it is
    is_late: bool = False  # something of the line has run by then
    is_unsure: bool = False  # the line may also run without coming here


class _Source(NamedTuple):
    """Where a frame's function is written, and where it was called."""

    path: str
    line: int
    called_at: tuple[str, int]
    is_closure: bool


class Placement:
    def __init__(self, function: Compiled) -> None:
        self._function, self._rows = function, function.statements
        self._owners: dict[int, int] = {}
        self._marked: dict[tuple[str, int], bool] = {}  # by where a function is written
        self._paths: dict[str, str] = {}

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self._function)

    @cached_property
    def _by_line(self) -> dict[tuple[str, int], list[int]]:
        found: dict[tuple[str, int], list[int]] = {}
        for index, row in enumerate(self._rows):
            if row.is_statement or not row.ends_prologue:
                found.setdefault((row.path, row.line), []).append(index)
        return found

    def lines(self, path: str) -> list[int]:
        return sorted(line for other, line in self._by_line if other == path and line)

    def path_at(self, address: int, frame: int) -> str:
        """The file that a frame's code comes from."""
        rows = (row.path for row in self._rows if row.address >= address)
        return self._sources[frame].path or next(rows, "")

    def stands(self, path: str, line: int) -> list[Stand]:
        by_frame: dict[int, list[int]] = {}
        rows = self._by_line.get((path, line), [])
        starting = [index for index in rows if self._rows[index].is_statement]
        for index in starting or (each for each in rows if self._is_unmarked(each)):
            by_frame.setdefault(self._owner(index), []).append(index)
        found = []
        for frame, indexes in by_frame.items():
            chosen = self._choose(indexes, frame)
            addresses = (self._past_prologue(self._rows[index].address) for index in chosen)
            is_unsure = self._may_be_unrolled(indexes, chosen)
            found += [self._probeable(at, frame)._replace(is_unsure=is_unsure) for at in addresses]
        return found

    def _may_be_unrolled(self, indexes: list[int], chosen: list[int]) -> bool:
        """Without gcc's marks, a second copy of a statement looks like the rest of the first."""
        function = self._function
        if function.marks_statements and self._rows[chosen[0]].is_statement:
            return False
        is_optimized = not _ALL_CALLS.isdisjoint(function.entry_of(0).attributes)
        columns = {self._rows[index].column for index in chosen}
        return is_optimized and sum(self._rows[n].column in columns for n in indexes) > len(chosen)

    def _is_unmarked(self, index: int) -> bool:
        """Whether an instruction may have lost its mark to BOLT, or is of a template, in which g++
        marks nothing but the start."""
        if self._function.is_rewritten or not self._function.marks_statements:
            return self._function.is_rewritten
        source = self._sources[self._owner(index)]
        if source.path != self._rows[index].path:
            return False
        if source[:2] not in self._marked:
            own = (
                line
                for (path, line), rows in self._by_line.items()
                if path == source.path and line >= source.line
                for each in rows
                if self._rows[each].is_statement
                and self._sources[self._owner(each)][:2] == source[:2]
            )
            self._marked[source[:2]] = len(set(own)) > 1
        return not self._marked[source[:2]]

    def _choose(self, indexes: list[int], frame: int) -> list[int]:
        if len(indexes) == 1:
            return indexes
        if self._function.is_rewritten or not self._rows[indexes[0]].is_statement:
            return self._graph.apart(self._graph.in_order(indexes))
        if not self._function.marks_statements:
            return self._graph.apart(indexes)
        # The leftmost statement stands for the line. All those of a macro have the same column.
        column = min(self._rows[index].column for index in indexes)
        leading = {index for index in indexes if self._rows[index].column == column}
        first = self._rows[indexes[0]]

        def is_same(index: int) -> bool | None:
            if index in leading:
                return True
            row = self._rows[index] if index < len(self._rows) else first
            is_other = row.is_statement and row.line != first.line and row.path == first.path
            return False if is_other and self._is_outside(index, frame) else None

        starts = [index for index in sorted(leading) if self._graph.starts_run(index, is_same)]
        return starts or [min(leading)]

    def _is_outside(self, index: int, frame: int) -> bool:
        """Whether a statement is no part of a call that this frame makes."""
        scopes, owner = self._function.scopes, self._owner(index)
        while owner > frame:
            owner = scopes[scopes[owner].parent].frame
            if owner == frame:
                return False
        return True

    # Whose statement it is

    @cached_property
    def _sources(self) -> dict[int, _Source]:
        function, found = self._function, {}
        for index, scope in enumerate(function.scopes):
            if scope.frame == index:
                entry = function.entry_of(index)
                called_at = self._path(entry, codes.CALL_FILE), entry.number(codes.CALL_LINE) or 0
                is_closure = entry.name.startswith(_CLOSURES)
                line = entry.number(_DECL_LINE) or 0
                found[index] = _Source(self._path(entry, _DECL_FILE), line, called_at, is_closure)
        return found

    def _path(self, entry: Die, attribute: int) -> str:
        holder = next((each for each in entry.lineage() if attribute in each.attributes), None)
        if holder is None:
            return ""
        files, number = self._function.info.sources.files_of(holder.unit), holder.number(attribute)
        path = files[number] if number is not None and 0 <= number < len(files) else ""
        if path not in self._paths:
            # Link-time optimization can have in full a path that the compiler made relative.
            own = self._function.table.files
            longer = (each for each in own if each.endswith(f"/{path}") and path not in own)
            self._paths[path] = next(longer, path)
        return self._paths[path]

    def _owner(self, index: int) -> int:
        if index not in self._owners:
            self._owners[index] = self._find_owner(self._rows[index])
        return self._owners[index]

    def _find_owner(self, row: Statement) -> int:
        """The address alone does not tell. A statement can start with a call that was inlined, and
        one with no instructions of its own lies in the code of whatever comes next."""
        scopes, sources = self._function.scopes, self._sources
        if len(sources) == 1:
            return 0
        holding = [n for n in sources if not n or scopes[n].holds(row.address)]
        fitting = [n for n in sources if self._may_have(n, row, n in holding)]
        if not fitting or not all(sources[n].line for n in holding):
            calls = (n for n in holding if n and sources[n].called_at == (row.path, row.line))
            return next((scopes[scopes[n].parent].frame for n in calls), holding[-1])

        def fit(frame: int) -> tuple[object, ...]:
            start = scopes[frame].start
            is_here = start == row.address or frame in holding
            ends = [end for _, end in scopes[frame].ranges if end <= row.address]
            latest = max([start, *ends]) if start <= row.address else max(ends, default=0)
            return sources[frame].line, is_here, frame if is_here else 0, latest, -start

        return max(fitting, key=fit)

    def _may_have(self, frame: int, row: Statement, holds: bool) -> bool:
        path, line, (call_path, call_line), is_closure = self._sources[frame]
        if path != row.path or not 0 < line <= row.line or (is_closure and not holds):
            return False
        if not frame or call_path != path or not line < call_line <= row.line:
            return True
        # A function that is written above its call ends before it, unless it calls itself.
        scopes = self._function.scopes
        return self._sources[scopes[scopes[frame].parent].frame][:2] == (path, line)

    # Which instruction

    def _past_prologue(self, address: int) -> int:
        """Before that, parameters are not in their places, and Go may start the function again."""
        function = self._function
        if not function.entry <= address < function.prologue_end:
            return address
        if function.signature.is_go:
            return function.prologue_end
        passed = range(address + 1, function.prologue_end + 1)
        instructions = filter(None, map(self._graph.instructions.get, range(address, passed[-1])))
        is_straight = all(each.flow in (Flow.NEXT, Flow.CALL) for each in instructions)
        return passed[-1] if is_straight and self._graph.targets.isdisjoint(passed) else address

    def _probeable(self, address: int, frame: int) -> Stand:
        """The kernel refuses some instructions, such as those with a lock prefix."""
        analysis, is_late = self._function.analysis, False
        for _ in range(_FARTHEST_SLIDE):
            if address in self._good or analysis.can_probe(address):
                return Stand(address, frame, is_late)
            each = self._graph.instructions.get(address)
            if each is None or each.flow is not Flow.NEXT or each.end in self._graph.targets:
                break
            effect = analysis.code.arch.effect(each)
            is_late |= effect is None or any(effect)
            address = each.end
        return Stand(0, frame)

    @cached_property
    def _good(self) -> set[int]:
        analysis, entry = self._function.analysis, self._function.entry
        good = analysis.offsets(entry)[0] if analysis.code.is_entry(entry) else ()
        return {entry + offset for offset in good}
