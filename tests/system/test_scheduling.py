"""Run queues, switches and a thread's start, against the kernel's accounts of each thread."""

import ctypes
import os
import re
import subprocess
import time
from signal import SIGUSR1, SIGUSR2

import pytest

from dtl.binary.btf import tracepoint_arguments
from tests.support.running import OWN_NAMESPACES, Tracer, dtl
from tests.system.support import AS_BEFORE_6_16, figures, through

pytestmark = pytest.mark.kernel

THREADS = ("spinner1", "spinner2", "napper")
FLTACCESS, FLTBOUNDS = 5, 6

STARTS = r"""
proc:::start, proc:::lwp-start /progenyof($target)/
{
    printf("%s %d %d\n", probename, pid == $target, tid == pid);
    self->started = tid;
}
proc:::lwp-exit /self->started/ { printf("ended %d\n", self->started == tid); }
"""

SCRIPT = r"""
int counted[int];
syscall::getppid:entry /pid == $target/ { counted[tid] = !counted[tid]; }
sched:::sleep, sched:::preempt, sched:::tick, sysinfo:::pswitch, sysinfo:::inv_swtch
/counted[tid]/
{
    @events[curlwpsinfo->pr_name, probename] = count();
    @stacks[probename, ustack()] = count();
}
sched:::enqueue, sched:::dequeue, sched:::wakeup /counted[args[0]->pr_lwpid]/
{
    @events[args[0]->pr_name, probename] = count();
}
sched:::enqueue /counted[args[0]->pr_lwpid]/
{
    since[args[0]->pr_lwpid, args[2]->cpu_id] = timestamp;
}
sched:::dequeue /this->since = since[args[0]->pr_lwpid, args[2]->cpu_id]/
{
    @waited[args[0]->pr_name] = sum(timestamp - this->since);
    since[args[0]->pr_lwpid, args[2]->cpu_id] = 0;
}
sched:::enqueue, sched:::dequeue { @subjects[args[1]->pr_pid != 0] = count(); }
sched:::dequeue, sched:::wakeup /pid == 0/ { @outsiders[execname] = count(); }
proc:::signal-discard /pid == $target && args[1]->pr_pid == pid/
{ printf("discard %d\n", args[2]); }
proc:::signal-clear /pid == $target/ { printf("clear %d\n", args[0]); }
proc:::fault /pid == $target/ { printf("fault %d %d\n", args[0], args[1]->si_addr == 4660); }
END
{
    printa("event %s %s %@d\n", @events);
    printa("waited %s %@d\n", @waited);
    printa("subject %d %@d\n", @subjects);
    printa("outsider %s %@d\n", @outsiders);
    printa("\nprobe`%s%k%@d\n", @stacks);
}
"""

SURRENDER = r"""
sched:::surrender /counted[args[0]->pr_lwpid]/ { @events[args[0]->pr_name, probename] = count(); }
"""
HAS_SURRENDER = tracepoint_arguments("sched_set_need_resched_tp") is not None


@pytest.fixture(scope="module")
def traced(program):
    script = STARTS + SCRIPT + SURRENDER * HAS_SURRENDER
    result = dtl("-qn", script, "-c", program("threads", "-pthread"), prefix=OWN_NAMESPACES)
    assert "error" not in result.err
    return result


def bounds(result, thread, column):
    """The least and the most by which a figure can have grown while the script counted."""
    rows = re.findall(rf"account {thread} \d (.*)", result.err)
    first, second, third, fourth = (int(row.split()[column]) for row in rows)
    return third - second, fourth - first


def events(result, thread, *probes):
    return [figures(result.out, "event").get((thread, probe), 0) for probe in probes]


@pytest.mark.parametrize("thread", THREADS)
def test_switches_are_those_of_getrusage(traced, thread):
    slept, preempted, forced, switches = events(
        traced, thread, "sleep", "preempt", "inv_swtch", "pswitch"
    )
    least, most = bounds(traced, thread, 0)
    assert least <= slept <= most
    least, most = bounds(traced, thread, 1)
    assert least <= preempted == forced <= most
    assert switches == slept + preempted > 0
    enqueued, dequeued = events(traced, thread, "enqueue", "dequeue")
    # Some hosts' kernels do not report every switch, to any tracer.
    dropped = sum(map(int, re.findall(r"(\d+) firing drop", traced.err)))
    assert switches - dropped <= dequeued <= enqueued == switches
    assert events(traced, thread, "wakeup")[0] >= slept


@pytest.mark.parametrize("thread", THREADS[:2])
def test_the_time_in_the_queue_is_that_of_schedstat(traced, thread):
    least, most = bounds(traced, thread, 2)
    assert 0.8 * least < figures(traced.out, "waited")[thread,] < 1.2 * most


def test_a_thread_has_its_own_stack(traced):
    assert 15 <= through(traced, "sleep", "nap", "work") <= 20  # a nap can end before the switch
    assert through(traced, "preempt", "spin", "work") > 0
    assert through(traced, "tick", "spin", "work") > 0


def test_a_spinner_is_told_to_give_way(traced):
    assert (events(traced, "spinner1", "surrender")[0] > 0) == HAS_SURRENDER


def test_nothing_shows_of_threads_outside_the_namespace(traced):
    assert list(figures(traced.out, "subject")) == [("1",)]
    assert {name.partition("/")[0] for (name,) in figures(traced.out, "outsider")} == {"swapper"}


def test_an_outside_waker_keeps_its_memory_and_registers():
    """The waker is this process. Its text's address is known, so a read would find it."""
    text = ctypes.create_string_buffer(b"private")
    address = ctypes.addressof(text)
    reads = (f"copyinstr({address})", f"*(char *)copyin({address}, 1)", "uregs[R_SP]")
    woken = "sched:::wakeup /pid == 0 && args[1]->pr_pid == $target/"
    script = "".join(f'{woken} {{ trace({read}); printf("read\\n"); }}' for read in reads)
    with Tracer("-n", script, "-c", "cat", prefix=OWN_NAMESPACES, stdin=subprocess.PIPE) as tracer:
        while tracer.err.count("error on") < len(reads) and "read" not in tracer.out:
            os.write(tracer.process.stdin.fileno(), b".")
            time.sleep(0.05)
        tracer.process.stdin.close()
        assert "read" not in tracer.finish().out


def assert_starts(result):
    starts = [line for line in result.lines if "start " in line]
    assert starts == ["lwp-start 1 0"] * 3 + ["start 0 1", "lwp-start 0 1"]
    assert [line for line in result.lines if line.startswith("ended")] == ["ended 1"] * 4


def test_threads_and_processes_start(traced):
    assert_starts(traced)


if tracepoint_arguments("page_fault_user"):  # x86

    def test_threads_and_processes_start_before_6_16(program):
        prefix = [*OWN_NAMESPACES, *AS_BEFORE_6_16]
        assert_starts(dtl("-qn", STARTS, "-c", program("threads", "-pthread"), prefix=prefix))


def test_signals_and_faults(traced):
    assert [line for line in traced.lines if line.startswith(("discard", "clear", "fault"))] == [
        f"discard {SIGUSR1}",
        f"clear {SIGUSR2}",
        f"fault {FLTBOUNDS} 1",
        f"fault {FLTACCESS} 0",
    ]
