import select
import signal
import sys
from contextlib import contextmanager

import pytest

from dtl.process import hooks, procfs
from dtl.process.control import Processes
from dtl.process.family import Change
from tests.support.bpf import Bench
from tests.support.running import wait_until

HOLDER = """
import signal, sys
from dtl.process.control import Processes
from tests.support.bpf import Bench

def hang(pid, change):
    print("holding", flush=True)
    signal.pause()

processes = Processes(print)
processes.attach(int(sys.argv[1]))
hook = processes.hold(hang, follow=True)
with Bench("", hook.library) as bench:
    bench.attach(bench.load(hook.entry, hook.kind), *hook.points)
    print("ready", flush=True)
    signal.pause()
"""

SIGNAL_HABITS = [
    [],
    ["handle-all"],
    ["block-all"],
    ["thread", "block-all"],
    ["thread", "handle-all"],
]


@contextmanager
def attached(hook):
    with Bench("", hook.library) as bench:
        for name, rows in hook.rows.items():
            bench.maps[name].update_many(rows)
        bench.attach(bench.load(hook.entry, hook.kind), *hook.points)
        yield bench


def is_stopped(tid):
    return procfs.status(tid)["State"][0] in "tT"


@pytest.fixture
def changes():
    return []


@pytest.fixture
def hold(processes, changes):
    return lambda follow: processes.hold(lambda *change: changes.append(change), follow=follow)


@pytest.mark.kernel
@pytest.mark.parametrize("habits", SIGNAL_HABITS)
def test_a_library_is_announced_before_its_constructor(processes, host, plugin, habits):
    seen = []

    def look(pid, change):
        printed = bool(select.select([host.process.stdout], [], [], 0)[0])
        seen.append((pid, change, b"libplugin" in procfs.read(pid, "maps"), printed))

    for habit in habits:
        host.ask(habit)
    untraced = host.ask(f"load {plugin}")
    processes.attach(host.pid)
    with attached(processes.hold(look, follow=False)):
        assert host.ask(f"load {plugin}") == untraced
        assert host.ask(f"thread-load {plugin}") == untraced
    assert seen == [(host.pid, Change.LIBRARY, True, False)] * 2


@pytest.mark.kernel
@pytest.mark.parametrize("command", ["load", "fork", "exec"])
def test_killing_dtl_in_a_hold_frees_the_target(host, plugin, spawn, command):
    holder = spawn(sys.executable, "-c", HOLDER, host.pid)
    assert holder.stdout.readline() == "ready\n"
    host.tell(f"load {plugin}" if command == "load" else command)
    assert holder.stdout.readline() == "holding\n"
    holder.kill()
    if command == "load":
        assert host.read() == "constructor"
    assert host.read()
    assert host.ask("work") == "0 0 0"


def test_forks_and_execs_are_followed(processes, host, hold, changes):
    processes.attach(host.pid)
    hold(follow=True)
    child = int(host.ask("fork"))
    host.ask("thread")
    assert host.ask("exec") == "ready"
    assert host.ask("thread-exec") == "ready"
    assert changes == [
        (child, Change.FORK),
        (host.pid, Change.EXEC),
        (host.pid, Change.THREAD_EXEC),
    ]
    assert [target.pid for target in processes.collect()] == [child]


def test_children_are_left_alone_unless_followed(processes, host, hold, changes):
    processes.attach(host.pid)
    hold(follow=False)
    host.ask("fork")
    assert (changes, processes.collect()) == ([], [])


def test_existing_descendants_are_found(processes, spawn, hold):
    shell = spawn("sh", "-c", "echo $$; sh -c 'echo $$; sh -c \"echo \\$\\$; read a\"; :'; :")
    family = [int(shell.stdout.readline()) for _ in range(3)]
    processes.attach(shell.pid)
    hold(follow=True)
    assert processes.pids() == family
    shell.stdin.close()
    wait_until(lambda: not processes.pids())


def test_a_launched_program_is_followed_and_keeps_its_status(processes, hold, changes):
    target = processes.launch(["sh", "-c", "/bin/true; exit 5"])
    hold(follow=True)
    processes.release()
    wait_until(lambda: not processes.pids())
    assert [change for _, change in changes] == [Change.FORK, Change.EXEC]
    assert target.status == 5


def test_signals_and_job_control_work_as_untraced(processes, host, hold):
    host.ask("thread")
    host.ask("handle-all")
    processes.attach(host.pid)
    hold(follow=False)
    assert host.ask("raise 500") == "500 0 0"
    for let_go in (False, True):
        host.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: all(map(is_stopped, procfs.threads(host.pid))))
        if let_go:
            processes.close()
        host.tell("work")
        assert not select.select([host.process.stdout], [], [], 0.1)[0]
        host.process.send_signal(signal.SIGCONT)
        assert host.read()
    assert host.ask("work") == "502 0 0"
    assert procfs.status(host.pid)["TracerPid"] == "0"


def test_a_failing_callback_frees_the_target_and_is_reported(processes, host):
    processes.attach(host.pid)
    processes.hold(lambda pid, change: 1 / 0, follow=False)
    assert host.ask("exec") == "ready"
    with pytest.raises(ZeroDivisionError):
        processes.collect()


def test_another_tracer_means_a_warning_and_no_hold(
    processes, host, plugin, hold, changes, warnings
):
    other = Processes(print)
    other.attach(host.pid)
    other.hold(lambda pid, change: None, follow=False)
    try:
        processes.attach(host.pid)
        hold(follow=True)
        assert "another tracer has it" in warnings[0]
        host.ask(f"keep {plugin}")
        wait_until(lambda: (host.pid, Change.LIBRARY) in changes)
        host.ask("exec")
        wait_until(lambda: (host.pid, Change.EXEC) in changes)
        child = int(host.ask("worker"))
        wait_until(lambda: (child, Change.FORK) in changes)
        assert processes.pids() == [host.pid, child]
    finally:
        other.close()


@pytest.mark.kernel
def test_forks_of_a_target_are_counted(host, spawn):
    with attached(hooks.fork_hook([host.pid])) as bench:
        for command in ("fork", "thread", "fork"):
            host.ask(command)
        spawn("sh", "-c", "(:)").wait()
        assert int.from_bytes(bench.maps[hooks.FORKS].memory[:8], sys.byteorder) == 2
