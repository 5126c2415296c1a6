"""What must hold on every kernel and architecture. scripts/test-vm runs these under emulation,
where a run of dtl is slow, so each run serves several tests."""

import os
import platform
import re
from pathlib import Path

import pytest

from tests.support.running import Tracer, dtl
from tests.unwind.support import by_functions, is_whole

pytestmark = pytest.mark.kernel

TOUR = Path(__file__).with_name("programs") / "tour.c"
PROTECTED = {"x86_64": "-fcf-protection", "aarch64": "-mbranch-protection=standard"}
BUILDS = {
    "plain": ("-O2", "-fomit-frame-pointer"),
    "protected": ("-O2", PROTECTED[platform.machine()]),
}
TOUR_SCRIPT = r"""
    pid$target:a.out:ten:entry {
        printf("ten %d %d %d %d %d %d %d %d %d %d\n",
            arg0, arg1, arg2, arg3, arg4, arg5, arg6, arg7, arg8, arg9);
    }
    pid$target:a.out:exits:entry { self->inside = 1; }
    pid$target:a.out:exits: /probename != "return"/ { self->at = probename; }
    pid$target:a.out:ten:return, pid$target:a.out:exits:return, pid$target:a.out:jumper:return
    /!self->inside || probefunc == "exits"/ { printf("returned %s %d\n", probefunc, arg1); }
    pid$target:a.out:exits:return { printf("left %x %s\n", arg0, self->at); self->inside = 0; }
    tour$target:::turn { printf("turn %d %s\n", arg0, copyinstr(arg1)); }
    pid$target:a.out:leaf:, pid$target:a.out:nonleaf:, pid$target:a.out:in_handler:entry
    { @[ustack()] = count(); }
"""


def said(result, word):
    return [line.split()[1:] for line in result.lines if line.split()[0] == word]


def up_to_main(stack):
    """libc's own functions have names only where its debug file is installed."""
    assert stack[-1] == "_start", stack
    return stack[: stack.index("main") + 1]


@pytest.fixture(scope="module", params=BUILDS)
def tour(request, build):
    return dtl("-q", "-n", TOUR_SCRIPT, "-c", build(TOUR, *BUILDS[request.param]))


def test_arguments_come_from_registers_and_the_stack(tour):
    assert said(tour, "ten") == [f"1 -2 3 4 5 6 7 8 9 {1 << 40}".split()]
    assert said(tour, "turn") == [[str(n), "lap"] for n in range(7)]


def test_every_exit_gives_the_value_that_the_caller_got(tour):
    assert len(said(tour, "got")) == 9
    assert said(tour, "returned") == said(tour, "got")
    offsets, last_instructions = zip(*said(tour, "left"), strict=True)
    assert offsets == last_instructions
    assert len(set(offsets)) > 2


def test_callers_are_right_at_every_instruction_and_after_tail_calls(tour):
    assert len(tour.stacks) > 20
    found = {up_to_main(stack) for stack in by_functions(tour.stacks) if stack[0] != "in_handler"}
    assert found == {
        ("leaf", "jumper [tail call]", "main"),
        ("leaf", "jumper [tail call]", "exits", "main"),
        ("leaf", "exits [tail call]", "main"),
        ("leaf", "nonleaf", "exits", "main"),
        ("nonleaf", "exits", "main"),
    }


def test_a_walk_crosses_a_signal_frame_into_a_leaf(tour):
    (stack,) = (up_to_main(stack) for stack in by_functions(tour.stacks) if "handler" in stack)
    assert stack[:2] + stack[3:] == ("in_handler", "handler", "faults", "before_fault", "main")


def test_the_main_job_on_the_distributions_sqlite3(spawn):
    sqlite = spawn("sqlite3", ":memory:")

    def ask(query):
        print(query, file=sqlite.stdin, flush=True)
        return sqlite.stdout.readline().strip()

    assert ask("select 1;") == "1"
    script = """pid$target:libc:malloc:entry { @[ustack()] = count(); calls++; }
        END { printf("calls %d\\n\\n", calls); }"""
    with Tracer("-n", script, "-p", sqlite.pid) as tracer:
        assert ask("select count(distinct randomblob(2000)) from generate_series(1, 200);") == "200"
        sqlite.stdin.close()
        result = tracer.finish()

    calls = int(re.search(r"calls (\d+)", result.out)[1])
    assert sum(result.stacks.values()) == calls > 200
    for stack in result.stacks:
        assert re.fullmatch(r"libc\.so\.6`malloc(\+0x\w+)?", stack[0])
        assert stack[-2].startswith("libc.so.6`__libc_start_main+")
        assert stack[-1].startswith("sqlite3`")
    assert any("`sqlite3_step+" in frame for stack in result.stacks for frame in stack)


