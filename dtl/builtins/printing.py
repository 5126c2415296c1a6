"""The actions that record values: printf, trace, tracemem and print."""

from __future__ import annotations

from dtl.abi import formats, layout
from dtl.abi.layout import Action, Field
from dtl.builtins import named_values, stand_ins
from dtl.builtins.format_rules import Operand, check_conversions, format_text, parse_format
from dtl.builtins.records import Detail, at, begin_entry, emit_entry, entry
from dtl.builtins.stack_actions import user_address
from dtl.builtins.wide_text import as_wide_array
from dtl.config.options import Options
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.conversions import decay
from dtl.ir.playback import ONE_VALUE, Playback
from dtl.ir.tree import Call, Constant, Dereference, Expression
from dtl.lang import types
from dtl.lang.diagnostics import error
from dtl.output.printf import Printer, printer
from dtl.output.text_values import dump_text
from dtl.providers.base import Needs


def check_formatted(checker: Checking, call: Call, *, may_be_empty: bool = False) -> Call:
    name = call.builtin.name
    text = format_text(call, may_be_empty=may_be_empty)
    format, values = parse_format(text, call.arguments[0]), list(call.arguments[1:])
    for conversion in format.conversions:
        if conversion.argument < len(values):
            value = values[conversion.argument]
            values[conversion.argument] = stand_ins.for_format(checker, value, conversion.letter)
        if conversion.letter in "paA" and conversion.argument < len(values):
            value = values[conversion.argument]
            values[conversion.argument] = (
                decay(value) if isinstance(value.type, types.Array) else value
            )
        elif conversion.wide and conversion.letter == "s" and conversion.argument < len(values):
            values[conversion.argument] = as_wide_array(checker, values[conversion.argument])
    check_conversions(call, format, [Operand(v.type, v.span) for v in values], "argument")
    if len(values) > format.arguments:
        message = f"{name}() has {len(values)} values, but its format takes {format.arguments}"
        raise error("D_PRINTF_ARG_EXTRA", values[format.arguments].span, message)
    kernel_addresses = set()
    for conversion in format.conversions:
        index, value = conversion.argument, values[conversion.argument]
        if conversion.letter in "sS" and isinstance(value.type, types.Pointer):
            values[index] = checker.convert(value, checker.string)
        elif conversion.letter == "A" and types.is_scalar(value.type):
            values[index] = user_address(checker, value)
        elif conversion.letter == "a" and types.is_scalar(value.type):
            kernel_addresses.add(index)
    call = entry(call, values, text)
    fields = tuple(
        Field(layout.Kind.KERNEL_ADDRESS) if index in kernel_addresses else field
        for index, field in enumerate(call.detail.action.fields)
    )
    return call._replace(detail=call.detail._replace(action=Action(name, fields, text)))


def _require_value(call: Call, void_tag: str, aggregation_tag: str) -> Expression:
    (value,) = call.arguments
    name = call.builtin.name
    if value.type == types.AGGREGATION:
        message = f"{name}() cannot take an aggregation"
        raise error(aggregation_tag, value.span, message, "printa() prints one")
    if isinstance(value.type, types.Void):
        raise error(void_tag, value.span, f"{name}() needs a value, and this has none")
    return value


def _check_trace(checker: Checking, call: Call) -> Call:
    return entry(call, [_require_value(call, "D_TRACE_VOID", "D_TRACE_DYN")])


def _check_print(checker: Checking, call: Call) -> Call:
    value = named_values.for_print(checker, stand_ins.original(call.arguments[0]))
    _require_value(call._replace(arguments=(value,)), "D_PROTO_ARG", "D_PROTO_ARG")
    if isinstance(value.type, types.Opaque):
        return entry(call, [value])
    if isinstance(value.type, types.Pointer) and not _prints_itself(value.type):
        target = value.type.target
        if types.is_text(value.type) and not value.type.is_reference:
            value = checker.convert(value, checker.string)
        elif target.size:
            checker.needs |= Needs.USER_MEMORY
            value = Dereference(value, target, value.span)
        else:
            message = f"print() cannot tell how much lies behind {value.type.name}"
            raise error("D_PRINT_SIZE", value.span, message, "cast it to a pointer to its type")
    if types.is_foreign(value.type):
        from dtl.builtins.capture import capturing

        if captured := capturing(checker, call, value):
            return captured
    field = Field(layout.Kind.TYPED, types.slot_size(value.type))
    return call._replace(detail=Detail(Action("print", (field,)), (value,), type=value.type))


def _prints_itself(pointer: types.Pointer) -> bool:
    """A pointer of Go's may be nil, and what a map points to is the runtime's own affair."""
    is_go = bool(pointer.alias) and pointer.language is not types.Language.RUST
    return is_go and not types.is_text(pointer)


def _check_tracemem(checker: Checking, call: Call) -> Call:
    address, size, *shown = call.arguments
    if not (types.is_scalar(address.type) or isinstance(address.type, types.Array)):
        message = f"tracemem() takes a pointer or an integer, not {address.type.name}"
        raise error("D_TRACEMEM_ADDR", address.span, message)
    length = checker.constant(size)
    if length is None or length <= 0:
        message = "tracemem() takes a size that is a positive constant"
        hint = "a third argument, which can vary, says how many of those bytes to show"
        raise error("D_TRACEMEM_SIZE", size.span, message, hint if length is None else "")
    if isinstance(address.type, types.Array):
        address = checker.convert(address, types.Pointer(address.type.element))
    fields = (Field(layout.Kind.BYTES, length), Field(layout.Kind.INTEGER))
    values = (address, shown[0] if shown else Constant(length, types.INT64, size.span))
    return call._replace(detail=Detail(Action("tracemem", fields), values))


def _emit_tracemem(gen: Emitter, call: Call) -> None:
    address, shown = call.detail.values
    data, length = begin_entry(gen, call).fields
    space = address.type.space if isinstance(address.type, types.Pointer) else types.Space.KERNEL
    gen.read(at(gen, data), call.detail.action.fields[0].size, gen.value(address), space)
    gen.store(shown, at(gen, length))


def formatted_printer(action: Action, first: int, options: Options, terminal: bool) -> Printer:
    return printer(formats.parse(action.format or b""), action.fields, first, terminal)


def _shown_bytes(data: bytes, count: int) -> bytes:
    """tracemem() shows all that it copied if the count is out of range."""
    return data[:count] if count >= 0 else data


def _dump_printer(action: Action, first: int, options: Options, terminal: bool) -> Printer:
    return lambda row: dump_text(_shown_bytes(row[first], row[first + 1]))


BUILTINS = (
    Builtin(
        Kind.ACTION,
        "void printf(any, ...)",
        "Prints its arguments by a format.",
        emit_entry,
        check_formatted,
        playback=Playback(formatted_printer),
    ),
    Builtin(
        Kind.ACTION,
        "void trace(any)",
        "Prints a value.",
        emit_entry,
        _check_trace,
        playback=ONE_VALUE,
    ),
    Builtin(
        Kind.ACTION,
        "void tracemem(any, int64_t, [int64_t])",
        "Copies a constant number of bytes, and shows them all or as many as the third says.",
        _emit_tracemem,
        _check_tracemem,
        playback=Playback(_dump_printer, lambda action, fields: (_shown_bytes(*fields),)),
    ),
    Builtin(
        Kind.ACTION,
        "void print(any)",
        "Prints a value, or what a pointer points to, with its type and its members' names.",
        emit_entry,
        _check_print,
        playback=ONE_VALUE,
    ),
)
