"""Control lines: `#pragma D ...`, `#line`, `#error` and `#ident`."""

from __future__ import annotations

import re

from dtl.base.errors import did_you_mean
from dtl.base.source import Span
from dtl.config.options import ATTRIBUTES, VERSION, OptionError, Options
from dtl.lang.diagnostics import CompileError, error
from dtl.lang.macros import Arguments
from dtl.lang.syntax import Token

_PREPROCESSOR = ("define", "undef", "include", "if", "ifdef", "ifndef", "elif", "else", "endif")
_D_PRAGMAS = ("attributes", "binding", "depends_on", "option")
_PROVIDERS = (
    *("cpc", "dtrace", "fbt", "io", "ip", "lockstat", "pid", "plockstat", "proc", "profile"),
    *("rawtp", "sched", "sdt", "syscall", "sysinfo", "tcp", "udp", "vminfo", "wall"),
    *("line", "watch"),
)


class Pragmas:
    """What the control lines of a command line's scripts have said so far."""

    def __init__(self, options: Options, arguments: Arguments) -> None:
        self.options = options
        self.arguments = arguments
        self.annotated: list[Token] = []

    def apply(self, span: Span) -> None:
        if span.text.startswith("#!"):
            return
        pattern = r'/\*.*?(?:\*/|$)|(?<!\S)//.*|("[^"]*"|(?:(?!/\*)\S)+)'
        words = [word for word in re.findall(pattern, span.text[1:].replace("\\\n", "")) if word]
        prefix = next(n for n in (2, 1, 0) if words[:n] == ["pragma", "D"][:n])
        if len(words) == prefix:
            return
        name, *rest = words[prefix:]
        if name == "error":
            raise error("D_PRAGERR", span, "#error: " + " ".join(word.strip('"') for word in rest))
        if name.isdigit() or name == "line":
            _check_line(rest if name == "line" else [name, *rest], span)
        elif name == "ident":
            pass
        elif prefix == 2:
            self._d_pragma(name, rest, span)
        elif prefix == 0:
            hint = "run the preprocessor with -C" if name in _PREPROCESSOR else ""
            hint = hint or "a comment is written /* like this */"
            raise error("D_PRAGCTL_INVAL", span, f"invalid control directive #{name}", hint)

    def _d_pragma(self, name: str, words: list[str], span: Span) -> None:
        if name == "option":
            self._option(words, span)
        elif name == "depends_on":
            _check_dependency(words, span)
        elif name == "attributes":
            if len(words) < 2 or not words[0][0].isalpha():
                raise _malformed(span, "attributes STABILITY/STABILITY/CLASS NAME")
            if not re.fullmatch(ATTRIBUTES, words[0]):
                raise error("D_PRAGMA_INVAL", span, f"{words[0]} are no stability attributes")
            if words[1] != "provider":
                self.annotated.append(Token("NAME", words[1], span))
        elif name == "binding":
            if len(words) != 2 or not words[0].startswith('"'):
                raise _malformed(span, 'binding "VERSION" NAME')
            if not re.fullmatch(f'"{VERSION}"', words[0]):
                raise error("D_PRAGMA_INVAL", span, f"{words[0]} is no version of D")
            if words[1] != "translator":
                self.annotated.append(Token("NAME", words[1], span))
        else:
            hint = did_you_mean(name, _D_PRAGMAS)
            raise error("D_PRAGMA_INVAL", span, f"invalid D pragma {name}", hint)

    def _option(self, words: list[str], span: Span) -> None:
        if len(words) != 1 or not words[0][0].isalpha():
            raise _malformed(span, "option NAME or #pragma D option NAME=VALUE, with no spaces")
        setting = self.arguments.expand(words[0], span, self.options.defaultargs)
        name, equals, value = setting.partition("=")
        try:
            self.options = self.options.set(name, value if equals else None)
        except OptionError as problem:
            raise error("D_PRAGMA_OPTSET", span, str(problem)) from None


def _check_line(words: list[str], span: Span) -> None:
    """Span.position is what obeys the line."""
    if not re.fullmatch(r'[0-9]+( "[^"]*"( [0-9]+)*)?', " ".join(words)):
        raise error("D_PRAGMA_MALFORM", span, 'expected #line NUMBER or #line NUMBER "FILE"')


def _check_dependency(words: list[str], span: Span) -> None:
    if len(words) != 2:
        raise _malformed(span, "depends_on CLASS NAME")
    kind, name = words
    if kind not in ("provider", "module", "library"):
        raise error("D_PRAGMA_INVAL", span, f"a script cannot depend on a {kind}")
    if kind == "library":
        raise error("D_PRAGMA_DEPEND", span, "only a library may depend on a library")
    if name not in (_PROVIDERS if kind == "provider" else ("vmlinux",)):
        raise error("D_PRAGMA_DEPEND", span, f"the script needs {kind} {name}, which dtl lacks")


def _malformed(span: Span, form: str) -> CompileError:
    return error("D_PRAGMA_MALFORM", span, f"expected #pragma D {form}")
