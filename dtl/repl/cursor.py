"""What the cursor is on, and whether the input is finished: pure functions of the text.

The text is usually not yet valid D, so this reads tokens and brackets, not the grammar.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from dtl.base.tuples import NamedTuple

BLANK_KINDS = ("space", "comment", "remark")


class On(Enum):
    NOTHING = auto()  # a comment, a string or a number
    COMMAND = auto()
    ARGUMENT = auto()  # path: the command and its earlier arguments
    PROBE = auto()  # path: the earlier fields of the description
    OPTION = auto()
    NAME = auto()
    AGGREGATION = auto()
    AGGREGATING = auto()  # the right side of `@a[...] =`
    MEMBER = auto()  # path: the operand and its members so far, as ("args[0]", "next")


class Cursor(NamedTuple):
    on: On
    word: str = ""  # what a completion replaces
    path: tuple[str, ...] = ()
    descriptions: tuple[str, ...] = ()  # of the clause around the cursor
    call: str = ""  # the function whose arguments are being typed


_COMMON = r"""
      (?P<space>\s+)
    | (?P<comment>/\*.*?\*/ | //[^\n]*\n)
    | (?P<unclosed>/\*.*)
    | (?P<remark>//[^\n]*)
    | (?P<directive>\#[^\n]*)
"""
_CODE = re.compile(
    _COMMON
    + r"""
    | (?P<string>"(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')
    | (?P<quote>["'][^\n]*)
    | (?P<number>\d\w*)
    | (?P<name>[@$]+\w* | \w+)
    | (?P<mark>-> | [=!<>]= | .)
    """,
    re.DOTALL | re.VERBOSE,
)
_TOP = re.compile(
    _COMMON + r"""| (?P<description>(?:"[^"\n]*"? | [^\s,/{};"])+) | (?P<mark>.)""",
    re.DOTALL | re.VERBOSE,
)
_FIELD = re.compile(r'(?:"[^"]*"?|[^:"])*')
_PREDICATE_END = re.compile(r"\s*(?:[{;]|/[*/]|\Z)")
_PRAGMA = re.compile(r"#\s*pragma\s+D\s+option\s+(\w*)")
_DECLARATION_STARTS = frozenset(
    """char const double enum extern float inline int long self short signed string struct this
    translator typedef union unsigned void volatile""".split()  # noqa: SIM905
)
_CONTROL = {"break", "continue", "else", "for", "if", "while"}
KEYWORDS = _DECLARATION_STARTS | _CONTROL | {"offsetof", "sizeof", "stringof", "xlate"}
PLAIN_COMMANDS = {"help": ":help", "?": ":help", "quit": ":quit", "exit": ":quit"}
_CLOSERS = {")": "(", "]": "[", "}": "{"}


class Token(NamedTuple):
    kind: str
    text: str
    start: int


@dataclass
class _Scan:
    """The reader's state. `tokens` leaves out blanks and finished comments."""

    everything: list[Token] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    brackets: list[int] = field(default_factory=list)  # indexes into tokens of those still open
    descriptions: list[str] = field(default_factory=list)
    in_predicate: bool = False
    in_declaration: bool = False

    @property
    def in_code(self) -> bool:
        return bool(self.brackets) or self.in_predicate or self.in_declaration

    def read(self, text: str) -> None:
        position = 0
        while found := (_CODE if self.in_code else _TOP).match(text, position):
            token = Token(found.lastgroup or "", found[0], position)
            position = found.end()
            if token.kind == "description" and not self.descriptions and _declares(token, text):
                self.in_declaration, position = True, token.start
                continue
            if token.kind == "description":
                self.descriptions.append(token.text)
            elif token.kind == "mark":
                self._punctuate(token.text, bool(_PREDICATE_END.match(text, position)))
            if token.kind not in ("space", "comment"):
                self.tokens.append(token)
            self.everything.append(token)

    def _punctuate(self, mark: str, may_end_predicate: bool) -> None:
        if mark in _CLOSERS.values():
            self.brackets.append(len(self.tokens))
        elif mark in _CLOSERS:
            # A brace also closes what was left open inside it: the compiler then says what.
            while self.brackets and self.tokens[self.brackets.pop()].text != "{" and mark == "}":
                pass
            if mark == "}" and not self.brackets:
                self.descriptions, self.in_predicate = [], False
        elif mark == "/" and not self.brackets and not self.in_declaration:
            self.in_predicate = not (self.in_predicate and may_end_predicate)
        elif mark == ";" and not self.brackets:
            self.descriptions, self.in_predicate, self.in_declaration = [], False, False


def _declares(token: Token, text: str) -> bool:
    """Whether the word opens a declaration. One that ends the text may yet become a provider."""
    is_type = token.text in _DECLARATION_STARTS or re.fullmatch(r"\w+_t", token.text)
    return bool(is_type) and token.start + len(token.text) < len(text)


def tokens(text: str) -> Sequence[Token]:
    """Every character of the text, in tokens."""
    return _scanned(text).everything


def names(text: str) -> list[str]:
    """The names in the text's code, each once, as in `x`, `self->x` and `@x`."""
    code = "".join(t.text if t.kind == "name" or t.text == "->" else " " for t in tokens(text))
    return list(dict.fromkeys(re.findall(r"(?<![\w>])(?:(?:self|this)->\w+|@\w*|\w+)", code)))


@lru_cache(maxsize=8)  # completion, highlighting and the toolbar all ask about the same text
def _scanned(text: str) -> _Scan:
    scan = _Scan()
    scan.read(text)
    return scan


def is_blank(text: str) -> bool:
    return all(token.kind in BLANK_KINDS for token in tokens(text))


def is_command(text: str) -> bool:
    """`:list` is a command; `:::BEGIN` and `:libc:malloc:entry` are probe descriptions."""
    return bool(re.match(r"\s*:[\w?]*(\s|\Z)", text))


def as_command(text: str) -> str | None:
    """The command that stands for a plain word such as `quit`, or for `@a` or `printa(@a)`."""
    if found := re.fullmatch(
        r"\s*(?:(@\w*)|printa\s*\(\s*(@\w*(?:\s*,\s*@\w*)*)\s*\))[\s;]*", text
    ):
        return f":print {(found[1] or found[2]).replace(',', ' ')}"
    return PLAIN_COMMANDS.get(text.strip())


def depth(text: str) -> int:
    """How many brackets are open at the end of the text."""
    return len(_scanned(text).brackets)


def is_finished(text: str) -> bool:
    """Whether Enter submits the text. After a description with no body, it takes an empty line."""
    if is_command(text) or as_command(text):
        return True
    scan = _scanned(text)
    if scan.brackets or (scan.tokens and scan.tokens[-1].kind == "unclosed"):
        return False
    return not (scan.in_code or scan.descriptions) or bool(re.search(r"\n[ \t]*\Z", text))


def split_description(text: str) -> list[str]:
    """The fields of a probe description. A colon between double quotes separates nothing."""
    fields, position = [], 0
    while position <= len(text) and (found := _FIELD.match(text, position)):
        fields.append(found[0])
        position = found.end() + 1
    return fields


def locate(before: str) -> Cursor:
    """What is being typed, given all the text before the cursor."""
    if is_command(before):
        *earlier, word = re.split(r"\s+", before.lstrip())
        return Cursor(On.ARGUMENT if earlier else On.COMMAND, word, tuple(earlier))
    scan = _scanned(before)
    last = scan.tokens[-1] if scan.tokens else Token("space", "", 0)
    if last.start + len(last.text) < len(before) or last.kind == "mark":
        last, earlier_tokens = Token("space", "", len(before)), scan.tokens
    else:
        earlier_tokens = scan.tokens[:-1]
    if last.kind == "directive" and (pragma := _PRAGMA.fullmatch(last.text)):
        return Cursor(On.OPTION, pragma[1])
    if last.kind in ("directive", "remark", "unclosed"):
        return Cursor(On.NOTHING)
    if scan.in_code:
        cursor = _in_code(last, earlier_tokens)
        return cursor._replace(descriptions=tuple(scan.descriptions), call=_open_call(scan))
    if not last.text and scan.descriptions and earlier_tokens[-1].text != ",":
        return Cursor(On.NOTHING)
    return in_description(last.text)


def in_description(text: str) -> Cursor:
    """The cursor at the end of a probe description."""
    *earlier, word = split_description(text)
    return Cursor(On.PROBE, word, tuple(earlier)) if len(earlier) < 4 else Cursor(On.NOTHING)


def _in_code(current: Token, earlier: Sequence[Token]) -> Cursor:
    texts = [token.text for token in earlier]
    if current.kind == "quote" and texts[-2:] == ["setopt", "("]:
        return Cursor(On.OPTION, current.text[1:])
    if current.kind not in ("name", "space"):
        return Cursor(On.NOTHING)
    word = current.text
    if word.startswith("@"):
        return Cursor(On.AGGREGATION, word)
    if texts[-1:] in (["->"], ["."]):
        return Cursor(On.MEMBER, word, _operand(texts[:-1]))
    if texts[-1:] == ["="] and "".join(_operand(texts[:-1])).startswith("@"):
        return Cursor(On.AGGREGATING, word)
    return Cursor(On.NAME, word)


def _operand(texts: list[str]) -> tuple[str, ...]:
    """The chain that the tokens end with: `args[0]->a.b` gives ("args[0]", "a", "b")."""
    chain: list[str] = []
    end, nesting = len(texts), 0
    for index in reversed(range(len(texts))):
        nesting += (texts[index] == "]") - (texts[index] == "[")
        if index < end and nesting == 0 and texts[index] != "[":
            chain.append("".join(texts[index:end]))
            if index == 0 or texts[index - 1] not in ("->", "."):
                break
            end = index - 1
    return tuple(reversed(chain))


def _open_call(scan: _Scan) -> str:
    for index in reversed(scan.brackets):
        if index and scan.tokens[index].text == "(" and scan.tokens[index - 1].kind == "name":
            return scan.tokens[index - 1].text
    return ""
