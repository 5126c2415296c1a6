"""What `xlate` gives: one member at a time, or the whole struct."""

from __future__ import annotations

import re

from dtl.base.source import Span
from dtl.check import operators
from dtl.check.checker import Checker
from dtl.ir import conversions as c
from dtl.ir.tree import Bind, Compound, Expression, Parameter, Translation
from dtl.lang.diagnostics import error
from dtl.lang.syntax import Token
from dtl.lang.types import Struct


def select(checker: Checker, base: Translation, sign: str, name: Token, span: Span) -> Expression:
    translator = checker.namespace.translators[base.translator]
    struct = operators.selected_struct(base, sign, span)
    if reason := _why_left_out("".join(checker.world.library()), struct, name.text):
        raise error("D_XLATE_NOCONV", name.span, f"{name.text} is left out on Linux: {reason}")
    operators.find_member(struct, name, "D_XLATE_NOCONV")
    if name.text not in translator.members:
        message = f"the translator to {translator.output.name} gives no {name.text}"
        raise error("D_XLATE_NOCONV", name.span, message)
    body = checker.expand(translator.members[name.text], span)
    return bind((translator.input,), (base.operand,), body, span)


def _why_left_out(library: str, struct: Struct, name: str) -> str:
    """A struct of the library says so in a comment: `/* left out: one, other: the reason */`."""
    if any(member.name == name for member in struct.members):
        return ""
    body = re.search(rf"{re.escape(struct.name)} {{[^}}]*", library)
    for names, reason in re.findall(r"(?s)/\* left out: (.*?): (.*?)\*/", body[0] if body else ""):
        if name in re.findall(r"\w+", names):
            return " ".join(word for word in reason.split() if word != "*")
    return ""


def whole(checker: Checker, value: Expression) -> Expression:
    """A translated struct as a plain value; anything else as it is."""
    if not isinstance(value, Translation) or not isinstance(value.type, Struct):
        return value
    translator = checker.namespace.translators[value.translator]
    members = tuple(
        (member, checker.expand(expansion, value.span))
        for member in value.type.fields()
        if (expansion := translator.members.get(member.name)) and not c.is_dynamic(expansion.body)
    )
    body = Compound(members, value.type, value.span)
    return bind((translator.input,), (value.operand,), body, value.span)


def bind(
    parameters: tuple[Parameter, ...],
    arguments: tuple[Expression, ...],
    body: Expression,
    span: Span,
) -> Expression:
    if isinstance(body, Translation):  # it stays one, so that its members can be taken
        return body._replace(operand=bind(parameters, arguments, body.operand, span), span=span)
    return Bind(parameters, arguments, body, body.type, span)
