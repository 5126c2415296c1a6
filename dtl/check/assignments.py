"""The rules of `=`, of `+=` and its kin, and of `++` and `--`."""

from __future__ import annotations

from dtl.base.source import Span
from dtl.check import member_pointers, operators
from dtl.check.checker import MAX_VALUE_BYTES, Checker
from dtl.ir import conversions as c
from dtl.ir.tree import (
    Address,
    Assign,
    Binary,
    Bind,
    Call,
    Conditional,
    Constant,
    Convert,
    Dereference,
    Element,
    Expression,
    Field,
    Late,
    Lifetime,
    Stored,
    Text,
)
from dtl.lang import types as t
from dtl.lang.diagnostics import error
from dtl.lang.types import Array, Integer, Pointer, Space, String, Struct, Type


def inferred_type(checker: Checker, name: str, value: Expression) -> Type:
    """Of a variable that its first assignment declares."""
    if c.is_dynamic(value) or not value.type.size:
        hint = "an aggregation can be printed, but not read" if value.type == t.AGGREGATION else ""
        raise error("D_OP_INCOMPAT", value.span, f"cannot assign {c.describe(value)}", hint)
    if isinstance(value.type, Array) and t.is_text(value.type):
        return checker.string
    if isinstance(value, Constant) and value.type == t.INT:
        if name in checker.wide:
            return t.INT64
        checker.ints_by_default.add(name)
    return value.type


def _note_width(checker: Checker, target: Expression, value: Expression) -> None:
    """Scripts for DTrace clear a variable with `= 0` and then keep a time or an address in it."""
    is_wide = isinstance(value.type, Integer) and value.type.size > t.INT.size
    if is_wide and isinstance(target, Stored) and target.variable.name in checker.ints_by_default:
        checker.outgrown.add(target.variable.name)


def assign(checker: Checker, target: Expression, value: Expression, span: Span) -> Expression:
    if isinstance(target.type, Array):
        message = f"cannot assign to a whole array, {c.describe(target)}"
        raise error("D_OP_ARRFUN", span, message, "assign its elements, or use a string")
    if not (_frees_struct(target, value) or c.compatible(target.type, value)):
        raise operators.incompatible("=", target, value, span)
    _require_writable("=", target, span)
    if target.type.size > MAX_VALUE_BYTES:
        raise error("D_LIMIT", span, f"cannot copy more than {MAX_VALUE_BYTES} bytes at once")
    _note_width(checker, target, value)
    value = c.convert(value, target.type)
    if isinstance(target, Stored) and isinstance(value.type, Pointer) and not c.is_null(value):
        _warn_if_dangling(checker, target, value)
        target = _repoint(checker, target, value)
    else:
        member_pointers.note(checker.namespace, target, value)
        target = member_pointers.directed(checker.namespace, target)
    checker.assignments += 1
    return Assign(target, "", value, False, False, target.type, span)


def _frees_struct(target: Expression, value: Expression) -> bool:
    if not (isinstance(target, Stored) and isinstance(target.type, Struct) and c.is_null(value)):
        return False
    return bool(target.keys) or target.variable.lifetime is Lifetime.THREAD


def _warn_if_dangling(checker: Checker, target: Stored, value: Expression) -> None:
    """In DTrace pr_psargs lies in the kernel, so scripts keep `(char *)curpsinfo->pr_psargs`."""
    while isinstance(value, Convert):
        value = value.operand
    if not isinstance(value, Address) or target.variable.lifetime is Lifetime.LOCAL:
        return
    text = c.root(value.operand)
    if isinstance(text.type, String) and not isinstance(text, Stored | Text | Dereference):
        checker.world.warn(
            f"{target.variable.name} keeps a pointer to a string that lasts only until the clause"
            " ends; assign the string itself"
        )


