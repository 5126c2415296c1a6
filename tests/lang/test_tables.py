"""The parser's tables come from Lark's internals, so they are held to its public parser."""

import random
import re
import tomllib
from pathlib import Path

import lark
from packaging.requirements import Requirement

from dtl.lang.tables import ABSENT, END, tables

ROOT = Path(__file__).parents[2]


def test_lark_is_pinned_to_the_minor_version_that_is_tested():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = (each.specifier for each in map(Requirement, listed) if each.name == "lark")
    major, minor = map(int, lark.__version__.split(".")[:2])
    assert lark.__version__ in allowed
    assert f"{major}.{minor + 1}.0" not in allowed
    assert f"{major}.{minor - 1}.99" not in allowed


def fed(states, values, terminal):
    """The stacks after one more terminal, or None if it is a syntax error."""
    actions, rules, _, accept, *_ = tables()
    states, values = list(states), list(values)
    while (action := actions[states[-1]].get(terminal)) is not None:
        if action >= 0:
            return [*states, action], [*values, [terminal]]
        rule = rules[~action]
        keep = len(values) - rule.length
        parts = [[None] if at == ABSENT else values[keep + at] for at in rule.children]
        children = [child for part in parts for child in part]
        values[keep:] = [children if rule.node in ("", "*") else [(rule.node, children)]]
        states[keep + 1 :] = [actions[states[keep]][rule.origin]]
        if terminal == END and states[-1] == accept:
            return states, values
    return None


def plain(tree):
    if isinstance(tree, lark.Tree):
        return str(tree.data), [plain(child) for child in tree.children]
    return tree and str(tree)


def test_random_sentences_parse_as_lark_parses_them():
    theirs = lark.Lark((ROOT / "grammar/d.lark").read_text(), parser="lalr", lexer="basic")
    literals = {t.pattern.value: t.name for t in theirs.terminals if t.pattern.type == "str"}
    terminals = sorted(
        {key for row in tables().actions for key in row if not re.match("<\\w", key)}
    )
    closers, chance, finished = (END, "}", ")", "]", ";", "INTEGER"), random.Random(1), 0
    for _ in range(150):
        parser, stacks = theirs.parse_interactive(""), ([tables().start], [])
        for length in range(80):
            allowed = [terminal for terminal in terminals if fed(*stacks, terminal)]
            if chance.random() < 0.02:
                assert {literals.get(each, each) for each in allowed} == parser.accepts()
            closing = [each for each in closers if each in allowed and length > 12]
            terminal = closing[0] if closing else chance.choice([t for t in allowed if t != END])
            stacks = fed(*stacks, terminal)
            tree = parser.feed_token(lark.Token(literals.get(terminal, terminal), terminal))
            if terminal == END:
                assert stacks[1] == [[plain(tree)]]
                finished += 1
                break
    assert finished > 50
