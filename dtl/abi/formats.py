"""The syntax of printf's format strings, and which argument each conversion takes."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple

MAX_WIDTH = 65536
POINTER_WIDTH = 16

INTEGER_LETTERS = "diouxX"
FLOAT_LETTERS = "eEfgG"

_CONVERSION = re.compile(rb"%([-+ #'@?*.$0-9]*)(hh|ll|[hlLwzjt](?=[A-Za-z])|)(.?)", re.DOTALL)
_MODIFIER = re.compile(r"[1-9][0-9]*|.")
_LETTERS_AFTER = {
    "": INTEGER_LETTERS + FLOAT_LETTERS + "aAcCIkpPsSTY%",
    "l": INTEGER_LETTERS + FLOAT_LETTERS + "cs",
    "L": FLOAT_LETTERS,
    "w": "cs",
    **dict.fromkeys(("h", "hh", "ll", "z", "j", "t"), INTEGER_LETTERS),
}


class FormatError(DtlError):
    """A format string that is not well formed."""


class Conversion(NamedTuple):
    number: int  # counted from 1
    letter: str
    prefix: str  # the size, as the ll of %lld
    flags: str  # of -+ #0'@
    width: int  # 0 for none
    precision: int | None
    width_argument: int | None  # the index of the argument that a * takes
    precision_argument: int | None
    argument: int  # for %@, the index of the aggregation

    @property
    def aggregated(self) -> bool:
        return "@" in self.flags

    @property
    def wide(self) -> bool:
        return self.letter in "cs" and bool(self.prefix)

    def __str__(self) -> str:
        return f"%{self.prefix}{self.letter}"


class Format(NamedTuple):
    pieces: tuple[bytes | Conversion, ...]
    arguments: int  # how many it takes, besides aggregations

    @property
    def conversions(self) -> Iterator[Conversion]:
        return (piece for piece in self.pieces if isinstance(piece, Conversion))


def parse(text: bytes) -> Format:
    pieces: list[bytes | Conversion] = []
    position = number = arguments = aggregations = 0
    for found in _CONVERSION.finditer(text):
        pieces.append(text[position : found.start()])
        position = found.end()
        if found[0] == b"%%":
            pieces.append(b"%")
            continue
        number += 1
        modifiers, prefix, letter = (part.decode("latin-1") for part in found.groups())
        try:
            conversion = _conversion(number, modifiers, prefix, letter, arguments)
        except ValueError as error:
            raise FormatError(f"format conversion #{number} {error}") from None
        arguments = conversion.argument + (not conversion.aggregated)
        if conversion.aggregated:
            conversion = conversion._replace(argument=aggregations)
            aggregations += 1
        pieces.append(conversion)
    pieces.append(text[position:])
    return Format(tuple(piece for piece in pieces if piece), arguments)


def _conversion(number: int, modifiers: str, prefix: str, letter: str, first: int) -> Conversion:
    if "$" in modifiers:
        raise ValueError("uses a position (%n$), which D does not have")
    if not letter:
        raise ValueError("has no letter before the end of the format")
    if letter not in _LETTERS_AFTER[prefix]:
        raise ValueError(f"is undefined: %{prefix}{letter}")
    if letter == "%":
        raise ValueError("is %%, which takes no flags and no width")
    if modifiers.count(".") > 1:
        raise ValueError("has more than one '.'")
    before, dot, after = modifiers.partition(".")
    flags = {word for word in _MODIFIER.findall(before) if word in "-+ #0'@"}
    flags |= set(after) & set("-+ #'@")
    starred_width, starred_precision = "*" in before, "*" in after
    return Conversion(
        number,
        letter,
        prefix,
        "".join(sorted(flags)),
        _amount(before, "width"),
        _amount(after, "precision") if dot else None,
        first if starred_width else None,
        first + starred_width if starred_precision else None,
        first + starred_width + starred_precision,
    )


def _amount(modifiers: str, what: str) -> int:
    if modifiers.count("*") > 1:
        raise ValueError(f"has more than one '*' for its {what}")
    digits = re.findall("[1-9][0-9]*", modifiers)
    if not digits:
        return POINTER_WIDTH if "?" in modifiers else 0
    if int(digits[-1][:9]) > MAX_WIDTH:
        raise ValueError(f"has a {what} over the limit of {MAX_WIDTH}")
    return int(digits[-1])
