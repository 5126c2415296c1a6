"""Variables by name, and values that lie in several registers."""

import os
import re

import pytest

from tests.lines.support import LEDGER, PROGRAMS, ledger, line_of, placed
from tests.pid.support import trace
from tests.support import toolchains
from tests.support.running import Tracer, dtl

pytestmark = pytest.mark.kernel

SCRIPT = """
<posting> /locals->subtotal > 100/ {
    printf("posting %d %s\\n", locals->subtotal, locals->this->owner);
}
<posted> { printf("posted %d %d\\n", locals->fee, locals->posts); }
pid$target:a.out:by_value:entry {
    printf("args %d %d %d\\n", args[0].second, args[1].count, args[2]);
    printf("named %d %d\\n", locals->pair.first, locals->last);
}
pid$target:a.out:by_value:return { printf("return %d\\n", locals->last); }
<outer> { printf("outer %d\\n", locals->outer); }
<inner> { printf("inner %d\\n", locals->outer); }
<inlined> { printf("inlined %d\\n", locals->area); }
<threaded> { @rounds = sum(locals->round); @hits = count(); @threads[tid] = count(); }
END { printa("rounds %@d\\n", @rounds); printa("hits %@d\\n", @hits); }
END { printa("thread %d %@d\\n", @threads); }
<posting> /locals->subtotal == 130/ { print(locals); }
"""


@pytest.fixture(scope="module", params=["g++ -O0", "g++ -O2", "clang++ -O2"])
def traced(request, build):
    program = ledger(build, *request.param.split())
    return trace(program, placed(SCRIPT), "-q")


def said(result, word):
    return [line.partition(" ")[2] for line in result.lines if line.split()[0] == word]


def test_a_line_reads_its_variables_and_this(traced):
    assert said(traced, "posting") == ["130 Ada", "210 Ada"]
    assert "error" not in traced.err


def test_a_parameter_outlives_its_register(traced):
    assert said(traced, "posted") == ["5 1"]
    assert said(traced, "return") == ["4"]


def test_structs_in_registers(traced):
    assert said(traced, "args") == ["22 3 4"]
    assert said(traced, "named") == ["1 4"]


def test_a_variable_hides_another_only_after_its_declaration(traced):
    assert (said(traced, "outer"), said(traced, "inner")) == (["8"], ["14"])


def test_every_inlined_copy_has_its_own(traced):
    assert said(traced, "inlined") == ["49", "64"]


def test_eight_threads_lose_no_hit(traced):
    (turns,) = said(traced, "turns")
    assert said(traced, "hits") == [turns] == ["800"]
    assert said(traced, "rounds") == [str(8 * sum(range(100)))]
    assert [each.split()[1] for each in said(traced, "thread")] == ["100"] * 8


def test_all_that_are_live_are_printed(traced):
    shown = dict(re.findall(r"\.(\w+) = \(.*?\)(.*),", traced.out))
    assert shown["subtotal"] == "130" and shown["fee"] == "5" and shown["posts"] == "1"
    assert "this" in shown


@pytest.mark.parametrize(
    ("clause", "words"),
    [
        ("<lost> { trace(locals->early); }", ["early was optimized away", "can be read at ledger"]),
        ("<posted> { trace(locals->subtotal); }", ["not in scope", "can be read at ledger.cc"]),
        ("<posting> { trace(locals->subtotl); }", ["did you mean subtotal"]),
        ("<passed> { trace(locals->rate); }", ["floating-point register"]),
        ("pid$target:a.out:by_value:entry { trace(args[1].price); }", ["floating-point register"]),
        ("<passed> { trace(&locals->last); }", ["has no address"]),
        ("<passed> { trace(arg0); }", ["locals->name"]),
        ("<passed> { trace(locals); }", ["trace() needs a value"]),
        ("<passed> { locals->last = 1; }", ["error"]),
    ],
)
def test_what_cannot_be_read_is_a_compile_error(build, clause, words):
    err = dtl("-e", "-n", placed(clause), "-c", ledger(build), status=1).err
    assert all(each in err for each in words), err


def test_the_lines_that_an_error_names_do_have_the_variable(build):
    program = ledger(build)
    err = dtl("-e", "-n", placed("<lost> { trace(locals->early); }"), "-c", program, status=1).err
    first, last = re.search(r"ledger.cc:(\d+)-(\d+)\n", err).groups()
    assert int(first) <= line_of(LEDGER, "kept") <= int(last) < line_of(LEDGER, "lost")


def test_parts_and_copies_that_lack_a_value(build):
    script = """
        <halved> { print(locals->half); }
        <generic> { printf("item %d\\n", (long)locals->item); }
        pid$target:a.out:by_value:entry { print(args[1]); }"""
    result = trace(ledger(build), placed(script), "-q")
    assert re.search(r"\.first = \(long\)\d+,\s+\.second = \(long\)<optimized away>", result.out)
    assert re.search(r"\.count = \(int\)3,.*\.price = .*<in a floating-point", result.out, re.S)
    assert said(result, "item") in (["8"], ["16"])
    assert "in only some copies" in result.err and "in this copy of the code" in result.err


def test_an_entry_that_came_before_the_trace_is_a_fault(build, spawn):
    source = """
        #include <unistd.h>
        volatile int sink;
        __attribute__((noinline)) void serve(int first) {
            char byte;
            sink = first;
            write(1, "\\n", 1);
            read(0, &byte, 1);
            sink = 0; /* line 9 */
        }
        int main(int count, char **words) { serve(count); serve(count + 1); return 0; }"""
    process = spawn(build(source, "-O2", "-g", "-w"))
    process.stdout.readline()
    script = 'line$target:a.out:prog.c:9 { printf("first %d\\n", locals->first); }'
    with Tracer("-n", script, "-p", process.pid) as tracer:
        process.communicate("xx")
        result = tracer.finish()
    assert re.findall(r"first (\d+)", result.out) == ["2"]
    assert result.err.count("its function's entry, which was not seen") == 1


def test_go(tmp_path):
    source, program = PROGRAMS / "spread.go", tmp_path / "spread"
    toolchains.go_build("debian", source, program)
    script = """
        pid$target:a.out:main.handle:entry {
            printf("entry %s %d %s %d\\n", args[0], args[2].y, locals->where.label, args[3][1]);
        }
        <summing> { printf("summing %d %s\\n", locals->total, locals->name); }"""
    result = trace(program, placed(script, source), "-q")
    assert result.lines == ["entry orders -2 corner 20", "summing 10 orders", "summing 30 orders"]


@pytest.mark.parametrize("level", [0, 3])
def test_rust(build, level):
    source = PROGRAMS / "spread.rs"
    script = """
        pid$target:a.out:handle:entry {
            printf("entry %s %d %d %s\\n", args[0], args[1], locals->sizes[1], locals->owned);
        }
        <summed> { printf("summed %d\\n", locals->total); }"""
    result = trace(build(source, "-g", f"-Copt-level={level}"), placed(script, source), "-q")
    assert result.lines == ["entry orders 3 20 own", "summed 23"]


def test_a_kernel_probe_prints_its_named_values():
    script = "rawtp:::sys_enter /pid == $target && locals->id == $1/ { print(locals); }"
    number = {"x86_64": 231, "aarch64": 94}[os.uname().machine]  # exit_group
    out = dtl("-qn", script, "-c", "true", number).out
    assert f".id = (long){number}," in out and ".regs = (struct pt_regs *)0x" in out
