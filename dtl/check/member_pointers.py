"""Where the pointers inside D's own structs and arrays point: where the values put there do."""

from __future__ import annotations

from dtl.ir import conversions as c
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Element, Expression, Field, Stored
from dtl.lang.diagnostics import error
from dtl.lang.types import Pointer, Space, Struct

_MOST_PATHS = 10_000  # each assignment of a whole struct can double their number


def note(namespace: Namespace, target: Expression, value: Expression) -> None:
    """Remembers what an assignment says about them."""
    known, path = namespace.member_spaces, _path(target)
    if not path or c.is_null(value):
        return
    if isinstance(value.type, Pointer):
        known[path] = value.type.space
    elif isinstance(value.type, Struct):
        source = _path(value)
        if Space.USER in (c.space_of(value), _space(namespace, source)):
            known[path] = Space.USER
        copied = {
            path + other[len(source) :]: space
            for other, space in known.items()
            if source and other[: len(source)] == source
        }
        if len(known) + len(copied) > _MOST_PATHS:
            message = f"the script's structs hold too many pointers: the limit is {_MOST_PATHS}"
            raise error("D_LIMIT", target.span, message)
        known.update(copied)


def directed(namespace: Namespace, place: Expression) -> Expression:
    """A member or an element, with the space that it is known to point into."""
    if not (isinstance(place, Field | Element) and isinstance(place.type, Pointer)):
        return place
    space = _space(namespace, _path(place)) if place.type.space is Space.KERNEL else None
    return place._replace(type=Pointer(place.type.target, space)) if space else place


def _space(namespace: Namespace, path: tuple[str, ...]) -> Space | None:
    """What is known of the place itself, or else of a struct around it."""
    found = (namespace.member_spaces.get(path[:length]) for length in range(len(path), 0, -1))
    return next(filter(None, found), None)


def _path(place: Expression) -> tuple[str, ...]:
    """The variable's name and then the members'. An array's elements share one. () if in none."""
    match place:
        case Stored(variable):
            return (variable.name,)
        case Element(base):
            return _path(base)
        case Field(base, member) if outer := _path(base):
            return (*outer, member.name)
    return ()
