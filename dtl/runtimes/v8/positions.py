"""V8's tables that lead from an offset in code to one in the source, and from there to a line."""

from __future__ import annotations

import re
import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from dtl.base.tuples import NamedTuple

_ENTRY = -1  # the offset of bytecode at which a function is entered
_MOST_NUMBER_BITS = 70
_PREFIX_SCALES = {0: 1, 1: 2, 2: 1, 3: 2}  # Wide and ExtraWide, and the debugger's forms of them
_INLINING = struct.Struct("<Qi4x")
_OTHER_LINE_END = re.compile("\r(?!\n)|[\u2028\u2029]")
_PAIR = re.compile("[\U00010000-\U0010ffff]")


class Position(NamedTuple):
    offset: int  # in the source, in UTF-16 units; -1 if it is not known
    inlining: int  # -1 in the function that was compiled

    @staticmethod
    def unpack(bits: int) -> Position:
        """One whose lowest bit is set is a place in V8's own source."""
        return Position(-1 if bits & 1 else (bits >> 1 & 0x3FFFFFFF) - 1, (bits >> 31 & 0xFFFF) - 1)


NOWHERE = Position(-1, -1)


class Positions:
    """A source position table: for each entry, how far code and source have moved on."""

    def __init__(self, table: bytes, has_flag_bits: bool) -> None:
        self._offsets, self._positions = array("q"), array("q")
        offset, position, values = _ENTRY, 0, numbers(table)
        for step, move in zip(values, values, strict=False):
            offset += step >> (2 if has_flag_bits else 1)  # or else the sign is the one flag
            position += ~(move >> 1) if move & 1 else move >> 1
            self._offsets.append(offset)
            self._positions.append(position)

    def at(self, offset: int) -> Position:
        row = bisect_right(self._offsets, offset)
        return Position.unpack(self._positions[row - 1]) if row else NOWHERE


class Spans:
    """Baseline code is a prologue, and then a span of instructions for each bytecode."""

    def __init__(self, table: bytes, bytecode: bytes, sizes: bytes) -> None:
        self._ends = array("q", accumulate(numbers(table)))
        self._offsets, at = array("q", [_ENTRY]), 0
        while at < len(bytecode):
            self._offsets.append(at)
            scale = _PREFIX_SCALES.get(bytecode[at], 0)
            at += bool(scale)
            at += max(sizes[scale * (len(sizes) // 3) + bytecode[at]], 1)
        if at != len(bytecode) or len(self._offsets) != len(self._ends):
            raise ValueError("baseline code does not match its bytecode")

    def bytecode_at(self, offset: int) -> int:
        return self._offsets[min(bisect_right(self._ends, offset), len(self._ends) - 1)]


def inlinings(table: bytes) -> list[tuple[Position, int]]:
    """For each inlined call, where it is, and which of the code's literals is its function."""
    return [(Position.unpack(bits), literal) for bits, literal in _INLINING.iter_unpack(table)]


class Lines:
    def __init__(self, source: str) -> None:
        if not source.isascii() or "\r" in source:
            source = _PAIR.sub("  ", _OTHER_LINE_END.sub("\n", source))
        self._starts = array("I", accumulate(len(line) + 1 for line in source.split("\n")))

    def at(self, offset: int) -> int | None:
        """Counted from 1."""
        return bisect_right(self._starts, offset) + 1 if 0 <= offset < self._starts[-1] else None

    def __len__(self) -> int:
        return len(self._starts)


def numbers(table: Iterable[int]) -> Iterator[int]:
    """Seven bits to a byte, the lowest first."""
    number = shift = 0
    for byte in table:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0
        elif shift >= _MOST_NUMBER_BITS:
            raise ValueError("a number in a table of positions has no end")
