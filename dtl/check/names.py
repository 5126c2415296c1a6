"""What a name stands for, alone or with keys."""

from __future__ import annotations

from collections.abc import Sequence

from dtl.base.errors import did_you_mean
from dtl.base.source import Span
from dtl.builtins.library_variables import in_own_copy, in_running_thread
from dtl.builtins.registry import BUILTINS, RESERVED
from dtl.builtins.string_subroutines import AF_INET, AF_INET6, ARPHRD_ETHER, ARPHRD_INFINIBAND
from dtl.check import calls, translations
from dtl.check.checker import Checker
from dtl.ir import conversions as c
from dtl.ir.namespace import Inline
from dtl.ir.tree import (
    AggregationRef,
    Constant,
    Dereference,
    Expression,
    Late,
    Stored,
    Text,
    Variable,
)
from dtl.lang import hints, macros
from dtl.lang import syntax as s
from dtl.lang import types as t
from dtl.lang.diagnostics import CompileError, error
from dtl.lang.types import Integer, Pointer, Space, Type
from dtl.providers.base import Needs

NO_TARGET = "name a process with -p PID, or start one with -c COMMAND"

_FAULTS = "UNKNOWN BADADDR BADALIGN ILLOP DIVZERO NOSCRATCH KPRIV UPRIV TUPOFLOW BADSTACK BADSIZE"
CONSTANTS = {
    "NULL": 0,
    "AF_INET": AF_INET,
    "AF_INET6": AF_INET6,
    "ARPHRD_ETHER": ARPHRD_ETHER,
    "ARPHRD_INFINIBAND": ARPHRD_INFINIBAND,
    **{f"DTRACEFLT_{name}": n for n, name in enumerate([*_FAULTS.split(), "BADINDEX"])},
}


def value(checker: Checker, name: str, span: Span) -> Expression:
    if name in checker.parameters:
        return checker.parameters[name]._replace(span=span)
    if name.startswith("@"):
        return AggregationRef(name[1:], (), span)
    if name.startswith("$"):
        return _macro(checker, name, span)
    if "`" in name:
        pointer = symbol_address(checker, name, span)
        assert isinstance(pointer.type, Pointer)
        if pointer.type.target == t.VOID:
            hint = f"cast its address, as in *(long *)&{name}"
            raise error("D_SYM_NOTYPES", span, f"the type of {name} is not known", hint)
        return Dereference(pointer, c.read_from(pointer.type.target, pointer.type.space), span)
    if is_keyed(checker, name):
        raise error("D_IDENT_BADREF", span, f"{name} needs keys in [ ]", hints.for_name(name))
    if builtin := checker.builtin(name):
        if builtin.is_variable:
            return calls.call(checker, builtin, (), span)
        hint = hints.for_name(name) or builtin.signature
        raise error("D_IDENT_BADREF", span, f"{name} is D's {builtin.kind.value}", hint)
    match checker.entity(name) or _predefined(name, span):
        case Variable() as variable:
            return stored(checker, variable, (), span)
        case Constant() as constant:
            return constant._replace(span=span)
        case Inline(_, expansion):
            return checker.expand(expansion, span)
    raise undefined(checker, name, span, "D_VAR_UNDEF" if "->" in name else "D_IDENT_UNDEF")


def _predefined(name: str, span: Span) -> Constant | None:
    if name in CONSTANTS:
        return Constant(CONSTANTS[name], t.INT, span)
    if name.startswith("R_"):
        from dtl.arch.machines import host

        if (place := host().uregs().get(name)) is not None:
            return Constant(place, t.INT, span)
    return None


def is_free(checker: Checker, name: str) -> bool:
    """Whether an assignment to it declares a variable. That may hide a name of the library."""
    taken = name in RESERVED or name in checker.namespace.names or name in checker.parameters
    return not taken and name != "NULL" and name.rpartition(">")[2].isidentifier()


def is_keyed(checker: Checker, name: str) -> bool:
    if name in checker.parameters:
        return False
    if builtin := checker.builtin(name):
        return builtin.is_variable and bool(builtin.parameters)
    entity = checker.entity(name)
    return bool(
        (isinstance(entity, Variable) and entity.keys)
        or (isinstance(entity, Inline) and entity.parameters)
    )


