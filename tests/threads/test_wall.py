"""The wall probes fire for every thread, with that thread's own values."""

import os
import re
import subprocess
import time
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from dtl import Session
from tests.support.running import OWN_PID_NAMESPACE, Tracer, dtl, wait_until
from tests.threads.support import functions, settle, statuses, switches, tell

pytestmark = pytest.mark.kernel

EXAMPLES = Path(__file__).parents[2] / "examples"
ROUNDS = 150

SCRIPT = f"""
wall-start {{ self->rounds = 1; @starts[tid] = count(); }}
wall-97 /tid == pid/ {{ rounds++; }}
wall-97 /rounds <= {ROUNDS}/
{{
    self->rounds++;
    @on_cpu = sum(curlwpsinfo->pr_state == SONPROC);
    @stacks[curlwpsinfo->pr_name, jstack()] = count();
    @kernel[curlwpsinfo->pr_name, arg0 != 0, stack()] = count();
}}
wall-97 /rounds > {ROUNDS}/ {{ exit(0); }}
wall-end /self->rounds/
{{
    printf("%d %d %s %c %d %d %s %s %A %d\\n",
        pid, tid, curlwpsinfo->pr_name, curlwpsinfo->pr_sname,
        self->rounds - 1, uid, copyinstr((uintptr_t)&a.out`motto), execargs, arg1, locals->lock);
}}
END {{ printf("end\\n"); }}
"""


@pytest.fixture(scope="module")
def run(crowd):
    # The churner comes first, so that its threads exit under the iterator with others yet to come.
    with crowd("churner", "readers=3", "sleepers", "gate", "spinner", "talkers") as process:
        before, threads = switches(process.pid), statuses(process.pid)
        # A brief thread begins with the name of the churner, which is the older of the two.
        brief = [tid for tid, each in threads.items() if each["Name"] in ("churner", "brief")][1:]
        with Session(SCRIPT, pid=process.pid, options={"quiet": True}) as session:
            events = list(session)
            tables = session.aggregations()
        yield SimpleNamespace(
            process=process,
            threads={tid: each["Name"] for tid, each in threads.items() if tid not in brief},
            moved=switches(process.pid) != before,
            lines=[each.text.strip() for each in events if getattr(each, "text", "")],
            tables=tables,
        )


def by_name(table):
    found = defaultdict(Counter)
    for (name, *keys, stack), count in table.rows:
        found[name][(*keys, *functions(stack))] += count
    return found


def ends_of(run):
    rows = (line.split(" ", 7) for line in run.lines[:-1])
    return {int(row[1]): row for row in rows if int(row[1]) in run.threads}


def test_each_round_has_each_thread_once(run):
    assert {tid: int(row[4]) for tid, row in ends_of(run).items()} == dict.fromkeys(
        run.threads, ROUNDS
    )
    starts = {keys[0]: count for keys, count in run.tables["@starts"].rows}
    assert starts.keys() >= run.threads.keys()
    assert set(starts.values()) == {1}


def test_no_sleeping_thread_is_woken(run):
    assert not run.moved


def test_values_are_the_threads_own(run, crowd_program):
    symbols = subprocess.check_output(["nm", crowd_program], text=True)
    gate = int(re.search(r"(\w+) \w gate\n", symbols)[1], 16)
    arguments = " ".join(run.process.args)
    assert run.lines[-1] == "end"
    for tid, (pid, _, name, state, _, uid, still, rest) in ends_of(run).items():
        assert (int(pid), name, int(uid)) == (run.process.pid, run.threads[tid], os.getuid())
        assert f"{still} {rest}".startswith(f"still here {arguments} ")
        place, lock = rest.split()[-2:]
        assert int(lock) == (gate if name == "queuer" else 0)
        if name == "poller":
            assert (state, place.partition("+")[0]) == ("S", "libc.so.6`poll")
        if name == "spinner":
            assert (state, place.partition("+")[0]) == ("R", "crowd`spin")


def test_a_sleeping_thread_has_its_stack_in_every_round(run):
    stacks = by_name(run.tables["@stacks"])
    ((reader, count),) = stacks["reader"].items()
    assert count == 3 * ROUNDS
    assert reader[-7:-2] == ("descend",) * 4 + ("reader",)
    ((_, *poller),) = by_name(run.tables["@kernel"])["poller"]
    assert "do_sys_poll" in poller


def test_a_running_thread_has_its_true_stack(run):
    assert run.tables["@on_cpu"].rows[0].value or len(os.sched_getaffinity(0)) == 1
    assert {
        stack[:2]: count for stack, count in by_name(run.tables["@stacks"])["spinner"].items()
    } == {("spin", "spinner"): ROUNDS}
    for in_kernel, *frames in by_name(run.tables["@kernel"])["spinner"]:
        assert bool(in_kernel) == bool(frames)
        assert not any("bpf" in frame for frame in frames)


