import re
from pathlib import Path

import pytest

from dtl.providers.base import Description
from dtl.providers.d_library import library_text
from dtl.providers.proc import ProcProvider
from dtl.providers.profile import ProfileProvider
from dtl.providers.sched import SchedProvider
from dtl.providers.syscall import SyscallProvider

MANUAL = Path(__file__).parents[2] / "docs/providers.md"


def described(text):
    return Description(*text.split(":"))


@pytest.mark.parametrize(
    ("provider", "text", "expected"),
    [
        (SyscallProvider, "syscall::read:", ["read:entry", "read:return"]),
        (
            SyscallProvider,
            "syscall:vmlinux:p[rw]*[de]64:entry",
            ["pread64:entry", "pwrite64:entry"],
        ),
        (SyscallProvider, "::pipe2:ret*", ["pipe2:return"]),
        (SyscallProvider, "syscall:libc:read:entry", []),
        (ProcProvider, ":::exec*", [":exec", ":exec-success", ":exec-failure"]),
        (SchedProvider, "proc:::", []),
        (ProfileProvider, ":::profile-5000", [":profile-5000"]),
        (ProfileProvider, "profile:::profile-2s", [":profile-2s"]),
        (ProfileProvider, ":::profile-5001", []),
        (ProfileProvider, ":::profile-0", []),
        (ProfileProvider, ":::profile-99999999999999999d", []),
    ],
)
def test_matching(provider, text, expected):
    found = [f"{probe.function}:{probe.name}" for probe in provider(None).match(described(text))]
    assert found == expected


@pytest.mark.parametrize(
    ("provider", "text", "hint"),
    [
        (SyscallProvider, "syscall::opneat:entry", "did you mean openat"),
        (SyscallProvider, "syscall::read:exit", "syscall::NAME:return"),
        (ProcProvider, "proc:::exec_success", "did you mean exec-success"),
        (ProfileProvider, ":::profile-1us", "200us or more"),
    ],
)
def test_a_description_that_matches_nothing_is_explained(provider, text, hint):
    assert hint in provider(None).explain(described(text))


def test_the_manual_has_each_probe_with_its_arguments():
    rows = re.findall(r"(?m)^\| `(\w+):::([\w-]+)` \|([^|]*)\|", MANUAL.read_text())
    documented = {(provider, name): re.findall(r"`(.*?)`", types) for provider, name, types in rows}
    assert documented == {
        (provider.name, event.name): [
            each.translated or each.native for each in event.parameters if not each.unavailable
        ]
        for provider in (ProcProvider, SchedProvider)
        for event in provider.events
    }


def test_the_manual_has_each_member_of_the_librarys_types():
    members = set(re.findall(r"\b(?:pr|si|fi|cpu)_\w+(?=;)", library_text()))
    assert set(re.findall(r"`((?:pr|si|fi|cpu)_\w+)`", MANUAL.read_text())) == members
