"""Names and lists of processes, `targeted`, --duration and --ready-fd."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtl as api
from dtl.base.errors import UsageError
from dtl.config.options import parse_duration
from dtl.process.names import named, split_processes
from tests.support.running import DTL, Tracer, dtl

kernel = pytest.mark.kernel

COUNT = "syscall::getppid:entry /targeted/ { @[pid] = count(); }"


def counts(result):
    return dict(map(int, line.split()) for line in result.lines)


@kernel
def test_a_name_and_a_list_choose_exactly_their_processes(program, start, worker):
    first, second, listed, other = start(program), start(program), worker(), worker()
    with Tracer("-n", COUNT, "-p", f"{program.name},{listed.pid}") as tracer:
        for calls, each in enumerate((first, second, listed, other), 1):
            each.ask(calls)
        result = tracer.interrupt()
    assert counts(result) == {first.pid: 1, second.pid: 2, listed.pid: 3}
    assert f"'{program.name}' is pids {first.pid}, {second.pid}\n" in result.err


def test_a_long_name_is_told_from_one_that_starts_alike(program, private_copy, start):
    stem = f"{program.name}-a-long"
    one, other = (private_copy(program, f"{stem}-{end}") for end in ("one", "other"))
    wanted, _ = start(one), start(other)
    assert named(one.name) == named(str(one)) == [wanted.pid]


def test_a_program_is_found_by_its_link_and_by_its_file(program, start):
    link = program.with_name(f"l{program.name}")
    link.symlink_to(program)
    running = start(link)
    assert named(link.name) == named(program.name) == [running.pid]


def test_dtl_never_finds_itself(program):
    link = program.with_name(f"d{program.name}")
    link.symlink_to(DTL)
    prefix = ["sh", "-c", f'shift; exec {link} "$@"', "sh"]
    result = dtl("-en", COUNT, "-p", link.name, prefix=prefix, status=1)
    assert re.fullmatch(f"dtl: no process is named '{link.name}'; .*\n", result.err)


@kernel
def test_a_followed_child_is_targeted_from_its_first_instant(worker):
    parent = worker()
    script = "syscall::clone:return /targeted && !arg0/ { @[pid] = count(); }"
    script += " syscall::pause:entry /targeted && pid != $target/ { exit(0); }"
    with Tracer("-n", script, "-x", "follow", "-p", parent.pid) as tracer:
        assert "several" not in tracer.err
        child = parent.ask("fork")
        result = tracer.finish()
    assert result.lines[-1].split() == [str(child), "1"]
    assert result.err.count("$target is only one of several targets") == 1


def test_targeted_needs_a_target_unless_the_name_is_the_scripts_own():
    assert "true of no process" in dtl("-en", COUNT, status=1).err
    dtl("-en", "BEGIN /!targeted/ { targeted = 1; }")


@kernel
def test_the_descriptor_tells_when_probes_are_live_and_the_duration_ends_the_trace(worker):
    target, (reading, writing) = worker(), os.pipe()
    flags = ["-q", "--ready-fd", writing, "--duration", "2s", "-p", target.pid, "-c", "sleep 600"]
    with Tracer("-n", COUNT, *flags, ready="", pass_fds=[writing]) as tracer, open(reading) as pipe:
        os.close(writing)
        assert pipe.read() == "ready\n"
        target.ask(5)
        result = tracer.finish()
    assert (counts(result), result.err) == ({target.pid: 5}, "")


@kernel
def test_a_session_takes_a_name_and_a_duration(program, start):
    target = start(program)
    with api.Session(COUNT, pid=program.name, duration=0.05) as session:
        assert session.targets == [target.pid]
        assert session.wait() is None


@pytest.mark.parametrize("flags", [["--ready-fd", "77"], ["--ready-fd", "x"], ["--duration", "0s"]])
def test_a_wrong_value_is_refused(flags):
    assert f"{flags[0]} takes" in dtl("-n", "BEGIN { exit(0); }", *flags, status=2).err


@given(st.integers(1, 10**6), st.sampled_from([("ms", 1e-3), ("", 1), ("s", 1), ("m", 60)]))
def test_a_duration_has_units(number, unit):
    assert parse_duration(f"{number}{unit[0]}") == pytest.approx(number * unit[1])


@given(
    st.lists(
        st.integers(0, 1 << 22) | st.from_regex(r"[a-z][a-z0-9.-]*", fullmatch=True), min_size=1
    )
)
def test_a_list_gives_back_its_members(members):
    assert split_processes(",".join(map(str, members))) == members


@given(st.text())
def test_any_text_is_a_list_or_a_clear_error(text):
    try:
        assert "" not in split_processes(text)
    except UsageError as error:
        assert "by pid or name" in str(error)
