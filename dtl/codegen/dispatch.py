"""The functions that run the clauses of a probe in order, and ERROR's after a fault.

A clause is run for each of its descriptions whose bit is set in the probe's group. BPF has no
recursion, so a fault in one of ERROR's own clauses is only reported.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from dtl.abi.layout import WORD
from dtl.base.ctext import CText
from dtl.base.tuples import NamedTuple
from dtl.builtins.stamps import FIRING_TIME
from dtl.codegen.writer import Writer
from dtl.ir.tree import Clause
from dtl.providers.base import Needs

FIRING = "struct dtl_firing *f"

_FAULT = ", u64 fault, u64 epid"
_BATCH = 128  # enablings in one function; the compiler's time grows faster than its length

_Enablings = Sequence[tuple[int, Clause]]  # each with its bit


@contextmanager
def function(out: CText, name: str, parameters: str = "", *, called: bool = True) -> Iterator[None]:
    if called:
        out.line(f"DTL_IMPORT({name}, {FIRING}{parameters});")
    out.line(f"DTL_FUNCTION({name}, {FIRING}{parameters})")
    with out.block():
        out.line("if (!f)")
        out.line("\treturn 0;")
        yield
        if not out.lines[-1].startswith("\treturn"):
            out.line("return 0;")
    out.line()


class Dispatcher(NamedTuple):
    out: CText
    gen: Writer
    clauses: Sequence[Clause]
    calls: Mapping[int, Sequence[str]]  # the C that runs each part of a clause, by its id
    faulting: set[int]

    def write(self) -> None:
        out, gen = self.out, self.gen
        enablings = [(clause, each) for clause in self.clauses for each in clause.enablings]
        every = [(bit, clause) for bit, (clause, _) in enumerate(enablings)]
        on_error = [
            (bit, clause)
            for bit, (clause, enabling) in enumerate(enablings)
            if any((probe.provider, probe.name) == ("dtrace", "ERROR") for probe in enabling.probes)
        ]
        handler = self._write_handlers(on_error) if self.faulting else ""
        # A batch is one more level of calls, and a walk under ERROR leaves none to spare.
        deep = any(clause.needs & Needs.USER_STACK for _, clause in on_error)
        starts = range(0, len(every), _BATCH) if len(every) > _BATCH and not deep else ()
        for start in starts:
            with function(out, f"dispatch_from_{start}"):
                self._run_for_probe(every[start : start + _BATCH], handler)
        with function(out, "dtl_dispatch", called=False):
            if size := gen.storage.local_bytes:
                out.line(f"dtl_zero(DTL_AT({gen.area('locals', size)}), {size});")
            if "scratch" in gen.areas:
                out.line("DTL_SCRIPT->scratch_used = DTL_SCRIPT->scratch_inherited = 0;")
            if FIRING_TIME in gen.areas:
                out.line(f"DTL_WORD({gen.area(FIRING_TIME, WORD)}) = 0;")
            if "tokens" in gen.areas:
                out.line("DTL_SCRIPT->token_at = 0;")
            for start in starts:
                out.line(f"dispatch_from_{start}(f);")
            if not starts:
                self._run_for_probe(every, handler)

    def _write_handlers(self, on_error: _Enablings) -> str:
        """Gives the name of the function that deals with a fault."""
        out = self.out
        with function(out, "report_fault", _FAULT):
            out.line("dtl_record_fault(f, fault >> 8, fault & 0xff, DTL_SCRIPT->fault_value);")
        if not on_error:
            return "report_fault"
        self.gen.include("error.h")
        with function(out, "fire_error", _FAULT):
            out.line("report_fault(f, fault, epid);")
            out.line("dtl_enter_error(f, fault, epid);")
            out.line("DTL_FORGET();")
            self._look_up("DTL_CONST(error_group)", "DTL_CONTROL->exited")  # it is always there
            self._run(on_error, "report_fault")
            out.line("dtl_leave_error(f);")
        return "fire_error"

    def _run_for_probe(self, enablings: _Enablings, handler: str) -> None:
        self._look_up("f->group", "f->probe == DTL_CONST(end_probe)")
        self._run(enablings, handler)

    def _look_up(self, group: str, exited: str) -> None:
        self.out.line(f"u32 key = {group};")
        self.out.line("const u64 *group = bpf_map_lookup_elem(DTL_MAP(groups), &key);")
        self.out.line("if (!group)")
        self.out.line("\treturn 0;")
        self.out.line(f"u64 exited = {exited};")

    def _run(self, enablings: _Enablings, handler: str) -> None:
        out = self.out
        for bit, clause in enablings:
            first, *rest = self.calls[clause.id]
            can_fault = clause.id in self.faulting
            with out.block(f"if (dtl_enabled(group, {bit}, exited))"):
                out.line(f"u64 result = {first};" if rest or can_fault else f"{first};")
                for call in rest:
                    out.line("if (result == DTL_MORE)")
                    out.line(f"\tresult = {call};")
                if can_fault:
                    out.line("if (result)")
                    out.line(f"\t{handler}(f, result, {clause.id + 1});")
