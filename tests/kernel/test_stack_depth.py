"""No function of a uprobe program is deep enough for a kernel to give it a per-CPU stack."""

import os
import re
import struct
from pathlib import Path

import pytest

import dtl
from dtl.abi.linkage import ProgramKind, Unit
from dtl.base.errors import DtlError
from dtl.config.options import Options
from dtl.kernel import private_stacks, program
from dtl.kernel.compiler import compile_units
from dtl.kernel.linker import Linker
from dtl.kernel.private_stacks import MOST_STACK_BYTES, keeps_frame_on_stack
from dtl.kernel.syscalls import Command, address
from dtl.lang.types import UINTPTR
from dtl.providers.base import Argument, Probe
from tests.lang.generators import DECLARATIONS, IntegerProgram, any_statements
from tests.lang.support import Lifecycle, c_text, checked, errors
from tests.support.bpf import Bench
from tests.support.stack_depths import fixed_depths
from tests.support.worker import ENTRY

EXAMPLES = Path(__file__).parents[2] / "examples"
LOG_STATS = 4

SHAPES = """
#include "dtl.h"

DTL_STATIC(add_step, u64 step, u64 *sum) { *sum += step; return 0; }
DTL_IMPORT(fill, u64 *words);
DTL_STATIC(fill, u64 *words) { words[0] = words[4] = bpf_ktime_get_ns(); return 0; }

DTL_PROGRAM(bare, void *context) { return 0; }
DTL_PROGRAM(narrow, void *context) { return DTL_KERNEL(u8, 0) & 1; }
DTL_PROGRAM(for_helper, void *context) { char text[70]; return !bpf_get_current_comm(text, 70); }
DTL_PROGRAM(for_callee, void *context) { u64 words[5]; fill(words); return words[4] & 1; }
DTL_PROGRAM(looping, void *context)
{
    u64 sum = 0;
    bpf_loop(5, DTL_CALLBACK(add_step), &sum, 0);
    return sum & 1;
}
DTL_PROGRAM(indexed, void *context)
{
    volatile u8 bytes[32] = {};
    return bytes[bpf_get_prandom_u32() & 31] & 1;
}

DTL_IMPORT(clause_7);
DTL_FUNCTION(clause_7) { char text[49]; return bpf_get_current_comm(text, 49); }
DTL_PROGRAM(calls_deep, void *context) { return clause_7() & 1; }
DTL_PROGRAM(at_the_limit, void *context) { char text[48]; return !bpf_get_current_comm(text, 48); }
"""

ARGUMENTS = [f"arg{n}" for n in range(10)]
DEMANDING = [
    f"trace(({' + '.join(ARGUMENTS)}) * pid + ({' ^ '.join(ARGUMENTS)}));",
    f"trace({' - ('.join(ARGUMENTS)}{')' * 9});",
    f"@wide[{', '.join(ARGUMENTS)}, execname] = llquantize(arg0, 10, 0, 6, 20, arg2);",
    *(f"@{name}[pid, probefunc] = {name}(arg0 / arg1);" for name in ("min", "avg", "stddev")),
    "@s[ustack(), stack(), ufunc(arg0)] = lquantize(ustackdepth, 0, 9); printa(@s); trunc(@s, 5);",
    "self->y[arg0, arg1] = 1; self->y[arg2, arg3] += self->y[arg4, arg5] * self->y[arg0, arg5];",
    "trace(substr(strjoin(copyinstr(arg0), execargs), index(execname, cleanpath(probefunc)), 3));",
    "this->p = (char *)alloca(64); bcopy(copyin(arg0, arg1), this->p + arg2, arg3);",
    'self->id = speculation(); speculate(self->id); printf("%s", dirname(copyinstr(arg1)));',
    "commit(self->id);",
]


class Anywhere(Lifecycle):
    def target(self):
        return 1

    def match(self, description):
        return super().match(description) or [Probe("pid1", "", "", description.name)]

    def values(self, probe):
        return {"lock": Argument(UINTPTR)}  # as the wall probes offer it


def too_deep(script, *arguments):
    settings = {"world": Anywhere(), "options": Options(argref=True, defaultargs=True)}
    functions = compile_units([Unit("script", c_text(script, *arguments, **settings))])
    assert "dtl_dispatch" in functions
    return {n: f.stack_bytes for n, f in functions.items() if f.stack_bytes > MOST_STACK_BYTES}


