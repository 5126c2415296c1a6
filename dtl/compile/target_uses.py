"""Where checked clauses ask about the targets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import get_args

from dtl.base.source import Span
from dtl.builtins.targets import TARGETED
from dtl.ir.tree import Binary, Call, Clause, Convert, Expression, If, Late
from dtl.lang.macros import TARGET

_NODES = (*get_args(Expression), If)


def use_of_targeted(clauses: Sequence[Clause]) -> Span | None:
    calls = (node for node in _nodes(clauses) if isinstance(node, Call))
    return next((call.span for call in calls if call.builtin is TARGETED), None)


def comparison_with_target(clauses: Sequence[Clause]) -> Span | None:
    """The first `== $target` or `!= $target`."""
    tests = (x for x in _nodes(clauses) if isinstance(x, Binary) and x.operator in ("==", "!="))
    return next((x.span for x in tests if _is_target(x.left) or _is_target(x.right)), None)


def _is_target(value: Expression) -> bool:
    while isinstance(value, Convert):
        value = value.operand
    return isinstance(value, Late) and value.name == TARGET


def _nodes(clauses: Sequence[Clause]) -> Iterator[object]:
    """In the order of the text. An inline is one subtree however often it is used."""
    pending: list[object] = [(clause.predicate, clause.body) for clause in reversed(clauses)]
    seen: set[int] = set()
    while pending:
        part = pending.pop()
        if isinstance(part, tuple) and (type(part) is tuple or type(part) in _NODES):
            if type(part) is not tuple:
                if id(part) in seen:
                    continue
                seen.add(id(part))
                yield part
            pending += reversed(part)
