"""Where DWARF says that a value is, as far as one operand can say it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from dtl.arch.base import Operand
from dtl.base import cache
from dtl.base.tuples import NamedTuple
from dtl.binary.address_cache import Note
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.units import Unit

FILE_ADDRESS = "file"
"""As an operand's base: the displacement is an address in the file."""

_ADDRESS_OPCODES = (b"\x03", b"\xa1", b"\xfb")  # DW_OP_addr, DW_OP_addrx and its GNU forerunner
_NUMBERED = re.compile(r"(lit|reg|breg)(\d+)")
_CONSTANT = re.compile(r"const\d?[us]")
_WORD = (1 << 64) - 1


class Surroundings(NamedTuple):
    """What an expression can refer to."""

    registers: Sequence[str]  # by DWARF number
    frame_base: Callable[[], Operand | None]
    cfa: Callable[[], Operand | None]


def static_address(unit: Unit, expression: bytes) -> int:
    """The address of a global or static variable; 0 for any other."""
    if expression[:1] not in _ADDRESS_OPCODES:
        return 0
    from dtl.binary.dwarf.decoding import operations

    found = _evaluate(unit, operations(expression), Surroundings((), lambda: None, lambda: None))
    return found.displacement & _WORD if found and found.memory else 0


def is_listed(entry: Die) -> bool:
    """Whether the location depends on the address, and so is exact at each."""
    return codes.LOCATION in entry.attributes and entry.block(codes.LOCATION) is None


def locate(entry: Die, attribute: int, address: int, around: Surroundings) -> Operand | None:
    """The value of a parameter while the instruction at an address is about to run."""
    if attribute == codes.LOCATION and codes.CONST_VALUE in entry.attributes:
        constant = entry.number(codes.CONST_VALUE)
        return None if constant is None else Operand(displacement=constant)
    if attribute not in entry.attributes:
        return None
    return _evaluate(entry.unit, _operations_at(entry, attribute, address), around)


def _operations_at(entry: Die, attribute: int, address: int) -> list[tuple[str, int]]:
    """The expression that holds at an address, from the cache if it was decoded before."""
    unit, value, single = entry.unit, entry.attributes[attribute], entry.block(attribute)

    def decode() -> Iterator[Note]:
        from dtl.binary.dwarf.decoding import location_list, operations

        listed = location_list(unit, value) if single is None else ()
        # An empty range is gcc's for a statement that has no instruction of its own.
        here = (e for start, end, e in listed if start <= address < end or start == address == end)
        for name, number in operations(single or next(here, b"")):
            yield abs(number) & _WORD, number < 0, 0, name

    subject = repr((unit.offset, value, address) if single is None else single)
    key = int(cache.digest(subject.encode())[:16], 16)
    notes = unit.sections.module.address_cache("locations").at(key, decode)
    return [(name, -size if negative else size) for size, negative, _, name in notes]


def _evaluate(
    unit: Unit, operations: list[tuple[str, int]], around: Surroundings
) -> Operand | None:
    """None for what was optimized away, is in pieces, or takes more than an operand to say."""
    stack: list[Operand] = []
    for count, (name, number) in enumerate(operations, 1):
        numbered = _NUMBERED.fullmatch(name)
        if name == "regx" or (numbered and numbered[1] == "reg"):
            register = int(numbered[2]) if numbered else number
            return _register(register, 0, around) if len(operations) == 1 else None
        if name == "stack_value":
            return stack[-1] if count == len(operations) else None
        if name == "deref":
            top = stack.pop()
            found = None if top.memory else top._replace(memory=True)
        elif name == "plus_uconst":
            found = _add(stack.pop(), Operand(displacement=number), 1)
        elif name in ("plus", "minus"):
            right = stack.pop()
            found = _add(stack.pop(), right, 1 if name == "plus" else -1)
        else:
            found = _pushed(unit, name, number, around)
        if found is None:
            return None
        stack.append(found)
    return None if not stack or stack[-1].memory else stack[-1]._replace(memory=True)


def _pushed(unit: Unit, name: str, number: int, around: Surroundings) -> Operand | None:
    if numbered := _NUMBERED.fullmatch(name):
        n = int(numbered[2])
        return Operand(displacement=n) if numbered[1] == "lit" else _register(n, number, around)
    if _CONSTANT.fullmatch(name):
        return Operand(displacement=number)
    if name in ("addr", "addrx"):
        return Operand(FILE_ADDRESS, unit.indexed_address(number) if name == "addrx" else number)
    if name == "fbreg":
        base = around.frame_base()
        return base and _add(base, Operand(displacement=number), 1)
    return around.cfa() if name == "call_frame_cfa" else None


def _register(number: int, offset: int, around: Surroundings) -> Operand | None:
    return Operand(around.registers[number], offset) if number < len(around.registers) else None


def _add(left: Operand, right: Operand, sign: int) -> Operand | None:
    if left.memory or right.memory or right.scaled or right.base == FILE_ADDRESS:
        return None
    total = left._replace(displacement=left.displacement + sign * right.displacement)
    if not right.base:
        return total
    return None if left.scaled else total._replace(scaled=right.base, scale=sign)
