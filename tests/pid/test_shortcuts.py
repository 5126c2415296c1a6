"""Cheap returns and long nops: where they are used, and that no result shows it."""

import platform
import random
import re
from pathlib import Path

import pytest

from dtl.abi.linkage import UPROBE_SESSION
from dtl.live.features import kernel_has
from dtl.providers.base import Description, Enabled, Feature, Needs
from dtl.providers.pid.provider import PidProvider
from dtl.session import Session
from tests.pid.support import PROGRAMS, context_of, records, trace
from tests.pid.test_entries import traps
from tests.support.running import Tracer, dtl, wait_until
from tests.support.tools import run

FUNCTION = r"""
    #include <stdio.h>
    #define FUNCTION(name, body) \
        asm(".text; .globl " #name "; .type " #name ", @function;" #name ":" \
            body "; .size " #name ", . - " #name); long name(long)
"""
SHAPES = rf"""{FUNCTION}
    FUNCTION(branches, "test %rdi, %rdi; je 1f; inc %rdi; jmp 1f; 1: mov %rdi, %rax; ret");
    FUNCTION(computes, "test %rdi, %rdi; je 1f; 1: lea 1(%rdi), %rax; ret");
    FUNCTION(stores, "test %rdi, %rdi; je 1f; 1: mov %rax, (%rdi); ret");
    FUNCTION(loads, "test %rdi, %rdi; je 1f; 1: mov (%rdi), %rcx; ret");
    FUNCTION(loops, "xor %eax, %eax; 1: dec %rdi; jne 1b; ret");
    FUNCTION(switches, "test %rdi, %rdi; je 1f; lea 1f(%rip), %rax; "
                       "add %rdi, %rax; jmp *%rax; 1: ret");
    FUNCTION(protected, "push %rbx; cmp %rdi, %rsi; jne 1f; pop %rbx; ret; "
                        "1: call __stack_chk_fail@plt");
    FUNCTION(recurses, "push %rbx; dec %rdi; js 1f; call recurses; 1: pop %rbx; ret");
    FUNCTION(peeks, "push %rbx; pop %rbx; mov (%rsp), %rax; ret");
    FUNCTION(jumps_to_peeks, "push %rbx; pop %rbx; jmp peeks");
    FUNCTION(calls_recursive, "push %rbx; call recurses; pop %rbx; ret");
    int main(void) {{ puts("ready"); fflush(stdout); return getchar(); }}"""
TIMED = """
    pid$target:a.out:closed:entry /arg0 % 3 == 1/ { self->n = arg0; }
    pid$target:a.out:closed:return /self->n/
    { @[ustack(), arg0, ustackdepth] = sum(arg1 * self->n); @callers[ucaller] = count(); }
    pid$target:a.out:closed:return /self->n > 0 && arg1/ { @both = count(); self->n = 0; }"""


def random_function(chance, name):
    """An epilogue of quiet instructions, with several ways in."""
    wide, narrow = ["rax", "rbx", "rdx", "rdi"], ["eax", "ebx", "edx", "edi"]

    def quiet():
        a, b, number = chance.randrange(4), chance.randrange(4), chance.randrange(-99, 99)
        return chance.choice(
            [
                *[f"mov %{wide[a]}, %rax", f"mov %{narrow[a]}, %eax", "mov 8(%rsp), %eax"],
                *[f"mov %{wide[a]}, %{wide[b]}", f"mov %{narrow[a]}, %{narrow[b]}"],
                *[f"mov ${number}, %{wide[a]}", f"mov ${number}, %{narrow[a]}", "nop"],
                *[f"xor %{narrow[a]}, %{narrow[a]}", f"mov -16(%rbp), %{wide[a]}", "mov %dl, %al"],
                *[f"movabs ${number << 40}, %{wide[a]}", f"add $3, %{wide[a]}", "nopl (%rax)"],
            ]
        )

    def some():
        return "; ".join(quiet() for _ in range(chance.randrange(3)))

    start = "push %rbp; mov %rsp, %rbp; push %rbx; mov %rdi, %rax; not %rax; push %rax; push %rdi"
    start += "; lea 7(%rax), %rbx; imul $-77777777, %rdi, %rdx"
    branch = chance.choice(["je", "jl", "jae", "js"])
    leave = chance.choice(
        [
            "add $16, %rsp; pop %rbx; pop %rbp",
            "mov -8(%rbp), %rbx; leave",
            "lea -8(%rbp), %rsp; pop %rbx; pop %rbp",
            "pop %rcx; pop %rax; pop %rbx; pop %rbp",
        ]
    )
    middle = f"cmp $2, %rdi; {branch} 1f; {some()}; {chance.choice(['jmp 2f', 'nop', ''])}"
    return f'FUNCTION({name}, "{start}; {middle}; 1: {some()}; 2: {some()}; {leave}; ret");'


