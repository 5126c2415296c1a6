"""The C at each end of a clause, which starts its record and sends it; and the maps for that."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from contextlib import suppress

from dtl.abi.layout import OUTPUT, STAMP, WORD
from dtl.abi.linkage import Library, MapKind, MapSpec, data_map
from dtl.builtins import speculation
from dtl.builtins.records import Plan, at
from dtl.builtins.stamps import emit_stamp
from dtl.config.memory import Share
from dtl.config.options import MIB, Options, parse_period
from dtl.ir.builtin import Emitter
from dtl.ir.tree import Call, Clause, loops_in

BUSY_RING_BYTES = 64 * MIB  # a million records of a few fields, though none is read meanwhile
_LEAST_RING_BYTES = 256 * 1024
_LONGEST_STALL = 60_000_000_000  # nanoseconds


def output_library(clauses: Sequence[Clause], options: Options) -> Library:
    """What record.h refers to."""
    wanted = options.bufsize
    if not wanted or options.bufpolicy != "switch":
        # Under the other policies the session keeps `bufsize` bytes, and the ring only feeds it.
        suitable = _suitable_size(clauses, options)
        wanted = max(wanted, min(suitable, max(busy_ring_bytes(), 2 * options.specsize)))
    size = max(1 << (wanted - 1).bit_length(), mmap.PAGESIZE)
    maps = (MapSpec("records", MapKind.RINGBUF, entries=size), data_map("output", OUTPUT.size))
    return Library(maps=maps, constants={"wake_bytes": size // 4})


def busy_ring_bytes() -> int:
    """For a script that can flood, as far as memory allows."""
    return min(BUSY_RING_BYTES, 1 << (Share.RING.bytes() or BUSY_RING_BYTES).bit_length() - 1)


def _suitable_size(clauses: Sequence[Clause], options: Options) -> int:
    """A large ring costs start-up time and memory, so only a script that can flood gets one."""
    if any(call.builtin is speculation.COMMIT for clause in clauses for call in clause.calls):
        return max(BUSY_RING_BYTES, 2 * options.specsize)
    needed = sum(
        (WORD + clause.detail.layout.size)
        * _most_records(clause, enabling.description.name, options)
        for clause in clauses
        if clause.detail
        for enabling in clause.enablings
    )
    return min(max(2 * needed, _LEAST_RING_BYTES), BUSY_RING_BYTES)


def _most_records(clause: Clause, name: str, options: Options) -> int:
    repeats = any(loop.calls for loop in loops_in(clause.body))
    return _most_firings(name) * (1 + options.maxloops * repeats)


def _most_firings(name: str) -> int:
    """How often probes of this name can fire while the reader is held up."""
    if name in ("BEGIN", "END"):
        return 1
    with suppress(ValueError):
        if name.startswith("tick-"):
            return 1 + _LONGEST_STALL // max(parse_period(name.removeprefix("tick-")), 1)
    return BUSY_RING_BYTES


def begin_clause(gen: Emitter) -> None:
    plan: Plan | None = gen.clause.detail
    if plan is None:
        return
    gen.allocator.records[plan.id] = plan.layout
    for place in plan.places.values():
        if place.guard:
            gen.line(f"DTL_WORD({at(gen, place.guard)}) = 0;")
    for offset in plan.notes.values():
        gen.line(f"DTL_WORD({at(gen, offset)}) = {speculation.NO_SPECULATION};")


def end_clause(gen: Emitter) -> None:
    plan: Plan | None = gen.clause.detail
    if plan is None:
        return
    noted = [call for call in gen.clause.calls if call.span in plan.notes]
    notes = {call.span: f"DTL_WORD({at(gen, plan.notes[call.span])})" for call in noted}
    speculated = next((notes[c.span] for c in noted if c.builtin is speculation.SPECULATE), None)
    guards = [place.guard for place in plan.places.values()]
    if all(guards) and gen.clause.body:
        # No action is sure to run, and if none did there is nothing to show.
        reasons = [f"DTL_WORD({at(gen, guard)})" for guard in guards]
        reasons += [f"({speculated} != {speculation.NO_SPECULATION})"] if speculated else []
        with gen.block(f"if ({' | '.join(reasons)})"):
            _send(gen, plan, speculated)
    else:
        _send(gen, plan, speculated)
    for call in noted:
        if call.builtin is not speculation.SPECULATE:
            speculation.emit_verdict(gen, call, notes[call.span])


def end_turn(gen: Emitter, calls: Sequence[Call]) -> None:
    """A record has room for each action once. So if one of a loop's has run, it is sent now.

    An exit() stays behind, since its record is the last to print.
    """
    plan: Plan | None = gen.clause.detail
    if plan is None:
        return
    exits = {call.span for call in gen.clause.calls if call.builtin.ends_trace}
    guards = {span: f"DTL_WORD({at(gen, place.guard)})" for span, place in plan.places.items()}
    notes = {span: f"DTL_WORD({at(gen, offset)})" for span, offset in plan.notes.items()}
    speculating = (call for call in gen.clause.calls if call.builtin is speculation.SPECULATE)
    speculated = next((notes[call.span] for call in speculating), None)
    verdicts = [c for c in calls if c.span in notes and c.builtin is not speculation.SPECULATE]
    if own := [guards[c.span] for c in calls if c.span in guards and c.span not in exits]:
        with gen.block(f"if ({' | '.join(own)})"):
            kept = {guards[span]: gen.temporary(WORD) for span in guards if span in exits}
            for guard, offset in kept.items():
                gen.line(f"DTL_WORD({offset}) = {guard}, {guard} = 0;")
            _send(gen, plan, speculated, is_last=False)
            for guard in guards.values():
                gen.line(f"{guard} = {f'DTL_WORD({kept[guard]})' if guard in kept else 0};")
    for call in verdicts:
        speculation.emit_verdict(gen, call, notes[call.span])
        gen.line(f"{notes[call.span]} = {speculation.NO_SPECULATION};")


def _send(gen: Emitter, plan: Plan, speculated: str | None, *, is_last: bool = True) -> None:
    record, size, tail = f"DTL_AT({at(gen)})", str(plan.layout.size), plan.layout.tail
    if tail:
        start, most = at(gen, tail.offset), tail.field.slot_size
        used = f"dtl_text_bytes(DTL_AT({start}), {most})"
        used = f"dtl_bound(DTL_WORD({start}), {most})" if tail.type else used
        size = gen.local(f"{tail.offset} + {used}", "size")
    gen.line(f"dtl_record_stamp(f, {record}, {plan.id});")
    if STAMP in plan.layout.actions:
        emit_stamp(gen, plan.layout)
    exits = [plan.places[c.span].guard for c in gen.clause.calls if c.builtin.ends_trace]
    routes = []
    if speculated:
        ran = f"{speculated} != {speculation.NO_SPECULATION}"
        routes.append((ran, f"dtl_speculate({speculated}, {record}, {size});"))
    if exits and is_last:
        ran = " | ".join(f"DTL_WORD({at(gen, guard)})" for guard in exits) if all(exits) else ""
        routes.append((ran, f"dtl_record_send_last({record}, {size});"))
    routes.append(("", f"dtl_record_send({record}, {size});"))
    _choose(gen, routes)


def _choose(gen: Emitter, routes: Sequence[tuple[str, str]]) -> None:
    """Runs the first statement whose condition holds. An empty one always does."""
    (condition, statement), *rest = routes
    if not condition:
        gen.line(statement)
        return
    with gen.block(f"if ({condition})"):
        gen.line(statement)
    with gen.block("else"):
        _choose(gen, rest)
