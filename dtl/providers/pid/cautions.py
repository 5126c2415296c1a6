"""Warnings for a script that reads argN where the register may not hold what the source says."""

from __future__ import annotations

from collections.abc import Sequence

from dtl.binary.symtab import Function
from dtl.providers import steps
from dtl.providers.base import Enabled, Needs
from dtl.providers.pid import compilers
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.code import is_clone
from dtl.providers.pid.target import ENTRY, RETURN, Knowledge, label, place_of, some

# Each takes a list of functions.
_CHANGED = (
    "the compiler has optimized away or moved parameters of {}, so arg0 to arg9 are not as in the "
    "source; use args[], which follows the debug information"
)
_PERHAPS_CHANGED = (
    "the compiler may have optimized away or moved parameters of {}, so arg0 to arg9 may not be as "
    "in the source; with debug information, args[] is"
)
_DICTIONARY = (
    "Go passes a hidden argument to {}, being generic, which moves those after it along arg0 to "
    "arg9; with debug information, args[] is as in the source"
)
_DROPPED = (
    "the result of {} may have been optimized away, in whole or in part, as no caller is seen to "
    "use it; arg1 is then some other value"
)
_ON_STACK = "the results of {} are on the stack, as with all of Go's assembly, and not in arg1"
_UNCOUNTED = (
    "dtl cannot tell how many result registers are filled by {}, so arg2 and on may be left-over "
    "values"
)
_HINTED = (
    "clang and rustc can optimize away parameters of a local function such as {}, which moves the "
    "rest along arg0 to arg9; with debug information, dtl checks that"
)


def caution(knowledge: Knowledge, probes: Sequence[Enabled]) -> None:
    found: dict[str, list[str]] = {}
    for each in probes:
        needs = int(each.needs) & int(Needs.ARGS)
        if not needs or each.probe.name not in (ENTRY, RETURN):
            continue
        module, addresses, *_ = place_of(each.probe)
        analysis = knowledge.of(module)
        read = [n for n in range(steps.ARGS) if needs >> n & 1]
        check = _of_entry if each.probe.name == ENTRY else _of_return
        for function in filter(None, map(analysis.code.function, addresses)):
            if message := check(analysis, function, read):
                found.setdefault(message, []).append(label(each.probe))
    for message, names in found.items():
        say = knowledge.context.hint if message is _HINTED else knowledge.context.warn
        say(message.format(some(names)))


def _of_entry(analysis: Analysis, function: Function, read: Sequence[int]) -> str:
    if analysis.code.is_go(function):
        return _DICTIONARY if compilers.takes_go_dictionary(function.name) else ""
    cloned = is_clone(function.name)
    if not cloned and not compilers.may_be_llvm(analysis, function):
        return ""
    if (misplaced := analysis.misplaced(function.address)) is not None:
        return _CHANGED if set(read) & set(misplaced) else ""
    if cloned:
        return _PERHAPS_CHANGED
    if not compilers.is_local(function):
        return ""
    # Dropping a parameter leaves the last of the expected registers unused.
    return _PERHAPS_CHANGED if set(read) & set(analysis.unused(function.address)) else _HINTED


def _of_return(analysis: Analysis, function: Function, read: Sequence[int]) -> str:
    if 1 in read and compilers.is_go_assembly(function.name):
        return _ON_STACK
    if read[-1] < 2 and not (1 in read and compilers.may_lose_result(analysis, function)):
        return ""
    registers, certain, dropped = analysis.returned(function.address)
    if dropped and 1 in read:
        return _DROPPED
    return _UNCOUNTED if any(certain < n <= registers for n in read) else ""
