"""The layouts of the Go runtime's `g` and `m`, from the type descriptors that the file carries.

The collector needs the descriptors, so `strip` leaves them, and they name every member. No offset
is therefore assumed of any release.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from dtl.base.tuples import NamedTuple
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.pointers import WORD, Pointers

# In a descriptor, as internal/abi/type.go has it.
_KIND_AT, _KIND_MASK = 23, 31
_POINTER, _STRUCT = 22, 25
_ELEMENT_AT = 48  # of a pointer
_PACKAGE_AT, _MEMBERS_AT = 48, 56  # of a struct; the second is a slice
_MEMBER_WORDS = 3  # its name, its type and its offset

# The second member of `g` has stayed in place since Go 1.4, as every function's prologue reads it.
_LANDMARK, _LANDMARK_OFFSET = b"stackguard0", 16
_MOST_CANDIDATES = 64
_MOST_MEMBERS = 256
_MOST_LEVELS = 2  # enough for g.sched.sp
_LONGEST_NAME = 64


class _Member(NamedTuple):
    type: int
    offset: int


def runtime_offsets(pointers: Pointers) -> dict[str, int]:
    """In bytes, by names such as "g.goid", "g.sched.sp" and "m.curg"."""
    for g, shift in islice(_candidates(pointers), _MOST_CANDIDATES):
        types = _Types(pointers, shift)
        m = types.target(g, "m")
        # Libraries declare look-alikes of `g`, but not in the runtime's package.
        if m and types.target(m, "curg") == g and types.package(g) == "runtime":
            return dict((*types.offsets(g, "g"), *types.offsets(m, "m")))
    raise CorruptFile("it does not describe the Go runtime's own types")


def _candidates(pointers: Pointers) -> Iterator[tuple[int, int]]:
    """Structs whose second member is the landmark, each with the shift of its members' offsets.

    Go 1.18 keeps a flag in the lowest bit of an offset.
    """
    name = bytes([0, len(_LANDMARK)]) + _LANDMARK  # no flags, and then the length
    for text in islice(pointers.search(name), _MOST_CANDIDATES):
        for member in islice(pointers.pointing_to(text), _MOST_CANDIDATES):
            offset = pointers.word(member + 2 * WORD.size)
            if offset in (_LANDMARK_OFFSET, _LANDMARK_OFFSET << 1):
                shift = int(offset != _LANDMARK_OFFSET)
                first = member - _MEMBER_WORDS * WORD.size
                yield from ((place - _MEMBERS_AT, shift) for place in pointers.pointing_to(first))


class _Types(NamedTuple):
    """Reads descriptors. A type is the address of its descriptor."""

    pointers: Pointers
    shift: int

    def offsets(self, type: int, path: str, start: int = 0) -> Iterator[tuple[str, int]]:
        for name, member in self._members(type).items():
            yield f"{path}.{name}", start + member.offset
            if path.count(".") + 1 < _MOST_LEVELS:
                yield from self.offsets(member.type, f"{path}.{name}", start + member.offset)

    def target(self, type: int, name: str) -> int | None:
        """What a struct's member points to."""
        member = self._members(type).get(name)
        if member is None or self._kind(member.type) != _POINTER:
            return None
        return self.pointers.word(member.type + _ELEMENT_AT)

    def package(self, type: int) -> str:
        return self._name(self.pointers.word(type + _PACKAGE_AT))

    def _kind(self, type: int) -> int:
        return int.from_bytes(self.pointers.elf.read(type + _KIND_AT, 1), "little") & _KIND_MASK

    def _members(self, type: int) -> dict[str, _Member]:
        if self._kind(type) != _STRUCT:
            return {}
        first, count = self.pointers.words(type + _MEMBERS_AT, 2)
        words = self.pointers.words(first, _MEMBER_WORDS * min(count, _MOST_MEMBERS))
        rows = zip(words[::3], words[1::3], words[2::3], strict=True)
        return {self._name(name): _Member(of, offset >> self.shift) for name, of, offset in rows}

    def _name(self, address: int) -> str:
        data = self.pointers.elf.read(address + 1, _LONGEST_NAME)  # after a byte of flags
        length, start = uleb(data, 0) if data else (0, 0)
        return data[start : start + length].decode(errors="replace")
