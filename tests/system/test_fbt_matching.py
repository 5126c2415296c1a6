"""What fbt matches and refuses. Its programs run only in guests: see tests/machines/test_fbt.py."""

import errno
import re
import struct
from collections import Counter
from pathlib import Path

import pytest

from dtl import DtlError, Session
from dtl.kernel import program, trampolines
from dtl.kernel.syscalls import Command
from dtl.providers.base import Description
from dtl.providers.fbt.provider import FbtProvider
from dtl.tools import doctor

PROGRAM_TYPE_TRACING = 26


def matched(text):
    return FbtProvider(None).match(Description(*text.split(":")))


def test_a_glob_matches_the_kernels_own_list_on_both_sides():
    symbols = re.findall(r"(?m) [tT] (vfs_[rw]\w+)$", Path("/proc/kallsyms").read_text())
    probes = matched("fbt::vfs_[rw]*:")
    assert {"vfs_read", "vfs_write"} <= {probe.function for probe in probes} <= set(symbols)
    assert Counter(probe.name for probe in probes) == dict.fromkeys(
        ("entry", "return"), len(probes) // 2
    )


def test_a_return_has_its_value_and_the_arguments_by_name():
    provider, (entry, back) = FbtProvider(None), matched("fbt:vmlinux:vfs_read:")
    assert [each.native.name for each in provider.arguments(entry)][::2] == [
        "struct file *",
        "size_t",
    ]
    offset, value = provider.arguments(back)
    assert offset.unavailable
    assert value.native.name == "ssize_t"
    assert list(provider.values(back)) == ["file", "buf", "count", "pos"]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("fbt::queued_read_lock_slowpath:entry", "could deadlock"),
        ("fbt::rcu_core_si:entry", "part of RCU"),
        ("fbt::copy_from_kernel_nofault:", "would recurse"),
        ("fbt::__bpf_tramp_enter:", "would recurse"),
        ("fbt::default_idle_call:", "goes idle"),
        ("fbt::seq_printf:entry", "variable number of arguments"),
        ("fbt::ns_to_timespec64:entry", "returns a struct"),
        ("fbt::do_exit:return", "never returns"),
        ("fbt::start_kernel:entry", "its code is gone"),
        ("fbt::type_show:entry", "functions have that name"),
        ("fbt::vfs_raed:entry", "did you mean vfs_read"),
        ("fbt::vfs_read:exit", "fbt::vfs_read:return"),
        ("fbt:genunix:vfs_read:entry", "vfs_read is in vmlinux"),
        ("fbt:ufs::entry", "no module 'ufs' is loaded"),
    ],
)
def test_each_refusal_has_its_reason(text, hint):
    assert not matched(text)
    assert hint in FbtProvider(None).explain(Description(*text.split(":")))


def test_a_glob_passes_over_what_is_refused():
    names = {probe.function for probe in matched("fbt::*lock*:entry")}
    assert "mutex_lock" in names
    assert not [name for name in names if name.startswith(("_raw_spin", "__rcu_", "bpf_"))]


@pytest.fixture
def refusing_kernel(monkeypatch):
    """Collects the programs of that type that dtl tried to load."""
    tried, real = [], program.bpf

    def refusing(command, attributes):
        if command == Command.PROG_LOAD and attributes[0] == PROGRAM_TYPE_TRACING:
            tried.append(struct.unpack_from("I", attributes, 68)[0])
            raise OSError(errno.EPERM, "Operation not permitted")
        return real(command, attributes)

    monkeypatch.setattr(program, "bpf", refusing)
    trampolines.fentry_problem.cache_clear()
    yield tried
    trampolines.fentry_problem.cache_clear()


@pytest.mark.kernel
def test_a_kernel_that_refuses_fentry_is_asked_once_and_gets_one_line(refusing_kernel):
    with pytest.raises(DtlError) as caught, Session("fbt::vfs_*:entry { @ = count(); }"):
        pass
    assert re.fullmatch(r"fbt needs fentry, which this kernel refuses \(.*\).*", str(caught.value))
    assert refusing_kernel == [24]  # BPF_TRACE_FENTRY
    (check,) = (each for each in doctor._checks() if "fbt" in each.subject)
    with pytest.raises(DtlError, match="this kernel refuses"):
        check.problem()
