"""The values and types of constants."""

from __future__ import annotations

import re

from dtl.lang.diagnostics import error
from dtl.lang.syntax import Number, Token
from dtl.lang.types import INT, LLONG, LONG, UINT, ULLONG, ULONG, wrap

_LADDER = (INT, UINT, LONG, ULONG, LLONG, ULLONG)
_ESCAPE = rb"(?s)\\([0-7]{1,3}|x[0-9a-fA-F]+|.)"
_ESCAPED = dict(zip(b'abfnrtv"\\', b'\a\b\f\n\r\t\v"\\', strict=True))


def integer(token: Token) -> Number:
    """It has the first type that holds it, as in C. Only a macro argument can have a sign."""
    text = token.text.lower().lstrip("+-")
    digits = text.rstrip("ul")
    suffix = text[len(digits) :]
    base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
    if base == 8 and (bad := re.search("[89]", digits)):
        message = f"constant {token.text} has the digit {bad[0]}, but a leading 0 makes it octal"
        raise error("D_INT_DIGIT", token.span, message)
    value = int(digits, base) if len(digits) < 1000 else 1 << 64
    for type in _LADDER[2 * suffix.count("l") :]:
        allowed = not type.signed if "u" in suffix else type.signed or base != 10
        if allowed and wrap(value, type) == value:
            return Number(wrap(-value if token.text[0] == "-" else value, type), type, token.span)
    if token.span.text.startswith("$"):
        raise error("D_MACRO_OFLOW", token.span, f"macro argument {token.text} is too large")
    hint = "add the suffix U to make it unsigned" if value < 1 << 64 else ""
    raise error("D_INT_OFLOW", token.span, "constant is too large for any integer type", hint)


def character(token: Token) -> Number:
    """Up to eight characters, of which the last is the least significant."""
    data = unescape(token.text[1:-1])
    if not data:
        raise error("D_CHR_NULL", token.span, "character constant is empty")
    if len(data) > 8:
        hint = "a string goes in double quotes"
        raise error("D_CHR_OFLOW", token.span, "character constant is too long", hint)
    value = int.from_bytes(data, "big")
    return Number(value, next(type for type in _LADDER if wrap(value, type) == value), token.span)


def unescape(text: str) -> bytes:
    """As in DTrace, an escape that means nothing keeps its backslash."""
    return re.sub(_ESCAPE, _escaped, text.encode(errors="surrogateescape"))


def _escaped(found: re.Match[bytes]) -> bytes:
    escape = found[1]
    if escape[0] in b"01234567":
        return bytes([int(escape, 8) & 0xFF])
    if len(escape) > 1:
        return bytes([int(escape[1:][-2:], 16)])
    if escape == b"\n":
        return b""
    return bytes([_ESCAPED[escape[0]]]) if escape[0] in _ESCAPED else found[0]
