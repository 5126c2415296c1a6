"""printf's conversions, against the C library's."""

import ctypes
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtl.abi import formats
from dtl.abi.layout import Field, Kind
from dtl.model.frames import Frame, FrameKind, Stack
from dtl.model.values import Symbol
from dtl.output.printf import printer
from dtl.output.typed import read_float

LIBC = ctypes.CDLL(None)
INT = Field(Kind.INTEGER, 4, True)
LONG = Field(Kind.INTEGER, 8, True)
STRING = Field(Kind.STRING, 257)

flags = st.text("-+ #0", max_size=4)
widths = st.one_of(st.just(""), st.integers(1, 30).map(str))
precisions = st.one_of(st.just(""), st.just("."), st.integers(0, 25).map(".{}".format))


def ours(format, *arguments, terminal=False):
    fields, values = zip(*arguments, strict=True)
    return printer(formats.parse(format.encode()), fields, 0, terminal)(values)


def theirs(format, *arguments):
    room = ctypes.create_string_buffer(1024)
    LIBC.snprintf(room, len(room), format.encode(), *arguments)
    return room.value


@settings(max_examples=1500)
@given(
    flags, widths, precisions, st.sampled_from("diouxX"), st.sampled_from([1, 2, 4, 8]), st.data()
)
def test_integers_print_as_in_c(flag, width, precision, letter, size, data):
    signed, bits = data.draw(st.booleans()), 8 * size
    low = -(1 << bits - 1) if signed else 0
    value = data.draw(st.integers(low, low + (1 << bits) - 1))
    prefix = {1: "hh", 2: "h", 4: "", 8: "ll"}[size]
    # D's %d and %i go by the type of its argument.
    in_c = "u" if letter in "di" and not signed else letter
    expected = theirs(f"%{flag}{width}{precision}{prefix}{in_c}", ctypes.c_longlong(value))
    field = Field(Kind.INTEGER, size, signed)
    assert ours(f"%{flag}{width}{precision}{letter}", (field, value)) == expected
    assert ours(f"%{flag}{width}{precision}{prefix}{letter}", (field, value)) == expected


@given(st.sampled_from(["", "-", "0"]), widths, precisions, st.binary(max_size=12))
def test_strings_print_as_in_c(flag, width, precision, text):
    text, format = text.partition(b"\0")[0], f"<%{flag}{width}{precision}s>%%"
    assert ours(format, (STRING, text)) == theirs(format, text)
    assert ours(format, (Field(Kind.CHARACTERS, 16), text + b"\0junk")) == theirs(format, text)


@given(st.integers(-20, 20), st.integers(-3, 12), st.integers(-999, 999))
def test_stars_take_their_arguments(width, precision, value):
    format = "%*.*d|%*s|"
    arguments = [(INT, width), (INT, precision), (INT, value), (INT, width), (STRING, b"ab")]
    assert ours(format, *arguments) == theirs(format, *(value for _, value in arguments))


@given(flags, widths, precisions, st.sampled_from("eEfgG"), st.floats(-1e30, 1e30))
def test_floats_print_as_in_c(flag, width, precision, letter, value):
    format = f"%{flag}{width}{precision}{letter}"
    assert ours(format, (Field(Kind.FLOAT), value)) == theirs(format, ctypes.c_double(value))


@given(st.floats(-1e300, 1e300).filter(lambda x: x == 0 or abs(x) > 1e-300))
def test_a_long_double_is_read(value):
    assert read_float(bytes(ctypes.c_longdouble(value))) == value


def test_the_conversions_that_c_lacks(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    moment = (LONG, 1_000_000_000_123_456_789)
    try:
        assert (
            ours("%Y|%T", moment, moment) == b"2001 Sep  9 01:46:40|Sun, 09 Sep 2001 01:46:40 UTC"
        )
    finally:
        monkeypatch.undo()
        time.tzset()
    assert ours("%S", (STRING, b'a\n"\\\x1b\xff')) == rb"a\n\"\\\033\377"
    assert ours("%I %I", (STRING, b"127.0.0.1"), (STRING, b"<\xff>")) == b"localhost <\xff>"
    assert ours("%P %P", (INT, 22), (INT, -1)) == b"ssh -1"
    assert ours("%c%C%3c", (INT, 65), (INT, 9), (INT, 66)) == b"A\\t  B"
    assert ours("%p %#p %?x", (LONG, 255), (LONG, -1), (INT, 1)) == (
        b"ff 0xffffffffffffffff                1"
    )
    assert (
        ours("%-8A|%a", (Field(Kind.USER_ADDRESS), Symbol("a`b")), (LONG, 16)) == b"a`b     |0x10"
    )
    wide = (Field(Kind.BYTES, 12), "é\0x".encode("utf-32-le"))
    assert ours("%ws%wc", wide, (INT, 0x20AC)) == "é€".encode()
    stack = (Field(Kind.USER_STACK), Stack([Frame(FrameKind.REAL, "m", 0, "f", 4)]))
    assert ours("%k%-2k", stack, stack) == b"\nm`f+0x4\n\n  m`f+0x4\n"


def test_only_the_targets_text_is_escaped_for_a_terminal():
    hostile = b"\x1b[2J\r\xc2\x9b\xff\xc3\xa9\n"
    own = STRING._replace(trusted=True)
    arguments = [(STRING, hostile), (own, b"\x1b[1m"), (INT, 27)]
    assert ours("\x1b[H%s%s%c", *arguments, terminal=True) == (
        b"\x1b[H" + rb"\x1b[2J\x0d\u009b\xff" + "é\n".encode() + b"\x1b[1m" + rb"\x1b"
    )
    assert ours("%s", (STRING, hostile)) == hostile


def test_a_width_from_the_target_is_bounded():
    assert len(ours("%*d", (LONG, 1 << 60), (INT, 1))) == formats.MAX_WIDTH


@given(st.text("%-+ #0'@?*.$19hlLwzdsxk\n", max_size=12))
def test_any_format_parses_or_is_refused(text):
    try:
        parsed = formats.parse(text.encode())
    except formats.FormatError as error:
        assert "format conversion #" in str(error)
    else:
        assert all(c.aggregated or c.argument < parsed.arguments for c in parsed.conversions)


@pytest.mark.parametrize(
    "text", ["%", "%3", "%z", "%**d", "%1$d", "%..d", "%5%", "%hs", "%99999999d"]
)
def test_malformed_formats_are_refused(text):
    with pytest.raises(formats.FormatError):
        formats.parse(text.encode())
