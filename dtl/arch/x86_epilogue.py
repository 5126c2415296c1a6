"""Runs an x86-64 epilogue on paper: what the registers will hold, by what they hold now."""

from __future__ import annotations

import re
from collections.abc import Iterable

from dtl.arch import x86_operands
from dtl.arch.base import Access, Architecture, Instruction, Operand
from dtl.arch.x86_operands import FULL_NAMES
from dtl.base.tuples import NamedTuple

_LOAD = re.compile(r"\w+ ptr (\[r[sb]p(?: [+-] (?:0x[0-9a-f]+|\d+))?\])")


class Term(NamedTuple):
    """The low `size` bytes of an operand."""

    operand: Operand
    size: int = 8


def is_quiet(arch: Architecture, each: Instruction, framed: bool) -> bool:
    """Whether it changes only registers, and cannot fault. If `framed`, RBP points at the stack."""
    if each.mnemonic == "pop":
        return each.operands != "rsp" and FULL_NAMES.get(each.operands) == each.operands
    effect = arch.effect(each)
    if effect is None:
        return framed and arch.stack_effect(each).sp_from_fp is not None
    if effect.access is Access.LOAD:
        load = _LOAD.fullmatch(each.operands.partition(", ")[2])
        return each.mnemonic == "mov" and bool(load and (framed or "rsp" in load[1]))
    return effect.access is Access.NONE


class Registers:
    """After some quiet instructions. A register whose value takes more than a Term is None."""

    def __init__(self, arch: Architecture, run: Iterable[Instruction]) -> None:
        self._arch = arch
        self.changed: dict[str, Term | None] = {}
        for each in run:
            self._run(each)

    def __getitem__(self, register: str) -> Term | None:
        return self.changed.get(register, Term(Operand(register)))

    def _run(self, each: Instruction) -> None:
        name, (first, _, second) = each.mnemonic, each.operands.partition(", ")
        changed = self.changed
        if name == "leave":
            changed["rsp"], name, first = self["rbp"], "pop", "rbp"
        if name == "pop":
            changed[first] = self._loaded(Operand("rsp"), 8)
            changed["rsp"] = self._sum("rsp", 8)
        elif FULL_NAMES.get(first) == "rsp" and name not in ("cmp", "test"):
            moved = self._arch.stack_effect(each)
            if moved.sp is not None:
                changed["rsp"] = self._sum("rsp", moved.sp)
            else:
                changed["rsp"] = self._sum("rbp", moved.sp_from_fp or 0)
        elif effect := self._arch.effect(each):
            for register in effect.writes:
                changed[register] = self._written(name, first, second)

    def _written(self, name: str, first: str, second: str) -> Term | None:
        size = 8 if FULL_NAMES[first] == first else 4
        if size == 4 and not re.fullmatch(r"e..|r\d+d", first):
            return None  # a narrower write keeps the rest of the register
        if name == "xor" and first == second:
            return Term(Operand())
        if name not in ("mov", "movabs"):
            return None
        if second in FULL_NAMES:
            source = self[FULL_NAMES[second]]
            return source and source._replace(size=min(size, source.size))
        if re.fullmatch(r"-?(0x[0-9a-f]+|\d+)", second):
            return Term(Operand("", int(second, 0)), size)
        load = _LOAD.fullmatch(second)
        place = load and x86_operands.from_intel(f"qword ptr {load[1]}")
        return self._loaded(place, size) if place else None

    def _sum(self, register: str, amount: int) -> Term | None:
        term = self[register]
        if term is None or term.operand.memory or term.size != 8:
            return None
        return Term(term.operand._replace(displacement=term.operand.displacement + amount))

    def _loaded(self, place: Operand, size: int) -> Term | None:
        address = self._sum(place.base, place.displacement)
        return address and Term(address.operand._replace(memory=True), size)
