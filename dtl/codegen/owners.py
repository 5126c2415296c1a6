"""The C that reaches the self-> variables of a thread or of a goroutine.

A variable follows goroutines if some clause uses it at a probe that a program's own code fires.
Any other stays with the thread: from `sched:::on-cpu` to `off-cpu`, a thread runs many goroutines.
That is known only once all the clauses are written, so they name a macro for it.
"""

from __future__ import annotations

from dtl.base.ctext import CText
from dtl.builtins.goroutines import use_owners
from dtl.codegen.dispatch import FIRING, function
from dtl.codegen.writer import Writer
from dtl.ir.builtin import Emitter
from dtl.ir.tree import Variable
from dtl.providers.registry import route


class Owners:
    def __init__(self, out: Writer, gen: Emitter) -> None:
        self._out, self._gen = out, gen
        self._follows: dict[int, bool] = {}  # by the variable's id
        self._is_in_code: dict[int, bool] = {}  # by the clause's id
        self._blocks: dict[str, None] = {}

    def block(self, variable: Variable, block: str, create: str) -> str:
        """A pointer to the owner's block, which is NULL if it has none."""
        self._blocks[block] = None
        return f"own_{block}(f, {self._use(variable)}, {create})"

    def write_key(self, variable: Variable, at: str, create: str) -> None:
        self._out.line(f"dtl_write_owner(f, DTL_AT({at}), {self._use(variable)}, {create});")

    def define(self, out: CText) -> None:
        """Writes what the clauses have named. It goes above them."""
        for number, follows in self._follows.items():
            out.line(f"#define FOLLOWS_GOROUTINES_{number} {follows:d}")
        for block in self._blocks:
            table, size = self._out.storage.of_goroutines(block)
            with function(out, f"prepare_{table}", ", u64 create"):
                out.line(f"return dtl_prepare_block(f, DTL_MAP({table}), {size}, create);")
            out.line(f"DTL_INLINE u8 *own_{block}({FIRING}, u64 follows_goroutines, u64 create)")
            with out.block():
                prepared = f"DTL_CONST(meets_go) && prepare_{table}(f, create)"
                out.line(f"if (follows_goroutines && {prepared})")
                out.line(f"\treturn bpf_map_lookup_elem(DTL_MAP({table}), &f->goroutine);")
                out.line(f"return dtl_thread(DTL_MAP({block}), create);")
            out.line()

    def _use(self, variable: Variable) -> str:
        clause = self._out.clause
        if clause.id not in self._is_in_code:
            providers = (each for one in clause.enablings for each in route(one.description))
            self._is_in_code[clause.id] = any(each.fired_by_code for each in providers)
        self._follows[variable.id] = self._follows.get(variable.id) or self._is_in_code[clause.id]
        use_owners(self._gen)
        self._out.passes_keys = True
        return f"FOLLOWS_GOROUTINES_{variable.id}"
