"""Runs the grammar's tables over a script. After an error it goes on at the next statement."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from dtl.base.source import MAX_SCRIPT_BYTES, Source, Span
from dtl.base.tuples import NamedTuple
from dtl.lang import hints
from dtl.lang.builder import Builder
from dtl.lang.diagnostics import MAX_SHOWN, CompileError, Diagnostic, error
from dtl.lang.lexer import INVALID, RESERVED, Lexer
from dtl.lang.pragmas import Pragmas
from dtl.lang.syntax import Clause, Definition, Name, Script, Token
from dtl.lang.tables import ABSENT, END, Rule, tables

MAX_NESTING = 500
"""Levels of the tree. A chain such as `a + b + c` or `else if` has one for each link."""

_DECLARING = ("TYPE_NAME", "typedef", "int", "char", "long", "unsigned", "string", "struct")
_CLOSERS = {")": '")"', "]": '"]"', ";": '";"', "_END_PREDICATE": '"/"', "}": '"}"', ":": '":"'}


class _Entry(NamedTuple):
    """What the parser's stack holds beside each state."""

    value: Any
    start: int
    end: int
    depth: int


def parse_script(
    source: Source, pragmas: Pragmas, type_names: Iterable[str], last_field: str = "name"
) -> tuple[Script, list[Diagnostic]]:
    """All that could be parsed, and what is wrong with the rest."""
    if len(source.text) > MAX_SCRIPT_BYTES:
        message = f"the script is too large: the limit is {MAX_SCRIPT_BYTES} characters"
        raise error("D_LIMIT", Span(source, 0, 0), message)
    parser = _Parser(source, pragmas, set(type_names), last_field)
    items = parser.run()
    annotated, pragmas.annotated = tuple(pragmas.annotated), []
    script = Script(
        source,
        tuple(item for item in items if isinstance(item, Definition)),
        tuple(item for item in items if isinstance(item, Clause)),
        frozenset(parser.builder.tags),
        annotated,
        frozenset(parser.skipped),
    )
    return script, parser.diagnostics


