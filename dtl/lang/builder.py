"""Makes the syntax tree: one method for each rule of the grammar, called as it is reduced."""

from __future__ import annotations

import re
from typing import Any

from dtl.base.source import Span
from dtl.lang import hints, literals
from dtl.lang import syntax as s
from dtl.lang.diagnostics import error
from dtl.lang.syntax import Declarator, Derivation, Expression, Token

FIELDS = ("provider", "module", "function", "name")

Specifiers = tuple[Token | s.Tagged, ...]
Statements = tuple[s.Statement, ...]


class Builder:
    def __init__(self, last_field: str, type_names: set[str]) -> None:
        self._field_count = FIELDS.index(last_field) + 1
        self._type_names = type_names
        self.tags: set[str] = set()

    def sequence(self, span: Span, *items: Any) -> tuple[Any, ...]:
        return items

    start = sequence

    # Clauses

    def clause(
        self,
        span: Span,
        probes: tuple[Token, ...],
        predicate: Expression | None,
        body: Statements | None,
    ) -> s.Clause:
        rest = span.source.text[span.end : span.end + 4096] if body is None else ""
        if body is None and (span.source.is_file or re.match(r"\s*[^\s/]", rest)):
            message = "expected a predicate or { actions } after the probe description"
            raise error("D_SYNTAX", probes[-1].span, message)
        return s.Clause(tuple(map(self._pattern, probes)), predicate, body or (), span)

    def _pattern(self, probe: Token) -> s.Pattern:
        fields = re.findall(r'((?:"[^"]*"|[^:])*):', probe.text + ":")
        if len(fields) > self._field_count:
            message = f"probe description {probe.text} has too many fields"
            hint = "the form is " + ":".join(FIELDS[: self._field_count])
            if habit := hints.for_probe(probe.text):
                hint = habit
            elif "::" in probe.text.strip(":"):
                hint += '; a C++ name goes in double quotes, as in a.out:"ns::draw":entry'
            raise error("D_PDESC_INVAL", probe.span, message, hint)
        padded = [""] * (self._field_count - len(fields)) + fields + [""] * 3
        provider, module, function, name = (field.replace('"', "") for field in padded[:4])
        return s.Pattern((provider, module, function, name), '"' in padded[2], probe.span)

    def block(self, span: Span, *statements: s.Statement | None) -> Statements:
        return tuple(statement for statement in statements if statement is not None)

    def if_else(
        self, span: Span, condition: Expression, then: Statements, otherwise: Statements | None
    ) -> s.If:
        return s.If(condition, then, otherwise or (), span)

    def for_loop(
        self,
        span: Span,
        first: Expression | None,
        condition: Expression | None,
        step: Expression | None,
        body: Statements,
    ) -> s.Loop:
        return s.Loop((first,) if first else (), condition, (step,) if step else (), body, span)

    def while_loop(self, span: Span, condition: Expression, body: Statements) -> s.Loop:
        return s.Loop((), condition, (), body, span)

    def jump(self, span: Span, keyword: Token) -> s.Jump:
        return s.Jump(keyword.text, span)

    # Declarations

    def declaration(
        self, span: Span, specifiers: Specifiers, declarators: tuple[Declarator, ...] | None
    ) -> s.Declaration:
        if any(specifier.kind == "typedef" for specifier in specifiers):
            self._type_names.update(declarator.name for declarator in declarators or ())
        return s.Declaration(specifiers, declarators or (), span)

    def inline(
        self, span: Span, specifiers: Specifiers, declarator: Declarator, value: Expression
    ) -> s.Inline:
        return s.Inline(s.Typed(specifiers, declarator, declarator.span), value, span)

    def translator(
        self,
        span: Span,
        output: s.Typed,
        input: s.Typed,
        parameter: Token,
        *members: tuple[Token, Expression],
    ) -> s.Translator:
        return s.Translator(output, input, parameter, members, span)

    translation = enumerator = sequence

    def tag(self, span: Span, kind: Token, name: Token) -> s.Tagged:
        return s.Tagged(kind.text, name.text, span)

    def struct_head(self, span: Span, kind: Token, name: Token | None) -> s.Tagged:
        if name:
            if (full_name := f"{kind.text} {name.text}") in self.tags:
                raise error("D_DECL_TYPERED", name.span, f"{full_name} is already defined")
            self.tags.add(full_name)
        return s.Tagged(kind.text, name.text if name else "", kind.span.to((name or kind).span))

    def struct(self, span: Span, head: s.Tagged, *members: s.Declaration) -> s.Tagged:
        return head._replace(members=members)

    def enum(
        self,
        span: Span,
        kind: Token,
        name: Token | None,
        *enumerators: tuple[Token, Expression | None],
    ) -> s.Tagged:
        return s.Tagged("enum", name.text if name else "", span, enumerators=enumerators)

    def named(self, span: Span, name: Token) -> Declarator:
        return Declarator(name.text, (), span)

    def derived(self, span: Span, inner: Declarator | None, step: Derivation) -> Declarator:
        inner = inner or Declarator("", (), span)
        return inner._replace(derivations=(step, *inner.derivations))

    def pointer(
        self, span: Span, qualifiers: tuple[Token, ...], inner: Declarator | None
    ) -> Declarator:
        user = any(qualifier.kind == "userland" for qualifier in qualifiers)
        return self.derived(span, inner, Derivation("user pointer" if user else "pointer", span))

    def dimension(self, span: Span, length: Expression | None) -> Derivation:
        return Derivation("array", span, length)

    def keys(self, span: Span, parameters: tuple[s.Typed, ...]) -> Derivation:
        return Derivation("keys", span, None, parameters)

    def prototype(self, span: Span, parameters: tuple[s.Typed, ...] | None) -> Derivation:
        return Derivation("function", span, None, parameters or ())

    def bit_field(self, span: Span, inner: Declarator | None, bits: Expression) -> Declarator:
        return (inner or Declarator("", (), span))._replace(bits=bits)

    def typed(self, span: Span, specifiers: Specifiers, declarator: Declarator | None) -> s.Typed:
        return s.Typed(specifiers, declarator or Declarator("", (), span), span)

    def ellipsis(self, span: Span) -> s.Typed:
        return self.typed(span, (), None)

    # Expressions

    def assign(self, span: Span, left: Expression, sign: Token, right: Expression) -> Expression:
        return s.Assignment(sign.text[:-1], left, right, span)

    def choice(self, span: Span, *operands: Expression) -> Expression:
        return s.Operation("?:", operands, span)

    def binary(self, span: Span, left: Expression, sign: Token, right: Expression) -> Expression:
        return s.Operation(sign.text, (left, right), span)

    def prefix(self, span: Span, sign: Token, operand: Expression) -> Expression:
        return s.Operation(sign.text, (operand,), span)

    def postfix(self, span: Span, operand: Expression, sign: Token) -> Expression:
        return s.Operation("x" + sign.text, (operand,), span)

    def stringof(self, span: Span, operand: Expression) -> Expression:
        return s.Operation("stringof", (operand,), span)

    def sizeof(self, span: Span, operand: Expression | s.Typed) -> Expression:
        if isinstance(operand, s.Typed):
            return s.TypeOperation("sizeof", operand, None, span)
        return s.Operation("sizeof", (operand,), span)

    def cast(self, span: Span, type: s.Typed, operand: Expression) -> Expression:
        return s.TypeOperation("cast", type, operand, span)

    def offsetof(self, span: Span, type: s.Typed, member: Token) -> Expression:
        return s.TypeOperation("offsetof", type, s.Name(member.text, member.span), span)

    def xlate(self, span: Span, type: s.Typed, operand: Expression) -> Expression:
        return s.TypeOperation("xlate", type, operand, span)

    def index(self, span: Span, base: Expression, keys: tuple[Expression, ...]) -> Expression:
        return s.Index(base, keys, span)

    def call(
        self, span: Span, function: Expression, arguments: tuple[Expression, ...] | None
    ) -> Expression:
        return s.Call(function, arguments or (), span)

    def select(self, span: Span, base: Expression, sign: Token, member: Token) -> Expression:
        return s.Select(base, sign.text, member, span)

    def name(self, span: Span, name: Token) -> Expression:
        return s.Name(name.text, span)

    symbol = aggregation = macro = name

    def scoped_name(self, span: Span, scope: Token, name: Token) -> Expression:
        return s.Name(f"{scope.text}->{name.text}", span)

    def integer(self, span: Span, token: Token) -> Expression:
        return literals.integer(token)

    def character(self, span: Span, token: Token) -> Expression:
        return literals.character(token)

    def string(self, span: Span, token: Token) -> Expression:
        return s.Text(literals.unescape(token.text[1:-1]).partition(b"\0")[0], span)
