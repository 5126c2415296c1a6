"""A target's types, from its DWARF, as D's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from dtl.binary.dwarf import codes
from dtl.binary.dwarf.entries import Die
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.module import Module
from dtl.lang import types
from dtl.lang.types import Array, Floating, Integer, Language, Member, Pointer, Space, Struct, Type

if TYPE_CHECKING:
    from dtl.lang.forms import Form

TYPE = 0x49
VARIANT_PART, VARIANT = 0x33, 0x19
_ARRAY, _ENUM, _MEMBER, _SUBROUTINE, _TYPEDEF = 0x01, 0x04, 0x0D, 0x15, 0x16
INHERITANCE, _SUBRANGE, _BASE, _ENUMERATOR = 0x1C, 0x21, 0x24, 0x28
_REFERENCES = (0x10, 0x42)
_POINTERS = frozenset((0x0F, 0x3B, *_REFERENCES))  # the second is nullptr_t
_QUALIFIERS = frozenset((0x26, 0x35, 0x37, 0x47))  # const, volatile, restrict, _Atomic
_KEYWORDS = {codes.STRUCTURE: "struct", codes.CLASS: "struct", codes.UNION: "union"}
_BYTE_SIZE, _BIT_OFFSET, _BIT_SIZE, _UPPER_BOUND = 0x0B, 0x0C, 0x0D, 0x2F
_ARTIFICIAL, _COUNT, MEMBER_LOCATION = 0x34, 0x37, 0x38
_ENCODING, _VIRTUALITY, _DATA_BIT_OFFSET, _DEFAULTED = 0x3E, 0x4C, 0x6B, 0x8B
_BOOLEAN, _COMPLEX, _FLOAT, _SIGNED, _UNSIGNED = 2, 3, 4, (5, 6), 7
_BY_REFERENCE, _DEFAULTED_IN_CLASS = 4, 1
_LANGUAGES = {
    **dict.fromkeys((0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x3A), Language.CPP),  # by its standards
    0x16: Language.GO,
    0x1C: Language.RUST,
}
_GO_INTERFACES = ("runtime.iface", "runtime.eface")  # every interface type is a typedef of one
_DEEPEST = 64
_LARGEST = 1 << 32
# gcc's spellings of the types that D spells otherwise.
_C_NAMES = {
    f"{width} {sign}int": f"{sign}{width}"
    for width in ("short", "long", "long long")
    for sign in ("", "unsigned ")
}


class TypeReader:
    """Raises one of files.MALFORMED on damage, but for that in members, which it warns of."""

    def __init__(self, module: Module, definition: Callable[[Die], Die | None]) -> None:
        """`definition` finds a struct that a unit only declares."""
        self._module, self._definition = module, definition
        self._structs: dict[object, Struct] = {}
        self._seen: dict[tuple[tuple[int, int], str], Struct] = {}
        self._loading: set[Struct] = set()

    def of(self, entry: Die, language: Language = Language.C) -> Type:
        """The type of a variable, a parameter or a member, or what a function returns.

        `language` is for the units that dwz makes of what others share, which name none.
        """
        return self._convert(entry.reference(TYPE), _language(entry, language), 0)

    def _convert(self, entry: Die | None, language: Language, depth: int, alias: str = "") -> Type:
        if entry is None:
            return types.VOID
        if depth > _DEEPEST:
            raise CorruptFile("a type is defined by itself")
        tag, size = entry.tag, max(entry.number(_BYTE_SIZE) or 0, 0)
        if tag in _KEYWORDS:
            if (entry.key, alias) not in self._seen:
                self._seen[entry.key, alias] = self._struct(entry, language, alias)
            return self._seen[entry.key, alias]
        if tag == _BASE:
            return _base_type(entry, size, language, alias)
        if tag == _SUBROUTINE and language is Language.GO:  # a word that points to a closure
            return Pointer(types.FUNCTION, Space.USER, alias=alias or entry.name)
        if tag == _SUBROUTINE:
            return types.FUNCTION
        if tag in _QUALIFIERS or tag == _TYPEDEF:
            alias = alias or (entry.name if tag == _TYPEDEF else "")
            return self._convert(entry.reference(TYPE), language, depth + 1, alias)
        inner = self._convert(entry.reference(TYPE), language, depth + 1)
        if tag in _POINTERS:
            return _pointer(entry, inner, language, alias)
        if tag == _ARRAY:
            return _array(entry, inner, language)
        if tag == _ENUM:
            return _enum(entry, size, inner, alias)
        return _bytes(size or 8)

    def _struct(self, entry: Die, language: Language, alias: str) -> Struct:
        """C's units repeat a header's types, and those that agree are made one object.

        Elsewhere they need not agree: every vector has a `_Vector_impl`, every Option a `Some`.
        """
        if codes.DECLARATION in entry.attributes:
            entry = self._definition(entry) or entry
        keyword, own = _KEYWORDS[entry.tag], entry.name
        if language is Language.C and (entry.tag == codes.CLASS or "<" in own):
            language = _language(entry, Language.CPP)
        if language is Language.GO and own in _GO_INTERFACES:
            own = alias or own
        name = f"{keyword} {own}" if own else alias or f"{keyword} (anonymous)"
        size = min(max(entry.number(_BYTE_SIZE) or 0, 0), _LARGEST)
        key: object = (entry.key, name)
        if language is Language.C and (own or alias):
            places = ((each.name, each.number(MEMBER_LOCATION)) for each in _data_members(entry))
            key = (name, size, tuple(places))
        if key not in self._structs:
            self._structs[key] = self._new_struct(entry, name, size, language)
        return self._structs[key]

    def _new_struct(self, entry: Die, name: str, size: int, language: Language) -> Struct:
        def members() -> list[Member]:
            return self._module.attempt("DWARF", lambda: self._members(entry, made), [])

        def form() -> Form | None:
            from dtl.binary.dwarf.anatomy import Anatomy
            from dtl.binary.dwarf.known_types import recognise

            anatomy = Anatomy(made, entry, lambda each: self.of(each, language), self._module)
            return self._module.attempt("DWARF", lambda: recognise(anatomy), None)

        if codes.DECLARATION in entry.attributes:
            if language is not Language.CPP or not entry.name.startswith("basic_string<char,"):
                return Struct(name, size, union=entry.tag == codes.UNION, language=language)
            from dtl.binary.dwarf.known_types import declared_string

            return declared_string(entry, name)
        made = Struct(
            name,
            size,
            members,
            union=entry.tag == codes.UNION,
            language=language,
            form=None if language is Language.C else form,
        )
        return made

    def _members(self, entry: Die, owner: Struct) -> list[Member]:
        if len(self._loading) > _DEEPEST:
            raise CorruptFile("structs are nested implausibly deep")
        self._loading.add(owner)
        try:
            found = (self._member(each, owner) for each in _data_members(entry))
            return [each for each in found if each and self._fits(each, owner)]
        finally:
            self._loading.discard(owner)

    def _fits(self, member: Member, owner: Struct) -> bool:
        """Only in a damaged file can a struct hold itself, or more than its size."""
        inner = member.type
        while isinstance(inner, Array):
            inner = inner.element
        if isinstance(inner, Struct) and (
            inner in self._loading or not (inner.members or member.name)
        ):
            return False
        end = member.bit_offset + (member.bits or 8 * member.type.size)
        return min(member.bit_offset, member.bits) >= 0 and end <= 8 * owner.size

    def _member(self, entry: Die, owner: Struct) -> Member | None:
        kind, bits = self.of(entry, owner.language), entry.number(_BIT_SIZE) or 0
        offset = entry.number(MEMBER_LOCATION) or 0
        if expression := entry.block(MEMBER_LOCATION):
            if expression[0] != 0x23:  # not a constant, as for a virtual base
                return None
            offset = uleb(expression, 1)[0]
        start = entry.number(_DATA_BIT_OFFSET) or 8 * offset
        if (from_top := entry.number(_BIT_OFFSET)) is not None:
            from_top = types.wrap(from_top, types.LONG)
            start += 8 * (entry.number(_BYTE_SIZE) or kind.size) - from_top - bits
        name = "" if entry.tag == INHERITANCE else entry.name
        declarer = owner.name.removeprefix("struct ") if owner.language is Language.CPP else ""
        return Member(name, kind, start, bits, declarer)


def _language(entry: Die, otherwise: Language) -> Language:
    number = entry.unit.number(codes.LANGUAGE)
    return _LANGUAGES.get(number, Language.C) if number else otherwise


def _data_members(entry: Die) -> Iterator[Die]:
    """A Rust enum is as a union of its tag, which has no name, and its variants."""
    for each in entry.children():
        if each.tag in (_MEMBER, INHERITANCE) and codes.DECLARATION not in each.attributes:
            yield each
        elif each.tag == VARIANT_PART:
            for part in each.children():
                inner = part.children() if part.tag == VARIANT else (part,)
                yield from (member for member in inner if member.tag == _MEMBER)


def _pointer(entry: Die, target: Type, language: Language, alias: str) -> Pointer:
    if language not in (Language.GO, Language.RUST):
        return Pointer(target, Space.USER, language, is_reference=entry.tag in _REFERENCES)
    name = alias or entry.name
    is_reference = language is Language.RUST and name.startswith(("&", "alloc::boxed::Box<"))
    if language is Language.GO and not entry.name.startswith("*"):
        return Pointer(target, Space.USER, alias=name)
    # Go describes a map and a channel as pointers to structs that it makes up, as `hash<K,V>`.
    is_made_up = language is Language.GO and "<" in entry.name.partition("[")[0]
    return Pointer(target, Space.USER, Language.C if is_made_up else language, name, is_reference)


def _bytes(size: int) -> Type:
    """For a value that D has no type for."""
    if size in (1, 2, 4, 8):
        return Integer(f"uint{8 * size}_t", size, False)
    return Array(Integer("uint8_t", 1, False), min(size, _LARGEST))


def _base_type(entry: Die, size: int, language: Language, alias: str) -> Type:
    encoding, name = entry.number(_ENCODING), alias or _C_NAMES.get(entry.name, entry.name)
    if language is Language.RUST and not size:  # the unit, and the type of what never returns
        return Struct(f"struct {name}", 0, tuple, language=language)
    if language is not Language.C and size == 16 and encoding in (*_SIGNED, _UNSIGNED):
        return _wide_integer(name, encoding in _SIGNED, language)
    if encoding == _FLOAT and size in (2, 4, 8, 16):
        return Floating(name, size)
    if encoding == _COMPLEX and size in (8, 16, 32):
        return Array(Floating(name, size // 2), 2)
    if encoding == _BOOLEAN and size == 1:
        return types.BOOL
    return Integer(name, size, encoding in _SIGNED) if size in (1, 2, 4, 8) else _bytes(size)


def _wide_integer(name: str, signed: bool, language: Language) -> Struct:
    from dtl.lang.forms import Wide

    halves = (
        Member("low", types.UINT64, 0),
        Member("high", types.INT64 if signed else types.UINT64, 64),
    )
    return Struct(name, 16, lambda: halves, language=language, form=lambda: Wide(signed))


def _array(entry: Die, element: Type, language: Language) -> Type:
    for bound in reversed([each for each in entry.children() if each.tag == _SUBRANGE][:_DEEPEST]):
        count, upper = bound.number(_COUNT), bound.number(_UPPER_BOUND)
        varies = bound.own(_COUNT) or bound.own(_UPPER_BOUND)
        length = 0 if varies else count or (0 if upper is None else upper + 1)
        fits = 0 <= length * max(element.size, 1) < _LARGEST
        element = Array(element, length if fits else 0, language)
    return element


def _enum(entry: Die, size: int, underlying: Type, alias: str) -> Type:
    values = [
        (e.name, e.number(codes.CONST_VALUE) or 0) for e in entry.children() if e.tag == _ENUMERATOR
    ]
    signed = underlying.signed if isinstance(underlying, Integer) else any(v < 0 for _, v in values)
    name = f"enum {entry.name}" if entry.name else alias or "enum (anonymous)"
    plain = Integer(name, size if size in (1, 2, 4, 8) else 4, signed)
    return plain._replace(enumerators=tuple((n, types.wrap(v, plain)) for n, v in values))


def _bare(entry: Die | None) -> Die | None:
    for _ in range(_DEEPEST):
        if entry is None or entry.tag not in (_TYPEDEF, _ARRAY, *_QUALIFIERS):
            break
        entry = entry.reference(TYPE)
    return entry


def is_passed_by_reference(holder: Die) -> bool:
    """Whether a parameter or result is of a C++ class that cannot be copied as bytes."""
    pending, seen = [holder], set()
    while pending:
        entry = _bare(pending.pop().reference(TYPE))
        if entry is None or entry.tag not in _KEYWORDS or entry.key in seen:
            continue
        seen.add(entry.key)
        if codes.DECLARATION in entry.attributes and entry.name.startswith("basic_string<"):
            return True  # clang leaves its definition to the library's debug information
        if convention := entry.number(
            codes.CONVENTION
        ):  # clang says; with gcc it has to be inferred
            return convention == _BY_REFERENCE
        if any(_has_copy_semantics(entry, each) for each in entry.children()):
            return True
        pending += _data_members(entry)
    return False


def _has_copy_semantics(owner: Die, member: Die) -> bool:
    if member.number(_VIRTUALITY):
        return True
    if member.tag != codes.SUBPROGRAM or member.number(_DEFAULTED) == _DEFAULTED_IN_CLASS:
        return False
    if member.name.startswith("~"):
        return True
    if member.name != owner.name.partition("<")[0]:
        return False
    taken = [e for e in member.children() if e.tag == codes.PARAMETER and not e.number(_ARTIFICIAL)]
    reference = _bare(taken[0].reference(TYPE)) if len(taken) == 1 else None
    source = (
        _bare(reference.reference(TYPE)) if reference and reference.tag in _REFERENCES else None
    )
    return source is not None and source.key == owner.key
