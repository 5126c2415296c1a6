"""D's types. Scripts, the kernel's BTF and a target's DWARF all describe theirs with these.

Every type has `name` (as a message shows it) and `size` (in bytes). A typedef is the type that
it stands for under another name. Qualifiers such as `const` are not kept.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from dtl.base.tuples import NamedTuple

if TYPE_CHECKING:
    from dtl.lang.forms import Form

_MOST_REPEATS = 4096  # members of an anonymous type that a struct holds for the second time


class Space(Enum):
    """Whose memory a pointer points into."""

    KERNEL = "kernel"  # D's default
    USER = "user"  # the traced process; a pointer that is read from there is USER too
    OWN = "own"  # what alloca and copyin hand out


class Language(Enum):
    """Whose rules and spelling a type has."""

    C = "C"  # and D's, and the kernel's
    CPP = "C++"
    GO = "Go"
    RUST = "Rust"


class Void(NamedTuple):
    name: str = "void"
    size: int = 0


class Integer(NamedTuple):
    """An integer, a character or an enum."""

    name: str
    size: int
    signed: bool
    enumerators: tuple[tuple[str, int], ...] = ()


class Floating(NamedTuple):
    """D can lay these out and print them, but does no arithmetic on them."""

    name: str
    size: int


class String(NamedTuple):
    """`size` is the strsize option: at most `size` bytes of text, which a NUL follows."""

    size: int
    name: str = "string"


class Opaque(NamedTuple):
    """A word that only dtl can make sense of: the id of a stack, or a located address."""

    name: str
    size: int = 8


class Function(NamedTuple):
    """Only ever the target of a pointer."""

    name: str = "function"
    size: int = 0


class Pointer(NamedTuple):
    target: Type
    space: Space = Space.KERNEL
    language: Language = Language.C
    alias: str = ""  # as Go or Rust spells it
    is_reference: bool = False  # its language lets it stand for its target

    @property
    def name(self) -> str:
        return self.target.name + ("*" if isinstance(self.target, Pointer) else " *")

    @property
    def size(self) -> int:
        return 8


class Array(NamedTuple):
    element: Type
    length: int  # 0 for a flexible array
    language: Language = Language.C

    @property
    def name(self) -> str:
        base, bracket, rest = self.element.name.partition(" [")
        return f"{base} [{self.length}]" + ("[" + rest if bracket else "")

    @property
    def size(self) -> int:
        return self.element.size * self.length


class Member(NamedTuple):
    name: str  # "" for an anonymous struct or union, whose members count as the parent's
    type: Type
    bit_offset: int  # from the start of the struct, counted from the least significant bit
    bits: int = 0  # the width of a bit-field; 0 for any other member
    owner: str = ""  # the C++ class that declares it

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


class Struct:
    """A struct or a union. Members are worked out when first asked for, so types can be cyclic.

    Two are the same type if they are one object; make one object for each definition.

    A union of two members of one type, forty times over, is eight bytes with 2**40 paths through
    them. So whatever follows members must visit each Struct once, or set itself a limit.
    """

    def __init__(
        self,
        name: str,
        size: int = 0,
        members: Callable[[], Sequence[Member]] | None = None,
        *,
        union: bool = False,
        language: Language = Language.C,
        form: Callable[[], Form | None] | None = None,
    ) -> None:
        """`name` is as in "struct stat". Without `members`, it is only a forward declaration."""
        self.name = name
        self.size = size
        self.union = union
        self.language = language
        self._load, self._recognise = members, form
        self._members: tuple[Member, ...] | None = None
        self._fields: tuple[Member, ...] | None = None
        self._alignment = 0

    def __repr__(self) -> str:
        return f"Struct({self.name!r})"

    @property
    def complete(self) -> bool:
        return self._load is not None

    @property
    def members(self) -> tuple[Member, ...]:
        if self._members is None:
            self._members = tuple(self._load()) if self._load else ()
        return self._members

    @cached_property
    def form(self) -> Form | None:
        """What it stands for in its language, if that is more than its members."""
        return self._recognise() if self._recognise else None

    def define(self, size: int, members: Sequence[Member] | None) -> None:
        """Completes a forward declaration; None makes it one again."""
        self.size, self._members, self._fields, self._alignment = size, None, None, 0
        self._load = None if members is None else lambda: members

    @property
    def alignment(self) -> int:
        if not self._alignment:
            self._alignment = max((alignment(member.type) for member in self.members), default=1)
        return self._alignment

    def fields(self) -> Sequence[Member]:
        """The named members, with those of anonymous members and base classes in their place."""
        if self._fields is None:
            self._fields = tuple(self._flatten())
        return self._fields

    def _flatten(self) -> Iterator[Member]:
        """A repeated base class brings no new name, so the limit on repeats hides none."""
        pending, seen, repeats = list(reversed(self.members)), {self}, 0
        while pending:
            member = pending.pop()
            if member.name:
                yield member
            elif isinstance(inner := member.type, Struct):
                repeats += len(inner.members) if inner in seen else 0
                if inner not in seen or repeats <= _MOST_REPEATS:
                    seen.add(inner)
                    pending += (
                        each._replace(bit_offset=member.bit_offset + each.bit_offset)
                        for each in reversed(inner.members)
                    )

    def member(self, name: str) -> Member | None:
        """A class's own members follow those of its bases, and hide them."""
        fields = reversed(self.fields()) if self.language is Language.CPP else self.fields()
        return next((member for member in fields if member.name == name), None)


