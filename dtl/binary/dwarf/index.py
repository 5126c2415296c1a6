"""A module's DWARF by address. A function is read when first touched, and then kept on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from dtl.binary.debugfiles import DebugFile
from dtl.binary.dwarf.lines import Place
from dtl.binary.dwarf.outline import Outline
from dtl.binary.dwarf.pieces import Piece, Pieces, Reader
from dtl.binary.dwarf.skim import Spans, pack_spans
from dtl.binary.dwarf.units import DebugSections, Unit, is_live
from dtl.binary.files import MALFORMED, CorruptFile
from dtl.binary.module import Module

_Span = tuple[int, int, int]  # start, end, the unit's offset
_MAX_SPANS = 1 << 23


class _NotCached(Exception):
    """Ends a look into the cache, in place of building what it lacks."""


class DwarfIndex:
    """With `whole`, a unit is read all at once, and in this process."""

    def __init__(self, module: Module, file: DebugFile, *, whole: bool = False) -> None:
        self._module, self._file, self._whole = module, file, whole
        self.path = file.path
        supplement = module.dwarf_supplement
        shared = supplement and DebugSections(module, supplement.elf)
        self.sections = DebugSections(module, file.elf, shared)
        self._key = f"{module.debug_key}-{supplement.elf.blob.fingerprint if supplement else ''}"
        self._reader = Reader(self.sections, whole=whole)
        self._pieces = Pieces(self._piece, whole=whole)
        self._only_cached = False
        self._handed: dict[Piece, bytes] = {}  # by other processes

    def outline(self, address: int) -> Outline | None:
        """That of the function whose code holds an address, or of its whole unit."""
        offset = self.unit_at(address)
        return None if offset is None else self._pieces.outline(offset, address)

    def place(self, address: int) -> Place | None:
        offset = self.unit_at(address)
        return None if offset is None else self._pieces.lines(offset).place(address)

    def anticipate(self) -> None:
        """If nothing is cached yet, starts to decompress in another thread."""

        def start() -> bytes:
            self._file.elf.inflate_ahead(".debug_info", ".debug_line")
            raise _NotCached

        if "_units" not in vars(self):
            with suppress(_NotCached):
                self._module.cached("units", self._key, start)

    def prepare(self, addresses: Iterable[int], *, lines: bool) -> None:
        """Reads on every core what these addresses will need, if that is much."""
        if self._whole:
            return
        wanted: dict[int, list[int]] = {}
        for address in addresses:
            offset = self.unit_at(address)
            if offset is not None and not self._is_cached(offset, address, lines):
                wanted.setdefault(offset, []).append(address)
        if len(wanted) > 1 and not self.sections.supplement:
            from dtl.binary.dwarf.spreading import read_side_by_side

            with suppress(OSError, *MALFORMED):  # it is met again, and told
                for offset, pieces in read_side_by_side(self._file.elf, wanted, lines):
                    self._handed = pieces
                    for address in wanted[offset] if pieces else ():
                        self._pieces.touch(offset, address, lines)
            self._handed = {}

    def _is_cached(self, offset: int, address: int, lines: bool) -> bool:
        self._only_cached = True
        try:
            self._pieces.touch(offset, address, lines)
        except _NotCached:
            return False
        finally:
            self._only_cached = False
        return True

    def _piece(self, piece: Piece) -> bytes:
        def build() -> bytes:
            if self._only_cached:
                raise _NotCached
            data = self._handed.get(piece) or self._attempt(lambda: self._reader.read(piece))
            return data or piece.blank()

        function = f"-{piece.function}" if piece.function else ""
        return self._module.cached(piece.kind, f"{self._key}-{piece.unit}{function}", build)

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
        return self._units.owner(address)

    @cached_property
    def _units(self) -> Spans:
        return Spans(self._module.cached("units", self._key, self._pack_units))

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
        return pack_spans(spans)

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
