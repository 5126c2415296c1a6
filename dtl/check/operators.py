"""The rules of each operator, applied to operands that are already checked."""

from __future__ import annotations

from dtl.base.errors import did_you_mean
from dtl.base.source import Span
from dtl.builtins import located_values
from dtl.ir import conversions as c
from dtl.ir.conversions import convert, describe
from dtl.ir.tree import (
    Address,
    Binary,
    Call,
    Conditional,
    Constant,
    Convert,
    Dereference,
    Element,
    Expression,
    Field,
    Stored,
)
from dtl.lang import types as t
from dtl.lang.diagnostics import CompileError, error
from dtl.lang.syntax import Token
from dtl.lang.types import (
    Array,
    Function,
    Integer,
    Member,
    Pointer,
    Space,
    String,
    Struct,
    Type,
    Void,
)

_ARITHMETIC = ("*", "/", "+", "-")


def unary(sign: str, operand: Expression, span: Span) -> Expression:
    if sign == "!":
        require_testable(operand, "operator !")
        return c.binary("==", operand, Constant(0, operand.type, span), t.INT, span)
    require_integers(sign, span, operand)
    type = c.promoted(operand)
    if sign == "~":
        ones = Constant(t.wrap(-1, type), type, span)
        return c.binary("^", convert(operand, type), ones, type, span)
    return c.binary(sign, Constant(0, type, span), convert(operand, type), type, span)


def binary(sign: str, left: Expression, right: Expression, span: Span) -> Expression:
    if sign == ",":
        for operand in (left, right):
            require_value(operand, "operator ,")
        return Binary(sign, left, right, right.type, span)
    if sign in ("&&", "||", "^^"):
        for operand in (left, right):
            require_testable(operand, f"operator {sign}")
        return c.binary(sign, left, right, t.INT, span)
    if sign in c.COMPARISONS:
        return c.binary(sign, *_alike(sign, left, right, span), t.INT, span)
    if sign in "+-" and not (isinstance(left.type, Integer) and isinstance(right.type, Integer)):
        return _pointer_arithmetic(sign, left, right, span)
    type = working_type(sign, left, right, span)
    return c.binary(sign, convert(left, type), convert(right, type), type, span)


def working_type(sign: str, left: Expression, right: Expression, span: Span) -> Integer:
    """The type in which an operator on integers works."""
    require_integers(sign, span, left, right)
    if sign in "/%" and c.is_null(right):
        raise error("D_DIV_ZERO", right.span, "division by zero")
    if sign not in ("<<", ">>"):
        return c.common_type(left, right)
    type = c.promoted(left)
    # C leaves `1 << 40` undefined, and DTrace gives what its writer meant.
    if isinstance(right, Constant) and right.value >= 8 * type.size:
        return t.LONG if type.signed else t.ULONG
    return type


def require_integers(sign: str, span: Span, *operands: Expression) -> None:
    for operand in operands:
        if not isinstance(operand.type, Integer):
            tag = "D_OP_ARITH" if sign in _ARITHMETIC else "D_OP_INT"
            raise error(tag, span, f"operator {sign} takes integers, not {describe(operand)}")


def require_testable(operand: Expression, user: str, tag: str = "D_OP_SCALAR") -> None:
    if not c.is_testable(operand):
        hint = 'compare it with "" or NULL' if isinstance(operand.type, String) else ""
        message = f"{user} takes an integer or a pointer, not {describe(operand)}"
        raise error(tag, operand.span, message, hint)


def require_value(operand: Expression, user: str) -> None:
    """It may be void, but it must be something that can run in the middle of an expression."""
    if c.is_dynamic(operand):
        raise error("D_OP_DYN", operand.span, f"{user} cannot take {describe(operand)}")
    if isinstance(operand, Call) and operand.builtin.is_statement:
        message = f"{operand.builtin.name}() is an action, and has no value for {user}"
        raise error("D_OP_ACT", operand.span, message, "make it a statement of its own")


def incompatible(sign: str, left: Expression, right: Expression, span: Span) -> CompileError:
    message = f"operands have incompatible types: {describe(left)} {sign} {describe(right)}"
    kinds = {type(left.type), type(right.type)}
    hint = ""
    if kinds == {String} and sign[0] == "+":
        hint = "strjoin() joins strings"
    elif kinds == {String, Integer} and sign in ("==", "!="):
        hint = "copyinstr() reads a string at an address in the target"
    return error("D_OP_INCOMPAT", span, message, hint)


