"""Where line probes stand, how they are named and listed, and how often they fire."""

import os
import re

import pytest

from tests.lines.support import LEDGER, ledger, line_of, placed
from tests.matrix import builds, variables
from tests.pid.support import trace
from tests.support.running import dtl
from tests.support.tools import run

pytestmark = pytest.mark.kernel


def listed(program, *descriptions):
    flags = [word for each in descriptions for word in ("-n", each)]
    return [tuple(row.split()[3:]) for row in dtl("-l", *flags, "-c", program).lines[1:]]


@pytest.mark.parametrize(
    "name", ["gcc-c-O2-bfd-pie-dwarf-plain-asis", "clang-cpp-O0-lld-nopie-dwarf-plain-asis"]
)
def test_a_random_program_reads_as_in_gdb_and_counts_as_itself(name, tmp_path):
    verdict = variables.of_build(builds.named(name), tmp_path, functions=4)

    assert not verdict.problems and not verdict.miscounted
    assert verdict.counted > 15 and verdict.outcome.by_both > 300


def test_the_c_library_reads_as_in_gdb(tmp_path):
    verdict = variables.of_real("libc", tmp_path, count=12, files=["malloc.c"])

    assert not verdict.problems and verdict.outcome.by_both > 50


def test_hits_in_eight_threads_equal_gdbs(build):
    program, place = ledger(build), f"ledger.cc:{line_of(LEDGER, 'threaded')}"
    commands = [f"break {place}", "ignore 1 99999", "run", "info breakpoints"]
    said = run("gdb", "-nx", "-batch", *(w for each in commands for w in ("-ex", each)), program)

    result = trace(program, f"line$target:a.out:{place} {{ @ = count(); }}", "-q")

    assert result.lines == ["turns 800", *re.findall(r"already hit (\d+) times", said)]


def test_an_entry_a_line_and_a_return_at_one_instruction_keep_their_order(build):
    source = """
        __attribute__((noipa)) int same(int n) {
            int copy = n;
            return copy;
        }
        int main(void) { return same(0); }"""
    script = """
        pid$target:a.out:same:return, line$target:a.out:prog.c:4, line$target:a.out:prog.c:3,
        pid$target:a.out:same:entry { printf("%s\\n", probename); }"""
    assert trace(build(source, "-O2", "-g"), script, "-q").lines == ["entry", "3", "4", "return"]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the instruction is x86-64's")
def test_a_line_that_starts_with_a_refused_instruction_fires_just_after_it(build):
    source = """
        int turns, sink;
        int main(void) {
            for (int n = 0; n < 5; n++) {
                asm volatile("lock incl turns(%rip)");
                sink++;
            }
        }"""
    result = trace(build(source, "-g"), "line$target:a.out:prog.c:5 { @ = count(); }", "-q")
    assert result.lines == ["5"] and "fires just after it" in result.err


def test_files_of_one_name_are_told_apart_by_a_tail(build, tmp_path):
    for folder in ("left", "right"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "part.c").write_text(f"int {folder}(void)\n{{\n\treturn 0;\n}}\n")
    program = build("int main(void) { return 0; }", "-g", *sorted(tmp_path.glob("*/part.c")))

    both = listed(program, "line$target:a.out:part.c:3")
    one = listed(program, 'line$target::"right/part.c":[23]')

    assert both == [("left/part.c", "3"), ("right/part.c", "3")]
    assert one == [("right/part.c", "2"), ("right/part.c", "3")]


def test_listing_shows_the_variables_that_can_be_read(build):
    out = dtl("-lv", "-n", placed("<posting>, <lost>"), "-c", ledger(build)).out
    posting, lost = re.split(r"(?m)^ *\d+ +line.*$", out)[1:]

    assert "locals->subtotal: long" in posting and "locals->this: " in posting
    assert "locals->seed: long" in lost and "early" not in lost


@pytest.mark.parametrize(
    ("description", "hint"),
    [
        ("<blank>", "has no code; the nearest with code: {} and {}"),
        ("line$target:a.out:leger.cc:1", "did you mean ledger.cc?"),
        ('line$target:a.out:"other/ledger.cc":20', "programs/ledger.cc"),
        ("line$target:a.out:ledger.cc:entry", "the number of a line"),
        ("line$target:libstdc++:x.cc:1", "line probes need debug information"),
        ("line$target:libc::", "name a file"),
    ],
)
def test_a_description_that_matches_nothing_says_why(build, description, hint):
    blank = line_of(LEDGER, "blank")
    err = dtl("-l", "-n", placed(description), "-c", ledger(build, level="-O0"), status=1).err
    assert hint.format(blank - 2, blank + 1) in err


UNROLLED = r"""#include <sys/sdt.h>
volatile int sink, turns = 64;
int main(void)
{
    int count = turns;
    for (int n = 0; n < count; n++)
        sink = n;
    DTRACE_PROBE(line, done);
}
"""


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("compiler", "level"), [("clang", "-O0"), ("clang", "-O2"), ("gcc", "-O3")]
)
def test_an_unrolled_line_is_counted_exactly_or_with_a_warning(build, compiler, level):
    program = build(UNROLLED, "-g", level, "-funroll-loops", compiler=compiler)
    script = "line$target:a.out:prog.c:7 { @ = count(); } line$target:::done { trace(-1); }"
    result = dtl("-qn", script, "-c", program)
    assert result.lines[0] == "-1"  # the target's own provider of that name
    assert (result.lines[1] == "64") != ("unrolled loop" in result.err)