@pytest.fixture
def figures(monkeypatch):
    """Collects (name, dtl's depth, the verifier's) for each function that is loaded."""
    found, links = [], []
    link, bpf = Linker.link, program.bpf

    def noting(*arguments, **options):
        links.append(link(*arguments, **options))
        return links[-1]

    def logging(command, attributes):
        name = attributes[48:64].rstrip(b"\0").decode() if command == Command.PROG_LOAD else ""
        if not links or name != links[-1].functions[0][1].name[:15]:
            return bpf(command, attributes)
        log = bytearray(1 << 16)
        struct.pack_into("IIQ", attributes, 24, LOG_STATS, len(log), address(log))
        descriptor = bpf(command, attributes)
        ours = {function.name: function.stack_bytes for _, function in links.pop().functions}
        text = log.partition(b"\0")[0].decode()
        theirs = re.findall(r"(?m)^subprog \d+ \((\w+)\).* stack (\d+)$", text)
        if not theirs:  # Older kernels give no names, and leave out functions that are dead.
            depths = re.search(r"stack depth ([\d+]+)", text)[1].split("+")
            theirs = list(zip(ours, depths, strict=True)) if len(depths) == len(ours) else []
        found.extend((name, ours[name], -(-int(depth) // 8) * 8) for name, depth in theirs)
        return descriptor

    monkeypatch.setattr(Linker, "link", noting)
    monkeypatch.setattr(program, "bpf", logging)
    return found


@pytest.mark.kernel
def test_each_way_of_using_the_stack_is_measured_as_the_verifier_does(figures):
    entries = {"bare": 0, "narrow": 8, "for_helper": 80, "for_callee": 48, "looping": 32}
    with Bench(SHAPES) as bench:
        for entry in [*entries, "indexed"]:
            bench.load(entry)
    assert [ours for _, ours, _ in figures] == [theirs for _, _, theirs in figures]
    assert entries.items() <= {name: ours for name, ours, _ in figures}.items()


@pytest.mark.kernel
def test_the_verifier_never_finds_a_real_function_deeper(figures, worker):
    script = "".join(f"{ENTRY} {{ {statement} }}\n" for statement in DEMANDING)
    with dtl.Session(script, pid=worker().pid):
        assert len(figures) > len(DEMANDING)
    assert [each for each in figures if each[2] > each[1]] == []
    assert sum(ours == theirs for _, ours, theirs in figures) > 0.8 * len(figures)


def test_the_fixed_c_is_within_the_limit():
    depths = fixed_depths()
    assert {"dtl_uprobe", "dtl_walk", "dtl_index", "dtl_find_goroutine"} <= depths.keys()
    assert {name: depth for name, depth in depths.items() if depth > MOST_STACK_BYTES} == {}


def test_the_examples_are_within_the_limit():
    scripts = [path.read_text() for path in sorted(EXAMPLES.glob("*.d"))]
    with_uprobes = [script for script in scripts if re.search(r"(?m)^\w+\$target:", script)]
    assert len(with_uprobes) > 5
    assert [too_deep(script, "main", "1") for script in with_uprobes] == [{}] * len(with_uprobes)


@pytest.mark.parametrize("on_error", ["trace(arg2 / arg1);", "ustack();"])
def test_demanding_clauses_and_many_handlers_of_faults_are_within_the_limit(on_error):
    clauses = [f"BEGIN {{ {statement} }}" for statement in DEMANDING]
    clauses += [f"BEGIN, ERROR {{ x = 1 / arg0; {on_error} }}"] * 35
    assert too_deep("\n".join(clauses)) == {}


@pytest.mark.parametrize("seed", range(2))
def test_random_clauses_are_within_the_limit(seed):
    namespace = checked(DECLARATIONS)[1]
    statements = any_statements(
        seed, lambda each: not errors(f"BEGIN {{ {each} }}", namespace=namespace), 80
    )
    clauses = (f"BEGIN {{ {' '.join(statements[n : n + 4])} }}" for n in range(0, 80, 4))
    assert too_deep(DECLARATIONS + "\n".join(clauses)) == {}
    assert too_deep(IntegerProgram(seed, 30).as_d()) == {}


@pytest.mark.kernel
@pytest.mark.parametrize("entry", ["for_helper", "calls_deep"])
def test_a_deep_function_loads_just_where_its_own_code_has_no_private_stack(entry, monkeypatch):
    with Bench(SHAPES) as bench:
        with monkeypatch.context() as unchecked:  # The program is never attached.
            unchecked.setattr(program, "require_safe", lambda *_: None)
            image = private_stacks._machine_code(bench.load(entry, ProgramKind.UPROBE).fd)
        # add %gs:this_cpu_off, %r9; or mrs x10, tpidr_el1 or tpidr_el2
        is_private = re.search(rb"\x65\x4c\x03\x0c\x25|[\x8a\x4a]\xd0[\x38\x3c]\xd5", image)
        if is_private:
            with pytest.raises(DtlError, match="would share it between threads"):
                bench.load(entry, ProgramKind.UPROBE)
        else:
            assert bench.load(entry, ProgramKind.UPROBE).fd >= 0


@pytest.mark.kernel
def test_a_kernel_that_hides_its_code_gets_no_deep_uprobe(monkeypatch):
    monkeypatch.setattr(private_stacks, "_machine_code", lambda _: None)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "6.13.0", "", "")))
    with Bench(SHAPES) as bench:
        bench.load("at_the_limit", ProgramKind.UPROBE)
        bench.load("calls_deep", ProgramKind.TRACEPOINT)
        with pytest.raises(DtlError, match=r"clause 7 needs \d+ bytes .*kptr_restrict.*split"):
            bench.load("calls_deep", ProgramKind.UPROBE)


@pytest.mark.parametrize(
    ("machine", "code", "on_stack"),
    [
        ("x86_64", "55 4889e5 4881ec40000000 31c0 488945c0 c9c3", True),
        ("x86_64", "55 4889e5 4883ec40 31c0 488945c0 c9c3", True),
        ("x86_64", "55 4889e5 49b9508800c0ffe8ffff 654c030c2510a0b082 31c0 498941c0 c9c3", False),
        ("x86_64", "55 4889e5 4883ec08 31c0 c9c3", False),
        ("aarch64", "fd7bbfa9 f9030091 ff0301d1 070080d2", True),
        ("aarch64", "fd7bbfa9 8ad038d5 7b030a8b 790301d1 070080d2", False),
    ],
)
def test_only_a_frame_of_the_full_depth_counts_as_evidence(machine, code, on_stack):
    assert keeps_frame_on_stack(bytes.fromhex(code), 64, machine) == on_stack
