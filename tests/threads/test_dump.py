"""`dtl stacks` on native threads, against gdb and /proc."""

import gzip
import json
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import dtl as api
from dtl.output.select import FORMATS
from dtl.providers.syscall import system_calls
from tests.support.running import OWN_PID_NAMESPACE, dtl, only_child, wait_until
from tests.support.tools import run
from tests.threads.support import PROGRAMS, functions, settle, started, statuses, switches, tell

pytestmark = pytest.mark.kernel

SCENES = ("readers=3", "depth=600", "sleepers", "deadlock", "gate", "kinds", "impatient")
SCENES += ("relocker", "deserter", "rwlocks", "joiner")


def take(pid, **options):
    return api.stacks(pid, options=options, warn=pytest.fail)


@pytest.fixture(scope="module")
def asleep(crowd):
    with crowd(*SCENES) as process:
        before = switches(process.pid)
        dump = take(process.pid)
        yield SimpleNamespace(pid=process.pid, dump=dump, moved=switches(process.pid) != before)


def named(dump, name):
    return [thread for thread in dump.threads if thread.name == name]


def test_no_thread_is_woken(asleep):
    assert not asleep.moved


def test_names_states_and_calls_are_those_of_proc(asleep):
    calls = {call.number: name for name, call in system_calls(os.uname().machine).items()}
    theirs = {
        tid: (
            each["Name"],
            "sleeping",
            calls[int(Path(f"/proc/{tid}/syscall").read_text().split()[0])],
        )
        for tid, each in statuses(asleep.pid).items()
    }
    assert {
        each.tid: (each.name, each.state, each.syscall) for each in asleep.dump.threads
    } == theirs


def test_frames_equal_gdbs(crowd, crowd_program, tmp_path):
    with crowd(*SCENES) as process:
        dump = take(process.pid, rawstacks=True)
        maps = Path(f"/proc/{process.pid}/maps").read_text()
        environment = {**os.environ, "REPORT": str(tmp_path / "report"), "DEBUGINFOD_URLS": ""}
        script = PROGRAMS / "gdb_threads.py"
        run("gdb", "-q", "-nx", "-batch", "-p", process.pid, "-x", script, env=environment)
    libc = int(re.search(r"(?m)^(\w+)-.*/libc\.so\.6$", maps)[1], 16)
    biases = {"libc.so.6": libc, crowd_program.name: 0}
    ours = {
        str(thread.tid): [biases[frame.module] + frame.address for frame in thread.stack]
        for thread in dump.threads
    }
    assert ours == json.loads((tmp_path / "report").read_text())
    assert max(map(len, ours.values())) > 600


def test_a_waiter_names_the_holder_of_each_kind_of_lock(asleep):
    dump, main = asleep.dump, asleep.pid
    (forward,), (bystander,) = named(dump, "forward"), named(dump, "bystander")
    assert bystander.wait._replace(address=0) == (
        "mutex",
        0,
        forward.tid,
        forward.tid,
        "crowd`first",
        False,
    )
    *queuers, deserted = named(dump, "queuer")
    assert [(each.wait.kind, each.wait.holder) for each in queuers] == [("mutex", main)] * 5
    assert deserted.wait.holder is None
    assert deserted.wait.owner not in (0, *statuses(main))
    waits = [each.wait for each in named(dump, "looker") + named(dump, "changer")]
    assert [(each.kind, each.symbol, each.holder) for each in waits] == [
        ("rwlock", "crowd`table", main),
        ("rwlock", "crowd`table", main),
        ("rwlock", "crowd`shelf", None),
    ]
    assert named(dump, "impatient")[0].wait.timed
    assert not any(each.wait for each in named(dump, "awaiter") + named(dump, "reader"))


def test_only_cycles_without_a_time_limit_are_deadlocks(asleep):
    cycles = {frozenset(thread.name for thread in each) for each in asleep.dump.deadlocks}
    assert cycles == set(
        map(frozenset, (["forward", "backward"], ["relocker"], ["joiner", "joined"]))
    )


def test_text_groups_equal_stacks_and_ends_with_the_deadlocks(asleep):
    result = dtl("stacks", "-p", asleep.pid)
    readers = ", ".join(str(each.tid) for each in named(asleep.dump, "reader")[:3])
    (forward,), (backward,) = named(asleep.dump, "forward"), named(asleep.dump, "backward")
    assert result.err == ""
    assert result.lines[0] == f"process {asleep.pid} (crowd): {len(asleep.dump.threads)} threads"
    at = result.lines.index("3 threads have this stack")
    assert result.lines[at + 1] == f"threads {readers} (reader): sleeping in read"
    assert result.out.count("crowd`reader+") == 2
    assert (
        f"  thread {forward.tid} (forward) waits for mutex crowd`second"
        f" ({forward.wait.address:#x}), held by thread {backward.tid} (backward)\n"
    ) in result.out.partition("\ndeadlock of 2 threads:\n")[2]


