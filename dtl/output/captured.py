"""The bytes that print() copied: the value, and the blocks that its pointers led to."""

from __future__ import annotations

from collections.abc import Iterable

from dtl.abi.headers import header
from dtl.abi.layout import WORD, FaultKind
from dtl.base.tuples import NamedTuple
from dtl.lang import forms
from dtl.lang.forms import Part

_BLOCK = header("capture_layout.h").struct("dtl_block")
_HEAD = _BLOCK.codec("address", "origin", "size", "skip", "failed")


class Missing(Exception):
    """A part cannot be shown. The argument is the note in its place."""


class Block(NamedTuple):
    offset: int  # of its elements, in the copy
    size: int
    address: int


def damaged(number: int) -> Missing:
    return Missing(f"<{FaultKind.DAMAGED_VALUE.describe(number)}>")


def _unreadable(address: int) -> Missing:
    return Missing(f"<{FaultKind.BAD_ADDRESS.describe(address)}>")


class Captured:
    """Offsets are into the whole copy. Its methods raise Missing."""

    def __init__(self, data: bytes, *, has_blocks: bool) -> None:
        self.data = data
        self.start = WORD + _BLOCK.size if has_blocks else 0  # of the value itself
        self._gaps: list[forms.Gap] = []
        self._blocks: dict[tuple[int, int], tuple[Block, bool]] = {}
        at, end = WORD, min(int.from_bytes(data[:WORD], "little"), len(data)) * has_blocks
        while at + _BLOCK.size <= end:
            address, origin, size, skip, failed = _HEAD.unpack_from(data, at)
            if (at := at + _BLOCK.size) > self.start:
                self._blocks[origin, skip] = Block(at, size, address), bool(failed)
            at += -(-size // WORD) * WORD

    def note_gaps(self, offset: int, gaps: Iterable[forms.Gap]) -> None:
        self._gaps += [
            gap._replace(start=offset + gap.start, end=offset + gap.end)
            for gap in gaps
            if not gap.when or self.passes(offset, gap.when)
        ]

    def gap_around(self, start: int, size: int) -> forms.Gap | None:
        return next((g for g in self._gaps if g.start <= start and start + size <= g.end), None)

    def require(self, start: int, size: int) -> None:
        for gap in self._gaps:
            if gap.start < start + size and start < gap.end:
                raise Missing(gap.note or forms.Gap(0, 0).note)

    def number(self, offset: int, part: Part) -> int:
        start, shift = offset + part.offset, part.bit_offset % 8
        self.require(start, (shift + part.bits + 7) // 8)
        word = int.from_bytes(self.data[start : start + WORD], "little")
        return word >> shift & (1 << part.bits) - 1

    def passes(self, offset: int, test: forms.Test) -> bool:
        return self.number(offset, test.part) == test.value

    def block(self, origin: int, skip: int = 0) -> Block | None:
        """What the pointer there leads to; None if that was beyond print()'s bounds."""
        if not self.number(origin, Part(0)):
            raise _unreadable(0)
        return self.block_for(origin, skip)

    def block_for(self, origin: int, skip: int = 0) -> Block | None:
        """The same, where what lies there is no pointer."""
        block, failed = self._blocks.get((origin, skip), (None, False))
        if block and failed:
            raise _unreadable(block.address)
        return block

    def elements(self, offset: int, form: forms.Sequence) -> tuple[int, int, int]:
        """The length, where the elements start, and how many of them were copied.

        The rules for a damaged length are those of builtins/contents.py.
        """
        stride = form.element.size
        if form.short and self.passes(offset, form.short.test):
            length = self.number(offset, form.short.length)
            if length * stride >= form.short.characters.type.size:
                raise damaged(length)
            return length, offset + form.short.characters.offset, length
        length = self._length(offset, form)
        if not length or not stride:
            return length, offset, length
        block = self.block(offset + form.start.offset, form.skip)
        return (length, block.offset, block.size // stride) if block else (length, offset, 0)

    def _length(self, offset: int, form: forms.Sequence) -> int:
        if isinstance(form.length, int):
            return form.length
        stride, stored = form.element.size, self.number(offset, form.length)
        try:
            limit = self.number(offset, form.capacity) if form.capacity else stored
        except Missing:
            limit = stored
        is_overfull = stride and stored > max(limit, form.least_capacity)
        if not form.is_bounded:
            if is_overfull or stored * stride > forms.MOST_BYTES:
                raise damaged(stored)
            return stored
        size = (stored - self.number(offset, form.start)) % (1 << 64)
        if is_overfull or size > forms.MOST_BYTES or size % stride:
            raise damaged(size)
        return size // stride
