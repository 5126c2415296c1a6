"""The running kernel's types, from its BTF.

Finding a type means walking all of them, which takes longer than dtl may take to start. So the
layout of each structure asked about, and the index that the walk builds, are cached by kernel.
"""

from __future__ import annotations

import os
import struct
from array import array
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from functools import cache as memoized

from dtl.base import cache
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple

FOLDER = "/sys/kernel/btf"
_KERNEL = "vmlinux"
PATH = f"{FOLDER}/{_KERNEL}"

_HEADER = struct.Struct("=HBBIIIII")
_MAGIC = 0xEB9F
_PER_CPU = "per_cpu"  # stands for a struct whose members are the per-CPU variables
_SIZE = "."  # stands among a layout's members, where no C name can


class Kind(IntEnum):
    VOID = 0
    INT = 1
    POINTER = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    FORWARD = 7
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNCTION = 12
    PROTOTYPE = 13
    VARIABLE = 14
    SECTION = 15
    FLOAT = 16
    DECLARATION_TAG = 17
    TYPE_TAG = 18
    ENUM64 = 19


QUALIFIERS = (Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG)

# The words that follow a type's three: always, and for each of its items.
_FIXED_WORDS = {Kind.INT: 1, Kind.ARRAY: 3, Kind.VARIABLE: 1, Kind.DECLARATION_TAG: 1}
_ITEM_WORDS = {
    Kind.STRUCT: 3,
    Kind.UNION: 3,
    Kind.ENUM: 2,
    Kind.PROTOTYPE: 2,
    Kind.SECTION: 3,
    Kind.ENUM64: 3,
}


class BtfType(NamedTuple):
    """One type as BTF records it."""

    kind: Kind
    name: str
    value: int  # the size in bytes or the type referred to, by kind
    flag: bool
    words: tuple[int, ...]


class Member(NamedTuple):
    name: str
    type: int
    bit_offset: int
    bits: int  # 0 unless it is a bit-field


class Btf:
    """A BTF image. Types are known by number, and decoded when asked for.

    A module's image goes on from its `base`, the kernel's, with further types and further names.
    """

    _names: bytes
    _starts: array[int]

    def __init__(self, image: bytes, index: bytes | None = None, base: Btf | None = None) -> None:
        self.base = base
        self.inherited: int = len(base._starts) - 1 if base else 0  # types
        self._first_name: int = len(base._names) if base else 0
        try:
            magic, _, _, body, types, types_size, names, names_size = _HEADER.unpack_from(image)
            if magic != _MAGIC or body + max(types + types_size, names + names_size) > len(image):
                raise ValueError("bad header")
            self._words = memoryview(image)[body + types : body + types + types_size].cast("I")
            self._names = image[body + names : body + names + names_size]
            table = array("I", index) if index else self._walk()
        except (struct.error, ValueError, TypeError, IndexError) as error:
            raise DtlError(f"the kernel's BTF cannot be read: {error}") from None
        self.index = table.tobytes()
        self._starts, self._name_offsets = table[::2], table[1::2]

    def _walk(self) -> array[int]:
        """The first word and the name of each type, in pairs. Type 0 is void."""
        fixed = [3 + _FIXED_WORDS.get(kind, 0) for kind in Kind]
        per_item = [_ITEM_WORDS.get(kind, 0) for kind in Kind]
        words, table, at, end = self._words, [0, 0], 0, len(self._words)
        while at < end:
            table += (at, words[at])
            info = words[at + 1]
            kind = info >> 24 & 0x1F
            at += fixed[kind] + per_item[kind] * (info & 0xFFFF)
        return array("I", table)

    def _name(self, offset: int) -> str:
        if self.base and offset < self._first_name:
            return self.base._name(offset)
        offset -= self._first_name
        return self._names[offset : self._names.find(0, offset)].decode("ascii", "replace")

    def entry(self, number: int) -> BtfType:
        if not number:
            return BtfType(Kind.VOID, "void", 0, False, ())
        if self.base and number <= self.inherited:
            return self.base.entry(number)
        at = self._starts[number - self.inherited]
        name, info, value = self._words[at : at + 3]
        kind = Kind(info >> 24 & 0x1F)
        length = _FIXED_WORDS.get(kind, 0) + _ITEM_WORDS.get(kind, 0) * (info & 0xFFFF)
        words = tuple(self._words[at + 3 : at + 3 + length])
        return BtfType(kind, self._name(name), value, bool(info >> 31), words)

    def find(self, name: str, *kinds: Kind) -> int | None:
        """The first of the image's own types that is of one of these kinds and has this name."""
        offset = self._offset_of(b"%s\0" % name.encode())
        number = 0
        while name and offset:
            try:
                number = self._name_offsets.index(offset, number + 1)
            except ValueError:
                break
            if self.entry(number + self.inherited).kind in kinds:
                return number + self.inherited
        return None

    def _offset_of(self, name: bytes) -> int:
        if not self.base:
            return self._names.find(b"\0" + name) + 1
        own = (b"\0" + self._names).find(b"\0" + name)
        return self._first_name + own if own >= 0 else self.base._offset_of(name)

    def named(self, kind: Kind, prefix: str = "") -> dict[str, int]:
        """The image's own types of a kind, whose names begin so. Of namesakes it has the first."""
        found: dict[str, int] = {}
        words = self._words
        for number, at in enumerate(self._starts[1:], self.inherited + 1):
            if words[at + 1] >> 24 & 0x1F == kind:
                name = self._name(words[at])
                if name.startswith(prefix):
                    found.setdefault(name, number)
        return found

    def parameters(self, prototype: int) -> list[tuple[str, int]]:
        """The name and the type of each. The type of `...` is 0."""
        words = self.entry(prototype).words
        return list(zip(map(self._name, words[::2]), words[1::2], strict=True))

    def resolve(self, number: int) -> int:
        """The type behind typedefs and qualifiers."""
        while (entry := self.entry(number)).kind in (Kind.TYPEDEF, *QUALIFIERS):
            number = entry.value
        return number

    def members(self, number: int, seen: set[int] | None = None) -> Iterator[Member]:
        """The members of a struct or union, with those of anonymous ones in their place.

        An anonymous type that comes up again has no new names, and is passed over.
        """
        number, seen = self.resolve(number), set() if seen is None else seen
        entry = self.entry(number)
        if entry.kind not in (Kind.STRUCT, Kind.UNION) or number in seen:
            return
        seen.add(number)
        words = entry.words
        for name, type_, place in zip(words[::3], words[1::3], words[2::3], strict=True):
            # With the flag, the top byte of a member's place is the width of a bit-field.
            offset, bits = (place & 0xFFFFFF, place >> 24) if entry.flag else (place, 0)
            if name:
                yield Member(self._name(name), type_, offset, bits)
            else:
                for inner in self.members(type_, seen):
                    yield inner._replace(bit_offset=offset + inner.bit_offset)

    def enumerators(self, number: int) -> dict[str, int]:
        entry = self.entry(number)
        step = _ITEM_WORDS[entry.kind]
        values = {}
        for at in range(0, len(entry.words), step):
            name, *halves = entry.words[at : at + step]
            raw = b"".join(half.to_bytes(4, "little") for half in halves)
            values[self._name(name)] = int.from_bytes(raw, "little", signed=entry.flag)
        return values


