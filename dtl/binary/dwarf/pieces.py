"""The pieces of a unit that naming an address takes, each of which can be kept and handed on."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf.lines import LineTable, pack_lines
from dtl.binary.dwarf.outline import Outline, Outliner, pack_outline
from dtl.binary.dwarf.skim import WHOLE_UNIT, Spans, pack_spans
from dtl.binary.dwarf.units import DebugSections

_OUTLINE, _LINES, _OUTER, _NESTED = "outline", "lines", "outer-functions", "nested-functions"
_KEPT_OUTLINERS = 32
_UNREADABLE = 1  # in place of a function's position, as it lies in the unit's header


class Piece(NamedTuple):
    kind: str
    unit: int  # its offset
    function: int = WHOLE_UNIT  # of an outline

    def blank(self) -> bytes:
        """What stands for one that cannot be read."""
        if self.kind in (_OUTER, _NESTED):
            return pack_spans([(0, (1 << 64) - 1, _UNREADABLE)])
        return pack_lines(None) if self.kind == _LINES else pack_outline(None)


class Reader:
    """Raises one of files.MALFORMED where the file makes no sense."""

    def __init__(self, sections: DebugSections, *, whole: bool = False) -> None:
        self._sections, self._whole = sections, whole
        self._outliner = lru_cache(_KEPT_OUTLINERS)(lambda offset: Outliner(sections.unit(offset)))

    def read(self, piece: Piece) -> bytes:
        if piece.kind == _LINES:
            return pack_lines(self._sections.stored_unit(piece.unit), every_row=self._whole)
        outliner = self._outliner(piece.unit)
        if piece.kind == _OUTLINE:
            return outliner.pack(piece.function)
        return outliner.skim.pack_functions(nested=piece.kind == _NESTED)


class Pieces:
    """Asks `fetch` for each piece once, when an address first needs it."""

    def __init__(self, fetch: Callable[[Piece], bytes], *, whole: bool = False) -> None:
        self._whole = whole
        self._functions = lru_cache(None)(lambda piece: Spans(fetch(piece)))
        self._outline = lru_cache(None)(lambda piece: Outline(fetch(piece)))
        self._lines = lru_cache(None)(lambda piece: LineTable(fetch(piece)))

    def outline(self, unit: int, address: int) -> Outline | None:
        if self._whole:
            return self._outline(Piece(_OUTLINE, unit))
        for kind in (_OUTER, _NESTED):
            function = self._functions(Piece(kind, unit)).owner(address)
            if function is not None:
                piece = Piece(_OUTLINE, unit, function)
                return None if function == _UNREADABLE else self._outline(piece)
        return None

    def lines(self, unit: int) -> LineTable:
        return self._lines(Piece(_LINES, unit))

    def touch(self, unit: int, address: int, lines: bool) -> None:
        self.outline(unit, address)
        if lines:
            self.lines(unit)
