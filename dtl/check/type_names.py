"""Specifiers and declarators to types, with C's layout for structs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dtl.base.errors import did_you_mean
from dtl.base.source import Span
from dtl.builtins.registry import BUILTINS, RESERVED
from dtl.check.checker import Checker
from dtl.ir.tree import Constant, Expression
from dtl.lang import syntax as s
from dtl.lang import types as t
from dtl.lang.diagnostics import CompileError, error
from dtl.lang.types import Array, Integer, Member, Pointer, Space, Struct, Type, Void

STORAGE_CLASSES = ("auto", "extern", "register", "static", "typedef", "self", "this")

_QUALIFIERS = ("const", "restrict", "volatile", "userland")
_MODIFIERS = ("signed", "unsigned", "short", "long")
_MAX_LENGTH = (1 << 32) - 1
_MAX_TYPE_DEPTH = 100
_BASIC: dict[str, Type] = {
    "void": t.VOID,
    "char": t.CHAR,
    "short int": t.SHORT,
    "int": t.INT,
    "long int": t.LONG,
    "long long int": t.LLONG,
    "float": t.Floating("float", 4),
    "double": t.Floating("double", 8),
    "long double": t.Floating("long double", 16),
}

Specifiers = Sequence[s.Token | s.Tagged]


class TypeNames:
    def __init__(self, checker: Checker, check: Callable[[s.Expression], Expression]) -> None:
        self._checker = checker
        self._check = check
        self._depths: dict[Struct, int] = {}

    def resolve(self, typed: s.Typed) -> Type:
        return self.derive(typed.specifiers, self.base(typed.specifiers), typed.declarator)

    def base(self, specifiers: Specifiers) -> Type:
        """The type that the specifiers name, which they may also define."""
        span = specifiers[0].span.to(specifiers[-1].span)
        words = [each for each in specifiers if each.kind not in STORAGE_CLASSES + _QUALIFIERS]
        modifiers = [each.kind for each in words if each.kind in _MODIFIERS]
        main = [each for each in words if each.kind not in _MODIFIERS]
        if len(main) > 1:
            hint = "is a ; missing after the }?" if isinstance(main[0], s.Tagged) else ""
            raise error("D_DECL_COMBO", main[1].span, "invalid combination of types", hint)
        kind = main[0].kind if main else "int"
        _check_modifiers(kind, modifiers, span)
        if main and isinstance(main[0], s.Tagged):
            return self._tagged(main[0])
        if kind == "TYPE_NAME":
            assert isinstance(main[0], s.Token)
            return self._typedef(main[0])
        return self._checker.string if kind == "string" else _basic(kind, modifiers, span)

    def _typedef(self, token: s.Token) -> Type:
        name = token.text
        if found := self._checker.named_type(name):
            return found
        hint = did_you_mean(name, (*t.TYPEDEFS, *self._checker.namespace.types, *_BASIC, "string"))
        raise self._checker.undefined("D_SYNTAX", name, token.span, f"{name} is not a type", hint)

    def derive(self, specifiers: Specifiers, type: Type, declarator: s.Declarator) -> Type:
        userland = any(specifier.kind == "userland" for specifier in specifiers)
        for step in declarator.derivations:
            if step.kind == "array":
                type = self._array(type, step)
            elif step.kind == "function":
                self.parameters(step)
                type = t.FUNCTION
            elif step.kind == "keys":
                message = "only a variable or an inline can be an associative array"
                raise error("D_DECL_DYNOBJ", step.span, message)
            else:
                user = userland or step.kind == "user pointer"
                type = Pointer(type, Space.USER if user else Space.KERNEL)
        self._require_shallow(type, declarator.span)
        return type

    def _require_shallow(self, type: Type, span: Span) -> int:
        """Gives how many types lie within one another, which typedefs could pile up."""
        depth, by_value = 0, True
        while isinstance(type, Pointer | Array):
            by_value &= isinstance(type, Array)
            depth, type = depth + 1, type.target if isinstance(type, Pointer) else type.element
        if by_value and isinstance(type, Struct):
            depth += self._depths.get(type, 0)
        if depth > _MAX_TYPE_DEPTH:
            message = f"this type is nested too deeply: the limit is {_MAX_TYPE_DEPTH} levels"
            raise error("D_LIMIT", span, message)
        return depth

    def _array(self, element: Type, step: s.Derivation) -> Array:
        require_object(element, "an array's element", step.span)
        if step.length is None:
            return Array(element, 0)
        length = self._checker.constant(self._check(step.length))
        if length is None or length <= 0:
            message = "an array's size must be a positive integer constant, or its keys' types"
            raise error("D_DECL_ARRSUB", step.span, message)
        if length * element.size > _MAX_LENGTH:
            raise error("D_DECL_ARRBIG", step.span, "this array is too large")
        return Array(element, length)

    def parameters(self, step: s.Derivation) -> tuple[Type, ...]:
        """Of a function, or the keys of an associative array."""
        found, names = [], set()
        is_function = step.kind == "function"
        for parameter in step.parameters:
            name, span = parameter.declarator.name, parameter.span
            if not parameter.specifiers:
                if not is_function or parameter is not step.parameters[-1]:
                    raise error("D_DECL_PROTO_VARARGS", span, "... can only end a function's list")
                continue
            if storage_class(parameter.specifiers) not in ("", "register"):
                raise error("D_DECL_PARMCLASS", span, "a parameter cannot have a storage class")
            if any(each.kind == "keys" for each in parameter.declarator.derivations):
                raise error("D_DECL_PROTO_TYPE", span, "a parameter cannot be an associative array")
            found.append(type := self.resolve(parameter))
            if not is_function and not type.size:
                raise error("D_DECL_PROTO_TYPE", span, f'a key cannot be of type "{type.name}"')
            if isinstance(type, Void) and name:
                raise error("D_DECL_PROTO_NAME", span, "a void parameter cannot have a name")
            if isinstance(type, Void) and len(step.parameters) > 1:
                raise error("D_DECL_PROTO_VOID", span, "void must be the only parameter")
            if name and name in names:
                raise error("D_DECL_PROTO_FORM", span, f"there are two parameters named {name}")
            names.add(name)
        return tuple(found)

    def _tagged(self, tagged: s.Tagged) -> Type:
        known = self._checker.namespace.types
        name = f"{tagged.kind} {tagged.tag or '(anonymous)'}"
        if not tagged.members and not tagged.enumerators:
            if name in self._checker.broken:
                raise CompileError()
            return self._checker.named_type(name) or known.setdefault(name, Struct(name))
        earlier = known.get(name)
        if earlier and not (isinstance(earlier, Struct) and not earlier.complete):
            raise error("D_DECL_TYPERED", tagged.span, f"{name} is already defined")
        if tagged.enumerators:
            type: Type = self._enum(name, tagged)
        else:
            type = struct = earlier or Struct(name)
            struct.union = tagged.kind == "union"
            if tagged.tag:
                known[name] = struct
            struct.define(*self._lay_out(struct, tagged.members))
        if tagged.tag:
            known[name] = type
        return type

    def _lay_out(
        self, struct: Struct, declarations: Sequence[s.Declaration]
    ) -> tuple[int, list[Member]]:
        members: list[Member] = []
        names: set[str] = set()
        end, alignment = 0, 8  # in bits
        for declaration in declarations:
            base = self.base(declaration.specifiers)
            if not declaration.declarators and not base.name.endswith(")"):
                raise error("D_SYNTAX", declaration.span, "this member has no name")
            for declarator in declaration.declarators or [s.Declarator("", (), declaration.span)]:
                name, span = declarator.name, declarator.span
                type = self.derive(declaration.specifiers, base, declarator)
                bits = self._width(declarator, type)
                require_unscoped(name, span)
                require_object(type, f"member {name}", span)
                if name and name in names:
                    raise error("D_UNKNOWN", span, f"{struct.name} has two members named {name}")
                names.add(name)
                depth = self._require_shallow(type, span) + 1
                self._depths[struct] = max(self._depths.get(struct, 0), depth)
                unit, start = 8 * t.alignment(type), 0 if struct.union else end
                if not bits or start % unit + bits > unit:
                    start = -(-start // unit) * unit
                end = max(end, start + (8 * type.size if bits is None else bits))
                if name or bits is None:
                    members.append(Member(name, type, start, bits or 0))
                    alignment = max(alignment, unit)
        return -(-end // alignment) * alignment // 8, members

    def _width(self, declarator: s.Declarator, type: Type) -> int | None:
        if declarator.bits is None:
            return None
        bits, span = self._checker.constant(self._check(declarator.bits)), declarator.bits.span
        if bits is None or bits < bool(declarator.name):
            raise error("D_DECL_BFCONST", span, "a bit-field's width must be a positive constant")
        if not isinstance(type, Integer):
            raise error("D_DECL_BFTYPE", span, f'a bit-field cannot be of type "{type.name}"')
        if bits > 8 * type.size:
            raise error("D_DECL_BFSIZE", span, f'"{type.name}" has only {8 * type.size} bits')
        return bits

    def _enum(self, name: str, tagged: s.Tagged) -> Integer:
        values: dict[str, int] = {}
        value: int | None = -1
        for token, written in tagged.enumerators:
            assert value is not None
            value = value + 1 if written is None else self._checker.constant(self._check(written))
            if value is None:
                message = f"the value of {token.text} must be an integer constant"
                raise error("D_DECL_ENCONST", token.span, message)
            if t.wrap(value, t.INT) != value:
                raise error("D_DECL_ENOFLOW", token.span, f"{token.text} does not fit in an int")
            if token.text in values:
                raise error("D_UNKNOWN", token.span, f"{name} has {token.text} twice")
            require_unused(self._checker, token.text, token.span)
            values[token.text] = value
            self._checker.namespace.names[token.text] = Constant(value, t.INT, token.span)
        return Integer(name, 4, True, tuple(values.items()))


def storage_class(specifiers: Specifiers) -> str:
    classes = [specifier for specifier in specifiers if specifier.kind in STORAGE_CLASSES]
    if len(classes) > 1:
        raise error("D_DECL_CLASS", classes[1].span, "a declaration has only one storage class")
    return classes[0].kind if classes else ""


def require_object(type: Type, what: str, span: Span) -> None:
    if isinstance(type, Struct) and not type.complete:
        raise error(
            "D_DECL_INCOMPLETE", span, f"{what} is of {type.name}, which is not yet defined"
        )
    if isinstance(type, Void | t.Function):
        raise error("D_DECL_VOIDOBJ", span, f'{what} cannot be of type "{type.name}"')


def require_unscoped(name: str, span: Span) -> None:
    if "`" in name:
        raise error("D_DECL_SCOPE", span, "a name that is being declared cannot have a `")


def require_unused(checker: Checker, name: str, span: Span) -> None:
    require_unscoped(name, span)
    if name in RESERVED:
        raise error("D_DECL_IDRED", span, f"{name} is already D's {BUILTINS[name].kind.value}")
    if name in checker.namespace.names:
        raise error("D_DECL_IDRED", span, f"{name} is already declared")


def _check_modifiers(kind: str, modifiers: list[str], span: Span) -> None:
    sized = "short" in modifiers or "long" in modifiers
    if not modifiers or kind == "int" or (kind == "char" and not sized):
        return
    if kind in ("char", "void"):
        tag = f"D_DECL_{kind.upper()}ATTR"
    elif "signed" in modifiers or "unsigned" in modifiers:
        tag = "D_DECL_SIGNINT"
    elif kind in ("float", "double"):
        return
    else:
        tag = "D_DECL_LONGINT"
    raise error(tag, span, f"{' '.join(modifiers)} cannot be applied to this type")


def _basic(kind: str, modifiers: list[str], span: Span) -> Type:
    signs = {modifier for modifier in modifiers if modifier.endswith("signed")}
    sizes = [modifier for modifier in modifiers if modifier not in signs]
    type = _BASIC.get(" ".join([*sizes, kind]))
    if type is None or len(signs) > 1:
        raise error("D_UNKNOWN", span, f'there is no type "{span.text}"')
    return Integer(f"unsigned {type.name}", type.size, False) if "unsigned" in signs else type