def _alike(
    sign: str, left: Expression, right: Expression, span: Span
) -> tuple[Expression, Expression]:
    """Both operands in one type, to be compared or chosen between."""
    if isinstance(left.type, Integer) and isinstance(right.type, Integer):
        type: Type = c.common_type(left, right)
        return convert(left, type), convert(right, type)
    if sign == ":" or not {Struct, t.Floating} & {left.type.__class__, right.type.__class__}:
        sides = sorted((left, right), key=lambda side: not isinstance(side.type, String))
        for type in (sides[0].type, sides[1].type):
            if isinstance(type, Array):
                type = Pointer(type.element)
            if c.compatible(type, left) and c.compatible(type, right):
                return convert(left, type), convert(right, type)
    raise incompatible(sign, left, right, span)


def choose(condition: Expression, then: Expression, other: Expression, span: Span) -> Expression:
    require_testable(condition, "operator ?:")
    for branch in (then, other):
        require_value(branch, "operator ?:")
    if not (isinstance(then.type, Void) and isinstance(other.type, Void)):
        then, other = _alike(":", then, other, span)
    if (
        isinstance(condition, Constant)
        and isinstance(then, Constant)
        and isinstance(other, Constant)
    ):
        return (then if condition.value else other)._replace(span=span)
    return Conditional(condition, then, other, (other if c.is_null(then) else then).type, span)


def _pointer_arithmetic(sign: str, left: Expression, right: Expression, span: Span) -> Expression:
    first, second = (right, left) if sign == "+" and c.pointee(right.type) else (left, right)
    pointer = c.decay(first)
    if not isinstance(pointer.type, Pointer):
        raise incompatible(sign, left, right, span)
    if c.is_dynamic(first) or c.is_dynamic(second):
        raise incompatible(sign, left, right, span)
    stride = _stride(pointer.type, span, "D_OP_INCOMPAT")
    if isinstance(second.type, Integer):
        moved = c.binary(sign, pointer, scaled(second, pointer.type, span), pointer.type, span)
        return convert(moved, first.type) if isinstance(first.type, String) else moved
    if sign == "+" or not c.pointee(second.type) or not c.compatible(pointer.type, second):
        raise incompatible(sign, left, right, span)
    if (pointer.type.space is Space.OWN) != (_origin(c.decay(second)) is Space.OWN):
        raise error("D_OP_INCOMPAT", span, "only one of these pointers is into scratch memory")
    distance = c.binary("-", convert(pointer, t.LONG), convert(second, t.LONG), t.LONG, span)
    return c.binary("/", distance, stride, t.LONG, span)


def scaled(count: Expression, pointer: Pointer, span: Span) -> Expression:
    """In bytes."""
    stride, count = _stride(pointer, span, "D_OP_VFPTR"), convert(count, t.LONG)
    return count if stride.value == 1 else c.binary("*", count, stride, t.LONG, span)


def _stride(pointer: Pointer, span: Span, tag: str) -> Constant:
    if not pointer.target.size:
        message = f'there is no arithmetic on "{pointer.name}", whose target has no size'
        raise error(tag, span, message, "cast it to char * or uintptr_t")
    return Constant(pointer.target.size, t.LONG, span)


def dereference(operand: Expression, span: Span) -> Expression:
    if isinstance(operand.type, Array | String):
        return element(operand, Constant(0, t.INT, span), span)
    if not isinstance(operand.type, Pointer):
        message = f"cannot dereference {describe(operand)}, which is no pointer"
        hint = "to read the target's memory: *(int *)copyin(ADDRESS, sizeof(int))"
        raise error("D_DEREF_NONPTR", span, message, hint)
    target = operand.type.target
    if isinstance(target, Void | Function):
        tag = "D_DEREF_VOID" if isinstance(target, Void) else "D_DEREF_FUNC"
        raise error(tag, span, f"cannot dereference a pointer to {target.name}")
    return Dereference(operand, c.read_from(target, operand.type.space), span)


def element(base: Expression, subscript: Expression, span: Span) -> Expression:
    type = base.type
    if not isinstance(type, Array | String) or not isinstance(subscript.type, Integer):
        return dereference(binary("+", base, subscript, span), span)
    length = type.length if isinstance(type, Array) else type.size + 1
    if length <= 1 and isinstance(c.root(base), Dereference):  # C's idiom for any length
        return dereference(binary("+", c.decay(base), subscript, span), span)
    if isinstance(subscript, Constant) and not 0 <= subscript.value < length:
        message = f"index {subscript.value} is outside {describe(base)}"
        raise error("D_ARR_BOUNDS", subscript.span, message)
    item = type.element if isinstance(type, Array) else t.CHAR
    return located_values.present(
        Element(base, subscript, c.read_from(item, c.space_of(base)), span)
    )


