"""The script that a REPL session has built up: numbered clauses, and what they rely on."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import count

from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.config.options import Options
from dtl.ir.tree import Clause, Variable
from dtl.lang.diagnostics import CompileError
from dtl.repl import cursor, declarations
from dtl.repl.declarations import Introduced
from dtl.session import Change, Session

_SHAPE_TAGS = ("D_AGG_REDEF", "D_LQUANT_MATCH", "D_LLQUANT_MATCH")
_KEY_TAGS = ("D_PROTO_LEN", "D_PROTO_ARG")
_NOT_SAVED = ("bufsize", "cpp", "cppargs", "cpppath", "empty")


class SheetClause(NamedTuple):
    """A clause. Its number, unlike its id, stays the same when it is edited."""

    number: int
    id: int
    text: str
    introduces: tuple[Introduced, ...]

    def mentions(self, name: str) -> bool:
        return name in cursor.names(self.text)

    def starts_by_filling(self, aggregation: str) -> bool:
        """Whether its first mention is an assignment, and not an argument of an action."""
        code = [t.text for t in cursor.tokens(self.text) if t.kind not in cursor.BLANK_KINDS]
        return code[code.index(aggregation) + 1].startswith(("[", "="))


def _pragmas(options: Options) -> Iterator[str]:
    for name, value in options._asdict().items():
        if value != Options._field_defaults[name] and name not in _NOT_SAVED:
            for each in value if isinstance(value, tuple) else [value]:
                setting = "" if each is True else f"={each}{'ns' * (name == 'switchrate')}"
                yield f"#pragma D option {name}{setting}"


def _between_clauses(text: str) -> list[str]:
    """The declarations. Pragmas are left out, as the session's options hold them."""
    kept = "".join(token.text for token in cursor.tokens(text) if token.kind != "directive")
    return [] if cursor.is_blank(kept) else [kept.strip()]


def with_arguments(text: str, arguments: Sequence[str]) -> str:
    """`$1` and `$$1` written out, so that the clauses can be listed and saved by themselves."""

    def spell(found: re.Match[str], in_code: bool) -> str:
        if int(found[2]) > len(arguments):
            return found[0]
        value = arguments[int(found[2]) - 1]
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if in_code and found[1] == "$$" else value

    return "".join(
        re.sub(r"(\$\$?)([1-9]\d?)\b", partial(spell, in_code=kind == "name"), word)
        if kind in ("name", "description")
        else word
        for kind, word, _ in cursor.tokens(text)
    )


class Worksheet:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._numbers = count(1)
        self._pieces: list[SheetClause | Introduced | str] = []  # a variable can outlive its clause

    @property
    def entries(self) -> list[SheetClause]:
        return [piece for piece in self._pieces if isinstance(piece, SheetClause)]

    def entry(self, number: str) -> SheetClause:
        for entry in self.entries:
            if str(entry.number) == number:
                return entry
        raise DtlError(f"there is no clause {number}; :list shows their numbers")

    def apply(
        self, change: Change, text: str, replaced: SheetClause | None = None
    ) -> list[SheetClause]:
        """Make live the change that `text` was checked to, in place of an entry or at the end."""
        known = set(self._session.namespace.names)
        clauses = self._session.apply(change)
        names = self._session.namespace.names.items()
        fresh = {n: v for n, v in names if n not in known and isinstance(v, Variable)}
        pieces = list(self._split(text, clauses, fresh, replaced.number if replaced else 0))
        if replaced and replaced in self._pieces:
            place = self._pieces.index(replaced)
            self._pieces[place : place + 1] = [*replaced.introduces, *pieces]
        else:
            self._pieces += pieces
        return [piece for piece in pieces if isinstance(piece, SheetClause)]

    def _split(
        self, text: str, clauses: Sequence[Clause], fresh: dict[str, Variable], number: int
    ) -> Iterator[SheetClause | str]:
        position = 0
        for clause in clauses:
            text = clause.span.source.text
            yield from _between_clauses(text[position : clause.span.start])
            mentioned = [name for name in cursor.names(clause.span.text) if name in fresh]
            introduced = tuple(Introduced(fresh.pop(name), clause) for name in mentioned)
            yield SheetClause(
                number or next(self._numbers), clause.id, clause.span.text, introduced
            )
            position, number = clause.span.end, 0
        yield from _between_clauses(text[position:])

    def drop(self, entries: Collection[SheetClause]) -> None:
        self._session.remove([entry.id for entry in entries])
        for entry in entries:
            place = self._pieces.index(entry)
            self._pieces[place : place + 1] = entry.introduces

    def conflicts(self, error: CompileError) -> list[str]:
        """The existing aggregations that the text uses in a new way, if nothing else is wrong."""
        found = []
        for tag, message, span, _ in error.diagnostics:
            tokens = cursor.tokens(span.source.text)
            names = [t.text for t in tokens if t.text.startswith("@") and t.start <= span.start]
            name = names[-1] if names else ""
            differs = tag.startswith(_SHAPE_TAGS) or (tag in _KEY_TAGS and f"{name} " in message)
            if not (name and differs and name[1:] in self._session.namespace.aggregations):
                return []
            found.append(name)
        return list(dict.fromkeys(found))

    def script(self) -> str:
        """Text that `dtl -s` takes, to do what the session is doing now."""
        parts = ["#!/usr/bin/env -S dtl -s", "\n".join(_pragmas(self._session.options))]
        unseen = {f"@{name}": each for name, each in self._session.namespace.aggregations.items()}
        for piece in self._needed():
            if isinstance(piece, str):
                parts.append(piece)
                continue
            for name in cursor.names(piece.text):
                aggregation = unseen.pop(name, None)
                if aggregation and not piece.starts_by_filling(name):
                    parts.append(declarations.of_aggregation(aggregation))
            parts.append(piece.text if piece.text.endswith("}") else f"{piece.text}\n{{\n}}")
        return "\n\n".join(filter(None, parts)) + "\n"

    def _needed(self) -> list[SheetClause | str]:
        """The pieces, with a declaration for each left-over variable that a later one mentions."""
        used: set[str] = set()
        needed: list[SheetClause | str] = []
        for piece in reversed(self._pieces):
            if isinstance(piece, Introduced):
                if piece.variable.name in used:
                    needed.append(declarations.of_variable(piece, self._session.namespace.types))
                    used.update(cursor.names(str(needed[-1])))
            else:
                needed.append(piece)
                used.update(cursor.names(piece.text if isinstance(piece, SheetClause) else piece))
        return needed[::-1]
