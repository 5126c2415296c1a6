"""Every linker's PLT, and the thunks that stand in for returns and indirect branches."""

import re

import pytest

from dtl.arch.machines import host
from tests.pid.support import PROGRAMS, analysis_of, probes, records, trace
from tests.support.tools import run

SOURCE = PROGRAMS / "linkage.c"
FUNCTIONS = ["jumps", "calls_pointer", "jumps_by_pointer", "labels", "measure", "asks"]
X86 = host().name == "x86_64"
IBT = "-fcf-protection -Wl,-z,ibtplt"
PLTS = [
    f"-fuse-ld={linker} {flags}"
    for linker in ("bfd", "gold", "lld", "mold")
    for flags in ("", "-Wl,-z,now", "-no-pie", "-static")
]
PLTS += X86 * [
    f"-fuse-ld=bfd {IBT}",
    f"-fuse-ld=bfd {IBT} -static",
    f"-fuse-ld=mold {IBT}",
    "-fuse-ld=lld -fcf-protection -Wl,-z,force-ibt",
    "-fuse-ld=lld -Wl,-z,retpolineplt",
    "-fuse-ld=lld -Wl,-z,retpolineplt,-z,now",
]
GCC_THUNKS = "gcc -fcf-protection=none -mfunction-return={0} -mindirect-branch={0}"
TRACED = ["gcc -fuse-ld=mold", "gcc -fuse-ld=mold -static"]
TRACED += X86 * [
    "gcc -fuse-ld=lld -Wl,-z,retpolineplt",
    "gcc -fuse-ld=lld -Wl,-z,retpolineplt,-z,now",
    GCC_THUNKS.format("thunk"),
    GCC_THUNKS.format("thunk") + " -rdynamic -s",
    GCC_THUNKS.format("thunk-inline"),
    "clang -mretpoline -rdynamic -s",
    "clang -mlvi-cfi",
]


@pytest.mark.parametrize("flags", PLTS)
def test_a_stub_is_named_for_the_function_that_the_source_calls(build, flags):
    program = build(SOURCE, "-O2", *flags.split())
    listing = run("objdump", "--disassemble=measure", program)
    target = int(re.search(r"\t(?:jmp|b)\s+([0-9a-f]+) <", listing)[1], 16)
    with analysis_of(program) as analysis:
        stub = analysis.code.function(target)
        assert (stub.address, stub.name) == (target, "strlen@plt")
        assert [exit.slot for exit in analysis.outline(target).exits] == [
            analysis.module.imports.stub_slots[target]
        ]


@pytest.mark.kernel
@pytest.mark.parametrize("how", TRACED)
def test_returns_and_stacks_see_through_stubs_and_thunks(build, how):
    compiler, *flags = how.split()
    program = build(SOURCE, "-O2", *flags, compiler=compiler)
    static = "-static" in flags
    functions = [name for name in FUNCTIONS if not (static and name == "jumps_by_pointer")]
    script = f"""
        self int on;
        {probes(functions, "return")} {{ printf("ret %s %d\\n", probefunc, arg1); }}
        {probes(["strlen@plt"], "return")} /self->on/ {{ printf("stub measure %d\\n", arg1); }}
        {probes(["measure"], "entry")} {{ self->on = 1; }}
        {probes(["measure"], "return")} {{ self->on = 0; }}
        {probes(["leaf"], "entry")}, pid$target::getppid:entry,
        {probes(["strlen@plt"], "entry")} /probefunc != "strlen@plt" || self->on/
        {{ @[ustack()] = count(); }}"""
    result = trace(program, script, "-q")
    got = records(result, "got")
    assert records(result, "ret") == {name: got[name] for name in functions}
    assert records(result, "stub") == {"measure": got["measure"]}
    assert all("`jumps_by_pointer can leave" in line for line in result.err.splitlines())
    stacks = {}
    for frames, count in result.stacks.items():
        frames = [
            re.sub(r".*`|\+0x\w+", "", frame) for frame in frames if "`" in frame or "[" in frame
        ]
        key = " < ".join(" ".join(frame.split()) for frame in frames[: frames.index("main")])
        stacks[key] = stacks.get(key, 0) + count
    assert stacks == {
        "leaf < jumps [tail call]": 3,
        "leaf < calls_pointer": 3,
        "leaf < [tail calls: unknown] < jumps_by_pointer [tail call]": 3,
        "leaf < labels": 3,
        "strlen@plt < measure [tail call]": 3,
        "getppid < asks": 3,
    }