def keyed(checker: Checker, name: s.Name, keys: Sequence[Expression], span: Span) -> Expression:
    """`name[keys]`, for a name that `is_keyed`."""
    if builtin := checker.builtin(name.name):
        return calls.call(checker, builtin, keys, span)
    entity = checker.namespace.names[name.name]
    if isinstance(entity, Variable):
        # A key's integer keeps its whole value: a[0] must not make a[address] an int.
        _check_keys(name.name, entity.keys, keys, span)
        pairs = zip(entity.keys, keys, strict=True)
        kept = (key if isinstance(type, Integer) else c.convert(key, type) for type, key in pairs)
        return stored(checker, entity, tuple(kept), span)
    assert isinstance(entity, Inline)
    types = [parameter.type for parameter in entity.parameters]
    _check_keys(name.name, types, keys, span)
    body = checker.expand(entity.expansion, span)
    return translations.bind(entity.parameters, tuple(map(c.convert, keys, types)), body, span)


def _check_keys(name: str, types: Sequence[Type], keys: Sequence[Expression], span: Span) -> None:
    hint = f"it is {name}[{', '.join(type.name for type in types)}]"
    if len(keys) != len(types):
        plural = "s" * (len(types) != 1)
        message = f"{name} takes {len(types)} key{plural}, not {len(keys)}"
        raise error("D_PROTO_LEN", span, message, hint)
    for number, (type, key) in enumerate(zip(types, keys, strict=True), 1):
        if not c.compatible(type, key):
            message = f'key {number} of {name} must be "{type.name}", not {c.describe(key)}'
            raise error("D_PROTO_ARG", key.span, message, hint)


def stored(
    checker: Checker, variable: Variable, keys: tuple[Expression, ...], span: Span
) -> Stored:
    if variable.name.startswith("self->"):
        checker.needs |= Needs.THREAD
    return Stored(variable, keys, variable.type, span)


def undefined(checker: Checker, name: str, span: Span, tag: str) -> CompileError:
    bare = name.rpartition(">")[2]
    known = [*checker.namespace.names, *checker.parameters]
    if scoped := [other for other in known if other.rpartition(">")[2] == bare]:
        hint = f"did you mean {scoped[0]}?"
    else:
        known += [other for other, builtin in BUILTINS.items() if builtin.is_variable]
        alike = [other for other in known if other.startswith(name.removesuffix(bare))]
        near = did_you_mean(bare, (other.rpartition(">")[2] for other in alike))
        hint = hints.for_name(name) or near
    if not hint and span.text.startswith("$"):
        hint = f"${span.text} gives the argument as a string"
    return checker.undefined(tag, name, span, f"{name} has not been declared or assigned", hint)


def _macro(checker: Checker, macro: str, span: Span) -> Expression:
    name = macro.lstrip("$")
    number = checker.world.target() if name == macros.TARGET else macros.VARIABLES[name]()
    if number is None and checker.reachable:
        raise error("D_MACRO_UNDEF", span, "$target stands for no process", NO_TARGET)
    number = number or 0
    if macro.startswith("$$"):
        return Text(str(number).encode(), checker.string, span)
    return Late(name, number, t.INT if number < 1 << 31 else t.UINT, span)


def symbol_address(checker: Checker, name: str, span: Span) -> Expression:
    module, symbol = (part.strip('"') for part in name.split("`", 1))
    module = "" if module == "vmlinux" else module
    found = checker.world.symbol(module, symbol)
    is_in_clause = checker.probes is not None
    if module and is_in_clause and checker.options.zdefs and checker.world.lacks(module):
        checker.absent.add(module)
        if found is None:
            raise CompileError  # the clause waits; see waiting.py
    if found is None:
        has_no_process = module and checker.world.target() is None
        hint = "a program's variable needs a target, such as -p PID" if has_no_process else ""
        raise error("D_IDENT_UNDEF", span, f"{module or 'the kernel'} has no symbol {symbol}", hint)
    space = Space.USER if module else Space.KERNEL
    address = Late(found.constant, None, Pointer(found.type or t.VOID, space), span)
    if found.thread_local:
        return in_running_thread(checker, found, address, name, span)
    return in_own_copy(checker, found, address, name, span) if found.library else address
