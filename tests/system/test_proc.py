import errno
import os
import re
from signal import SIGCHLD, SIGTERM, SIGUSR1

import pytest

from dtl.binary.btf import tracepoint_arguments

pytestmark = pytest.mark.kernel

SCRIPT = r"""
proc:::create /progenyof($target)/
{
    printf("%d create %d %d %s\n", pid, args[0]->pr_pid, args[0]->pr_ppid, args[0]->pr_psargs);
}
proc:::exec { printf("%d exec %s %s\n", pid, execname, args[0]); }
proc:::exec-failure { printf("%d exec-failure %d\n", pid, args[0]); }
proc:::exec-success
{
    printf("%d exec-success %s [%s] %d\n", pid, execname, curpsinfo->pr_psargs, curpsinfo->pr_argc);
}
proc:::exit { printf("%d exit %d\n", pid, args[0]); }
proc:::lwp-create /progenyof($target)/
{
    printf("%d lwp-create %d\n", pid, args[0]->pr_lwpid != args[1]->pr_pid);
}
proc:::lwp-exit /pid != 1/ { printf("%d lwp-exit\n", pid); }
proc:::signal-send /pid != 1/
{
    printf("%d signal-send %d %s %d\n", pid, args[1]->pr_pid, args[1]->pr_fname, args[2]);
}
proc:::signal-handle /pid != 1/
{
    printf("%d signal-handle %d %d %d\n", pid, args[0], args[1]->si_pid, args[2] != NULL);
}
proc:::signal-handle /args[0] == SIGUSR1/
{
    printf("info %d %d %d %d %d %d %s\n", curpsinfo->pr_pid, curpsinfo->pr_ppid, curpsinfo->pr_pgid,
        curpsinfo->pr_uid, curpsinfo->pr_nlwp, curpsinfo->pr_dmodel, curpsinfo->pr_fname);
    printf("thread %d %d %d %s %c %d %d\n", curlwpsinfo->pr_lwpid, curlwpsinfo->pr_nice,
        curlwpsinfo->pr_pri, curlwpsinfo->pr_clname, curlwpsinfo->pr_sname,
        curlwpsinfo->pr_state == SONPROC, curcpu->cpu_id == cpu);
    printf("age %d\n", walltimestamp / 1000000000 - curpsinfo->pr_start.tv_sec);
    printf("cwd %s %s\n", cwd, root);
}
"""


class Story:
    def __init__(self, result):
        self.lines = result.lines
        pids = re.search(r"pids (.*)", result.err)[1].split()
        self.dtl, self.main, self.execed, self.threaded, self.killed = pids

    def of(self, pid, *probes):
        events = [line.split(" ", 1)[1] for line in self.lines if line.startswith(f"{pid} ")]
        return [event for event in events if not probes or event.split()[0] in probes]


@pytest.fixture(scope="module")
def story(trace, program):
    result = trace(SCRIPT, f"setsid {program('family')} a", cwd="/proc/sys")
    assert "error" not in result.err
    return Story(result)


def test_processes_and_threads_are_told_apart(story, program):
    children = (story.execed, story.threaded, story.killed)
    assert story.of(story.main, "create") == [
        f"create {child} {story.main} {program('family')} a" for child in children
    ]
    assert story.of(story.main, "lwp-create") == ["lwp-create 1"] + ["lwp-create 0"] * 3


def test_exec_has_its_path_even_on_an_untouched_page(story):
    assert story.of(story.execed, "exec", "exec-failure", "exec-success") == [
        "exec family /no/such/program",
        f"exec-failure {errno.ENOENT}",
        f"exec {'family' if tracepoint_arguments('sched_prepare_exec') else 'echo'} /bin/echo",
        "exec-success echo [echo -n ] 3",
    ]


def test_a_process_exits_once_and_each_thread_once(story):
    events = story.of(story.threaded, "exit", "lwp-exit", "signal-handle")
    assert sorted(events) == [f"exit {os.CLD_EXITED}"] + ["lwp-exit"] * 5


def test_signals(story):
    assert story.of(story.main, "signal-send", "signal-handle")[:3] == [
        f"signal-send {story.main} family {SIGUSR1}",
        f"signal-handle {SIGUSR1} {story.main} 1",
        f"signal-send {story.killed} family {SIGTERM}",
    ]
    handled, *rest = story.of(story.killed)
    # The sender is known only if the kernel could not make the signal kill at once.
    assert handled in (f"signal-handle {SIGTERM} {sender} 0" for sender in (0, story.main))
    assert rest == [
        "lwp-exit",
        f"exit {os.CLD_KILLED}",
        f"signal-send {story.main} family {SIGCHLD}",
    ]


def test_what_is_known_of_the_running_process(story):
    assert f"info {story.main} {story.dtl} {story.main} {os.getuid()} 1 2 family" in story.lines
    assert f"thread {story.main} 19 139 TS R 1 1" in story.lines
    assert "cwd /proc/sys /" in story.lines
    (age,) = [int(line[4:]) for line in story.lines if line.startswith("age ")]
    assert 0 <= age < 120
