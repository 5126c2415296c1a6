"""Finds the clauses that cannot run at a return unless an entry probe has asked for it.

A gate is a thread's variable that only clauses at pid entries make non-zero, as `self->start`
usually is. A clause is gated if its predicate is false, with no effect, while that variable is 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dtl.ir.tree import (
    Address,
    Assign,
    Binary,
    Clause,
    Constant,
    Convert,
    Expression,
    Lifetime,
    Stored,
)
from dtl.lang.types import Integer, Pointer

_MOST_GATES = 8  # each entry tests them all


def gates(clauses: Sequence[Clause]) -> dict[int, Stored]:
    """The gate of each gated clause at a pid return, by the clause's id."""
    found = {
        clause.id: gate
        for clause in clauses
        if any(_are_pid(clause, "return")) and (gate := _tested(clause.predicate))
    }
    if len({gate.variable.id for gate in found.values()}) > _MOST_GATES:
        return {}
    for clause in clauses if found else ():
        at_entries = all(_are_pid(clause, "entry"))
        for node in _nodes((clause.predicate, clause.body)):
            if isinstance(node, Address):
                changed = node.operand
            elif isinstance(node, Assign) and not at_entries and not _clears(node):
                changed = node.target
            else:
                continue
            if isinstance(changed, Stored):
                found = {n: g for n, g in found.items() if g.variable.id != changed.variable.id}
    return found


def _are_pid(clause: Clause, name: str) -> Iterator[bool]:
    descriptions = (each.description for each in clause.enablings)
    return (_is_pid(each.provider) and each.name == name for each in descriptions)


def _is_pid(provider: str) -> bool:
    return provider.rstrip("0123456789").removesuffix("$target") == "pid"


def _tested(predicate: Expression | None) -> Stored | None:
    """The variable in `self->x`, `self->x != 0` or `self->x > 0`, with anything after a `&&`."""
    if isinstance(predicate, Convert):
        return _tested(predicate.operand)
    if isinstance(predicate, Binary):
        compares = predicate.operator in ("!=", ">") and _is_zero(predicate.right)
        return _tested(predicate.left) if compares or predicate.operator == "&&" else None
    if isinstance(predicate, Stored) and isinstance(predicate.type, Integer | Pointer):
        is_plain = predicate.variable.lifetime is Lifetime.THREAD and not predicate.keys
        return predicate if is_plain else None
    return None


def _is_zero(value: Expression) -> bool:
    if isinstance(value, Convert):
        return _is_zero(value.operand)
    return isinstance(value, Constant) and not value.value


def _clears(assignment: Assign) -> bool:
    return not assignment.operator and _is_zero(assignment.value)


def _nodes(root: tuple[object, ...]) -> Iterator[object]:
    """Every node of some trees. Types and spans are not entered."""
    work = [root]
    while work:
        yield (node := work.pop())
        inner = (each for each in node if isinstance(each, tuple))
        work += (e for e in inner if type(e) is tuple or type(e).__module__ == Stored.__module__)
