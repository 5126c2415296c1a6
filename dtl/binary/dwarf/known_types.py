"""The types of C++'s, Go's and Rust's libraries that dtl knows: one record for each.

A record has the names that the type can have, and a function that finds its parts among the
members. No offset is assumed, so a release that moves a member needs no change here, and a
program's own `vector`, which lacks those members, stays a plain struct.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf.anatomy import Anatomy, Mismatch
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.types import INHERITANCE, MEMBER_LOCATION, VARIANT, VARIANT_PART
from dtl.binary.leb128 import uleb
from dtl.lang import forms, types
from dtl.lang.forms import Choice, Form, Handle, Part, Sequence, Short, Test, Variant, Wrapper
from dtl.lang.types import Array, Integer, Language, Member, Pointer, Space, Struct

_DISCRIMINANT, _DISCRIMINANT_VALUE, _GO_KIND, _GO_EMBEDDED = 0x15, 0x16, 0x2900, 0x2903
_GO_SLICE, _GO_STRING = 23, 24  # of reflect.Kind
_DATA_BITS = {0x0B: 8, 0x05: 16, 0x06: 32}  # by form
_GO_TYPES, _GO_TYPES_END = "runtime.types", "runtime.etypes"


class Known(NamedTuple):
    language: Language
    name: str  # a regular expression for its start; libraries' records for one name go in turn
    read: Callable[[Anatomy], Form]  # raises Mismatch


def recognise(anatomy: Anatomy) -> Form | None:
    name = anatomy.entry.name
    for known in KNOWN:
        if known.language is anatomy.struct.language and re.match(known.name, name):
            with suppress(Mismatch):
                return _checked(known.read(anatomy), anatomy.struct)
    return None


def _checked(form: Form, whole: Struct) -> Form:
    """Users of a form divide by an element's size, and read lengths as whole words."""
    if isinstance(form, Sequence):
        is_word = not isinstance(form.length, Part) or form.length == Part(8 * form.length.offset)
        is_count = not isinstance(form.length, int) or 0 <= form.length <= forms.MOST_BYTES
        may_be_empty = whole.language is not Language.CPP and not form.is_text
        if not (is_word and is_count and (form.element.size or may_be_empty)):
            raise Mismatch  # as where clang has only declared the elements' class
    if isinstance(form, Choice) and not all(each.tests for each in form.variants[:-1]):
        raise Mismatch
    return form


# C++: libstdc++


def _gnu_string(a: Anatomy) -> Form:
    local = a.member("_M_local_buf").type
    if not isinstance(local, Array):
        raise Mismatch
    return Sequence(
        local.element,
        a.pointer("_M_dataplus"),
        a.number("_M_string_length"),
        capacity=a.number("_M_allocated_capacity"),
        least_capacity=local.length - 1,
        is_text=True,
    )


def _gnu_vector(a: Anatomy) -> Form:
    """Its inner classes have one name for all elements, so the template says which these are."""
    start, end, last = map(a.pointer, ("_M_start", "_M_finish", "_M_end_of_storage"))
    return Sequence(a.parameter() or a.target("_M_start"), start, end, True, last)


def _gnu_bits(a: Anatomy) -> Form:
    start, end = a.pointer("_M_start", "_M_p"), a.pointer("_M_finish", "_M_p")
    return forms.BitVector(start, end, a.number("_M_finish", "_M_offset"))


# C++: libc++


