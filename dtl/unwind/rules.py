"""How to get from a frame to its caller's. unwind/c/walk_rules.h runs these same rules.

The CFA (canonical frame address) is the caller's stack pointer. Registers have DWARF's numbers.
Three are recovered at each step: the return address, the frame pointer, and one spare register,
on which the lazy-binding resolver bases its CFA.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterable
from enum import IntEnum

from dtl.abi.headers import header
from dtl.base.tuples import NamedTuple

_C = header("walk_state.h")


class Registers(NamedTuple):
    sp: int
    fp: int
    spare: int
    ra: int
    saved_context: tuple[int, ...]  # where a signal frame keeps each register, from its SP

    @property
    def pc(self) -> int:
        return len(self.saved_context) - 1


def _registers(machine: str) -> Registers:
    c = header("walk_registers.h", machine)
    if machine == "x86_64":
        ra = c["REG_PC"]  # DWARF's column for the return address
        slots = [c[name.replace("REG_", "SIGNAL_")] for name in c.enum("dwarf_register")]
    else:
        ra, slots = c["REG_LINK"], list(range(c["REG_PC"] + 1))
    saved = tuple(c["SIGNAL_CONTEXT_AT"] + 8 * slot for slot in slots)
    return Registers(c["REG_SP"], c["REG_FP"], c["REG_SPARE"], ra, saved)


X86_64, AARCH64 = _registers("x86_64"), _registers("aarch64")
BY_MACHINE = {"x86_64": X86_64, "aarch64": AARCH64}


class Kind(IntEnum):
    GUESS = _C["KIND_GUESS"]  # nothing is known: try the frame pointer
    FRAME = _C["KIND_FRAME"]
    OUTERMOST = _C["KIND_OUTERMOST"]
    SIGNAL = _C["KIND_SIGNAL"]
    # These two only lead to a rule, and no walk runs them.
    DESCRIBED = _C["KIND_DESCRIBED"]  # in call-frame information; frame_index.py makes it
    REGION = _C["KIND_REGION"]  # in the tree whose number is the offset


class Where(IntEnum):
    SAME = _C["WHERE_SAME"]
    AT_CFA = _C["WHERE_AT_CFA"]
    AT_FP = _C["WHERE_AT_FP"]  # only while FP points into the frame; after that, SAME
    IN_REGISTER = _C["WHERE_IN_REGISTER"]
    LOST = _C["WHERE_LOST"]


Saved = tuple[Where, int]
"""Where the caller's value of a register is: an offset, or a register's number."""

SAME: Saved = (Where.SAME, 0)
LOST: Saved = (Where.LOST, 0)

INDIRECT = _C["INDIRECT"]  # the CFA is the word at base + offset, plus the addend
TRAMPOLINE = _C["TRAMPOLINE"]  # no call precedes the address that is returned to, so it is exact
INTERRUPTS = _C["INTERRUPTS"]  # the caller was interrupted, so its address is exact
SWITCHES = _C["SWITCHES"]  # the caller may be on another stack
NEEDS_HOOK = _C["NEEDS_HOOK"]  # only the hook of the runtime can find the caller
WRAPPED = _C["WRAPPED"]  # a caller in anonymous code is a wrapper: see Claim.wrapped

_PACKED = _C.struct("rule").codec(
    *("offset", "ra", "fp", "spare", "addend", "kind", "base", "flags"),
    *("ra_where", "fp_where", "spare_where", "runtime", "part"),
)
RULE_BYTES = _PACKED.size
_FARTHEST_SPARE = 1 << 8 * _C.struct("rule").member("spare").size - 1


class Rule(NamedTuple):
    kind: Kind
    base: int = 0  # the CFA is this register plus the offset
    offset: int = 0
    ra: Saved = SAME
    fp: Saved = SAME
    spare: Saved = SAME
    flags: int = 0
    addend: int = 0
    runtime: int = 0  # the number of the runtime that has claimed this code
    part: int = 0  # of its claim

    def pack(self) -> bytes:
        """As union rule. A rule whose numbers do not fit becomes a guess."""
        spare = self.spare if abs(self.spare[1]) < _FARTHEST_SPARE else LOST  # few callers need it
        wheres, values = zip(self.ra, self.fp, spare, strict=True)
        how = (self.kind, self.base, self.flags)
        try:
            return _PACKED.pack(
                self.offset, *values, self.addend, *how, *wheres, self.runtime, self.part
            )
        except struct.error:
            return GUESS._replace(runtime=self.runtime, part=self.part).pack()

    @classmethod
    def unpack(cls, data: bytes, position: int) -> Rule:
        fields = _PACKED.unpack_from(data, position)
        offset, *values, addend, kind, base, flags, a, b, c, runtime, part = fields
        ra, fp, spare = zip(map(Where, (a, b, c)), values, strict=True)
        return cls(Kind(kind), base, offset, ra, fp, spare, flags, addend, runtime, part)


GUESS = Rule(Kind.GUESS)
POSTPONED = Rule(Kind.GUESS, addend=-1)  # the code is disassembled if Python comes to need it
OUTERMOST = Rule(Kind.OUTERMOST)
SIGNAL = Rule(Kind.SIGNAL, flags=TRAMPOLINE | INTERRUPTS)


class Span(NamedTuple):
    """The rules of one stretch of code. Each holds from its step until the next one."""

    start: int
    end: int
    steps: tuple[int, ...]  # distances from the start: ascending, and the first is 0
    rules: tuple[Rule, ...]

    def at(self, address: int) -> Rule:
        """The last rule runs on through the padding after the end."""
        distance = min(address, self.end - 1) - self.start
        return self.rules[bisect_right(self.steps, distance) - 1] if self.rules else GUESS


def uniform(start: int, end: int, rule: Rule) -> Span:
    return Span(start, end, (0,), (rule,))


class Stretch(NamedTuple):
    start: int
    end: int
    is_plt: bool = False

    @property
    def size(self) -> int:
        return self.end - self.start


def total_size(stretches: Iterable[Stretch]) -> int:
    return sum(each.size for each in stretches)