class _Parser:
    def __init__(
        self, source: Source, pragmas: Pragmas, type_names: set[str], last_field: str
    ) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.builder = Builder(last_field, type_names)
        self.skipped: set[str] = set()
        self._source = source
        self._tables = tables()
        self._states = [self._tables.start]
        self._entries: list[_Entry] = []
        self._lexer = Lexer(source, pragmas, type_names, self._accepts, self.diagnostics)
        self._previous = Token(";", "", Span(source, 0, 0))

    def run(self) -> tuple[object, ...]:
        actions, rules = self._tables.actions, self._tables.rules
        token = self._lexer.next()
        while self._states[-1] != self._tables.accept:
            if not self._accepts(token.kind):
                token = self._recover(token)
            while (action := actions[self._states[-1]].get(token.kind, 0)) < 0:
                self._reduce(rules[~action])
            if token.kind != END:
                self._states.append(action)
                self._entries.append(_Entry(token, token.span.start, token.span.end, 0))
                self._previous = token
                token = self._lexer.next()
        items: tuple[object, ...] = self._entries[-1].value
        return items

    def _accepts(self, kind: str) -> bool:
        """Whether such a token can come next: tries the reductions, and changes nothing."""
        actions, rules = self._tables.actions, self._tables.rules
        height, state = len(self._states) - 1, self._states[-1]
        pushed = {height: state}
        while (action := actions[state].get(kind)) is not None and action < 0:
            origin, length, _, _ = rules[~action]
            height -= length
            state = actions[pushed[height] if height in pushed else self._states[height]][origin]
            height += 1
            pushed[height] = state
        return action is not None or (kind == END and state == self._tables.accept)

    def _reduce(self, rule: Rule) -> None:
        if rule.node or rule.length != 1:
            kept = len(self._entries) - rule.length
            entry = self._build(rule, self._entries[kept:])
            self._entries[kept:] = [entry]
        del self._states[len(self._states) - rule.length :]
        self._states.append(self._tables.actions[self._states[-1]][rule.origin])

    def _build(self, rule: Rule, parts: list[_Entry]) -> _Entry:
        at = self._previous.span.end
        span = Span(self._source, parts[0].start if parts else at, parts[-1].end if parts else at)
        depth = max((part.depth for part in parts), default=0)
        children: list[Any] = []
        for position in rule.children:
            child = None if position == ABSENT else parts[position].value
            if type(child) is not list:
                children.append(child)
            elif children:
                children += child
            else:
                children = child  # a repetition grows in place
        if rule.node in ("", "*"):
            return _Entry(children if rule.node else children[0], span.start, span.end, depth)
        depth += rule.node not in ("sequence", "block")
        if depth > MAX_NESTING:
            message = f"this is nested too deeply: the limit is {MAX_NESTING} levels"
            raise error("D_LIMIT", span._replace(start=at - 1), message)
        try:
            node = getattr(self.builder, rule.node)(span, *children)
        except CompileError as problem:
            if rule.node == "struct_head":
                raise
            self.diagnostics += problem.diagnostics
            self.skipped.add("")
            node = Name("", span)  # which the checker passes over in silence
        return _Entry(node, span.start, span.end, depth)

    def _recover(self, token: Token) -> Token:
        """Reports the token, drops what it is a part of, and gives the token to go on with."""
        if token.kind != INVALID:
            self.diagnostics.append(self._diagnose(token))
        if len(self.diagnostics) > MAX_SHOWN:
            raise CompileError(self.diagnostics)
        parentheses = int(self._is_in_for_head())  # whose semicolons end no statement
        braces = self._unwind(token.span)
        in_clause = self._accepts("if")
        self._lexer.skipping = True
        while token.kind != END:
            self.skipped.add(token.text)
            braces += (token.kind == "{") - (token.kind == "}")
            parentheses += (token.kind == "(") - (token.kind == ")")
            ends = token.kind == "}" or (token.kind == ";" and parentheses <= 0)
            if braces < 0 or (braces == 0 and ends):
                break
            token = self._lexer.next()
        self._lexer.skipping = self._lexer.in_predicate = False
        if token.kind == END:
            while not self._accepts(END) or self._accepts("{"):
                self._pop()
        elif braces >= 0 or not in_clause:
            token = token._replace(kind=";")
        return token

    def _is_in_for_head(self) -> bool:
        kinds = [entry.value.kind for entry in self._entries if isinstance(entry.value, Token)]
        since = kinds[len(kinds) - kinds[::-1].index("for") :] if "for" in kinds else []
        return since.count("(") > since.count(")") and "{" not in since

    def _unwind(self, span: Span) -> int:
        """Pops back to where a statement or a clause can start. Gives the braces left open."""
        start, braces = span.start, 0
        while not self._at_boundary():
            entry = self._pop()
            start = entry.start
            text = self._source.text[entry.start : entry.end]
            braces += text.endswith("{")
        self.skipped.update(re.findall(r"@\w*|\w+", self._source.text[start : span.start]))
        return braces

    def _at_boundary(self) -> bool:
        if self._accepts("if"):
            return self._accepts("}")
        return self._accepts("translator") and not self._accepts("{")

    def _pop(self) -> _Entry:
        self._states.pop()
        return self._entries.pop()

    def _diagnose(self, token: Token) -> Diagnostic:
        near = "at the end of the script" if token.kind == END else f'near "{token.span.text}"'
        return Diagnostic("D_SYNTAX", f"syntax error {near}", token.span, self._hint(token))

    def _hint(self, token: Token) -> str:
        previous = self._previous.kind
        if token.kind in RESERVED:
            return f"D has no '{token.text}': use a predicate, if/else, ?:, for or while"
        if token.kind in _DECLARING and self._is_in_for_head():
            return "a loop declares nothing; write for (this->i = 0; this->i < n; this->i++)"
        if previous in ("==", "!=") and token.kind in ("_END_PREDICATE", ")", "&&", "||"):
            return "" if self._source.is_file else hints.EATEN_TARGET
        if self._accepts("if") and token.kind in _DECLARING:
            return "declarations go outside clauses; assigning to a variable also declares it"
        if token.kind == "=" and self._accepts(";") and not self._accepts("+"):
            return "a declaration cannot give a value; assign it in BEGIN"
        if self._accepts("INTEGER") and not self._accepts("if") and previous != "(":
            return "expected an expression"
        expected = [text for kind, text in _CLOSERS.items() if self._accepts(kind)]
        if token.kind == END and self._accepts("}"):
            expected = ['"}"']
        return f"expected {expected[0]} before it" if expected else ""
