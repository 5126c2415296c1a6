"""print() of a value that points to more: the C that copies it all into the record."""

from __future__ import annotations

from functools import partial

from dtl.abi.layout import WORD, Action, FaultKind, Field
from dtl.abi.layout import Kind as FieldKind
from dtl.abi.linkage import Library, header_unit
from dtl.base.errors import DtlError
from dtl.builtins import capture_plan, contents
from dtl.builtins.capture_plan import BLOCK, Plan
from dtl.builtins.records import Detail, at, begin_entry
from dtl.ir import conversions as c
from dtl.ir.builtin import Checking, Emitter
from dtl.ir.tree import Call, Constant, Expression
from dtl.lang import forms, types
from dtl.lang.types import Space
from dtl.providers.base import Needs

_VALUE_AT = WORD + BLOCK.size
_POINTING = (forms.Sequence, forms.Handle, forms.BitVector, types.Pointer)  # each to one block


def capturing(checker: Checking, call: Call, value: Expression) -> Call | None:
    """The call of print(), unless the value's own bytes are all that it needs."""
    plan = capture_plan.plan(value.type, checker.options)
    if plan is None and not isinstance(types.form_of(value.type), forms.Choice | forms.Sequence):
        return None
    plan = plan or Plan(b"", 0, None)
    checker.needs |= Needs.USER_MEMORY
    go_types: Expression = Constant(0, types.UINT64, call.span)
    if plan.names:
        try:
            go_types = contents.go_types(checker, plan.names, call.span)
        except DtlError as problem:
            checker.world.warn(f"print() cannot name the types in Go's interfaces: {problem}")
    size = _VALUE_AT + types.slot_size(value.type) + plan.size
    action = Action("print", (Field(FieldKind.TYPED, size),))
    return call._replace(
        builtin=call.builtin._replace(emit=partial(_emit, plan)),
        detail=Detail(action, (value, go_types), type=value.type, is_capture=True),
    )


def _emit(plan: Plan, gen: Emitter, call: Call) -> None:
    (value, go_types), (start,) = call.detail.values, begin_entry(gen, call).fields
    copy, end = at(gen, start), start + _VALUE_AT + types.slot_size(value.type)
    gen.include("capture.h")
    own = at(gen, start + _VALUE_AT)
    in_target = c.space_of(value) is Space.USER
    address = gen.value(contents.address(value)) if in_target else "0"
    first = f"((struct dtl_block *)DTL_AT({copy} + {WORD}))"
    size = value.type.size
    head = {"address": address, "size": size, "stride": size, "plan": 1, "depth": 0}
    for name, setting in head.items():
        gen.line(f"{first}->{name} = {setting};")
    if in_target:
        gen.read(own, size, address, Space.USER)
    else:
        gen.store(value, own)
    if check := contents.soundness(contents.copy_at(own, value)):
        gen.value(check)
    if not plan.table:
        gen.line(f"DTL_WORD({copy}) = {end - start};")
        return
    _follow(gen, plan, copy, at(gen, end + plan.size), gen.value(go_types))
    if isinstance(types.form_of(value.type) or value.type, _POINTING):
        block = f"((struct dtl_block *)DTL_AT({at(gen, end)}))"
        failed = f"DTL_WORD({copy}) > {end - start} && {block}->failed"
        gen.fault(failed, FaultKind.BAD_ADDRESS, f"{block}->address")


def _follow(gen: Emitter, plan: Plan, copy: str, limit: str, go_types: str) -> None:
    room, links = capture_plan.room(gen.options), gen.temporary(len(plan.table))
    gen.require(Library((header_unit("capture_support.h"),), constants={"capture_bytes": room}))
    gen.area("capture_spare", room + BLOCK.size)  # which so comes after the record
    state = {"go_types": go_types, "copy": copy, "links": links, "limit": limit}
    for name, setting in (state | {"deepest": gen.options.printdepth}).items():
        gen.line(f"DTL_CAPTURING->{name} = {setting};")
    table = gen.local(f"(u64 *)dtl_keep((u64)DTL_AT({links}))", "links", "volatile u64 *")
    for n in range(len(plan.table) // WORD):
        word = int.from_bytes(plan.table[WORD * n : WORD * (n + 1)], "little")
        gen.line(f"{table}[{n}] = {word:#x}ull;")
    gen.line("dtl_capture(f);")
