"""Finds a function's entry in .eh_frame through .eh_frame_hdr, as unwind/c/look_up.h does."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator
from operator import add, le
from weakref import WeakKeyDictionary, proxy

from dtl.binary.files import MALFORMED, CorruptFile
from dtl.binary.go_module import is_go
from dtl.binary.module import Module
from dtl.unwind import rules
from dtl.unwind.rules import Kind, Rule, Span, Where, uniform

_HEAD = struct.Struct("<4siI")  # version and encodings, the way to .eh_frame, the count of rows
_USUAL = bytes.fromhex("011b033b")
_ROW_BYTES = 8
_EXTENT = struct.Struct("<8xii")  # of an FDE: the way to its code, and the code's size
_LARGEST = 64 << 20
_SIGNED = range(-(1 << 31), 1 << 31)
_BOLTS = (".note.bolt_info", ".bolt.org.text")


class FrameIndex:
    """Addresses are the file's own. The rows count them from the index itself."""

    def __init__(self, module: Module, rows: bytes, origin: int, to_position: int) -> None:
        self._module, self._origin, self._to_position = module, origin, to_position
        self.rows = rows
        numbers = memoryview(rows).cast("i")
        self._starts, self._entries = numbers[0::2], numbers[1::2]

    def __len__(self) -> int:
        return len(self._starts)

    def pointers(self, start: int, end: int) -> Iterator[Span]:
        """The rules that send the kernel here, for the code between two addresses."""
        count, position = (Where.SAME, len(self)), (Where.SAME, self._to_position)
        for each in self._module.segments:
            low, high = max(start, each.address), min(end, each.address + each.file_size)
            if each.executable and low < high:
                to_address = each.address - each.offset - self._origin
                yield uniform(low, high, Rule(Kind.DESCRIBED, 0, to_address, count, position))

    def start(self, address: int) -> int:
        """Of the last function that starts at or before an address; 0 if there is none."""
        row = self._row(address)
        return self._origin + self._starts[row] if row >= 0 else 0

    def next_start(self, address: int) -> int | None:
        row = self._row(address) + 1
        return self._origin + self._starts[row] if row < len(self) else None

    def extent(self, address: int) -> range:
        """The code of that function; none if its entry is damaged."""
        row = self._row(address)
        if row < 0:
            return range(0)
        entry, start = self._origin + self._entries[row], self._origin + self._starts[row]
        head = self._module.read(entry, _EXTENT.size).ljust(_EXTENT.size, b"\0")
        distance, size = _EXTENT.unpack(head)
        return range(start, start + size) if entry + 8 + distance == start else range(0)

    def span(self, address: int) -> Span | None:
        """The rules of that function. Raises one of files.MALFORMED on damage."""
        from dtl.unwind.cfi import fde_at
        from dtl.unwind.interpreter import spans_of

        row = self._row(address)
        if row < 0:
            return None
        fde, complaints = fde_at(self._module.read, self._origin + self._entries[row]), list[str]()
        found = list(spans_of([fde], rules.BY_MACHINE[self._module.machine], complaints.append))
        if complaints:
            raise CorruptFile(complaints[0])
        return found[0] if found else None

    def extents(self) -> tuple[list[int], list[int]] | None:
        """The starts and the ends of all the functions. None unless each entry is of the usual
        form, agrees with its row, and ends before the next begins."""
        section = self._module.section_data(".eh_frame")
        words = memoryview(section)[: len(section) & -4].cast("i")
        entries, first = self._entries.tolist(), self._to_position
        places = [entry + first >> 2 for entry in entries]
        if min(places) < 0 or max(places) + _EXTENT.size // 4 > len(words):
            return None
        distances, sizes = ([*map(words[n:].__getitem__, places)] for n in (2, 3))
        if min(sizes) <= 0 or sum(entries) + sum(distances) + 8 * len(self) != sum(self._starts):
            return None
        starts = [self._origin + start for start in self._starts]
        ends = [*map(add, starts, sizes)]
        is_code = self._module.is_code(starts[0]) and self._module.is_code(starts[-1])
        return (starts, ends) if is_code and all(map(le, ends, starts[1:])) else None

    def _row(self, address: int) -> int:
        return bisect_right(self._starts, address - self._origin) - 1


_indexes: WeakKeyDictionary[Module, FrameIndex | None] = WeakKeyDictionary()


def frame_index(module: Module) -> FrameIndex | None:
    """None if all of the module's call-frame information has to be read at once."""
    if module not in _indexes:
        try:
            _indexes[module] = _read(module)
        except MALFORMED:
            _indexes[module] = None
    return _indexes[module]


def _read(module: Module) -> FrameIndex | None:
    elf = module.elf
    index, frames = elf.section(".eh_frame_hdr"), elf.section(".eh_frame")
    if module.thorough or is_go(elf) or elf.section(".debug_frame"):
        return None
    if not (index and frames) or max(index.size, frames.size) > _LARGEST:
        return None
    # Python finds the entries by their addresses, and the kernel by their place in the section.
    if frames.compressed or module.offset_of(frames.address) != frames.offset:
        return None
    form, distance, count = _HEAD.unpack(elf.part(index.name, 0, _HEAD.size))
    rows = elf.part(index.name, _HEAD.size, count * _ROW_BYTES)
    is_usual = form == _USUAL and index.address + 4 + distance == frames.address
    is_near = all(each.address - each.offset - index.address in _SIGNED for each in elf.loads)
    if not (is_usual and is_near and 0 < len(rows) == count * _ROW_BYTES):
        return None
    found = FrameIndex(proxy(module), rows, index.address, index.address - frames.address)

    def judge() -> bytes:
        return b"sound" if found.extents() else b""

    # BOLT can leave entries for code that it has written over.
    is_sound = not any(map(elf.section, _BOLTS)) or module.cached("index", module.key, judge)
    return found if is_sound else None
