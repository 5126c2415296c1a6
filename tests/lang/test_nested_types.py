"""Types that are short to write and have 2**40 paths through them. A hang here is the failure."""

import json
import struct

import pytest

from dtl.binary import btf
from dtl.lang import types
from dtl.lang.diagnostics import CompileError
from dtl.lang.types import Array, Member, Struct
from dtl.output.typed import read_typed
from tests.lang.support import c_text, errors, run
from tests.support.running import dtl

LEVELS = 40


def nested(keyword, members="{0} a; {0} b;", first="long n;"):
    """The same text in D, C and C++. The last type is `t40`."""
    return f"{keyword} t0 {{ {first} }};\n" + "".join(
        f"{keyword} t{n + 1} {{ {members.format(f'{keyword} t{n}')} }};\n" for n in range(LEVELS)
    )


def doubled(names, inner=types.LONG, levels=LEVELS):
    for _ in range(levels):
        outer = Struct("union u", union=True)
        outer.define(inner.size, [Member(name, inner, 0) for name in names])
        inner = outer
    return inner


@pytest.mark.parametrize("members", ["{0} a; {0} b;", "{0} a[1]; {0} b[1];", "{0} a; {0} *b;"])
def test_every_use_of_nested_unions_compiles(members):
    uses = "print(x); trace(x); y = x; @[x] = sum(sizeof(x) + offsetof(union t40, b)); z[x] = 1;"
    assert c_text(f"{nested('union', members)} union t40 x; BEGIN {{ {uses} }}")


@pytest.mark.parametrize("use", ["print(*p);", "trace(*p);", "x = *p;", "@[*p] = count();"])
def test_nested_structs_are_too_large_to_copy(use):
    with pytest.raises(CompileError, match=r"limit|cannot be a key"):
        c_text(f"{nested('struct')} struct t40 *p; BEGIN {{ {use} }}")


def test_assignments_cannot_double_the_known_pointers_without_end():
    variables = "".join(f"union t{n} v{n};" for n in range(LEVELS + 1))
    steps = "".join(f"v{n + 1}.a = v{n}; v{n + 1}.b = v{n};" for n in range(LEVELS))
    script = (
        f"{nested('union', first='char *p;')} {variables} BEGIN {{ v0.p = alloca(1); {steps} }}"
    )
    assert errors(script)[0].tag == "D_LIMIT"


def test_anonymous_members_lose_no_name():
    leaf = Struct("struct leaf")
    leaf.define(8, [Member("deepest", types.INT, 32)])
    whole = Struct("struct whole")
    whole.define(16, [Member("", doubled([""] * 9, leaf), 0), Member("last", types.INT, 64)])
    assert (whole.member("deepest").offset, whole.member("last").offset) == (4, 8)
    assert whole.member("missing") is None
    assert read_typed(whole, struct.pack("4i", 1, 2, 3, 4)).value == {"deepest": 2, "last": 3}


def test_a_value_that_is_cut_shows_all_of_its_outer_members():
    whole = Struct("struct whole")
    whole.define(16, [Member("many", doubled("ab"), 0), Member("after", types.LONG, 64)])
    value, text = read_typed(whole, struct.pack("2q", 5, 6))
    assert (value["after"], list(value["many"])) == (6, ["a", "b"])
    assert "(union u)...," in text
    assert text.count("\n") < 2000


def test_large_and_deep_values_are_shown_whole():
    deep = doubled("a", levels=100)
    assert ".a = (long)5," in read_typed(deep, struct.pack("q", 5)).text
    wide = Array(doubled("ab", types.BOOL, levels=1), 70_000)
    assert read_typed(wide, bytes(70_000)).value == [{"a": 0, "b": 0}] * 70_000


def test_anonymous_unions_in_btf():
    words = [1, btf.Kind.INT << 24, 4, 32, 0, btf.Kind.UNION << 24 | 1, 4, 1, 1, 0]
    for inner in range(2, LEVELS + 2):
        words += [0, btf.Kind.UNION << 24 | 2, 4, *[0, inner, 0] * 2]
    size = 4 * len(words)
    header = struct.pack("HBB5I", 0xEB9F, 1, 0, 24, 0, size, size, 3)
    image = btf.Btf(header + struct.pack(f"{len(words)}I", *words) + b"\0n\0")
    assert [member.name for member in image.members(LEVELS + 2)] == ["n"]


@pytest.mark.kernel
def test_a_scripts_unions_are_printed_and_recorded(tmp_path):
    script = f"{nested('union')} union t40 x; BEGIN {{ x{'.b' * LEVELS}.n = 7; print(x); }}"
    text = run(script).out
    assert text.startswith("(union t40) {\n .a = (union t39) {")
    run(script, "--record", tmp_path / "saved")
    assert dtl("report", tmp_path / "saved").out == text
    assert json.loads(dtl("report", tmp_path / "saved", "--format", "json").lines[0])


@pytest.mark.kernel
def test_a_targets_unions_are_printed(build):
    function = "__attribute__((noipa)) void f(union t40 *p) {}"
    main = "int main(void) { static long n = 7; f((void *)&n); }"
    program = build(nested("union") + function + main, "-g")
    actions = f'printf("%d\\n", args[0]->a{".b" * (LEVELS - 1)}.n); print(args[0]);'
    lines = dtl("-qn", f"pid$target:a.out:f:entry {{ {actions} }}", "-c", program).lines
    assert lines[:3] == ["7", "(union t40) {", ".a = (union t39) {"]
