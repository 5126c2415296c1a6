import os
import select

import pytest

from dtl.base.errors import DtlError
from dtl.process import procfs
from tests.support.running import wait_until


def test_a_target_is_left_alone_and_its_exit_is_noticed(processes, host):
    target = processes.attach(host.pid)
    assert processes.attach(host.pid) is target
    assert procfs.status(host.pid)["TracerPid"] == "0"
    assert (processes.pids(), processes.collect()) == ([host.pid], [])
    host.process.stdin.close()
    assert select.select([processes], [], [], 60)[0]
    assert (processes.pids(), processes.collect()) == ([], [target])
    assert host.process.wait() == 0
    with pytest.raises(DtlError, match="exited before it could be traced"):
        target.check()


def test_closing_spares_an_attached_process(processes, host):
    processes.attach(host.pid)
    processes.close()
    assert host.ask("work") == "0 0 0"


@pytest.mark.parametrize("pid", [0, -1, 1 << 22, 1 << 40])
def test_no_such_process(processes, pid):
    with pytest.raises(DtlError, match="no such process"):
        processes.attach(pid)


def test_a_thread_id_names_its_process(processes, host):
    host.ask("thread")
    (tid,) = procfs.threads(host.pid) - {host.pid}
    with pytest.raises(DtlError, match=f"thread of process {host.pid}; use -p {host.pid}"):
        processes.attach(tid)


def test_a_zombie(processes, host):
    host.process.stdin.close()
    os.waitid(os.P_PID, host.pid, os.WEXITED | os.WNOWAIT)
    with pytest.raises(DtlError, match="it is a zombie"):
        processes.attach(host.pid)


def test_an_exited_main_thread(processes, host):
    host.tell("leave-main")
    wait_until(lambda: procfs.stat(host.pid)[0] == b"Z")
    with pytest.raises(DtlError, match="main thread has exited"):
        processes.attach(host.pid)
