"""All the actions and aggregating functions, and the rules that span a clause."""

from __future__ import annotations

from collections.abc import Iterator

from dtl.abi.layout import FaultKind
from dtl.builtins import (
    aggregating,
    aggregation_actions,
    output_actions,
    printing,
    speculation,
    stack_actions,
)
from dtl.builtins.records import (
    Detail,
    at,
    begin_entry,
    check_plain,
    plan_record,
    store_values,
)
from dtl.builtins.stamps import stamp_needs
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Clause
from dtl.lang.diagnostics import CompileError, Diagnostic
from dtl.providers.base import Needs

_SIGSTOP = 19
_NO_WRITES = "dtl never writes to a process's memory"
_REFUSED = (  # the signature, whether DTrace counts it as destructive, and why it is refused
    ("void breakpoint()", True, "there is no kernel debugger to enter"),
    ("void chill(int)", True, "dtl never holds up the thread that it traces"),
    ("void copyout(void *, uintptr_t, size_t)", True, _NO_WRITES),
    ("void copyoutstr(string, uintptr_t, size_t)", True, _NO_WRITES),
    ("void panic()", True, "dtl never harms the system"),
    ("void pcap(any, int)", False, "dtl has no network probes"),
)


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
    *output_actions.BUILTINS,
    *stack_actions.BUILTINS,
    *aggregating.BUILTINS,
    *aggregation_actions.BUILTINS,
    *speculation.BUILTINS,
    Builtin(
        Kind.ACTION,
        "void exit(int)",
        "Stops tracing, runs END, and exits with that status.",
        _emit_exit,
        check_plain,
        ends_trace=True,
    ),
    Builtin(
        Kind.ACTION,
        "void raise(int)",
        "Sends a signal to the current process. It needs -w.",
        _emit_raise,
        check_plain,
        Needs.SIGNALS,
        destructive=True,
    ),
    Builtin(
        Kind.ACTION,
        "void stop()",
        "Stops the current process, until it gets SIGCONT. It needs -w.",
        _emit_raise,
        check_plain,
        Needs.SIGNALS,
        destructive=True,
    ),
    *(
        Builtin(
            Kind.ACTION,
            signature,
            f"Refused: {reason}.",
            lambda gen, call: None,
            destructive=destructive,
            refusal=reason,
        )
        for signature, destructive, reason in _REFUSED
    ),
)


def finish_clause(checker: Checking, clause: Clause) -> Clause:
    """Checks the clause's actions together, and plans its record if it has one."""
    if problems := [*speculation.misplaced(clause), *_forbidden(checker, clause)]:
        raise CompileError(problems)
    noted = speculation.deferred(clause.calls)
    if clause.body and not noted and not any(isinstance(c.detail, Detail) for c in clause.calls):
        return clause
    stamped = checker.options.timeline
    plan = plan_record(clause, noted, checker.namespace.next_id("record"), stamped)
    needs = clause.needs | Needs.OUTPUT | (stamp_needs(clause) if stamped else Needs.NOTHING)
    return clause._replace(detail=plan, needs=needs)


def _forbidden(checker: Checking, clause: Clause) -> Iterator[Diagnostic]:
    for call in clause.calls:
        name = call.builtin.name
        if reason := call.builtin.refusal:
            yield Diagnostic("D_UNSUPPORTED", f"{name}() is not available: {reason}", call.span)
        elif call.builtin.destructive and not checker.options.destructive:
            message = f"{name}() is a destructive action, and those are not allowed"
            hint = "allow them with -w, or with #pragma D option destructive"
            yield Diagnostic("D_DESTRUCTIVE", message, call.span, hint)
