"""A script as it was written: an immutable tree whose names and types are not yet resolved."""

from __future__ import annotations

from dtl.base.source import Source, Span
from dtl.base.tuples import NamedTuple
from dtl.lang.types import Integer


class Token(NamedTuple):
    kind: str  # a terminal of the grammar
    text: str  # after macro arguments are put in
    span: Span


class Number(NamedTuple):
    value: int
    type: Integer
    span: Span


class Text(NamedTuple):
    value: bytes
    span: Span


class Name(NamedTuple):
    """As written, with its prefix: `x`, `self->x`, `@x`, `$target`, ``libc`environ``."""

    name: str
    span: Span


class Operation(NamedTuple):
    """An operator and its operands: `-` with one or two, `?:` with three, `x++` for postfix."""

    operator: str
    operands: tuple[Expression, ...]
    span: Span


class Assignment(NamedTuple):
    operator: str  # "" for =, "+" for +=
    target: Expression
    value: Expression
    span: Span


class Call(NamedTuple):
    function: Expression
    arguments: tuple[Expression, ...]
    span: Span


class Index(NamedTuple):
    base: Expression
    keys: tuple[Expression, ...]
    span: Span


class Select(NamedTuple):
    base: Expression
    operator: str
    member: Token
    span: Span


class TypeOperation(NamedTuple):
    """A cast, xlate, offsetof (whose operand is the member's Name), or sizeof of a type."""

    operator: str
    type: Typed
    operand: Expression | None
    span: Span


Expression = Number | Text | Name | Operation | Assignment | Call | Index | Select | TypeOperation


class If(NamedTuple):
    condition: Expression
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]
    span: Span


class Loop(NamedTuple):
    """`for (first; condition; step) body`. A `while` has neither the first nor the step."""

    first: tuple[Expression, ...]
    condition: Expression | None
    step: tuple[Expression, ...]
    body: tuple[Statement, ...]
    span: Span


class Jump(NamedTuple):
    keyword: str  # "break" or "continue"
    span: Span


Statement = Expression | If | Loop | Jump


class Pattern(NamedTuple):
    """A probe description, with all four fields."""

    fields: tuple[str, str, str, str]
    quoted: bool  # the function was in double quotes
    span: Span


class Clause(NamedTuple):
    patterns: tuple[Pattern, ...]
    predicate: Expression | None
    body: tuple[Statement, ...]
    span: Span


class Tagged(NamedTuple):
    """A struct, union or enum. With no body it only refers to one."""

    kind: str
    tag: str
    span: Span
    members: tuple[Declaration, ...] = ()
    enumerators: tuple[tuple[Token, Expression | None], ...] = ()


class Derivation(NamedTuple):
    """One step from a type to a pointer to it, an array of it or a function that returns it."""

    kind: str  # "pointer", "user pointer", "array", "keys" or "function"
    span: Span
    length: Expression | None = None
    parameters: tuple[Typed, ...] = ()


class Declarator(NamedTuple):
    name: str
    derivations: tuple[Derivation, ...]  # in the order in which they apply to the specifiers
    span: Span
    bits: Expression | None = None


class Typed(NamedTuple):
    """A type, with a name if it is a parameter's. `...` has no specifiers."""

    specifiers: tuple[Token | Tagged, ...]
    declarator: Declarator
    span: Span


class Declaration(NamedTuple):
    specifiers: tuple[Token | Tagged, ...]
    declarators: tuple[Declarator, ...]
    span: Span


class Inline(NamedTuple):
    head: Typed
    value: Expression
    span: Span


class Translator(NamedTuple):
    output: Typed
    input: Typed
    parameter: Token
    members: tuple[tuple[Token, Expression], ...]
    span: Span


Definition = Declaration | Inline | Translator


class Script(NamedTuple):
    source: Source
    definitions: tuple[Definition, ...]
    clauses: tuple[Clause, ...]
    tags: frozenset[str]  # the structs and unions that it defines, as "struct node"
    annotated: tuple[Token, ...]  # names that `#pragma D attributes` or `binding` speaks of
    skipped: frozenset[str]  # names in what could not be parsed
