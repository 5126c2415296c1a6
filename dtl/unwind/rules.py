"""How to get from a frame to its caller's. unwind/c/walk.h runs these same rules.

The CFA (canonical frame address) is the caller's stack pointer. Registers have DWARF's numbers.
Three are recovered at each step: the return address, the frame pointer, and one spare register,
on which the lazy-binding resolver bases its CFA.
"""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import NamedTuple


class Registers(NamedTuple):
    sp: int
    fp: int
    spare: int
    ra: int
    saved_context: tuple[int, ...]  # where a signal frame keeps each register, from its SP

    @property
    def pc(self) -> int:
        return len(self.saved_context) - 1


_X86_64_CONTEXT = (13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16)
X86_64 = Registers(7, 6, 3, 16, tuple(40 + 8 * slot for slot in _X86_64_CONTEXT))
AARCH64 = Registers(31, 29, 19, 30, tuple(312 + 8 * slot for slot in range(33)))
BY_MACHINE = {"x86_64": X86_64, "aarch64": AARCH64}


class Kind(IntEnum):
    GUESS = 0  # nothing is known: try the frame pointer
    FRAME = 1
    OUTERMOST = 2
    SIGNAL = 3


class Where(IntEnum):
    SAME = 0
    AT_CFA = 1
    AT_FP = 2  # while FP points into the frame: gcc does not say when it has been restored
    IN_REGISTER = 3
    LOST = 4


Saved = tuple[Where, int]
"""Where the caller's value of a register is: an offset, or a register's number."""

SAME: Saved = (Where.SAME, 0)
LOST: Saved = (Where.LOST, 0)

INDIRECT = 1  # the CFA is the word at base + offset, plus the addend
TRAMPOLINE = 2  # no call precedes the address that is returned to, so it is exact
INTERRUPTS = 4  # the caller was interrupted, so its address is exact
SWITCHES = 8  # the caller may be on another stack

_PACKED = struct.Struct("<4ih6B")
RULE_BYTES = _PACKED.size


class Rule(NamedTuple):
    kind: Kind
    base: int = 0  # the CFA is this register plus the offset
    offset: int = 0
    ra: Saved = SAME
    fp: Saved = SAME
    spare: Saved = SAME
    flags: int = 0
    addend: int = 0

    def pack(self) -> bytes:
        """As struct dtl_rule. A rule whose numbers do not fit becomes a guess."""
        (ra_where, ra), (fp_where, fp), (spare_where, spare) = self.ra, self.fp, self.spare
        numbers = (self.offset, ra, fp, spare, self.addend)
        try:
            return _PACKED.pack(
                *numbers, self.kind, self.base, self.flags, ra_where, fp_where, spare_where
            )
        except struct.error:
            return GUESS.pack()

    @classmethod
    def unpack(cls, data: bytes, position: int) -> Rule:
        offset, *values, addend, kind, base, flags, a, b, c = _PACKED.unpack_from(data, position)
        ra, fp, spare = zip(map(Where, (a, b, c)), values, strict=True)
        return cls(Kind(kind), base, offset, ra, fp, spare, flags, addend)


GUESS = Rule(Kind.GUESS)
OUTERMOST = Rule(Kind.OUTERMOST)
SIGNAL = Rule(Kind.SIGNAL, flags=TRAMPOLINE | INTERRUPTS)


class Span(NamedTuple):
    """The rules of one stretch of code. Each holds from its step until the next one."""

    start: int
    end: int
    steps: tuple[int, ...]  # distances from the start: ascending, and the first is 0
    rules: tuple[Rule, ...]


def uniform(start: int, end: int, rule: Rule) -> Span:
    return Span(start, end, (0,), (rule,))
