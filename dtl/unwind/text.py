"""A module's code, read a piece at a time: a browser has more of it than dtl should hold."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from dtl.binary.module import Module
from dtl.unwind.rules import Stretch

_MOST_CODE = 512 << 20
_PIECE = 1 << 20
_SHORT = 256  # nearly all padding is no longer than this
_PLT_SECTIONS = (".plt", ".iplt")
_PADDING = {
    "x86_64": re.compile(rb"(?:[\0\xcc\x90\x66\x2e]|\x0f\x1f[\0\x40\x44\x80\x84])*+"),
    "aarch64": re.compile(rb"(?:\0{4}|\x1f\x20\x03\xd5)*+"),
}


class Text:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.stretches = list(_stretches(module))

    def gaps(self, starts: Sequence[int], reach: Sequence[int]) -> list[Stretch]:
        """The code that no function covers, padding aside.

        The starts are sorted. With each goes the furthest end of any function up to that one.
        """
        gaps: list[Stretch] = []
        for low, high, is_plt in self.stretches:
            first, last = bisect_right(starts, low), bisect_left(starts, high)
            opens = [max(low, reach[first - 1] if first else 0), *reach[first:last]]
            closes = [*starts[first:last], high]
            for base in range(low, high, _PIECE):
                rows = slice(*(bisect_left(opens, min(base + n, high)) for n in (0, _PIECE)))
                holes = self._with_code(opens[rows], closes[rows], high)
                gaps += (Stretch(start, end, is_plt) for start, end in holes)
        return gaps

    def _with_code(self, opens: list[int], closes: list[int], limit: int) -> list[tuple[int, int]]:
        """Of some holes that begin within one piece. Few have a content of their own."""
        if not opens:
            return []
        is_padding, base = _PADDING[self._module.machine].fullmatch, opens[0]
        data = self._module.read(base, min(opens[-1] + _SHORT, limit) - base)
        holes = [(a, b) for a, b in zip(opens, closes, strict=True) if a < b]
        contents = [data[a - base : b - base] for a, b in holes]
        code = set(filterfalse(is_padding, set(contents)))
        found = [x for x, each in zip(holes, contents, strict=True) if each in code] if code else []
        if holes and holes[-1][1] > base + len(data) and holes[-1] not in found[-1:]:
            rest = self._pieces(Stretch(*holes[-1]), 0)
            found += [] if all(is_padding(each) for _, each in rest) else holes[-1:]
        return found

    def find(self, pattern: bytes) -> Iterator[int]:
        """Each address at which the code has these bytes."""
        for stretch in self.stretches:
            for address, data in self._pieces(stretch, len(pattern) - 1):
                found = -1
                while (found := data.find(pattern, found + 1)) >= 0:
                    yield address + found

    def before(self, end: int, size: int) -> bytes:
        """Up to so many bytes that end at an address."""
        index = bisect_right(self.stretches, (end - 1, 1 << 65)) - 1
        start = max(end - size, self.stretches[index].start)
        return self._module.read(start, end - start)

    def _pieces(self, stretch: Stretch, overlap: int) -> Iterator[tuple[int, bytes]]:
        for address in range(stretch.start, stretch.end, _PIECE):
            yield address, self._module.read(address, min(_PIECE + overlap, stretch.end - address))


def _stretches(module: Module) -> Iterator[Stretch]:
    """Each section of code, as far as the file holds it."""
    sections = [each for each in module.elf.sections if each.executable]
    places = [(s.address, s.size, s.name.startswith(_PLT_SECTIONS)) for s in sections] or [
        (s.address, s.file_size, False) for s in module.segments if s.executable
    ]
    end, budget = 0, _MOST_CODE
    for address, size, is_plt in sorted(places):
        if address >= end and (segment := module.elf.segment_at(address)):
            held = min(segment.file_size, module.elf.blob.size - segment.offset)
            size = min(size, budget, segment.address + held - address)
            if size > 0:
                end, budget = address + size, budget - size
                yield Stretch(address, end, is_plt)
