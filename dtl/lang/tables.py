"""The grammar as LALR tables of plain data.

Lark works them out once, as a rule when dtl is installed. That spares every later run both the
analysis and the import of Lark.

Lark has no public way to get at its tables. So pyproject.toml pins it to one minor version, and
tests/lang/test_tables.py holds what is read here to Lark's public parser.
"""

from __future__ import annotations

import functools
import json
import os
from typing import Any

from dtl.base import cache
from dtl.base.tuples import NamedTuple

_FORMAT = 1  # of the cached tables

END = "$END"
ABSENT = -1  # among a rule's children: an optional part that was left out


class Rule(NamedTuple):
    origin: str
    length: int
    node: str  # the builder's method; "" passes on the only child, "*" makes a list to splice
    children: list[int]  # positions in the rule


class Tables(NamedTuple):
    """A keyword or an operator is named by its own text, and any other terminal in capitals."""

    actions: list[dict[str, int]]  # for each state: n >= 0 goes to state n; ~n reduces by rule n
    rules: list[Rule]
    start: int
    accept: int
    patterns: dict[str, str]  # by falling priority
    literals: list[str]


@functools.cache
def tables() -> Tables:
    loaded = Tables(*json.loads(packed_tables()[1]))
    return loaded._replace(rules=[Rule(*rule) for rule in loaded.rules])


def packed_tables() -> tuple[str, bytes]:
    """With their key in the cache."""
    grammar = _read_grammar()
    key = f"{_FORMAT}:{cache.digest(grammar)}"
    if (stored := cache.load_prebuilt("grammar", key)) is None:
        stored = json.dumps(_analyse(grammar.decode()), separators=(",", ":")).encode()
        cache.store("grammar", key, stored)
    return key, stored


def _read_grammar() -> bytes:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folder = os.path.join(package, "grammar")
    if not os.path.isdir(folder):
        folder = os.path.join(os.path.dirname(package), "grammar")
    with open(os.path.join(folder, "d.lark"), "rb") as file:
        return file.read()


def _analyse(grammar: str) -> Tables:
    from lark import Lark
    from lark.parsers.lalr_analysis import Shift

    lark: Any = Lark(grammar, parser="lalr", lexer="basic")
    terminals = sorted(lark.terminals, key=lambda terminal: -terminal.priority)
    literals = {t.name: t.pattern.value for t in terminals if t.pattern.type == "str"}
    numbers = {rule: number for number, rule in enumerate(lark.rules)}
    table = lark.parser.parser.parser.parse_table
    actions = [
        {
            literals.get(symbol, symbol if symbol.isupper() else f"<{symbol}>"): (
                operand if action is Shift else ~numbers[operand]
            )
            for symbol, (action, operand) in table.states[state].items()
        }
        for state in range(len(table.states))
    ]
    return Tables(
        actions,
        [_rule(rule) for rule in lark.rules],
        table.start_states["start"],
        table.end_states["start"],
        {t.name: t.pattern.value for t in terminals if t.name not in literals},
        list(literals.values()),
    )


def _rule(rule: Any) -> Rule:
    """Shapes the rule's children as Lark would shape a tree's."""
    positions = iter(range(len(rule.expansion)))
    children = []
    for absent in rule.options.empty_indices or [False] * len(rule.expansion):
        position = ABSENT if absent else next(positions)
        if absent or not getattr(rule.expansion[position], "filter_out", False):
            children.append(position)
    name = str(rule.origin.name)
    if name.startswith("_"):
        node = "*"
    elif rule.options.expand1 and len(children) == 1 and not rule.alias:
        node = ""
    else:
        node = str(rule.alias or name)
    return Rule(f"<{name}>", len(rule.expansion), node, children)
