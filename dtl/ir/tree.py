"""The checked program: an immutable tree in which every expression has a type and a span.

Conversions are explicit, constants are folded, and inlines are expanded. The operands of an
arithmetic operator already have the type in which it works.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any

from dtl.base.source import Span
from dtl.base.tuples import NamedTuple
from dtl.lang import syntax
from dtl.lang.types import AGGREGATION, Member, Type
from dtl.providers.base import Description, Needs, Probe

if TYPE_CHECKING:
    from dtl.ir.builtin import Builtin


class Lifetime(Enum):
    """The value is how a script writes it."""

    GLOBAL = ""
    THREAD = "self->"
    LOCAL = "this->"


class Variable(NamedTuple):
    id: int
    name: str  # as written, such as "self->start"
    lifetime: Lifetime
    type: Type  # of one element, for an associative array
    keys: tuple[Type, ...] = ()


class Constant(NamedTuple):
    value: int  # within the range of the type
    type: Type
    span: Span


class Late(NamedTuple):
    """A constant that is filled in at load, such as `$target`, so that bytecode can be cached."""

    name: str
    value: int | None  # None if only the session knows it
    type: Type
    span: Span


class Text(NamedTuple):
    """A string constant, not yet cut to strsize."""

    value: bytes
    type: Type
    span: Span


class Stored(NamedTuple):
    """A variable, or one element of an associative array."""

    variable: Variable
    keys: tuple[Expression, ...]
    type: Type
    span: Span


class Dereference(NamedTuple):
    pointer: Expression
    type: Type
    span: Span


class Field(NamedTuple):
    base: Expression  # a struct or union
    member: Member
    type: Type
    span: Span


class Element(NamedTuple):
    base: Expression  # a fixed array or a string
    subscript: Expression
    type: Type
    span: Span


class Address(NamedTuple):
    """Of a place, or of a copy of any other string, array or struct."""

    operand: Expression
    type: Type
    span: Span


class Convert(NamedTuple):
    """Between scalars; or to a string, from an array or from the address of its text."""

    operand: Expression
    type: Type
    span: Span


class Binary(NamedTuple):
    """C's operators, `^^` and the comma. A unary operator is written as one of these."""

    operator: str
    left: Expression
    right: Expression
    type: Type
    span: Span


class Conditional(NamedTuple):
    condition: Expression
    then: Expression
    otherwise: Expression
    type: Type
    span: Span


class Assign(NamedTuple):
    """With an operator, `value` has the type in which the operator works."""

    target: Expression
    operator: str  # "" for a plain assignment, "+" for += and ++
    value: Expression
    postfix: bool  # the result is the old value
    effects: bool  # `value` assigns too, so the target must be read before it is evaluated
    type: Type
    span: Span


class Parameter(NamedTuple):
    """The input of a translator, or a key of an inline array."""

    id: int
    type: Type
    span: Span


class Bind(NamedTuple):
    """`body`, with each argument evaluated once and standing for its parameter."""

    parameters: tuple[Parameter, ...]
    arguments: tuple[Expression, ...]
    body: Expression
    type: Type
    span: Span


class Compound(NamedTuple):
    """A struct with these members, and zero in the rest."""

    members: tuple[tuple[Member, Expression], ...]
    type: Type
    span: Span


class Translation(NamedTuple):
    """`xlate`. Only the checker sees it: a use of it becomes a Bind."""

    translator: int
    operand: Expression
    type: Type  # a struct, or a pointer to one
    span: Span


class AggregationRef(NamedTuple):
    name: str  # without the @
    keys: tuple[Expression, ...]  # scalars, strings, structs or opaque words
    span: Span
    type: Type = AGGREGATION


class Call(NamedTuple):
    """A use of a built-in: a variable, a subroutine, an action or an aggregating function."""

    builtin: Builtin
    arguments: tuple[Expression, ...]
    type: Type
    span: Span
    alone: bool = False  # it is a whole statement, so `ustack()` prints
    target: AggregationRef | None = None  # what an aggregating function is assigned to
    detail: Any = None  # from the built-in's check, for its emission


Expression = (
    Constant
    | Late
    | Text
    | Stored
    | Dereference
    | Field
    | Element
    | Address
    | Convert
    | Binary
    | Conditional
    | Assign
    | Parameter
    | Bind
    | Compound
    | Translation
    | AggregationRef
    | Call
)


class If(NamedTuple):
    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]
    span: Span


class Loop(NamedTuple):
    condition: Expression | None
    body: tuple[Statement, ...]
    step: tuple[Statement, ...]  # runs after the body, and after `continue`
    calls: tuple[Call, ...]  # those of the clause's that are in it
    span: Span


class Jump(NamedTuple):
    keyword: str  # "break" or "continue"
    span: Span


Statement = Expression | If | Loop | Jump


def nested(statements: Iterable[Statement]) -> Iterator[Statement]:
    """The statements, and all those inside them."""
    for statement in statements:
        yield statement
        if isinstance(statement, If):
            yield from nested((*statement.then, *statement.otherwise))
        elif isinstance(statement, Loop):
            yield from nested((*statement.body, *statement.step))


def loops_in(statements: Iterable[Statement]) -> list[Loop]:
    return [each for each in nested(statements) if isinstance(each, Loop)]


class Enabling(NamedTuple):
    """One of a clause's descriptions, with the probes that it matched when it was checked."""

    description: Description
    probes: tuple[Probe, ...]
    span: Span


class Provisional(NamedTuple):
    """What a clause was checked without, as some library was not loaded; see check/waiting.py."""

    written: syntax.Clause
    probes: frozenset[Probe] | None  # whose types it has been held to, if more may come
    modules: frozenset[str]  # whose variables it names, and that are not loaded
    is_incomplete: bool  # all or some of it does not run yet


class Clause(NamedTuple):
    id: int  # never reused in a session; `epid` is one more
    span: Span  # `span.text` is its source
    enablings: tuple[Enabling, ...]
    predicate: Expression | None
    body: tuple[Statement, ...]
    calls: tuple[Call, ...]  # its actions and aggregating functions in order, conditional or not
    needs: Needs
    captures: Mapping[str, int] = {}  # the named values that it reads, each with its slot
    detail: Any = None  # from actions.finish_clause
    provisional: Provisional | None = None
