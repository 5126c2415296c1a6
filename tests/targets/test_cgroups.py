"""--cgroup, --unit, --container and `cgroup`, on cgroups that the tests make."""

import secrets
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtl as api
from dtl.process import cgroups
from tests.support.containers import container, inside, path_of, remove, status, unique
from tests.support.running import Tracer, dtl, wait_until
from tests.support.tools import run

pytestmark = pytest.mark.kernel

SYSTEM_CALLS = "syscall::getppid:entry { @calls[cgroup, targeted] = count(); }"


def both(caller):
    """A probe that is placed in each process, and one that the whole machine has."""
    return f"pid$target:{caller.name}:work:entry {{ @work[cgroup] = count(); }} {SYSTEM_CALLS}"


def rows(result):
    return [line.split() for line in result.lines]


def finish(process):
    print(file=process.stdin, flush=True)
    assert process.wait() == 0


def test_a_thousand_short_processes_are_counted_and_their_twins_are_not(caller, cgroup, paused):
    (below := cgroup / "below").mkdir()
    launcher = paused(*inside(below), caller, "pause", "run", 1000, caller, 2)
    twin = paused(caller, "pause", 50, "pause", "run", 1000, caller, 2)
    with Tracer("-n", both(caller), "--cgroup", cgroup) as tracer:
        print(file=twin.stdin, flush=True)
        twin.stdout.readline()
        assert status(twin.pid)["TracerPid"] == "0"
        print(file=twin.stdin, flush=True)
        finish(launcher)
        assert twin.wait() == 0
        result = tracer.interrupt()
    assert rows(result) == [[path_of(below), "3000"], [path_of(below), "1", "3000"]]
    assert "missed" not in result.err


def test_a_newcomer_is_traced_from_its_first_call_until_it_leaves(caller, cgroup, paused):
    (ours := cgroup / "ours").mkdir()
    (other := cgroup / "other").mkdir()
    with Tracer("-n", both(caller), "--cgroup", path_of(ours)) as tracer:
        run(*inside(ours), caller, 9)
        run(caller, 7, "move", ours, 100)
        run(caller, "into", ours, caller, 999)
        leaver = paused(*inside(ours), caller, 9999, "move", other, 5, "pause", 5)
        wait_until(lambda: status(leaver.pid)["TracerPid"] == "0", "dtl to let go")
        finish(leaver)
        result = tracer.interrupt()
    assert rows(result) == [[path_of(ours), "11110"], [path_of(ours), "1", "11110"]]


def test_a_process_that_another_puts_there_is_probed_with_a_warning(caller, cgroup, paused):
    moved = paused(caller, "pause", 5)
    with Tracer("-n", both(caller), "--cgroup", cgroup) as tracer:
        (cgroup / "cgroup.procs").write_text(str(moved.pid))
        tracer.wait_for(f"pid {moved.pid} was running when it got its probes")
        finish(moved)
        assert rows(tracer.interrupt())[0] == [path_of(cgroup), "5"]


def test_kernel_probes_hold_nobody_and_the_trace_ends_with_the_cgroup(caller, cgroup, paused):
    (unit := cgroup / "system.slice" / f"{unique()}.service").mkdir(parents=True)
    member = paused(*inside(unit), caller, "pause", 4)
    script = SYSTEM_CALLS + " syscall::getppid:entry /pid == $target/ { @first = count(); }"
    with Tracer("-n", script, "--unit", unit.stem) as tracer:
        assert status(member.pid)["TracerPid"] == "0"
        finish(member)
        run(caller, 50)
        run(*inside(unit), caller, 2)
        remove(unit)
        result = tracer.finish()
    assert rows(result) == [[path_of(unit), "1", "7"], ["4"]]
    assert "$target is only one of several" in result.err
    assert result.err.endswith(f"dtl: the cgroup {path_of(unit)} has been removed\n")


def test_a_container_is_found_by_its_id(caller, cgroup, private_copy, tmp_path):
    private_copy(caller, f"image/app/{caller.name}")
    identity = secrets.token_hex(32)
    (scope := cgroup / f"docker-{identity}.scope").mkdir()
    (cgroup / f"libpod-conmon-{identity}.scope").mkdir()
    with Tracer("-n", both(caller), "--container", identity[:10]) as tracer:
        words = container(tmp_path / "image", tmp_path / "upper")
        run(*inside(scope), *words, f"/app/{caller.name}", 6)
        assert rows(tracer.interrupt())[0] == [path_of(scope), "7"]


def test_a_session_takes_a_cgroup_while_it_runs_and_again_after_detaching(caller, cgroup, paused):
    script = f"pid$target:{caller.name}:work:entry {{ @ = count(); }}"
    with api.Session(editable=True, cgroup=cgroup) as session:
        session.apply(session.prepare(script))
        # The shell stays between, since a wait for the process itself would take dtl's reports.
        command = ["sh", "-c", '"$@"; exit $?', "sh", *inside(cgroup), caller, 2]
        run(*command)
        session.detach()
        assert session.cgroups == []
        run(*command)
        session.attach_cgroup(cgroup)
        run(*command)
        assert session.cgroups == [path_of(cgroup)]
        assert session.aggregations()["@"].rows[0].value == 6


def test_each_failure_is_one_line(cgroup):
    stem, unit = secrets.token_hex(6), f"{unique()}.service"
    for folder in (
        f"docker/{stem}{'a' * 52}",
        f"crio-{stem}{'b' * 52}.scope",
        f"a/{unit}",
        f"b/{unit}",
    ):
        (cgroup / folder).mkdir(parents=True)
    without = ["unshare", "--mount", "sh", "-c", 'umount -a -l -t cgroup2; exec "$@"', "sh"]
    for flags, prefix, cause in (
        (["--cgroup", cgroup / "none"], [], "there is no cgroup"),
        (["--unit", unique()], [], "has a cgroup"),
        (["--unit", unit], [], "is ambiguous"),
        (["--container", stem + "c"], [], "no running container"),
        (["--container", stem], [], f"ambiguous: it could be {stem}a, {stem}b"),
        (["--cgroup", "/"], without, "no cgroup v2 hierarchy is mounted"),
    ):
        (line,) = dtl("-en", "BEGIN", *flags, prefix=prefix, status=1).err.splitlines()
        assert cause in line
    misspelt = dtl("-en", "syscall::raed:entry", "--cgroup", cgroup, status=1)
    assert "does not match any probes" in misspelt.err


def test_the_members_are_those_that_the_kernel_lists(caller, cgroup, paused):
    (below := cgroup / "a b").mkdir()
    (beside := cgroup / "a").mkdir()
    pids = [paused(*inside(each), caller, "pause").pid for each in (cgroup, below, beside)]
    (whole,), (part,) = cgroups.by_path(str(cgroup)), cgroups.by_path(path_of(beside))
    assert (whole.members(), part.members()) == (set(pids), {pids[2]})
    assert [part.holds(pid) for pid in pids] == [False, False, True]
    assert subprocess.run(["grep", "-q", part.path, f"/proc/{pids[2]}/cgroup"]).returncode == 0


@given(st.text())
def test_any_path_is_a_cgroup_or_a_clear_error(text):
    try:
        assert all(each.path.startswith("/") for each in cgroups.by_path(text))
    except api.DtlError as error:
        assert "cgroup" in str(error)
