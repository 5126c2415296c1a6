"""Rules by disassembly, held to the call-frame information that the compiler would have written."""

import subprocess
from collections import Counter

import pytest

from dtl.arch.machines import for_name
from dtl.unwind import rules
from dtl.unwind.inference import infer
from dtl.unwind.rules import Kind, Where
from dtl.unwind.sources import function_ranges
from dtl.unwind.sweep import Code
from dtl.unwind.tables import unwind_table
from tests.unwind.oracles import open_module
from tests.unwind.support import PROGRAMS


def verdicts(path, tmp_path, *stripping):
    """How the rule inferred for each instruction compares with the true one."""
    bare = tmp_path / "bare"
    subprocess.run(
        ["llvm-objcopy", "-R", ".eh_frame", "-R", ".eh_frame_hdr", *stripping, path, bare],
        check=True,
    )
    module, without = open_module(path), open_module(bare)
    architecture, truth, inferred = (
        for_name(module.machine),
        unwind_table(module),
        unwind_table(without),
    )
    assert inferred.outline.status == "disassembly only"
    found = Counter()
    for start, end in function_ranges(module):
        for instruction in architecture.decode(module.read(start, end - start), start):
            true = truth.rule_at(module.offset_of(instruction.address))
            rule = inferred.rule_at(without.offset_of(instruction.address))
            if architecture.is_padding(instruction):
                continue
            if rule.kind is Kind.GUESS:
                found["unknown"] += 1
            else:
                found["right" if agree(true, rule) else "wrong"] += 1
    return found


def agree(true, rule):
    """While a frame is built or left, two bases and two places of a register can both be right."""
    slots = [
        (a, b) for a, b in ((true.ra, rule.ra), (true.fp, rule.fp)) if a[0] is b[0] is Where.AT_CFA
    ]
    same_cfa = true.base != rule.base or true.offset == rule.offset
    return true.kind is rule.kind and same_cfa and all(a == b for a, b in slots)


@pytest.mark.parametrize("stripping", [(), ("--strip-all",)])
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-O0"),
        ("gcc", "-Os"),
        ("gcc", "-O2 -fstack-protector-all"),
        ("clang", "-O2"),
        ("aarch64-linux-gnu-gcc", "-O0"),
        ("aarch64-linux-gnu-gcc", "-O2 -mbranch-protection=standard"),
    ],
)
def test_no_rule_is_wrong(build, tmp_path, compiler, flags, stripping):
    found = verdicts(
        build(PROGRAMS / "shapes.c", *flags.split(), compiler=compiler), tmp_path, *stripping
    )

    assert not found["wrong"]
    assert found["right"] > 2 * found["unknown"]


def test_a_real_library(tmp_path):
    found = verdicts("/lib/x86_64-linux-gnu/libz.so.1", tmp_path)

    assert not found["wrong"]
    assert found["right"] > 0.97 * found.total() > 10_000


def rules_of(machine_code):
    code = Code(0x1000, bytes.fromhex(machine_code))
    (span,) = infer([code], [0x1000], 0, for_name("x86_64"), rules.X86_64)
    return span.rules


def test_code_that_leaves_a_frame_it_did_not_build_is_unknown():
    assert rules_of("50 58 4889ec 5d c3") == (rules.GUESS,)  # push; pop; mov %rbp,%rsp; pop; ret


def test_a_case_that_ends_with_a_call_is_confirmed_by_the_code_that_it_runs_into():
    # push %rax; jz out; jmp *%rax; mov %eax,%edi; call *%rsi; out: pop %rax; ret
    assert rules.GUESS not in rules_of("50 7406 ffe0 89c7 ffd6 58 c3")


def test_a_cleared_frame_pointer_marks_a_threads_start_unless_it_returns():
    assert rules_of("31ed ffd7 f4")[1] == rules.OUTERMOST  # xor %ebp,%ebp; call *%rdi; hlt
    assert rules.OUTERMOST not in rules_of("31ed ffd7 c3")
