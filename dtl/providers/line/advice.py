"""The lines at which a variable can be read, for one who asked for it where it cannot."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby

from dtl.providers.pid.local_variables import Copy
from dtl.providers.pid.target import ENTRY

_MOST_COPIES = 4
_MOST_TRIED = 150  # lines of one function, from the nearest
_MOST_RUNS = 6


def where_readable(copies: Sequence[Copy], name: str) -> str:
    found: dict[int, bool] = {}
    path, is_passed = "", False
    for copy in copies[:_MOST_COPIES]:
        path = copy.function.placement.path_at(copy.address, copy.frame)
        for line, is_readable in _lines(copy, path, name):
            found[line] = found.get(line, False) or is_readable
        entry = Copy(copy.function, copy.function.entry, name=ENTRY)
        is_passed |= not copy.frame and _has(entry, name)
    runs = [list(run) for holds, run in groupby(sorted(found), found.get) if holds]
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    listed = ", ".join(spans[:_MOST_RUNS]) + (" and more" if spans[_MOST_RUNS:] else "")
    places = ["the function's entry"] * is_passed
    places += [f"{posixpath.basename(path)}:{listed}"] * bool(listed)
    if places:
        return f"it can be read at {' and at '.join(places)}"
    near = " nearby" if len(found) >= _MOST_TRIED else " of the function"
    return f"no line{near} has it either; it takes a build with less optimization, such as -Og"


def _lines(copy: Copy, path: str, name: str) -> Iterator[tuple[int, bool]]:
    function, placed = copy.function, copy.function.placement
    before = (row.line for row in reversed(function.statements) if row.address <= copy.address)
    here = copy.line or next(before, 0)
    for line in sorted(placed.lines(path), key=lambda each: abs(each - here))[:_MOST_TRIED]:
        stands = [s for s in placed.stands(path, line) if s.address and s.frame == copy.frame]
        if stands:
            yield line, any(_has(Copy(function, s.address, s.frame, line), name) for s in stands)


def _has(copy: Copy, name: str) -> bool:
    found = copy.variable(name)
    return found is not None and not found.lack and not copy.is_unset(name)
