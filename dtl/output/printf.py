"""printf's conversions. A format is compiled once, to a function from values to bytes.

Widths and precisions count bytes, as in C. Strings arrive as bytes, cut at their NUL.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any

from dtl.abi.formats import FLOAT_LETTERS, INTEGER_LETTERS, MAX_WIDTH, Conversion, Format
from dtl.abi.layout import Field, Kind
from dtl.model.values import Histogram, Symbol, encode
from dtl.output.text_values import c_escaped, histogram_text, safe, stack_text

Printer = Callable[[Sequence[Any]], bytes]

_SECOND = 1_000_000_000
_NARROWED = {"hh": 1, "h": 2}
_TIME_FORMATS = {"Y": "%Y %b %e %T", "T": "%a, %d %b %Y %T %Z"}


def printer(format: Format, fields: Sequence[Field], first: int, terminal: bool) -> Printer:
    """Prints a sequence in which the values of these fields start at index `first`."""
    template, steps, native, unsigned = b"", [], [], []
    for piece in format.pieces:
        if isinstance(piece, bytes):
            template += piece.replace(b"%", b"%%")
            continue
        field, index = fields[piece.argument], first + piece.argument
        spec = _native(piece, field, terminal)
        template += spec or b"%b"
        if not spec:
            steps.append(conversion_printer(piece, field, first, terminal))
            continue
        native.append(index)
        if field.signed and piece.letter in "ouxX":
            unsigned.append(index)
            steps.append(_unsigned_at(index, field.size))
        else:
            steps.append(itemgetter(index))

    def stepwise(values: Sequence[Any]) -> bytes:
        return template % tuple([step(values) for step in steps])

    if not native or len(native) < len(steps):
        return stepwise
    pick = itemgetter(*native)
    if not unsigned:
        return lambda values: template % pick(values)
    signs = itemgetter(unsigned[0], *unsigned)
    return lambda values: template % pick(values) if min(signs(values)) >= 0 else stepwise(values)


def _native(conversion: Conversion, field: Field, terminal: bool) -> bytes:
    """The conversion for Python's own % operator, where that does just what C does; else b""."""
    letter, flags, precision = conversion.letter, conversion.flags, conversion.precision
    if conversion.width_argument is not None or conversion.aggregated:
        return b""
    if conversion.precision_argument is not None or conversion.prefix in _NARROWED:
        return b""
    width = conversion.width or ""
    if letter == "s" and field.kind is Kind.STRING and (field.trusted or not terminal):
        cut = "" if precision is None else f".{precision}"
        return f"%{'-' * ('-' in flags)}{width}{cut}b".encode()
    allowed = set("-0+ " if letter in "di" and field.signed else "-0")
    if letter in INTEGER_LETTERS and precision is None and allowed.issuperset(flags):
        return f"%{flags}{width}{letter}".encode()
    return b""


def _unsigned(value: int, size: int) -> int:
    return value if value >= 0 else value & ((1 << 8 * size) - 1)


def _unsigned_at(index: int, size: int) -> Callable[[Sequence[Any]], Any]:
    return lambda values: _unsigned(values[index], size)


def conversion_printer(conversion: Conversion, field: Field, first: int, terminal: bool) -> Printer:
    """The general way to print one conversion."""
    escape = terminal and not field.trusted

    def convert(values: Sequence[Any]) -> bytes:
        value, settled = values[first + conversion.argument], _settled(conversion, values, first)
        if isinstance(value, Histogram):
            return histogram_text(value)
        if settled.letter in INTEGER_LETTERS + "p":
            return _integer(settled, value, field)
        if settled.letter in FLOAT_LETTERS:
            return _floating(settled, value)
        if settled.letter == "k":
            return stack_text(value, settled.width if "-" in settled.flags else 0, terminal)
        text = _text(settled, value)
        if settled.letter != "c":
            text = text[: settled.precision]
        if settled.wide:  # as in C, the precision never splits a character
            text = text.decode(errors="ignore").encode()
        return _padded(settled, safe(text) if escape else text)

    return convert


