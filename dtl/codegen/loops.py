"""`for` and `while` to C. c/loop.h says how they get past the verifier."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from dtl.abi.layout import FaultKind
from dtl.abi.linkage import Library
from dtl.base.ctext import CText
from dtl.codegen import records
from dtl.codegen.arithmetic import negated
from dtl.ir.tree import Jump, Loop, Statement

if TYPE_CHECKING:
    from dtl.codegen.emitter import ClauseEmitter


class Loops:
    """Those of the function at hand. No value but the firing lives from a statement to the next,
    so a jump into the middle of the function is safe."""

    def __init__(self, gen: ClauseEmitter) -> None:
        self._gen = gen
        self.count = 0
        self._open: list[int] = []

    def loop(self, loop: Loop, action: int) -> None:
        gen = self._gen
        gen.include("loop.h")
        gen.require(Library(constants={"maxloops": gen.options.maxloops}))
        self.count = number = self.count + 1
        gen.code.comment(loop.span.text.partition("{")[0])
        gen.line(f"loop_{number}:")
        gen.line("DTL_FORGET();")
        if loop.condition:
            with gen.temporaries():
                gen.line(f"if ({negated(gen.value(loop.condition))})")
            gen.line(f"\tgoto break_{number};")
        limit = "DTL_CONST(maxloops)"
        gen.fault(f"++DTL_SCRIPT->turns > {limit}", FaultKind.TOO_MANY_TURNS, limit)
        gen.fault("dtl_loops_overdue(f)", FaultKind.LOOP_TOO_SLOW)
        self._open.append(number)
        self._statements(loop.body, action)
        self._open.pop()
        gen.line(f"continue_{number}:")
        self._statements(loop.step, action)
        gen.line("DTL_FORGET();")
        with gen.temporaries():
            records.end_turn(gen, loop.calls)
        gen.line(f"DTL_SCRIPT->resume = {number};")
        gen.line("return DTL_AGAIN;")
        gen.line(f"break_{number}:")
        gen.line("DTL_FORGET();")

    def _statements(self, statements: Iterable[Statement], action: int) -> None:
        for statement in statements:
            self._gen.line("DTL_FORGET();")
            self._gen.statement(statement, action)

    def jump(self, jump: Jump) -> None:
        self._gen.line(f"goto {jump.keyword}_{self._open[-1]};")


def write_callback(out: CText, name: str, code: CText, loops: int, passes_keys: bool) -> str:
    """Defines a function that has loops, and gives the C that runs it."""
    out.line(f"DTL_INLINE u64 {name}_turn(struct dtl_firing *f)")
    with out.block():
        for number in range(1, loops + 1):
            out.line(f"if (DTL_SCRIPT->resume == {number})")
            out.line(f"\tgoto loop_{number};")
        out.extend(code)
    out.line()
    out.line(f"DTL_STATIC({name}, u64 turn, struct dtl_firing **context)")
    with out.block():
        out.line(f"struct dtl_firing *f = {'dtl_as_map_value' * passes_keys}(*context);")
        out.line(f"return !f || {name}_turn(f) != DTL_AGAIN;")
    out.line()
    return f"DTL_RUN_LOOPS(DTL_CALLBACK({name}))"
