"""What the cursor is on. In each case, the cursor is at the end of the text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtl.repl.cursor import On, is_finished, locate, tokens

MALLOC = "pid$target:libc:malloc:entry"


@pytest.mark.parametrize(
    ("text", "on", "word", "path"),
    [
        ("", On.PROBE, "", ()),
        ("pi", On.PROBE, "pi", ()),
        ("pid$target:li", On.PROBE, "li", ("pid$target",)),
        ("pid$target:libc:", On.PROBE, "", ("pid$target", "libc")),
        ("pid$target::mal*:1", On.PROBE, "1", ("pid$target", "", "mal*")),
        ('pid$target:a.out:"ns::W', On.PROBE, '"ns::W', ("pid$target", "a.out")),
        ('pid$target:a.out:"ns::W":e', On.PROBE, "e", ("pid$target", "a.out", '"ns::W"')),
        (":::BE", On.PROBE, "BE", ("", "", "")),
        ("BEGIN, ", On.PROBE, "", ()),
        ("BEGIN { x = 1; }\nsys", On.PROBE, "sys", ()),
        ("struct a { int b; }; ti", On.PROBE, "ti", ()),
        (f"{MALLOC} ", On.NOTHING, "", ()),
        (f"{MALLOC}:", On.NOTHING, "", ()),
        (f"{MALLOC} /ar", On.NAME, "ar", ()),
        (f"{MALLOC} /arg0 / 2 > pi", On.NAME, "pi", ()),
        (f"{MALLOC} /pid == $t", On.NAME, "$t", ()),
        (f"{MALLOC} /arg0/ {{ @[ust", On.NAME, "ust", ()),
        (f"{MALLOC} {{ @by", On.AGGREGATION, "@by", ()),
        (f"{MALLOC} {{ @a[x[1], ustack()] = q", On.AGGREGATING, "q", ()),
        (f"{MALLOC} {{ @ = ", On.AGGREGATING, "", ()),
        (f"{MALLOC} {{ a[1] = q", On.NAME, "q", ()),
        (f"{MALLOC} {{ self->", On.MEMBER, "", ("self",)),
        (f"{MALLOC} {{ trace(args[0]->a.b->c", On.MEMBER, "c", ("args[0]", "a", "b")),
        ('BEGIN { printf("} ust', On.NOTHING, "", ()),
        ("BEGIN { /* ust", On.NOTHING, "", ()),
        ("BEGIN { // ust", On.NOTHING, "", ()),
        ("BEGIN { /* } */ ust", On.NAME, "ust", ()),
        ("BEGIN { x = 0x", On.NOTHING, "", ()),
        ('BEGIN { setopt("qu', On.OPTION, "qu", ()),
        ("#pragma D option qu", On.OPTION, "qu", ()),
        ("inline int a = ti", On.NAME, "ti", ()),
        (":pr", On.COMMAND, ":pr", ()),
        (":flame @a ou", On.ARGUMENT, "ou", (":flame", "@a")),
    ],
)
def test_locate(text, on, word, path):
    assert locate(text)[:3] == (on, word, path)


def test_the_clause_and_the_call_around_the_cursor():
    cursor = locate('BEGIN {} a:::b,\nc:::d /1/ { trace(substr(strjoin("(", x), y[')
    assert (cursor.descriptions, cursor.call) == (("a:::b", "c:::d"), "substr")


@pytest.mark.parametrize(
    ("text", "finished"),
    [
        ("", True),
        (":list", True),
        ("exit", True),
        ("BEGIN { trace(1); }", True),
        ("BEGIN { trace(1; }", True),
        ("BEGIN /1 { }", True),
        ("BEGIN { if (1) { }", False),
        ("BEGIN {\n\n", False),
        ("BEGIN { trace(\"}\"); trace('}'); /* } */", False),
        (MALLOC, False),
        (f"{MALLOC}\n/arg0 > 1/", False),
        (f"{MALLOC}\n", True),
        ("struct a { int b; }", False),
        ("struct a { int b; };", True),
        ("#pragma D option lines", True),
        ("/* a remark", False),
    ],
)
def test_is_finished(text, finished):
    assert is_finished(text) is finished


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"{}[]()/*\"'\\:;,@$#.= \n", "->", "a", "int", "1"])).map("".join))
def test_any_text_has_a_place_and_loses_no_character(text):
    assert text.endswith(locate(text).word)
    assert "".join(token.text for token in tokens(text)) == text