def _settled(conversion: Conversion, values: Sequence[Any], first: int) -> Conversion:
    """With the width and the precision that its stars stand for."""
    if conversion.width_argument is not None:
        width = values[first + conversion.width_argument]
        flags = conversion.flags + "-" * (width < 0)
        conversion = conversion._replace(width=min(abs(width), MAX_WIDTH), flags=flags)
    if conversion.precision_argument is not None:
        digits = values[first + conversion.precision_argument]
        conversion = conversion._replace(precision=None if digits < 0 else min(digits, MAX_WIDTH))
    return conversion


def _padded(conversion: Conversion, text: bytes) -> bytes:
    width = conversion.width
    return text.ljust(width) if "-" in conversion.flags else text.rjust(width)


def _integer(conversion: Conversion, value: int, field: Field) -> bytes:
    letter, flags, precision = conversion.letter, conversion.flags, conversion.precision
    size = _NARROWED.get(conversion.prefix, field.size)
    signed = letter in "di" and field.signed
    if conversion.prefix in _NARROWED:
        value &= (1 << 8 * size) - 1
        value -= (signed and value >> 8 * size - 1) << 8 * size
    elif not signed:
        value = _unsigned(value, size)
    digits = format(abs(value), "d" if letter in "diu" else letter.replace("p", "x"))
    if precision is not None:
        digits = digits.lstrip("0").zfill(precision)
    if "'" in flags and letter in "diu" and digits:
        digits = _grouped(digits)
    lead = ""
    if signed:
        lead = "-" if value < 0 else "+" if "+" in flags else " " * (" " in flags)
    elif "#" in flags and letter == "o":
        lead = "" if digits.startswith("0") else "0"
    elif "#" in flags and letter in "xXp" and value:
        lead = "0X" if letter == "X" else "0x"
    if "0" in flags and "-" not in flags and precision is None:
        digits = digits.rjust(conversion.width - len(lead), "0")
    return _padded(conversion, encode(lead + digits))


def _grouped(digits: str) -> str:
    head = len(digits) % 3 or 3
    groups = [digits[:head], *(digits[n : n + 3] for n in range(head, len(digits), 3))]
    return _thousands_separator().join(groups)


@cache
def _thousands_separator() -> str:
    import locale

    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "")
        return locale.localeconv()["thousands_sep"]
    except locale.Error:
        return ""
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def _floating(conversion: Conversion, value: float) -> bytes:
    flags = conversion.flags.replace("'", "")
    precision = 6 if conversion.precision is None else conversion.precision
    return (f"%{flags}*.*{conversion.letter}" % (conversion.width, precision, value)).encode()


def _text(conversion: Conversion, value: Any) -> bytes:
    letter = conversion.letter
    if isinstance(value, Symbol):
        text = encode(value.text)
    elif letter in "aA":
        text = b"%#x" % _unsigned(value, 8)
    elif letter in _TIME_FORMATS:
        text = encode(time.strftime(_TIME_FORMATS[letter], time.localtime(value // _SECOND)))
    elif letter == "I":
        text = _host_name(value.partition(b"\0")[0])
    elif letter == "P":
        text = _service_name(value)
    elif conversion.wide:
        text = _wide(value if letter == "s" else (value & 0xFFFFFFFF).to_bytes(4, "little"))
    elif letter in "cC":
        text = bytes([value & 0xFF])
    else:
        text = value.partition(b"\0")[0]
    return c_escaped(text) if letter in "CS" else text


@lru_cache(maxsize=4096)
def _host_name(address: bytes) -> bytes:
    """What is not an address, or has no name, stays as it is."""
    import socket

    try:
        return encode(socket.getnameinfo((address.decode(), 0), socket.NI_NAMEREQD)[0])
    except (OSError, ValueError, TypeError):
        return address


@lru_cache(maxsize=4096)
def _service_name(port: int) -> bytes:
    import socket

    try:
        return encode(socket.getservbyport(port))
    except (OSError, OverflowError):
        return b"%d" % port


def _wide(data: bytes) -> bytes:
    return encode(data.decode("utf-32-le", "replace").partition("\0")[0])