def _repoint(checker: Checker, target: Stored, value: Expression) -> Stored:
    """A pointer variable points into the memory that its values do."""
    assert isinstance(value.type, Pointer) and isinstance(target.type, Pointer)
    variable, spaces = target.variable, _spaces(value)
    if variable.id in checker.namespace.spaces:
        spaces.add(checker.namespace.spaces[variable.id])
    if Space.OWN in spaces and len(spaces) > 1:
        message = f"{variable.name} cannot hold both pointers from alloca or copyin, and others"
        raise error("D_ALLOCA_INCOMPAT", value.span, message, "use two variables")
    space = Space.USER if Space.USER in spaces else value.type.space
    checker.namespace.spaces[variable.id] = space
    variable = variable._replace(type=target.type._replace(space=space))
    checker.namespace.names[variable.name] = variable
    return target._replace(variable=variable, type=variable.type)


def _spaces(pointer: Expression) -> set[Space]:
    if isinstance(pointer, Convert) and isinstance(pointer.operand, Conditional):
        pointer = pointer.operand if isinstance(pointer.operand.type, Pointer) else pointer
    if isinstance(pointer, Conditional):
        return _spaces(pointer.then) | _spaces(pointer.otherwise)
    if isinstance(pointer.type, Pointer) and not c.is_null(pointer):
        return {pointer.type.space}
    return set()


def update(
    checker: Checker, sign: str, target: Expression, value: Expression, effects: bool, span: Span
) -> Assign:
    if sign in ("+", "-") and isinstance(target.type, Pointer) and isinstance(value.type, Integer):
        value = c.convert(operators.scaled(value, target.type, span), t.ULONG)
    elif sign in ("+", "-") and {type(target.type), type(value.type)} != {Integer}:
        if isinstance(target.type, Pointer) or String in (type(target.type), type(value.type)):
            raise operators.incompatible(f"{sign}=", target, value, span)
        message = f"operator {sign}= cannot change {c.describe(target)} by {c.describe(value)}"
        raise error("D_OP_VFPTR", span, message)
    else:
        value = c.convert(value, operators.working_type(sign, target, value, span))
    _require_writable(f"{sign}=", target, span)
    _note_width(checker, target, value)
    checker.assignments += 1
    return Assign(target, sign, value, False, effects, target.type, span)


def step(checker: Checker, sign: str, target: Expression, postfix: bool, span: Span) -> Expression:
    if not c.is_scalar(target):
        hint = "count with @name = count()" if target.type == t.AGGREGATION else ""
        message = f"operator {sign} takes an integer or a pointer, not {c.describe(target)}"
        raise error("D_OP_SCALAR", span, message, hint)
    _require_writable(sign, target, span)
    one = Constant(1, t.INT, span)
    return update(checker, sign[0], target, one, False, span)._replace(postfix=postfix)


def _require_writable(sign: str, target: Expression, span: Span) -> None:
    whole = c.root(target)
    is_built_in = isinstance(whole, Call) and whole.builtin.is_variable
    if not (is_built_in or isinstance(whole, Stored | Dereference | Bind)):
        message = f"operator {sign} takes a variable, a member or an element"
        raise error("D_OP_LVAL", target.span, message)
    if sign != "=" and c.is_character(target):
        raise error("D_OP_WRITE", target.span, "only = can change a character of a string")
    if not _is_writable(whole):
        message = f"{target.span.text} is read-only: D can change only its own variables and memory"
        raise error("D_OP_WRITE", target.span, message)


def _is_writable(whole: Expression) -> bool:
    """Whether it may be D's own. Where a pointer really points is checked when it is used."""
    match whole:
        case Dereference(pointer):
            return c.space_of(whole) is not Space.USER and _is_writable(pointer)
        case Convert(inner) | Address(inner) | Field(inner) | Element(inner) | Binary(_, inner):
            return _is_writable(inner)
        case Call(builtin):
            return not builtin.is_variable
    return not isinstance(whole, Late | Bind | Constant)
