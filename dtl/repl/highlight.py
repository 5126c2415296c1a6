"""Colours for the input. They are the terminal's own sixteen, so they suit its theme."""

from __future__ import annotations

from collections.abc import Callable

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.styles import Style

from dtl.builtins.registry import BUILTINS
from dtl.repl import cursor

STYLE = Style.from_dict(
    {
        "prompt": "ansigreen bold",
        "continuation": "ansibrightblack",
        "d.command": "bold",
        "d.description": "ansicyan",
        "d.keyword": "ansimagenta",
        "d.builtin": "ansibrightblue",
        "d.aggregation": "ansiyellow bold",
        "d.literal": "ansigreen",
        "d.comment": "ansibrightblack italic",
        "auto-suggestion": "ansibrightblack",
        "bottom-toolbar": "reverse",
        "bottom-toolbar drops": "ansired bold",
        "heading": "reverse",
        "bar": "ansiyellow",
        "faint": "ansibrightblack",
    }
)

_CLASSES = {
    "description": "description",
    "directive": "keyword",
    **dict.fromkeys(("string", "quote", "number"), "literal"),
    **dict.fromkeys(("comment", "remark", "unclosed"), "comment"),
}


def _class_of(token: cursor.Token) -> str:
    if token.kind != "name":
        return _CLASSES.get(token.kind, "plain")
    if token.text.startswith("@"):
        return "aggregation"
    if token.text in cursor.KEYWORDS:
        return "keyword"
    return "builtin" if token.text in BUILTINS or token.text.startswith("$") else "plain"


def highlighted(text: str) -> StyleAndTextTuples:
    if cursor.is_command(text):
        name = text.split()[0]
        before, _, after = text.partition(name)
        return [("class:d.command", before + name), ("", after)]
    return [(f"class:d.{_class_of(token)}", token.text) for token in cursor.tokens(text)]


class Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        return list(split_lines(highlighted(document.text))).__getitem__
