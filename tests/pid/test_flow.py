"""Finding a function's code and exits, for both architectures, against objdump."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.arch.base import Flow
from dtl.binary.usdt import parse_arguments
from dtl.providers.pid.flow import explore
from dtl.providers.pid.prototypes import parameters
from tests.pid.support import PROGRAMS, address_of, analysis_of
from tests.support.tools import instructions

TOOLS = ["", "aarch64-linux-gnu-"]


@pytest.mark.parametrize("tools", TOOLS)
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_all_of_a_compiled_function_is_found(build, tools, level):
    program = build(PROGRAMS / "exits.c", level, compiler=f"{tools}gcc")
    with analysis_of(program) as analysis:
        for name in ("cases", "labels", "rarely", "sometimes", "abandon", "main"):
            rows = instructions(program, f"--disassemble={name}", prefix=tools).items()
            entry = address_of(analysis, name)
            found = {each.address for each in analysis.body(entry).instructions}
            assert found >= {address for address, text in rows if not re.search("nop|xchg", text)}
            outline = analysis.outline(entry)
            returns = {each.address for each in outline.exits if each.returns}
            assert returns >= {address for address, text in rows if text.startswith("ret")}
            assert outline.complete
        assert not any(
            each.destination for each in analysis.outline(address_of(analysis, "cases")).exits
        )


def test_aarch64_tail_calls_and_data(build):
    with analysis_of(
        build(PROGRAMS / "exits.c", "-O2", compiler="aarch64-linux-gnu-gcc")
    ) as analysis:
        (jump,) = analysis.outline(address_of(analysis, "middle")).exits
        assert jump.target == address_of(analysis, "leaf")
        (jump,) = analysis.outline(address_of(analysis, "by_pointer")).exits
        assert jump.destination.base == "x16"
    with analysis_of(build(PROGRAMS / "text_data.c", compiler="aarch64-linux-gnu-gcc")) as analysis:
        counts = {
            name: len(analysis.body(address_of(analysis, name)).instructions)
            for name in ("skips", "trails", "aborts", "tabled")
        }
        assert counts == {"skips": 3, "trails": 3, "aborts": 4, "tabled": 8}


def test_aarch64_argument_places(build):
    with analysis_of(
        build(PROGRAMS / "typed.c", "-O0", "-g", compiler="aarch64-linux-gnu-gcc")
    ) as analysis:
        found = [
            each.operand and each.operand[:3]
            for each in parameters(analysis, address_of(analysis, "mixed"))
        ]
    registers = [(f"x{n}", 0, False) for n in range(8)]
    assert found == [None, registers[0], None, *registers[3:], ("sp", 0, True), ("sp", 8, True)]


@pytest.mark.parametrize("tools", TOOLS)
def test_any_bytes_are_explored_within_their_bounds(build, tools):
    with analysis_of(build(PROGRAMS / "exits.c", "-O2", compiler=f"{tools}gcc")) as analysis:
        function = analysis.code.function(address_of(analysis, "main"))
        real = analysis.module.read

        @given(st.binary(min_size=1, max_size=200))
        def check(noise):
            def read(address, size):
                inside = 0 <= address - function.address < len(noise)
                return noise[address - function.address :][:size] if inside else real(address, size)

            analysis.module.read = read
            body = explore(
                analysis.code, function._replace(size=len(noise), cold=()), function.address
            )
            ranges = body.outline().ranges
            for each in body.instructions:
                assert each.flow is not Flow.INVALID
                assert any(start <= each.address and each.end <= end for start, end in ranges)

        check()


def test_usdt_argument_lists():
    assert parse_arguments("-4@%edi 8f@[sp, 16] %rax") == (
        (4, True, False, "%edi"),
        (8, False, True, "[sp, 16]"),
        (8, False, False, "%rax"),
    )
