"""What V8 keeps in order to deoptimize code at a call. It tells which frames that call is in."""

from __future__ import annotations

import struct
from itertools import islice

from dtl.base.tuples import NamedTuple
from dtl.runtimes.v8.layouts import Deopt
from dtl.runtimes.v8.positions import numbers

_MAGLEV_HEADER = 16
_ENTRY_WORDS = 3  # of DeoptimizationData: a bytecode's offset, a translation's, and the code's
_INTERPRETED_FRAMES = (0, 1)  # opcodes

_Operation = tuple[int, list[int]]


class Call(NamedTuple):
    end: int  # the offset in the code to which it returns
    entry: int  # in the DeoptimizationData


def calls(table: bytes, count_at: int, is_maglev: bool) -> dict[int, Call]:
    """From a safepoint table, by return address. Each call has two: to deoptimize code in
    mid-call, V8 replaces the true one with that of a trampoline."""
    count, shape = struct.unpack_from("<II", table, count_at)
    registers, pc, index = (shape >> shift & 7 for shift in (1, 4, 7))
    if not shape & 1 or not pc:
        return {}
    start = _MAGLEV_HEADER if is_maglev else count_at + 8
    size = 2 * pc + index + is_maglev + registers
    if start + count * size > len(table):
        raise ValueError("a safepoint table is too short")

    def number(at: int, width: int) -> int:
        return int.from_bytes(table[at : at + width], "little")

    found = {}
    for at in range(start, start + count * size, size):
        call = Call(number(at, pc), number(at + pc, index) - 1)
        if call.entry >= 0:
            found[call.end] = found[number(at + pc + index, pc) - 1] = call
    return found


def frames(data: bytes, translations: bytes, entry: int, format: Deopt) -> list[tuple[int, int]]:
    """Outermost first: which of the code's literals is the function, and its bytecode's offset."""
    word = format.first_entry + _ENTRY_WORDS * entry + 1
    (start,) = struct.unpack_from("<4xI", data, 8 * word)
    return [
        (_signed(operands[1]), _signed(operands[0]))
        for opcode, operands in _translation(translations, start, format)
        if opcode in _INTERPRETED_FRAMES
    ]


def _translation(
    table: bytes, start: int, format: Deopt, *, is_basis: bool = False
) -> list[_Operation]:
    """One can repeat runs of an earlier one, its basis, at the places where that has them."""
    begins, repeat = (format.begin, format.begin + 1), len(format.operands) - 1
    if start < 0 or table[start] not in begins:
        raise ValueError("a translation has no beginning")
    rest = iter(memoryview(table)[start + 1 :])
    back, _, _ = islice(numbers(rest), 3)
    if back and is_basis:
        raise ValueError("a translation's basis has a basis")
    basis = _translation(table, start - back, format, is_basis=True) if back else []
    found: list[_Operation] = []
    for opcode in rest:
        if opcode in begins:
            break
        if opcode < repeat:
            found.append((opcode, list(islice(numbers(rest), int(format.operands[opcode])))))
            continue
        # A short run's length is in the opcode itself.
        count = opcode - repeat - 1 if opcode > repeat else next(numbers(rest), 0)
        found += basis[len(found) : len(found) + count]
    return found


def _signed(number: int) -> int:
    return -(number >> 1) if number & 1 else number >> 1