def _llvm_string(a: Anatomy) -> Form:
    """Before release 15 the flag was a bit of the short length: the lowest, or in the layout that
    starts with the pointer, the highest."""
    start, size = a.pointer("__l", "__data_"), a.number("__s", "__size_")
    if a.has("__s", "__is_long_"):
        flag = a.number("__s", "__is_long_")
    elif start.offset:
        flag, size = Part(size.bit_offset, 1), Part(size.bit_offset + 1, 7)
    else:
        flag, size = Part(size.bit_offset + 7, 1), Part(size.bit_offset, 7)
    characters = a.member("__s", "__data_")
    if not isinstance(characters.type, Array):
        raise Mismatch
    return Sequence(
        characters.type.element,
        start,
        a.number("__l", "__size_"),
        capacity=Part(a.number("__l", "__cap_").bit_offset // 64 * 64),  # with the flag, no less
        is_text=True,
        short=Short(Test(flag, 0), size, characters),
    )


def _llvm_vector(a: Anatomy) -> Form:
    start, end, last = map(a.pointer, ("__begin_", "__end_", "__end_cap_|__cap_"))
    return Sequence(a.parameter() or a.target("__begin_"), start, end, True, last)


def _llvm_bits(a: Anatomy) -> Form:
    return forms.BitVector(a.pointer("__begin_"), a.pointer("__begin_"), a.number("__size_"))


# C++: both


def _view(a: Anatomy) -> Form:
    start, length = "_M_str|__data|__data_", a.number("_M_len|__size|__size_")
    return Sequence(a.target(start), a.pointer(start), length, is_text=True)


def _span(a: Anatomy) -> Form:
    start, size = "_M_ptr|__data|__data_", "_M_extent_value|__size|__size_"
    return Sequence(
        a.target(start), a.pointer(start), a.number(size) if a.has(size) else a.constant()
    )


def _smart_pointer(a: Anatomy) -> Form:
    start = "_M_t|_M_ptr|__ptr_"
    is_array = bool(re.match(r"\w+<[^,]*\[\]", a.entry.name)) or isinstance(a.parameter(), Array)
    return Handle(a.target(start), a.pointer(start), is_array=is_array)


def _optional(a: Anatomy) -> Form:
    flag, value = a.number("_M_engaged|__engaged_"), a.member("_M_value|__val_")
    variants = Variant("nullopt", (Test(flag, 0),), None), Variant("value", (Test(flag, 1),), value)
    return Choice(variants, is_optional=True)


def _heir(a: Anatomy) -> Form:
    bases = []
    for each in a.entry.children():
        if each.tag == INHERITANCE and (slot := _vtable_slot(each.block(MEMBER_LOCATION) or b"")):
            bases.append(forms.VirtualBase(a.within(a.type_of(each)).struct, 0, slot))
    for member in a.struct.members:
        if not member.name and isinstance(inner := types.form_of(member.type), forms.Heir):
            moved = (each._replace(holder=each.holder + member.offset) for each in inner.bases)
            bases += (each for each in moved if all(each.type is not b.type for b in bases))
    if not bases:
        raise Mismatch
    return forms.Heir(tuple(bases))


def _vtable_slot(expression: bytes) -> int:
    """From `dup, deref, N, minus, deref, plus`, as gcc and clang both write it; or else 0."""
    if not (found := re.fullmatch(rb"(?s)\x12\x06(.)(.*)\x1c\x06\x22", expression)):
        return 0
    (operation,), operand = found.groups()
    if 0x30 <= operation < 0x50:  # a small literal
        return 0x30 - operation
    if operation == 0x10:
        return -uleb(operand, 0)[0]
    return -int.from_bytes(operand, "little") if operation in (0x08, 0x0A, 0x0C) else 0


def declared_string(entry: Die, name: str) -> Struct:
    """clang leaves `std::string` to the library's own debug information, and only declares it.

    The inline namespace names the library's ABI, and that fixes the layout.
    """
    members: dict[str, types.Type]
    words = [Part(64 * n) for n in range(3)]
    text = Pointer(types.CHAR, Space.USER)
    if "std::__1::allocator<char>" in entry.name:
        characters = Member("__data_", Array(types.CHAR, 23), 8)
        short = Short(Test(Part(0, 1), 0), Part(1, 7), characters)
        size, members = 24, {"__cap_": types.SIZE, "__size_": types.SIZE, "__data_": text}
        form = Sequence(types.CHAR, words[2], words[1], False, words[0], is_text=True, short=short)
    elif "std::allocator<char>" in entry.name and _namespace(entry) == "__cxx11":
        size, members = 32, {"_M_p": text, "_M_string_length": types.SIZE}
        form = Sequence(types.CHAR, words[0], words[1], False, words[2], 15, is_text=True)
    else:
        return Struct(name, language=Language.CPP)
    laid_out = [Member(part, type, 64 * n) for n, (part, type) in enumerate(members.items())]
    return Struct(name, size, lambda: laid_out, language=Language.CPP, form=lambda: form)


def _namespace(entry: Die) -> str:
    around: dict[int, int] = {}
    for position, depth, _ in entry.unit.walk(frozenset((entry.tag,))):
        if position == entry.position:
            return Die(entry.unit, around[depth - 1]).name if depth else ""
        around[depth] = position
    return ""


# Go


def _go_string(a: Anatomy) -> Form:
    if a.entry.number(_GO_KIND) != _GO_STRING:
        raise Mismatch
    return Sequence(a.target("str"), a.pointer("str"), a.number("len"), is_text=True)


def _go_slice(a: Anatomy) -> Form:
    if a.entry.number(_GO_KIND) != _GO_SLICE:
        raise Mismatch
    return Sequence(a.target("array"), a.pointer("array"), a.number("len"), False, a.number("cap"))


def _go_interface(a: Anatomy) -> Form:
    word, place = "tab|_type", None
    descriptor = a.within(a.target(word))
    if a.has("tab"):
        place = descriptor.pointer("_type|Type").offset
        descriptor = a.within(descriptor.target("_type|Type"))
    flags, name = descriptor.number("tflag|TFlag").offset, descriptor.number("str|Str").offset
    starts, ends = map(a.module.variables.named, (_GO_TYPES, _GO_TYPES_END))
    names = None
    if starts and ends:
        start = starts[0].address
        fixed = 0 if a.module.elf.position_independent else start
        names = forms.TypeNames(
            a.module.name, _GO_TYPES, fixed, ends[0].address - start, flags, name
        )
    return forms.Interface(a.pointer(word), a.pointer("data"), place, names)


def _go_embedding(a: Anatomy) -> Form:
    names = {each.name for each in a.entry.children() if each.number(_GO_EMBEDDED)}
    if not names:
        raise Mismatch
    return forms.Embedding(tuple(each for each in a.struct.members if each.name in names))


# Rust


def _rust_enum(a: Anatomy) -> Form:
    part = next((each for each in a.entry.children() if each.tag == VARIANT_PART), None)
    if part is None:
        raise Mismatch
    tag, variants = part.own(_DISCRIMINANT), []
    for entry in (each for each in part.children() if each.tag == VARIANT):
        whole = next((a.struct.member(each.name) for each in entry.children()), None)
        if whole is None or not isinstance(whole.type, Struct):
            raise Mismatch
        fields, payload = whole.type.members, whole
        if [each.name for each in fields] == ["__0"]:
            payload = fields[0]._replace(bit_offset=whole.bit_offset + fields[0].bit_offset)
        tests = _tests(a, tag, entry) if tag and _DISCRIMINANT_VALUE in entry.attributes else ()
        variants.append(Variant(whole.name, tests, payload if fields else None))
    if not variants:
        raise Mismatch
    variants.sort(key=lambda each: not each.tests)
    names = {(each.name, bool(each.payload)) for each in variants}
    return Choice(tuple(variants), is_optional=names == {("None", False), ("Some", True)})


def _tests(a: Anatomy, tag: Die, variant: Die) -> tuple[Test, ...]:
    """The tag may be a niche: a value that a member of the other variant can never have."""
    type, start = a.type_of(tag), 8 * (tag.number(MEMBER_LOCATION) or 0)
    form, value = variant.attributes[_DISCRIMINANT_VALUE]
    if block := variant.block(_DISCRIMINANT_VALUE):
        value = int.from_bytes(block, "little")
    elif isinstance(type, Integer) and type.signed and form in _DATA_BITS:
        value -= value >> _DATA_BITS[form] - 1 << _DATA_BITS[form]
    bits = min(8 * type.size, 64)
    if type.size not in (1, 2, 4, 8, 16) or not 0 <= start <= 8 * (a.struct.size - type.size):
        raise Mismatch
    words = range(0, 8 * min(type.size, 16), 64)
    return tuple(Test(Part(start + at, bits), value >> at & (1 << bits) - 1) for at in words)


def _rust_slice(a: Anatomy) -> Form:
    return Sequence(a.target("data_ptr"), a.pointer("data_ptr"), a.number("length"))


def _rust_str(a: Anatomy) -> Form:
    return Sequence(types.UCHAR, a.pointer("data_ptr"), a.number("length"), is_text=True)


def _rust_vec(a: Anatomy) -> Form:
    """The pointer has been one to bytes since 1.82, whatever the elements are."""
    element = a.parameter()
    if element is None or not a.member("buf").type.name.startswith("struct RawVec<"):
        raise Mismatch
    capacity = a.number("buf", "cap") if element.size else None
    return Sequence(element, a.pointer("buf", "ptr"), a.number("len"), capacity=capacity)


def _rust_string(a: Anatomy) -> Form:
    if not a.member("buf").type.name.startswith("struct RawVec<u8"):
        raise Mismatch
    start, capacity = a.pointer("buf", "ptr"), a.number("buf", "cap")
    return Sequence(types.UCHAR, start, a.number("len"), capacity=capacity, is_text=True)


def _rust_counted(a: Anatomy) -> Form:
    if a.has("ptr", "vtable"):
        raise Mismatch  # only the vtable knows where a trait object starts
    inner = a.within(a.target("ptr"))
    if not inner.has("strong"):
        raise Mismatch
    if not a.has("ptr", "length"):
        value = inner.member("data|value")
        return Handle(value.type, a.pointer("ptr"), value.offset)
    element, unsized = a.parameter(), re.match(r"\w+<(?:(str)[,>]|\[)", a.entry.name)
    if element is None or unsized is None:
        raise Mismatch
    start, length = a.pointer("ptr"), a.number("ptr", "length")
    return Sequence(element, start, length, skip=inner.struct.size, is_text=bool(unsized[1]))


def _wrapper(*path: str) -> Callable[[Anatomy], Form]:
    def read(a: Anatomy) -> Form:
        member = a.member(*path)
        if member.type.size != a.struct.size:
            raise Mismatch
        return Wrapper(member)

    return read


_RUST_BORROWED = r"(&(mut )?|alloc::boxed::Box<)"
_RUST_TEXT = r"(str|std::path::Path|std::ffi::os_str::OsStr)($|[,>])"

KNOWN = (
    Known(Language.CPP, "basic_string<", _gnu_string),
    Known(Language.CPP, "basic_string<", _llvm_string),
    Known(Language.CPP, "basic_string_view<", _view),
    Known(Language.CPP, "vector<bool,", _gnu_bits),
    Known(Language.CPP, "vector<bool,", _llvm_bits),
    Known(Language.CPP, "vector<(?!bool,)", _gnu_vector),
    Known(Language.CPP, "vector<(?!bool,)", _llvm_vector),
    Known(Language.CPP, "array<", _wrapper("_M_elems|__elems_")),
    Known(Language.CPP, "span<", _span),
    Known(Language.CPP, "(unique|shared)_ptr<", _smart_pointer),
    Known(Language.CPP, "optional<", _optional),
    Known(Language.CPP, "atomic<", _wrapper("_M_i|_M_p|__a_value")),
    Known(Language.CPP, "", _heir),
    Known(Language.GO, "", _go_string),
    Known(Language.GO, "", _go_slice),
    Known(Language.GO, r"runtime\.[ie]face$", _go_interface),
    Known(Language.GO, "", _go_embedding),
    Known(Language.RUST, "", _rust_enum),
    Known(Language.RUST, _RUST_BORROWED + _RUST_TEXT, _rust_str),
    Known(Language.RUST, _RUST_BORROWED + r"\[", _rust_slice),
    Known(Language.RUST, "Vec<", _rust_vec),
    Known(Language.RUST, "(String|PathBuf|OsString)$", _rust_string),
    Known(Language.RUST, "(Arc|Rc)<", _rust_counted),
    Known(Language.RUST, r"NonZero(<|[IU]\w+$)", _wrapper("__0")),
)
