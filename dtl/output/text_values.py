"""Single values as DTrace prints them: stacks, hex dumps, histograms, and what trace() shows."""

from __future__ import annotations

import re
from operator import itemgetter
from typing import Any

from dtl.abi.layout import Field, Kind
from dtl.config.options import Options
from dtl.model.frames import Frame, Stack
from dtl.model.values import Bucket, Histogram, Symbol, WithPercentiles, decode, encode, printable

NAME_WIDTH = 50  # of a string or a symbol in a column

_TRACED_STRING_WIDTH = 33
_BAR = 40
_HALF = 0.5 + 1e-9  # an exact half rounds up, though the share is not exact
_HISTOGRAM_HEADING = b"\n           value  ------------- Distribution ------------- count    \n"
_DUMP_HEADING = b"\n%12s%s  0123456789abcdef\n" % (b"", b" ".join(b"%2x" % n for n in range(16)))
_DOTS = bytes(byte if 0x20 <= byte < 0x7F else ord(".") for byte in range(256))
_NAMED_ESCAPES = dict(zip(b'\a\b\f\n\r\t\v"\\', b'abfnrtv"\\', strict=True))
_LOOKS_LIKE_TEXT = re.compile(rb"([ -~\a\b\t-\r]+)\0*")

_MOST_LINES = 1 << 17

# Many stacks share most of their frames, so each line is made once. A frame is slow to hash, so it
# is known by its id, and is kept so that no other gets that.
_lines: dict[int, tuple[str, Frame]] = {}


def forget_lines() -> None:
    _lines.clear()


def frame_line(frame: Frame) -> str:
    if len(_lines) > _MOST_LINES:
        _lines.clear()
    return (_lines.get(id(frame)) or _lines.setdefault(id(frame), (str(frame), frame)))[0]


def safe(text: bytes) -> bytes:
    """Text from the target, made harmless for a terminal."""
    return encode(printable(decode(text)))


def c_escaped(text: bytes) -> bytes:
    def escape(found: re.Match[bytes]) -> bytes:
        (byte,) = found[0]
        return b"\\%c" % _NAMED_ESCAPES[byte] if byte in _NAMED_ESCAPES else b"\\%03o" % byte

    return re.sub(rb'[^ -~]|["\\]', escape, text)


def stack_text(stack: Stack, indent: int, terminal: bool) -> bytes:
    try:
        lines = ["", *map(itemgetter(0), map(_lines.__getitem__, map(id, stack)))]
    except KeyError:
        lines = ["", *map(frame_line, stack)]
    text = encode(("\n" + " " * indent).join(lines) + "\n")
    return safe(text) if terminal else text


def column_text(text: bytes, width: int, terminal: bool) -> bytes:
    return b"  " + (safe(text) if terminal else text).ljust(width)


def dump_text(data: bytes) -> bytes:
    lines = [_DUMP_HEADING]
    for start in range(0, len(data), 16):
        row = data[start : start + 16]
        lines.append(b"%10x: %-47b  %b\n" % (start, row.hex(" ").encode(), row.translate(_DOTS)))
    return b"".join(lines)


def as_text(data: bytes) -> bytes | None:
    """The string that an array holds, if it holds nothing else."""
    found = _LOOKS_LIKE_TEXT.fullmatch(data)
    return found[1] if found else None


def trace_text(value: Any, field: Field, options: Options, terminal: bool) -> bytes:
    if isinstance(value, Stack):
        return stack_text(value, options.stackindent, terminal)
    if isinstance(value, Symbol):
        return column_text(encode(value.text), NAME_WIDTH, terminal)
    if isinstance(value, float):
        return b"%g" % value if options.quiet else b" %20g" % value
    if isinstance(value, int):
        if options.rawbytes:
            return dump_text((value & ((1 << 64) - 1)).to_bytes(8, "little")[: field.size])
        digits = len(str((1 << 8 * field.size - field.signed) - 1))  # of the type's greatest value
        return b"%d" % value if options.quiet else b" %*d" % (digits, value)
    text = value if field.kind is Kind.STRING else None
    if field.kind is Kind.CHARACTERS:
        text = as_text(value)
    if text is None or options.rawbytes:
        return dump_text(value.ljust(field.size, b"\0"))
    if terminal and not field.trusted:
        text = safe(text)
    return text if options.quiet else column_text(text, _TRACED_STRING_WIDTH, False)


def histogram_text(histogram: Histogram) -> bytes:
    """Bars grow right from the axis for positive counts, and left for negative ones."""
    negative = any(bucket.share < 0 for bucket in histogram.buckets)
    positive = any(bucket.share > 0 for bucket in histogram.buckets)
    left = 0 if not negative else _BAR // 2 if positive else _BAR
    room = left or _BAR
    lines = [_HISTOGRAM_HEADING]
    for bucket in histogram.buckets:
        bar = b"@" * int(abs(bucket.share) * room + _HALF)
        before, after = (bar, b"") if bucket.share < 0 else (b"", bar)
        axis = before.rjust(left) + b"|" + after.ljust(_BAR - left)
        lines.append(b"%16b %b %-9d\n" % (bucket.label.encode(), axis, bucket.hits))
    if isinstance(histogram, WithPercentiles) and (percentiles := percentiles_text(histogram)):
        lines.append(b"%16s %b\n" % (b"", percentiles.encode()))
    return b"".join(lines)


def percentiles_text(histogram: Histogram) -> str:
    """Each as the bounds of its bucket, since nothing closer is known."""
    found = histogram.percentiles()
    return "   ".join(f"p{percent} {_bounds(bucket)}" for percent, bucket in found.items())


def _bounds(bucket: Bucket) -> str:
    if bucket.low is None:
        return f"<= {bucket.high}"
    if bucket.high is None:
        return f">= {bucket.low}"
    return f"= {bucket.low}" if bucket.low == bucket.high else f"in [{bucket.low}, {bucket.high}]"
