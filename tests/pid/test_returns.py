"""Return probes report what the caller gets, however the function leaves."""

import re

import pytest

from dtl.arch.machines import host
from tests.pid.support import PROGRAMS, probes, records, trace, untraced

pytestmark = pytest.mark.kernel

SHOW = '{ printf("ret %s %d\\n", probefunc, arg1); }'
CALLED_BY_MAIN = "sometimes cases labels rarely spins by_pointer measure parse may_jump pauser"
BUILDS = {
    "gcc -O0": ("gcc", "-O0"),
    "gcc -O2": ("gcc", "-O2"),
    "gcc fixed address": ("gcc", "-O2", "-fno-pie", "-no-pie"),
    "gcc stripped": (
        "gcc",
        "-O2",
        "-fcf-protection" if "x86" in untraced("uname", "-m") else "-O2",
        "-fno-plt",
        "-rdynamic",
        "-s",
    ),
    "gcc static": ("gcc", "-Os", "-static"),
    "clang lld": ("clang", "-Os", "-fuse-ld=lld"),
    "clang in parts": ("clang", "-O2", *["-fbasic-block-sections=all"] * (host().name == "x86_64")),
}


@pytest.mark.parametrize("how", BUILDS)
def test_every_kind_of_exit_gives_the_callers_value(build, how):
    compiler, *flags = BUILDS[how]
    program = build(PROGRAMS / "exits.c", *flags, compiler=compiler)
    functions = CALLED_BY_MAIN.split()
    script = f"""{probes(functions, "return")} {SHOW}
        {probes(["spins"], "entry")} {{ printf("entered spins 1\\n"); }}"""
    result = trace(program, script, "-q")
    got = records(result, "got")
    del got["chain"]
    if "-static" in flags:  # it has too many function pointers to watch them all
        assert "by_pointer" in result.err
    assert records(result, "ret") == got
    assert records(result, "entered") == {"spins": [1] * 7}
    assert not re.search("cases|rarely|missed", result.err)


def test_tail_calls_return_innermost_first_with_their_own_stacks(build):
    program = build(PROGRAMS / "exits.c", "-O2")
    script = f"""
        pid$target:a.out:chain:entry /arg0 == 50/ {{ self->on = 1; }}
        {probes(["chain", "middle", "leaf"], "entry")},
        {probes(["chain", "middle", "leaf"], "return")}
        /self->on/ {{
            printf("%s %s %d ", probename, probefunc, probename == "entry" ? arg0 : arg1);
            ufunc(uregs[R_PC]); printf(" "); ufunc(ucaller); printf("\\n");
        }}
        {probes(["is_even", "is_odd"], "return")} {{ @[arg1] = count(); }}
        END {{ printa("parity %d %@d\\n", @); }}"""
    lines = [line.split() for line in trace(program, script, "-q").lines]
    flow = [("entry", "chain", 50), ("entry", "middle", 100), ("entry", "leaf", 101)]
    flow += [("return", name, 303) for name in ("leaf", "middle", "chain")]
    assert [line for line in lines if line[0] in ("entry", "return")] == [
        [name, function, str(value), f"exits`{function}", "exits`main"]
        for name, function, value in flow
    ]
    assert ["parity", "0", "42"] in lines


def test_arg0_is_the_offset_of_the_exit_taken(build):
    program = build(PROGRAMS / "exits.c", "-O2")
    script = """
        pid$target:a.out:cases: /probename != "entry" && probename != "return"/
        { self->at = probename; }
        pid$target:a.out:cases:return { printf("exit %x %s\\n", arg0, self->at); }"""
    exits = [line.split()[1:] for line in trace(program, script, "-q").lines if "exit" in line]
    assert len({offset for offset, _ in exits}) == 7
    assert all(offset == last for offset, last in exits)


def test_libc_functions_that_leave_by_tail_jumps(build):
    program = build(PROGRAMS / "library_calls.c", "-O1", "-fno-builtin")
    result = trace(program, probes(["fopen", "strdup", "realloc"], "return", "libc") + SHOW, "-q")
    assert records(result, "ret") == records(result, "got")
    assert result.err == ""


def test_a_plt_stub_returns_what_its_function_does(build):
    program = build(PROGRAMS / "library_calls.c", "-O1", "-fno-builtin")
    result = trace(program, probes(["strdup@plt"], "return") + SHOW, "-q")
    assert records(result, "ret") == {"strdup@plt": records(result, "got")["strdup"]}


def test_every_call_in_a_real_library_returns_once():
    everything = ["", "sub_*"]
    script = f"""
        {probes(everything, "entry", "libsqlite3")} {{ @[probefunc] = sum(1); }}
        {probes(everything, "return", "libsqlite3")} {{ @[probefunc] = sum(-1); }}
        END {{ printa("open %s %@d\\n", @); }}"""
    query = "create table t(a); insert into t values (1), ('b'); select upper(a) from t order by 1"
    balances = records(trace(f'sqlite3 :memory: "{query}"', script, "-q"), "open")
    assert len(balances) > 300
    assert {name: left for name, left in balances.items() if left != [0]} == {}


def test_code_that_two_functions_share_returns_for_the_one_called(build):
    program = build(PROGRAMS / "library_calls.c", "-O1", "-fno-builtin")
    script = f"""
        pid$target:a.out:begin:entry {{ on = 1; }}
        pid$target:libc:fopen:entry {{ on = 0; }}
        {probes(["memcpy", "mempcpy"], "return", "libc")} /on/
        {{ @[probefunc, arg1 - (long)&a.out`copy] = count(); }}
        END {{ printa("ret %s+%d %@d\\n", @); }}"""
    assert records(trace(program, script, "-q"), "ret") == {"memcpy+0": [1000], "mempcpy+9": [1000]}


def test_a_value_that_cannot_be_had_is_announced_once(build):
    source = """
        #include <stdlib.h>
        long (*volatile pointer)(long);
        __attribute__((noipa)) long relay(long n) { return pointer(n); }
        int main(void) { pointer = labs; for (int n = 1; n < 4; n++) relay(-n); }"""
    result = trace(build(source, "-O2"), probes(["relay"], "return") + SHOW, "-q")
    assert records(result, "ret") == {"relay": [0, 0, 0]}
    assert len(result.err.splitlines()) == 1
    assert "relay" in result.err and "arg1 is 0" in result.err


@pytest.mark.parametrize("flags", [("-O2",), ("-O2", "-rdynamic", "-s"), ("-O0",)])
def test_exceptions_pass_and_catch_blocks_return(build, flags):
    program = build(PROGRAMS / "throws.cc", *flags)
    result = trace(program, probes(["catches", "passes", "thrower"], "return") + SHOW, "-q")
    returned = records(result, "ret")
    assert returned["catches"] == records(result, "got")["catches"]
    assert returned["thrower"] == [1, 2, 4, 5, 7, 8]
    assert returned["passes"] == [2, 3, 5, 6, 8, 9]
