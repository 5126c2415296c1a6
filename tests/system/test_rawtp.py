"""The rawtp provider, and what holds for all probes that fire in interrupts and in one another."""

import re
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl import DtlError, Session
from dtl.binary import btf
from dtl.binary.btf import Btf, Kind
from dtl.providers.base import Description
from dtl.providers.kernel_types import convert, kernel_type
from dtl.providers.rawtp.provider import RawtpProvider
from tests.support.running import OWN_PID_NAMESPACE, dtl
from tests.unwind.support import by_functions

SCRIPT = r"""
    rawtp:::task_rename /pid == $target && stringof(locals->comm) != "tracepoints"/ {
        printf("renamed %s %s %d\n", args[0]->comm, stringof(args[1]), arg0 == (int64_t)curthread);
        @user[ustack()] = count();
        @kernel[stack(1)] = count();
    }
    sdt:signal::signal_generate /locals->task->tgid == curthread->tgid && pid == $target/ {
        printf("signal %s:%s:%s:%s %d %d\n", probeprov, probemod, probefunc, probename,
            locals->sig, arg0);
    }
    rawtp:::kmalloc /pid == $target && !node++/ { printf("node %d %d\n", locals->node, arg5); }
    rawtp:::sched_process_e* /pid == $target/ { printf("process %s\n", probename); }
    rawtp:::page_fault_kernel /locals->address == 0x10/ { printf("own fault\n"); }
    rawtp:::signal_deliver /pid == $target/ { trace(*(int *)copyin(0x10, 4)); }
"""
MORE_SITES = "rawtp:::sched_*numa*, rawtp:::*timer_init, rawtp:::itimer_*, rawtp:::oom_* /0/ {}"


def said(result, word):
    return [line.split()[1:] for line in result.lines if line.split()[0] == word]


@pytest.fixture(scope="module", params=["", MORE_SITES], ids=["a program each", "one program"])
def tour(request, trace, program):
    return trace(SCRIPT + request.param, program("tracepoints"))


@pytest.mark.kernel
def test_arguments_have_their_types_and_names(tour):
    names = ["tracepoints", *(f"name-{n}" for n in range(5))]
    assert said(tour, "renamed") == [[*names[n : n + 2], "1"] for n in range(5)]
    assert said(tour, "signal") == [["rawtp:vmlinux::signal_generate", "10", "10"]] * 3


@pytest.mark.kernel
def test_a_narrow_argument_keeps_its_sign(tour):
    assert said(tour, "node") == [["-1", "-1"]]  # NUMA_NO_NODE


@pytest.mark.kernel
def test_a_glob_tells_its_tracepoints_apart(tour):
    assert said(tour, "process")[-1:] == [["sched_process_exit"]]


@pytest.mark.kernel
def test_both_stacks_begin_at_the_event(tour):
    stacks = by_functions(tour.stacks)
    assert [n for stack, n in stacks.items() if {"rename_to", "main", "_start"} <= {*stack}] == [5]
    assert stacks["__set_task_comm",] == 5


@pytest.mark.kernel
def test_what_a_clause_itself_causes_is_dropped_and_counted(tour):
    assert tour.err.count("invalid address (0x10)") == 3
    assert not said(tour, "own")
    assert sum(map(int, re.findall(r"(\d+) firing drops? \(it came", tour.err))) >= 3


# The sample comes in the interrupt whose tracepoint fires, and so bears witness to each of them.
NESTED = r"""
    int spoilt;
    rawtp:::task_rename /pid == $target/ {
        this->number = ++turns;
        this->text = strjoin("outer ", lltostr(this->number));
        self->inside = 1;
        for (this->n = 0; this->n < 300; this->n++)
            spoilt += this->text != strjoin("outer ", lltostr(this->number));
        self->inside = 0;
    }
    rawtp:::hrtimer_expire_entry /self->inside/ {
        this->number = -1;
        this->text = strjoin("inner ", lltostr(this->number));
        nested++;
        @[ustack()] = count();
    }
    profile-997 /self->inside && ++witnessed == 50/ { exit(0); }
    END { printf("counts %d %d %d\n", spoilt, nested, witnessed); }
"""