def ready(spawn, program):
    process = spawn(program)
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.fixture
def timed(build):
    return build(PROGRAMS / "timed.c", "-O2")


def hooks_of(script, pid, monkeypatch, **options):
    """What the pid provider plans in a whole session."""
    planned, plan = [], PidProvider.plan

    def watched(*arguments):
        planned.extend(hooks := plan(*arguments))
        return hooks

    with monkeypatch.context() as patch:
        patch.setattr(PidProvider, "plan", watched)
        with Session(script, pid=pid, options=options):
            return planned


if platform.machine() == "x86_64":  # elsewhere the kernel emulates `ret`

    def test_where_a_return_probe_stands(build, spawn):
        process = ready(spawn, build(SHAPES))

        def stands(function, needs=Needs.ARG1, **settings):
            # Another provider's stacks rule uretprobes out.
            needs |= Needs.USER_STACK | Needs.OTHERS_WALK
            return sorted(traps(process, function, "return", needs, **settings))

        assert stands("branches") == [3, 8]
        assert stands("branches", noslide=True) == stands("branches", editable=True) == [13]
        assert stands("branches", Needs.REGISTERS) == [13]
        assert (stands("computes", Needs.ARG0), stands("computes")) == ([3], [9])
        assert [stands(name) for name in ("stores", "loads", "loops")] == [[8], [8], [7]]
        assert 3 not in stands("switches")
        assert stands("protected") == [4]

    def test_the_proof_passes_aborts_and_recursion_further_down(build, spawn):
        process = ready(spawn, build(SHAPES))
        assert traps(process, "calls_recursive", "return") == {0: True}
        assert traps(process, "calls_recursive", "return", noslide=True) == {7: False}
        assert traps(process, "protected", "return") == {0: True}
        assert not any(traps(process, "recurses", "return").values())

    def test_a_return_address_that_is_read_is_not_replaced_on_demand(build, spawn):
        process, forced = ready(spawn, build(SHAPES)), {"uretprobes": True, "destructive": True}
        assert traps(process, "recurses", "return", **forced) == {0: True}
        for name in ("peeks", "jumps_to_peeks"):
            assert not any(traps(process, name, "return", **forced).values())

    def test_a_process_that_can_exec_has_its_stacks_taken_at_the_exits(build, spawn):
        program = build(f'{SHAPES} int execv(); void again(void) {{ execv("", 0); }}', "-w")
        process = ready(spawn, program)
        assert traps(process, "calls_recursive", "return") == {0: True}
        assert traps(process, "calls_recursive", "return", Needs.USER_STACK) == {7: False}

    def test_no_stack_is_taken_under_a_uretprobe(timed, spawn):
        with context_of(ready(spawn, timed).pid) as (context, _):
            provider = PidProvider(context)

            def is_used(walker, name):
                probes = [
                    Enabled(*provider.match(Description("pid$target", "a.out", f, n)), 1, 1, needs)
                    for f, n, needs in (
                        ("closed", "return", Needs.ARG1),
                        (walker, name, Needs.USER_STACK),
                    )
                ]
                hooks = provider.plan(probes, Needs.USER_STACK)
                return any(point.on_return for hook in hooks for point in hook.points)

            assert is_used("closed", "entry") and is_used("outer", "entry")
            assert not is_used("leaf", "entry") and not is_used("closed", "1")

    @pytest.mark.kernel
    def test_random_epilogues_give_what_their_callers_get(build, spawn):
        chance, names = random.Random(17), [f"f{n}" for n in range(150)]
        calls = "".join(f'printf("got {name} %ld\\n", {name}(n));' for name in names)
        functions = "\n".join(random_function(chance, name) for name in names)
        program = build(f"""{FUNCTION} {functions}
            #include <dlfcn.h>
            int main(int count, char **words) {{
                if (count > 1) dlopen(words[1], RTLD_NOW); /* which rules uretprobes out */
                puts("ready"); fflush(stdout); getchar();
                for (long n = -1; n < 4; n++) {{ {calls} }}
            }}""")
        target = ready(spawn, program)
        moved = [len(traps(target, name, "return", Needs.ARG1)) > 1 for name in names[:40]]
        assert sum(moved) > 10
        script = 'pid$target:a.out:f[0-9]*:return { printf("got %s %d\\n", probefunc, arg1); }'
        with Tracer("-n", script, "-p", target.pid) as tracer:
            got = target.communicate("\n")[0].splitlines()
            assert len(got) == 750
            assert re.findall(r"got .*", tracer.finish().out) == got

    @pytest.mark.kernel
    def test_moved_returns_cannot_be_told_from_unmoved_ones(spawn):
        script = """
            pid$target:libsqlite3:sqlite3[A-V_]*:return,
            pid$target:libc:*alloc:return, pid$target:libc:str*:return
            { @[probemod, probefunc, arg0, ustack(6)] = sum(arg1 * 3 + 1); }"""
        work = """
            create table t(a, b);
            insert into t select value, hex(value) from generate_series(1, 40);
            create index by_b on t(b); select count(*), max(upper(b)) from t where b like '%1%';"""
        target = spawn("sqlite3", ":memory:")
        print("select 1;", file=target.stdin, flush=True)
        target.stdout.readline()
        wait_until(
            lambda: ") S " in Path(f"/proc/{target.pid}/stat").read_text(), "sqlite3 to wait"
        )
        command = ("-xrawstacks", "-n", script, "-p", target.pid)
        with Tracer(*command) as moved, Tracer("-xnoslide", *command) as unmoved:
            assert target.communicate(work)[0] == "13|3331\n"
            one, other = (sorted(each.finish().out.split("\n\n")) for each in (moved, unmoved))
        assert len(set(re.findall(r"libsqlite3\S*`(\w+)", "".join(one)))) > 150
        assert one == other

    @pytest.mark.kernel
    def test_a_uretprobe_gives_the_same_stacks_and_skips_no_wanted_return(build, spawn):
        """Each run has a process to itself, since one's uretprobe would show in the other."""
        program, outputs = build(PROGRAMS / "timed.c", "-O2", "-no-pie"), []
        for flags in ((), ("-xnomulti",), ("-xnoslide",)):
            target = ready(spawn, program)
            with Tracer(*flags, "-n", TIMED, "-p", target.pid) as tracer:
                target.communicate("\n")
                outputs.append(tracer.finish().out)
        assert outputs[0] == outputs[1] == outputs[2]
        assert str(sum((4 * n + 1) * n for n in range(1, 100, 3))) in outputs[0]
        assert re.search(r"`closed\+0x\w+\s+\S*`outer\+0x\w+\s+\S*`main", outputs[0])

    @pytest.mark.kernel
    @pytest.mark.parametrize(
        ("more", "options", "is_skipped"),
        [
            ("", {}, True),
            ("", {"stats": True}, False),
            ("pid$target:a.out:leaf:entry { self->n = 1; }", {}, False),
            ("pid$target:a.out:leaf:return { self->n++; }", {}, False),
            ("pid$target:a.out:closed:return /arg1/ { }", {}, False),
        ],
    )
    def test_when_a_return_is_skipped(timed, spawn, monkeypatch, more, options, is_skipped):
        script = """
            pid$target:a.out:closed:entry /arg0/ { self->n = 1; }
            pid$target:a.out:closed:return /self->n/ { self->n = 0; }"""
        hooks = hooks_of(script + more, ready(spawn, timed).pid, monkeypatch, **options)
        has_session = any(hook.entry == UPROBE_SESSION for hook in hooks)
        assert has_session == (is_skipped and kernel_has(Feature.SESSIONS))

    @pytest.mark.kernel
    def test_uretprobes_on_demand(timed, spawn):
        script = 'pid$target:a.out:asks_kernel:return { printf("ret value %d\\n", arg1); }'
        assert "needs -w" in trace(timed, script, "-xuretprobes", status=1).err
        result = trace(timed, script, "-qw", "-xuretprobes", input="\n")
        assert records(result, "ret") == {"value": [1 + 5 * n for n in range(100)]}
        assert "asks_kernel" in result.err and "can kill the process" in result.err
        process = ready(spawn, timed)
        assert not any(traps(process, "asks_kernel", "return").values())
        assert all(
            traps(process, "asks_kernel", "return", uretprobes=True, destructive=True).values()
        )

    @pytest.mark.kernel
    def test_uretprobes_are_refused_for_go(tmp_path):
        program = tmp_path / "grows"
        run("go", "build", "-o", program, PROGRAMS / "grows.go")
        result = dtl(
            "-wxuretprobes", "-n", "pid$target:a.out:main.main:return", "-c", program, status=1
        )
        assert "refused" in result.err and "Go" in result.err

    @pytest.mark.kernel
    def test_a_usdt_probe_on_a_long_nop_shows_the_same(build, spawn):
        program, outputs = build(PROGRAMS / "timed.c", "-O2", "-no-pie"), []
        script = (
            "demo$target:::wide { @[ustack(), uregs[R_PC]] = sum(arg0 + 3 * arg1 + 5 * arg2); }"
        )
        untraced = ready(spawn, program).communicate("\n\n")[0]
        for flags in ((), ("-xnoslide",)):
            target = ready(spawn, program)
            with Tracer(*flags, "-n", script, "-p", target.pid) as tracer:
                print(file=target.stdin, flush=True)
                first = target.stdout.readline()
                is_called = "[uprobes-trampoline]" in Path(f"/proc/{target.pid}/maps").read_text()
                outputs.append(tracer.interrupt().out)
            assert is_called == (not flags and kernel_has(Feature.LONG_NOPS))
            assert first + target.communicate("\n")[0] == untraced
        assert outputs[0] == outputs[1]
        assert re.search(r"`marked\S*\s+\S*`main", outputs[0])
