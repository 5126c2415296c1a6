"""Decoding against objdump, and the model of the kernel's uprobes against the kernel."""

import platform

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.abi.linkage import ProgramKind, Site, Uprobes
from dtl.arch.base import Flow, Operand, StackEffect
from dtl.arch.machines import for_name, host
from tests.pid.support import analysis_of
from tests.support.bpf import Bench
from tests.support.tools import instructions, libc, run

X86, ARM = for_name("x86_64"), for_name("aarch64")


def one(arch, code):
    (instruction,) = arch.decode(bytes.fromhex(code), 0x1000)
    return instruction


@pytest.mark.parametrize("tools", ["", "aarch64-linux-gnu-"])
def test_libc_decodes_as_objdump_has_it(tools):
    """The end of the text is where the vector routines are."""
    with analysis_of(libc(tools)) as analysis:
        module, arch = analysis.module, analysis.code.arch
        text = module.section(".text")
        end = text.address + text.size
        start = module.functions.next_start(end - (250 << 10))
        decoded = list(analysis.code.decode(start, end))
        code = module.read(start, end - start)
    bounds = [f"--start-address={start}", f"--stop-address={end}"]
    listed = instructions(libc(tools), "-dz", *bounds, prefix=tools)
    assert [each.address for each in decoded] == list(listed)
    reachable = {
        *arch.far_jumps(code, start),
        *(target for _, target in arch.near_jumps(code, start)),
    }
    for each, shown in zip(decoded, listed.values(), strict=True):
        if each.target is not None and each.mnemonic != "xbegin":
            assert f"{each.target:x} <" in shown
            assert each.target in reachable


@given(st.sampled_from([X86, ARM]), st.binary(max_size=120))
def test_any_bytes_are_covered_and_classified(arch, code):
    decoded = list(arch.decode(code, 0x1000))
    assert b"".join(each.code for each in decoded) == code
    list(arch.references(decoded))
    for each in decoded:
        assert arch.probing(each).possible <= (each.flow is not Flow.INVALID)
        assert arch.effect(each) is None or each.flow is Flow.NEXT
        arch.stack_effect(each)


@pytest.mark.kernel
def test_the_kernel_accepts_all_that_is_called_possible(build, spawn):
    arch = host()
    with analysis_of(libc()) as analysis:
        module = analysis.module
        text = module.section(".text")
        kinds = {
            (each.mnemonic, each.code[0], len(each.code)): each
            for each in analysis.code.decode(text.address, text.address + text.size)
        }
        offered = [module.offset_of(i.address) for i in kinds.values() if arch.probing(i).possible]
        target = spawn(build('#include <unistd.h>\nint main() { write(1, "\\n", 1); pause(); }'))
        target.stdout.readline()
        with Bench('#include "dtl.h"\nDTL_PROGRAM(idle, void *context) { return 0; }') as bench:
            sites = tuple(Site(offset, 0) for offset in offered)
            bench.attach(
                bench.load("idle", ProgramKind.UPROBE),
                Uprobes(module.open_path, "libc", target.pid, sites),
            )
    assert len(offered) > 100 and bench.warnings == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("55", "EMULATED"),  # push rbp
        ("e800000000", "EMULATED"),
        ("f30f1efa", "STEPPED"),  # endbr64
        ("f0ff0f", "REFUSED"),  # lock dec
        ("3effe0", "REFUSED"),  # notrack jmp
        ("c5f96ec6", "REFUSED"),  # vmovd
        ("c5fd740f", "UNSAFE"),  # vpcmpeqb, whose opcode is that of je
        ("4990", "UNSAFE"),  # xchg r8, rax, whose opcode is that of nop
        ("f3a4", "UNSAFE"),  # rep movsb
        ("9c", "UNSAFE"),  # pushf
    ],
)
def test_x86_probing(code, expected):
    assert X86.probing(one(X86, code)).name == expected


