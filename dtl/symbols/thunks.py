"""A module's code as it would be without return thunks and indirect-branch thunks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator

from dtl.arch import thunks
from dtl.arch.base import Flow, Instruction
from dtl.binary.module import Module

_NAMES = re.compile(r"__(?:x86_\w+_thunk|llvm_\w*(?:retpoline|thunk)|call_indirect_)")


def thunk_at(module: Module, address: int) -> thunks.Thunk | None:
    """The thunk that a call or a jump to this address enters. It need not have a name."""
    function = module.functions.at(address) or module.labels.at(address)
    if function and not any(_NAMES.match(symbol.name) for symbol in function.symbols):
        return None
    if not module.is_code(address):
        return None
    return thunks.thunk(module.machine, module.read, address, named=function is not None)


def landing_at(module: Module, address: int) -> thunks.Thunk | None:
    if module.machine != "x86_64" or module.functions.at(address) or not module.is_code(address):
        return None
    return thunks.landing(module.read, address)


def without_thunks(
    module: Module, run: Iterable[Instruction], is_own: Callable[[int], bool]
) -> Iterator[Instruction]:
    """Each way into a thunk becomes the return, indirect jump or indirect call that it stands for.

    An inlined thunk becomes one long instruction. A jump to an address that `is_own` stays as it
    is, so that the thunk there is not counted twice.
    """
    covered = 0
    for each in run:
        if each.address < covered:
            continue
        target = each.target
        if each.mnemonic == "pop" and (whole := thunks.popped_return(module.read, each)):
            covered = whole.end
            yield whole
        elif target is None or each.flow is Flow.BRANCH:
            yield each
        elif each.flow is Flow.CALL and (landing := landing_at(module, target)):
            each = _inlined(module, each, landing)
            covered = each.end
            yield each
        elif each.flow is Flow.JUMP and is_own(target):
            yield each
        elif (thunk := thunk_at(module, target)) and (thunk.register or each.flow is Flow.JUMP):
            yield thunk.instruction(module.machine, each, call=each.flow is Flow.CALL)
        else:
            yield each


def _inlined(module: Module, call: Instruction, landing: thunks.Thunk) -> Instruction:
    found = landing.instruction(module.machine, call, call=False)
    whole = thunks.retpoline(module.read, call.address)
    if whole is None or not whole.end:
        return found
    found = found._replace(code=module.read(call.address, whole.end - call.address))
    # The call that follows stands for all of this, which is then no way out of the function.
    serves_call = thunks.is_called_after(module.read, call.address, whole.end)
    return found._replace(flow=Flow.STOP) if serves_call else found
