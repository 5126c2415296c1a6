"""Script text, and positions in it."""

from __future__ import annotations

from typing import NamedTuple


class Source(NamedTuple):
    """One script: a file's text, or the argument of `-n`."""

    name: str
    text: str


class Span(NamedTuple):
    """A stretch of a script, as offsets into its text."""

    source: Source
    start: int
    end: int
