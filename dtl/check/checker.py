"""The state of one check: what names mean, and what the clause at hand has used so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dtl.base.errors import DtlError
from dtl.base.source import Span
from dtl.builtins.registry import BUILTINS
from dtl.config.options import Options
from dtl.ir import conversions
from dtl.ir.builtin import Builtin
from dtl.ir.namespace import Entity, Expansion, Namespace
from dtl.ir.tree import Call, Expression, Lifetime, Parameter, Translation, Variable
from dtl.ir.world import World
from dtl.lang import types as t
from dtl.lang.diagnostics import MAX_SHOWN, CompileError, Diagnostic, error
from dtl.lang.parser import MAX_NESTING
from dtl.lang.types import Type
from dtl.providers.base import Needs, Probe

MAX_OPERATIONS = 200_000
"""Nodes in all of a command line's scripts, with inlines expanded."""

MAX_VALUE_BYTES = 60_000
"""For a value that is copied or is a key. Only a global variable may be larger."""

MAX_GLOBAL_BYTES = 64 << 20


class Checker:
    """It is what a built-in knows as `Checking`."""

    constant = staticmethod(conversions.constant)
    compatible = staticmethod(conversions.compatible)
    convert = staticmethod(conversions.convert)

    def __init__(
        self,
        namespace: Namespace,
        world: World,
        options: Options,
        wide: frozenset[str],
        hidden: frozenset[str],
    ) -> None:
        self.namespace = namespace
        self.world = world
        self.options = options
        self.string = t.String(options.strsize)
        self.diagnostics: list[Diagnostic] = []
        self.failed = False
        self.broken: set[str] = set()  # names whose definition was wrong; their uses are not
        self.wide = wide  # the variables that an earlier pass found to have outgrown an int
        self.ints_by_default: set[str] = set()  # declared by no more than `x = 0`
        self.outgrown: set[str] = set()  # those of them that are given 64-bit values
        self.hidden = hidden  # the built-ins whose names an earlier pass found the script to take
        self.assumed: set[str] = set()  # those that could be hidden, and were taken for built-ins
        self.own_tags: frozenset[str] = frozenset()  # hide the kernel's in all the script
        self.consult_library: Callable[[str], object] = str  # defines a name, if it has it
        self.parameters: dict[str, Parameter] = {}
        self.probes: Sequence[Probe] | None = None
        self.awaits_probes = False  # the clause's types are to come with a library
        self.absent: set[str] = set()  # modules whose variables it names, and that are to come
        self.has_waiting = False  # an earlier clause could not be checked for lack of those
        self.calls: list[Call] = []
        self.needs = Needs.NOTHING
        self.captures: dict[str, int] = {}
        self.reachable = True  # not behind a constant condition, as in `0 && pid == $target`
        self.assignments = 0
        self.weight = 0
        self.depth = self._deepest = 0

    @contextmanager
    def collecting(self, span: Span) -> Iterator[None]:
        """Notes an error in the block, and goes on after the block."""
        depth = self.depth
        try:
            yield
        except CompileError as problem:
            excused = "D_ARGS_NONE" if self.awaits_probes else None
            self.diagnostics += (each for each in problem.diagnostics if each.tag != excused)
            self.failed, self.depth = True, depth
            if len(self.diagnostics) > MAX_SHOWN or self.weight > MAX_OPERATIONS:
                raise CompileError(self.diagnostics) from None
        except DtlError as problem:
            self.diagnostics.append(Diagnostic("D_UNKNOWN", str(problem), span))
            self.failed, self.depth = True, depth

    def present(self, expression: Expression, type_name: str) -> Expression:
        name, span = type_name.rstrip(" *"), expression.span
        if name == "string":
            return self.convert(expression, self.string)
        if not (type := self.named_type(name)):
            raise error("D_ARGS_TYPE", span, f"the type {name} is not defined")
        wanted = t.Pointer(type) if type_name.endswith("*") else type
        return self.translate(expression, wanted, span, "D_ARGS_XLATOR")

    def translate(self, operand: Expression, type: Type, span: Span, tag: str) -> Translation:
        """`type` is a struct or a pointer to one. An exact input beats one that is converted."""
        output = type.target if isinstance(type, t.Pointer) else type
        self.consult_library(f"translator {output.name}")
        if not (candidates := self._translators(operand, output)):
            self.consult_library(f"translator from {operand.type.name.rstrip(' *')}")
            candidates = self._translators(operand, output)
        if not candidates:
            given = conversions.describe(operand)
            raise error(tag, span, f'there is no translator from {given} to "{type.name}"')
        _, number = min(candidates)
        operand = self.convert(operand, self.namespace.translators[number].input.type)
        return Translation(number, operand, type, span)

    def _translators(self, operand: Expression, output: Type) -> list[tuple[bool, int]]:
        return [
            (not conversions.same(each.input.type, operand.type), number)
            for number, each in self.namespace.translators.items()
            if conversions.same(each.output, output) and self.compatible(each.input.type, operand)
        ]

    def builtin(self, name: str) -> Builtin | None:
        """The built-in that a name stands for, unless the script's own name hides it."""
        found = BUILTINS.get(name)
        if found and found.yields:
            if name in self.hidden or name in self.namespace.names:
                return None
            self.assumed.add(name)
        return found

    def entity(self, name: str) -> Entity | None:
        if name not in self.namespace.names and name.isidentifier():
            self.consult_library(name)
        return self.namespace.names.get(name)

    def named_type(self, name: str) -> Type | None:
        """By a typedef's name, or a tag such as "struct stat"."""
        known = self.namespace.types
        if name not in known and name not in self.own_tags:
            if name in t.TYPEDEFS:
                return t.TYPEDEFS[name]
            self.consult_library(name)
            if name not in known:
                return t.WIDE_CHARACTERS.get(name) or self.world.kernel_type(name)
        return known.get(name)

    def undefined(self, tag: str, name: str, span: Span, message: str, hint: str) -> CompileError:
        silent = name in self.broken or name.rpartition(">")[2] in self.broken
        return CompileError() if silent else error(tag, span, message, hint)

    def declare(self, name: str, type: Type, keys: tuple[Type, ...], span: Span) -> Variable:
        lifetime = Lifetime(name[: name.find(">") + 1])
        limit = MAX_GLOBAL_BYTES if lifetime is Lifetime.GLOBAL and not keys else MAX_VALUE_BYTES
        if max(type.size, sum(map(t.slot_size, keys))) > limit:
            raise error("D_DECL_ARRBIG", span, f"{name} is too large: the limit is {limit} bytes")
        variable = Variable(self.namespace.next_id("variable"), name, lifetime, type, keys)
        self.namespace.names[name] = variable
        return variable

    def spend(self, span: Span, weight: int = 1, depth: int = 0) -> None:
        """Counts nodes against the limits, which inlines could otherwise multiply without end."""
        self.weight += weight
        self._deepest = max(self._deepest, self.depth + depth)
        if self.weight > MAX_OPERATIONS:
            message = f"the script is too large: the limit is {MAX_OPERATIONS} operations"
            raise error("D_LIMIT", span, message)
        if self.depth + depth > MAX_NESTING:
            message = f"this is nested too deeply: the limit is {MAX_NESTING} levels"
            raise error("D_LIMIT", span, message)

    def expansion(
        self, parameters: dict[str, Parameter], check: Callable[[], Expression]
    ) -> Expansion:
        """Checks the body of an inline or a translator, apart from any clause."""
        saved = self.parameters, self.probes, self.needs, self.weight, self.depth, self._deepest
        self.parameters, self.probes, self.needs = parameters, None, Needs.NOTHING
        self.weight = self.depth = self._deepest = 0
        try:
            return Expansion(check(), self.needs, self.weight, self._deepest)
        finally:
            self.parameters, self.probes, self.needs, self.weight, self.depth, self._deepest = saved

    def expand(self, expansion: Expansion, span: Span) -> Expression:
        self.spend(span, expansion.weight, expansion.depth)
        self.needs |= expansion.needs
        return expansion.body._replace(span=span)
