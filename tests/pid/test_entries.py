"""Entry probes: IFUNCs, versions, moved probes, and when a uretprobe stands in for the exits."""

import platform
import re
from pathlib import Path

import pytest

from dtl.providers.base import Description, Enabled, Needs
from dtl.providers.pid.provider import PidProvider
from dtl.providers.pid.target import place_of
from tests.pid.support import PROGRAMS, context_of, probes, records, trace
from tests.support.running import Tracer, wait_until

X86 = platform.machine() == "x86_64"


@pytest.mark.kernel
@pytest.mark.parametrize("flags", [(), ("-static",), ("-Wl,-z,now",)])
def test_ifuncs_and_entries_that_the_kernel_refuses(build, flags):
    program = build(PROGRAMS / "library_calls.c", "-O1", "-fno-builtin", *flags)
    module = "a.out" if "-static" in flags else "libc"
    sized, plain = ["memcmp", "memset", "memcpy"], ["strcmp", "strstr"]
    script = f"""
        pid$target:a.out:begin:entry {{ on = 1; }}
        pid$target:{module}:fopen:entry {{ on = 0; }}
        {probes(sized, "entry", module)} /on && arg2 == 7/ {{ @[probefunc] = count(); }}
        {probes(plain, "entry", module)}
        /on && (arg1 == (long)&a.out`other || probefunc != "strcmp")/
        {{ @[probefunc] = count(); }}
        pid$target:{module}:strlen:entry /on && arg0 == (long)&a.out`one/
        {{ @[probefunc] = count(); }}
        pid$target:{module}:pthread_spin_lock:entry {{ @[probefunc] = count(); }}
        END {{ printa("calls %s %@d\\n", @); }}"""
    result = trace(program, script, "-q")
    assert records(result, "calls") == {
        name: [1000] for name in [*sized, *plain, "strlen", "pthread_spin_lock"]
    }
    assert (
        "memcpy shares its implementation with" in result.err and "memmove" in result.err
    ) or not X86


@pytest.mark.kernel
def test_an_ifunc_that_resolves_into_the_vdso_says_so(build):
    program = build(PROGRAMS / "library_calls.c", "-O1", "-fno-builtin")
    assert "vDSO" in trace(program, "pid$target:libc:time:entry", status=1).err


@pytest.mark.kernel
def test_each_call_of_any_version_fires_once(build, tmp_path):
    versions = tmp_path / "versions"
    versions.write_text("V1 { global: f; local: *; }; V2 { global: f; } V1;")
    source = """
        __attribute__((noipa)) static int newest(int n) { return n + 2; }
        int f2(int) __attribute__((alias("newest")));
        int f1(int n) { return newest(n + 100); }
        asm(".symver f1, f@V1; .symver f2, f@@V2");"""
    library = build(
        source, "-O2", "-shared", "-fPIC", f"-Wl,--version-script={versions}", name="libv.so"
    )
    caller = """
        int f(int), old(int);
        asm(".symver old, f@V1");
        int main(void) { f(1); old(2); f(3); return 0; }"""
    program = build(caller, str(library))
    script = """
        pid$target:libv:f:entry { printf("any in %d\\n", arg0); }
        pid$target:libv:f:return { printf("any out %d\\n", arg1); }"""
    assert records(trace(program, script, "-q"), "any") == {"in": [1, 2, 3], "out": [3, 104, 5]}
    assert trace(program, "pid$target:libv:f@V1:entry { trace(arg0); }", "-q").lines == ["2"]


@pytest.mark.kernel
def test_moved_entries_cannot_be_told_from_unmoved_ones(spawn):
    """Both runs watch one process, so even the leftovers in its registers are the same."""
    script = """
        pid$target:libsqlite3::entry, pid$target:libsqlite3:sub_*:entry, pid$target:libc::entry
        {
            @calls[probemod, probefunc, ustack(5)] = count();
            @arguments[probemod, probefunc] = sum(arg0 + 3 * arg1 + 5 * arg2 + 7 * arg3 + arg7);
        }"""
    work = """
        create table t(a, b);
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 40)
            insert into t select i, printf('%d-%s', i * 7, hex(i)) from n;
        create index by_b on t(b); select count(*), max(upper(b)) from t where b like '%1%';"""
    target = spawn("sqlite3", ":memory:")
    target.stdin.write("select 1;\n")
    target.stdin.flush()
    target.stdout.readline()
    wait_until(lambda: ") S " in Path(f"/proc/{target.pid}/stat").read_text(), "sqlite3 to wait")
    command = ("-xrawstacks", "-n", script, "-p", target.pid)
    with Tracer(*command) as moved, Tracer("-xnoslide", *command) as unmoved:
        assert target.communicate(work)[0] == "25|98-3134\n"
        one, other = (sorted(each.finish().out.split("\n\n")) for each in (moved, unmoved))
    assert len(set(re.findall(r"libsqlite3\S*`(\w+)", "".join(one)))) > 300
    assert one == other


