"""How C++, Go and Rust write numbers, text and lists."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence

from dtl.lang.types import Language
from dtl.model.values import decode
from dtl.output.text_values import c_escaped

_WIDTH = 80  # of a list on one line, wherever that starts
_NAMED = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": "\\\\"}
_ESCAPES = {
    Language.GO: {**_NAMED, "\a": r"\a", "\b": r"\b", "\f": r"\f", "\v": r"\v"},
    Language.RUST: {**_NAMED, "\0": r"\0"},
}
_NOT_FINITE = {
    Language.GO: {"nan": "NaN", "inf": "+Inf", "-inf": "-Inf"},
    Language.RUST: {"nan": "NaN"},
}


def quoted(data: bytes, language: Language, quote: str = '"') -> str:
    """Nothing in it can act on a terminal."""
    if language not in _ESCAPES:
        return f'"{c_escaped(data).decode()}"'
    named = _ESCAPES[language] | {quote: f"\\{quote}"}

    def escaped(letter: str) -> str:
        code = ord(letter)
        if letter in named or letter.isprintable():
            return named.get(letter, letter)
        if 0xDC80 <= code <= 0xDCFF:  # a byte that is not UTF-8
            return f"\\x{code & 0xFF:02x}"
        if language is Language.RUST:
            return f"\\u{{{code:x}}}"
        return f"\\x{code:02x}" if code < 0x80 else f"\\U{code:08x}".replace("U0000", "u")

    return quote + "".join(map(escaped, decode(data))) + quote


def floating(number: float, size: int, language: Language) -> str:
    """With the fewest digits that tell it from its neighbours in a type of that size."""
    if not math.isfinite(number):
        return _NOT_FINITE.get(language, {}).get(repr(number), repr(number))
    if size == 4:
        shorter = (float(f"{number:.{digits}g}") for digits in range(1, 10))
        number = next(each for each in shorter if _as_single(each) == number)
    if language is Language.RUST:
        return re.sub(r"e\+?(-?)0*", r"e\1", repr(number))
    return repr(number).removesuffix(".0") if language is Language.GO else repr(number)


def _as_single(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.inf


def listed(opening: str, items: Sequence[str], closing: str) -> str:
    """On one line if it is short. Otherwise short items fill lines, and others get one each."""
    line = ", ".join(items)
    if len(opening + line) <= _WIDTH and "\n" not in line:
        return opening + line + closing
    rows = [f"{item}," for item in items]
    if all(len(item) <= _WIDTH // 4 and ":" not in item for item in items):
        filled = [""]
        for row in rows:
            if len(filled[-1] + row) > _WIDTH:
                filled.append("")
            filled[-1] += f"{row} "
        rows = [row.rstrip() for row in filled]
    body = "\n".join([opening.rstrip(), *rows]).replace("\n", "\n    ")
    return f"{body}\n{closing.lstrip()}"
