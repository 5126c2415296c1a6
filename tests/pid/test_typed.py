"""args[], inline probes and global variables, from debug information."""

import pytest

from tests.pid.support import PROGRAMS, trace
from tests.support.running import dtl

pytestmark = pytest.mark.kernel

SCRIPT = r"""
    pid$target:a.out:visit:entry {
        printf("visit %s %s %d %d %d %c %d %d %s %d %d\n", stringof(args[0]->name),
            stringof(args[0]->next->name), args[0]->low, args[0]->middle, args[0]->next->number,
            args[0]->letter, args[0]->corners[1][1].y, args[0]->colour, stringof(args[0]->tag),
            args[1], args[2]);
        printf("globals %d %d\n", a.out`counter, a.out`origin.number);
    }
    pid$target:a.out:visit:return { printf("left %d %d\n", args[1], a.out`counter); }
    pid$target:a.out:mixed:entry {
        printf("mixed %d %d %d %d %d %d\n",
            args[1], args[3].words[4], args[4], args[7], args[8], args[9]);
    }
    pid$target:a.out:ten:entry {
        printf("ten %d %d %d %d %d %d %d %d %d %d\n",
            arg0, arg1, arg2, arg3, arg4, arg5, arg6, arg7, arg8, arg9);
    }
    pid$target:a.out:note:inline { printf("note %d %d\n", args[0], arg1); }
    pid$target:a.out:both:entry, pid$target:a.out:both:inline { printf("both %d\n", args[0]); }
"""
EXPECTED = [
    "visit first origin 5 -9 9 A -6 -2 tag -3 1",
    "globals 41 9",
    "left -7 42",
    "mixed 1 55 3 6 -7 -8",
    "ten 1 2 3 4 5 6 7 8 9 -10",
    "note 100 2",
    "both 100",
    "both 100",
    "note 100 3",
]


@pytest.mark.parametrize(
    "how", ["gcc -O0 -g", "gcc -O2 -g", "gcc -O2 -gdwarf-4 -no-pie", "clang -O2 -g", "clang -O0 -g"]
)
def test_arguments_have_their_own_types(build, how):
    compiler, *flags = how.split()
    program = build(PROGRAMS / "typed.c", *flags, compiler=compiler)
    assert trace(program, SCRIPT, "-qZ").lines == EXPECTED


def test_print_shows_a_whole_struct(build):
    program = build(PROGRAMS / "typed.c", "-O2", "-g")
    out = trace(program, "pid$target:a.out:visit:entry { print(args[0]); }", "-q").out
    assert all(word in out for word in ("struct node", ".middle", "corners", "BLUE", '"tag"'))


def test_listing_shows_the_types(build):
    program = build(PROGRAMS / "typed.c", "-O2", "-g")
    out = dtl("-lv", "-n", "pid$target:a.out:visit:entry", "-c", program).out
    assert "args[0]: struct node *" in out and "args[1]: short" in out


@pytest.mark.parametrize(
    ("clause", "message"),
    [
        ("mixed:entry { trace(args[2].part); }", "floating-point register"),
        ("note:inline { trace(arg2); }", "there is no arg2"),
        ("note:entry", "note:inline"),
        ("visit:entry { trace(a.out`countr); }", "did you mean counter"),
    ],
)
def test_what_cannot_be_read_is_an_error(build, clause, message):
    program = build(PROGRAMS / "typed.c", "-O2", "-g")
    assert message in trace(program, f"pid$target:a.out:{clause}", status=1).err


def test_entry_ignores_inlined_copies_and_a_hint_says_so(build):
    script = "pid$target:a.out:both:entry { @ = count(); }"
    with_info, without = (
        trace(build(PROGRAMS / "typed.c", "-O2", *flags), script) for flags in (["-g"], [])
    )
    assert with_info.lines == without.lines == ["1"]
    assert "both:inline" in with_info.err and "inline" not in without.err


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_classes_that_go_by_reference_shift_the_registers(build, compiler):
    program = build(PROGRAMS / "throws.cc", "-O0", "-g", compiler=compiler)
    script = r"""
        pid$target:a.out:labelled:entry { printf("saw %d\n", args[1]); }
        pid$target:a.out:"ns::Widget::draw(int)":entry
        { printf("saw %d %d\n", args[0]->width, args[1]); }"""
    assert [line for line in trace(program, script, "-q").lines if "saw" in line] == [
        "saw 4 1",
        "saw 7",
    ]
