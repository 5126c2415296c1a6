"""Location expressions that no compiler is sure to write, run in the kernel and by gdb."""

import os
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.binary.dwarf import expressions, terms
from dtl.binary.files import MALFORMED
from dtl.providers import operations
from tests.lines import oracle

ARGUMENTS = {"x86_64": (5, 4, 1), "aarch64": (0, 1, 2)}[os.uname().machine]  # by DWARF number
MAIN = """
long cells[2] = { -0x123456789abcdef, 77 };
void probed(long, long, long *);
int main(void) { probed(-1000003, 41, cells); probed(1L << 62, -7, cells); return 0; }
"""
# The base types lie at these offsets in the unit.
LONG, INT, UCHAR, ULONG = range(33, 33 + 4 * 5, 5)
PROGRAM = """
    .text
    .globl probed
    .type probed, %function
    .file 1 "made.c"
probed:
    .cfi_startproc
    .loc 1 1
    nop
    .loc 1 2
    nop
    .loc 1 3
    ret
    .cfi_endproc
    .size probed, . - probed
end:
    .section .note.GNU-stack, "", %progbits
    .section .debug_abbrev
abbreviations:
    .byte 1, 0x11, 1, 0x10, 0x17, 0x11, 1, 0x12, 1, 0x13, 0x0b, 0, 0
    .byte 2, 0x24, 0, 0x0b, 0x0b, 0x3e, 0x0b, 3, 8, 0, 0
    .byte 3, 0x2e, 1, 3, 8, 0x11, 1, 0x12, 1, 0, 0
    .byte 4, 0x34, 0, 3, 8, 0x49, 0x13, 2, 0x18, 0, 0, 0
    .section .debug_line
table:
    .section .debug_info
    .long 2f - 1f
1:  .short 4
    .long abbreviations
    .byte 8, 1
    .long table
    .quad probed, end
    .byte 12
    .byte 2, 8, 5, 'l', 0, 2, 4, 5, 'i', 0, 2, 1, 7, 'c', 0, 2, 8, 7, 'u', 0
    .byte 3
    .string "probed"
    .quad probed, end
{variables}
    .byte 0, 0
2:
"""
PLUS, MINUS, MUL, AND, OR, XOR, DIV, MOD, SHL, SHR, SHRA = (
    34,
    28,
    30,
    26,
    33,
    39,
    27,
    29,
    36,
    37,
    38,
)
DUP, DROP, OVER, SWAP, ROT, ABS, NEG, NOT, BRA, SKIP = 18, 19, 20, 22, 23, 25, 31, 32, 40, 47
CONVERT, STACK_VALUE, PIECE, BIT_PIECE = 0xF7, 0x9F, 0x93, 0x9D


def number(chance, depth):
    """An expression that leaves one more number of the generic type on the stack."""
    if not depth:
        return chance.choice(
            [
                [0x70 + chance.choice(ARGUMENTS[:2]), chance.randrange(128)],
                [0x70 + ARGUMENTS[2], chance.randrange(8), 0x94, chance.choice((1, 2, 4, 8))],
                [0x09, chance.randrange(256)],
                [0x30 + chance.randrange(32)],
            ]
        )
    first, second, third = (number(chance, chance.randrange(depth)) for _ in range(3))
    typed = [CONVERT, chance.choice((INT, UCHAR, ULONG))]
    any_sign = chance.choice((PLUS, MINUS, MUL, AND, OR, XOR, DIV, MOD))
    return chance.choice(
        [
            [*first, *second, any_sign],
            [*first, *second, chance.randrange(41, 47)],  # a comparison
            [*first, *second, 0x08, 63, AND, chance.choice((SHL, SHR, SHRA))],
            [*first, chance.choice((ABS, NEG, NOT))],
            [*first, *typed, *second, *typed, any_sign, CONVERT, LONG, CONVERT, 0],
            [*first, *second, *third, ROT, MINUS, SWAP, DUP, MUL, XOR],
            [*first, *second, OVER, MINUS, SWAP, DROP],
            [*first, *second, *third, BRA, 4, 0, PLUS, SKIP, 1, 0, MINUS],
        ]
    )


def location(chance):
    value, other = ([*number(chance, depth), STACK_VALUE] for depth in (3, 1))
    memory, register = [0x70 + ARGUMENTS[2], 3], [0x50 + ARGUMENTS[0]]
    return chance.choice(
        [
            value,
            value,
            [*other, PIECE, 3, *memory, PIECE, 1, *register, PIECE, 4],
            [*register, BIT_PIECE, 13, 9, *other, BIT_PIECE, 51, 0],
            [0x9E, 2, 1, 2, PIECE, 2, *other, PIECE, 6],
        ]
    )


@pytest.mark.kernel
def test_random_expressions_give_what_gdb_does(build, tmp_path):
    chance, variables = random.Random(1), []
    for index in range(60):
        data = location(chance)
        variables += [".byte 4", f'.string "v{index}"', f".long {LONG}", f".uleb128 {len(data)}"]
        variables.append(f".byte {', '.join(map(str, data))}")
    source = tmp_path / "made.s"
    source.write_text(PROGRAM.format(variables="\n".join(variables)))
    program = build(MAIN, source)

    outcome = oracle.compare(oracle.Subject([program], "a.out", program), ["made.c:2"], tmp_path)

    assert not outcome.wrong and not outcome.unsteady
    assert outcome.by_both >= 100  # the rest have too many branches, or a signed remainder


class AnyFrame:
    def register(self, number):
        return terms.register(operations.host().dwarf[number % 8])

    entry_value = register

    def base(self):
        return self.register(7)

    cfa = base

    def in_file(self, address):
        return terms.constant(address)


@given(
    st.binary(max_size=24) | st.randoms().map(location).map(bytes), st.integers(1, 40), st.data()
)
def test_any_bytes_give_pieces_that_tile_the_value_or_an_error(data, size, draw):
    if data and draw.draw(st.booleans()):
        at = draw.draw(st.integers(0, len(data) - 1))
        data = data[:at] + draw.draw(st.binary(min_size=1, max_size=2)) + data[at + 1 :]
    unit = SimpleNamespace(offset_size=4, data=b"", indexed_address=int)
    try:
        pieces = expressions.evaluate(unit, data, AnyFrame(), size)
    except MALFORMED:
        return
    assert [0, *(each.end for each in pieces)] == [*(each.start for each in pieces), 8 * size]
    assert operations.rows(1, 0, 0, ((each, 0) for each in pieces))
