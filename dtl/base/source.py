"""Script text, and positions in it."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from functools import lru_cache

from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple

MAX_SCRIPT_BYTES = 1 << 20

# `#line 12 "file"`, or the preprocessor's `# 12 "file" flags`
_LINE_MARKER = r'(?m)^[ \t]*#[ \t]*(?:line[ \t]+)?([0-9]{1,9})(?:[ \t]+"([^"\n]*)".*)?[ \t]*$'


class Source(NamedTuple):
    """One script: a file's text, or the argument of `-n`.

    A byte that is not UTF-8 is a lone surrogate, as in a command-line argument.
    """

    name: str
    text: str
    is_file: bool = False


class Position(NamedTuple):
    """As the user sees it: `#line` and the preprocessor's markers are taken into account."""

    file: str
    line: int
    column: int  # from 1, in characters
    text: str  # the whole line


class Span(NamedTuple):
    """A stretch of a script, as offsets into its text."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def position(self) -> Position:
        starts, markers = _index(self.source)
        row = bisect_right(starts, self.start) - 1
        first_row, line, file = markers[bisect_right(markers, row, key=lambda m: m[0]) - 1]
        text = self.source.text[starts[row] : starts[row + 1] - 1]
        return Position(file, line + row - first_row, self.start - starts[row] + 1, text)

    def to(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)


@lru_cache(maxsize=16)
def _index(source: Source) -> tuple[list[int], list[tuple[int, int, str]]]:
    """Where each row starts, and for each marker (next row, its line number, its file)."""
    text = source.text
    starts = [0, *(found.end() for found in re.finditer("\n", text)), len(text) + 1]
    markers = [(0, 1, source.name)]
    for found in re.finditer(_LINE_MARKER, text) if "#" in text else ():
        file = source.name if found[2] == "<stdin>" else found[2] or markers[-1][2]
        markers.append((bisect_right(starts, found.start()), int(found[1]), file))
    return starts, markers


def read_script(path: str) -> Source:
    """A script file, however an editor saved it."""
    try:
        with open(path, "rb") as file:
            data = file.read(4 * MAX_SCRIPT_BYTES + 4)
    except OSError as error:
        raise DtlError(f"failed to open {path}: {error.strerror}") from None
    if len(data) > 4 * MAX_SCRIPT_BYTES:
        raise DtlError(f"{path} is too large: a script may have {MAX_SCRIPT_BYTES} characters")
    encoding = json.detect_encoding(data)  # like JSON, a script starts with an ASCII character
    try:
        text = data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError:
        raise DtlError(f"{path} looks like {encoding.upper()}, but is not valid as that") from None
    if "\0" in text:
        raise DtlError(f"{path} is not a D script: it holds NUL bytes")
    return tidy(Source(path, text, is_file=True))


def tidy(source: Source) -> Source:
    """Without a byte order mark or DOS's end-of-file mark, and with Unix line ends."""
    text = source.text.lstrip("\ufeff").rstrip("\x1a")
    return source._replace(text=re.sub("\r+\n|\r", "\n", text) if "\r" in text else text)
