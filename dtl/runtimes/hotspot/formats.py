"""HotSpot's encodings of lines and of text."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

_ESCAPE = 0xFF
_MORE = 192  # a byte of a number that is at least this has another after it


class Lines:
    """A method's compressed table of lines. One that is cut short gives no lines at all."""

    def __init__(self, table: bytes, version: int) -> None:
        try:
            rows = list(_rows(iter(table), int(version >= 21)))
        except ValueError:
            rows = []
        # Of several rows for one index, the JVM takes the first at it, and the last beyond it.
        self._at, self._after = dict(reversed(rows)), dict(rows)
        self._starts = sorted(self._after)

    def at(self, index: int) -> int | None:
        if index in self._at:
            return self._at[index]
        place = bisect_right(self._starts, index)
        return self._after[self._starts[place - 1]] if place else None


def _rows(data: Iterator[int], bias: int) -> Iterator[tuple[int, int]]:
    """Each row is a byte with two small differences, or an escape and two signed numbers."""
    index = line = 0
    while first := _byte(data):
        index += _signed(data, bias) if first == _ESCAPE else first >> 3
        line += _signed(data, bias) if first == _ESCAPE else first & 7
        if not (0 <= index < 1 << 16 and 0 <= line < 1 << 16):
            raise ValueError("a class file has 16 bits for each")
        yield index, line


def _byte(data: Iterator[int]) -> int:
    if (byte := next(data, None)) is None:
        raise ValueError("the table has no end")
    return byte


def _signed(data: Iterator[int], bias: int) -> int:
    """In UNSIGNED5, with the sign in the lowest bit."""
    number = 0
    for shift in range(0, 30, 6):
        byte = _byte(data)
        number += byte - bias << shift
        if byte < _MORE:
            break
    return number >> 1 ^ -(number & 1)


def text_of(data: bytes) -> str:
    """From the JVM's UTF-8, which spells a zero with two bytes, and spells UTF-16's halves apart.

    Raises ValueError for anything else.
    """
    halves = data.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "backslashreplace")
