"""-Z and -x follow, through the command line."""

import signal

import pytest

from dtl.process import procfs
from dtl.session import Session
from tests.support.running import Tracer, dtl, wait_until

pytestmark = pytest.mark.kernel

PLUGIN = 'pid$target:libplugin::entry /probefunc == "construct" || probefunc == "plugin_work"/'
LOADS = f'{PLUGIN} {{ @[probefunc] = count(); }} END {{ printa("\\n%s %@d\\n", @); }}'
WORK = (
    "pid$target:host:host_work:entry { @[pid, progenyof($target)] = count(); }"
    ' END { printa("\\n%d %d %@d\\n", @); }'
)
WORKER = 'pid$target:host:host_work:entry { printf("worker %d.\\n", pid); }'


def test_a_later_library_fires_from_its_constructor_on(host, plugin):
    with Tracer("-Z", "-n", LOADS, "-p", host.pid) as tracer:
        for command in ("load", "thread-load", "block-all", "load"):
            host.ask(f"{command} {plugin}" if "load" in command else command)
        assert {"construct 3", "plugin_work 3"} <= set(tracer.interrupt().lines)
    assert host.ask("work") == "0 0 1"


def test_a_launched_program_loads_a_library(host_program, plugin):
    result = dtl("-qZ", "-n", LOADS, "-c", host_program, input=f"load {plugin}\n")
    assert result.lines[-2:] == ["construct 1", "plugin_work 1"]


def test_children_and_new_programs_fire_from_their_first_call(host):
    with Tracer("-x", "follow", "-n", WORK, "-p", host.pid) as tracer:
        first = host.ask("fork")
        host.ask("exec")
        host.ask("work")
        second = host.ask("fork")
        host.process.stdin.close()
        lines = tracer.finish().lines
    assert lines[-3:] == [f"{pid} 1 1" for pid in sorted(map(int, (host.pid, first, second)))]


def test_the_rows_of_a_descendant_go_with_it(host):
    script = "pid$target:host:host_work: { @[probeprov] = count(); }"
    with Session(script, pid=host.pid, options={"follow": True}) as session:
        maps = session._running().tracing.maps

        def rows():
            session.poll(0)
            names = ("uprobe_steps", "probe_names", "name_texts")
            return [dict(maps[name].items()) for name in names]

        before = rows()
        children = {f"pid{host.ask('fork')}" for _ in range(3)}
        assert all(before)
        assert rows() == before
        assert {row.keys[0] for row in session.aggregations()["@"].rows} == children


@pytest.mark.parametrize("flags", [[], ["-x", "nomulti"]])
def test_losing_the_main_thread_is_reported_and_probes_outlast_an_exec(host, flags):
    with Tracer(*flags, "-n", WORK, "-p", host.pid) as tracer:
        host.ask("work")
        host.ask("exec")
        host.ask("work")
        assert "main" not in tracer.err
        host.ask("thread-exec")
        tracer.wait_for(f"a thread of pid {host.pid} other than the main one called exec")
        host.ask("work")
        host.tell("leave-main")
        tracer.wait_for(f"the main thread of pid {host.pid} has exited")
        assert f"{host.pid} 1 3" in tracer.interrupt().lines


def test_workers_that_exist_already_are_targets(host):
    workers = {int(host.ask("worker")) for _ in range(2)}
    with Tracer("-x", "follow", "-n", WORKER, "-p", host.pid) as tracer:
        for pid in workers:
            tracer.wait_for(f"worker {pid}.")


def test_following_is_not_held_to_the_soft_limit_on_descriptors(host):
    limit = ["prlimit", "--nofile=64:"]
    with Tracer("-x", "follow", "-n", WORKER, "-p", host.pid, prefix=limit) as tracer:
        for _ in range(16):
            tracer.wait_for(f"worker {host.ask('worker')}.")


def test_a_shells_programs_are_followed(host_program):
    command = f"sh -c 'echo work | {host_program}; echo work | {host_program}'"
    result = dtl("-qZ", "-x", "follow", "-n", WORK, "-c", command)
    assert [line.split()[1:] for line in result.lines[-2:]] == [["1", "1"]] * 2


def test_a_held_target_survives_a_killed_dtl(host, plugin):
    with Tracer("-Z", "-n", LOADS, "-p", host.pid) as tracer:
        host.tell(f"load {plugin}")
        tracer.process.send_signal(signal.SIGKILL)
    assert (host.read(), host.read()) == ("constructor", "0 0 0")
    wait_until(lambda: procfs.status(host.pid)["TracerPid"] == "0")


def test_beside_another_tracer_dtl_warns_and_carries_on(host, spawn):
    spawn("strace", "-qq", "-o", "/dev/null", "-p", host.pid)
    wait_until(lambda: procfs.status(host.pid)["TracerPid"] != "0")
    with Tracer("-x", "follow", "-n", WORK, "-p", host.pid) as tracer:
        assert "another tracer has it (strace" in tracer.err
        host.ask("work")
        assert f"{host.pid} 1 1" in tracer.interrupt().lines
