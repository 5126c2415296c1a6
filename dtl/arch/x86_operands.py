"""x86-64 operands as text: capstone's Intel syntax, and the AT&T syntax of USDT notes."""

from __future__ import annotations

import re
from types import MappingProxyType

from dtl.arch.base import Operand

CLASSIC = ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp")
FULL_NAMES = MappingProxyType(
    {
        part: f"r{name}"
        for name in CLASSIC
        for part in (f"r{name}", f"e{name}", name, name.removesuffix("x") + "l")
    }
    | {f"{letter}h": f"r{letter}x" for letter in "abcd"}
    | {f"r{n}{part}": f"r{n}" for n in range(8, 16) for part in ("", "d", "w", "b")}
)
"""The general register of which each name is a part."""

_ADDRESS_REGISTERS = frozenset(("", "rip", *FULL_NAMES.values()))


def _with_terms(operand: Operand, text: str) -> Operand | None:
    """Adds a sum of numbers and at most one symbol, as `counter+8` or `-0x10`."""
    for sign, term in re.findall(r"([+-]?)([^+-]+)", text):
        if re.fullmatch(r"0|[1-9][0-9]*|0x[0-9a-fA-F]+", term):
            operand = operand._replace(displacement=operand.displacement + int(sign + term, 0))
        elif re.fullmatch(r"[\w.$]+", term) and sign != "-" and not operand.symbol:
            operand = operand._replace(symbol=term)
        else:
            return None
    return operand


def _checked(operand: Operand | None) -> Operand | None:
    return operand if operand and {operand.base, operand.scaled} <= _ADDRESS_REGISTERS else None


def from_intel(text: str) -> Operand | None:
    if text in FULL_NAMES:
        return Operand(FULL_NAMES[text])
    found = re.fullmatch(
        r"qword ptr ?\[(r\w+\b(?!\*))?\+?(?:(r\w+)(?:\*(\d))?)?([-+]?\w+)?\]",
        re.sub(r" ([+-]) ", r"\1", text),
    )
    if not found:
        return None
    base, index, scale, displacement = found.groups("")
    return _checked(_with_terms(Operand(base, 0, True, index, int(scale or 1)), displacement))


def from_att(text: str) -> Operand | None:
    if text.startswith("$"):
        return _with_terms(Operand(), text[1:])
    if text.startswith("%"):
        name = text[1:]
        high = name in ("ah", "bh", "ch", "dh")
        return Operand(FULL_NAMES[name], shift=8 * high) if name in FULL_NAMES else None
    found = re.fullmatch(r"([^(]*)(?:\((?:%(\w+))?(?:,%(\w+)(?:,([1248]))?)?\))?", text)
    if not found or not text:
        return None
    displacement, base, index, scale = found.groups("")
    operand = _checked(_with_terms(Operand(base, 0, True, index, int(scale or 1)), displacement))
    if operand and base == "rip":
        # `name(%rip)` is the assembler's way to say "the address of name".
        return operand._replace(base="") if operand.symbol else None
    return operand
