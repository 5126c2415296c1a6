"""D text that declares what a dropped clause left behind, for a saved script.

D has no declaration for an aggregation, nor for a variable that holds a stack, a symbol or one of
the target's own types. Their first assignment gives them their types, so a clause that never runs
stands in for the dropped one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from dtl.abi.scales import Linear, LogLinear
from dtl.base.tuples import NamedTuple
from dtl.builtins.aggregating import Declared
from dtl.ir.tree import Assign, Clause, Statement, Stored, Variable, nested
from dtl.lang import types
from dtl.lang.types import Integer, Opaque, Pointer, Space, Struct, Type

_C_INTEGERS = frozenset(("char", "short", "int", "long", "signed", "unsigned"))


class Introduced(NamedTuple):
    """A variable, and the clause that assigned to it before anything declared it."""

    variable: Variable
    clause: Clause


def of_variable(introduced: Introduced, defined: Mapping[str, Type]) -> str:
    """`defined` has the types that the session's scripts have named."""
    variable, clause = introduced
    held = (variable.type, *variable.keys)
    first = next(_assignments(clause.body, variable), None)
    if first and not all(_can_be_named(type, defined) for type in held):
        probes = ", ".join(each.span.text.strip() for each in clause.enablings)
        return _never_run(probes, variable.name, first.span.text)
    if any(isinstance(type, Opaque) for type in held):
        return _stand_in(variable.name, variable.keys, _example(variable.type))
    scope, _, name = variable.name.rpartition("->")
    keys = _subscript(key.name for key in variable.keys)
    return f"{scope} {variable.type.name} {name}{keys};".lstrip()


def of_aggregation(aggregation: Declared) -> str:
    shape, scale = aggregation.shape, aggregation.shape.scale
    arguments = [] if shape.function == "count" else [0]
    if isinstance(scale, Linear):
        arguments += [scale.base, scale.limit, scale.step]
    elif isinstance(scale, LogLinear):
        arguments += [scale.factor, scale.low_magnitude, scale.high_magnitude, scale.steps]
    call = f"{shape.function}({', '.join(map(str, arguments))})"
    return _stand_in(shape.name, aggregation.key_types, call)


def _stand_in(name: str, keys: Sequence[Type], value: str) -> str:
    return _never_run("BEGIN", name, f"{name}{_subscript(map(_example, keys))} = {value}")


def _never_run(probes: str, name: str, assignment: str) -> str:
    return f"/* Never runs; it declares {name}. */\n{probes} /0/ {{ {assignment}; }}"


def _assignments(body: Iterable[Statement], variable: Variable) -> Iterator[Assign]:
    for statement in nested(body):
        if isinstance(statement, Assign):
            target = statement.target
            if isinstance(target, Stored) and target.variable.id == variable.id:
                yield statement


def _can_be_named(type: Type, defined: Mapping[str, Type]) -> bool:
    """A type from the target's debug information is known only at its probes."""
    if isinstance(type, Pointer):
        return type.space is not Space.USER or _can_be_named(type.target, defined)
    if isinstance(type, Struct):
        return defined.get(type.name) is type
    if isinstance(type, Integer):
        name = type.name
        return name in types.TYPEDEFS or name in defined or _C_INTEGERS.issuperset(name.split())
    return True


def _subscript(keys: Iterable[str]) -> str:
    listed = ", ".join(keys)
    return f"[{listed}]" if listed else ""


def _example(type: Type) -> str:
    """An expression of the type. A target's own names for integers and pointers are not D's."""
    if isinstance(type, Opaque):
        is_stack = type in (types.USER_STACK, types.KERNEL_STACK)
        return f"{type.name}()" if is_stack else f"{type.name}(0)"
    if isinstance(type, Integer):
        return f"({'int' if type.signed else 'uint'}{8 * type.size}_t)0"
    if isinstance(type, Pointer):
        return "(void *)0"
    return f"*({type.name} *)0" if isinstance(type, Struct) else '""'
