"""A function's scopes: itself, its blocks and the calls inlined into it, with their variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.catalogue import start_of_copy
from dtl.binary.dwarf.entries import Die
from dtl.binary.files import CorruptFile

_BLOCK, _VARIABLE, _PARAMETER_PACK = 0x0B, 0x34, 0x4108
_VARIABLES = frozenset((_VARIABLE, codes.PARAMETER))
_WALKED = frozenset((_BLOCK, codes.INLINED_SUBROUTINE, codes.SUBPROGRAM, *_VARIABLES))
_DEEPEST = 1024
_MOST_RANGES = 1 << 20
_OUTSIDE = -1


class Scope(NamedTuple):
    """Scopes refer to each other by their indexes, and the function's own is 0."""

    position: int  # of its entry, in the function's unit
    parent: int
    frame: int  # the function or the inlined call to which it belongs, which may be itself
    start: int  # where an inlined call is entered
    ranges: Sequence[tuple[int, int]]
    variables: list[int]  # the positions of their entries

    def holds(self, address: int) -> bool:
        return any(start <= address < end for start, end in self.ranges)


def read_scopes(function: Die) -> list[Scope]:
    """An outer scope comes before those in it."""
    unit, budget = function.unit, _MOST_RANGES
    scopes = [Scope(function.position, _OUTSIDE, 0, 0, unit.ranges(function.attributes), [])]
    within = [_OUTSIDE, 0]  # by depth
    entries = unit.walk(_WALKED, function.position)
    next(entries)
    for position, depth, tag in entries:
        if not depth:
            break
        if depth > _DEEPEST or budget < 0:
            raise CorruptFile("a function is implausibly intricate")
        del within[depth + 1 :]
        outer, inner = within[depth], _OUTSIDE
        if outer != _OUTSIDE and tag in _VARIABLES:
            scopes[outer].variables.append(position)
        elif tag == _PARAMETER_PACK:
            inner = outer
        elif outer != _OUTSIDE and tag in (_BLOCK, codes.INLINED_SUBROUTINE):
            entry, inner = Die(unit, position), len(scopes)
            ranges = unit.ranges(entry.attributes)
            budget -= len(ranges)
            frame, start = (
                (scopes[outer].frame, 0) if tag == _BLOCK else (inner, start_of_copy(entry))
            )
            scopes.append(Scope(position, outer, frame, start, ranges, []))
        within.append(inner)
    return scopes


def variables_of(function: Die, scope: Scope) -> Iterator[Die]:
    """A copy leaves out its static variables and those that it lost; its origin has them."""
    own = [Die(function.unit, position) for position in scope.variables]
    compiled = {each.abstract().key: each for each in own}
    origin = Die(function.unit, scope.position).own(codes.ABSTRACT_ORIGIN)
    for each in origin.abstract().children() if origin else ():
        if each.tag in _VARIABLES:
            yield compiled.pop(each.key, each)
    yield from compiled.values()