Type = Void | Integer | Floating | String | Opaque | Function | Pointer | Array | Struct

VOID = Void()
FUNCTION = Function()
BOOL = Integer("_Bool", 1, False)
CHAR = Integer("char", 1, True)
UCHAR = Integer("unsigned char", 1, False)
SHORT = Integer("short", 2, True)
USHORT = Integer("unsigned short", 2, False)
INT = Integer("int", 4, True)
UINT = Integer("unsigned int", 4, False)
LONG = Integer("long", 8, True)
ULONG = Integer("unsigned long", 8, False)
LLONG = Integer("long long", 8, True)
ULLONG = Integer("unsigned long long", 8, False)
INT64 = Integer("int64_t", 8, True)
UINT16 = Integer("uint16_t", 2, False)
UINT32 = Integer("uint32_t", 4, False)
UINT64 = Integer("uint64_t", 8, False)
SIZE = Integer("size_t", 8, False)
UINTPTR = Integer("uintptr_t", 8, False)
PID = Integer("pid_t", 4, True)

USER_STACK = Opaque("ustack")
KERNEL_STACK = Opaque("stack")
USER_SYMBOL = Opaque("usym")  # ufunc and usym
USER_MODULE = Opaque("umod")
USER_ADDRESS = Opaque("uaddr")
KERNEL_SYMBOL = Opaque("sym")  # func and sym
KERNEL_MODULE = Opaque("mod")
OPAQUE_TYPES = (
    USER_STACK,
    KERNEL_STACK,
    USER_SYMBOL,
    USER_MODULE,
    USER_ADDRESS,
    KERNEL_SYMBOL,
    KERNEL_MODULE,
)
AGGREGATION = Void("aggregation")  # of `@name` itself, which only some actions take

TYPEDEFS: dict[str, Type] = {
    **{
        name: like._replace(name=name)
        for like, names in (
            (CHAR, "int8_t"),
            (UCHAR, "uint8_t uchar_t"),
            (SHORT, "int16_t"),
            (USHORT, "uint16_t ushort_t"),
            (INT, "int32_t pid_t id_t processorid_t"),
            (UINT, "uint32_t uint_t uid_t gid_t dev_t ipaddr_t"),
            (LONG, "int64_t intptr_t ssize_t ptrdiff_t off_t time_t hrtime_t longlong_t"),
            (ULONG, "uint64_t uintptr_t size_t ulong_t u_longlong_t"),
        )
        for name in names.split()
    },
    "_Bool": BOOL,
    "caddr_t": Pointer(CHAR),
    "dt_stack_t": USER_STACK,
}
"""The type names that need no declaration."""

WIDE_CHARACTERS: dict[str, Type] = {
    "wchar_t": Integer("wchar_t", 4, signed=os.uname().machine == "x86_64"),
    "wint_t": Integer("wint_t", 4, False),
    "char16_t": Integer("char16_t", 2, False),
    "char32_t": Integer("char32_t", 4, False),
}
"""As the C library has them. They hide the kernel's types, where wchar_t has 16 bits."""


def form_of(type: Type) -> Form | None:
    return type.form if isinstance(type, Struct) else None


def language_of(type: Type) -> Language:
    return type.language if isinstance(type, Struct | Pointer | Array) else Language.C


@lru_cache(maxsize=256)
def is_foreign(whole: Type) -> bool:
    """Whether any part of it has a form, or is of another language than C."""
    pending, seen = [whole], {whole}
    while pending:
        type = pending.pop()
        is_aliased = isinstance(type, Pointer) and type.alias
        if language_of(type) is not Language.C or form_of(type) or is_aliased:
            return True
        inner = {type.element} if isinstance(type, Array) else set()
        inner |= {each.type for each in type.members} if isinstance(type, Struct) else set()
        pending += inner - seen
        seen |= inner
    return False


def is_scalar(type: Type) -> bool:
    return isinstance(type, Integer | Pointer)


def is_char(type: Type) -> bool:
    return isinstance(type, Integer) and type.size == 1 and type.name != BOOL.name


def is_text(type: Type) -> bool:
    """Whether D takes a value of this type wherever it takes a string."""
    if isinstance(type, Pointer):
        return is_char(type.target)
    if isinstance(type, Array):
        return is_char(type.element)
    return isinstance(type, String)


def alignment(type: Type) -> int:
    if isinstance(type, Array):
        return alignment(type.element)
    if isinstance(type, Struct):
        return type.alignment
    return 1 if isinstance(type, String) else max(type.size, 1)


def slot_size(type: Type) -> int:
    """Bytes that a value takes in a key or a record: whole words, with room for a string's NUL."""
    return (type.size + isinstance(type, String) + 7) // 8 * 8


def wrap(value: int, type: Type) -> int:
    """`value` converted to an integer or pointer type, as C converts it."""
    bits = 8 * type.size
    value &= (1 << bits) - 1
    negative = isinstance(type, Integer) and type.signed and value >> (bits - 1)
    return value - (1 << bits) if negative else value
