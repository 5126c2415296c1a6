"""`for`, `while`, `break` and `continue`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dtl.check import operators
from dtl.check.expressions import Expressions
from dtl.ir.tree import Assign, Jump, Lifetime, Loop, Statement, Stored
from dtl.lang import syntax as s
from dtl.lang.diagnostics import error

_Check = Callable[[Sequence[s.Statement]], tuple[Statement, ...]]


class Loops:
    def __init__(self, expressions: Expressions, statements: _Check) -> None:
        self._expressions, self._statements = expressions, statements
        self._checker = expressions.checker
        self._depth = 0

    def loop(self, node: s.Loop) -> tuple[Statement, ...]:
        checker, condition = self._checker, None
        first = self._statements(node.first)
        earlier = len(checker.calls)
        if node.condition is not None:
            with checker.collecting(node.span):
                condition = self._expressions.condition(node.condition)
                operators.require_testable(condition, "a loop")
        self._depth += 1
        try:
            body = self._statements(node.body)
        finally:
            self._depth -= 1
        step = self._statements(node.step)
        self._warn_of_sharing(step)
        return (*first, Loop(condition, body, step, tuple(checker.calls[earlier:]), node.span))

    def jump(self, node: s.Jump) -> Jump:
        if not self._depth:
            hint = "to pass over the rest of a clause, use a predicate or if/else"
            raise error("D_SYNTAX", node.span, f"{node.keyword} is outside any loop", hint)
        return Jump(node.keyword, node.span)

    def _warn_of_sharing(self, step: Sequence[Statement]) -> None:
        """`for (i = 0; ...)` is a habit from C, but in D all threads share that `i`."""
        probes = self._checker.probes or ()
        if all(each.provider == "dtrace" or each.name.startswith("tick-") for each in probes):
            return
        for target in (each.target for each in step if isinstance(each, Assign)):
            if isinstance(target, Stored) and not target.keys:
                _, name, lifetime, *_ = target.variable
                if lifetime is Lifetime.GLOBAL:
                    self._checker.world.warn(
                        f"a loop steps the global {name}, so threads that fire together will "
                        f"upset each other's turns; use this->{name}"
                    )