@memoized
def _identity() -> str:
    """Differs between any two builds of the kernel. Its notes hold its build-id."""
    try:
        size = os.stat(PATH).st_size
    except OSError as error:
        raise DtlError(
            f"cannot read {PATH}: {error.strerror}; dtl needs a kernel built with"
            " CONFIG_DEBUG_INFO_BTF=y, and /sys mounted"
        ) from None
    try:
        with open("/sys/kernel/notes", "rb") as file:
            notes = file.read().hex()
    except OSError:
        notes = ""
    system = os.uname()
    return f"{system.release} {system.version} {system.machine} {size} {notes}"


@memoized
def kernel() -> Btf:
    """All of the running kernel's types."""
    key = f"index {_identity()}"
    index = cache.load("btf", key)
    with open(PATH, "rb") as file:
        btf = Btf(file.read(), index)
    if index is None:
        cache.store("btf", key, btf.index)
    return btf


@memoized
def module_names() -> list[str]:
    """The modules that were loaded, with BTF, when this was first asked."""
    return sorted(name for name in os.listdir(FOLDER) if name != _KERNEL and "." not in name)


def _module_image(name: str) -> bytes:
    try:
        with open(f"{FOLDER}/{name}", "rb") as file:
            return file.read()
    except OSError as error:
        raise DtlError(f"cannot read the BTF of the module {name}: {error.strerror}") from None


def module_mentions(name: str, text: str) -> bool:
    """Whether the text is among a module's names. That is far quicker to tell than its types."""
    return text.encode() in _module_image(name)


@memoized
def of_module(name: str) -> Btf:
    """The types of a loaded module, or of "vmlinux"."""
    return kernel() if name == _KERNEL else Btf(_module_image(name), base=kernel())


def cached(question: str, answer: Callable[[Btf], Mapping[str, int]]) -> Mapping[str, int]:
    """An answer from the kernel's own types, worked out once for each build of the kernel."""
    key = f"{question} {_identity()}"
    if (stored := cache.load("btf", key)) is not None:
        words = stored.decode().split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))
    numbers = answer(kernel())
    cache.store("btf", key, " ".join(f"{name} {n}" for name, n in numbers.items()).encode())
    return numbers


@memoized
def _layout(name: str) -> Mapping[str, int]:
    def measure(btf: Btf) -> Mapping[str, int]:
        if name == _PER_CPU:
            words = btf.entry(btf.find(".data..percpu", Kind.SECTION) or 0).words
            return {btf.entry(n).name: at for n, at in zip(words[::3], words[1::3], strict=True)}
        number = btf.find(name, Kind.STRUCT, Kind.UNION) or btf.find(name, Kind.TYPEDEF)
        if number is None:
            return {}
        offsets = {member.name: member.bit_offset // 8 for member in btf.members(number)}
        return {**offsets, _SIZE: btf.entry(btf.resolve(number)).value} if offsets else {}

    return cached(f"layout {name}", measure)


def member_offset(structure: str, member: str) -> int | None:
    """Bytes from the start of a struct or union to a member; None if this kernel lacks it."""
    return _layout(structure).get(member)


def struct_size(structure: str) -> int | None:
    return _layout(structure).get(_SIZE)


@memoized
def enum_values(name: str) -> Mapping[str, int]:
    """The enumerators of `enum name`; none if this kernel lacks it."""

    def values(btf: Btf) -> Mapping[str, int]:
        number = btf.find(name, Kind.ENUM, Kind.ENUM64)
        return btf.enumerators(number) if number else {}

    return cached(f"enum {name}", values)


@memoized
def tracepoint_arguments(name: str) -> int | None:
    """How many arguments a raw tracepoint has; None if this kernel lacks it."""

    def count(btf: Btf) -> Mapping[str, int]:
        number = btf.find(f"btf_trace_{name}", Kind.TYPEDEF)
        if number is None:
            return {}
        prototype = btf.entry(btf.entry(btf.resolve(number)).value)
        return {_SIZE: len(prototype.words) // 2 - 1}  # the first is the tracer's own

    return cached(f"tracepoint {name}", count).get(_SIZE)
