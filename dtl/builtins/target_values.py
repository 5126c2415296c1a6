"""The rules of D's operators on values of C++, Go and Rust.

Each function gives None where D's own rule holds. Its operands are originals; see stand_ins.py.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from dtl.base.errors import DtlError
from dtl.base.source import Span
from dtl.builtins import contents
from dtl.builtins.registry import BUILTINS
from dtl.builtins.stand_ins import original, standing_for
from dtl.ir import conversions as c
from dtl.ir.builtin import Checking
from dtl.ir.tree import Call, Constant, Dereference, Element, Expression
from dtl.lang import forms
from dtl.lang import types as t
from dtl.lang.diagnostics import CompileError, error
from dtl.lang.spelling import spelling
from dtl.lang.types import Array, Integer, Language, Pointer, Space, String, Struct
from dtl.providers.base import Needs

_MOST_LAYERS = 16  # of references, wrappers and smart pointers; only damaged types have a cycle


def _target(pointer: Expression) -> Expression:
    assert isinstance(pointer.type, Pointer)
    return Dereference(pointer, c.read_from(pointer.type.target, pointer.type.space), pointer.span)


def _unwrapped(value: Expression) -> Expression:
    """Without the references and wrappers around it."""
    for _ in range(_MOST_LAYERS):
        type, form = value.type, t.form_of(value.type)
        if isinstance(type, Pointer) and type.is_reference and type.target.size:
            value = _target(value)
        elif isinstance(form, forms.Wrapper):
            value = contents.field(value, form.member)
        else:
            break
    return value


def _content(value: Expression) -> Expression:
    """Rust also looks through Rc and Arc, and Go through a pointer to an array."""
    for _ in range(_MOST_LAYERS):
        value = _unwrapped(value)
        type, form = value.type, t.form_of(value.type)
        if isinstance(form, forms.Handle) and t.language_of(type) is Language.RUST:
            value = _target(contents.handled(value, form))
        elif isinstance(type, Pointer) and type.language is Language.GO:
            return _target(value) if isinstance(type.target, Array) else value
        else:
            break
    return value


def stand_in(checker: Checking, value: Expression) -> Expression:
    """What it is wherever D wants a value of its own."""
    checker.needs |= Needs.USER_MEMORY
    inner, content = _unwrapped(value), _content(value)
    text, form = t.form_of(content.type), t.form_of(inner.type)
    if isinstance(text, forms.Sequence) and text.is_string:
        inner = contents.text(content, text, checker.string)
    elif isinstance(form, forms.Handle):
        inner = contents.handled(inner, form)
    elif isinstance(inner.type, Struct | Array):
        return value
    return value if inner is value else standing_for(inner, value)


def as_text(checker: Checking, value: Expression) -> Expression | None:
    value = _content(value)
    form = t.form_of(value.type)
    if isinstance(form, forms.Sequence) and t.is_char(form.element):
        return contents.text(value, form, checker.string)
    is_array = isinstance(value.type, Array) and t.is_text(value.type)
    return c.convert(value, checker.string) if is_array else None


def truth(value: Expression) -> Expression | None:
    """1 unless it is nil, None or empty of a value."""
    value = _unwrapped(value)
    form, span = t.form_of(value.type), value.span
    if isinstance(form, forms.Choice) and form.is_optional:
        return contents.is_variant(value, form, _full(form))
    if isinstance(form, forms.Interface):
        word = contents.number(value, form.word)
    elif isinstance(form, forms.Sequence) and t.language_of(value.type) is Language.GO:
        if form.is_text:
            return None
        word = contents.number(value, form.start)
    else:
        return None
    return c.binary("!=", word, Constant(0, word.type, span), t.INT, span)


def _full(optional: forms.Choice) -> forms.Variant:
    return next(each for each in optional.variants if each.payload)


def dereference(value: Expression) -> Expression | None:
    """`*x`. Of a reference to what is no pointer it is `x` itself, as D has always had it."""
    inner = _unwrapped(value)
    form = t.form_of(inner.type)
    if isinstance(value.type, Pointer) and value.type.language is Language.RUST:
        return None
    if isinstance(form, forms.Handle) and form.target.size:
        return _target(contents.handled(inner, form))
    if isinstance(form, forms.Choice) and form.is_optional:
        return contents.payload(inner, form, _full(form))
    if isinstance(inner.type, Pointer) and inner.type.target.size:
        return _target(inner)
    return None


def address(value: Expression) -> Expression | None:
    """`&x` of a C++ reference is the address that it holds."""
    type = value.type
    if isinstance(type, Pointer) and type.is_reference and type.language is Language.CPP:
        return c.convert(value, Pointer(type.target, type.space))
    return None


def element(value: Expression, subscript: Expression, span: Span) -> Expression | None:
    content = _content(value)
    type, form = content.type, t.form_of(content.type)
    if not isinstance(subscript.type, Integer):
        return None
    if isinstance(form, forms.Sequence | forms.BitVector):
        return contents.element(content, form, subscript)._replace(span=span)
    # To C, an array of one element may have any number. Here it has one.
    is_c_array = content is value and t.language_of(type) is Language.CPP
    if not isinstance(type, Array) or is_c_array:
        return None
    if isinstance(subscript, Constant) and not 0 <= subscript.value < type.length:
        message = f'index {subscript.value} is outside "{spelling(type)}"'
        raise error("D_ARR_BOUNDS", subscript.span, message)
    return Element(content, subscript, c.read_from(type.element, c.space_of(content)), span)


def select(value: Expression, name: str, span: Span) -> tuple[Expression, bool]:
    """The member and True; or else the struct that should have had it, and False.

    `.` and `->` are alike here, as they are to Go and Rust. A value's own members come first, so
    those of a library's type can still be read.
    """
    for _ in range(_MOST_LAYERS):
        type, form = value.type, t.form_of(value.type)
        if found := _member(value, name, _MOST_LAYERS):
            return found._replace(span=span), True
        if isinstance(type, Pointer) and isinstance(type.target, Struct | Pointer):
            value = _target(value)
        elif isinstance(form, forms.Handle):
            value = contents.handled(value, form)
        elif isinstance(form, forms.Wrapper):
            value = contents.field(value, form.member)
        elif isinstance(form, forms.Choice) and form.is_optional:
            value = contents.payload(value, form, _full(form))
        else:
            break
    return value, False


def _member(value: Expression, name: str, levels: int) -> Expression | None:
    type, form = value.type, t.form_of(value.type)
    if not isinstance(type, Struct) or not levels:
        return None
    if isinstance(form, forms.Choice) and type.language is Language.RUST:
        variant = next((each for each in form.variants if each.name == name), None)
        if variant and not variant.payload:
            hint = f'variantof() == "{name}" tests for it'
            raise error("D_TYPE_MEMBER", value.span, f"the variant {name} holds nothing", hint)
        return contents.payload(value, form, variant) if variant else None
    if member := type.member(name) or _base(type, name, levels):
        return contents.field(value, member)
    for inner in _further(value):
        if spelling(inner.type).removeprefix("struct ") == name:
            return inner
        if found := _member(inner, name, levels - 1):
            return found
    return None


def _base(type: Struct, name: str, levels: int) -> t.Member | None:
    """`widget.Named.id` is what C++ writes as `widget.Named::id`."""
    for each in type.members if levels and type.language is Language.CPP else ():
        if each.name or not isinstance(each.type, Struct):
            continue
        if each.type.name.removeprefix("struct ").partition("<")[0] == name:
            return each
        if inner := _base(each.type, name, levels - 1):
            return inner._replace(bit_offset=each.bit_offset + inner.bit_offset)
    return None


def _further(value: Expression) -> list[Expression]:
    """The structs whose members count as the value's own, though they are not laid out so."""
    form = t.form_of(value.type)
    if isinstance(form, forms.Heir) and c.space_of(value) is Space.USER:
        return [contents.virtual_base(value, base) for base in form.bases]
    if not isinstance(form, forms.Embedding):
        return []
    found = (contents.field(value, member) for member in form.members)
    return [_target(each) if isinstance(each.type, Pointer) else each for each in found]


