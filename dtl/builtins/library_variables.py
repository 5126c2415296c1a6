"""The address of a library's variable, in the copy of the library in which a probe has fired."""

from __future__ import annotations

import mmap

from dtl.abi.linkage import Library, header_unit
from dtl.base.source import Span
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Expression, Late
from dtl.ir.world import Symbol
from dtl.providers.base import Needs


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
    gen.require(Library((header_unit("loaded_copies.h"),), constants={"page_bytes": mmap.PAGESIZE}))
    gen.declare("DTL_IMPORT(dtl_copy_distance, struct dtl_firing *f, u64, u64, u64);")
    distance = gen.local(f"dtl_copy_distance(f, {', '.join(library)})", "distance")
    return gen.local(f"{distance} ? {own} + {distance} : {first}", "address")


_ADDRESS = Builtin(Kind.VARIABLE, "void *address", "", _emit)
