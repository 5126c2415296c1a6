"""The address of a variable that has several copies: one in each thread, or in each library."""

from __future__ import annotations

from dtl.abi.layout import FaultKind
from dtl.abi.linkage import Library, header_unit
from dtl.base.source import Span
from dtl.builtins.targets import TARGETED
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Expression, Late
from dtl.ir.world import Symbol
from dtl.providers.base import Needs
from dtl.providers.variable import ThreadPlace
from dtl.unwind.copies import MAPPINGS


def in_own_copy(
    checker: Checking, symbol: Symbol, first: Late, name: str, span: Span
) -> Expression:
    """`first` is the variable's address for the copy that was loaded first."""
    inside = [probe.module == symbol.library for probe in checker.probes or ()]
    if symbol.copies > 1 and not (inside and all(inside)):
        checker.world.warn(
            f"{symbol.library} is loaded {symbol.copies} times; outside it, {name} is the first"
            " copy's variable"
        )
    if inside and not any(inside):
        return first
    if symbol.copies > 1 and inside and all(inside):
        checker.needs |= Needs.REGISTERS  # a return after a tail call must still show its function
    return Call(_ADDRESS, (), first.type, span, detail=symbol.constant)


def _emit(gen: Emitter, call: Call) -> str:
    first, own, *library = (
        f"DTL_CONST({call.detail}{suffix})"
        for suffix in ("", "_own", "_code", "_code_size", "_header")
    )
    gen.require(MAPPINGS)
    gen.declare("DTL_IMPORT(dtl_copy_distance, struct dtl_firing *f, u64, u64, u64);")
    distance = gen.local(f"dtl_copy_distance(f, {', '.join(library)})", "distance")
    return gen.local(f"{distance} ? {own} + {distance} : {first}", "address")


def in_running_thread(
    checker: Checking, symbol: Symbol, address: Late, name: str, span: Span
) -> Expression:
    if symbol.copies > 1:
        checker.world.warn(
            f"{symbol.library} is loaded {symbol.copies} times; {name} is the first copy's variable"
        )
    return Call(_THREAD_LOCAL, (), address.type, span, detail=symbol.constant)


def _emit_thread_local(gen: Emitter, call: Call) -> str:
    """In any other process, the same way would lead to some other variable."""
    is_target = TARGETED.emit(gen, call._replace(builtin=TARGETED))
    gen.fault(f"f->task || !{is_target}", FaultKind.NO_THREAD_STORAGE)
    gen.require(Library((header_unit("thread_locals.h"),)))
    gen.declare("DTL_IMPORT(dtl_thread_local, u64, u64, u64, u64);")
    place = ", ".join(f"DTL_CONST({call.detail}_{field})" for field in ThreadPlace._fields)
    address = gen.local(f"dtl_thread_local({place})", "address")
    gen.fault(f"!{address}", FaultKind.NO_THREAD_STORAGE)
    return address


_ADDRESS = Builtin(Kind.VARIABLE, "void *address", "", _emit)
_THREAD_LOCAL = Builtin(Kind.VARIABLE, "void *address", "", _emit_thread_local)
