"""All the actions and aggregating functions, and the rules that span a clause."""

from __future__ import annotations

from collections.abc import Iterator

from dtl.abi.layout import FaultKind
from dtl.builtins import aggregating, aggregation_actions, printing, speculation, stack_actions
from dtl.builtins.records import (
    Detail,
    at,
    begin_entry,
    emit_entry,
    entry,
    plan_record,
    store_values,
)
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Clause
from dtl.lang.diagnostics import CompileError, Diagnostic
from dtl.providers.base import Needs

_SIGSTOP = 19
_REFUSED = {
    "void breakpoint()": "there is no kernel debugger to enter",
    "void chill(int)": "dtl never holds up the thread that it traces",
    "void copyout(void *, uintptr_t, size_t)": "dtl never writes to a process's memory",
    "void copyoutstr(string, uintptr_t, size_t)": "dtl never writes to a process's memory",
    "void panic()": "dtl never harms the system",
    "void pcap(any, int)": "dtl has no network probes",
}


def _check_plain(checker: Checking, call: Call) -> Call:
    return entry(call, call.arguments)


def _emit_exit(gen: Emitter, call: Call) -> None:
    place = begin_entry(gen, call)
    store_values(gen, call, place)
    gen.line(f"dtl_exit(DTL_WORD({at(gen, place.fields[0])}));")


def _emit_raise(gen: Emitter, call: Call) -> None:
    place = begin_entry(gen, call)
    store_values(gen, call, place)
    signal = f"DTL_WORD({at(gen, place.fields[0])})" if place.fields else _SIGSTOP
    # The helper signals whatever is running, which is not always the probe's thread.
    gen.fault(f"f->task || (u64){signal} - 1 >= 64", FaultKind.ILLEGAL_OPERATION)
    gen.line(f"bpf_send_signal({signal});")


BUILTINS = (
    *printing.BUILTINS,
    *stack_actions.BUILTINS,
    *aggregating.BUILTINS,
    *aggregation_actions.BUILTINS,
    *speculation.BUILTINS,
    Builtin(
        Kind.ACTION,
        "void exit(int)",
        "Stops tracing, runs END, and exits with that status.",
        _emit_exit,
        _check_plain,
    ),
    Builtin(
        Kind.ACTION,
        "void setopt(string, [string])",
        "Sets an option that shapes the output, from here on.",
        emit_entry,
        _check_plain,
    ),
    Builtin(
        Kind.ACTION,
        "void ftruncate()",
        "Empties the file that the text output goes to.",
        emit_entry,
        _check_plain,
    ),
    Builtin(
        Kind.ACTION,
        "void raise(int)",
        "Sends a signal to the current process. It needs -w.",
        _emit_raise,
        _check_plain,
    ),
    Builtin(
        Kind.ACTION,
        "void stop()",
        "Stops the current process, until it gets SIGCONT. It needs -w.",
        _emit_raise,
        _check_plain,
    ),
    *(
        Builtin(Kind.ACTION, signature, f"Refused: {reason}.", lambda gen, call: None)
        for signature, reason in _REFUSED.items()
    ),
)


def finish_clause(checker: Checking, clause: Clause) -> Clause:
    """Checks the clause's actions together, and plans its record if it has one."""
    if problems := [*speculation.misplaced(clause), *_forbidden(checker, clause)]:
        raise CompileError(problems)
    noted = speculation.deferred(clause.calls)
    if clause.body and not noted and not any(isinstance(c.detail, Detail) for c in clause.calls):
        return clause
    plan = plan_record(clause, noted, checker.namespace.layouts)
    return clause._replace(detail=plan, needs=clause.needs | Needs.OUTPUT)


def _forbidden(checker: Checking, clause: Clause) -> Iterator[Diagnostic]:
    for call in clause.calls:
        name = call.builtin.name
        if reason := _REFUSED.get(call.builtin.signature):
            yield Diagnostic("D_UNSUPPORTED", f"{name}() is not available: {reason}", call.span)
        elif name in speculation.DESTRUCTIVE and not checker.options.destructive:
            message = f"{name}() is a destructive action, and those are not allowed"
            hint = "allow them with -w, or with #pragma D option destructive"
            yield Diagnostic("D_DESTRUCTIVE", message, call.span, hint)
