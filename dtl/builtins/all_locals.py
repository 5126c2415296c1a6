"""print(locals), and print() of a variable of which some parts are gone.

The value is a struct with a member for each variable of any of the clause's probes. After the
members come flags, a byte each, which say what was there at one firing.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from dtl.base.source import Span
from dtl.binary.dwarf.terms import IN_VECTOR_REGISTER
from dtl.builtins import located_values, named_values
from dtl.builtins.located_values import Reading
from dtl.ir import conversions
from dtl.ir.builtin import Checking
from dtl.ir.tree import Call, Compound, Expression, Translation
from dtl.lang import types
from dtl.lang.diagnostics import error
from dtl.lang.forms import Gap, Gapped, Part, Test
from dtl.lang.types import Member, Struct, Type
from dtl.providers.base import Probe
from dtl.providers.located import Hole, Shown, Wanted, identity

LARGEST_VARIABLE = 4096
MOST_VARIABLES = 512
_MOST_BYTES = 32 << 10

_Variable = tuple[str, Type, Sequence[Hole]]


def everything(checker: Checking, span: Span) -> Expression:
    probes = checker.probes
    if not probes:
        raise error("D_ARGS_NONE", span, "locals has no variables without a probe")
    found: dict[object, tuple[str, Type, dict[Hole, None]]] = {}
    for probe in probes:
        for name, each in checker.world.values(probe).items():
            if not each.located:
                return _offered_by_all(checker, probes, span)
            is_floating = each.unavailable.endswith(IN_VECTOR_REGISTER)
            if each.native.size and (
                is_floating or not (each.unavailable or each.located.is_unset)
            ):
                holes = found.setdefault((name, identity(each.native)), (name, each.native, {}))[2]
                holes |= dict.fromkeys(hole for copy in each.located.holes for hole in copy)
                if is_floating:
                    holes[0, 8 * each.native.size, IN_VECTOR_REGISTER] = None
        if len(found) > MOST_VARIABLES:
            message = f"these probes have more than {MOST_VARIABLES} different variables"
            raise error("D_LIMIT", span, message, "give print(locals) fewer probes")
    if not any(checker.world.values(probe) for probe in probes):
        hint = "a program's variables come from its debug information"
        raise error("D_ARGS_NONE", span, f"no variables are known at {probes[0]}", hint)
    return _gathered(checker, [(n, kind, list(holes)) for n, kind, holes in found.values()], span)


def with_gaps(checker: Checking, value: Expression) -> Expression:
    """A value that may lack some parts, such that it prints with those marked."""
    reading = located_values.reading_of(value)
    if not (reading and isinstance(value, Call) and isinstance(value.type, Struct | types.Array)):
        return value
    holes = {hole: None for _, each in reading.sources for copy in each.holes for hole in copy}
    variables = [(reading.name, value.type, list(holes))]
    return _gathered(checker, variables, value.span, sole=True) if holes else value


def _note(reason: str) -> str:
    return "<in a floating-point register>" if reason == IN_VECTOR_REGISTER else "<optimized away>"


def _gathered(
    checker: Checking, variables: Sequence[_Variable], span: Span, *, sole: bool = False
) -> Expression:
    members, size = [], 0
    for name, kind, _ in variables:
        fits = sole or (kind.size <= LARGEST_VARIABLE and size + kind.size <= _MOST_BYTES)
        members.append(Member(name, kind if fits else Struct(kind.name, 1, list), 8 * size))
        size += types.slot_size(members[-1].type)
    flags, gaps, parts = count(size + 1), [], []

    def gap(start: int, end: int, note: str, flag: int, value: int = 1) -> int:
        gaps.append(Gap(start, end, note, Test(Part(8 * flag, 8), value)))
        return flag

    for (name, kind, holes), member in zip(variables, members, strict=True):
        start, end = member.offset, member.offset + member.type.size
        live = gap(start, end, "<optimized away>" * sole, next(flags), 0)
        if member.type is not kind:
            gaps.append(Gap(start, end, f"<too large; print locals->{name}>"))
        failed = gap(start, end, "<unavailable>", next(flags))
        marked = tuple(
            ((low, high, why), gap(start + low // 8, start - -high // 8, _note(why), next(flags)))
            for low, high, why in (holes if member.type is kind else ())
        )
        shown = Shown(start if member.type is kind else None, live, failed, marked)
        parts.append(Wanted(name, kind, shown=shown))
    form = Gapped(tuple(gaps), sole)
    whole = Struct(named_values.NAME, next(flags), lambda: members, form=lambda: form)
    return located_values.assembled(
        whole, Reading(located_values.ask(checker, parts), (0, 0)), span
    )


def _offered_by_all(checker: Checking, probes: Sequence[Probe], span: Span) -> Expression:
    """The kernel's probes have every one of their values at every firing."""
    first, *others = map(checker.world.values, probes)
    members: list[tuple[Member, Expression]] = []
    size = 0
    for name, argument in first.items():
        everywhere = [argument, *(each.get(name) for each in others)]
        if all(
            each and not each.unavailable and conversions.same(each.native, argument.native)
            for each in everywhere
        ):
            value = named_values.select(checker, name, span)
            value = value.operand if isinstance(value, Translation) else value
            members.append((Member(name, value.type, 8 * size), value))
            size += types.slot_size(value.type)
    if not members:
        raise error("D_ARGS_MULTI", span, "these probes have no named value in common")
    whole = Struct(named_values.NAME, size, lambda: [member for member, _ in members])
    return Compound(tuple(members), whole, span)
