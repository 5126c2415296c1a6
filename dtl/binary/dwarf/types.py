"""A target's types, from its DWARF, as D's."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dtl.binary.dwarf import codes
from dtl.binary.dwarf.entries import Die
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.module import Module
from dtl.lang import types
from dtl.lang.types import Array, Floating, Integer, Member, Pointer, Space, Struct, Type

TYPE = 0x49
_ARRAY, _ENUM, _MEMBER, _SUBROUTINE, _TYPEDEF = 0x01, 0x04, 0x0D, 0x15, 0x16
_INHERITANCE, _SUBRANGE, _BASE, _ENUMERATOR = 0x1C, 0x21, 0x24, 0x28
_POINTERS = frozenset((0x0F, 0x10, 0x42, 0x3B))  # with both references, and nullptr_t
_QUALIFIERS = frozenset((0x26, 0x35, 0x37, 0x47))  # const, volatile, restrict, _Atomic
_KEYWORDS = {codes.STRUCTURE: "struct", codes.CLASS: "struct", codes.UNION: "union"}
_BYTE_SIZE, _BIT_OFFSET, _BIT_SIZE, _UPPER_BOUND = 0x0B, 0x0C, 0x0D, 0x2F
_ARTIFICIAL, _COUNT, _MEMBER_LOCATION = 0x34, 0x37, 0x38
_ENCODING, _VIRTUALITY, _DATA_BIT_OFFSET, _DEFAULTED = 0x3E, 0x4C, 0x6B, 0x8B
_BOOLEAN, _COMPLEX, _FLOAT, _SIGNED = 2, 3, 4, (5, 6)
_BY_REFERENCE, _DEFAULTED_IN_CLASS = 4, 1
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

    def of(self, entry: Die) -> Type:
        """The type of a variable, a parameter or a member, or what a function returns."""
        return self._convert(entry.reference(TYPE), 0)

    def _convert(self, entry: Die | None, depth: int, alias: str = "") -> Type:
        if entry is None:
            return types.VOID
        if depth > _DEEPEST:
            raise CorruptFile("a type is defined by itself")
        tag, size = entry.tag, entry.number(_BYTE_SIZE) or 0
        if tag in _KEYWORDS:
            if (entry.key, alias) not in self._seen:
                self._seen[entry.key, alias] = self._struct(entry, alias)
            return self._seen[entry.key, alias]
        if tag == _BASE:
            return _base_type(entry, size, alias)
        if tag == _SUBROUTINE:
            return types.FUNCTION
        if tag in _QUALIFIERS or tag == _TYPEDEF:
            alias = alias or (entry.name if tag == _TYPEDEF else "")
            return self._convert(entry.reference(TYPE), depth + 1, alias)
        inner = self._convert(entry.reference(TYPE), depth + 1)
        if tag in _POINTERS:
            return Pointer(inner, Space.USER)
        if tag == _ARRAY:
            return _array(entry, inner)
        if tag == _ENUM:
            return _enum(entry, size, inner, alias)
        return _bytes(size or 8)

    def _struct(self, entry: Die, alias: str) -> Struct:
        """Units repeat a header's types, and those that agree are made one object."""
        if codes.DECLARATION in entry.attributes:
            entry = self._definition(entry) or entry
        keyword = _KEYWORDS[entry.tag]
        name = f"{keyword} {entry.name}" if entry.name else alias or f"{keyword} (anonymous)"
        size = min(entry.number(_BYTE_SIZE) or 0, _LARGEST)
        fields = tuple((each.name, each.number(_MEMBER_LOCATION)) for each in _data_members(entry))
        key = (name, size, fields) if entry.name or alias else entry.key
        if key not in self._structs:

            def members() -> list[Member]:
                return self._module.attempt("DWARF", lambda: self._members(entry, made), [])

            load = None if codes.DECLARATION in entry.attributes else members
            made = self._structs[key] = Struct(name, size, load, union=keyword == "union")
        return self._structs[key]

    def _members(self, entry: Die, owner: Struct) -> list[Member]:
        if len(self._loading) > _DEEPEST:
            raise CorruptFile("structs are nested implausibly deep")
        self._loading.add(owner)
        try:
            found = (self._member(each) for each in _data_members(entry))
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
        return member.bit_offset >= 0 and end <= 8 * owner.size

    def _member(self, entry: Die) -> Member | None:
        kind, bits = self.of(entry), entry.number(_BIT_SIZE) or 0
        offset = entry.number(_MEMBER_LOCATION) or 0
        if expression := entry.block(_MEMBER_LOCATION):
            if expression[0] != 0x23:  # not a constant, as for a virtual base
                return None
            offset = uleb(expression, 1)[0]
        start = entry.number(_DATA_BIT_OFFSET) or 8 * offset
        if (from_top := entry.number(_BIT_OFFSET)) is not None:
            from_top = types.wrap(from_top, types.LONG)
            start += 8 * (entry.number(_BYTE_SIZE) or kind.size) - from_top - bits
        return Member("" if entry.tag == _INHERITANCE else entry.name, kind, start, bits)


def _data_members(entry: Die) -> Iterator[Die]:
    for each in entry.children():
        if each.tag in (_MEMBER, _INHERITANCE) and codes.DECLARATION not in each.attributes:
            yield each


def _bytes(size: int) -> Type:
    """For a value that D has no type for."""
    if size in (1, 2, 4, 8):
        return Integer(f"uint{8 * size}_t", size, False)
    return Array(Integer("uint8_t", 1, False), min(size, _LARGEST))


def _base_type(entry: Die, size: int, alias: str) -> Type:
    encoding, name = entry.number(_ENCODING), alias or _C_NAMES.get(entry.name, entry.name)
    if encoding == _FLOAT and size in (2, 4, 8, 16):
        return Floating(name, size)
    if encoding == _COMPLEX and size in (8, 16, 32):
        return Array(Floating(name, size // 2), 2)
    if encoding == _BOOLEAN and size == 1:
        return types.BOOL
    return Integer(name, size, encoding in _SIGNED) if size in (1, 2, 4, 8) else _bytes(size)


def _array(entry: Die, element: Type) -> Type:
    for bound in reversed([each for each in entry.children() if each.tag == _SUBRANGE][:_DEEPEST]):
        count, upper = bound.number(_COUNT), bound.number(_UPPER_BOUND)
        varies = bound.own(_COUNT) or bound.own(_UPPER_BOUND)
        length = 0 if varies else count or (0 if upper is None else upper + 1)
        element = Array(element, length if 0 <= length * max(element.size, 1) < _LARGEST else 0)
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
        _bare(reference.reference(TYPE)) if reference and reference.tag in (0x10, 0x42) else None
    )
    return source is not None and source.key == owner.key
