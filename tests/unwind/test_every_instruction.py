"""Wherever a function is stopped, its callers are the same."""

import shlex

import pytest

from tests.support.running import dtl
from tests.unwind.support import (
    BY_STACK,
    PROGRAMS,
    REAL_FRAMES,
    START,
    by_functions,
    count_stacks,
    function,
    is_whole,
)

pytestmark = pytest.mark.kernel

SHAPES = ("nonleaf", "cases", "grows", "realigned", "large", "realigned_and_grows")
NO_CFI = "-fno-asynchronous-unwind-tables"
BUILDS = [
    "gcc -O0",
    "gcc -O0 -fomit-frame-pointer",
    "gcc -O2",
    "gcc -O2 -fno-omit-frame-pointer -fcf-protection",
    "clang -O2",
    f"gcc -O2 -g {NO_CFI}",  # only .debug_frame
    f"gcc -O0 {NO_CFI}",
    f"gcc -O2 {NO_CFI}",
    f"clang -O2 {NO_CFI}",
    f"musl-gcc -O2 {NO_CFI}",
    f"musl-gcc -O2 {NO_CFI} -static",
]
EVERYWHERE = ", ".join(f"pid$target:a.out:{name}:" for name in ("leaf", *SHAPES)) + BY_STACK


@pytest.mark.parametrize("command", BUILDS)
def test_the_callers_are_the_same_at_every_instruction(build, command):
    compiler, *flags = shlex.split(command)
    stacks = count_stacks(EVERYWHERE, build(PROGRAMS / "shapes.c", *flags, compiler=compiler))

    assert len(stacks) > 120
    found = by_functions(stacks)
    beyond_main = {stack[stack.index("main") :] for stack in found if "main" in stack}
    assert len(beyond_main) == 1
    (start,) = beyond_main
    assert start == START or ("musl" in compiler and len(start) == 3 and is_whole(start))
    callers = ("middle", "outer", *start)
    assert set(found) == {(*leaf, name, *callers) for name in SHAPES for leaf in ((), ("leaf",))}


def test_the_script_that_users_wrote_for_dtrace(build, tmp_path):
    script = tmp_path / "splay.d"
    script.write_text(
        "#! /usr/sbin/dtrace -s\n"
        "pid$target:a.out:nonleaf:\n{\n\t@splayers[ustack()] = count();\n}\n"
        "tick-30sec\n{\n\tprinta(@splayers);\n\texit(0);\n}\n"
    )
    stacks = dtl("-q", "-s", script, "-c", build(PROGRAMS / "shapes.c", "-O2")).stacks

    assert len(stacks) > 15
    assert set(by_functions(stacks)) == {("nonleaf", "middle", "outer", *START)}


def test_one_place_gives_one_stack_however_it_is_asked_for(build):
    program = build(PROGRAMS / "shapes.c", "-O2")
    plain = count_stacks(f"pid$target:a.out:leaf:entry {BY_STACK}", program)
    script = """
        pid$target:a.out:leaf:entry { @[ustack()] = count(); @[ustack()] = count(); }
        pid$target:a.out:leaf:0 { @[ustack()] = count(); }
        pid$target:a.out:middle:return, pid$target:a.out:nonleaf:return { n++; }
    """

    assert count_stacks(script, program) == {stack: 3 * count for stack, count in plain.items()}


def test_the_limit_the_caller_and_the_depth(build):
    script = """pid$target:a.out:large:entry
        { ustack(2); ufunc(ucaller); printf(" %d\\n", ustackdepth); ustack(7); exit(0); }"""
    program = build(PROGRAMS / "shapes.c", "-O2")
    lines = dtl("-q", *REAL_FRAMES, "-n", script, "-c", program).lines

    assert [" ".join(function(line).split()) for line in lines] == [
        *("large", "middle", "[stack ends: frame limit reached]"),
        "middle 7",
        *("large", "middle", "outer", *START),
    ]


@pytest.mark.parametrize(
    "flags",
    [
        "-no-pie",
        "-static",
        "-static-pie",
        "-fuse-ld=lld",
        "-fuse-ld=lld -no-pie",
        "-Wl,-z,noseparate-code",
    ],
)
def test_linking_changes_no_count_or_name(build, flags):
    script = f"pid$target:a.out:leaf:entry {BY_STACK}"
    found = count_stacks(script, build(PROGRAMS / "shapes.c", "-O2", *flags.split()))

    expected = {"nonleaf": 15, "cases": 11} | dict.fromkeys(SHAPES[2:], 6)
    assert by_functions(found) == {
        ("leaf", name, "middle", "outer", *START): count for name, count in expected.items()
    }
