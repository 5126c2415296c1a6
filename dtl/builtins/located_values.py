"""Values that lie in the target's registers and memory: its variables, and arguments in pieces.

A clause gets one when it comes to read it, so a false predicate costs nothing for the rest. One
that lies whole in memory is a place like any other in the target. Any other is put together in
the firing, and only the members that the script selects have to be there.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from dtl.abi.layout import WORD, FaultKind
from dtl.abi.linkage import Library, header_unit
from dtl.base.source import Span
from dtl.base.tuples import NamedTuple
from dtl.ir import conversions
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Constant, Dereference, Element, Expression, Field
from dtl.lang import types
from dtl.lang.diagnostics import error
from dtl.lang.types import Array, Pointer, Space, Struct, Type
from dtl.providers.base import Argument, Needs, Probe
from dtl.providers.located import Located, Request, Wanted

_LARGEST = 64 << 10  # bytes of a value that is put together


class Reading(NamedTuple):
    """The detail of a call."""

    request: int
    wanted: tuple[int, int]  # the first bit that has to be there, and the one after the last
    name: str = ""
    sources: tuple[tuple[Probe, Located], ...] = ()


@cache
def _library() -> Library:
    from dtl.providers import operations

    return Library((header_unit("locate.h"),), (operations.TABLE, operations.ENTRIES))


def _emit(gen: Emitter, call: Call) -> str:
    from dtl.providers.operations import LONGEST_COPY

    request, (start, end), *_ = call.detail
    gen.require(_library())
    gen.declare("DTL_IMPORT(dtl_fetch, struct dtl_firing *f, u64, u64, u64, u64);")
    gen.area("locating", LONGEST_COPY)
    size = max(types.slot_size(call.type), WORD)
    result = gen.temporary(size)
    gen.line(f"dtl_zero(DTL_AT({result}), {size});")
    failure = gen.local(f"dtl_fetch(f, {request}, {result}, {start}, {end})", "failure")
    gen.fault(failure, FaultKind.NOT_LOCATED, failure)
    if isinstance(call.type, Struct | Array) or call.type.size > WORD:
        return str(result)
    return gen.local(gen.wrapped(f"DTL_WORD({result})", call.type), "located")


_VALUE = Builtin(Kind.VARIABLE, "any locals", "A value of the target's.", _emit)


def ask(checker: Checking, parts: Sequence[Wanted]) -> int:
    """Gives the number of the request."""
    checker.needs |= Needs.USER_MEMORY
    for request, number in checker.captures.items():
        if isinstance(request, Request) and request.parts == tuple(parts):
            return number
    number = checker.namespace.next_id("request")
    checker.captures[Request.of(number, *parts)] = number
    return number


def assembled(kind: Type, reading: Reading, span: Span) -> Call:
    return Call(_VALUE, (), kind, span, detail=reading)


def value(checker: Checking, name: str, offered: Sequence[Argument], span: Span) -> Expression:
    """`offered` has the value at each of the clause's probes."""
    pairs = zip(checker.probes or (), offered, strict=True)
    sources = tuple((probe, each.located) for probe, each in pairs if each.located)
    kind = offered[0].native
    if all(each.located and each.located.in_memory for each in offered):
        request = ask(checker, [Wanted(name, kind, by_address=True)])
        pointer = assembled(Pointer(kind, Space.USER), Reading(request, (0, 8 * WORD)), span)
        return Dereference(pointer, kind, span)
    if kind.size > _LARGEST:
        message = f"{span.text} has no one address, and is too large to be put together"
        raise error("D_LIMIT", span, message)
    request = ask(checker, [Wanted(name, kind)])
    return assembled(kind, Reading(request, (0, 8 * kind.size), name, sources), span)


def reading_of(expression: Expression) -> Reading | None:
    """If it is a value that is put together, or a part of one."""
    whole = conversions.root(expression)
    return whole.detail if isinstance(whole, Call) and whole.builtin is _VALUE else None


def _extent(place: Expression) -> tuple[int, int, bool]:
    """Its first bit in the whole, its width, and whether those are exact."""
    if not isinstance(place, Field | Element):
        return 0, 8 * place.type.size, True
    start, bits, is_exact = _extent(place.base)
    if is_exact and isinstance(place, Field):
        return start + place.member.bit_offset, place.member.bits or 8 * place.type.size, True
    if is_exact and isinstance(place, Element) and isinstance(place.subscript, Constant):
        return start + 8 * place.type.size * place.subscript.value, 8 * place.type.size, True
    return start, bits, False


def narrowed(place: Expression) -> Expression:
    """The same place, but such that the rest of its whole may be missing."""
    reading = reading_of(place)
    if reading is None or not reading.name:
        return place
    start, bits, _ = _extent(place)

    def rebuilt(part: Expression) -> Expression:
        if isinstance(part, Field | Element):
            return part._replace(base=rebuilt(part.base))
        assert isinstance(part, Call)
        return part._replace(detail=reading._replace(wanted=(start, start + bits)))

    return rebuilt(place)


def present(place: Expression) -> Expression:
    """Refuses a member or an element that no copy of some probe has."""
    reading = reading_of(place)
    if reading is None:
        return place
    start, bits, is_exact = _extent(place)
    for probe, located in reading.sources if is_exact and bits else ():
        reasons = [
            next((why for low, high, why in holes if low <= start and start + bits <= high), "")
            for holes in located.holes
        ]
        if reasons and all(reasons):
            message = f"{place.span.text} cannot be read at {probe}: that part {reasons[0]}"
            raise error("D_ARGS_TYPE", place.span, message)
    return place
