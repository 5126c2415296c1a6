"""A module's code, read a piece at a time: a browser has more of it than dtl should hold."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.unwind.rules import Span

_MOST_CODE = 512 << 20
_PIECE = 1 << 20
_PLT_SECTIONS = (".plt", ".iplt")
_PADDING = {
    "x86_64": re.compile(rb"(?:[\0\xcc\x90\x66\x2e]|\x0f\x1f[\0\x40\x44\x80\x84])*+"),
    "aarch64": re.compile(rb"(?:\0{4}|\x1f\x20\x03\xd5)*+"),
}


class Stretch(NamedTuple):
    start: int
    end: int
    is_plt: bool = False

    @property
    def size(self) -> int:
        return self.end - self.start


def total_size(stretches: Iterable[Stretch]) -> int:
    return sum(each.size for each in stretches)


class Text:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.stretches = list(_stretches(module))

    def gaps(self, spans: Sequence[Span]) -> list[Stretch]:
        """The code that none of these sorted spans covers, padding aside."""
        gaps = []
        is_padding, read = _PADDING[self._module.machine].fullmatch, self._module.read
        starts, ends = [span.start for span in spans], [span.end for span in spans]
        for covered, last, is_plt in self.stretches:
            inside = slice(max(bisect_right(starts, covered) - 1, 0), bisect_right(starts, last))
            data, base = b"", covered
            for start, end in zip([*starts[inside], last], [*ends[inside], last], strict=True):
                if start > covered:
                    if start > base + len(data):
                        data, base = read(covered, min(last - covered, _PIECE)), covered
                    if start - covered > _PIECE or not is_padding(
                        data, covered - base, start - base
                    ):
                        gaps += self._unless_padding(Stretch(covered, start, is_plt))
                if end > covered:
                    covered = end
        return gaps

    def _unless_padding(self, gap: Stretch) -> list[Stretch]:
        is_padding = _PADDING[self._module.machine].fullmatch
        return [] if all(is_padding(data) for _, data in self._pieces(gap, 0)) else [gap]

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
