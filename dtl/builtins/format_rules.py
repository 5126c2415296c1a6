"""Checks a format string against what it is to print, for printf(), printa() and their kin."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dtl.abi import formats
from dtl.abi.formats import Conversion, Format
from dtl.base.source import Span
from dtl.base.tuples import NamedTuple
from dtl.builtins.wide_text import is_wide_character
from dtl.ir.tree import Call, Expression, Text
from dtl.lang import types
from dtl.lang.diagnostics import error
from dtl.lang.types import Type


class Operand(NamedTuple):
    type: Type
    span: Span


class _Wanted(NamedTuple):
    description: str
    accepts: Callable[[Type], bool]


def _is_integer(type: Type) -> bool:
    return isinstance(type, types.Integer)


def _is_wide_text(type: Type) -> bool:
    return isinstance(type, types.Array) and is_wide_character(type.element)


def _is_stack(type: Type) -> bool:
    return isinstance(type, types.Opaque) and type in (types.USER_STACK, types.KERNEL_STACK)


def _is_symbol(type: Type) -> bool:
    return isinstance(type, types.Opaque) and not _is_stack(type)


_WANTED = {
    letter: wanted
    for letters, wanted in (
        ("dioucCP", _Wanted("an integer", _is_integer)),
        (
            "TY",
            _Wanted("64 bits of nanoseconds", lambda type: _is_integer(type) and type.size == 8),
        ),
        ("xXp", _Wanted("an integer or a pointer", types.is_scalar)),
        ("aA", _Wanted("an address", lambda type: types.is_scalar(type) or _is_symbol(type))),
        ("sS", _Wanted("a string", lambda type: types.is_text(type) or _is_symbol(type))),
        ("I", _Wanted("a string", types.is_text)),
        ("k", _Wanted("a stack", _is_stack)),
        (formats.FLOAT_LETTERS, _Wanted("a float", lambda type: isinstance(type, types.Floating))),
    )
    for letter in letters
}
_WIDE_TEXT = _Wanted("a string of 32-bit wchar_t", _is_wide_text)


def format_text(call: Call, *, may_be_empty: bool = False) -> bytes:
    first = call.arguments[0]
    if not isinstance(first, Text):
        message = f"{call.builtin.name}() takes a string constant as its format"
        hint = 'to print a string, use the format "%s"' if types.is_text(first.type) else ""
        is_mistyped = call.builtin.name == "printf" and not types.is_text(first.type)
        raise error("D_PROTO_ARG" if is_mistyped else "D_PRINTF_ARG_FMT", first.span, message, hint)
    text = first.value.partition(b"\0")[0]
    if not text and not may_be_empty:
        raise error("D_PRINTF_FMT_EMPTY", first.span, f"{call.builtin.name}() has an empty format")
    return text


def parse_format(text: bytes, source: Expression) -> Format:
    try:
        return formats.parse(text)
    except formats.FormatError as problem:
        raise error("D_SYNTAX", source.span, str(problem)) from None


def check_conversions(call: Call, format: Format, operands: Sequence[Operand], noun: str) -> None:
    """Each conversion must have operands, of the right types. `noun` is what the user calls one."""
    span = call.arguments[0].span
    for conversion in format.conversions:
        name = f"{call.builtin.name}() conversion #{conversion.number} ({conversion})"
        stars = (("*", conversion.width_argument), (".*", conversion.precision_argument))
        for star, index in stars:
            if index is None:
                continue
            if index >= len(operands):
                raise error("D_PRINTF_DYN_PROTO", span, f"{name} has no {noun} for its '{star}'")
            type, where = operands[index]
            if not _is_integer(type):
                message = f"{name} takes an integer for its '{star}', not {type.name}"
                raise error("D_PRINTF_DYN_TYPE", where, message)
        if conversion.aggregated:
            if call.builtin.name != "printa":
                raise error("D_PRINTF_AGG_CONV", span, f"{name} has an @, which is for printa()")
            _check_type(name, conversion, Operand(types.INT64, span))
        elif conversion.argument < len(operands):
            _check_type(name, conversion, operands[conversion.argument])
        else:
            hint = "an aggregation's value is printed by %@d" if noun == "key" else ""
            raise error("D_PRINTF_ARG_PROTO", span, f"{name} has no {noun} to print", hint)


def _check_type(name: str, conversion: Conversion, operand: Operand) -> None:
    wide_text = conversion.wide and conversion.letter == "s"
    wanted = _WIDE_TEXT if wide_text else _WANTED[conversion.letter]
    if not wanted.accepts(operand.type):
        message = f"{name} takes {wanted.description}, not {operand.type.name}"
        raise error("D_PRINTF_ARG_TYPE", operand.span, message, _hint(conversion, operand.type))


def _hint(conversion: Conversion, type: Type) -> str:
    if type == types.AGGREGATION:
        return "printa() prints an aggregation"
    if _is_stack(type):
        return "%k prints a stack"
    if conversion.wide and conversion.letter == "s" and not types.is_text(type):
        return "(userland wchar_t *)address is a wide string in the traced process"
    if conversion.letter == "s" and types.is_scalar(type):
        return "copyinstr(address) reads a string from the traced process"
    if isinstance(type, types.Pointer):
        return "%p prints a pointer"
    return "%s prints a string" if types.is_text(type) else ""
