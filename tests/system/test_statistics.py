"""vminfo and sysinfo, against a program's own plan and the kernel's accounts of it."""

import mmap
import os
import re
from types import SimpleNamespace

import pytest

from dtl.binary.btf import tracepoint_arguments
from dtl.session import Session
from tests.support import disks
from tests.support.running import OWN_NAMESPACES, dtl, wait_until
from tests.system.support import figures, through

pytestmark = pytest.mark.kernel

SCRIPT = r"""
vminfo:::, sysinfo::: { @all[pid == $target, curlwpsinfo->pr_name, probename] = sum(arg0); }
vminfo:::, sysinfo::: /pid != $target && ppid != $target/ { @others[pid] = count(); }
vminfo:::as_fault /curlwpsinfo->pr_name == "fresh"/
{
    @faults[jstack()] = sum(args[0]);
    @pages[locals->address] = count();
}
END
{
    printa("sum %d %s %s %@d\n", @all);
    printa("other %d %@d\n", @others);
    printa("page %d %@d\n", @pages);
}
"""

SEES_FAULTS_BEGIN = tracepoint_arguments("page_fault_user") is not None


@pytest.fixture(scope="module")
def run(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mounted")
    with disks.file_system(folder) as (_, mounting):
        command = f"{program('activity', '-static', '-pthread')} {folder}"
        result = dtl("-qn", SCRIPT, "-c", command, prefix=[*OWN_NAMESPACES, *mounting])
    assert "dtl:" not in result.err
    sums = figures(result.out, "sum")

    def of(scene, *probes):
        return [sums.get(("1", scene, probe), 0) for probe in probes]

    return SimpleNamespace(result=result, of=of, usage=figures(result.err, "usage"))


def test_faults_are_those_of_getrusage(run):
    for scene in ("fresh", "copied", "paged_in", "found"):
        minor, major = run.of(scene, "as_fault", "maj_fault")
        # The scene's name is set a little before the first reading, and holds until after the last.
        assert 0 <= minor - run.usage[scene, "minor"] <= 2
        assert major == run.usage[scene, "major"]
    assert run.of("paged_in", "maj_fault") == [25]


def test_a_fault_has_its_stack_and_address(run):
    area = int(re.search(r"area (\d+)", run.result.err)[1])
    pages = figures(run.result.out, "page")
    assert all(pages.get((str(area + n * mmap.PAGESIZE),)) == 1 for n in range(300))
    assert through(run.result, "fresh", "main", "_start") == 300


if SEES_FAULTS_BEGIN:

    def test_the_kinds_of_fault(run):
        kinds = ("zfod", "cow_fault", "prot_fault")
        assert run.of("fresh", *kinds) == [300, 0, 0]
        zeroed, copied, refused = run.of("copied", *kinds)
        assert zeroed == 0
        assert 70 <= copied == refused <= 72  # the stack is shared with the child too
        assert run.of("forbidden", "cow_fault")[0] == 0
        assert 9 <= run.of("forbidden", "prot_fault")[0] <= 13
        assert run.of("found", "pgrec", "maj_fault", "zfod") == [1, 0, 0]


def test_paging(run):
    assert run.of("written", "pgpgout", "fspgout", "execpgout", "pgpgin") == [40, 40, 0, 0]
    assert run.of("paged_in", "pgin", "pgpgin", "fspgin", "execpgin") == [25, 25, 25, 0]
    code = figures(run.result.err, "resident")["in",]
    assert run.of("code_in", "pgpgin", "fspgin", "execpgin", "anonpgin") == [code, 0, code, 0]
    assert run.of("direct", "pgpgin", "pgpgout") == [0, 0]


def test_reclaim(run):
    assert run.of("evicted", "fsfree", "execfree") == [25, 0]
    before, after = figures(run.result.err, "resident").values()
    assert before > after
    assert run.of("code_out", "fsfree", "execfree") == [0, before - after]
    if tracepoint_arguments("mm_vmscan_reclaim_pages"):
        assert run.of("evicted", "scan", "dfree") == [25, 25]


def test_system_calls(run):
    assert run.of("calls", "sysread", "readch", "syswrite", "writech") == [9, 7030, 2, 530]
    assert run.of("calls", "msg", "sema") == [2, 1]
    assert run.of("family", "sysfork", "sysvfork", "nthreads", "sysexec") == [2, 1, 4, 1]


def test_transfers_past_the_page_cache(run):
    assert run.of("direct", "phwrite", "phread") == [3, 1]
    assert run.of("written", "phwrite", "phread") == [0, 0]
    assert min(run.of("metadata", "bread", "bwrite")) > 0
    assert run.of("metadata", "pgpgin", "pgpgout") == [0, 0]


def test_migrations(run):
    assert run.of("moved", "cpumigrate") == [6 if len(os.sched_getaffinity(0)) > 1 else 0]


def test_nothing_outside_the_namespace_is_counted(run):
    assert list(figures(run.result.out, "other")) == [("1",)]


def test_faults_that_the_kernel_passed_over_are_drops():
    """No test can make it do so. But a count that is set back looks the same to the program."""
    with Session(f"vminfo:::as_fault /pid == {os.getpid()}/ {{ @ = count(); }}") as session:
        session.start()
        last_counts = memoryview(session._live.tracing.maps["perf_steps"].memory).cast("Q")

        def fault():
            with mmap.mmap(-1, 200 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as area:
                area[:: mmap.PAGESIZE] = bytes(200)

        def dropped():
            fault()
            for row, count in enumerate(last_counts):
                if count > 100:
                    last_counts[row] = count - 100
            fault()
            return session.stats().drops.get("firing", 0) >= 100

        with last_counts:
            wait_until(dropped, "a drop")
