"""What a user sees of a wrong script, and of one that an editor or a shell has been at."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.base.errors import DtlError
from dtl.base.source import Source, read_script
from dtl.check.program import parse
from dtl.config.options import OptionError, Options
from dtl.ir.namespace import Namespace
from dtl.lang.diagnostics import CompileError
from tests.lang.generators import DECLARATIONS
from tests.lang.support import c_text, checked, errors

CLEAN = '#!/usr/bin/dtl -s\n/* é */\n#pragma D option quiet\nBEGIN\n{\n\tx = "ü\\\n";\n}\n'


def places(script):
    return [(found.tag, found.span.position.line) for found in errors(script)]


def test_an_error_shows_its_place_line_caret_and_hint():
    with pytest.raises(CompileError) as caught:
        checked('BEGIN {\n\t"日本"; strlne("a");\n}', options=Options(errtags=True))
    assert str(caught.value).splitlines() == [
        "test.d:2:8: error: [D_FUNC_UNDEF] there is no function strlne",
        '            "日本"; strlne("a");',
        "                    ^~~~~~",
        "    hint: did you mean strlen?",
    ]


def test_a_bpftrace_clause_gets_a_hint_for_each_habit():
    script = "uprobe:/bin/sh:main { @[comm] = count(); return; trace(nsecs); }"
    words = ["pid$target", "execname", "no 'return'", "timestamp"]
    assert all(word in found.hint for word, found in zip(words, errors(script), strict=True))


def test_every_error_is_reported_once_in_order():
    script = """BEGIN /nothing/ {
        a = 1 +;
        b = missing;
        trace(a + b);
        printf("%d %d", one, two);
        if (1) { c = ; strlen(1); }
    }
    struct s { int };
    END { 1 = 2 }
    END { trace(1 }
    END { *1; }"""
    assert places(script) == [
        ("D_IDENT_UNDEF", 1),
        ("D_SYNTAX", 2),
        ("D_IDENT_UNDEF", 3),
        ("D_IDENT_UNDEF", 5),
        ("D_IDENT_UNDEF", 5),
        ("D_SYNTAX", 6),
        ("D_PROTO_ARG", 6),
        ("D_SYNTAX", 8),
        ("D_OP_LVAL", 9),
        ("D_SYNTAX", 10),
        ("D_DEREF_NONPTR", 11),
    ]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("uprobe:/bin/sh:main { }", "pid$target:MODULE:FUNCTION:entry"),
        ("uretprobe:libc:malloc { }", "pid$target:MODULE:FUNCTION:return"),
        ("tracepoint:syscalls:sys_enter_read { }", "syscall::read:entry"),
        ("interval:s:5 { }", "tick-5s"),
        ("BEGIN { @[comm] = count(); }", "execname"),
        ("BEGIN { @ = hist(1); }", "quantize"),
        ("BEGIN { @[ustack] = count(); }", "ustack()"),
        ("BEGIN { $size = 1; }", "this->size"),
        ("BEGIN { @start[tid] = timestamp; }", "start[tid] ="),
        ("BEGIN { self->began = 1; trace(began); }", "self->began"),
        ("BEGIN { trace(timestmp); }", "timestamp"),
        ("BEGIN { trace(curpsinfo->pr_fnam); }", "pr_fname"),
        ("BEGIN { strlen(arg0); }", "copyinstr(arg0)"),
        ("BEGIN { x = 1 y = 2; }", 'expected ";"'),
        ("#pragma D option qiet", "quiet"),
        ("#include <stdio.h>", "-C"),
        ("BEGIN { trace(\u201ca\u201d); }", "U+201C LEFT DOUBLE QUOTATION MARK"),
        ('BEGIN { trace("a\u201d); }', "U+201D RIGHT DOUBLE QUOTATION MARK"),
        ("BEGIN\xa0{ }", "U+00A0 NO-BREAK SPACE"),
        ("BEGIN { trace(\udc93a\udc94); }", "save the script as UTF-8"),
        ("pid:libc:malloc:entry { }", "single quotes"),
        ("BEGIN /pid == / { }", "single quotes"),
        ("pid$target:::entry { }", "-p PID"),
        ("BEGIN /pid == $target/ { }", "-c COMMAND"),
    ],
)
def test_hints(script, words):
    assert words in errors(Source("-n", script))[0].render()


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode() + b"/* caf\xe9 */\n\x1a",
        CLEAN.encode("utf-8-sig") + b"/* caf\xe9 */\n",
        CLEAN.rstrip().encode(),
    ],
)
@pytest.mark.parametrize("cpp", [False, True])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, data, cpp):
    (path := tmp_path / "my script.d").write_bytes(data)
    (clause,), _, options = checked(read_script(str(path)), options=Options(cpp=cpp))
    assert options.quiet
    assert clause.body[0].value.value == "ü".encode()
    assert clause.body[0].span.position.line == 6


def test_a_file_that_is_no_script_is_refused():
    with pytest.raises(DtlError, match="not a D script"):
        read_script("/bin/true")
    with pytest.raises(DtlError, match="too large"):
        read_script("/dev/zero")


def test_positions_are_those_before_the_preprocessor(tmp_path):
    (tmp_path / "types.h").write_text("#include <stdint.h>\n#include <sys/stat.h>\nvoid wrong;\n")
    (tmp_path / "a.d").write_text('#include "types.h"\n\nBEGIN { sizeof(struct stat) + NAME; }\n')
    options = Options(cpp=True).set("define", "NAME=unknown")
    found = errors(read_script(str(tmp_path / "a.d")), options=options)
    assert [each.span.position[:2] for each in found] == [
        (str(tmp_path / "types.h"), 3),
        (str(tmp_path / "a.d"), 3),
    ]


def test_macro_arguments():
    script = "$4 { $1; $$1; $2; $3; $0; }"
    (clause,), _, _ = checked(script, "-0x10", "a b", "NULL", "END")
    assert [each.value for each in clause.body] == [-16, b"-0x10", b"a b", 0, b"test.d"]
    assert clause.enablings[0].description.name == "END"
    (clause,), _, _ = checked("#pragma D option defaultargs\nBEGIN { $1; $$2; }")
    assert [each.value for each in clause.body] == [0, b""]
    assert errors("BEGIN { $1; }", "1", "2")[0].tag == "D_MACRO_UNUSED"
    assert errors("BEGIN { $1; }", "9" * 30)[0].tag == "D_MACRO_OFLOW"


def test_descriptions_fill_from_the_right():
    def fields(text, field="name"):
        (script,), _ = parse([Source("-n", text)], field=field)
        return script.clauses[0].patterns[0][:2]

    assert fields("read:entry") == (("", "", "read", "entry"), False)
    assert fields("libstdc++:f@V1", "function") == (("", "libstdc++", "f@V1", ""), False)
    assert fields('pid$target::"a::b(int)":1c') == (("pid$target", "", "a::b(int)", "1c"), True)


@pytest.mark.parametrize(
    "script",
    [
        "BEGIN { " + "-(" * 600 + "1" + ")" * 600 + " }",
        "BEGIN { x = 1" + " + pid" * 600 + " }",
        "BEGIN { " + "if (1) " * 600 + "; }",
        "BEGIN {}" * 2001,
        " " * (1 << 20) + "BEGIN {}",
        "inline int a0 = pid;" + "".join(f"inline int a{n + 1} = a{n} + a{n};" for n in range(60)),
        "inline int a0 = pid;" + "".join(f"inline int a{n + 1} = -a{n};" for n in range(600)),
        "typedef int a0;" + "".join(f"typedef a{n} *a{n + 1};" for n in range(200)),
    ],
    ids=range(8),
)
def test_limits(script):
    (first, *_) = errors(script)
    assert first.tag == "D_LIMIT"
    assert re.search(r"the limit is \d+", first.message)


def test_what_the_kernel_would_refuse_is_refused_before_it_is_compiled():
    statements = "s = a[s];" * 1000
    with pytest.raises(DtlError, match="too long for the kernel to take as one statement"):
        c_text(f"string s, a[string]; BEGIN {{ if (pid) {{ {statements} }} }}")
    with pytest.raises(DtlError, match="script is too large for the kernel"):
        c_text(f"string s, a[string]; BEGIN {{ {statements * 8} }}")


def test_a_shift_beyond_an_int_by_a_constant_gives_a_long():
    (clause,), _, _ = checked("BEGIN { 1 << 40; 1 << 31; }")
    assert [each.value for each in clause.body] == [1 << 40, -(1 << 31)]


def test_a_failed_script_leaves_the_namespace_as_it_was():
    namespace = Namespace()
    checked("struct s *p; BEGIN { kept = 1; }", namespace=namespace)
    assert errors("struct s { int a; }; BEGIN { lost = 1; wrong; }", namespace=namespace)
    assert set(namespace.names) == {"p", "kept"}
    assert not errors(
        'struct s { char b; }; BEGIN { lost = ""; p->b + kept; }', namespace=namespace
    )
    assert list(namespace.clauses) == [0, 1]


def test_the_c_does_not_depend_on_macro_variables():
    assert "DTL_CONST(pid)" in c_text("BEGIN { trace($pid + 1); }")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("strsize", "0", "from 1"), ("quiet", "maybe", "on or off"), ("evaltime", "x", "cannot be")],
)
def test_wrong_option_values(name, value, words):
    with pytest.raises(OptionError, match=words):
        Options().set(name, value)


TOKENS = re.findall(
    r'"[^"]*"|\w+|->|\S', DECLARATIONS + "END /i/ { if (i) @a[s] = sum(i ? 1 : 2); }"
)
EDITS = st.tuples(st.integers(0, len(TOKENS) - 1), st.sampled_from(["", "\n#", "$", "'", *TOKENS]))


@given(st.lists(EDITS, max_size=4), st.integers(len(TOKENS) // 2, len(TOKENS)))
def test_a_mangled_script_compiles_or_gets_a_diagnostic(edits, length):
    tokens = list(TOKENS)
    for position, token in edits:
        tokens[position] = token
    try:
        assert "dtl_dispatch" in c_text(" ".join(tokens[:length]))
    except CompileError as error:
        assert "error: " in str(error)