def _refusal(call: Call, wanted: str, hint: str = "") -> CompileError:
    value = original(call.arguments[0])
    message = f'{call.builtin.name}() takes {wanted}, not "{spelling(value.type)}"'
    if isinstance(value.type, Pointer) and t.form_of(value.type.target):
        hint = f"write {call.builtin.name}(*{value.span.text})"
    return error("D_PROTO_ARG", value.span, message, hint)


def _lengthof(checker: Checking, call: Call) -> Expression:
    value = _content(original(call.arguments[0]))
    type, form = value.type, t.form_of(value.type)
    found: Expression
    if isinstance(form, forms.Sequence | forms.BitVector):
        found = contents.length(value, form)
    elif isinstance(type, Array) and (type.length or type.language in (Language.GO, Language.RUST)):
        found = Constant(type.length, t.SIZE, call.span)
    elif isinstance(type, String):
        found = Call(BUILTINS["strlen"], (value,), t.SIZE, call.span)
    elif count := _count_of(type):
        found = contents.entries(value, count)
    else:
        raise _refusal(call, "a string, an array, a slice or a vector")
    return c.convert(found, t.SIZE)._replace(span=call.span)


def _count_of(type: t.Type) -> t.Member | None:
    """Of a Go map or channel."""
    if not (isinstance(type, Pointer) and isinstance(type.target, Struct) and type.alias):
        return None
    if not type.target.name.startswith(("struct hash<", "struct map<", "struct hchan<")):
        return None
    return next(filter(None, map(type.target.member, ("count", "used", "qcount"))), None)


def _typeof(checker: Checking, call: Call) -> Expression:
    value = _unwrapped(original(call.arguments[0]))
    form = t.form_of(value.type)
    if not isinstance(form, forms.Interface):
        raise _refusal(call, "an interface of Go's")
    try:
        if form.names is None:
            raise DtlError("the file has no symbol runtime.types")
        start = contents.go_types(checker, form.names, call.span)
    except DtlError as problem:
        raise error("D_SYM_NOTYPES", call.span, f"typeof() cannot name types: {problem}") from None
    return contents.type_name(value, form, start, checker.string)._replace(span=call.span)


def _variantof(checker: Checking, call: Call) -> Expression:
    value = _content(original(call.arguments[0]))
    type, form = value.type, t.form_of(value.type)
    if isinstance(form, forms.Choice):
        return contents.variant_name(value, form, checker.string)._replace(span=call.span)
    if isinstance(type, Integer) and type.enumerators:
        return contents.enumerator_name(value, type, checker.string)._replace(span=call.span)
    raise _refusal(call, "an enum or an optional")


FUNCTIONS: Mapping[str, Callable[[Checking, Call], Expression]] = {
    "lengthof": _lengthof,
    "typeof": _typeof,
    "variantof": _variantof,
}
