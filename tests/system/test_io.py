"""The io provider, against what a program did on devices of the test's own."""

import contextlib
import errno
import os
import re
import shlex
import subprocess
from collections import Counter, namedtuple
from types import SimpleNamespace

import pytest

from tests.support import disks
from tests.support.containers import inside, own_cgroup
from tests.support.running import OWN_NAMESPACES, Tracer, dtl
from tests.system.support import AS_BEFORE_6_16, figures, through

pytestmark = pytest.mark.kernel

KIB = 1024
FIRST_SECTOR = 2048
BUSY, DONE, ERROR, PAGEIO, PHYS, READ, WRITE = 0x1, 0x2, 0x4, 0x10, 0x20, 0x40, 0x100

SCRIPT = r"""
io:genunix:: /args[1]->dev_name == "loop"/
{
    printf("io %s %d %d %s %d %d %d %d %d %d %s %d %d\n", probename, pid, arg0,
        args[1]->dev_statname, args[0]->b_flags, args[0]->b_bcount, args[0]->b_lblkno,
        args[0]->b_blkno, args[0]->b_error, args[0]->b_resid, args[2]->fi_pathname,
        args[2]->fi_offset, timestamp);
    @stacks[probename, jstack()] = count();
}
io::bdev_strategy:start /args[2]->fi_name == "cached"/
{
    printf("file %s %s %s\n", args[2]->fi_dirname, args[2]->fi_fs, args[2]->fi_mount);
    printf("device %d %d %d %d %s\n", args[0]->b_edev, args[1]->dev_major, args[1]->dev_minor,
        args[1]->dev_instance, args[1]->dev_pathname);
}
io:::start /args[1]->dev_name == "loop"/ { @kernel[stack(1)] = count(); }
io:::done { printf("running %d %s\n", pid, execname); }
END { printa("\nprobe`%s%k%@d\n", @stacks); }
"""

Firing = namedtuple(
    "Firing", "probe pid bio device flags size lblkno blkno error resid path offset time"
)


def firings(result):
    rows = (line.split()[1:] for line in result.lines if line.startswith("io "))
    return [Firing(*(int(w) if re.fullmatch(r"-?\d+", w) else w for w in row)) for row in rows]


@contextlib.contextmanager
def partition():
    with disks.loop_device() as device, disks.splitting(device, 64):
        yield disks.add_partition(device, FIRST_SECTOR, 65536)


