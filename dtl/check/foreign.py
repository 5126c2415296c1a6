"""The operators that treat values of C++, Go and Rust by their own languages' rules.

Each falls back on D's rule, and imports the others only for a value that has them.
"""

from __future__ import annotations

from dtl.base.source import Span
from dtl.builtins import located_values
from dtl.builtins.stand_ins import is_special, original
from dtl.check import operators
from dtl.check.checker import Checker
from dtl.ir import conversions as c
from dtl.ir.tree import Expression, Stored, Translation
from dtl.lang import types as t
from dtl.lang.diagnostics import error
from dtl.lang.syntax import Token


def _is_foreign(value: Expression) -> bool:
    return is_special(original(value).type) and not isinstance(value, Translation)


def stand_in(checker: Checker, value: Expression) -> Expression:
    if not is_special(value.type) or original(value) is not value:
        return value
    from dtl.builtins import target_values

    return target_values.stand_in(checker, value)


def condition(value: Expression) -> Expression:
    """An interface or an optional as 0 or 1; anything else as it is."""
    if not _is_foreign(value):
        return value
    from dtl.builtins import target_values

    return target_values.truth(original(value)) or value


def comparands(sign: str, left: Expression, right: Expression) -> tuple[Expression, Expression]:
    """`err != NULL` asks what `err` does as a condition."""
    if sign == "^^":
        return condition(left), condition(right)
    if sign not in ("==", "!=") or not (c.is_null(left) or c.is_null(right)):
        return left, right
    for value, null in ((left, right), (right, left)):
        if null.span.text[:1].isdigit() and condition(value) is not value:
            message = f"{value.span.text} can be compared with NULL, but not with a number"
            raise error("D_OP_INCOMPAT", null.span, message, "* gives the value in an optional")
    return condition(left), condition(right)


def unary(checker: Checker, sign: str, operand: Expression, span: Span) -> Expression | None:
    """None where D's rule holds."""
    if (
        sign == "*"
        and isinstance(operand, Stored)
        and isinstance(operand.type, t.Integer | t.String)
    ):
        _keep_whole(checker, operand.variable.name)
    if not _is_foreign(operand):
        return None
    from dtl.builtins import target_values

    own = original(operand)
    if sign == "sizeof":
        return operators.sizeof(own.type, span)
    if sign == "&":
        return target_values.address(own) or operators.address(own, span)
    if sign == "!":
        return operators.unary(sign, condition(operand), span)
    if sign == "stringof":
        found = target_values.as_text(checker, own)
    elif sign == "*":
        found = target_values.dereference(own) or operators.dereference(own, span)
    else:
        return None
    return found and found._replace(span=span)


def element(base: Expression, subscript: Expression, span: Span) -> Expression:
    if _is_foreign(base):
        from dtl.builtins import target_values

        if found := target_values.element(original(base), subscript, span):
            return found
    return operators.element(base, subscript, span)


def select(checker: Checker, base: Expression, sign: str, name: Token, span: Span) -> Expression:
    if isinstance(base, Stored) and isinstance(base.type, t.String):
        _keep_whole(checker, base.variable.name)
    if not _is_foreign(base):
        return operators.select(base, sign, name, span)
    from dtl.builtins import target_values

    found, is_member = target_values.select(original(base), name.text, span)
    if is_member:
        return located_values.present(found)
    return operators.select(found, "." if isinstance(found.type, t.Struct) else sign, name, span)


def _keep_whole(checker: Checker, variable: str) -> None:
    """A script that writes `this->name.len` or `*self->count` wants the struct or the reference in
    that variable, and not what it stands for. This has it checked again, with the name hidden."""
    if variable not in checker.hidden:
        checker.assumed.add(variable)


def first_assigned(checker: Checker, name: str, value: Expression) -> Expression:
    """A new variable gets a copy of text or a number, which outlives the target's own."""
    is_copied = isinstance(value.type, t.String | t.Integer | t.Floating)
    return value if is_copied and name not in checker.hidden else original(value)


def assigned(target: Expression, value: Expression) -> Expression:
    own = original(value)
    return own if c.same(target.type, own.type) else value


def cast(operand: Expression, type: t.Type, span: Span) -> Expression:
    """A reference gives its address to a cast that could not take what it stands for."""
    own = original(operand)
    if isinstance(own.type, t.Pointer) and not isinstance(operand.type, t.Pointer):
        is_number = isinstance(type, t.Integer) and isinstance(operand.type, t.Integer)
        operand = own if t.is_scalar(type) and not is_number else operand
    return operators.cast(operand, type, span)
