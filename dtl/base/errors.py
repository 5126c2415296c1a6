"""Everything that dtl tells its user went wrong. Any other exception is a bug in dtl."""

from __future__ import annotations

from collections.abc import Callable, Iterable

Warn = Callable[[str], None]
"""Takes a one-line warning or hint. The session shows each distinct line once."""


class DtlError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""


class UsageError(DtlError):
    """The command line or an option is wrong. dtrace exits with 2 for these."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A hint that names the nearest known words, or "" when none is near."""
    import difflib

    near = difflib.get_close_matches(word, sorted(set(known)), n=3, cutoff=0.7)
    return f"did you mean {' or '.join(near)}?" if near else ""