def test_json_has_every_thread_once(asleep):
    objects = list(map(json.loads, dtl("stacks", "-p", asleep.pid, "--format", "json").lines))
    found = {
        thread["tid"]: (thread["name"], thread["syscall"], [x["function"] for x in group["stack"]])
        for group in objects
        if group["type"] == "threads"
        for thread in group["threads"]
    }
    assert found == {x.tid: (x.name, x.syscall, functions(x.stack)) for x in asleep.dump.threads}
    cycles = [[x["tid"] for x in each["threads"]] for each in objects if each["type"] == "deadlock"]
    assert cycles == [[thread.tid for thread in each] for each in asleep.dump.deadlocks]


@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"text", "json"}))
def test_the_other_formats_have_the_stacks_and_tell_of_the_deadlock(asleep, name, tmp_path):
    path = tmp_path / f"dump{FORMATS[name].extensions[0]}"
    assert "deadlock of 2 threads" in dtl("stacks", "-p", asleep.pid, "-o", path).err
    data = gzip.decompress(path.read_bytes()) if name == "pprof" else path.read_bytes()
    assert b"take_both" in data
    if name == "folded":
        assert sum(int(line.split()[-1]) for line in data.splitlines()) == len(asleep.dump.threads)


def test_threads_that_run_have_true_stacks_and_no_deadlock(crowd):
    with (
        crowd("churner", "spinner", "talkers", "sleepers") as process,
        api.Session(pid=process.pid, editable=True, warn=pytest.fail) as session,
    ):
        dumps = [session.threads() for _ in range(4)]
    for dump in dumps:
        (spinner,) = named(dump, "spinner")
        assert spinner.state in ("running", "runnable")
        assert (spinner.syscall, *functions(spinner.stack)[:2]) == (None, "spin", "spinner")
        assert len(named(dump, "talker")) == 2
        for talker in named(dump, "talker"):
            assert "talker" in functions(talker.stack) or "kept running" in str(talker.stack[0])
        assert named(dump, "awaiter")
        assert not dump.deadlocks


def test_a_stopped_process_whose_main_thread_has_exited(crowd):
    with crowd("readers=1") as process:
        tell(process, "x")
        wait_until(lambda: statuses(process.pid)[process.pid]["State"][0] == "Z")
        process.send_signal(signal.SIGSTOP)
        wait_until(
            lambda: {each["State"][0] for each in statuses(process.pid).values()} == set("TZ")
        )
        main, reader = take(process.pid).threads
    assert (main.state, main.syscall, main.stack) == ("zombie", None, ())
    assert reader.state == "stopped"
    assert "descend" in functions(reader.stack)


def test_holders_are_found_in_a_pid_namespace_among_several_targets(crowd_program, asleep):
    with started(*OWN_PID_NAMESPACE, crowd_program, "deadlock") as outer:
        settle(inner := only_child(outer))
        dump = take([inner, asleep.pid])
        tids = {each["Name"]: tid for tid, each in statuses(inner).items()}
    assert [each.pid for each in dump.processes] == [inner, asleep.pid]
    (cycle,) = (each for each in dump.deadlocks if each[0].pid == inner)
    assert {each.name: each.wait.holder for each in cycle} == {
        "forward": tids["backward"],
        "backward": tids["forward"],
    }
    assert all(each.wait.owner < 10 for each in cycle)


def test_a_command_is_dumped_after_a_while_by_a_dtl_in_a_pid_namespace(build):
    source = """
        #include <sys/prctl.h>
        #include <unistd.h>
        __attribute__((constructor)) void rename(void) { prctl(PR_SET_NAME, "a\\033[2J\\nb"); }
        int main(void) { return pause(); }
    """
    command = build(source, "-w")
    result = dtl("stacks", "-c", command, "--duration", "1s", prefix=OWN_PID_NAMESPACE)
    assert re.fullmatch(r"thread \d\d? \(a\\x1b\[2J\\nb\): sleeping in p\w+", result.lines[1])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "dtl stacks -p PID"),
        (("123",), 2, "dtl stacks -p 123"),
        (("-p", "99999999"), 1, "99999999"),
        (("-c", "true", "--duration", "60s"), 1, "no target is running"),
    ],
)
def test_a_missing_target_gets_one_line(arguments, status, message):
    (line,) = dtl("stacks", *arguments, status=status).err.splitlines()
    assert message in line
