"""What may be typed at the cursor."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from dtl.base.errors import DtlError
from dtl.builtins.registry import BUILTINS
from dtl.ir.builtin import Kind
from dtl.model.values import printable
from dtl.repl.catalog import Catalog, Choice
from dtl.repl.cursor import KEYWORDS, Cursor, On, in_description, locate, names, split_description
from dtl.repl.fuzzy import LIMIT, Names
from dtl.repl.target_choices import TARGET_KINDS, target_choices


class Usage(Protocol):
    """A command, as far as completion needs it."""

    @property
    def operands(self) -> str: ...

    @property
    def summary(self) -> str: ...


def _narrow(word: str, choices: Iterable[Choice], loosest: int = 2) -> list[Choice]:
    """The choices that fit. Looser matches are offered only if none starts with the word."""
    notes = dict(choices)
    starting = [Choice(name, note) for name, note in notes.items() if name.startswith(word)]
    if starting:
        return starting[:LIMIT]
    return [
        Choice(name, notes[name]) for rank, name in Names(notes).search(word) if rank <= loosest
    ]


def _builtins(*kinds: Kind) -> Iterator[Choice]:
    for name, builtin in sorted(BUILTINS.items()):
        if builtin.kind in kinds:
            yield Choice(name, builtin.signature)


def _written(before: str, word: str) -> Iterator[Choice]:
    """What the input itself has mentioned, short of the word being typed."""
    return map(Choice, names(before.removesuffix(word)))


def _paths(word: str) -> list[Choice]:
    found = PathCompleter(expanduser=True).get_completions(Document(word), CompleteEvent())
    return [Choice(word + path.text + "/" * path.display_text.endswith("/")) for path in found]


class Suggester(Completer):
    def __init__(self, catalog: Catalog, commands: Mapping[str, Usage]) -> None:
        self._catalog = catalog
        self._commands = commands

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        cursor = locate(before)
        if cursor.on is On.ARGUMENT:
            cursor = self._in_command(cursor)
        # Unasked, a menu opens only where the last key began or went on with a name.
        if not (event.completion_requested or cursor.word or before.endswith((":", "->", "`"))):
            return
        try:
            choices = self._choices(cursor, before)
        except DtlError:
            return  # what was typed so far names nothing; Enter will say why
        for name, note in choices:
            if name.isprintable():
                yield Completion(name, -len(cursor.word), display_meta=printable(note))

    def _operand(self, cursor: Cursor) -> str:
        name, *earlier = cursor.path
        usages = [usage for full, usage in self._commands.items() if full.startswith(name)]
        operands = re.findall(r"@\w+|\b[A-Z:]+\b", usages[0].operands) if usages else []
        return operands[len(earlier)] if len(earlier) < len(operands) else ""

    def _in_command(self, cursor: Cursor) -> Cursor:
        operand = self._operand(cursor)
        if operand == "PATTERN":
            return in_description(cursor.word)
        if operand == "FUNCTION":
            found = re.fullmatch(r'(?:([^:`"]*)(?:`|:(?!:)))?(.*)', cursor.word)
            module, word = found.groups("") if found else ("", cursor.word)
            return Cursor(On.PROBE, word, ("pid$target", module))
        if operand == "FILE:LINE":
            *earlier, word = split_description(cursor.word)
            return Cursor(On.PROBE, word, ("line$target", *["", *earlier][-2:]))
        if operand.startswith("@"):
            return Cursor(On.AGGREGATION, cursor.word)
        return Cursor(On.OPTION, cursor.word) if operand == "OPTION" else cursor

    def _choices(self, cursor: Cursor, before: str) -> Sequence[Choice]:
        word, catalog = cursor.word, self._catalog
        match cursor.on:
            case On.COMMAND:
                return _narrow(word, (Choice(n, c.summary) for n, c in self._commands.items()))
            case On.ARGUMENT if self._operand(cursor) in ("FILE", "COMMAND"):
                return _paths(word)
            case On.ARGUMENT if self._operand(cursor) == "PROGRAM" and "/" in word:
                return _paths(word)
            case On.ARGUMENT if (kind := self._operand(cursor)) in TARGET_KINDS:
                return _narrow(word, target_choices(kind))
            case On.ARGUMENT if self._operand(cursor) == "N":
                return _narrow(word, catalog.clauses())
            case On.PROBE if len(cursor.path) == 2 and catalog.is_pid(cursor.path[0]):
                return catalog.functions(cursor.path[0], cursor.path[1], word)
            case On.PROBE if len(cursor.path) > 1 and catalog.is_line(cursor.path[0]):
                return _narrow(word, catalog.sources(*cursor.path, word=word))
            case On.PROBE:
                return _narrow(word, catalog.field(cursor.path))
            case On.OPTION:
                return _narrow(word, (Choice(n, str(v)) for n, v in catalog.options().items()))
            case On.AGGREGATION:
                known = [*_written(before, word), *catalog.aggregations()]
                return _narrow(word, (c for c in known if c.name.startswith("@")), loosest=0)
            case On.AGGREGATING:
                return _narrow(word, _builtins(Kind.AGGREGATING))
            case On.MEMBER if cursor.path in (("self",), ("this",)):
                scope = f"{cursor.path[0]}->"
                known = [
                    c
                    for c in (*_written(before, word), *catalog.variables())
                    if c.name.startswith(scope)
                ]
                return _narrow(word, (Choice(n.removeprefix(scope), t) for n, t in known), 0)
            case On.MEMBER if cursor.path == ("locals",):
                found = catalog.named_values(cursor.descriptions)
                return _narrow(word, found or catalog.members(cursor.descriptions, cursor.path))
            case On.MEMBER:
                return _narrow(word, catalog.members(cursor.descriptions, cursor.path))
            case On.NAME:
                return _narrow(word, self._names(), loosest=1)
        return []

    def _names(self) -> Iterator[Choice]:
        yield from _builtins(Kind.VARIABLE, Kind.SUBROUTINE, Kind.ACTION)
        yield from (choice for choice in self._catalog.variables() if "->" not in choice.name)
        yield from map(Choice, sorted(KEYWORDS))
        yield Choice("$target", "the traced process")
