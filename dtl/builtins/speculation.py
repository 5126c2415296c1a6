"""speculation, speculate, commit and discard, and the rules on what may follow them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dtl.abi.headers import header
from dtl.abi.layout import HEADER_BYTES, MAX_RECORD_BYTES, WORD, FaultKind
from dtl.abi.linkage import Library, MapKind, MapSpec, data_map, header_unit
from dtl.builtins.records import Detail, at
from dtl.config.options import MIB, Options
from dtl.ir.builtin import Builtin, Emitter, Kind
from dtl.ir.tree import Call, Clause, If, Loop, Statement
from dtl.lang.diagnostics import Diagnostic

NO_SPECULATION = "~0ull"  # in a note: the action did not run

_VERDICTS = {"commit": "DTL_COMMITTED", "discard": "DTL_DISCARDED"}
_MOST_BYTES = 256 * MIB  # of all buffers; the verifier allows no offset much larger


def library(options: Options) -> Library:
    size = options.specsize // WORD * WORD
    count = min(options.nspec, _MOST_BYTES // max(size, 1))
    total = count * (HEADER_BYTES + size)
    state = header("speculate_support.h").struct("speculation")
    return Library(
        (header_unit("speculate_support.h"),),
        (
            MapSpec("speculations", MapKind.ARRAY, 4, state.size, max(count, 1)),
            data_map("speculated", total + WORD + max(size + HEADER_BYTES, MAX_RECORD_BYTES)),
        ),
        {"speculations": count, "specsize": size, "speculated_bytes": total},
    )


def _use(gen: Emitter) -> None:
    gen.include("speculate.h")
    gen.require(library(gen.options))


def _emit_speculation(gen: Emitter, call: Call) -> str:
    _use(gen)
    return gen.local("dtl_speculation_new(DTL_CONST(speculations))", "id")


def _emit_speculate(gen: Emitter, call: Call) -> None:
    _use(gen)
    _note(gen, call, gen.value(call.arguments[0]))


def _emit_close(gen: Emitter, call: Call) -> None:
    _use(gen)
    id = gen.value(call.arguments[0])
    gen.fault(f"{id} > DTL_CONST(speculations)", FaultKind.ILLEGAL_OPERATION, id)
    if gen.clause.detail and call.span in gen.clause.detail.notes:
        _note(gen, call, id)
    else:
        emit_verdict(gen, call, id)


def emit_verdict(gen: Emitter, call: Call, id: str) -> None:
    gen.line(f"dtl_speculation_close({id}, {_VERDICTS[call.builtin.name]});")


def _note(gen: Emitter, call: Call, id: str) -> None:
    gen.line(f"DTL_WORD({at(gen, gen.clause.detail.notes[call.span])}) = (u32){id};")


def deferred(calls: Sequence[Call]) -> list[Call]:
    """What must wait for the clause's end: speculate(), and a verdict that follows its record."""
    waiting, recording = [], False
    for call in calls:
        name = call.builtin.name
        if name == "speculate" or (recording and name in _VERDICTS):
            waiting.append(call)
        recording = recording or name == "speculate" or isinstance(call.detail, Detail)
    return waiting


def misplaced(clause: Clause) -> Iterator[Diagnostic]:
    """A record goes to one buffer as a whole, so only some orders of actions make sense."""
    yield from _around_speculate(clause.calls)
    for run in _straight_runs(clause.body):
        yield from _around_commit(run)


def _around_speculate(calls: Sequence[Call]) -> Iterator[Diagnostic]:
    speculating = recorded = False
    for call in calls:
        name = call.builtin.name
        if name == "speculate":
            if speculating:
                yield _cannot_follow("D_SPEC_SPEC", call, "speculate()")
            elif recorded:
                yield _cannot_follow("D_SPEC_DREC", call, "an action that records or aggregates")
            speculating = True
        elif not speculating:
            recorded = recorded or _keeps_data(call)
        elif call.builtin.kind is Kind.AGGREGATING:
            yield _cannot_follow("D_AGG_SPEC", call, "speculate()")
        elif call.builtin.destructive or call.builtin.ends_trace:
            tag = "D_EXIT_SPEC" if call.builtin.ends_trace else "D_ACT_SPEC"
            yield _cannot_follow(tag, call, "speculate()")


def _around_commit(calls: Sequence[Call]) -> Iterator[Diagnostic]:
    committed = recorded = speculating = False
    for call in calls:
        name, records = call.builtin.name, isinstance(call.detail, Detail)
        if name == "commit" and recorded:
            yield _cannot_follow("D_COMM_DREC", call, "an action that records or aggregates")
        elif committed and name == "speculate":
            yield _cannot_follow("D_SPEC_COMM", call, "commit()")
        elif committed and call.builtin.kind is Kind.AGGREGATING:
            yield _cannot_follow("D_AGG_COMM", call, "commit()")
        elif committed and records:
            yield _cannot_follow("D_DREC_COMM", call, "commit()")
        committed = committed or name == "commit"
        speculating = speculating or name == "speculate"
        recorded = recorded or (_keeps_data(call) and not speculating)


def _keeps_data(call: Call) -> bool:
    return isinstance(call.detail, Detail) or call.builtin.kind is Kind.AGGREGATING


def _straight_runs(statements: Sequence[Statement]) -> Iterator[list[Call]]:
    """The calls between one `if` and the next, which DTrace makes a clause of their own."""
    run: list[Call] = []
    for statement in statements:
        if isinstance(statement, If):
            yield run
            run = []
            yield from _straight_runs(statement.then)
            yield from _straight_runs(statement.otherwise)
        elif isinstance(statement, Loop):
            yield run
            run = []
            yield from _straight_runs((*statement.body, *statement.step))
        elif isinstance(statement, Call):
            run.append(statement)
    yield run


def _cannot_follow(tag: str, call: Call, what: str) -> Diagnostic:
    message = f"{call.builtin.name}() cannot follow {what} in one clause"
    return Diagnostic(tag, message, call.span, "move it to another clause on the same probe")


SPECULATE = Builtin(
    Kind.ACTION,
    "void speculate(int)",
    "Sends this clause's record to a speculation, and not to the output.",
    _emit_speculate,
)
COMMIT = Builtin(Kind.ACTION, "void commit(int)", "Prints what a speculation holds.", _emit_close)

BUILTINS = (
    Builtin(
        Kind.SUBROUTINE,
        "int speculation()",
        "The id of a new speculation, or 0 if all are in use.",
        _emit_speculation,
    ),
    SPECULATE,
    COMMIT,
    Builtin(Kind.ACTION, "void discard(int)", "Forgets what a speculation holds.", _emit_close),
)
