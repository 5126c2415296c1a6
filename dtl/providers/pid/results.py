"""Which registers hold a function's results, and whether the compiler has kept them.

A compiler drops a result that no caller uses, and does not always say so. Where it may have, the
witness is a caller that reads the register.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dtl.arch.base import Operand, Shape
from dtl.lang import types
from dtl.providers.base import Argument
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.compilers import is_go_assembly, may_lose_result
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.go_convention import GoRegisters
from dtl.providers.pid.liveness import Fate, fate_of_result
from dtl.providers.pid.prototypes import IN_VECTOR_REGISTER, Parameter, argument
from dtl.providers.pid.signature import Signature, is_aggregate, shape

_UNUSED = "may have been optimized away, as no caller is seen to use it"
_IN_REGISTERS = "is returned by value in registers; read those as arg1, arg2 and on"
_IN_MEMORY = "is returned in memory, and no register is known to hold its address"


class Returned(NamedTuple):
    registers: int  # how many of the convention's result registers a probe can read
    certain: int  # how many of those are known to hold a result
    dropped: bool = False  # even the first may hold garbage, or a later part of the result


def typed_results(analysis: Analysis, entry: int) -> Sequence[Argument]:
    """The args[] of a return probe."""
    found = result(analysis, entry)
    if found is None:
        return ()
    offset = Argument(types.INT64)
    return (offset,) if isinstance(found.type, types.Void) else (offset, argument([found]))


def result(analysis: Analysis, entry: int) -> Parameter | None:
    """The first result, which may be void. None without debug information."""

    def read(info: DebugInfo) -> Parameter | None:
        signature = Signature.at(analysis, info, entry)
        return _first_result(signature) if signature else None

    info = debug_info(analysis.module)
    return info.attempt(lambda: read(info), None) if info else None


def returned(analysis: Analysis, entry: int) -> Returned:
    def read(info: DebugInfo) -> Returned | None:
        signature = Signature.at(analysis, info, entry)
        return _by_types(signature) if signature and signature.has_types else None

    function, info = analysis.code.function(entry), debug_info(analysis.module)
    if function is None or is_go_assembly(function.name):
        return Returned(0, 0)
    if found := info and info.attempt(lambda: read(info), None):
        return found
    arch = analysis.code.arch
    if analysis.code.is_go(function):
        # Go fills every result register, also those that its callers ignore.
        read_ones = (
            count
            for count in range(len(arch.go_arguments), 1, -1)
            if _fate(analysis, entry, arch.go_arguments[count - 1]) is Fate.READ
        )
        return Returned(len(arch.go_arguments), next(read_ones, 1))
    second = _fate(analysis, entry, arch.results[1])
    if second is Fate.READ:
        return Returned(2, 2)
    dropped = may_lose_result(analysis, function) and not _fate(analysis, entry, arch.results[0])
    return Returned(1 if second is Fate.UNUSED else 2, 1, dropped)


def _fate(analysis: Analysis, entry: int, register: str) -> Fate:
    def is_returned_by(caller: int) -> bool:
        info, results = debug_info(analysis.module), analysis.code.arch.results
        signature = info and info.attempt(lambda: Signature.at(analysis, info, caller), None)
        if not info or not signature or signature.is_go:
            return False
        return info.attempt(
            lambda: register in results[: _declared(signature)] and not _is_doubtful(signature),
            False,
        )

    return fate_of_result(analysis, entry, register, is_returned_by)


def _declared(signature: Signature) -> int:
    """The registers that the types call for; for an aggregate of Rust's, the most it can take."""
    arch, kinds = signature.analysis.code.arch, map(signature.info.types.of, signature.results)
    if signature.is_go:
        registers = GoRegisters(arch)
        return sum(len(registers.take(kind) or ()) for kind in kinds)
    kind = signature.info.types.of(signature.function)
    form = shape(kind, signature.function)
    if _is_rust_compound(signature, form) and not arch.is_result_in_memory(form):
        return min(form.size, 2)  # even (u8, u8) takes two
    return arch.result_registers(form)


def _is_rust_compound(signature: Signature, form: Shape) -> bool:
    """Rust has no fixed rule for a result that is more than a wrapper around one scalar."""
    return signature.is_rust and [size for _, size, _ in form.scalars] != [form.size]


def _is_doubtful(signature: Signature) -> bool:
    """Whether the types alone do not settle which registers are filled."""
    if signature.is_go:
        return False
    form = shape(signature.info.types.of(signature.function), signature.function)
    if signature.analysis.code.arch.is_result_in_memory(form):
        # When LLVM promotes a parameter, it also stops returning the address, and does not say so.
        return signature.is_open_to_llvm or signature.is_marked_changed
    return signature.may_lack_result or _is_rust_compound(signature, form)


def _by_types(signature: Signature) -> Returned:
    analysis, entry, count = signature.analysis, signature.address, _declared(signature)
    if not count or not _is_doubtful(signature):
        return Returned(count, count)
    last = _fate(analysis, entry, analysis.code.arch.results[count - 1])
    # No compiler changes a function that is called through a pointer.
    is_intact = not signature.is_marked_changed and (
        entry in analysis.pointed_to or not any(analysis.callers(entry))
    )
    if signature.is_rust and count > 1 and last is not Fate.READ:
        dropped = signature.may_lack_result and not is_intact
        return Returned(1 if last is Fate.UNUSED or dropped else 2, 1, dropped)
    return Returned(count, count) if last is Fate.READ or is_intact else Returned(0, 0, True)


def _first_result(signature: Signature) -> Parameter:
    arch = signature.analysis.code.arch
    if not signature.results:
        return Parameter("the result", types.VOID, None)
    holder = signature.results[0]
    kind = signature.info.types.of(holder)
    if signature.is_go:
        in_memory = is_go_assembly(signature.name) or GoRegisters(arch).take(kind) is None
    else:
        in_memory = arch.is_result_in_memory(shape(kind, holder))
    if isinstance(kind, types.Floating):
        lack = IN_VECTOR_REGISTER
    elif is_aggregate(kind) and not in_memory:
        lack = _IN_REGISTERS
    elif in_memory and (signature.is_go or not _by_types(signature).registers):
        lack = _IN_MEMORY
    else:
        lack = _UNUSED if _by_types(signature).dropped else ""
    return Parameter("the result", kind, None if lack else Operand(arch.results[0]), lack)
