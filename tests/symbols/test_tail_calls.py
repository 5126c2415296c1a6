"""Tail calls between two frames that are picked from objdump's listing, on both architectures."""

import re

import pytest

from dtl.model.frames import Location, RawStack
from dtl.symbols.routes import GAP, Edge, Node, Step, shared_steps
from tests.support.tools import run, symbols
from tests.symbols.support import LIBC, PROGRAMS, Naming, brief

SHAPES = """
#include <string.h>
#define APART __attribute__((noipa))
volatile int sink;
APART int leaf(int x) { return sink += x; }
APART int twice(int x) { if (x & 1) return leaf(x * sink); sink++; return leaf(3); }
APART int left(int x) { return twice(x + 1); }
APART int right(int x) { return twice(x + 2); }
APART int diamond(int x) { return x & 2 ? left(x) : right(x); }
APART int odd(int x);
APART int even(int x) { return x ? odd(x - 1) : 0; }
APART int odd(int x) { return x ? even(x - 1) : 1; }
APART int whole(int x) { return leaf(x) + 1; }
APART long length(char *text) { return strlen(text); }
int main(int c, char **v) { return twice(c) + diamond(c) + even(c) + whole(c) + length(*v); }
"""


def return_address(program, compiler, callee):
    """That of main's call of a function."""
    listing = run(compiler.replace("gcc", "objdump"), "--disassemble=main", program)
    return int(re.search(rf"(?:call|bl)\s+\w+ <{callee}>\n +(\w+):", listing)[1], 16)


def between(program, compiler, called, callee, **caller):
    with Naming() as naming:
        image = naming.module(program).image
        inner = Location(image, symbols(program)[callee])
        outer = Location(image, return_address(program, compiler, called), False, **caller)
        return naming.symbolizer.stack(RawStack((inner, outer)))[1:-1]


@pytest.mark.parametrize(
    ("called", "expected"),
    [
        ("outer_tailer", ["tailer [tail call]", "outer_tailer [tail call]"]),
        ("conditional", ["conditional [tail call]"]),
        ("switcher", ["switcher [tail call]"]),
        ("fork_in_road", ["?", "fork_in_road [tail call]"]),
        ("through_pointer", ["?", "through_pointer [tail call]"]),
    ],
)
def test_aarch64(build, called, expected):
    compiler = "aarch64-linux-gnu-gcc"
    program = build(PROGRAMS / "calls.c", "-O2", "-mbranch-protection=standard", compiler=compiler)
    assert brief(between(program, compiler, called, "leaf")) == expected


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
@pytest.mark.parametrize(
    ("called", "callee", "expected"),
    [
        ("twice", "twice", []),
        ("twice", "leaf", ["twice [tail call]"]),
        ("diamond", "leaf", ["twice [tail call]", "?", "diamond [tail call]"]),
        ("even", "odd", ["?", "even [tail call]"]),
        ("whole", "leaf", ["?"]),
    ],
)
def test_only_what_all_routes_share_is_shown(build, compiler, called, callee, expected):
    program = build(SHAPES, "-O2", compiler=compiler)
    assert brief(between(program, compiler, called, callee)) == expected


def test_a_function_with_two_jumps_that_fit_has_no_offset(build):
    [frame] = between(build(SHAPES, "-O2", compiler="gcc"), "gcc", "twice", "leaf")
    assert str(frame) == "prog`twice [tail call]"


def test_a_guessed_caller_is_no_evidence_of_a_tail_call(build):
    assert between(build(SHAPES, "-O2", compiler="gcc"), "gcc", "whole", "leaf", guessed=True) == ()


def test_a_jump_through_the_plt_to_an_ifunc(build):
    program = build(SHAPES, "-O2", compiler="gcc")
    with Naming() as naming:
        libc, image = naming.module(LIBC), naming.module(program).image
        [chosen, *_] = [f for f in libc.functions if re.match("__strlen_(sse2|generic)", f.name)]
        caller = Location(image, return_address(program, "gcc", "length"), False)
        stub = next(f for f in naming.module(program).imports.stubs if f.name == "strlen@plt")
        for callee in (Location(libc.image, chosen.address), Location(image, stub.address)):
            stack = naming.symbolizer.stack(RawStack((callee, caller)))
            assert brief(stack)[1:] == ["length [tail call]", "main"]


def test_routes_that_part_twice_have_two_gaps():
    a, b, c, d, e, f, goal = (Node(None, n) for n in range(7))
    graph = {
        a: [Edge(1, b), Edge(2, c), Edge(3, f)],
        b: [Edge(4, d)],
        c: [Edge(5, d)],
        d: [Edge(6, e), Edge(7, f)],
        e: [Edge(8, goal), Edge(9, None)],
        f: [],
    }
    assert shared_steps(graph, a, goal) == [Step(a), GAP, Step(d, 6), Step(e), GAP]
    assert shared_steps(graph, f, goal) is None
