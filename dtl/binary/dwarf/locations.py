"""Where DWARF says that a value is, as far as one operand can say it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dtl.arch.base import Operand
from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.units import Unit
from dtl.binary.leb128 import sleb, uleb

FILE_ADDRESS = "file"
"""As an operand's base: the displacement is an address in the file."""

_LOCLISTS_BASE, _LOCLISTX = 0x8C, 0x22
_ADDR, _DEREF, _CONSTU, _CONSTS, _MINUS, _PLUS, _PLUS_UCONST = 3, 6, 0x10, 0x11, 0x1C, 0x22, 0x23
_LIT0, _REG0, _BREG0, _REGX, _FBREG = 0x30, 0x50, 0x70, 0x90, 0x91
_CALL_FRAME_CFA, _STACK_VALUE, _ADDRX = 0x9C, 0x9F, 0xA1
_CONSTANTS = dict(zip(range(0x08, 0x10), map(struct.Struct, "BbHhIiQq"), strict=True))
# The operands of each kind of list entry: an address, its index, or a number.
_LIST_ENTRIES = {1: "x", 2: "xx", 3: "xn", 4: "nn", 5: "", 6: "a", 7: "aa", 8: "an"}
_WORD = (1 << 64) - 1


class Surroundings(NamedTuple):
    """What an expression can refer to."""

    registers: Sequence[str]  # by DWARF number
    frame_base: Callable[[], Operand | None]
    cfa: Callable[[], Operand | None]


def static_address(unit: Unit, expression: bytes) -> int:
    """The address of a global or static variable; 0 for any other."""
    if expression[:1] not in (bytes([_ADDR]), bytes([_ADDRX])):
        return 0
    found = evaluate(unit, expression, Surroundings((), lambda: None, lambda: None))
    return found.displacement & _WORD if found and found.memory else 0


def is_listed(entry: Die) -> bool:
    """Whether the location depends on the address, and so is exact at each."""
    return codes.LOCATION in entry.attributes and entry.block(codes.LOCATION) is None


def locate(entry: Die, attribute: int, address: int, around: Surroundings) -> Operand | None:
    """The value of a parameter while the instruction at an address is about to run."""
    if attribute == codes.LOCATION and codes.CONST_VALUE in entry.attributes:
        constant = entry.number(codes.CONST_VALUE)
        return None if constant is None else Operand(displacement=constant)
    expression = entry.block(attribute)
    if expression is None and attribute in entry.attributes:
        reader = _new_list if entry.unit.version == 5 else _old_list
        # An empty range is gcc's for a statement that has no instruction of its own.
        for start, end, each in reader(entry.unit, entry.attributes[attribute]):
            if start <= address < end or start == address == end:
                expression = each
                break
    return evaluate(entry.unit, expression, around) if expression else None


def _old_list(unit: Unit, value: forms.Value) -> Iterator[tuple[int, int, bytes]]:
    data, at, base = unit.sections.data(".debug_loc"), value[1], unit.base
    while (pair := struct.unpack_from("<QQ", data, at)) != (0, 0):
        at += 16
        if pair[0] == _WORD:
            base = pair[1]
        else:
            end = at + 2 + struct.unpack_from("<H", data, at)[0]
            yield base + pair[0], base + pair[1], data[at + 2 : end]
            at = end


def _new_list(unit: Unit, value: forms.Value) -> Iterator[tuple[int, int, bytes]]:
    data, (form, at), base = unit.sections.data(".debug_loclists"), value, unit.base
    if form == _LOCLISTX:
        table = unit.number(_LOCLISTS_BASE)
        at = table + unit.word(".debug_loclists", table, at, unit.offset_size)
    while kind := data[at]:
        numbers, at, shapes = [], at + 1, _LIST_ENTRIES[kind]
        for shape in shapes:
            number, at = (
                (struct.unpack_from("<Q", data, at)[0], at + 8) if shape == "a" else uleb(data, at)
            )
            numbers.append(unit.indexed_address(number) if shape == "x" else number)
        if len(numbers) == 1:
            base = numbers[0]
            continue
        size, at = uleb(data, at)
        start, end = numbers or (0, _WORD)
        if shapes == "nn":
            start, end = base + start, base + end
        elif shapes.endswith("n"):
            end += start
        yield start, end, data[at : at + size]
        at += size


def evaluate(unit: Unit, expression: bytes, around: Surroundings) -> Operand | None:
    """None for what was optimized away, is in pieces, or takes more than an operand to say."""
    first = expression[0]
    if _REG0 <= first < _BREG0 or first == _REGX:
        number, end = uleb(expression, 1) if first == _REGX else (first - _REG0, 1)
        return _register(number, 0, around) if end == len(expression) else None
    stack: list[Operand] = []
    at = 0
    while at < len(expression):
        code, at = expression[at], at + 1
        if code == _STACK_VALUE:
            return stack[-1] if at == len(expression) else None
        if code == _DEREF:
            top = stack.pop()
            found = None if top.memory else top._replace(memory=True)
        elif code == _PLUS_UCONST:
            number, at = uleb(expression, at)
            found = _add(stack.pop(), Operand(displacement=number), 1)
        elif code in (_PLUS, _MINUS):
            right = stack.pop()
            found = _add(stack.pop(), right, 1 if code == _PLUS else -1)
        else:
            found, at = _push(unit, expression, at, code, around)
        if found is None:
            return None
        stack.append(found)
    return None if stack[-1].memory else stack[-1]._replace(memory=True)


def _push(
    unit: Unit, expression: bytes, at: int, code: int, around: Surroundings
) -> tuple[Operand | None, int]:
    if _LIT0 <= code < _REG0:
        return Operand(displacement=code - _LIT0), at
    if layout := _CONSTANTS.get(code):
        return Operand(displacement=layout.unpack_from(expression, at)[0]), at + layout.size
    if code == _ADDR:
        return Operand(FILE_ADDRESS, struct.unpack_from("<Q", expression, at)[0]), at + 8
    if code == _CALL_FRAME_CFA:
        return around.cfa(), at
    if code in (_CONSTU, _ADDRX):
        number, at = uleb(expression, at)
        indexed = code == _ADDRX
        return Operand(FILE_ADDRESS, unit.indexed_address(number)) if indexed else Operand(
            "", number
        ), at
    if code not in (_CONSTS, _FBREG) and not _BREG0 <= code < _REGX:
        return None, at
    number, at = sleb(expression, at)
    if code == _FBREG:
        base = around.frame_base()
        return base and _add(base, Operand(displacement=number), 1), at
    return Operand("", number) if code == _CONSTS else _register(code - _BREG0, number, around), at


def _register(number: int, offset: int, around: Surroundings) -> Operand | None:
    return Operand(around.registers[number], offset) if number < len(around.registers) else None


def _add(left: Operand, right: Operand, sign: int) -> Operand | None:
    if left.memory or right.memory or right.scaled or right.base == FILE_ADDRESS:
        return None
    total = left._replace(displacement=left.displacement + sign * right.displacement)
    if not right.base:
        return total
    return None if left.scaled else total._replace(scaled=right.base, scale=sign)
