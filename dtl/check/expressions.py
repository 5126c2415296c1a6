"""Walks an expression as it was written, and gives it checked."""

from __future__ import annotations

from collections.abc import Sequence

from dtl.base.errors import did_you_mean
from dtl.base.source import Span
from dtl.builtins import named_values
from dtl.builtins.registry import BUILTINS
from dtl.builtins.stand_ins import original
from dtl.check import assignments, calls, foreign, member_pointers, names, operators, translations
from dtl.check.checker import Checker
from dtl.check.type_names import TypeNames
from dtl.ir import conversions as c
from dtl.ir.builtin import Builtin
from dtl.ir.namespace import Inline
from dtl.ir.tree import AggregationRef, Constant, Expression, Field, Stored, Text, Translation
from dtl.lang import hints
from dtl.lang import syntax as s
from dtl.lang import types as t
from dtl.lang.diagnostics import CompileError, error
from dtl.lang.types import Pointer, Space, Type
from dtl.providers.base import Needs


class Expressions:
    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self.types = TypeNames(checker, self.check)

    def check(self, node: s.Expression) -> Expression:
        checker = self.checker
        checker.depth += 1
        try:
            checker.spend(node.span)
            result = member_pointers.directed(checker.namespace, self._dispatch(node))
        finally:
            checker.depth -= 1
        if isinstance(result.type, Pointer) and result.type.space is Space.USER:
            checker.needs |= Needs.USER_MEMORY
        return foreign.stand_in(checker, result)

    def condition(self, node: s.Expression) -> Expression:
        return foreign.condition(self.check(node))

    def each(self, nodes: Sequence[s.Expression]) -> list[Expression]:
        """Checks them all, even after one has failed."""
        results, problems = [], []
        for node in nodes:
            try:
                results.append(self.check(node))
            except CompileError as problem:
                problems.append(problem)
        if problems:
            raise CompileError(found for problem in problems for found in problem.diagnostics)
        return results

    def _dispatch(self, node: s.Expression) -> Expression:
        checker = self.checker
        match node:
            case s.Number(value, type, span):
                return Constant(value, type, span)
            case s.Text(text, span):
                return Text(text, checker.string, span)
            case s.Name(name, span):
                return names.value(checker, name, span)
            case s.Operation(sign, (operand,), span):
                return self._unary(sign, operand, span)
            case s.Operation("?:", operands, span):
                condition, then, otherwise = self.each(operands)
                return operators.choose(foreign.condition(condition), then, otherwise, span)
            case s.Operation("&&" | "||"):
                return self._logical(node)
            case s.Operation(sign, operands, span):
                left, right = foreign.comparands(sign, *self.each(operands))
                if sign == "*":
                    self._warn_of_overflow(left, right, span)
                return operators.binary(sign, left, right, span)
            case s.Assignment():
                return self._assignment(node)
            case s.Call():
                return calls.call(
                    checker, self.function(node), self.each(node.arguments), node.span
                )
            case s.Index():
                return self._index(node)
            case s.Select(s.Name(named_values.NAME), "->", member, span) if self._has_no_locals():
                return named_values.select(checker, member.text, span)
            case s.Select(written, sign, member, span):
                base = self.check(written)
                if isinstance(base, Translation):
                    return translations.select(checker, base, sign, member, span)
                return foreign.select(checker, base, sign, member, span)
            case s.TypeOperation():
                return self._with_type(node)

    def _has_no_locals(self) -> bool:
        """A script's own variable of that name comes before the probe's values."""
        name = named_values.NAME
        return name not in self.checker.parameters and name not in self.checker.namespace.names

    def _warn_of_overflow(self, left: Expression, right: Expression, span: Span) -> None:
        """DTrace multiplies constants in 64 bits, and scripts spell out seconds that way."""
        if not (isinstance(left, Constant) and isinstance(right, Constant)):
            return
        are_integers = isinstance(left.type, t.Integer) and isinstance(right.type, t.Integer)
        type = c.common_type(left, right) if are_integers else t.LONG
        product = left.value * right.value
        if type.signed and type.size < t.LONG.size and t.wrap(product, type) != product:
            file, line, *_ = span.position
            self.checker.world.warn(
                f"{file}:{line}: {span.text} overflows an int, and is {t.wrap(product, type)}; "
                f"for {product}, put an L after the first number"
            )

    def _logical(self, node: s.Operation) -> Expression:
        """Shell wrappers switch parts of a script off with constants, `$target` and all."""
        checker, reachable = self.checker, self.checker.reachable
        left = self.condition(node.operands[0])
        decided = isinstance(left, Constant) and bool(left.value) == (node.operator == "||")
        checker.reachable &= not decided
        try:
            right = self.condition(node.operands[1])
        finally:
            checker.reachable = reachable
        result = operators.binary(node.operator, left, right, node.span)
        return Constant(int(node.operator == "||"), t.INT, node.span) if decided else result

    def function(self, call: s.Call) -> Builtin:
        span = call.function.span
        if not isinstance(call.function, s.Name):
            raise error("D_FUNC_IDENT", span, "only a function's name can be called")
        name = call.function.name
        builtin = BUILTINS.get(name)
        if builtin and not builtin.is_variable:
            return builtin
        if builtin or name in self.checker.namespace.names:
            raise error("D_FUNC_IDKIND", span, f"{name} is not a function")
        functions = (other for other, known in BUILTINS.items() if not known.is_variable)
        hint = hints.for_name(name) or did_you_mean(name, functions)
        raise error("D_FUNC_UNDEF", span, f"there is no function {name}", hint)

    def _unary(self, sign: str, written: s.Expression, span: Span) -> Expression:
        checker = self.checker
        if sign.endswith(("++", "--")):
            target = self._target(written, t.INT64)
            return assignments.step(checker, sign[-2:], target, sign[0] == "x", span)
        if isinstance(written, s.Name):
            name = written.name
            if sign == "&" and "`" in name:
                return names.symbol_address(checker, name, span)
            may_be_type = sign == "sizeof" and name.isidentifier() and names.is_free(checker, name)
            if may_be_type and (type := checker.named_type(name)):
                return operators.sizeof(type, span)
        array = _variable_name(written) if isinstance(written, s.Index) else ""
        if sign == "!" and array.isidentifier() and names.is_free(checker, array):
            # As in DTrace, `/!pending[disk]/` declares an array that a later clause counts in.
            operand = self._target(written, t.INT64)
        else:
            operand = self.check(written)
        if found := foreign.unary(checker, sign, operand, span):
            return found
        if sign == "sizeof":
            if isinstance(operand, Field) and operand.member.bits:
                raise error("D_SIZEOF_BITFIELD", span, "cannot apply sizeof to a bit-field")
            if isinstance(written, s.Text):
                return Constant(len(written.value) + 1, t.SIZE, span)
            return operators.sizeof(operand.type, span)
        if sign == "stringof":
            return operators.stringof(operand, checker.string, span)
        if sign == "&":
            return operators.address(operand, span)
        if sign != "*":
            return operators.unary(sign, operand, span)
        if isinstance(operand, Translation) and isinstance(operand.type, Pointer):
            return operand._replace(type=operand.type.target, span=span)
        return operators.dereference(operand, span)

    def _with_type(self, node: s.TypeOperation) -> Expression:
        type, span = self.types.resolve(node.type), node.span
        if node.operand is None:
            return operators.sizeof(type, span)
        if node.operator == "offsetof":
            member = node.operand.span
            return operators.offsetof(type, s.Token("NAME", member.text, member), span)
        if node.operator == "xlate":
            return self.checker.translate(self.check(node.operand), type, span, "D_XLATE_NONE")
        return foreign.cast(self.check(node.operand), type, span)

    def _index(self, node: s.Index) -> Expression:
        checker, span = self.checker, node.span
        if isinstance(node.base, s.Name):
            name = node.base.name
            if name.startswith("@"):
                return AggregationRef(name[1:], self.keys(node), span)
            if names.is_keyed(checker, name):
                return names.keyed(checker, node.base, self.keys(node), span)
            if names.is_free(checker, name):
                _require_not_local(name, span)
                raise names.undefined(checker, name, node.base.span, "D_VAR_UNDEF")
        base, *keys = self.each((node.base, *node.keys))
        if isinstance(base, AggregationRef):
            hint = "give several keys as @name[a, b]"
            raise error("D_AGG_MDIM", span, "an aggregation has only one list of keys", hint)
        if len(keys) > 1:
            message = f"{node.base.span.text} is not an associative array, so it takes one index"
            raise error("D_ARR_BADREF", span, message)
        if isinstance(base, Translation):
            raise error("D_OP_DYN", span, f"cannot index {c.describe(base)}")
        return foreign.element(base, keys[0], span)

    def keys(self, node: s.Index) -> tuple[Expression, ...]:
        return tuple(calls.key(self.checker, key) for key in self.each(node.keys))

    def _assignment(self, node: s.Assignment) -> Expression:
        checker, name = self.checker, _variable_name(node.target)
        is_new = names.is_free(checker, name)
        if name.startswith("@") and not node.operator:
            message = "an aggregation is assigned only by a statement of its own"
            raise error("D_OP_DYN", node.span, message)
        if node.operator:
            if is_new:
                raise names.undefined(checker, name, node.target.span, "D_VAR_UNDEF")
            before = checker.assignments
            target, value = self.each((node.target, node.value))
            effects = checker.assignments != before
            return assignments.update(checker, node.operator, target, value, effects, node.span)
        try:
            value = translations.whole(checker, self._first_value(name, node.value))
            is_new = names.is_free(checker, name)
            value = foreign.first_assigned(checker, name, value) if is_new else value
            type = assignments.inferred_type(checker, name, value) if is_new else value.type
            target = self._target(node.target, type)
            return assignments.assign(checker, target, foreign.assigned(target, value), node.span)
        except CompileError:
            if is_new:
                checker.broken.add(name)
            raise

    def _first_value(self, name: str, written: s.Expression) -> Expression:
        """To DTrace, the second `x` of a first `x = x + 1` is a known variable with no value."""
        try:
            return self.check(written)
        except CompileError as problem:
            raise CompileError(
                found._replace(tag="D_VAR_UNDEF")
                if found.tag == "D_IDENT_UNDEF" and found.span.text == name
                else found
                for found in problem.diagnostics
            ) from None

    def _target(self, node: s.Expression, type: Type) -> Expression:
        """What is assigned to. A new name becomes a variable of that type."""
        checker, name = self.checker, _variable_name(node)
        if not names.is_free(checker, name):
            target = original(self.check(node))
            is_inline = isinstance(checker.namespace.names.get(name), Inline)
            if is_inline and not isinstance(c.root(target), Stored | Constant):
                raise error("D_OP_WRITE", node.span, f"{name} is an inline, and names no variable")
            return target
        keys: tuple[Expression, ...] = ()
        if isinstance(node, s.Index):
            _require_not_local(name, node.span)
            keys = self.keys(node)
            if not names.is_free(checker, name):  # a key has assigned it
                return self.check(node)
        variable = checker.declare(name, type, tuple(key.type for key in keys), node.span)
        return names.stored(checker, variable, keys, node.span)


def _variable_name(target: s.Expression) -> str:
    base = target.base if isinstance(target, s.Index) else target
    return base.name if isinstance(base, s.Name) else ""


def _require_not_local(name: str, span: Span) -> None:
    if name.startswith("this->"):
        message = f"{name} is not a declared array, and this-> has no associative ones"
        raise error("D_ARR_LOCAL", span, message)