SHAPES = r"""
    #include <execinfo.h>
    #include <signal.h>
    #include <stdio.h>
    #define FUNCTION(name, body) \
        asm(".text; .globl " #name "; .type " #name ", @function;" #name ":" \
            body "; .size " #name ", . - " #name)
    FUNCTION(plain, "endbr64; sub $8, %rsp; mov %rdi, %rax; "
                    "push %rbx; pop %rbx; add $8, %rsp; ret");
    FUNCTION(clobbers, "mov %rdi, %rsi; test %rdi, %rdi; je 1f; 1: ret");
    FUNCTION(loads, "mov (%rdi), %rax; push %rbx; pop %rbx; ret");
    FUNCTION(shared, "mov %rdi, %rax; 7: test %rdi, %rdi; je 1f; 1: ret");
    FUNCTION(sharer, "xor %eax, %eax; jmp 7b");
    FUNCTION(locked, "lock decl (%rdi); jne 1f; 1: ret");
    FUNCTION(peeks, "push %rbx; mov 8(%rsp), %rax; pop %rbx; ret");
    FUNCTION(calls_plain, "push %rbx; call plain; pop %rbx; ret");
    FUNCTION(two_exits, "push %rbx; pop %rbx; test %rdi, %rdi; je 1f; ret; 1: ret");
    FUNCTION(calls_pointer, "push %rbx; call *%rdi; pop %rbx; ret");
    FUNCTION(recurses, "push %rbx; dec %rdi; js 1f; call recurses; 1: pop %rbx; ret");
    #ifdef UNWINDS
    void handler(int number) { void *frames[9]; backtrace(frames, 9); }
    void install(void) { signal(SIGPROF, handler); }
    #endif
    int main(void) { puts("ready"); fflush(stdout); return getchar(); }"""


def traps(process, function, name, needs=Needs.NOTHING, **settings):
    """{offset from the function: whether the trap is a uretprobe}"""
    with context_of(process.pid, **settings) as (context, _):
        provider = PidProvider(context)
        (probe,) = provider.match(Description("pid$target", "a.out", function, name))
        module, (entry,), *_ = place_of(probe)
        hooks = provider.plan([Enabled(probe, 1, 1, needs)], needs)
        points = [point for hook in hooks for point in hook.points]
        return {s.offset - module.offset_of(entry): p.on_return for p in points for s in p.sites}


@pytest.fixture
def shapes(build, spawn):
    def start(*flags):
        process = spawn(build(SHAPES, *flags))
        process.stdout.readline()
        return process

    return start


if X86:  # the functions are written for it, and the other has no use for these two economies

    def test_where_an_entry_probe_stands(shapes):
        process = shapes()
        assert list(traps(process, "plain", "entry", Needs.ARGS | Needs.USER_STACK)) == [11]
        assert list(traps(process, "plain", "entry", Needs.REGISTERS)) == [0]
        assert list(traps(process, "plain", "entry", noslide=True)) == [0]
        assert list(traps(process, "plain", "entry", editable=True)) == [0]
        assert list(traps(process, "clobbers", "entry", Needs.ARG0)) == [6]
        assert list(traps(process, "clobbers", "entry", Needs.ARG1)) == [0]
        assert list(traps(process, "loads", "entry")) == [0]
        assert list(traps(process, "shared", "entry")) == [0]
        assert list(traps(process, "locked", "entry", noslide=True)) == [3]
        assert list(traps(process, "locked", "entry", Needs.USER_MEMORY)) == []

    def test_when_a_uretprobe_is_used(shapes):
        def used(process, function, *needs, **settings):
            return any(traps(process, function, "return", *needs, **settings).values())

        process = shapes()
        assert used(process, "calls_plain", Needs.ARG1)
        assert used(process, "calls_plain", Needs.ARG0 | Needs.USER_STACK)
        assert not used(process, "two_exits", Needs.ARG0)
        assert not used(process, "two_exits", Needs.USER_STACK)
        assert not used(process, "calls_plain", Needs.USER_STACK | Needs.OTHERS_WALK)
        assert not used(process, "calls_plain", editable=True)
        assert not any(used(process, name) for name in ("peeks", "calls_pointer", "recurses"))
        assert not used(shapes("-DUNWINDS"), "calls_plain")
