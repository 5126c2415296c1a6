"""Variable-length integers. Each reader gives the value and the position after it."""

from __future__ import annotations

from dtl.binary.files import CorruptFile


def uleb(data: bytes, position: int) -> tuple[int, int]:
    byte = data[position]
    if byte < 0x80:
        return byte, position + 1
    value, shift = byte & 0x7F, 7
    while byte & 0x80:
        if shift > 63:
            raise CorruptFile("a number in it has no end")
        position += 1
        byte = data[position]
        value |= (byte & 0x7F) << shift
        shift += 7
    return value, position + 1


def sleb(data: bytes, position: int) -> tuple[int, int]:
    value, end = uleb(data, position)
    if data[end - 1] & 0x40:
        value -= 1 << 7 * (end - position)
    return value, end
