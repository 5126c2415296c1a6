"""What a value with a form holds, as expressions: its length, text, elements and variant.

Each reads only the words that it needs, since a value in registers can lack the others. A length
or a tag that cannot be right is a fault. Nothing here loops.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from dtl.abi.layout import FaultKind
from dtl.base.errors import DtlError
from dtl.base.source import Span
from dtl.builtins import support
from dtl.ir import conversions as c
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import (
    Address,
    Binary,
    Bind,
    Call,
    Conditional,
    Constant,
    Convert,
    Dereference,
    Element,
    Expression,
    Field,
    Late,
    Parameter,
    Text,
)
from dtl.lang import forms
from dtl.lang import types as t
from dtl.lang.forms import BitVector, Choice, Interface, Part, Sequence, Test, Variant
from dtl.lang.types import Array, Integer, Member, Pointer, Space, String, Type

_WORD = t.UINT64
_BYTE = Integer("uint8_t", 1, False)
_ids = itertools.count(-1, -1)  # of parameters; those of a script's own count up

Build = Callable[[Expression], Expression]


# Building blocks


def _op(left: Expression, sign: str, right: Expression | int) -> Expression:
    """On unsigned words."""
    right = Constant(t.wrap(right, _WORD), _WORD, left.span) if isinstance(right, int) else right
    type = t.INT if sign in (*c.COMPARISONS, "&&", "||") else _WORD
    return c.binary(sign, left, right, type, left.span)


def _if(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    return Conditional(condition, then, otherwise, then.type, condition.span)


def _let(value: Expression, build: Build) -> Expression:
    """Evaluates the value once, however often it is used."""
    if isinstance(value, Constant | Parameter):
        return build(value)
    parameter = Parameter(next(_ids), value.type, value.span)
    body = build(parameter)
    return Bind((parameter,), (value,), body, body.type, value.span)


def _once(value: Expression, build: Build) -> Expression:
    """The same for a struct, of which only the parts that are used are read."""
    whole = c.root(value)
    if isinstance(whole, Dereference):
        return _let(address(value), lambda at: build(Dereference(at, value.type, value.span)))
    return build(value) if isinstance(whole, Call | Parameter) else _let(value, build)


def _unless(bad: Expression, fault: FaultKind, shown: Expression, result: Expression) -> Expression:
    check = Call(_FAULT, (bad, shown), t.VOID, bad.span, detail=fault)
    return Binary(",", check, result, result.type, result.span)


def address(place: Expression) -> Expression:
    if isinstance(place, Dereference) and isinstance(place.pointer.type, Pointer):
        return place.pointer
    return Address(place, Pointer(place.type, c.space_of(place)), place.span)


def field(value: Expression, member: Member) -> Expression:
    return Field(value, member, c.read_from(member.type, c.space_of(value)), value.span)


def number(value: Expression, part: Part) -> Expression:
    size = next(size for size in (1, 2, 4, 8) if part.bit_offset % 8 + part.bits <= 8 * size)
    unit = Integer(f"uint{8 * size}_t", size, False)
    word = c.convert(field(value, Member("word", unit, 8 * part.offset)), _WORD)
    if part.bits == 8 * size:
        return word
    return _op(_op(word, ">>", part.bit_offset % 8), "&", (1 << part.bits) - 1)


def pointer(word: Expression, target: Type, skip: int = 0) -> Expression:
    return Convert(_op(word, "+", skip) if skip else word, Pointer(target, Space.USER), word.span)


def _read(word: Expression, type: Type, skip: int = 0) -> Expression:
    return Dereference(pointer(word, type, skip), c.read_from(type, Space.USER), word.span)


def _read_number(word: Expression, type: Integer, skip: int) -> Expression:
    return c.convert(_read(word, type, skip), _WORD)


def _passes(value: Expression, test: Test) -> Expression:
    return _op(number(value, test.part), "==", test.value)


def copy_at(offset: str, value: Expression) -> Expression:
    """For an emitter: the value, as it has been copied to that place in the firing."""
    return Call(_COPY, (), value.type, value.span, detail=(offset, _is_whole(value)))


def _is_whole(value: Expression) -> bool:
    """Whether all its words can be had. A slice in registers often lacks its capacity."""
    whole = c.root(value)
    return not isinstance(whole, Call) or (whole.builtin is _COPY and whole.detail[1])


def soundness(value: Expression) -> Expression | None:
    """A number, which cannot be had if the value's own bytes are damaged."""
    form = t.form_of(value.type)
    if isinstance(form, Sequence | BitVector):
        return length(value, form)
    if isinstance(form, Choice):
        return _with_tag(value, form, lambda _, tag: tag)
    return None


