"""What io, vminfo and sysinfo say of themselves. None of this loads a program."""

import re
from pathlib import Path

import pytest

from dtl.abi.headers import header, header_text
from dtl.providers.base import Description
from dtl.providers.d_library import library_text
from dtl.providers.io import IoProvider
from dtl.providers.sched import SchedProvider
from dtl.providers.syscall import system_calls
from dtl.providers.sysinfo import SysinfoProvider
from dtl.providers.vminfo import VminfoProvider
from tests.support.running import dtl

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "disk-and-memory.md").read_text()


def section(page, title):
    return re.search(rf"(?ms)^## {title}\n(.*?)(?=^## |\Z)", page)[1]


@pytest.mark.parametrize("provider", [IoProvider, VminfoProvider, SysinfoProvider])
def test_the_manual_has_each_probe(provider):
    table = re.search(r"(?ms)^\| probe .*?\n\n", section(PAGE, provider.name) + "\n")[0]
    names = re.findall(r"`(?:io:::)?([\w-]+)`", " ".join(re.findall(r"(?m)^\|([^|]*)", table)))
    assert sorted(names) == sorted(event.name for event in provider.events)


@pytest.mark.parametrize("provider", [VminfoProvider, SysinfoProvider, SchedProvider])
def test_the_manual_has_each_probe_that_is_left_out(provider):
    text = section(PAGE + (DOCS / "providers.md").read_text(), provider.name)
    listed = re.findall(r"`([\w-]+)`", re.search(r"(?ms)^Left out.*?\.(?=\s)", text)[0])
    assert set(listed) - {"enqueue"} == set(provider.left_out)


def test_the_manual_has_each_member_and_flag():
    names = r"(?:b|dev)_[a-z]+|B_[A-Z]+"
    declared = set(re.findall(rf"(?m)^(?:\t[\w ]+|inline int) ({names})\b", library_text()))
    assert set(re.findall(rf"`({names})`", PAGE)) == declared | {"b_addr"}


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_numbers_of_system_calls(machine):
    calls = system_calls(machine)
    names = {name.lower() for name in re.findall(r"#define NR_(\w+)", header_text("calls.h"))}
    for name in names - ({"fork", "vfork"} if machine == "aarch64" else set()):
        assert header("calls.h", machine)[f"NR_{name.upper()}"] == calls[name].number


@pytest.mark.parametrize(
    ("provider", "text", "expected"),
    [
        (IoProvider, "io:genunix::start", ["start"]),
        (IoProvider, "io::bdev_strategy:start", ["start"]),
        (IoProvider, "io::bdev_strategy:done", []),
        (IoProvider, ":genunix::start", []),
        (IoProvider, "io:nfs::start", []),
        (SysinfoProvider, "sysinfo:unix:idle_enter:idlethread", ["idlethread"]),
        (SchedProvider, "sched::resume:on-cpu", ["on-cpu"]),
    ],
)
def test_solaris_names(provider, text, expected):
    found = provider(None).match(Description(*text.split(":")))
    assert [probe.name for probe in found] == expected


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("vminfo:::swapin {}", "never swaps a whole process"),
        ("sched:::change-pri {}", "no tracepoint reports a new priority"),
        ("io:nfs::start {}", "only block devices"),
        ("io:::start { trace(args[0]->b_addr); }", "b_addr is left out"),
        ("io:::start { trace(args[2]->fi_oflags); }", "gives no fi_oflags"),
        ("sysinfo:::readch { trace(arg1); }", "no running total"),
        ("sysinfo:::readch { trace(*args[1]); }", "no running total"),
        ("sched:::enqueue { trace(args[3]); }", "no front and back"),
    ],
)
def test_what_linux_cannot_give_says_why(script, reason):
    assert reason in dtl("-e", "-n", script, status=1).err


def test_an_array_can_be_negated_before_it_is_counted_in():
    first, second = "/!pending[args[1]->dev_statname]/ {}", "{ pending[args[1]->dev_statname]++; }"
    assert not dtl("-e", "-n", f"io:::start {first} io:::start {second}").err


@pytest.mark.parametrize(
    ("statement", "warns"),
    [
        ("cause[arg0] = (char *)curpsinfo->pr_psargs", True),
        ("cause[arg0] = curpsinfo->pr_psargs", False),
        ("this->cause = (char *)curpsinfo->pr_psargs", False),
        ("name = execname; cause[arg0] = (char *)name", False),
    ],
)
def test_a_pointer_that_is_kept_for_done_must_last(statement, warns):
    assert ("keeps a pointer" in dtl("-e", "-n", f"io:::start {{ {statement}; }}").err) == warns
