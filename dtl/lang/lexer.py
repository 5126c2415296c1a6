"""Text to tokens.

The grammar gives the patterns. What a stretch of text is can depend on what the parser could
take next, so the lexer asks it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection

from dtl.base.source import Source, Span
from dtl.lang import hints, macros
from dtl.lang.diagnostics import CompileError, Diagnostic, error
from dtl.lang.pragmas import Pragmas
from dtl.lang.syntax import Token
from dtl.lang.tables import END, tables

INVALID = "INVALID"  # the kind of a token whose fault has been reported
RESERVED = ("case", "default", "do", "goto", "return", "switch")

_TAG_KEYWORDS = ("struct", "union", "enum")
_TYPE_SCOPES = ("", "vmlinux", "C", "D")
_WHOLE_TYPES = ("TYPE_NAME", "void", "char", "int", "float", "double", "string")

# What follows a name that must be a type, although no script has declared it: the library's and
# the kernel's types are not known until the script is checked.
_DECLARED = r"(?:\s*\*[\s*]*|\s+)[A-Za-z_]\w*\s*[;,\[(=)\]]|\s+(?:const|volatile)\b"
_POINTED_TO = r"\s*\*[\s*]*[),\]]"
_CAST = r"""\s*\)\s*[\w"'`$~(]"""


@functools.cache
def _scanners() -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    """For blanks, for a probe description, and for any other token but an operator."""
    patterns = dict(tables().patterns)
    blank, probe = patterns.pop("BLANK"), patterns.pop("PROBE")
    token = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    return re.compile(blank), re.compile(probe), re.compile(token)


class Lexer:
    def __init__(
        self,
        source: Source,
        pragmas: Pragmas,
        type_names: Collection[str],
        accepts: Callable[[str], bool],
        diagnostics: list[Diagnostic],
    ) -> None:
        self._source = source
        self._text = source.text
        self._pragmas = pragmas
        self._type_names = type_names
        self._accepts = accepts
        self._diagnostics = diagnostics
        self._blank, self._probe, self._token = _scanners()
        self._literals = frozenset((*tables().literals, *RESERVED))
        self._at = 0
        self._before = (";", ";")  # the kinds of the last two tokens
        self.in_predicate = False
        self.skipping = False  # over a statement that is already known to be wrong

    def next(self) -> Token:
        start = self._skip_blanks()
        try:
            token = self._scan(start)
        except CompileError as problem:
            if not self.skipping:
                self._diagnostics += problem.diagnostics
            token = Token(INVALID, "", Span(self._source, start, self._at))
        if token.kind in ("/", "_END_PREDICATE", "{"):
            opens = token.kind == "/" and (self.in_predicate or self._before[1] == "PROBE")
            self.in_predicate = opens
        self._before = (self._before[1], token.kind)
        return token

    def _skip_blanks(self) -> int:
        """Also obeys the control lines on the way."""
        text = self._text
        while True:
            at = self._at = self._after_blanks(self._at)
            if not text.startswith("#", at) or text[text.rfind("\n", 0, at) + 1 : at].strip():
                return at
            found = self._token.match(text, at)
            assert found
            try:
                self._pragmas.apply(self._take(found.end()))
            except CompileError as problem:
                self._diagnostics += problem.diagnostics

    def _after_blanks(self, at: int) -> int:
        found = self._blank.match(self._text, at)
        return found.end() if found else at

    def _take(self, end: int) -> Span:
        span = Span(self._source, self._at, end)
        self._at = end
        return span

    def _scan(self, start: int) -> Token:
        text = self._text
        if start == len(text):
            end = len(text.rstrip())
            return Token(END, "", Span(self._source, end, end))
        if self._before[1] in (";", "}", ",") and (probe := self._scan_probe(start)):
            return probe
        found = self._token.match(text, start)
        if not found or found.lastgroup == "CONTROL_LINE":
            return self._operator(start)
        kind, word = found.lastgroup or "", found[0]
        span = self._take(found.end())
        if kind == "NAME":
            return Token(self._kind_of_name(word), word, span)
        if kind == "SYMBOL":
            return self._scoped(word, span)
        if kind == "MACRO":
            return self._macro(word, span)
        if kind == "INTEGER" and re.match(r"\.|[eE][-+]?[0-9]", text[span.end : span.end + 3]):
            raise error("D_SYNTAX", span, "D has no floating-point constants")
        return Token(kind, word, span)

    def _operator(self, start: int) -> Token:
        ahead = self._text[start : start + 3]
        word = next((ahead[:n] for n in (3, 2, 1) if ahead[:n] in self._literals), "")
        if not word or ahead.startswith("/*"):
            raise self._unreadable(start)
        span = self._take(start + len(word))
        ends = word == "/" and self.in_predicate and self._ends_predicate()
        return Token("_END_PREDICATE" if ends else word, word, span)

    def _ends_predicate(self) -> bool:
        at = self._after_blanks(self._at)
        return self._text[at : at + 1] in ("", "{", ";", "#")

    def _scan_probe(self, start: int) -> Token | None:
        if self.skipping or not self._accepts("PROBE"):
            return None
        if not (found := self._probe.match(self._text, start)):
            return None
        word = found[0].partition("*")[0]
        if self._before[1] != "," and word.isidentifier() and ":" not in found[0]:
            declares = word in self._literals or word in self._type_names
            if declares or self._follows(_DECLARED, start + len(word)):
                return None
        if found[0].endswith(":") and hints.for_probe(found[0]):
            # bpftrace has paths here. Read on, so that the rest of the clause is checked too.
            found = re.compile(r"[^\s{,]+").match(self._text, start) or found
        if quoted := hints.with_quotes(self._text, start):
            # Read it as it was meant, so that the rest of the clause gives no further errors.
            span = self._take(quoted[0])
            message = "a function whose name holds ( / < or % must be in double quotes"
            hint = f"write {quoted[1]}"
            self._diagnostics += error("D_PDESC_INVAL", span, message, hint).diagnostics
            return Token("PROBE", quoted[1], span)
        span = self._take(found.end())
        try:
            text = self._pragmas.arguments.expand(found[0], span, self._pragmas.options.defaultargs)
        except CompileError as problem:
            retagged = (each._replace(tag="D_PDESC_INVAL") for each in problem.diagnostics)
            raise CompileError(retagged) from None
        return Token("PROBE", text, span)

    def _scoped(self, word: str, span: Span) -> Token:
        """A symbol, or a type with the scope that it is from, as in (vmlinux`dev_t)."""
        (scope, _, name), last = word.partition("`"), self._before[1]
        if last in _TAG_KEYWORDS and self._follows(r"\s*\{", self._at):
            raise error("D_DECL_SCOPE", span, "a name that is being declared cannot have a `")
        if scope not in _TYPE_SCOPES:
            return Token("SYMBOL", word, span)
        if last in _TAG_KEYWORDS:
            return Token("NAME", name, span)
        if name in _TAG_KEYWORDS:
            return Token(name, name, span)
        is_type = self._accepts("INTEGER") and self._kind_of_name(name) == "TYPE_NAME"
        return Token("TYPE_NAME", name, span) if is_type else Token("SYMBOL", word, span)

    def _follows(self, pattern: str, at: int) -> bool:
        return bool(re.compile(pattern).match(self._text, at))

    def _kind_of_name(self, word: str) -> str:
        earlier, last = self._before
        if last in (".", "->"):
            return "NAME"
        if word in self._literals:
            return word
        has_type = last in _WHOLE_TYPES or (last == "NAME" and earlier in _TAG_KEYWORDS)
        if has_type or not self._accepts("TYPE_NAME"):
            return "NAME"
        return "TYPE_NAME" if self._names_type(word, last) else "NAME"

    def _names_type(self, word: str, last: str) -> bool:
        """Where both a type and something else could stand."""
        if not self._accepts("NAME"):
            return True
        if last == "}":
            return False
        if not self._accepts("INTEGER"):  # among a declaration's specifiers
            at = self._after_blanks(self._at)
            return self._text[at : at + 1] not in ";,[()]=:>"
        if word in self._type_names:
            return self._follows(r"\s*(?:[)\],A-Za-z_]|\*[\s*]*[)\],]|\(\s*\*)", self._at) or (
                last == "[" and self._follows(_DECLARED, self._at)
            )
        if self._follows(_POINTED_TO + r"|\s+[A-Za-z_]", self._at):
            return True
        is_cast = last == "(" and self._before[0] not in ("if", "sizeof")
        return is_cast and (
            self._follows(_CAST, self._at)
            or (word.endswith("_t") and self._follows(r"\s*\)\s*[-&*!]\S", self._at))
        )

    def _macro(self, macro: str, span: Span) -> Token:
        if not macro.lstrip("$").isdigit():
            macros.require_variable(macro, span)
            return Token("MACRO", macro, span)
        value = self._pragmas.arguments.get(macro, span, self._pragmas.options.defaultargs)
        if macro.startswith("$$"):
            return Token("STRING", f'"{value}"', span)
        if not re.fullmatch(r"[-+][0-9]\w*|[\w`]+", value, re.ASCII):
            is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
            return Token("STRING", value if is_quoted else f'"{value}"', span)
        if re.match("[-+]?[0-9]", value):
            if not re.fullmatch(f"[-+]?{tables().patterns['INTEGER']}", value):
                message = f"macro argument {macro} is '{value}', which is not an integer"
                raise error("D_SYNTAX", span, message, f"${macro} gives it as a string")
            return Token("INTEGER", value, span)
        return Token("TYPE_NAME" if value in self._type_names else "NAME", value, span)

    def _unreadable(self, start: int) -> CompileError:
        text, character = self._text, self._text[start]
        if text.startswith("/*", start):
            span = self._take(len(text))._replace(end=start + 2)
            return error("D_SYNTAX", span, "this comment has no closing */")
        if character in "\"'":
            span = self._take((text + "\n").index("\n", start))
            tag, what = ("D_STR_NL", "string") if character == '"' else ("D_CHR_NL", "character")
            curly = re.search("[\u2018-\u201f]", span.text)
            hint = "{} cannot end it: {}".format(*hints.for_character(curly[0])) if curly else ""
            return error(tag, span, f"this {what} constant has no closing quote on its line", hint)
        span = self._take(start + 1)
        if character.isascii() and character.isprintable():
            hint = "a comment is written /* like this */" if character == "#" else ""
            return error("D_SYNTAX", span, f'syntax error near "{character}"', hint)
        name, hint = hints.for_character(character)
        return error("D_SYNTAX", span, f"unexpected character {name}", hint)
