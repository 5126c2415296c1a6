"""CPython's three encodings of a line table. A position is an offset in the bytecode, in bytes."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator

_Range = tuple[float, int | None]  # where it ends, and its line
_NO_LINE = -128  # in 3.10

# The forms of an entry from 3.11. Those below _ONE_LINE keep the line, and have a byte of columns.
_ONE_LINE, _NO_COLUMNS, _LONG, _NONE = 10, 13, 14, 15
_LONGEST_VARINT = 6


class Lines:
    def __init__(self, minor: int, table: bytes, first_line: int) -> None:
        decode = _steps if minor <= 9 else _ranges if minor == 10 else _locations
        ranges = list(decode(table, first_line))
        self._first_line = first_line
        self._ends = [end for end, _ in ranges]
        self._lines = [line for _, line in ranges]

    def at(self, position: int) -> int | None:
        """None for an instruction that the compiler added, which belongs to no line."""
        if position < 0:  # the frame has not started
            return self._first_line
        index = bisect_right(self._ends, position)
        return self._lines[index] if index < len(self._lines) else None


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return zip(table[::2], memoryview(table).cast("b")[1::2], strict=False)


def _steps(table: bytes, line: int) -> Iterator[_Range]:
    """co_lnotab: so many bytes on, the line changes by so much."""
    position = 0
    for size, change in _pairs(table):
        position += size
        yield position, line
        line += change
    yield math.inf, line


def _ranges(table: bytes, line: int) -> Iterator[_Range]:
    """3.10: the line changes by so much, and holds for so many bytes."""
    position = 0
    for size, change in _pairs(table):
        position += size
        line += 0 if change == _NO_LINE else change
        yield position, None if change == _NO_LINE else line


def _locations(table: bytes, line: int) -> Iterator[_Range]:
    """From 3.11. Only an entry's first byte has its top bit set, so columns can be passed over."""
    position = 0
    for index, byte in enumerate(table):
        if byte < 0x80:
            continue
        form, units = byte >> 3 & 15, (byte & 7) + 1
        if form in (_NO_COLUMNS, _LONG):
            line += _signed_varint(table[index + 1 : index + 1 + _LONGEST_VARINT])
        elif _ONE_LINE <= form < _NO_COLUMNS:
            line += form - _ONE_LINE
        position += 2 * units
        yield position, None if form == _NONE else line


def _signed_varint(data: bytes) -> int:
    """Six bits a byte, the lowest first, while bit 6 is set. The lowest of all is the sign."""
    value = 0
    for count, byte in enumerate(data):
        value |= (byte & 63) << 6 * count
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
