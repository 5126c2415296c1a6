"""C's rules on which types mix and what they become, and arithmetic on constants."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from dtl.base.source import Span
from dtl.ir.tree import (
    Address,
    Binary,
    Conditional,
    Constant,
    Convert,
    Dereference,
    Element,
    Expression,
    Field,
    Late,
    Translation,
)
from dtl.lang import types as t
from dtl.lang.spelling import spelling
from dtl.lang.types import Array, Integer, Opaque, Pointer, Space, String, Struct, Type, Void


def _quotient(left: int, right: int) -> int:
    """C rounds towards zero."""
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


COMPARISONS: Mapping[str, Callable[[int, int], int]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATIONS: Mapping[str, Callable[[int, int], int]] = {
    **COMPARISONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda left, right: left << (right & 63),
    ">>": lambda left, right: left >> (right & 63),
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
    "^^": lambda left, right: bool(left) != bool(right),
}


def binary(sign: str, left: Expression, right: Expression, type: Type, span: Span) -> Expression:
    """The operation, or its result if both operands are constants."""
    if isinstance(left, Constant) and isinstance(right, Constant):
        return Constant(t.wrap(_OPERATIONS[sign](left.value, right.value), type), type, span)
    return Binary(sign, left, right, type, span)


def constant(expression: Expression) -> int | None:
    """The value of an integer constant expression. Unlike folding, this sees through `$target`."""
    if not isinstance(expression.type, Integer):
        return None
    match expression:
        case Constant(value) | Late(_, value):
            return value
        case Convert(operand, type) if (value := constant(operand)) is not None:
            return t.wrap(value, type)
        case Conditional(condition, then, otherwise) if (value := constant(condition)) is not None:
            return constant(then if value else otherwise)
        case Binary(sign, left, right, type) if sign != ",":
            first, second = constant(left), constant(right)
            if first is not None and second is not None and (second or sign not in "/%"):
                return t.wrap(_OPERATIONS[sign](first, second), type)
    return None


def is_null(expression: Expression) -> bool:
    return isinstance(expression, Constant) and expression.value == 0


def is_scalar(expression: Expression) -> bool:
    return t.is_scalar(expression.type) and not isinstance(expression, Translation)


def is_character(expression: Expression) -> bool:
    """Whether it is `s[n]` of a string."""
    return isinstance(expression, Element) and isinstance(expression.base.type, String)


def is_testable(expression: Expression) -> bool:
    """Whether it can be a condition. A stored stack is one, as it is 0 until it is assigned."""
    return is_scalar(expression) or isinstance(expression.type, Opaque)


def is_dynamic(expression: Expression) -> bool:
    """DTrace's word for what has no value of its own: a translation or an aggregation."""
    return isinstance(expression, Translation) or expression.type == t.AGGREGATION


def describe(expression: Expression) -> str:
    translated = "translated " if isinstance(expression, Translation) else ""
    return f'"{translated}{spelling(expression.type)}"'


def promoted(expression: Expression) -> Integer:
    type = expression.type
    assert isinstance(type, Integer)
    narrow_field = isinstance(expression, Field) and 0 < expression.member.bits < 32
    return t.INT if type.size < 4 or narrow_field else type


def common_type(left: Expression, right: Expression) -> Integer:
    """By the usual arithmetic conversions."""
    return max(promoted(left), promoted(right), key=lambda type: (type.size, not type.signed))


def same(first: Type, second: Type) -> bool:
    """Whether they differ at most in their typedef names and address spaces."""
    match first, second:
        case Integer(), Integer():
            return first.size == second.size and (first.signed == second.signed or first.size == 1)
        case Pointer(), Pointer():
            return same(first.target, second.target)
        case Array(), Array():
            return first.length == second.length and same(first.element, second.element)
        case Struct(), Struct():
            # One C type is described anew by each module that uses it.
            named = first.name == second.name and not first.name.endswith(")")
            sized = first.size == second.size or not (first.complete and second.complete)
            return first is second or (named and sized)
        case Opaque(), Opaque():
            return first == second
    return type(first) is type(second) and first.size == second.size


def pointee(type: Type) -> Type | None:
    """What a pointer points to, or what an array or a string consists of."""
    if isinstance(type, Pointer):
        return type.target
    if isinstance(type, Array):
        return type.element
    return t.CHAR if isinstance(type, String) else None


def compatible(wanted: Type, expression: Expression) -> bool:
    given = expression.type
    if is_dynamic(expression) or isinstance(given, Void):
        return False
    if isinstance(wanted, Integer):
        return isinstance(given, Integer)
    if t.is_text(wanted) and t.is_text(given):
        return True
    if is_null(expression) and isinstance(wanted, Pointer | String | Opaque):
        return True
    if isinstance(wanted, Pointer) and (target := pointee(given)) is not None:
        return Void in (type(target), type(wanted.target)) or same(wanted.target, target)
    return same(wanted, given)


def convert(expression: Expression, type: Type) -> Expression:
    """A pointer stays in its own address space, unless `type` names the user's."""
    given, span = expression.type, expression.span
    if isinstance(type, String):
        return expression if isinstance(given, String) else Convert(expression, type, span)
    if not isinstance(type, Integer | Pointer | Opaque):
        return expression
    expression = decay(expression)
    if isinstance(type, Pointer) and isinstance(expression.type, Pointer):
        space = Space.USER if type.space is Space.USER else expression.type.space
        type = type._replace(space=space)
    if type == t.BOOL and given != t.BOOL:
        return binary("!=", expression, Constant(0, expression.type, span), type, span)
    if isinstance(expression, Constant):
        return Constant(t.wrap(expression.value, type), type, span)
    return expression if expression.type == type else Convert(expression, type, span)


def decay(expression: Expression) -> Expression:
    """An array or a string as a pointer to its first element."""
    if isinstance(expression.type, Array | String):
        element = pointee(expression.type)
        assert element is not None
        return Address(expression, Pointer(element, space_of(expression)), expression.span)
    return expression


def root(place: Expression) -> Expression:
    """The whole of which a member or an element is a part."""
    while isinstance(place, Field | Element):
        place = place.base
    return place


def space_of(place: Expression) -> Space:
    """D's variables lie in the kernel's memory."""
    whole = root(place)
    if isinstance(whole, Dereference) and isinstance(whole.pointer.type, Pointer):
        return whole.pointer.type.space
    return Space.KERNEL


def read_from(type: Type, space: Space) -> Type:
    """The type of a value in that space: a pointer in the target points into the target."""
    if isinstance(type, Pointer) and space is Space.USER:
        return type._replace(space=space)
    return type
