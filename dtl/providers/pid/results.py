"""Which registers hold a function's results, and whether the compiler has kept them.

A compiler drops a result that no caller uses, and does not always say so. Where it may have, the
witness is a caller that reads the register.
"""

from __future__ import annotations

from collections.abc import Sequence

from dtl.arch.base import Operand, Shape
from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import terms
from dtl.binary.dwarf.terms import Piece, Pieces
from dtl.lang import types
from dtl.providers.base import Argument
from dtl.providers.operations import AFTER_TAIL_CALL
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.code import is_clone
from dtl.providers.pid.compilers import is_go_assembly, may_lose_result
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.go_convention import GoRegisters
from dtl.providers.pid.liveness import Fate, fate_of_result
from dtl.providers.pid.prototypes import IN_VECTOR_REGISTER, Parameter, argument
from dtl.providers.pid.signature import Signature, is_aggregate, shape

_UNUSED = "may have been optimized away, as no caller is seen to use it"
_UNCERTAIN = "is in registers whose use the debug information does not settle; read arg1 and arg2"
_IN_MEMORY = "is returned in memory, and no register is known to hold its address"


class Returned(NamedTuple):
    registers: int  # how many of the convention's result registers a probe can read
    certain: int  # how many of those are known to hold a result
    dropped: bool = False  # even the first may hold garbage, or a later part of the result


def typed_results(analysis: Analysis, entry: int) -> Sequence[Argument]:
    """The args[] of a return probe."""
    exits = analysis.outline(entry).exits
    found = results(analysis, entry, next((each.address for each in exits if each.returns), None))
    return () if found is None else (Argument(types.INT64), *(argument([each]) for each in found))


def result(analysis: Analysis, entry: int) -> Parameter | None:
    """The first, if there is any."""
    return next(iter(results(analysis, entry) or ()), None)


def results(analysis: Analysis, entry: int, exit: int | None = None) -> list[Parameter] | None:
    """As they are at an exit, or else after a tail call. None without debug information."""

    def read(info: DebugInfo) -> list[Parameter] | None:
        signature = Signature.at(analysis, info, entry)
        if signature is None:
            return None
        if signature.is_go:
            return _of_go(signature)
        return [_result(signature, exit)] if signature.results else []

    info = debug_info(analysis.module)
    return info.attempt(lambda: read(info), None) if info else None


def by_copy(analysis: Analysis, entries: Sequence[int], number: int) -> dict[int, Parameter | None]:
    """A return probe's args[number], by the numbers of its copies in c/operations.h.

    The versions of a function that one probe covers can have exits at the same offset.
    """
    found: dict[int, Parameter | None] = {}
    for entry in entries:
        exits = [each.address for each in analysis.outline(entry).exits if each.returns]
        for exit in (*exits, None):
            copy = AFTER_TAIL_CALL if exit is None else exit - entry + 1
            own = next(iter((results(analysis, entry, exit) or [])[number - 1 :]), None)
            other = found.setdefault(copy, own)
            found[copy] = own if own and other and own.location == other.location else None
    return found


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


def _of_go(signature: Signature) -> list[Parameter]:
    from dtl.providers.pid.go_frame import GoFrame

    placed, found = GoFrame(signature).results(), list[Parameter]()
    for kind, pieces in placed:
        name = "the result" if len(placed) == 1 else f"result {len(found) + 1}"
        lack = terms.lack_of(pieces)
        if found or lack or is_aggregate(kind) or terms.address_of(pieces):
            found.append(Parameter(name, kind, None, lack, pieces))
        else:
            found.append(Parameter(name, kind, Operand(signature.analysis.code.arch.results[0])))
    return found


