"""How the calling conventions spread a struct over registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dtl.arch.base import Architecture, Shape
from dtl.binary.dwarf import terms
from dtl.binary.dwarf.terms import Piece, Pieces
from dtl.lang.types import Struct, Type
from dtl.providers.pid.signature import Signature, is_aggregate, scalars_of

_WORD = Shape(8, 8, scalars=((0, 8, False),))


def by_c(arch: Architecture, shapes: Sequence[Shape], result: Shape, n: int) -> Pieces:
    """For parameter n, which is an aggregate in registers."""

    def used(count: int) -> int:
        """The general registers that so many parameters take; one more word shows that."""
        following = arch.place_arguments([*shapes[:count], _WORD], result)[-1]
        names = arch.arguments
        return names.index(following.base) if following and following.base in names else len(names)

    shape, general = shapes[n], list(arch.arguments[used(n) : used(n + 1)])
    if arch.link and shape.alignment > 8:
        return ()  # aarch64 skips a register to start it at an even one
    words = range(0, shape.size, 8)
    integer = {at // 8 * 8 for at, _, floating in shape.scalars if not floating}
    integer = set(words) if len(general) == len(words) else integer
    if len(integer) != len(general):
        return ()
    return terms.in_registers(
        (at, min(8, shape.size - at), general.pop(0) if at in integer else "") for at in words
    )


def by_go(kind: Type, registers: Sequence[str]) -> Pieces:
    """Each scalar in it has a register to itself."""
    general, parts = iter(registers), sorted(scalars_of(kind))
    return terms.in_registers(
        (at, size, "" if floating else next(general, "")) for at, size, floating in parts
    )


def is_rust_pair(kind: Type) -> bool:
    """Whether it is a tuple of two scalars or a wide reference, which go in two registers."""
    if not isinstance(kind, Struct) or not kind.name.startswith(("struct (", "struct &")):
        return False
    return len(kind.members) == 2 and not any(is_aggregate(each.type) for each in kind.members)


def by_rust(signature: Signature, kinds: Sequence[Type], n: int) -> Pieces:
    """For parameter n in code that is not optimized. What follows a type whose way of being passed
    is not certain has no certain place either."""
    from dtl.providers.pid import rust_convention as rust

    def parts_of(kind: Type) -> list[tuple[int, int, bool]] | None:
        """None if that is not certain. What is too large for a register goes by its address."""
        parts, certain = rust.scalars(kind)
        is_like_c = len(parts) == 1 or [each.offset for each in parts] == [0, 8]
        if rust.holds_wide_integer(kind) or not (
            certain or (len(parts) == 1 and not parts[0].floating)
        ):
            return None
        if rust.may_go_as_in_c(signature, kind) and not is_like_c:
            return None
        return [(at, size, floating) for at, _, size, floating in parts] or [
            (0, min(kind.size, 8), False)
        ]

    def is_large(kind: Type) -> bool:
        return kind.size > 8 and not rust.scalars(kind).parts

    arch, result = signature.analysis.code.arch, signature.info.types.of(signature.function)
    if 8 < result.size <= 32 and parts_of(result) is None:
        return ()
    shapes: list[Shape] = []
    parts: list[tuple[int, int, bool]] = []
    for kind in kinds[: n + 1]:
        if (own := parts_of(kind) if kind.size else []) is None:
            return ()
        parts = own
        shapes += [Shape(8, 8, scalars=((0, 8, floating),)) for *_, floating in parts]
    places = arch.place_arguments(shapes, Shape(0, 1, by_reference=is_large(result)))
    found: list[Piece] = []
    for (at, size, _), place in zip(parts, places[len(places) - len(parts) :], strict=True):
        if place and is_large(kinds[n]):
            return terms.of_operand(place, kinds[n].size, is_address=True)
        pieces = terms.of_operand(place, size, is_address=False) if place else ()
        found.append((pieces or terms.in_registers([(0, size, "")]))[0]._replace(start=8 * at))
    return tuple(found)


def registers_of(pieces: Pieces) -> list[str]:
    """Those that hold pieces as they are."""
    plain = (each.term for each in pieces if each.term and not each.memory)
    return [term.name for term in plain if term.kind == terms.REGISTER and not term.number]


def incoming(arch: Architecture, pieces: Pieces) -> Iterator[Piece]:
    """At an entry, only the pieces in places that a caller fills are the argument's for certain.
    LLVM gives any other the value that the function's first statements assign to it."""
    for each in pieces:
        term = each.term
        is_passed = term is not None and term.kind == terms.REGISTER
        if term and is_passed and term.name == arch.sp:
            is_passed = each.memory and terms.signed(term.number) >= arch.stack_arguments
        elif term and is_passed:
            is_passed = term.name in arch.arguments and (each.memory or not term.number)
        lost = Piece(each.start, each.bits, lack=terms.OPTIMIZED_AWAY)
        yield each if is_passed or not term else lost
