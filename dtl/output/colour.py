"""Colour, where the terminal shows it and the user has not turned it off."""

from __future__ import annotations

import os
import re
from typing import IO, Any, Literal

Style = Literal["error", "warning", "hint", "strong", "faint", "code", "name"]

RESET = "\x1b[0m"
_CODES: dict[Style, str] = {
    "error": "1;31",
    "warning": "33",
    "hint": "36",
    "strong": "1",
    "faint": "90",
    "code": "32",
    "name": "36",
}


def is_terminal(stream: IO[Any] | None) -> bool:
    """Whether the stream is a terminal that understands escape sequences."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def wanted(stream: IO[Any] | None) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def paint(text: str, style: Style, enabled: bool = True) -> str:
    return f"\x1b[{_CODES[style]}m{text}{RESET}" if enabled and text else text


def paint_error(message: str, enabled: bool = True) -> str:
    """An error's text, with its labels and its carets picked out."""
    message = re.sub(r"(?m)\berror:|(?<= )\^~*$", lambda m: paint(m[0], "error", enabled), message)
    return re.sub(r"(?m)^ +hint:.*", lambda m: paint(m[0], "hint", enabled), message)
