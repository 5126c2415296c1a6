"""What the checker and the pid provider tell each other of values that a clause reads by itself."""

from __future__ import annotations

from collections.abc import Callable

from dtl.base.tuples import NamedTuple
from dtl.lang.types import Integer, Pointer, Struct, Type

Hole = tuple[int, int, str]
"""The first bit that is missing from a value, the bit after the last, and the reason."""


class Located(NamedTuple):
    """Of a value in the target's registers or memory, over all the copies of a probe."""

    in_memory: bool  # every copy that has it has an address for it
    holes: tuple[tuple[Hole, ...], ...]  # for each copy that has some of it
    advice: Callable[[], str]  # where else it can be read; this takes long to find
    is_everywhere: bool  # every copy has some of it
    is_unset: bool = False  # its place is there, but the program has yet to fill it


class Shown(NamedTuple):
    """Where print() has a variable, and the flags that say how much of it was there. In bytes."""

    offset: int | None  # None if it is too large to be shown
    live: int
    failed: int
    holes: tuple[tuple[Hole, int], ...]


class Wanted(NamedTuple):
    name: str  # of a variable, or as in "args[1]"
    type: Type
    by_address: bool = False
    shown: Shown | None = None


class Request(str):
    """Among a clause's captures, one that dtl_fetch answers. Its text is its unique name."""

    parts: tuple[Wanted, ...]

    @classmethod
    def of(cls, number: int, *parts: Wanted) -> Request:
        request = cls(f"request {number}")
        request.parts = parts
        return request


def identity(kind: Type) -> object:
    """The same for two types if the bytes of one can be read as the other."""
    if isinstance(kind, Integer):
        return kind.size, kind.signed or kind.size == 1
    if isinstance(kind, Pointer):
        target = kind.target
        return "*", target.name if isinstance(target, Struct) else identity(target)
    return kind.name, kind.size