def test_aggregations_and_system_calls_count_every_thread(worker):
    target = worker(4)
    script = r"""
        pid$target:a.out:work:entry {
            @calls = count(); @sum = sum(arg0); @least = min(arg0 - 5); @most = max(arg0);
            @mean = avg(arg0 * 2); @spread = quantize(arg0); @named[execname, arg0 % 2] = count();
        }
        syscall::getppid:entry /pid == $target/ { @stacks[ustack()] = count(); }
        syscall::getppid:return /pid == $target/ { @parents[arg0, errno] = count(); }
        END {
            printa("totals %@d %@d %@d %@d %@d\n", @calls, @sum, @least, @most, @mean);
            printa("named %s %d %@d\n", @named); printa("parent %d %d %@d\n", @parents);
        }"""
    with Tracer("-n", script, "-p", target.pid) as tracer:
        assert target.ask(250) == 1000
        target.end()
        result = tracer.finish()

    assert re.search(rf"totals 1000 {4 * sum(range(250))} -5 249 249\n", result.out)
    assert said(result, "named") == [["worker", "0", "500"], ["worker", "1", "500"]]
    assert said(result, "parent") == [[str(os.getpid()), "0", "1000"]]
    assert re.search(rf" 128 \|@+ +{4 * (250 - 128)}\b", result.out)
    ((stack, count),) = by_functions(result.stacks).items()
    assert (stack[:3], count) == (("getppid", "work", "run"), 1000)
    assert is_whole(stack)


def test_samples_have_whole_stacks_in_user_code_and_in_the_kernel(worker):
    target = worker()
    script = """
        syscall::getppid:entry /pid == $target/ { counting = 1; }
        profile-97 /pid == $target && tid != pid && counting/
        { @[ustack()] = count(); samples[arg0 != 0]++; }
        tick-100ms /samples[0] > 10 && samples[1] > 10/ { exit(0); }"""
    with Tracer("-n", script, "-p", target.pid) as tracer:
        target.tell("spin")
        stacks = by_functions(tracer.finish().stacks)

    assert sum(stacks.values()) > 20
    assert all("run" in stack and is_whole(stack) for stack in stacks), stacks


def test_the_rest_of_the_language_and_providers_pass_the_verifier(build):
    script = r"""
        struct pair { int first; string second; };
        translator struct pair < int n > { first = n / -2; second = lltostr(n); };
        BEGIN {
            this->bytes = (char *)alloca(8); this->bytes[0] = 'd';
            names["key", 1] = strjoin(toupper(basename("/a/path")), substr("string", 2, 3));
            printf("text %s %c %d %s\n", names["key", 1], this->bytes[0],
                xlate <struct pair> (9).first, xlate <struct pair> (9).second);
            kept = speculation(); lost = speculation();
        }
        BEGIN { speculate(kept); printf("speculated kept\n"); }
        BEGIN { speculate(lost); printf("speculated lost\n"); }
        BEGIN { commit(kept); }
        BEGIN { discard(lost); trace(*(int *)8); }
        ERROR { printf("fault %d\n", arg5); }
        pid$target:tour:ten:entry { printf("followed %d %d\n", pid != $target, arg0); }
        proc:::exec-success /ppid == $target/ { printf("ran %s\n", curpsinfo->pr_fname); }
        sched:::off-cpu /pid == $target/ { self->slept = 1; }
        proc:::exit /pid == $target/ { printf("ended %d %d\n", self->slept, vtimestamp > 0); }"""
    command = f"sh -c '{build(TOUR, *BUILDS['plain'])} >/dev/null; true'"
    result = dtl("-qZ", "-x", "follow", "-n", script, "-c", command)

    assert result.lines == [
        "text PATHrin d -4 9",
        "speculated kept",
        "fault 8",
        "ran tour",
        "followed 1 1",
        "ended 1 1",
    ]


def test_the_deepest_calls_fit_the_oldest_kernel(build):
    """They are those of a walk in ERROR, in a long script, with hits counted."""
    probes = ", ".join(["pid$target:a.out:ten:entry"] * 130)
    script = f"{probes} /!once++/ {{ trace(*(int *)8); }} ERROR {{ @[ustack()] = count(); }}"
    result = dtl("-q", "-x", "stats", "-n", script, "-c", build(TOUR, *BUILDS["plain"]))

    assert [stack[-5:-3] for stack in by_functions(result.stacks)] == [("ten", "main")]


def test_sixty_magnitudes_are_few_paths_for_the_verifier():
    script = "BEGIN { @ = llquantize((timestamp & 1023) + (1ull << 40), 2, 1, 60, 2); exit(0); }"

    assert re.findall(r"(\d+) \|@+ 1", dtl("-qn", script).out) == [str(1 << 40)]
