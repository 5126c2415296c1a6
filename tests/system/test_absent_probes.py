"""A script for another system, or for bpftrace, is told what is missing before anything else."""

import subprocess
import sys
from contextlib import closing

import pytest

from dtl import DtlError, Session
from dtl.lang.pragmas import _PROVIDERS
from dtl.providers.registry import provider_names
from tests.support.running import dtl

FOREIGN = """
    BEGIN { trace(unknown); }
    nfsv3:::op-read-start { trace(args[0]->ci_remote); }
    nfsv3:::op-write-start { trace(args[1]->noi_xid); }
"""


def errors(script, *flags):
    said = dtl("-e", *flags, "-n", script, status=1).err
    return [line.partition("error: ")[2] for line in said.splitlines() if "error: " in line]


@pytest.mark.parametrize("flags", [(), ("-Z",)])
def test_a_missing_provider_comes_first_and_once(flags):
    first, second = errors(FOREIGN, *flags)
    assert first.startswith("dtl has no provider 'nfsv3'")
    assert "unknown" in second


@pytest.mark.parametrize("flags", [(), ("-Z",)])
def test_a_missing_probe_stands_for_its_untyped_arguments(flags):
    (only,) = errors("fbt::ufs_nothing:entry { trace(args[0]); trace(args[1]); }", *flags)
    assert only.startswith("probe description fbt::ufs_nothing:entry does not match any probes")


def test_under_z_what_can_never_fire_is_a_warning():
    script = "nfsv3:::op-read-start, nfsv3:::op-write-start, rawtp:::no_such_event { trace(arg0); }"
    first, second = dtl("-eZ", "-n", script).err.splitlines()[:2]
    assert "no provider 'nfsv3'" in first
    assert "no tracepoint 'no_such_event'" in second
    quiet = dtl("-eZq", "-n", f"rawtp:::task_rename, fbt::ufs_nothing:, {script}").err
    assert "no provider 'nfsv3'" in quiet
    assert "ufs_nothing" in quiet
    assert "no_such_event" not in quiet


@pytest.mark.parametrize(
    ("habit", "spelling"),
    [
        ("kprobe:vfs_read", "fbt::vfs_read:entry"),
        ("kretprobe:vfs_*", "fbt::vfs_*:return"),
        ("fentry:vmlinux:vfs_read", "fbt:vmlinux:vfs_read:entry"),
        ("fexit:vfs_read", "fbt::vfs_read:return"),
        ("tracepoint:signal:signal_generate", "rawtp:::signal_generate"),
        ("rawtracepoint:task_rename", "rawtp:::task_rename"),
        ("t:syscalls:sys_enter_read", "syscall::read:entry"),
    ],
)
def test_a_habit_gets_a_spelling_that_matches(habit, spelling):
    with closing(Session()) as session:
        with pytest.raises(DtlError) as caught:
            session.prepare(f"{habit} {{ @ = count(); }}")
        assert f"in D, use {spelling}" in str(caught.value)
        assert session.probes(spelling)


@pytest.mark.parametrize("text", ["fbt:vfs_read:entry", "rawtp:sched_switch"])
def test_a_description_that_is_short_of_colons_is_told_so(text):
    with closing(Session()) as session, pytest.raises(DtlError, match="first of four fields"):
        session.prepare(text)


def test_a_script_imports_no_kernel_provider_that_it_does_not_name():
    code = (
        "import sys, dtl; dtl.Session('dtrace:::BEGIN, syscall::read:entry {}').matches();"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "dtl.providers.syscall" in modules
    assert not {"dtl.providers.io", "dtl.providers.network", "dtl.providers.fbt"} & set(modules)


def test_a_script_may_depend_on_any_provider():
    assert set(provider_names()) <= set(_PROVIDERS)