def test_a_thread_that_keeps_waking_never_has_a_mixed_stack(run):
    stacks = by_name(run.tables["@stacks"])["talker"]
    own = ("hear", "hear_deeply", "talker")
    whole = {stack: count for stack, count in stacks.items() if stack != (None,)}
    assert sum(whole.values()) > 0.9 * 2 * ROUNDS
    for stack in whole:
        assert stack[-3] == "talker"
        assert tuple(each for each in stack if each in own) in (
            ("talker",),
            ("hear", "talker"),
            ("hear_deeply", "talker"),
            ("hear", "hear_deeply", "talker"),
        )


def test_every_target_is_visited_in_a_pid_namespace(crowd_program):
    command = "-c", "sleep 1000"
    script = 'wall-start { printf("%d %d %s\\n", pid, tid, execname); } tick-10ms { exit(0); }'
    lines = dtl("-qn", script, *command, *command, prefix=OWN_PID_NAMESPACE).lines
    rows = [line.split() for line in lines]
    assert [(pid == tid, int(pid) < 100, name) for pid, tid, name in rows] == [
        (True, True, "sleep")
    ] * 2
    assert rows[0] != rows[1]


def test_wall_start_fires_once_for_each_clause_of_an_editable_session(crowd):
    with crowd("readers=2") as process, Session(pid=process.pid, editable=True) as session:
        session.apply(
            session.prepare("wall-start { @first = count(); } wall-199 { @n = count(); }")
        )
        session.apply(session.prepare("wall-start { @second = count(); }"))
        so_far = sum(row.value for row in session.aggregations()["@n"].rows)
        wait_until(lambda: sum(row.value for row in session.aggregations()["@n"].rows) > so_far)
        tables = session.aggregations()
    assert [tables[name].rows[0].value for name in ("@first", "@second")] == [3, 3]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("wall-97 { trace(vtimestamp); }", "vtimestamp is known only of the running thread"),
        ("wall-start { raise(0); }", "can signal only the running thread"),
        ("wall-end { stop(); }", "can signal only the running thread"),
        ("wall-97 { trace(args[2]); }", "has no args[2]"),
        ("wall-1us { }", "200us or more"),
        ("wall-stat { }", "did you mean wall-start"),
    ],
)
def test_what_cannot_be_right_is_a_compile_error(script, message):
    assert message in dtl("-ewn", script, "-c", "true", status=1).err


def test_a_wall_probe_needs_a_target():
    assert "-p" in dtl("-n", "wall-97 { }", status=1).err


def test_a_description_of_all_profile_probes_has_no_wall_probe():
    assert "wall" not in dtl("-ln", "profile:::").out
    assert "wall-97" in dtl("-l", "-P", "wall").out


@pytest.mark.parametrize(
    ("probe", "instead"), [("BEGIN", "wall-start"), ("END", "wall-end"), ("tick-5s", "wall-5s")]
)
def test_a_stack_in_dtls_own_thread_gets_a_hint(probe, instead):
    hint = dtl("-en", f"{probe} {{ ustack(); }}").err
    assert "dtl's own" in hint
    assert instead in hint
    assert not dtl("-en", f"{probe} {{ trace(pid); }}").err


@pytest.mark.parametrize("example", ["offcpu.d", "lockwait.d"])
def test_waits_that_began_before_the_trace_or_outlast_it_are_counted(crowd, example):
    ready = 'tick-100ms /!said++/ { printf("ready\\n"); }'
    with crowd("deadlock", "gate", "rwlocks") as process:
        launched = time.monotonic_ns()
        with Tracer(
            "-s", EXAMPLES / example, "-n", ready, "-p", process.pid, ready="ready"
        ) as tracer:
            live = time.monotonic_ns()
            tell(process)
            assert process.stdout.readline() == "through\n"
            through = time.monotonic_ns()
            settle(process.pid)
            time.sleep(0.2)
            stopping = time.monotonic_ns()
            out = tracer.interrupt().out
        ended = time.monotonic_ns()

    def waited(function, inside=""):
        blocks = [each for each in re.split(r"\n\s*\n", out) if f"`{function}+" in each]
        totals = (re.search(r"(?m)^ *(\d+)( ns in|$)", each) for each in blocks if inside in each)
        return sum(int(each[1]) for each in totals)

    for function in ("forward", "backward", "bystander", "looker"):
        assert stopping - live <= waited(function) <= ended - launched
    assert 0 < waited("queuer", "pthread_mutex_lock") <= through - launched
    assert waited("queuer", "pthread_mutex_lock") <= waited("forward") - (stopping - through)
