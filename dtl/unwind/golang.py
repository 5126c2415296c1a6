"""Rules for Go functions, from the frame sizes that Go's own table keeps for its runtime."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from dtl.binary.pclntab import GoTable
from dtl.unwind import rules
from dtl.unwind.rules import SAME, Kind, Registers, Rule, Span, Where, uniform

_TOP_FRAME, _WRITES_SP = 1, 2

# A goroutine or a thread starts in these, or leaves its stack for the scheduler's for good.
_OUTERMOST = frozenset(
    f"runtime.{name}" for name in ("goexit", "mstart", "rt0_go", "clone", "mcall", "morestack")
)
# The runtime makes it look as if interrupted code had called these.
_INJECTED = frozenset(f"runtime.{name}" for name in ("asyncPreempt", "sigpanic", "sigpanic0"))
# Marked as a top frame, though the kernel's signal frame lies beyond it.
_SIGNAL_HANDLER = "runtime.sigtramp"
# The frame sizes of a function that moves to another stack describe neither stack.
_ON_ANOTHER_STACK = Rule(Kind.GUESS, flags=rules.SWITCHES)


def spans(table: GoTable, registers: Registers) -> Iterator[Span]:
    for symbol, flags, runs in table.frame_sizes():
        start, end, name = symbol.address, symbol.address + symbol.size, symbol.name
        if name in _OUTERMOST or (flags & _TOP_FRAME and name != _SIGNAL_HANDLER):
            yield uniform(start, end, rules.OUTERMOST)
        elif flags & _WRITES_SP:
            yield uniform(start, end, _ON_ANOTHER_STACK)
        elif runs:
            steps = (0, *(step for step, _ in runs[:-1]))
            found = tuple(_rule(size, registers, name in _INJECTED) for _, size in runs)
            yield Span(start, end, steps, found)


@cache
def _rule(size: int, registers: Registers, injected: bool) -> Rule:
    flags = rules.INTERRUPTS if injected else 0
    if registers is rules.X86_64:
        fp = (Where.AT_CFA, -16) if size else SAME
        return Rule(Kind.FRAME, registers.sp, size + 8, (Where.AT_CFA, -8), fp, flags=flags)
    cfa = size + 16 * injected  # the runtime pushes the old link register before such a call
    if not size:
        return Rule(Kind.FRAME, registers.sp, cfa, (Where.IN_REGISTER, registers.ra), flags=flags)
    # The link register is at the bottom of the frame, and the frame pointer just below it.
    ra, fp = (Where.AT_CFA, -cfa), (Where.AT_CFA, -cfa - 8)
    return Rule(Kind.FRAME, registers.sp, cfa, ra, fp, flags=flags)
