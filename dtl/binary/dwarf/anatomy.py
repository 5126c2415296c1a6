"""Looks into one struct, for the parts by which a library's type is known."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.entries import Die
from dtl.binary.module import Module
from dtl.lang.forms import Part
from dtl.lang.types import Integer, Member, Pointer, Struct, Type

_TYPE_PARAMETER, _VALUE_PARAMETER = 0x2F, 0x30
_MOST_MEMBERS = 512  # that a search looks at


class Mismatch(Exception):
    """The struct has the name of a known type, but not its parts."""


class Anatomy(NamedTuple):
    """A path is of names, each of a member at any depth in the one before. The shallowest wins,
    so that the layers which a release puts between them do not matter. `a|b` is either name.
    """

    struct: Struct
    entry: Die
    type_of: Callable[[Die], Type]
    module: Module

    def within(self, type: Type) -> Anatomy:
        """For paths in what a member points to."""
        if not isinstance(type, Struct):
            raise Mismatch
        return self._replace(struct=type)

    def member(self, *path: str) -> Member:
        """With its offset from the start of the whole struct."""
        found = Member("", self.struct, 0)
        for names in path:
            found = _first(each for each in _inside(found) if each.name in names.split("|"))
        return found

    def has(self, *path: str) -> bool:
        try:
            self.member(*path)
        except Mismatch:
            return False
        return True

    def number(self, *path: str) -> Part:
        """The member, or the integer that it wraps."""
        return _part(self._scalar(path, Integer))

    def pointer(self, *path: str) -> Part:
        return _part(self._scalar(path, Pointer))

    def target(self, *path: str) -> Type:
        """What that pointer points to."""
        type = self._scalar(path, Pointer).type
        assert isinstance(type, Pointer)
        return type.target

    def _scalar(self, path: tuple[str, ...], kind: type) -> Member:
        outer = self.member(*path)
        found = _first(m for m in (outer, *_inside(outer)) if not isinstance(m.type, Struct))
        if not isinstance(found.type, kind):
            raise Mismatch
        return found

    def parameter(self) -> Type | None:
        """The template's first type."""
        listed = (each for each in self.entry.children() if each.tag == _TYPE_PARAMETER)
        return next(map(self.type_of, listed), None)

    def constant(self) -> int:
        """The template's first number."""
        for each in self.entry.children():
            if (
                each.tag == _VALUE_PARAMETER
                and (value := each.number(codes.CONST_VALUE)) is not None
            ):
                return value
        raise Mismatch


def _inside(outer: Member) -> Iterator[Member]:
    def level_by_level() -> Iterator[Member]:
        pending = deque([outer])
        while pending:
            holder = pending.popleft()
            for each in holder.type.members if isinstance(holder.type, Struct) else ():
                pending.append(each._replace(bit_offset=holder.bit_offset + each.bit_offset))
                yield pending[-1]

    return islice(level_by_level(), _MOST_MEMBERS)


def _first(members: Iterator[Member]) -> Member:
    if found := next(members, None):
        return found
    raise Mismatch


def _part(member: Member) -> Part:
    part = Part(member.bit_offset, member.bits or 8 * member.type.size)
    if not 0 < part.bits <= 64 - part.bit_offset % 8:
        raise Mismatch
    return part
