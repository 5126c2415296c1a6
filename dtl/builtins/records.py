"""A clause's record: what each action adds to it, where that lies, and the C that puts it there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dtl.abi.layout import (
    HEADER_BYTES,
    MAX_RECORD_BYTES,
    STAMP,
    WORD,
    Action,
    Field,
    Kind,
    RecordLayout,
    Slot,
    field_of,
)
from dtl.base.source import Span
from dtl.base.tuples import NamedTuple
from dtl.ir.builtin import Checking, Emitter
from dtl.ir.tree import Call, Clause, Conditional, Constant, Expression, Text, loops_in
from dtl.lang.diagnostics import error
from dtl.lang.types import Type


class Detail(NamedTuple):
    """The detail of a call that records something."""

    action: Action
    values: tuple[Expression, ...] = ()  # one for each field, unless the action fills its own
    aggregations: tuple[int, ...] = ()  # the ids of the action's aggregations
    type: Type | None = None  # of a TYPED field
    is_capture: bool = False  # that field starts with how much of it is in use


class Place(NamedTuple):
    """Offsets into the record."""

    guard: int  # 0 if the action always runs
    epochs: tuple[int, ...]
    fields: tuple[int, ...]


class Plan(NamedTuple):
    """The detail of a clause that has a record. Its notes lie just past the record."""

    id: int  # of the layout
    layout: RecordLayout
    places: Mapping[Span, Place]  # by the span of the call
    notes: Mapping[Span, int]  # where speculate(), commit() and discard() leave their id

    @property
    def area_size(self) -> int:
        return self.layout.size + WORD * len(self.notes)


def entry(call: Call, values: Sequence[Expression] = (), format: bytes | None = None) -> Call:
    """The call as one that records these values."""
    fields = tuple(field_of(value.type)._replace(trusted=_is_own(value)) for value in values)
    return call._replace(detail=Detail(Action(call.builtin.name, fields, format), tuple(values)))


def check_plain(checker: Checking, call: Call) -> Call:
    """For an action that records its arguments as they are."""
    return entry(call, call.arguments)


def _is_own(value: Expression) -> bool:
    if isinstance(value, Conditional):
        return _is_own(value.then) and _is_own(value.otherwise)
    return isinstance(value, Text | Constant)


def plan_record(clause: Clause, noted: Sequence[Call], id: int, stamped: bool) -> Plan:
    certain = {statement.span for statement in clause.body if isinstance(statement, Call)}
    calls = [call for call in clause.calls if isinstance(call.detail, Detail)]
    if any(loop.calls for loop in loops_in(clause.body)):
        certain = set()  # each turn sends a record, with only what has run since the last
    actions = [call.detail.action._replace(conditional=call.span not in certain) for call in calls]
    leading = [STAMP] * stamped
    fields = [field for action in (*leading, *actions) for field in action.all_fields]
    captures = [call.detail.action.fields[0] for call in calls if call.detail.is_capture]
    offsets, size, tail = _arrange(fields, captures)
    if size > MAX_RECORD_BYTES:
        raise error(
            "D_DREC_SIZE",
            clause.span,
            f"this clause records {size} bytes, and the limit is {MAX_RECORD_BYTES}",
            "split it into several clauses, or lower -x strsize",
        )
    slots = [Slot(field, offsets[n]) for n, field in enumerate(STAMP.fields * stamped)]
    cuts: list[tuple[int, int]] = []
    places = {}
    for call, action in zip(calls, actions, strict=True):
        first = len(slots) + action.conditional
        guard = offsets[len(slots)] if action.conditional else 0
        for field in action.all_fields:
            own_guard = guard if len(slots) >= first else 0
            slots.append(Slot(field, offsets[len(slots)], own_guard, call.detail.type))
        cuts += [(id, first + n) for n, id in enumerate(call.detail.aggregations)]
        split = first + len(action.aggregations)
        places[call.span] = Place(guard, offsets[first:split], offsets[split : len(slots)])
    last = None if tail is None else slots[tail]
    layout = RecordLayout((*leading, *actions), tuple(slots), size, last, tuple(cuts))
    notes = {call.span: size + WORD * n for n, call in enumerate(noted)}
    return Plan(id, layout, places, notes)


def _arrange(
    fields: Sequence[Field], captures: Sequence[Field]
) -> tuple[tuple[int, ...], int, int | None]:
    """The offsets, the record's size, and the index of what is moved to the end: the largest of
    print()'s copies that vary in size, or else a string."""
    indices = range(len(fields))
    tail = max((n for n in indices if fields[n].kind is Kind.STRING), default=None)
    if captures:
        largest = max(captures, key=lambda field: field.size)
        tail = next(n for n in indices if fields[n] is largest)
    offsets, size = [0] * len(fields), HEADER_BYTES
    for n in sorted(indices, key=lambda n: n == tail):
        offsets[n] = size
        size += fields[n].slot_size
    return tuple(offsets), size, tail


def at(gen: Emitter, offset: int = 0) -> str:
    """C for the place in the firing's memory of that offset into the clause's record."""
    area = gen.area("record", gen.clause.detail.area_size)
    return f"{area} + {offset}" if offset else area


def begin_entry(gen: Emitter, call: Call) -> Place:
    """Notes that the action runs. A fault in the rest of it discards the whole record."""
    place: Place = gen.clause.detail.places[call.span]
    if place.guard:
        gen.line(f"DTL_WORD({at(gen, place.guard)}) = 1;")
    return place


def emit_entry(gen: Emitter, call: Call) -> None:
    store_values(gen, call, begin_entry(gen, call))


def store_values(gen: Emitter, call: Call, place: Place) -> None:
    for value, offset in zip(call.detail.values, place.fields, strict=True):
        gen.store(value, at(gen, offset))
