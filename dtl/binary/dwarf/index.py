"""A module's DWARF by address. A unit is read when first touched, and then kept on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

from dtl.binary import columns
from dtl.binary.debugfiles import DebugFile
from dtl.binary.dwarf.lines import LineTable, Place, pack_lines
from dtl.binary.dwarf.outline import Outline, pack_outline
from dtl.binary.dwarf.units import DebugSections, Unit, is_live
from dtl.binary.files import CorruptFile
from dtl.binary.module import Module
from dtl.binary.ranges import Ranges, pack_ranges

_Span = tuple[int, int, int]  # start, end, the unit's offset
_MAX_SPANS = 1 << 23


class DwarfIndex:
    def __init__(self, module: Module, file: DebugFile) -> None:
        self._module, self._file = module, file
        self.path = file.path
        supplement = module.dwarf_supplement
        shared = supplement and DebugSections(module, supplement.elf)
        self.sections = DebugSections(module, file.elf, shared)
        self._key = f"{module.debug_key}-{supplement.elf.blob.digest if supplement else ''}"
        self._outlines: dict[int, Outline] = {}
        self._lines: dict[int, LineTable] = {}

    def outline(self, address: int) -> Outline | None:
        """That of the unit whose code holds an address."""
        offset = self.unit_at(address)
        if offset is None:
            return None
        if offset not in self._outlines:
            packed = self.derive("outline", offset, self.sections.unit, pack_outline)
            self._outlines[offset] = Outline(packed)
        return self._outlines[offset]

    def place(self, address: int) -> Place | None:
        offset = self.unit_at(address)
        if offset is None:
            return None
        if offset not in self._lines:
            packed = self.derive("lines", offset, self.sections.stored_unit, pack_lines)
            self._lines[offset] = LineTable(packed)
        return self._lines[offset].place(address)

    def derive(
        self,
        kind: str,
        offset: int,
        unit: Callable[[int], Unit],
        pack: Callable[[Unit | None], bytes],
    ) -> bytes:
        def build() -> bytes:
            return self._attempt(lambda: pack(unit(offset))) or pack(None)

        return self._module.cached(kind, f"{self._key}-{offset}", build)

    def _attempt(self, read: Callable[[], bytes]) -> bytes:
        return self._module.attempt("DWARF", read, b"", self._file.path)

    def unit_at(self, address: int) -> int | None:
        ranges, offsets = self._units
        index = ranges.innermost(address)
        return None if index is None else offsets[index]

    @cached_property
    def _units(self) -> tuple[Ranges, list[int]]:
        ranges, offsets = columns.unpack(self._module.cached("units", self._key, self._pack_units))
        return Ranges(ranges), list(columns.numbers(offsets))

    def _pack_units(self) -> bytes:
        spans: list[_Span] = []

        def gather(source: Callable[[], Iterator[_Span]]) -> None:
            """What is read before any damage is kept."""
            self._module.attempt("DWARF", lambda: spans.extend(source()), None, self._file.path)

        gather(self._listed_spans)
        listed = {offset for _, _, offset in spans}
        gather(lambda: self._declared_spans(listed))
        # Every unit that had a copy of a C++ inline function claims it. The linker kept the first.
        spans.sort(key=lambda span: (span[0], -span[1], -span[2]))
        ranges = pack_ranges([span[0] for span in spans], [span[1] for span in spans])
        return columns.pack([ranges, columns.pack_numbers(span[2] for span in spans)])

    def _listed_spans(self) -> Iterator[_Span]:
        from dtl.binary.dwarf.decoding import address_ranges

        for start, length, offset in address_ranges(self._file.elf.data(".debug_aranges")):
            if is_live(start) and length and start + length < 1 << 64:
                yield start, start + length, offset

    def _declared_spans(self, listed: set[int]) -> Iterator[_Span]:
        """Those of the units that .debug_aranges leaves out, as it does all of clang's."""
        budget = _MAX_SPANS
        for offset in self.sections.unit_offsets:
            if offset not in listed:
                unit = self.sections.stored_unit(offset)
                ranges = unit.ranges(unit.top)
                budget -= len(ranges)
                if budget < 0:
                    raise CorruptFile("its units claim too many ranges")
                yield from ((start, end, offset) for start, end in ranges)
