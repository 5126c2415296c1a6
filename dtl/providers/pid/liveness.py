"""Whether code uses the value in a register, which shows that a compiler really put one there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum

from dtl.arch.base import Flow, Instruction
from dtl.providers.pid.analysis import Analysis
from dtl.symbols.thunks import without_thunks

_MOST_INSTRUCTIONS = 1000  # in one search
_LONGEST_RUN = 1024  # bytes
_MOST_CALLERS = 256  # looked at for one function, its callers' callers included
_MOST_CALLEES = 32


class Fate(IntEnum):
    """Of a value. Where paths differ, the greatest holds."""

    UNUSED = 0
    UNKNOWN = 1
    READ = 2


def fate_at_entry(analysis: Analysis, entry: int, register: str) -> Fate:
    """What a function does with the value that it finds in a register."""
    fate, returned = _follow(analysis, entry, register)
    return (
        max(fate, Fate.UNKNOWN) if returned and register == analysis.code.arch.results[0] else fate
    )


def fate_of_result(
    analysis: Analysis, entry: int, register: str, is_returned_by: Callable[[int], bool]
) -> Fate:
    """What the direct callers do with what a function leaves in a register.

    A caller may hand it on as its own result. That counts as reading it if `is_returned_by` is
    certain that the caller has such a result; otherwise its own callers decide.
    """
    code, best, budget = analysis.code, Fate.UNUSED, _MOST_CALLERS
    if not _is_written(analysis, entry, register):
        return Fate.UNUSED  # gcc lets a caller keep its own value in such a register
    functions = [entry]
    for function in functions:  # which grow meanwhile
        sites = list(analysis.callers(function))
        if not sites or function in analysis.pointed_to:
            best = Fate.UNKNOWN
        for site, caller in sites:
            if (budget := budget - 1) < 0:
                return Fate.UNKNOWN
            is_call = site.flow is Flow.CALL
            fate, returned = _follow(analysis, site.end, register) if is_call else (best, True)
            if fate is Fate.READ or (returned and is_returned_by(caller)):
                return Fate.READ
            best = max(best, fate)
            if returned and caller not in functions and code.is_entry(caller):
                functions.append(caller)
    return best


def _run(analysis: Analysis, address: int) -> Iterator[Instruction]:
    run = analysis.code.decode(address, address + _LONGEST_RUN)
    return without_thunks(analysis.module, run, lambda _: False)


def _follow(analysis: Analysis, start: int, register: str) -> tuple[Fate, bool]:
    """The fate of a register's value from an address on, and whether it lasts until a return."""
    arch = analysis.code.arch
    is_argument = register in (*arch.arguments, *arch.go_arguments[1:])
    fate, returned, home = Fate.UNUSED, False, analysis.code.function(start)
    pending, seen = [(start, False)], set()  # each with whether it lies in a called function
    while pending:
        address, in_callee = pending.pop()
        is_foreign = in_callee or analysis.code.function(address) != home
        for each in _run(analysis, address):
            if each.address in seen:
                break
            seen.add(each.address)
            use = arch.use(each, register)
            if use.reads and is_foreign and any(r in each.operands for r in ("sp", arch.fp)):
                fate = Fate.UNKNOWN  # a variadic function saves every register, filled or not
                break
            if use.reads:
                return Fate.READ, returned
            if len(seen) > _MOST_INSTRUCTIONS:
                return Fate.UNKNOWN, returned
            if use.writes:
                break
            if each.target is not None and (is_argument or each.flow is not Flow.CALL):
                pending.append((each.target, in_callee or each.flow is Flow.CALL))
            elif each.indirect and (is_argument or (each.flow is Flow.JUMP and not each.slot)):
                fate = Fate.UNKNOWN
            returned |= each.flow is Flow.RETURN and not in_callee
            if each.flow not in (Flow.NEXT, Flow.BRANCH):
                break
        else:
            fate = Fate.UNKNOWN
    return fate, returned


def _is_written(analysis: Analysis, entry: int, register: str) -> bool:
    """Whether a function, or anything that it runs, can change a register."""
    code, functions = analysis.code, [entry]
    for function in functions:  # which grow meanwhile
        if len(functions) > _MOST_CALLEES or not code.is_entry(function):
            return True
        if any(code.arch.use(i, register).writes for i in analysis.body(function).instructions):
            return True
        outline = analysis.outline(function)
        for transfer in (*outline.calls, *outline.exits):
            if transfer.target is None and not transfer.returns:
                return True
            if transfer.target is not None and transfer.target not in functions:
                functions.append(transfer.target)
    return False