def address(operand: Expression, span: Span) -> Expression:
    if located_values.reading_of(operand):
        message = f"{operand.span.text} has no address: the compiler keeps it in registers there"
        raise error("D_ADDROF_LVAL", span, message)
    is_built_in = isinstance(operand, Call) and operand.builtin.is_variable
    if isinstance(operand, Stored) or is_built_in or c.is_dynamic(operand):
        raise error("D_ADDROF_VAR", span, "cannot take the address of a D variable")
    if not isinstance(operand, Dereference | Field | Element):
        raise error("D_ADDROF_LVAL", span, "operator & takes a member, an element or a symbol")
    if isinstance(operand, Field) and operand.member.bits:
        raise error("D_ADDROF_BITFIELD", span, "cannot take the address of a bit-field")
    return Address(operand, Pointer(operand.type, c.space_of(operand)), span)


def selected_struct(base: Expression, sign: str, span: Span) -> Struct:
    """The struct that `.` or `->` looks into."""
    type = base.type if sign == "." else c.pointee(base.type)
    if type is None:
        hint = "use . for a struct" if isinstance(base.type, Struct) else ""
        raise error("D_OP_PTR", span, f"operator -> takes a pointer, not {describe(base)}", hint)
    if not isinstance(type, Struct):
        hint = "use -> for a pointer" if sign == "." and isinstance(type, Pointer) else ""
        message = f"operator {sign} looks into a struct or union, not {describe(base)}"
        raise error("D_OP_SOU", span, message, hint)
    if not type.complete:
        raise error("D_OP_INCOMPLETE", span, f"{type.name} has no definition")
    return type


def find_member(struct: Struct, name: Token, tag: str = "D_TYPE_MEMBER") -> Member:
    if member := struct.member(name.text):
        return member
    hint = did_you_mean(name.text, (member.name for member in struct.fields()))
    raise error(tag, name.span, f"{name.text} is not a member of {struct.name}", hint)


def select(base: Expression, sign: str, name: Token, span: Span) -> Expression:
    member = find_member(selected_struct(base, sign, span), name)
    whole = base if sign == "." else dereference(base, span)
    return located_values.present(
        Field(whole, member, c.read_from(member.type, c.space_of(whole)), span)
    )


def cast(operand: Expression, type: Type, span: Span) -> Expression:
    given = operand.type
    if isinstance(type, Void):
        require_value(operand, "a cast")
        return Convert(operand, type, span)
    if isinstance(type, String | Pointer):
        possible = t.is_scalar(given) or isinstance(given, Array | String)
    elif isinstance(type, Integer):
        possible = t.is_scalar(given) or (isinstance(given, Array) and type.size == t.UINTPTR.size)
    else:
        possible = c.same(type, given)
    if not possible or c.is_dynamic(operand):
        raise error("D_CAST_INVAL", span, f'cannot cast {describe(operand)} to "{type.name}"')
    if isinstance(type, Pointer) and type.space is Space.KERNEL:
        type = Pointer(type.target, _origin(operand))
    result = convert(operand, type)
    # A cast is no place to assign to, even when it changes nothing.
    is_place = isinstance(result, Stored | Dereference | Field | Element) and t.is_scalar(type)
    return Convert(result, result.type, span) if is_place else result._replace(span=span)


def _origin(address: Expression) -> Space:
    """A pointer keeps its space through arithmetic on it as an integer."""
    while not isinstance(address.type, Pointer):
        if isinstance(address, Convert):
            address = address.operand
        elif isinstance(address, Binary) and address.operator in ("+", "-", "&", "|"):
            address = address.left
        else:
            return Space.KERNEL
    return address.type.space


def stringof(operand: Expression, string: String, span: Span) -> Expression:
    if not (c.is_scalar(operand) or isinstance(operand.type, Array | String)):
        raise error("D_STRINGOF_TYPE", span, f"cannot apply stringof to {describe(operand)}")
    return convert(operand, string)


def sizeof(type: Type, span: Span) -> Expression:
    if not type.size:
        raise error("D_SIZEOF_TYPE", span, f'"{type.name}" has no size')
    return Constant(type.size, t.SIZE, span)


def offsetof(type: Type, name: Token, span: Span) -> Expression:
    if not isinstance(type, Struct) or not type.complete:
        message = f'offsetof takes a defined struct or union, not "{type.name}"'
        raise error("D_OFFSETOF_TYPE", span, message)
    member = find_member(type, name, "D_UNKNOWN")
    if member.bits:
        raise error("D_OFFSETOF_BITFIELD", span, f"{name.text} is a bit-field, and has no offset")
    return Constant(member.offset, t.SIZE, span)
