"""Rules for Go functions, from the frame sizes that Go's own table keeps for its runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from dtl.binary.pclntab import GoTable
from dtl.unwind import rules
from dtl.unwind.rules import SAME, Kind, Registers, Rule, Span, Where, uniform

_TOP_FRAME, WRITES_SP = 1, 2

# A goroutine or a thread starts in these, or leaves its stack. dtl/runtimes/go follows it there.
_OUTERMOST = frozenset(
    f"runtime.{name}" for name in ("goexit", "mstart", "rt0_go", "clone", "mcall", "morestack")
)
# The runtime makes it look as if interrupted code had called these.
_INJECTED = frozenset(f"runtime.{name}" for name in ("asyncPreempt", "sigpanic", "sigpanic0"))
# Marked as a top frame, though the kernel's signal frame lies beyond it.
_SIGNAL_HANDLER = "runtime.sigtramp"
# The frame sizes of a function that moves to another stack describe neither stack.
_ON_ANOTHER_STACK = Rule(Kind.GUESS, flags=rules.SWITCHES)
# These call the vDSO or C with another stack pointer, but leave the frame pointer alone.
_KEEP_FRAME_POINTER = frozenset(
    ("time.now", "runtime.nanotime1", "runtime.walltime", "runtime.vgetrandom1")
) | {f"runtime.callCgo{name}" for name in ("Sigaction", "Mmap", "Munmap")}
# With the frame at its full size, the frame pointer is still the caller's for at most so many
# bytes of code, and is the caller's again for the last instruction.
_PROLOGUE_BYTES = {rules.X86_64: 10, rules.AARCH64: 8}
_EPILOGUE_BYTES = 4
# C calls Go through this. On aarch64 it has a frame like C's, which takes so many bytes to fill.
_CALLED_BY_C, _SAVING_BYTES = "crosscall2", 52


def spans(table: GoTable, registers: Registers) -> Iterator[Span]:
    for symbol, flags, runs in table.frame_sizes():
        start, end, name = symbol.address, symbol.address + symbol.size, symbol.name
        if name in _OUTERMOST or (flags & _TOP_FRAME and name != _SIGNAL_HANDLER):
            yield uniform(start, end, rules.OUTERMOST)
        elif flags & WRITES_SP and name in _KEEP_FRAME_POINTER and runs:
            steps, found = zip(*_by_frame_pointer(runs, registers), strict=True)
            yield Span(start, end, steps, found)
        elif flags & WRITES_SP:
            yield uniform(start, end, _ON_ANOTHER_STACK)
        elif name == _CALLED_BY_C and registers is rules.AARCH64 and len(runs) == 3:
            (framed, _), (unframed, size), _ = runs
            bare = _rule(0, registers, False)
            saving = bare._replace(offset=size)
            saved = saving._replace(ra=(Where.AT_CFA, -8), fp=(Where.AT_CFA, -16))
            steps = (0, framed, _SAVING_BYTES, unframed)
            yield Span(start, end, steps, (bare, saving, saved, bare))
        elif name in _KEEP_FRAME_POINTER and registers is rules.AARCH64 and len(runs) > 1:
            # It makes room below its frame before it calls C, and the saved registers stay put.
            full, bare = _rule(runs[1][1], registers, False), _rule(0, registers, False)
            steps = (0, *(step for step, _ in runs[:-1]))
            found = tuple(full._replace(offset=size) if size else bare for _, size in runs)
            yield Span(start, end, steps, found)
        elif runs:
            steps = (0, *(step for step, _ in runs[:-1]))
            found = tuple(_rule(size, registers, name in _INJECTED) for _, size in runs)
            yield Span(start, end, steps, found)


def _by_frame_pointer(
    runs: Sequence[tuple[int, int]], registers: Registers
) -> Iterator[tuple[int, Rule]]:
    """The rules of a function that moves its stack pointer only between prologue and epilogue."""
    full, start, prologue = max(size for _, size in runs), 0, _PROLOGUE_BYTES[registers]
    for n, (end, size) in enumerate(runs, 1):
        by_sp = _rule(size, registers, False)
        epilogue = _EPILOGUE_BYTES if n < len(runs) else 0
        if size < full or end - start <= prologue + epilogue:
            yield start, by_sp
        else:
            if prologue:
                yield start, by_sp
            # On both machines, the frame pointer points to where the caller's was saved.
            yield start + prologue, by_sp._replace(base=registers.fp, offset=-by_sp.fp[1])
            if epilogue:
                yield end - epilogue, by_sp
            prologue = 0
        start = end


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