def _result(signature: Signature, exit: int | None) -> Parameter:
    """Of C, C++ or Rust."""
    arch, kind = signature.analysis.code.arch, signature.info.types.of(signature.function)
    form, pieces = shape(kind, signature.function), None
    if isinstance(kind, types.Floating):
        pieces = terms.missing(kind.size, IN_VECTOR_REGISTER)
    elif arch.is_result_in_memory(form):
        pieces = None if _by_types(signature).registers else _in_memory(signature, kind.size, exit)
    elif is_aggregate(kind):
        pieces = _by_rust(signature, kind, exit) if signature.is_rust else _by_c(signature, form)
    elif _by_types(signature).dropped:
        pieces = terms.missing(kind.size, _UNUSED)
    if pieces is None:
        return Parameter("the result", kind, Operand(arch.results[0]))
    lack = terms.lack_of(pieces)
    return Parameter("the result", kind, None, lack, () if lack else pieces)


def _in_memory(signature: Signature, size: int, exit: int | None) -> Pieces:
    """By the address that the caller passed, where that may not be handed back."""
    from dtl.providers.pid.compiled import compiled_at
    from dtl.providers.pid.frames import entry_value

    arch = signature.analysis.code.arch
    function = compiled_at(signature.analysis, signature.info, signature.address)
    if not function or exit is None or is_clone(signature.name) or signature.has_own_convention:
        return terms.missing(size, _IN_MEMORY)
    address = entry_value(function, exit, arch.result_address)
    return (Piece(0, 8 * size, address, True),) if address else terms.missing(size, _IN_MEMORY)


def _by_c(signature: Signature, form: Shape) -> Pieces:
    arch, words = signature.analysis.code.arch, range(0, form.size, 8)
    general = list(arch.results[: arch.result_registers(form)])
    if _by_types(signature).dropped:
        return terms.missing(form.size, _UNUSED)
    if not form.scalars or signature.has_own_convention:
        return terms.missing(form.size, _UNCERTAIN)
    integers = {at // 8 * 8 for at, _, floating in form.scalars if not floating}
    integers = set(words) if len(general) == len(words) else integers
    return terms.in_registers(
        (at, min(8, form.size - at), general.pop(0) if general and at in integers else "")
        for at in words
    )


def _by_rust(signature: Signature, kind: types.Type, exit: int | None) -> Pieces:
    """Debug information shows neither `extern "C"` nor `repr(C)`. Where either would move the
    result, a caller's use of the second register has to agree with Rust's own rule."""
    from dtl.providers.pid.rust_convention import may_go_as_in_c, scalars

    analysis, entry, (parts, certain) = signature.analysis, signature.address, scalars(kind)
    first, second = analysis.code.arch.results
    is_paired = _fate(analysis, entry, second) is Fate.READ
    may_be_c = may_go_as_in_c(signature, kind)
    general = [each for each in parts if not each.floating]
    if not parts and kind.size > 8:
        if is_paired and may_be_c:
            return _by_c(signature, shape(kind, signature.function))
        is_sure = certain and not is_paired
        is_sure &= not may_be_c or _fate(analysis, entry, second) is Fate.UNUSED
        return (
            _in_memory(signature, kind.size, exit)
            if is_sure
            else terms.missing(kind.size, _UNCERTAIN)
        )
    if len(parts) == 2:
        is_like_c = parts[1].offset == 8 or not may_be_c
        is_sure = (certain and is_like_c) or (is_paired and len(general) == 2)
    elif parts:
        is_sure = True
    else:
        has_floats = any(floating for *_, floating in shape(kind, signature.function).scalars)
        is_sure = certain and not is_paired and not (may_be_c and has_floats) and kind.size > 0
    if not is_sure:
        return terms.missing(kind.size, _UNCERTAIN)
    last = second if len(general) == 2 else first
    is_intact = not signature.is_marked_changed and entry in analysis.pointed_to
    if (
        signature.may_lack_result
        and not is_intact
        and _fate(analysis, entry, last) is not Fate.READ
    ):
        return terms.missing(kind.size, _UNUSED)
    if not parts:
        return terms.in_registers([(0, kind.size, first)])
    names = iter((first, second))
    return tuple(
        Piece(8 * at, bits, lack=IN_VECTOR_REGISTER)
        if floating
        else Piece(8 * at, bits, terms.register(next(names)))
        for at, bits, _, floating in parts
    )