@pytest.mark.parametrize(
    ("arch", "code", "expected"),
    [
        (X86, "55", StackEffect(-8, saves=(("rbp", -8),))),
        (X86, "4883c480", StackEffect(-128)),
        (X86, "4889e5", StackEffect(fp_from_sp=0)),
        (X86, "488d65d8", StackEffect(None, sp_from_fp=-40)),
        (X86, "4883e4f0", StackEffect(None)),
        (ARM, "fd7bbea9", StackEffect(-32, saves=(("x29", -32), ("x30", -24)))),
        (ARM, "fd7bc2a8", StackEffect(32, restores=("x29", "x30"))),
        (ARM, "fd030091", StackEffect(fp_from_sp=0)),
        (ARM, "ff0740d1", StackEffect(-4096)),
    ],
)
def test_stack_effects(arch, code, expected):
    assert arch.stack_effect(one(arch, code)) == expected


@pytest.mark.parametrize("arch", [X86, ARM])
def test_trap_samples(arch):
    runs = [list(arch.decode(code, 0)) for code in arch.trap_samples]
    assert [arch.probing(run[0]).name for run in runs] == ["EMULATED", "STEPPED"]
    assert [run[-1].flow for run in runs] == [Flow.RETURN] * 2


def is_taken(condition, value):
    return condition.table >> sum(bool(value & m) << n for n, m in enumerate(condition.masks)) & 1


if platform.machine() == "x86_64":

    def test_conditions_agree_with_the_processor(build):
        lines = "".join(
            f'asm volatile("push %1; popf; .byte 0x0f, {0x90 + code}, 0xc0"'
            ': "=a"(taken) : "r"(flags) : "cc");'
            f'printf("{code} %ld %d\\n", flags, taken);'
            for code in range(16)
        )
        source = f"""#include <stdio.h>
            int main(void) {{ char taken;
                for (long flags = 0; flags < 0x1000; flags++)
                    if (!(flags & ~0x8c5)) {{ {lines} }} }}"""
        rows = run(build(source)).splitlines()
        assert len(rows) == 16 * 32
        for code, flags, taken in (map(int, row.split()) for row in rows):
            assert is_taken(X86.condition(one(X86, f"{0x70 + code:x}00")), flags) == taken


def test_aarch64_conditions():
    greater, zero, bit = (
        ARM.condition(one(ARM, code)) for code in ("0c000054", "03000034", "010008b7")
    )
    assert [is_taken(greater, flags << 28) for flags in (0b0000, 0b0100, 0b1000, 0b1001)] == [
        1,
        0,
        0,
        1,
    ]
    assert (zero.register, is_taken(zero, 1 << 32), is_taken(zero, 1)) == ("x3", 1, 0)
    assert (bit.register, is_taken(bit, 1 << 33), is_taken(bit, 1 << 1)) == ("x1", 1, 0)


@pytest.mark.parametrize(
    ("arch", "text", "expected"),
    [
        (X86, "%r9d", Operand("r9")),
        (X86, "%bh", Operand("rbx", shift=8)),
        (X86, "$-5", Operand(displacement=-5)),
        (X86, "-20(%rbp)", Operand("rbp", -20, True)),
        (X86, "table(,%rax,4)", Operand("", 0, True, "rax", 4, "table")),
        (X86, "4+fields(%rip)", Operand("", 4, True, symbol="fields")),
        (X86, "%xmm0", None),
        (X86, "%fs:counter@tpoff", None),
        (ARM, "w3", Operand("x3")),
        (ARM, "-5", Operand(displacement=-5)),
        (ARM, "[sp, 16]", Operand("sp", 16, True)),
        (ARM, "[x1, w2, sxtw 2]", Operand("x1", 0, True, "x2", 4, narrow=True)),
        (ARM, "[x0, #:lo12:counter]", Operand(memory=True, symbol="counter")),
    ],
)
def test_usdt_operands(arch, text, expected):
    assert arch.operand(text) == expected


@pytest.mark.parametrize(
    ("code", "target", "slot"),
    [("90e8f0ffffff", 0xFF0, None), ("90ff1510000000", None, 0x1010), ("9041ffd4", None, None)],
)
def test_the_call_before_a_return_address(code, target, slot):
    call = X86.call_before(bytes.fromhex(code), 0x1000)
    assert (call.flow, call.target, call.slot) == (Flow.CALL, target, slot)
    assert X86.call_before(b"\x90" * 16, 0x1000) is None
