"""Divides the code that nothing describes into regions, each of which is disassembled alone."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

from dtl.binary.module import Module
from dtl.unwind.rules import Stretch, total_size
from dtl.unwind.tables import Region

# Beyond so many bytes of gaps, those that lie near each other form a region, unless they are tiny.
_ALWAYS_DISASSEMBLED, _NEAR, _SMALLEST_REGION = 16 << 10, 16 << 10, 1 << 10
# The calls within a region show where its functions begin, so only a large one is cut up.
_LARGEST_REGION, _PART = 512 << 10, 32 << 10
_ALIGNMENT = 16
_LONG_JUMP = re.compile(rb"(?:\xe9|\x0f[\x80-\x8f])(?=(....))", re.DOTALL)  # or what looks like one
_BETWEEN_FUNCTIONS = re.compile(rb"\xc3\xcc{2,15}(?!\xcc)")  # a return, and LLVM's padding


def grouped(module: Module, gaps: Sequence[Stretch]) -> tuple[list[Stretch], list[Region]]:
    """The gaps that are worth no region, and the regions. Any sample can land in a PLT."""
    if total_size(gaps) <= _ALWAYS_DISASSEMBLED:
        return list(gaps), []
    groups: list[list[Stretch]] = []
    for gap in (each for each in gaps if not each.is_plt):
        if not groups or gap.start - groups[-1][-1].end > _NEAR:
            groups.append([])
        groups[-1].append(gap)
    if module.machine == "x86_64" and len(groups) > 1:
        groups = _joined_by_jumps(module, groups)
    regions = [Region(group) for group in groups if total_size(group) >= _SMALLEST_REGION]
    return sorted(set(gaps).difference(*(region.gaps for region in regions))), regions


def _joined_by_jumps(module: Module, groups: Sequence[list[Stretch]]) -> list[list[Stretch]]:
    """gcc puts a function's unlikely code far away, where only the rest shows what frame it has."""
    homes = {gap: number for number, group in enumerate(groups) for gap in group}
    gaps, leaders = sorted(homes), list(range(len(groups)))
    bounds = [edge for gap in gaps for edge in (gap.start, gap.end)]
    for gap in gaps:
        jumps = _LONG_JUMP.finditer(module.read(gap.start, gap.size))
        reach = {x.end(1) + int.from_bytes(x[1], "little", signed=True) for x in jumps}
        for place in {bisect_right(bounds, gap.start + distance) for distance in reach}:
            own, other = leaders[homes[gap]], leaders[homes[gaps[(place - 1) // 2]]]
            if place % 2 and own != other:
                leaders = [own if each == other else each for each in leaders]
    joined: dict[int, list[Stretch]] = {}
    for gap in gaps:
        joined.setdefault(leaders[homes[gap]], []).append(gap)
    return list(joined.values())


def of_functions(functions: Iterable[Stretch]) -> list[Region]:
    return [Region(part, is_embedded=True) for part in _parts(functions)]


def cut_up(module: Module, region: Region, entries: Sequence[int]) -> list[Region]:
    if total_size(region.gaps) <= _LARGEST_REGION:
        return [region]
    # Without all the symbols, or with unlikely code set apart, a function may be cut off from it.
    names = module.debug_section_data(".strtab")
    sure = entries if names and b".cold" not in names and b".__part." not in names else ()
    pieces = (piece for gap in region.gaps for piece in _pieces(module, gap, sure))
    can_cut = sure or _is_padded_by_llvm(module, region)
    return [*map(Region, _parts(pieces))] if can_cut else [region]


def _is_padded_by_llvm(module: Module, region: Region) -> bool:
    largest = max(region.gaps, key=lambda gap: gap.size)
    return bool(_next_function(module, largest.start + largest.size // 2, ()))


def _parts(pieces: Iterable[Stretch]) -> list[list[Stretch]]:
    parts: list[list[Stretch]] = []
    for piece in pieces:
        if not parts or piece.start - parts[-1][0].start >= _PART:
            parts.append([])
        parts[-1].append(piece)
    return parts


def _pieces(module: Module, gap: Stretch, entries: Sequence[int]) -> Iterator[Stretch]:
    """It is cut only where a function is sure to begin."""
    start = gap.start
    for place in range(gap.start + _PART, gap.end, _PART):
        if place > start and start < (cut := _next_function(module, place, entries)) < gap.end:
            yield Stretch(start, cut)
            start = cut
    yield Stretch(start, gap.end)


def _next_function(module: Module, address: int, entries: Sequence[int]) -> int:
    """0 if none is near."""
    row = bisect_left(entries, address)
    if row < len(entries) and entries[row] < address + _PART:
        return entries[row]
    code = module.read(address, _PART) if module.machine == "x86_64" else b""
    ends = (address + found.end() for found in _BETWEEN_FUNCTIONS.finditer(code))
    return next((end for end in ends if end % _ALIGNMENT == 0), 0)
