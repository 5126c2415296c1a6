"""What print() shows: bytes read by their D type, as a Python value and as text."""

from __future__ import annotations

import math
import os
import struct
from typing import NamedTuple

from dtl.lang import types
from dtl.lang.types import Member, Type
from dtl.model.values import Value, decode
from dtl.output.text_values import c_escaped

# A target's debug information can describe a type that contains itself.
_DEEPEST = 32
_MOST_PARTS = 200_000


class Typed(NamedTuple):
    value: Value
    text: str  # of printable ASCII, but for the names in the type


def read_typed(type: Type, data: bytes) -> Typed:
    value, text = _Reading(data).part(type, 0, 0)
    return Typed(value, f"({type.name}){text}\n")


def read_float(data: bytes) -> float:
    if len(data) < 16:
        return float(struct.unpack_from("f" if len(data) < 8 else "d", data.ljust(4, b"\0"))[0])
    bits = int.from_bytes(data, "little")
    if os.uname().machine == "x86_64":
        digits, fraction, top = 63, bits & (1 << 64) - 1, bits >> 64 & 0xFFFF
    else:
        digits, fraction, top = 112, bits & (1 << 112) - 1 | 1 << 112, bits >> 112
    exponent = (top & 0x7FFF) - 0x3FFF
    size = math.inf if exponent > 1022 else math.ldexp(fraction, exponent - digits)
    if top & 0x7FFF == 0x7FFF and fraction & (1 << digits) - 1:
        return math.nan
    return -size if top >> 15 else size


class _Reading:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget = _MOST_PARTS

    def part(self, type: Type, offset: int, depth: int) -> Typed:
        self._budget -= 1
        if depth > _DEEPEST or self._budget < 0:
            return Typed("...", "...")
        if isinstance(type, types.Struct):
            return self._struct(type, offset, depth)
        data = self._data[offset : offset + type.size]
        if isinstance(type, types.Integer):
            return _integer(type, int.from_bytes(data, "little", signed=type.signed))
        if isinstance(type, types.Floating):
            number = read_float(data)
            return Typed(number, repr(number))
        if isinstance(type, types.Pointer | types.Opaque):
            address = int.from_bytes(data, "little")
            return Typed(address, hex(address))
        if isinstance(type, types.Array) and not types.is_text(type):
            return self._array(type, offset, depth)
        # Unsigned bytes are more often data than text, so a NUL does not end them.
        text = data.partition(b"\0")[0]
        shown = data.rstrip(b"\0") if _is_unsigned_bytes(type) else text
        return Typed(decode(shown), f'"{c_escaped(shown).decode()}"')

    def _struct(self, type: types.Struct, offset: int, depth: int) -> Typed:
        value, lines = {}, ["{"]
        for member in type.fields():
            value[member.name], text = self._member(member, offset, depth + 1)
            lines.append(f"{' ' * (depth + 1)}.{member.name} = ({member.type.name}){text},")
        return Typed(value, " " + "\n".join([*lines, " " * depth + "}"]))

    def _member(self, member: Member, offset: int, depth: int) -> Typed:
        start = offset + member.offset
        if not member.bits or not isinstance(member.type, types.Integer):
            return self.part(member.type, start, depth)
        width = min(member.bits, 64)
        bits = int.from_bytes(self._data[start : start + 9], "little") >> member.bit_offset % 8
        bits &= (1 << width) - 1
        return _integer(member.type, bits - ((member.type.signed and bits >> width - 1) << width))

    def _array(self, type: types.Array, offset: int, depth: int) -> Typed:
        size = type.element.size
        count = min(type.length, len(self._data) // size, max(self._budget, 0)) if size else 0
        parts = [self.part(type.element, offset + n * size, depth) for n in range(count)]
        text = ", ".join(part.text.lstrip() for part in parts)
        return Typed([part.value for part in parts], f"[{text}]")


def _is_unsigned_bytes(type: Type) -> bool:
    element = type.element if isinstance(type, types.Array) else None
    return isinstance(element, types.Integer) and not element.signed and element.name != "char"


def _integer(type: types.Integer, number: int) -> Typed:
    name = next((name for name, value in type.enumerators if value == number), None)
    return Typed(number, name or str(number))
