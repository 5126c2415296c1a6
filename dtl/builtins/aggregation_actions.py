"""The actions on a whole aggregation: printa, clear, trunc, normalize and denormalize.

The session carries them out. The clause only closes an epoch, and records which one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from dtl.abi.formats import Format
from dtl.base.errors import DtlError, did_you_mean
from dtl.builtins.aggregating import Declared, cut_of
from dtl.builtins.format_rules import Operand, check_conversions, format_text, parse_format
from dtl.builtins.printa_text import printa_text
from dtl.builtins.records import at, begin_entry, entry, store_values
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.playback import Occurrence, Playback, Stage, Totals
from dtl.ir.tree import AggregationRef, Call, Expression, Text
from dtl.lang import types
from dtl.lang.diagnostics import error
from dtl.model.values import Value
from dtl.providers.base import Needs

_FAMILIES = {"denormalize": "NORMALIZE"}


def _declared(checker: Checking, call: Call, argument: Expression) -> Declared:
    name = call.builtin.name
    family = f"D_{_FAMILIES.get(name, name.upper())}"
    if not isinstance(argument, AggregationRef):
        message = f"{name}() takes an aggregation, not {argument.type.name}"
        raise error(f"{family}_AGGARG", argument.span, message)
    known = checker.namespace.aggregations
    if argument.name not in known:
        hint = did_you_mean(f"@{argument.name}", (f"@{other}" for other in known))
        message = f"nothing above this aggregates into @{argument.name}"
        tag = f"{family}_AGGBAD" if argument.keys else "D_IDENT_UNDEF"
        raise checker.undefined(tag, f"@{argument.name}", argument.span, message, hint)
    if argument.keys:
        checker.world.warn(f"{name}() acts on all of @{argument.name}, whatever keys it is given")
    declared: Declared = known[argument.name]
    return declared


def _acting_on(call: Call, aggregations: Sequence[Declared]) -> Call:
    action = call.detail.action._replace(aggregations=tuple(each.shape for each in aggregations))
    ids = tuple(each.id for each in aggregations)
    return call._replace(detail=call.detail._replace(action=action, aggregations=ids))


def _check_change(checker: Checking, call: Call) -> Call:
    declared = _declared(checker, call, call.arguments[0])
    return _acting_on(entry(call, call.arguments[1:]), [declared])


def _check_printa(checker: Checking, call: Call) -> Call:
    first = call.arguments[0]
    text = format_text(call) if isinstance(first, Text) else None
    named = call.arguments[text is not None :]
    if not named:
        raise error("D_PRINTA_PROTO", call.span, "printa() has a format but no aggregation")
    aggregations = [_declared(checker, call, argument) for argument in named]
    for argument, other in zip(named[1:], aggregations[1:], strict=True):
        _require_same_keys(aggregations[0], other, argument)
    if text is not None:
        format = parse_format(text, first)
        keys = [Operand(_printed_type(type), first.span) for type in aggregations[0].key_types]
        check_conversions(call, format, keys, "key")
        for declared in aggregations:
            _ask_for_names(checker, declared, format)
    return _acting_on(entry(call, format=text), aggregations)


def _printed_type(type: types.Type) -> types.Type:
    """A `char *` key is only an address by the time that it prints."""
    return types.Pointer(types.VOID) if isinstance(type, types.Pointer) else type


def _require_same_keys(first: Declared, other: Declared, argument: Expression) -> None:
    one, two = first.shape, other.shape
    if len(one.keys) != len(two.keys):
        message = f"{two.name} has {len(two.keys)} keys, but {one.name} has {len(one.keys)}"
        raise error("D_PRINTA_AGGKEY", argument.span, message)
    for index, (left, right) in enumerate(zip(one.keys, two.keys, strict=True)):
        if left.kind is not right.kind:
            message = (
                f"key #{index + 1} of {two.name} is {other.key_types[index].name}, "
                f"but that of {one.name} is {first.key_types[index].name}"
            )
            raise error("D_PRINTA_AGGPROTO", argument.span, message)


def _ask_for_names(checker: Checking, declared: Declared, format: Format) -> None:
    """Integer keys that print as addresses must be located while their process is there."""

    def keys_under(letter: str) -> frozenset[int]:
        chosen = (c.argument for c in format.conversions if c.letter == letter and not c.aggregated)
        return frozenset(index for index in chosen if types.is_scalar(declared.key_types[index]))

    user, kernel = keys_under("A"), keys_under("a")
    if user:
        checker.needs |= Needs.USER_STACK
    checker.namespace.aggregations[declared.shape.name[1:]] = declared._replace(
        located=declared.located | user, kernel_keys=declared.kernel_keys | kernel
    )


def _emit(gen: Emitter, call: Call) -> None:
    place = begin_entry(gen, call)
    store_values(gen, call, place)
    closed = gen.local("dtl_close_epoch()", "closed")
    for id, offset in zip(call.detail.aggregations, place.epochs, strict=True):
        gen.line(f"DTL_WORD({at(gen, offset)}) = dtl_cut(f, {cut_of(gen, id)}, {closed});")


def _printa(stage: Stage, this: Occurrence) -> tuple[tuple[Value, ...], bytes]:
    shown, address = stage.show(this.totals), partial(stage.address, this.totals)
    return shown, printa_text(this.action, shown, address, stage.options, stage.terminal)


def _change(signature: str, summary: str, change: Callable[[Totals, int], None]) -> Builtin:
    """`change` is given the action's number, or 0 if it has none."""

    def perform(stage: Stage, this: Occurrence) -> tuple[tuple[Value, ...], bytes]:
        name = this.action.aggregations[0].name
        try:
            change(this.totals[0], this.values[0] if this.values else 0)
        except ZeroDivisionError:
            raise DtlError(f"{this.action.name}() error: {name} cannot be divided by 0") from None
        return (name, *this.values), b""

    playback = Playback(perform=perform)
    return Builtin(
        Kind.ACTION, f"void {signature}", summary, _emit, _check_change, playback=playback
    )


def _normalize(totals: Totals, divisor: int) -> None:
    if not divisor:
        raise ZeroDivisionError
    totals.normal = divisor


BUILTINS = (
    Builtin(
        Kind.ACTION,
        "void printa(any, ...)",
        "Prints aggregations side by side, by a format if one comes first.",
        _emit,
        _check_printa,
        playback=Playback(perform=_printa),
    ),
    _change(
        "clear(any)",
        "Sets an aggregation's values to zero, and keeps its keys.",
        lambda totals, _: totals.clear(),
    ),
    _change(
        "trunc(any, [int64_t])",
        "Keeps only that many of an aggregation's greatest rows; its least, if negative.",
        lambda totals, count: totals.truncate(count),
    ),
    _change(
        "normalize(any, int64_t)", "Divides an aggregation's values when they print.", _normalize
    ),
    _change("denormalize(any)", "Undoes normalize().", lambda totals, _: _normalize(totals, 1)),
)