@pytest.fixture(scope="module")
def run(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mounted")
    with (
        partition() as bare,
        disks.loop_device() as flushed,
        disks.loop_device(writable=False) as failing,
        disks.file_system(folder) as (formatted, mounting),
    ):
        command = f"{program('disk')} {bare} {flushed} {failing} {folder}"
        result = dtl("-qn", SCRIPT, "-c", command, prefix=[*OWN_NAMESPACES, *mounting])
        sectors, number = disks.sectors_written(bare), formatted.stat().st_rdev
    assert not result.err

    def of(probe, device):
        return [
            each for each in firings(result) if (each.probe, each.device) == (probe, device.name)
        ]

    return SimpleNamespace(**locals())


def test_direct_transfers_are_the_programs(run):
    expected = [(WRITE, 8 * KIB, n * 72 * KIB) for n in range(32)]
    expected += [(READ, 4 * KIB, n * 4 * KIB) for n in range(5)] + [(WRITE, 512 * KIB, 8192 * KIB)]
    for probe, state in (("start", BUSY), ("done", DONE)):
        assert [
            (each.flags, each.size, each.lblkno, each.blkno, each.path, each.offset)
            for each in run.of(probe, run.bare)
        ] == [
            (way | PHYS | state, size, at // 512, FIRST_SECTOR + at // 512, str(run.bare), at)
            for way, size, at in expected
        ]
    written = sum(each.size for each in run.of("done", run.bare) if each.flags & WRITE)
    assert written == 512 * run.sectors


def test_each_start_has_one_done_after_it(run):
    pending = {}
    for each in firings(run.result):
        if each.probe == "start":
            assert pending.setdefault(each.bio, each) is each
        elif each.probe == "done":
            start = pending.pop(each.bio)
            assert (start.size, start.blkno, start.path) == (each.size, each.blkno, each.path)
    assert [each for each in pending.values() if each.device != run.formatted.name] == []


def test_a_flush_is_a_write_of_nothing(run):
    sizes = [each.size for each in run.of("done", run.flushed)]
    assert sizes in ([16 * KIB, 0], [16 * KIB, 0, 0])  # the first may carry its own flush
    assert sizes == [each.size for each in run.of("start", run.flushed)]


def test_a_failure_has_its_error(run):
    (done,) = run.of("done", run.failing)
    assert (done.flags, done.error, done.resid) == (WRITE | PHYS | DONE | ERROR, errno.EIO, 4 * KIB)


def test_transfers_have_their_files(run):
    found = [
        (each.path.removeprefix(str(run.folder)), each.flags & ~0x401, each.offset, each.size)
        for each in run.of("start", run.formatted)
        if each.size and each.path != "<none>"
    ]
    assert found == [
        ("/sub/cached", WRITE | PAGEIO, 100 * KIB, 40 * KIB),
        ("/sub/cached", READ | PAGEIO, 108 * KIB, 4 * KIB),  # a fault, with no descriptor
        ("/direct", WRITE | PHYS, 20 * KIB, 4 * KIB),
        ("/direct", READ | PHYS, 20 * KIB, 4 * KIB),
        ("/direct", WRITE | PHYS, 32 * KIB, 8 * KIB),
        ("/direct", READ | PHYS, 20 * KIB, 4 * KIB),
        ("/direct", READ | PHYS, 32 * KIB, 8 * KIB),
        ("/queued", WRITE | PHYS, 64 * KIB, 12 * KIB),
    ]
    major, minor = os.major(run.number), os.minor(run.number)
    assert {line for line in run.result.lines if line.startswith(("file ", "device "))} == {
        f"file {run.folder}/sub ext4 {run.folder}",
        f"device {major << 20 | minor} {major} {minor} {run.formatted.name[4:]} {run.formatted}",
    }


def assert_waits_follow_their_transfers(events):
    """A transfer that is over before its thread can go to sleep has no wait."""
    story = "".join({"start": "s", "wait-start": "(", "wait-done": ")"}[e.probe] for e in events)
    assert re.fullmatch(r"(s(\(\))*)+", story)
    assert "()" in story
    assert [each.time for each in events] == sorted(each.time for each in events)
    for each in events:
        if each.probe == "start":
            start = each
        assert (each.pid, each.bio, each.blkno) == (start.pid, start.bio, start.blkno)
        assert each.probe != "wait-done" or each.flags & DONE


def test_waits(run):
    on_device = (each for each in firings(run.result) if each.device == run.bare.name)
    assert_waits_follow_their_transfers([each for each in on_device if each.probe != "done"])


def test_only_the_thread_that_caused_it_has_a_stack(run):
    assert through(run.result, "start", "strided_writes", "main", "_start") == 32
    waits = through(run.result, "wait-start", "strided_writes", "main", "_start")
    assert waits == through(run.result, "wait-done", "strided_writes", "main", "_start") > 0
    (at_done,) = (frames for frames in run.result.stacks if frames[0] == "probe`done")
    assert "did not cause" in "".join(at_done)
    assert len(at_done) == 2


def test_a_kernel_stack_starts_at_the_tracepoint(run):
    innermost = [each[0] for each in run.result.stacks if each[0].startswith("vmlinux`")]
    assert innermost
    assert all("submit_bio" in frame for frame in innermost)


def test_a_completion_shows_no_outside_thread(run):
    running = Counter(line.split()[2] for line in run.result.lines if line.startswith("running"))
    assert running
    assert {name.partition("/")[0] for name in running} <= {"swapper", "disk", "dtl"}


def test_waits_before_6_16_and_an_outsiders_transfers(program):
    ready = 'BEGIN { printf("ready\\n"); }'
    prefix = [*OWN_NAMESPACES, *AS_BEFORE_6_16]
    with partition() as ours, partition() as outside:
        command = f"sh -c 'read go; {program('disk')} {ours}'"
        options = {"ready": "ready", "prefix": prefix, "stdin": subprocess.PIPE}
        with Tracer("-qn", ready + SCRIPT, "-c", command, **options) as tracer:
            subprocess.run([program("disk"), outside], check=True)
            tracer.process.stdin.close()
            result = tracer.finish()
    assert {each.device for each in firings(result)} == {ours.name}
    assert_waits_follow_their_transfers([each for each in firings(result) if each.probe != "done"])
    assert through(result, "wait-done", "strided_writes", "main", "_start") > 0


def test_a_cgroups_events_fire_in_whichever_thread_is_running(program):
    script = r"""
        io:::start, io:::done /args[1]->dev_name == "loop"/
        { @io[probename, args[1]->dev_statname] = count(); }
        sched:::enqueue, sched:::dequeue { @queued[probename, args[1]->pr_pid] = count(); }
        END { printa("io %s %s %@d\n", @io); printa("queued %s %d %@d\n", @queued); }
    """
    with own_cgroup() as cgroup, partition() as ours, partition() as other:
        member = shlex.join([*inside(cgroup), str(program("disk")), str(ours)])
        work = f"read go; {program('disk')} {other}; {member} & wait; echo member $! >&2; kill $$"
        # All three are in the pid namespace, and only one is in the cgroup.
        beside = ["sh", "-c", f'exec 3<&0; ({work}) <&3 & exec "$@"', "sh"]
        ready = 'BEGIN { printf("ready\\n"); }'
        options = {"ready": "ready", "prefix": [*OWN_NAMESPACES, *beside], "stdin": subprocess.PIPE}
        with Tracer("-qn", ready + script, "--cgroup", cgroup, **options) as tracer:
            tracer.process.stdin.close()
            result = tracer.finish()
    assert figures(result.out, "io") == {("start", ours.name): 38, ("done", ours.name): 38}
    pid = re.search(r"member (\d+)", result.err)[1]
    assert set(figures(result.out, "queued")) == {("enqueue", pid), ("dequeue", pid)}
