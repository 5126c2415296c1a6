"""What print() shows: bytes read by their D type, as a Python value and as text."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterable
from functools import cache, lru_cache

from dtl.base.tuples import NamedTuple
from dtl.lang import types
from dtl.lang.types import Member, Type
from dtl.model.values import Value, decode
from dtl.output.dialects import floating
from dtl.output.text_values import c_escaped

_DEEPEST = 100  # levels of structs and arrays; as many as a script can declare
_MOST_PARTS = 200_000  # of a value that is shown whole, besides those that its size accounts for
_MOST_PARTS_IF_CUT = 1000
_PARTS_A_BYTE = 8  # as in a struct of bit-fields; unions can have any number


class Typed(NamedTuple):
    value: Value
    text: str  # of printable ASCII, but for the names in the type


def read_typed(type: Type, data: bytes) -> Typed:
    if types.is_foreign(type):
        from dtl.output.target_values import read_foreign

        return read_foreign(type, data, _levels_shown(type))
    value, text = Reading(data).part(type, 0, _levels_shown(type))
    return Typed(value, f"({type.name}){text}\n")


@lru_cache(maxsize=256)
def _levels_shown(whole: Type) -> int:
    """All of them, unless nested unions make the value too long. Deeper parts show as "..."."""

    @cache
    def parts(type: Type, levels: int) -> int:
        if levels and isinstance(type, types.Struct):
            return 1 + sum([parts(member.type, levels - 1) for member in type.fields()])
        if levels and isinstance(type, types.Array):
            if types.is_text(type):
                return 1 + type.size // 64  # a line's worth
            return 1 + _length(type) * parts(type.element, levels - 1)
        return 1

    earned = _PARTS_A_BYTE * whole.size
    if parts(whole, _DEEPEST) <= earned + _MOST_PARTS:
        return _DEEPEST
    levels = 1
    while parts(whole, levels + 1) <= earned + _MOST_PARTS_IF_CUT:
        levels += 1
    return levels


def _length(array: types.Array) -> int:
    return array.length if array.element.size else 0


def read_float(data: bytes) -> float:
    """A half, a float, a double, or this machine's long double: x87's 80 bits or IEEE's 128."""
    if len(data) < 16:
        code = "d" if len(data) >= 8 else "f" if len(data) >= 4 else "e"
        return float(struct.unpack_from(code, data.ljust(2, b"\0"))[0])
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


class Reading:
    """As C has it. `levels` are those left to show."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._language = types.Language.C  # of the innermost part that has one

    def part(self, type: Type, offset: int, levels: int) -> Typed:
        if not levels and isinstance(type, types.Struct | types.Array):
            return Typed("...", "...")
        if isinstance(type, types.Struct):
            return self._struct(type, offset, levels - 1)
        if isinstance(type, types.Array) and not types.is_text(type):
            return self._array(type, offset, levels - 1)
        data = self._data[offset : offset + type.size]
        if isinstance(type, types.Integer):
            return _integer(type, int.from_bytes(data, "little", signed=type.signed))
        if isinstance(type, types.Floating):
            number = read_float(data)
            return Typed(number, floating(number, type.size, self._language))
        if isinstance(type, types.Pointer | types.Opaque):
            address = int.from_bytes(data, "little")
            return Typed(address, hex(address))
        # Unsigned bytes are more often data than text, so a NUL does not end them.
        text = data.partition(b"\0")[0]
        shown = data.rstrip(b"\0") if _is_unsigned_bytes(type) else text
        return Typed(decode(shown), f'"{c_escaped(shown).decode()}"')

    def _struct(self, type: types.Struct, offset: int, levels: int) -> Typed:
        return designated(
            (each.name, each.type.name, self._member(each, offset, levels))
            for each in type.fields()
        )

    def _member(self, member: Member, offset: int, levels: int) -> Typed:
        start = offset + member.offset
        if not member.bits or not isinstance(member.type, types.Integer):
            return self.part(member.type, start, levels)
        width = min(member.bits, 64)  # which can straddle nine bytes
        bits = int.from_bytes(self._data[start : start + 9], "little") >> member.bit_offset % 8
        bits &= (1 << width) - 1
        return _integer(member.type, bits - ((member.type.signed and bits >> width - 1) << width))

    def _array(self, type: types.Array, offset: int, levels: int) -> Typed:
        element = type.element
        parts = [
            self.part(element, offset + n * element.size, levels) for n in range(_length(type))
        ]
        text = ", ".join(part.text.lstrip() for part in parts)
        return Typed([part.value for part in parts], f"[{text}]")


def designated(members: Iterable[tuple[str, str, Typed]]) -> Typed:
    """A struct as C initializes one, from each member's name, type and value."""
    value, lines = {}, ["{"]
    for name, type, part in members:
        value[name], text = part
        lines.append(f".{name} = ({type}){text},".replace("\n", "\n "))
    return Typed(value, " " + "\n ".join(lines) + "\n}")


def _is_unsigned_bytes(type: Type) -> bool:
    element = type.element if isinstance(type, types.Array) else None
    return isinstance(element, types.Integer) and not element.signed and element.name != "char"


def _integer(type: types.Integer, number: int) -> Typed:
    name = next((name for name, value in type.enumerators if value == number), None)
    return Typed(number, name or str(number))
