"""Text from the target reaches system()'s command as text, wherever the format puts it."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtl.base.errors import DtlError
from dtl.results.shell import capture, command_line

PLACES = [
    (b"printf '<%s>' ", b""),
    (b"printf '<%s>' '", b"'"),
    (b'printf "<%s>" "', b'"'),
    (b"""printf '<%s>' "$(printf %s """, b')"'),
    (b'''printf '<%s>' "$(printf %s "''', b'")"'),
    (b"""printf '<%s>' "`printf %s \'""", b"'`\""),
    (b""": "it's" \\' $((1 + (2))) '"'; (printf '<%s>' """, b")"),
    (b"show() { printf '<%s>' ", b"; }; show other"),
]
FRAGMENTS = [
    "'",
    '"',
    "`echo no`",
    "$(echo no)",
    "$HOME",
    "; echo no",
    "\\",
    " ",
    "*",
    "\n.",
    "\udcff",
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=6), st.sampled_from([b"/bin/sh", b"/bin/bash"])
)
def test_the_command_gets_the_text_unchanged(fragments, shell):
    text = "".join(fragments).encode(errors="surrogateescape")
    for before, after in PLACES:
        _, *arguments = command_line([(before, True), (text, False), (after, True)])
        done = subprocess.run([shell, *arguments], capture_output=True, check=True)
        assert done.stdout == b"<" + text + b">"


def test_many_strings_keep_their_order():
    pieces = [piece for n in range(12) for piece in ((b" ", True), (b"%d;" % n, False))]
    assert capture(command_line([(b"echo", True), *pieces])) == (
        b" ".join(b"%d;" % n for n in range(12)) + b"\n"
    )


def test_arithmetic_takes_only_numbers():
    def command(text):
        return command_line([(b"echo $((1 + (", True), (text, False), (b")))", True)])

    assert capture(command(b"41")) == b"42\n"
    with pytest.raises(DtlError, match="was not run"):
        command(b"a[$(echo no)]")
