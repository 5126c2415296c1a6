"""D text that declares what a dropped clause left behind, for a saved script.

D has no declaration for an aggregation, nor for a variable that holds a stack or a symbol. Their
first assignment gives them their types, so a clause that never runs stands in for the dropped one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dtl.check.aggregating import Declared
from dtl.check.tree import Variable
from dtl.lang import types
from dtl.lang.types import Integer, Opaque, Pointer, Struct, Type
from dtl.scales import Linear, LogLinear


def of_variable(variable: Variable) -> str:
    if any(isinstance(type, Opaque) for type in (variable.type, *variable.keys)):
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
    target = name + _subscript(map(_example, keys))
    return f"/* Never runs; it declares {name}. */\nBEGIN /0/ {{ {target} = {value}; }}"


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
