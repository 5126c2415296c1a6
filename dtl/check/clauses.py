"""Clauses: their probes, predicates and statements."""

from __future__ import annotations

from collections.abc import Sequence

from dtl.base.errors import DtlError
from dtl.builtins import actions
from dtl.builtins.registry import BUILTINS
from dtl.check import calls, operators
from dtl.check.expressions import Expressions
from dtl.check.loops import Loops
from dtl.check.names import NO_TARGET
from dtl.check.waiting import Waiting
from dtl.ir import conversions as c
from dtl.ir.builtin import Kind
from dtl.ir.tree import (
    AggregationRef,
    Call,
    Clause,
    Constant,
    Enabling,
    Expression,
    If,
    Statement,
)
from dtl.lang import hints
from dtl.lang import syntax as s
from dtl.lang.diagnostics import CompileError, error
from dtl.providers.base import Description, Needs, Probe

_UNDEFINED = ("D_IDENT_UNDEF", "D_VAR_UNDEF")
_FIXED_IDS = {"1": "BEGIN", "2": "END", "3": "ERROR"}


class Clauses:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions = expressions
        self._checker = expressions.checker
        self._matched: dict[Description, tuple[Probe, ...]] = {}  # a long script repeats a few
        self._loops = Loops(expressions, self._statements)
        self._waiting = Waiting(self._checker)

    def check(self, written: s.Clause) -> Clause:
        checker = self._checker
        enablings = []
        for pattern in written.patterns:
            with checker.collecting(pattern.span):
                enablings.append(self._enabling(pattern))
        return self._waiting.check(written, enablings, lambda: self._clause(written, enablings))

    def _clause(self, written: s.Clause, enablings: Sequence[Enabling]) -> Clause:
        checker = self._checker
        checker.calls, checker.needs, checker.captures = [], Needs.NOTHING, {}
        errors = len(checker.diagnostics)
        predicate, body = self._contents(written)
        number, used = checker.namespace.next_id("clause"), tuple(checker.calls)
        clause = Clause(
            number,
            written.span,
            tuple(enablings),
            predicate,
            body,
            used,
            checker.needs,
            checker.captures,
        )
        if len(checker.diagnostics) == errors:
            with checker.collecting(written.span):
                clause = actions.finish_clause(checker, clause)
                self._ask_providers(clause)
        return clause

    def _enabling(self, pattern: s.Pattern) -> Enabling:
        world, span = self._checker.world, pattern.span
        description = _by_id(pattern) or Description(*pattern.fields, pattern.quoted)
        if "$target" in description.provider and world.target() is None:
            raise error("D_MACRO_UNDEF", span, "$target stands for no process", NO_TARGET)
        habit = hints.for_probe(span.text)
        try:
            probes = self._matched.get(description) or tuple(world.match(description))
        except DtlError as problem:
            raise error("D_PDESC_ZERO", span, str(problem), habit) from None
        if not probes and (habit or not self._checker.options.zdefs):
            message = f"probe description {description} does not match any probes"
            raise error("D_PDESC_ZERO", span, message, habit or world.explain(description))
        self._matched[description] = probes
        return Enabling(description, probes, span)

    def _ask_providers(self, clause: Clause) -> None:
        for enabling in clause.enablings:
            for probe in enabling.probes:
                if reason := self._checker.world.refuse(probe, clause.needs):
                    raise error("D_VAR_UNSUP", enabling.span, reason)

    def _contents(self, clause: s.Clause) -> tuple[Expression | None, tuple[Statement, ...]]:
        """A predicate may use a variable that only the body declares, as `/!seen/ { seen = 1 }`."""
        if clause.predicate is None:
            return None, self._statements(clause.body)
        predicate, deferred = None, False
        with self._checker.collecting(clause.predicate.span):
            try:
                predicate = self._predicate(clause.predicate)
            except CompileError as problem:
                deferred = all(found.tag in _UNDEFINED for found in problem.diagnostics)
                if not deferred:
                    raise
        body = self._statements(clause.body)
        if deferred:
            with self._checker.collecting(clause.predicate.span):
                predicate = self._predicate(clause.predicate)
        return predicate, body

    def _predicate(self, written: s.Expression) -> Expression:
        predicate = self._expressions.condition(written)
        operators.require_testable(predicate, "a predicate", "D_PRED_SCALAR")
        return predicate

    def _statements(self, written: Sequence[s.Statement]) -> tuple[Statement, ...]:
        statements: list[Statement] = []
        for statement in written:
            with self._checker.collecting(statement.span), self._waiting.excusing(statement):
                statements += self._statement(statement)
        return tuple(statements)

    def _statement(self, node: s.Statement) -> tuple[Statement, ...]:
        match node:
            case s.If():
                return self._branch(node, "if")
            case s.Loop():
                return self._loops.loop(node)
            case s.Jump():
                return (self._loops.jump(node),)
            case s.Operation("?:", (condition, then, otherwise), span) if _acts(node):
                return self._branch(s.If(condition, (then,), (otherwise,), span), "operator ?:")
            case s.Operation(",", operands):
                return self._statements(operands)
            case s.Assignment("", target) if name := _aggregation_name(target):
                try:
                    return (self._aggregate(node),)
                except CompileError:
                    self._checker.broken.add(name)
                    raise
            case s.Call(_, written, span):
                builtin = self._expressions.function(node)
                arguments = self._expressions.each(written)
                statement = calls.call(self._checker, builtin, arguments, span, alone=True)
            case _:
                statement = self._expressions.check(node)
        if isinstance(statement, AggregationRef):
            hint = f"assign it, as in {node.span.text} = count(); or print it with printa()"
            raise error("D_AGG_NULL", node.span, "this aggregation is given no function", hint)
        if isinstance(statement, Call) and statement.builtin.kind is Kind.AGGREGATING:
            message = f"{statement.builtin.name}() must be assigned to an aggregation"
            raise error("D_CG_EXPR", node.span, message, f"write @name = {node.span.text}")
        if c.is_dynamic(statement):
            raise error("D_CG_DYN", node.span, "a translation is no statement; use its members")
        return (statement,)

    def _branch(self, node: s.If, user: str) -> tuple[Statement, ...]:
        condition = None
        with self._checker.collecting(node.span):
            condition = self._expressions.condition(node.condition)
            operators.require_testable(condition, user)
        if isinstance(condition, Constant) and user != "if":
            # DTrace never looks at the other arm. Shell wrappers count on that, and use one
            # aggregation with different keys in arms that their options choose between.
            return self._statements(node.then if condition.value else node.otherwise)
        then, otherwise = self._statements(node.then), self._statements(node.otherwise)
        return (If(condition, then, otherwise, node.span),) if condition else ()

    def _aggregate(self, node: s.Assignment) -> Expression:
        expressions, value = self._expressions, node.value
        builtin = expressions.function(value) if isinstance(value, s.Call) else None
        if not isinstance(value, s.Call) or not builtin or builtin.kind is not Kind.AGGREGATING:
            expressions.each((node.target,) if _acts(value) else (node.target, value))
            message = "an aggregation takes an aggregating function, such as count() or sum()"
            hint = f"for a plain value, use a variable: {node.target.span.text.lstrip('@')} = ..."
            raise error("D_AGG_FUNC", value.span, message, hint)
        target, *arguments = expressions.each((node.target, *value.arguments))
        assert isinstance(target, AggregationRef)
        return calls.call(self._checker, builtin, arguments, node.span, target=target)


def _by_id(pattern: s.Pattern) -> Description | None:
    """Only the first three probes have ids that a script can know."""
    number = pattern.span.text
    if not number.isdigit():
        return None
    if number not in _FIXED_IDS:
        message = f"a script cannot name probe {number} by its id, which changes from run to run"
        raise error("D_PDESC_INVAL", pattern.span, message, "write its description")
    return Description("dtrace", "", "", _FIXED_IDS[number])


def _aggregation_name(node: s.Expression) -> str:
    while isinstance(node, s.Index):
        node = node.base
    return node.name if isinstance(node, s.Name) and node.name.startswith("@") else ""


def _acts(node: s.Expression) -> bool:
    """Whether it is an action, or chooses among things of which one is."""
    match node:
        case s.Operation("?:" | ",", operands):
            return any(map(_acts, operands[-2:]))
        case s.Assignment(_, target):
            return bool(_aggregation_name(target))
        case s.Call(s.Name(name)):
            return name in BUILTINS and BUILTINS[name].kind is Kind.ACTION
    return False