@pytest.mark.kernel
def test_an_interrupt_has_its_own_memory_and_no_user_stack(trace, program):
    result = trace(NESTED, f"{program('tracepoints')} spin")
    ((spoilt, nested, witnessed),) = (map(int, each) for each in said(result, "counts"))
    assert spoilt == 0
    assert nested >= witnessed >= 50
    ends = "[stack ends: the running thread did not cause this event]"
    assert [stack[-1] for stack in result.stacks] == [ends]


@pytest.mark.kernel
def test_nor_has_a_fault_in_an_interrupt_a_user_stack(trace, program):
    script = """
        rawtp:::hrtimer_expire_entry /pid == $target && !faulted++/ { trace(*(int *)0); }
        ERROR { @[ustack()] = count(); exit(0); }
    """
    (stack,) = trace(script, f"{program('tracepoints')} spin").stacks
    assert stack[-1] == "[stack ends: the running thread did not cause this event]"


@pytest.mark.kernel
def test_what_the_kernel_skips_in_a_shared_program_is_counted(trace, program):
    result = trace(NESTED + MORE_SITES, f"{program('tracepoints')} spin")
    ((spoilt, nested, witnessed),) = (map(int, each) for each in said(result, "counts"))
    drops = sum(map(int, re.findall(r"(\d+) firing drops? \(it came", result.err)))
    assert spoilt == 0
    assert nested + drops >= witnessed >= 50


@pytest.mark.kernel
def test_every_tracepoint_attaches():
    script = "rawtp::: /0/ { trace(arg0); } BEGIN { exit(0); }"
    result = dtl("-n", script, prefix=OWN_PID_NAMESPACE)
    stubs = re.findall(r"(?m) __traceiter_(\w+)$", Path("/proc/kallsyms").read_text())
    assert int(re.search(r"matched (\d+) probes", result.err)[1]) >= 0.99 * len(set(stubs))


def test_a_listed_tracepoint_has_its_types_and_an_id_that_names_it():
    listed = dtl("-lv", "-n", "sdt:::task_rename").lines
    assert listed[3:] == [
        *("args[0]: struct task_struct *", "args[1]: char *", "Variables"),
        *("locals->task: struct task_struct *", "locals->comm: char *"),
    ]
    assert dtl("-l", "-i", listed[1].split()[0]).lines[1] == listed[1]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("rawtp:::sched_swich", "did you mean sched_switch"),
        ("rawtp::sched_switch:", "as in rawtp:::sched_switch"),
        ("sdt:::interrupt-start", "sdt:::irq_handler_entry"),
        ("sdt:sched::", "a glob such as sdt:::sched_*"),
    ],
)
def test_a_description_that_matches_nothing_is_explained(text, hint):
    provider, description = RawtpProvider(None), Description(*text.split(":"))
    assert not provider.match(description)
    assert hint in provider.explain(description)


def test_a_name_that_a_tracepoint_lacks_is_refused_with_those_that_it_has():
    with pytest.raises(DtlError, match=r"(?s)no value named oldcomm.*task, comm|did you mean comm"):
        Session().prepare("rawtp:::task_rename { trace(locals->oldcomm); }")


def module_image(base, name, member):
    """Split BTF with `struct NAME { struct list_head MEMBER; }`."""
    names = f"{name}\0{member}\0".encode()
    first = base._first_name + len(base._names)
    inner = base.find("list_head", Kind.STRUCT)
    types = struct.pack("6I", first, Kind.STRUCT << 24 | 1, 16, first + len(name) + 1, inner, 0)
    return struct.pack("=HBB5I", 0xEB9F, 1, 0, 24, 0, 24, 24, len(names)) + types + names


NAMES = st.from_regex(r"[a-z_]{1,12}", fullmatch=True)


@given(NAMES, NAMES)
def test_a_modules_types_go_on_from_the_kernels(name, member):
    module = Btf(module_image(btf.kernel(), name, member), base=btf.kernel())
    number = module.find(name, Kind.STRUCT)
    assert module.named(Kind.STRUCT) == {name: number}
    assert convert(module, number).member(member).type is kernel_type("struct list_head")
