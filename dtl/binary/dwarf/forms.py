"""How the value of an attribute is encoded."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import sleb, uleb

Value = tuple[int, int]
"""A form and a number. For a string or a block that is held in place, that is its position."""

ADDR, STRING, SDATA, REF_ADDR, INDIRECT, SEC_OFFSET = 0x01, 0x08, 0x0D, 0x10, 0x16, 0x17
LINE_STRP, IMPLICIT_CONST, LOCLISTX, RNGLISTX = 0x1F, 0x21, 0x22, 0x23
REF_SIG8 = 0x20
SKELETON = -1  # in no file: a split unit's attribute that its skeleton holds, under this number
LOCAL_REFERENCES = frozenset((0x11, 0x12, 0x13, 0x14, 0x15))
SUPPLEMENT_REFERENCES = frozenset((0x1C, 0x24, 0x1F20))
SUPPLEMENT_STRINGS = frozenset((0x1D, 0x1F21))
STRING_INDEXES = frozenset((0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02))
ADDRESS_INDEXES = frozenset((0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01))

_BY_SIZE = {
    0: (0x19, IMPLICIT_CONST),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x13, 0x1C, 0x28, 0x2C),
    8: (ADDR, 0x07, 0x14, REF_SIG8, 0x24),
    16: (0x1E,),
}
_OFFSETS = (0x0E, SEC_OFFSET, 0x1D, LINE_STRP, 0x1F20, 0x1F21)
_UNSIGNED = frozenset((0x0F, 0x15, 0x1A, 0x1B, LOCLISTX, RNGLISTX, 0x1F01, 0x1F02))
_COUNTED_BLOCKS = frozenset((0x09, 0x18))
_BLOCKS = {0x0A: 1, 0x03: 2, 0x04: 4}  # by the size of their length


@cache
def fixed_sizes(offset_size: int, version: int) -> Mapping[int, int]:
    sizes = {form: size for size, group in _BY_SIZE.items() for form in group}
    sizes.update(dict.fromkeys(_OFFSETS, offset_size))
    sizes[REF_ADDR] = 8 if version == 2 else offset_size
    return sizes


def read(data: bytes, position: int, form: int, sizes: Mapping[int, int]) -> tuple[int, int, int]:
    """The Value at a position, followed by the position after it."""
    if form == INDIRECT:
        form, position = uleb(data, position)
    if form in _COUNTED_BLOCKS:
        length, start = uleb(data, position)
        return form, start, start + length
    if form == STRING:
        return form, position, data.index(0, position) + 1
    if form in _UNSIGNED:
        return form, *uleb(data, position)
    if form == SDATA:
        return form, *sleb(data, position)
    size = _BLOCKS.get(form) or sizes.get(form)
    if size is None:
        raise CorruptFile(f"an attribute has unknown form {form:#x}")
    number = int.from_bytes(data[position : position + size], "little")
    position += size
    return (form, position, position + number) if form in _BLOCKS else (form, number, position)
