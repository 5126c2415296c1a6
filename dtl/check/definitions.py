"""Declarations, inlines and translators, of a script or of the library."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from dtl.base.source import Span
from dtl.builtins.registry import BUILTINS, RESERVED
from dtl.check import operators, translations
from dtl.check.expressions import Expressions
from dtl.check.type_names import require_object, require_unscoped, require_unused, storage_class
from dtl.ir import conversions as c
from dtl.ir.namespace import Expansion, Extern, Inline, Translator
from dtl.ir.tree import (
    Constant,
    Convert,
    Expression,
    Parameter,
    Stored,
    Text,
    Translation,
    Variable,
)
from dtl.lang import syntax as s
from dtl.lang import types as t
from dtl.lang.diagnostics import error
from dtl.lang.types import Array, Integer, Struct, Type

_BUILT_IN_VALUES = frozenset(name for name in RESERVED if BUILTINS[name].is_variable)


class Definitions:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions = expressions
        self._checker = expressions.checker
        self._types = expressions.types

    def define(self, definition: s.Definition) -> None:
        if isinstance(definition, s.Inline):
            self._inline(definition)
        elif isinstance(definition, s.Translator):
            self._translator(definition)
        else:
            self._declaration(definition)

    def _declaration(self, declaration: s.Declaration) -> None:
        specifiers, span = declaration.specifiers, declaration.span
        storage = storage_class(specifiers)
        only_functions = declaration.declarators and all(map(_is_function, declaration.declarators))
        if storage in ("auto", "register") or (storage == "static" and not only_functions):
            hint = "a variable is global, or declared with self or this"
            raise error("D_DECL_BADCLASS", span, f"D has no {storage} variables", hint)
        base = self._types.base(specifiers)
        if not declaration.declarators and not any(isinstance(x, s.Tagged) for x in specifiers):
            raise error("D_DECL_USELESS", span, "this declares nothing")
        for declarator in declaration.declarators:
            require_unscoped(declarator.name, declarator.span)
            if storage == "typedef":
                self._typedef(declarator, self._types.derive(specifiers, base, declarator))
                continue
            declarator, keys = self._split_keys(declarator)
            type = self._types.derive(specifiers, base, declarator)
            if storage == "extern" or (storage in ("", "static") and _is_function(declarator)):
                self._extern(declarator, type)
            else:
                self._variable(storage, declarator, type, keys)

    def _split_keys(self, declarator: s.Declarator) -> tuple[s.Declarator, s.Derivation | None]:
        """An associative array's declarator as that of an element, and its keys."""
        if not declarator.derivations:
            return declarator, None
        *rest, last = declarator.derivations
        if last.kind == "array" and isinstance(name := last.length, s.Name):
            # The parser takes a type that no script declared for a constant's name.
            checker = self._checker
            if not checker.entity(name.name) and checker.named_type(name.name):
                token = s.Token("TYPE_NAME", name.name, name.span)
                key = s.Typed((token,), s.Declarator("", (), name.span), name.span)
                last = s.Derivation("keys", last.span, None, (key,))
        if last.kind != "keys":
            return declarator, None
        return declarator._replace(derivations=tuple(rest)), last

    def _typedef(self, declarator: s.Declarator, type: Type) -> None:
        name, namespace = declarator.name, self._checker.namespace
        if name in namespace.types or name in namespace.names or name in _BUILT_IN_VALUES:
            raise error("D_DECL_IDRED", declarator.span, f"{name} is already declared")
        if isinstance(type, Integer):
            type = type._replace(name=name)
        elif isinstance(type, Struct) and type.name.endswith(")"):
            type.name = name
        namespace.types[name] = type

    def _extern(self, declarator: s.Declarator, type: Type) -> None:
        """C's headers are full of these, under names such as `index` that D has its own use for."""
        earlier = self._checker.namespace.names.setdefault(
            f"extern {declarator.name}", Extern(type)
        )
        if isinstance(earlier, Extern) and not c.same(earlier.type, type):
            message = f'{declarator.name} is already declared as "{earlier.type.name}"'
            raise error("D_DECL_IDRED", declarator.span, message)

    def _variable(
        self, storage: str, declarator: s.Declarator, type: Type, signature: s.Derivation | None
    ) -> None:
        name, span = (f"{storage}->" if storage else "") + declarator.name, declarator.span
        if signature and storage == "this":
            raise error("D_DECL_LOCASSC", span, "an associative array cannot be clause-local")
        if isinstance(type, Array) and not type.length:
            message = f"array {name} needs a size, or the types of its keys"
            raise error("D_DECL_ARRNULL", span, message)
        if name in self._checker.namespace.types:
            raise error("D_DECL_IDRED", span, f"{name} is already a type")
        keys = self._key_types(signature)
        require_object(type, name, span)
        earlier = self._checker.namespace.names.get(name)
        signature_before = (earlier.type, *earlier.keys) if isinstance(earlier, Variable) else ()
        alike = map(c.same, signature_before, (type, *keys))
        if len(signature_before) != 1 + len(keys) or not all(alike):
            require_unused(self._checker, name, span)
            self._checker.declare(name, type, keys, span)

    def _key_types(self, signature: s.Derivation | None) -> tuple[Type, ...]:
        return tuple(
            self._checker.string if isinstance(type, Array) and t.is_text(type) else type
            for type in (self._types.parameters(signature) if signature else ())
        )

    def _inline(self, inline: s.Inline) -> None:
        checker, specifiers = self._checker, inline.head.specifiers
        declarator, signature = self._split_keys(inline.head.declarator)
        name, span = declarator.name, declarator.span
        if storage_class(specifiers):
            raise error("D_DECL_BADCLASS", inline.span, "an inline cannot have a storage class")
        require_unused(checker, name, span)
        type = self._types.derive(specifiers, self._types.base(specifiers), declarator)
        require_object(type, f"inline {name}", span)
        if declarator.derivations and isinstance(type, Array) and not signature:
            message = "an inline array needs the types of its keys, and cannot have a size"
            raise error("D_DECL_ARRNULL", span, message)
        parameters = [self._parameter(key, span) for key in self._key_types(signature)]
        written = [each.declarator.name for each in signature.parameters] if signature else []
        scope = dict(zip(written, parameters, strict=True))
        body = functools.partial(self._body, inline.value, type, name, "D_OP_INCOMPAT")
        checker.namespace.names[name] = Inline(tuple(parameters), checker.expansion(scope, body))

    def _parameter(self, type: Type, span: Span) -> Parameter:
        return Parameter(self._checker.namespace.next_id("parameter"), type, span)

    def _body(self, written: s.Expression, type: Type, name: str, tag: str) -> Expression:
        value = self._expressions.check(written)
        if isinstance(value, Translation) and c.same(type, value.type):
            return value
        if not c.compatible(type, value):
            message = f'{name} is "{type.name}", so it cannot be {c.describe(value)}'
            raise error(tag, written.span, message)
        if isinstance(type, Array) and t.is_text(type):
            return c.convert(value, self._checker.string)
        value = c.convert(value, type)
        if isinstance(value, Constant | Text | Stored):  # a variable stays one, under its new name
            return value
        if t.is_scalar(type):
            return Convert(value, value.type, value.span)  # which cannot be assigned to
        return translations.bind((), (), value, value.span)

    def _translator(self, definition: s.Translator) -> None:
        checker, span = self._checker, definition.output.span
        output, input = map(self._types.resolve, (definition.output, definition.input))
        if not isinstance(output, Struct) or not output.complete:
            message = f'a translator gives a defined struct or union, not "{output.name}"'
            raise error("D_XLATE_SOU", span, message)
        for other in checker.namespace.translators.values():
            if other.output is output and c.same(other.input.type, input):
                message = f'there is already a translator from "{input.name}" to "{output.name}"'
                raise error("D_XLATE_REDECL", span, message)
        require_object(input, "a translator's input", definition.input.span)
        parameter = self._parameter(input, definition.parameter.span)
        scope = {definition.parameter.text: parameter}
        members: dict[str, Expansion] = {}
        for name, value in definition.members:
            with checker.collecting(name.span):
                type = operators.find_member(output, name, "D_XLATE_MEMB").type
                body = functools.partial(self._body, value, type, name.text, "D_XLATE_INCOMPAT")
                members[name.text] = checker.expansion(scope, body)
        number = checker.namespace.next_id("translator")
        checker.namespace.translators[number] = Translator(output, parameter, members)


def _is_function(declarator: s.Declarator) -> bool:
    return bool(declarator.derivations) and declarator.derivations[-1].kind == "function"


def defined_names(definition: s.Definition) -> Iterator[str]:
    """The variables, types, tags and enumerators that it would define."""
    if isinstance(definition, s.Inline):
        yield definition.head.declarator.name
    elif isinstance(definition, s.Declaration):
        yield from (declarator.name for declarator in definition.declarators)
        for specifier in definition.specifiers:
            if isinstance(specifier, s.Tagged) and (specifier.members or specifier.enumerators):
                yield f"{specifier.kind} {specifier.tag}"
                yield from (name.text for name, _ in specifier.enumerators)
