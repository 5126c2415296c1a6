"""What is wrong with a script: each fault with DTrace's tag for it, its place and a hint."""

from __future__ import annotations

from collections.abc import Iterable

from dtl.base.errors import DtlError
from dtl.base.source import Span
from dtl.base.tuples import NamedTuple

MAX_SHOWN = 50
_WIDTH = 160  # of the part of a source line that is shown


class Diagnostic(NamedTuple):
    tag: str  # as D_PROTO_LEN
    message: str
    span: Span
    hint: str = ""

    def render(self, *, tagged: bool = False) -> str:
        file, line, column, text = self.span.position
        tag = f"[{self.tag}] " if tagged else ""
        skipped = max(0, column - _WIDTH // 2) if len(text) > _WIDTH else 0
        text, start = text[skipped : skipped + _WIDTH], column - 1 - skipped
        indent = _columns(text[:start])
        width = _columns(text[: start + self.span.end - self.span.start]) - indent
        lines = [
            f"{file}:{line}:{column}: error: {tag}{self.message}",
            "    " + text.expandtabs().rstrip(),
            "    " + " " * indent + "^".ljust(width, "~"),
        ]
        if self.hint:
            lines += [f"    hint: {line}" for line in self.hint.splitlines()]
        return "\n".join(map(_printable, lines))


class CompileError(DtlError):
    """Every error found in a script. With none, it stands for one that is already reported."""

    def __init__(self, diagnostics: Iterable[Diagnostic] = (), *, tagged: bool = False) -> None:
        self.diagnostics = tuple(dict.fromkeys(diagnostics))
        self.tagged = tagged

    def __str__(self) -> str:
        shown = [found.render(tagged=self.tagged) for found in self.diagnostics[:MAX_SHOWN]]
        if len(self.diagnostics) > MAX_SHOWN:
            shown.append(f"... and {len(self.diagnostics) - MAX_SHOWN} more errors")
        return "\n".join(shown)


def error(tag: str, span: Span, message: str, hint: str = "") -> CompileError:
    """An exception to raise. It abandons one statement or declaration, and the next is checked."""
    return CompileError([Diagnostic(tag, message, span, hint)])


def _columns(text: str) -> int:
    from unicodedata import combining, east_asian_width

    return sum(
        0 if combining(character) else 1 + (east_asian_width(character) in "WF")
        for character in text.expandtabs()
    )


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\xa0" else "\ufffd" for c in text)
