"""Reduces code to the instructions that matter to a stack walk."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

from dtl.arch.base import Architecture, Flow, Instruction, StackEffect
from dtl.base.tuples import NamedTuple

NO_EFFECT = StackEffect()

_TRAP = b"\xcc"  # fills the space between functions
_LONGEST_INSTRUCTION = 16
_CLEARS_FP = frozenset(("xor ebp, ebp", "xor rbp, rbp", "mov x29, #0", "mov x29, xzr"))
_TAKES_ANCHOR = re.compile(r"(r10|r13), \[rsp \+ (0x[0-9a-f]+|[1-9])\]")
_RETURNS_TO_ANCHOR = re.compile(r"rsp, \[(r10|r13) - (0x[0-9a-f]+|[1-9])\]")


class Code(NamedTuple):
    address: int
    data: bytes
    is_plt: bool = False


class Anchor(NamedTuple):
    """gcc keeps the CFA in a register while it realigns x86-64's stack, and restores SP from it."""

    register: str
    height: int  # of the CFA above SP: before the realignment, or after SP is restored
    restores: bool


class Step(NamedTuple):
    """Instructions of which only the last touches the stack or transfers control."""

    start: int
    end: int
    flow: Flow
    target: int | None = None
    effect: StackEffect = NO_EFFECT
    through_got: bool = False
    padded: bool = False  # it begins with padding
    clears_fp: bool = False
    anchor: Anchor | None = None


def sweep(piece: Code, entries: Sequence[int], architecture: Architecture) -> Iterator[Step]:
    """Decoding starts afresh at each entry, so that data in the code misleads it only so far."""
    start, end = piece.address, piece.address + len(piece.data)
    inner = entries[bisect_right(entries, start) : bisect_right(entries, end - 1)]
    stack_effect, is_padding = architecture.stack_effect, architecture.is_padding
    effects: dict[bytes, StackEffect] = {}
    here, passed = start, []
    for first, last in pairwise((start, *inner, end)):
        code = piece.data[first - start : last - start]
        traps_from = first + len(code.rstrip(_TRAP))
        for each in architecture.decode(code[: traps_from - first + _LONGEST_INSTRUCTION], first):
            passed.append(each)
            effect = effects.get(each.code)
            if effect is None:
                effect = stack_effect(each)
                effect = effects[each.code] = NO_EFFECT if effect == NO_EFFECT else effect
            if effect is NO_EFFECT and not each.flow:
                continue
            is_filler = each.flow is Flow.STOP and each.address >= traps_from
            after = last if is_filler else min(each.end, last)
            yield Step(
                here,
                after,
                each.flow,
                each.target,
                effect,
                each.slot is not None,
                is_padding(passed[0]),
                bool(effect.clobbers) and each.text in _CLEARS_FP,
                _anchor(passed) if effect.sp is None else None,
            )
            here, passed = after, []
            if is_filler:
                break
    yield Step(here, end, Flow.STOP)


def _anchor(instructions: Sequence[Instruction]) -> Anchor | None:
    *before, last = instructions
    if last.mnemonic == "lea" and (found := _RETURNS_TO_ANCHOR.fullmatch(last.operands)):
        return Anchor(found[1], int(found[2], 0), restores=True)
    for each in before if last.mnemonic == "and" else ():
        if each.mnemonic == "lea" and (found := _TAKES_ANCHOR.fullmatch(each.operands)):
            return Anchor(found[1], int(found[2], 0), restores=False)
    return None


def stub_entries(steps: Sequence[Step], architecture: Architecture) -> Iterator[int]:
    """Every stub of a PLT, but for x86-64's first, which the others reach with a word pushed."""
    if architecture.link or not steps[0].effect.sp:
        yield steps[0].start
    # A stub follows the jump that ends the one before, or the traps that pad it.
    yield from (step.end for step in steps[:-1] if step.flow in (Flow.JUMP, Flow.STOP))
