"""profile, sched and vtimestamp, against what the target's own CPU clock says."""

import re

import pytest

from dtl.binary.btf import tracepoint_arguments
from dtl.providers import sched
from dtl.providers.base import Description, Needs

SCRIPT = r"""
profile-997 /pid == $target/ { @modes[arg0 != 0, arg1 != 0] = count(); }
profile-997 /pid == $target && arg0/ { @in_kernel[ustack()] = count(); }
profile-997 /pid == $target && arg0/ { @kernel[stack()] = count(); }
profile-997 /pid == $target && arg1/ { @functions[ufunc(arg1)] = count(); }
profile:::profile-10ms /pid == $target/ { @slow = count(); }
syscall::getppid:entry /pid == $target/ { printf("vtimestamp %d\n", vtimestamp); }

syscall::clock_nanosleep:entry /pid == $target/ { self->napping = tid; }
sched:::off-cpu /self->napping && curlwpsinfo->pr_state == SSLEEP && !self->slept/
{
    self->slept = 1;
    since[tid] = timestamp;
    @switches[stack(2)] = count();
}
sched:::on-cpu /since[tid]/
{
    @naps[curlwpsinfo->pr_lwpid == tid, pid == $target, execname] = count();
    @asleep = sum(timestamp - since[tid]);
    since[tid] = 0;
}
syscall::clock_nanosleep:return { self->napping = 0; self->slept = 0; }
syscall::write:entry /pid == $target && arg0 > 2/ { self->writing = 1; }
sched:::wakeup /self->writing && args[1]->pr_pid == pid/
{
    printf("wakeup %d\n", args[0]->pr_lwpid != tid);
}
syscall::write:return { self->writing = 0; }
END
{
    printa("mode %d %d %@d\n", @modes);
    printa("function %A %@d\n", @functions);
    printa("slow %@d\n", @slow);
    printa("naps %d %d %s %@d\n", @naps);
    printa("asleep %@d\n", @asleep);
    printa("\nprobe`switch%k%@d\n", @switches);
}
"""

IN_INCOMING_THREAD = r"""
sched:::on-cpu /self->slept == 1 && self->napping == tid/
{
    self->slept = 2;
    @woken[ustack()] = count();
}
END { printa("\nprobe`woken%k%@d\n", @woken); }
"""


@pytest.fixture(scope="module")
def in_incoming_thread():
    return tracepoint_arguments("sched_exit_tp") is not None


@pytest.fixture(scope="module")
def traced(trace, program, in_incoming_thread):
    return trace(SCRIPT + IN_INCOMING_THREAD * in_incoming_thread, program("busy"))


def number(result, label):
    return int(re.search(rf"(?m)^{label} (\d+)$", result.out)[1])


def samples(result, *functions):
    def has(frames):
        return {re.split(r"[`+ ]", frame)[1] for frame in frames} >= set(functions)

    return sum(count for frames, count in result.stacks.items() if has(frames))


@pytest.mark.kernel
def test_samples_follow_cpu_time(traced):
    user, kernel = number(traced, "mode 0 1"), number(traced, "mode 1 0")
    assert len(re.findall(r"(?m)^mode ", traced.out)) == 2
    assert 120 < user < 320
    assert 120 < kernel < 320
    assert 15 < number(traced, "slow") < 80
    assert number(traced, "function busy`spin") > 0.9 * user


@pytest.mark.kernel
def test_a_sample_in_the_kernel_has_both_stacks(traced):
    assert samples(traced, "read", "copy_zeros", "main", "_start") > 120
    assert samples(traced, "read_zero", "vfs_read") > 120
    assert "vmlinux`vfs_read+0x" in traced.out


@pytest.mark.kernel
def test_vtimestamp_is_the_threads_cpu_clock(traced):
    readings = map(int, re.findall(r"vtimestamp (\d+)", traced.out))
    bounds = [tuple(map(int, pair)) for pair in re.findall(r"clock (\d+) (\d+)", traced.err)]
    errors = sorted(
        max(low - v, v - high, 0) for v, (low, high) in zip(readings, bounds, strict=True)
    )
    assert len(errors) == 20
    assert errors[-3] < 50_000  # a virtual CPU can be taken away at any moment


@pytest.mark.kernel
def test_on_cpu_is_about_the_incoming_thread(traced, in_incoming_thread):
    naps = number(traced, "naps 1 1 busy")
    assert 18 <= naps <= 20  # a nap can be over before the thread has left its CPU
    assert number(traced, "asleep") > naps * 1_000_000
    assert samples(traced, "woken", "nap", "main", "_start") == naps * in_incoming_thread


@pytest.mark.kernel
def test_a_kernel_stack_starts_at_the_tracepoint(traced):
    assert samples(traced, "switch", "__schedule", "schedule") >= 18


@pytest.mark.kernel
def test_wakeup_fires_in_the_waker(traced):
    assert re.findall(r"wakeup \d", traced.out) == ["wakeup 1"]


def test_on_cpu_refuses_what_an_old_kernel_would_get_wrong(monkeypatch):
    monkeypatch.setattr(sched, "tracepoint_arguments", lambda name: None)
    provider = sched.SchedProvider(None)
    on, off = provider.match(Description("sched", "", "", "o*-cpu"))
    assert "self->" in provider.refuse(on, Needs.THREAD)
    assert "ustack()" in provider.refuse(on, Needs.USER_STACK)
    assert not provider.refuse(on, Needs.VTIMESTAMP | Needs.OUTPUT)
    assert not provider.refuse(off, Needs.THREAD)