# Sequences


def length(value: Expression, form: Sequence | BitVector) -> Expression:
    is_whole = _is_whole(value)
    return _once(value, lambda value: _length(value, form, is_whole))


def _length(value: Expression, form: Sequence | BitVector, is_whole: bool) -> Expression:
    if isinstance(form, BitVector):
        size = _op(number(value, form.end), "-", number(value, form.start))
        count = _op(_op(size, "*", 8), "+", number(value, form.rest))
        return _at_most(count, forms.MOST_BYTES)
    if form.short:
        most = form.short.characters.type.size // form.element.size - 1
        inside = _at_most(number(value, form.short.length), most)
        return _if(_passes(value, form.short.test), inside, _outside(value, form, is_whole))
    return _outside(value, form, is_whole)


def _at_most(count: Expression, most: int) -> Expression:
    return _let(count, lambda n: _unless(_op(n, ">", most), FaultKind.DAMAGED_VALUE, n, n))


def _outside(value: Expression, form: Sequence, is_whole: bool) -> Expression:
    """The number of elements that the pointer leads to."""
    stride, limit = form.element.size, form.capacity if is_whole else None
    if isinstance(form.length, int):
        return Constant(form.length, _WORD, value.span)
    stored = number(value, form.length)

    def counted(count: Expression) -> Expression:
        bad = _op(count, ">", forms.MOST_BYTES // stride)
        if limit:
            beyond = _op(count, ">", number(value, limit))
            bad = _op(bad, "||", _op(_op(count, ">", form.least_capacity), "&&", beyond))
        return _unless(bad, FaultKind.DAMAGED_VALUE, count, count)

    def bounded(end: Expression, size: Expression) -> Expression:
        bad = _op(_op(size, ">", forms.MOST_BYTES), "||", _op(size, "%", stride))
        if limit:
            bad = _op(bad, "||", _op(end, ">", number(value, limit)))
        return _unless(bad, FaultKind.DAMAGED_VALUE, size, _op(size, "/", stride))

    if not form.is_bounded:
        return _let(stored, counted) if stride else stored
    start = number(value, form.start)
    return _let(stored, lambda end: _let(_op(end, "-", start), lambda size: bounded(end, size)))


def text(value: Expression, form: Sequence, string: String) -> Expression:
    """Of one-byte elements, up to the first NUL."""
    is_whole, span = _is_whole(value), value.span

    def build(value: Expression) -> Expression:
        start = pointer(number(value, form.start), t.CHAR, form.skip)
        outside = Call(_TEXT, (start, _outside(value, form, is_whole)), string, span)
        if not form.short:
            return outside
        characters = field(value, form.short.characters)
        count = _at_most(number(value, form.short.length), characters.type.size - 1)
        inside = Call(_TEXT, (characters, count), string, span)
        return _if(_passes(value, form.short.test), inside, outside)

    return _once(value, build)


def element(value: Expression, form: Sequence | BitVector, subscript: Expression) -> Expression:
    is_whole = _is_whole(value)

    def indexed(build: Callable[[Expression, Expression], Expression]) -> Expression:
        def checked(value: Expression, index: Expression) -> Expression:
            outside = _op(index, ">=", _length(value, form, is_whole))
            return _unless(outside, FaultKind.BAD_INDEX, index, build(value, index))

        return _once(value, lambda v: _let(c.convert(subscript, _WORD), lambda i: checked(v, i)))

    def bit(value: Expression, index: Expression) -> Expression:
        byte = _read_number(_op(number(value, form.start), "+", _op(index, ">>", 3)), _BYTE, 0)
        return c.convert(_op(_op(byte, ">>", _op(index, "&", 7)), "&", 1), t.BOOL)

    if isinstance(form, BitVector):
        return indexed(bit)
    type, skip, short = form.element, form.skip, form.short

    def place(value: Expression, index: Expression) -> Expression:
        return pointer(_op(number(value, form.start), "+", _op(index, "*", type.size)), type, skip)

    def character(value: Expression, index: Expression) -> Expression:
        assert short
        inside = Element(field(value, short.characters), index, type, value.span)
        outside = Dereference(place(value, index), type, value.span)
        return _if(_passes(value, short.test), inside, outside)

    if short:
        return indexed(character)
    return Dereference(indexed(place), c.read_from(type, Space.USER), value.span)


def entries(map: Expression, count: Member) -> Expression:
    """Of a Go map or channel, which is a pointer and may be nil."""

    def build(word: Expression) -> Expression:
        stored = _at_most(_read_number(word, _WORD, count.offset), forms.MOST_BYTES)
        return _if(word, stored, word)

    return _let(c.convert(map, _WORD), build)


# Pointers, variants and bases


def handled(value: Expression, form: forms.Handle) -> Expression:
    return pointer(number(value, form.start), form.target, form.skip)


def _is_among(value: Expression, tag: Expression, variants: Iterable[Variant]) -> Expression:
    """Tags mostly run without a gap, so that one comparison serves any number of them."""
    runs: list[tuple[int, int, tuple[Test, ...]]] = []
    for first, *rest in sorted(each.tests for each in variants):
        if runs and runs[-1][1:] == (first.value - 1, tuple(rest)):
            runs[-1] = (runs[-1][0], first.value, tuple(rest))
        else:
            runs.append((first.value, first.value, tuple(rest)))
    found: Expression = Constant(0, t.INT, tag.span)
    for low, high, further in runs:
        holds = _op(_op(tag, "-", low), "<=", high - low)
        for test in further:
            holds = _op(holds, "&&", _passes(value, test))
        found = holds if c.is_null(found) else _op(found, "||", holds)
    return found


def _not(condition: Expression) -> Expression:
    return c.binary("==", condition, Constant(0, t.INT, condition.span), t.INT, condition.span)


def _with_tag(
    value: Expression, form: Choice, build: Callable[[Expression, Expression], Expression]
) -> Expression:
    """`build` gets the value and its tag, which is that of some variant."""

    def checked(value: Expression, tag: Expression) -> Expression:
        if not form.variants[-1].tests:
            return build(value, tag)
        unknown = _not(_is_among(value, tag, form.variants))
        return _unless(unknown, FaultKind.DAMAGED_VALUE, tag, build(value, tag))

    tests = form.variants[0].tests
    if not tests:
        return build(value, Constant(0, _WORD, value.span))
    return _once(value, lambda v: _let(number(v, tests[0].part), lambda tag: checked(v, tag)))


def is_variant(value: Expression, form: Choice, wanted: Variant) -> Expression:
    def build(value: Expression, tag: Expression) -> Expression:
        if wanted.tests:
            return _is_among(value, tag, [wanted])
        return _not(_is_among(value, tag, form.variants[:-1]))

    return _with_tag(value, form, build)


def variant_name(value: Expression, form: Choice, string: String) -> Expression:
    tagged, last = [each for each in form.variants if each.tests], form.variants[-1]

    def build(value: Expression, tag: Expression) -> Expression:
        other = Text(last.name.encode(), string, tag.span)
        if not tagged:
            return other
        found = _name_of(tag, sorted((v.tests[0].value, v.name) for v in tagged), string)
        return found if last.tests else _if(_is_among(value, tag, tagged), found, other)

    return _with_tag(value, form, build)


def enumerator_name(value: Expression, type: Integer, string: String) -> Expression:
    variants = [Variant(n, (Test(Part(0), t.wrap(v, _WORD)),), None) for n, v in type.enumerators]
    names = {each.tests[0].value: each.name for each in reversed(variants)}

    def build(tag: Expression) -> Expression:
        found = _name_of(tag, sorted(names.items()), string)
        return _unless(_not(_is_among(tag, tag, variants)), FaultKind.DAMAGED_VALUE, tag, found)

    return _let(c.convert(value, _WORD), build)


def _name_of(tag: Expression, names: list[tuple[int, str]], string: String) -> Expression:
    """By halves, as C cannot nest hundreds of conditions."""
    if len(names) == 1:
        return Text(names[0][1].encode(), string, tag.span)
    low, high = names[: len(names) // 2], names[len(names) // 2 :]
    return _if(_op(tag, "<", high[0][0]), _name_of(tag, low, string), _name_of(tag, high, string))


def payload(value: Expression, form: Choice, variant: Variant) -> Expression:
    """It is a fault if the value holds another variant."""
    member, span = variant.payload, value.span
    assert member

    def checked(value: Expression, result: Expression) -> Expression:
        other = _not(is_variant(value, form, variant))
        return _unless(other, FaultKind.OTHER_VARIANT, Constant(0, _WORD, span), result)

    if not isinstance(c.root(value), Dereference):
        return _once(value, lambda value: checked(value, field(value, member)))
    place = _once(value, lambda value: checked(value, address(field(value, member))))
    return Dereference(place, c.read_from(member.type, c.space_of(value)), span)


def virtual_base(value: Expression, base: forms.VirtualBase) -> Expression:
    """The value must lie in the target, where the rest of its object is."""

    def build(holder: Expression) -> Expression:
        distance = _read_number(_read_number(holder, _WORD, 0), _WORD, base.slot)
        return _op(holder, "+", distance)

    return _read(_let(_op(c.convert(address(value), _WORD), "+", base.holder), build), base.type)


# Go's interfaces


def go_types(checker: Checking, names: forms.TypeNames, span: Span) -> Expression:
    """Where the module's descriptors start. Raises DtlError."""
    if names.address:
        return Constant(names.address, _WORD, span)
    found = checker.world.symbol(names.module, names.symbol)
    if found is None:
        raise DtlError(f"no target has loaded {names.module}, so its address is not known")
    return Late(found.constant, None, _WORD, span)


def type_name(value: Expression, form: Interface, start: Expression, string: String) -> Expression:
    """A name is a byte of flags, a length of seven bits a byte, and the text."""
    names, span = form.names, value.span
    assert names

    def spelt(name: Expression, star: Expression) -> Expression:
        low, high = (_read_number(name, _BYTE, n) for n in (1, 2))
        is_long = c.convert(_op(low, ">", 0x7F), _WORD)
        size = _op(_op(low, "&", 0x7F), "+", _op(_op(high, "<<", 7), "*", is_long))
        first = pointer(_op(_op(name, "+", is_long), "+", star), t.CHAR, 2)
        return Call(_TEXT, (first, _op(size, "-", star)), string, span)

    def named(descriptor: Expression) -> Expression:
        name = _op(start, "+", _read_number(descriptor, t.UINT32, names.name))
        flag = _op(_read_number(descriptor, _BYTE, names.flags), "&", forms.EXTRA_STAR)
        star = _op(flag, "/", forms.EXTRA_STAR)
        foreign = _op(_op(descriptor, "-", start), ">=", names.size)
        found = _let(name, lambda name: _let(star, lambda star: spelt(name, star)))
        return _unless(foreign, FaultKind.UNNAMED_TYPE, descriptor, found)

    def build(word: Expression) -> Expression:
        place = form.descriptor
        descriptor = word if place is None else _read_number(word, _WORD, place)
        return _if(word, _let(descriptor, named), Text(b"<nil>", string, span))

    return _let(number(value, form.word), build)


# Emission. These built-ins are in no registry, so a script cannot call them by name.


def _emit_fault(gen: Emitter, call: Call) -> None:
    bad, shown = call.arguments
    gen.fault(gen.value(bad), call.detail, gen.value(shown))


def _emit_text(gen: Emitter, call: Call) -> str:
    """The bytes need not end in a NUL, and no byte past them may be read. One among them ends the
    string, after which there must be only zeros, so the text is copied a second time."""
    source, _ = call.arguments
    start, count = gen.values(call.arguments)
    is_inside, most = isinstance(source.type, Array), gen.options.strsize
    size = gen.local(f"dtl_bound({count}, {min(source.type.size, most) if is_inside else most})")
    if is_inside:
        own = gen.local(f"dtl_address(f, DTL_AT({start}))", "address")
        return support.read_text(gen, own, size, user=False)
    copy = gen.temporary(support.string_bytes(gen))
    gen.read(copy, size, start, Space.USER)
    own = gen.local(f"dtl_address(f, DTL_AT({copy}))", "address")
    return support.read_text(gen, own, size, user=False)


_FAULT = Builtin(Kind.SUBROUTINE, "void fault_if(any, any)", "Faults if the first.", _emit_fault)
_TEXT = Builtin(Kind.SUBROUTINE, "string counted(any, any)", "That many bytes.", _emit_text)
_COPY = Builtin(Kind.SUBROUTINE, "any copy()", "A struct.", lambda _, call: str(call.detail[0]))
