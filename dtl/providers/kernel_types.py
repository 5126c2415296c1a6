"""The kernel's types and symbols, as D sees them. Each type is built when it is first reached."""

from __future__ import annotations

from functools import cache, partial
from itertools import chain

from dtl.abi.c_types import CType
from dtl.abi.headers import header
from dtl.base.errors import DtlError
from dtl.binary import btf
from dtl.binary.btf import Btf, BtfType, Kind
from dtl.lang import types
from dtl.lang.types import Array, Floating, Integer, Member, Pointer, Struct, Type

_TAGS = {"struct": (Kind.STRUCT,), "union": (Kind.UNION,), "enum": (Kind.ENUM, Kind.ENUM64)}
_SIGNED = 1 << 24  # BTF_INT_SIGNED, where an integer type's word has it

# BTF has the compiler's spelling of these, as in "long unsigned int".
_INTEGERS = {
    (integer.size, integer.signed): integer
    for integer in (
        *(types.CHAR, types.UCHAR, types.SHORT, types.USHORT),
        *(types.INT, types.UINT, types.LONG, types.ULONG),
    )
}
_BASIC: dict[str, Type] = {
    "void": types.VOID,
    **{integer.name: integer for integer in _INTEGERS.values()},
    **types.TYPEDEFS,
}

# What providers keep in the kernel for their translators, each with the header that defines it.
_OWN = {"struct dtl_io_request": "io_request.h", "struct dtl_packet": "packet.h"}


def kernel_type(name: str) -> Type | None:
    """By a name such as "struct task_struct", "enum pid_type" or "gfp_t"."""
    if name in _OWN:
        return _own_struct(name)
    tag, _, word = name.rpartition(" ")
    # Any unknown word of a script is tried as a typedef, so only a tag is sought in the modules.
    modules = (each for each in btf.module_names() if tag and btf.module_mentions(each, word))
    sources = chain([btf.kernel()], map(btf.of_module, modules))
    return next(filter(None, (_find(source, name) for source in sources)), None)


def _find(source: Btf, name: str) -> Type | None:
    tag, _, word = name.rpartition(" ")
    number = source.find(word, *_TAGS.get(tag, (Kind.TYPEDEF,)))
    return convert(source, number) if number and (not tag or tag in _TAGS) else None


@cache
def _own_struct(name: str) -> Type:
    return _own_type(header(_OWN[name]).struct(name.removeprefix("struct ")), name)


def _own_type(layout: CType, name: str = "struct {...}") -> Type:
    """It is made of integers, arrays and structs."""
    if layout.length:
        element = layout._replace(size=layout.size // layout.length, length=0)
        return Array(_own_type(element), layout.length)
    if not layout.members:
        return _INTEGERS[layout.size, layout.code.islower()]
    members = [
        Member(member, _own_type(each), 8 * offset, 0)
        for member, (offset, each) in layout.members.items()
    ]
    return Struct(name, layout.size, lambda: members)


def parse_type(text: str) -> Type:
    """A kernel type or one of D's own, with any number of `*` after it."""
    if text.endswith("*"):
        return Pointer(parse_type(text[:-1].rstrip()))
    found = _BASIC.get(text) or kernel_type(text)
    if found is None:
        raise DtlError(f"this kernel has no {text}")
    return found


def kernel_variable(name: str) -> tuple[Type | None, int] | None:
    """The type, if BTF has it, and the address of a variable or a function of the kernel."""
    from dtl.binary.kallsyms import kernel_symbols

    address = kernel_symbols().address_of(name)
    if address is None:
        return None
    number = btf.kernel().find(name, Kind.VARIABLE, Kind.FUNCTION)
    return convert(btf.kernel(), number) if number else None, address


@cache
def convert(source: Btf, number: int) -> Type:
    """A type of the kernel's is one object, whichever module's BTF it is reached from."""
    if source.base and number <= source.inherited:
        return convert(source.base, number)
    entry = source.entry(number)
    match entry.kind:
        case Kind.VOID:
            return types.VOID
        case Kind.INT:
            return _integer(entry)
        case Kind.FLOAT:
            return Floating(entry.name, entry.value)
        case Kind.POINTER:
            return _pointer(source, entry.value)
        case Kind.ARRAY:
            return Array(convert(source, entry.words[0]), entry.words[2])
        case Kind.STRUCT | Kind.UNION:
            union = entry.kind is Kind.UNION
            return Struct(
                _tagged(entry, union), entry.value, partial(_members, source, number), union=union
            )
        case Kind.FORWARD:
            name = _tagged(entry, entry.flag)
            return (
                _find(source, name) or _find(btf.kernel(), name) or Struct(name, union=entry.flag)
            )
        case Kind.ENUM | Kind.ENUM64:
            enumerators = tuple(source.enumerators(number).items())
            return Integer(f"enum {entry.name}".rstrip(), entry.value, entry.flag, enumerators)
        case Kind.FUNCTION | Kind.PROTOTYPE:
            return types.FUNCTION
        case _:
            inner = convert(source, entry.value)
            if entry.kind is Kind.TYPEDEF and isinstance(inner, Integer):
                return inner._replace(name=entry.name)
            return inner


def _tagged(entry: BtfType, union: bool) -> str:
    return f"{'union' if union else 'struct'} {entry.name or '{...}'}"


def _integer(entry: BtfType) -> Type:
    if entry.name in ("char", "_Bool"):  # the kernel's char is unsigned, and D's is not
        return types.CHAR if entry.name == "char" else types.BOOL
    known = _INTEGERS.get((entry.value, bool(entry.words[0] & _SIGNED)))
    return known or Array(types.ULONG, entry.value // 8)


def _pointer(source: Btf, target: int) -> Pointer:
    entry = source.entry(target)
    to_user = entry.kind is Kind.TYPE_TAG and entry.name == "user"
    return Pointer(convert(source, target), types.Space.USER if to_user else types.Space.KERNEL)


def _members(source: Btf, number: int) -> list[Member]:
    return [
        Member(name, convert(source, type_), bit_offset, bits)
        for name, type_, bit_offset, bits in source.members(number)
    ]
