"""`locals->name`: a value that a probe offers by name.

Each name that a session's scripts read has a slot in the firing. A clause lists the slots that it
reads, and the provider captures only those. The target's own variables are in located_values.py.
"""

from __future__ import annotations

from dtl.abi.headers import header
from dtl.abi.layout import FaultKind
from dtl.base.errors import did_you_mean
from dtl.base.source import Span
from dtl.builtins import located_values
from dtl.ir import conversions
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Dereference, Expression
from dtl.lang.diagnostics import error
from dtl.lang.types import Array, Pointer, Space, Struct
from dtl.providers.base import Argument, Needs, Probe

NAME = "locals"


def _emit(gen: Emitter, call: Call) -> str:
    slot = call.detail
    gen.fault(f"!(f->captured >> {slot} & 1)", FaultKind.BAD_VALUE)
    return gen.local(gen.wrapped(f"f->named[{slot}]", call.type), "named")


_VALUE = Builtin(Kind.VARIABLE, f"any {NAME}", "A value that the probe offers by name.", _emit)

_ALL = Builtin(
    Kind.VARIABLE,
    f"void {NAME}",
    "The probe's variables or named values: one as `locals->name`, and all in `print(locals)`.",
    lambda gen, call: None,
    yields=True,
)
BUILTINS = (_ALL,)


def for_print(checker: Checking, value: Expression) -> Expression:
    is_all = isinstance(value, Call) and value.builtin is _ALL
    if not is_all and not located_values.reading_of(value):
        return value
    from dtl.builtins import all_locals

    if is_all:
        return all_locals.everything(checker, value.span)
    return all_locals.with_gaps(checker, value)


def select(checker: Checking, name: str, span: Span) -> Expression:
    if not checker.probes:
        raise error("D_ARGS_NONE", span, f"{NAME}->{name} has no type without a probe")
    first, *others = offered = [_offered(checker, probe, name, span) for probe in checker.probes]
    for probe, other in zip(checker.probes[1:], others, strict=True):
        if bool(first.located) != bool(other.located):
            message = f"{NAME}->{name} is a variable of the target at only some of these probes"
            raise error("D_ARGS_MULTI", span, message, "give each kind of probe its own clause")
        if first.translated != other.translated or not conversions.same(first.native, other.native):
            message = (
                f'{NAME}->{name} is "{first.native.name}" at {checker.probes[0]}, '
                f'but "{other.native.name}" at {probe}'
            )
            raise error("D_ARGS_MULTI", span, message)
    if first.located:
        return located_values.value(checker, name, offered, span)
    slot = checker.captures[name] = _slot(checker, name, span)
    value: Expression = Call(_VALUE, (), first.native, span)._replace(detail=slot)
    if isinstance(first.native, Struct | Array):
        space = Space.USER if checker.probes[0].scope.is_user_code else Space.KERNEL
        value = Dereference(value._replace(type=Pointer(first.native, space)), first.native, span)
        checker.needs |= Needs.USER_MEMORY
    return checker.present(value, first.translated) if first.translated else value


def _offered(checker: Checking, probe: Probe, name: str, span: Span) -> Argument:
    values = checker.world.values(probe)
    if name not in values:
        hint = did_you_mean(name, values) or f"it has {', '.join(values) or 'none'}"
        if not values and probe.scope.is_user_code:
            hint = "variables come from debug information, and none are known there"
        raise error("D_ARGS_IDX", span, f"{probe} has no value named {name}", hint)
    found = values[name]
    if found.unavailable:
        message = f"{NAME}->{name} cannot be read at {probe}: {found.unavailable}"
        raise error("D_ARGS_TYPE", span, message, found.located.advice() if found.located else "")
    if found.doubt:
        checker.world.warn(f"at {probe}, {found.doubt}")
    return found


def _slot(checker: Checking, name: str, span: Span) -> int:
    slots, most = checker.namespace.value_slots, header("firing.h")["DTL_NAMED_VALUES"]
    if name not in slots and len(slots) == most:
        raise error("D_LIMIT", span, f"a session can read only {most} different {NAME}")
    return slots.setdefault(name, len(slots))
