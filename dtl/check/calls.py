"""Uses of built-ins, checked against their signatures."""

from __future__ import annotations

from collections.abc import Sequence

from dtl.base.source import Span
from dtl.builtins.stand_ins import original
from dtl.check.checker import MAX_VALUE_BYTES, Checker
from dtl.ir import conversions as c
from dtl.ir.builtin import Builtin, Kind
from dtl.ir.tree import AggregationRef, Call, Expression, Translation
from dtl.lang import types as t
from dtl.lang.diagnostics import error
from dtl.lang.types import Array, Pointer, Struct, Type, Void

_NAMED: dict[str, Type] = {
    **t.TYPEDEFS,
    **{type.name: type for type in (t.VOID, t.CHAR, t.INT, t.LONG, t.LLONG, *t.OPAQUE_TYPES)},
}
_TRANSLATION_TAGS = {"trace": "D_TRACE_DYN", "printf": "D_PRINTF_ARG_TYPE"}


def call(
    checker: Checker,
    builtin: Builtin,
    arguments: Sequence[Expression],
    span: Span,
    *,
    alone: bool = False,
    target: AggregationRef | None = None,
) -> Expression:
    parameters = builtin.parameters
    _check_count(builtin, len(arguments), span)
    converted = tuple(
        _argument(checker, builtin, number, parameters[min(number, len(parameters) - 1)], argument)
        for number, argument in enumerate(arguments)
    )
    if builtin.kind is Kind.AGGREGATING and target is None:
        return Call(builtin, converted, t.AGGREGATION, span)  # which nothing accepts
    checker.needs |= builtin.needs
    result = _type(checker, builtin.result)
    checked: Expression = Call(builtin, converted, result, span, alone, target)
    if builtin.check and isinstance(checked, Call):
        checked = builtin.check(checker, checked)
    if isinstance(checked, Call) and (target or (alone and builtin.kind is Kind.ACTION)):
        checker.calls.append(checked)
    return checked


def key(checker: Checker, expression: Expression) -> Expression:
    """One key of an aggregation or of an associative array."""
    if c.is_dynamic(expression) or not 0 < expression.type.size <= MAX_VALUE_BYTES:
        raise error("D_KEY_TYPE", expression.span, f"{c.describe(expression)} cannot be a key")
    if isinstance(expression.type, Array) and t.is_text(expression.type):
        return c.convert(expression, checker.string)
    return expression


def _check_count(builtin: Builtin, count: int, span: Span) -> None:
    parameters = builtin.parameters
    least = sum(not name.startswith(("[", "...")) for name in parameters)
    most = count if "..." in parameters else len(parameters)
    if not least <= count <= most:
        wanted = str(least if count < least else most)
        if least != len(parameters):
            wanted = ("at least " if count < least else "at most ") + wanted
        plural = "" if wanted.split()[-1] == "1" else "s"
        message = f"{builtin.name} takes {wanted} argument{plural}, not {count}"
        raise error("D_PROTO_LEN", span, message, builtin.signature)


def _argument(
    checker: Checker, builtin: Builtin, number: int, parameter: str, argument: Expression
) -> Expression:
    name = parameter.strip("[]")
    if name in ("any", "..."):
        _require_recordable(builtin, argument)
        return argument
    wanted = _type(checker, name)
    if wanted == t.UINTPTR and isinstance(original(argument).type, Pointer):
        argument = argument if isinstance(argument.type, Pointer) else original(argument)
    is_address = wanted == t.UINTPTR and c.is_scalar(argument)
    if is_address or c.compatible(wanted, argument):
        return c.convert(argument, wanted)
    message = (
        f'argument {number + 1} of {builtin.name} must be "{name}", not {c.describe(argument)}'
    )
    hint = builtin.signature
    if name == "string" and argument.span.text.startswith("arg"):
        hint = f"copyinstr({argument.span.text}) reads a string from the target"
    raise error("D_PROTO_ARG", argument.span, message, hint)


def _require_recordable(builtin: Builtin, argument: Expression) -> None:
    if isinstance(argument, Translation):
        tag = _TRANSLATION_TAGS.get(builtin.name, "D_PROTO_ARG")
        message = f"{builtin.name} cannot take {c.describe(argument)}"
        hint = "take one member, or assign the whole struct to a variable first"
        raise error(tag, argument.span, message, hint)
    if isinstance(argument.type, Struct) and not argument.type.complete:
        raise error("D_OP_INCOMPLETE", argument.span, f"{argument.type.name} has no definition")


def _type(checker: Checker, name: str) -> Type:
    """A type of a signature. A built-in that gives a kernel struct looks it up in its check."""
    if name.endswith("*"):
        target = name[:-1].strip()
        return Pointer(Struct(target) if target.startswith("struct ") else _type(checker, target))
    if name == "string":
        return checker.string
    return Void() if name == "any" else _NAMED[name]
