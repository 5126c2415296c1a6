"""From call-frame information to tables. None of this needs root."""

import random
import re
from bisect import bisect_right

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from dtl.unwind import interpreter, rules
from dtl.unwind.cfi import FrameSection, fdes
from dtl.unwind.pages import pack_tree, rule_in
from dtl.unwind.rules import SAME, Kind, Rule, Where
from dtl.unwind.sources import eh_frame, function_ranges
from dtl.unwind.tables import unwind_table
from tests.unwind.oracles import NAMES, open_module, readelf_rows
from tests.unwind.support import PROGRAMS

LIBRARIES = ["/lib/x86_64-linux-gnu/libc.so.6", "/usr/aarch64-linux-gnu/lib/libc.so.6"]
CROSS = "aarch64-linux-gnu-gcc"


def assert_agrees_with_readelf(path, at_least):
    module = open_module(path)
    table, registers = unwind_table(module), rules.BY_MACHINE[module.machine]
    names, rows, compared = NAMES[module.machine], readelf_rows(path), 0
    for address, row in rows.items():
        rule = table.rule_at(module.offset_of(address))
        if rule.kind is not Kind.FRAME or row["CFA"] == "exp" or names[registers.sp] in row:
            continue
        assert f"{names[rule.base]}{rule.offset:+}" == row["CFA"], hex(address)
        columns = ("ra", names[registers.fp], names[registers.spare])
        for column, (where, value) in zip(columns, (rule.ra, rule.fp, rule.spare), strict=True):
            slot = re.fullmatch(r"c(-\d+)", row.get(column, ""))
            if where is Where.SAME and slot and rule.base == registers.sp:
                assert int(slot[1]) < -rule.offset, f"{address:#x}: the slot is not popped yet"
            elif where is Where.LOST and slot and column == columns[2]:
                assert int(slot[1]) < -32767, f"{address:#x}: the offset fits a rule"
            elif where is Where.AT_CFA or row.get(column, "u").startswith("c"):
                assert (where, f"c{value:+}") == (Where.AT_CFA, row[column]), hex(address)
        compared += 1
    assert compared >= max(at_least, 0.8 * len(rows))


@pytest.mark.parametrize("path", LIBRARIES)
def test_libc_agrees_with_readelf(path):
    assert_agrees_with_readelf(path, 10_000)


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-O2 -g -fno-asynchronous-unwind-tables"),
        ("gcc", "-O2 -g -gz -gdwarf64 -fno-dwarf2-cfi-asm -fno-asynchronous-unwind-tables"),
        ("clang", "-O2 -fuse-ld=lld"),
        (CROSS, "-O2 -mbranch-protection=standard"),
    ],
)
def test_programs_agree_with_readelf(build, compiler, flags):
    assert_agrees_with_readelf(build(PROGRAMS / "shapes.c", *flags.split(), compiler=compiler), 40)


def test_function_ranges_agree_with_pyelftools(build):
    program = build(PROGRAMS / "shapes.c", "-O2")
    with open(program, "rb") as file:
        entries = ELFFile(file).get_dwarf_info().EH_CFI_entries()
    headers = [entry.header for entry in entries if isinstance(entry, FDE)]

    expected = [(h.initial_location, h.initial_location + h.address_range) for h in headers]
    assert function_ranges(open_module(program)) == sorted(expected)


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_plt_stub_has_pushed_a_word_from_its_twelfth_byte(build, linker):
    module = open_module(build(PROGRAMS / "many.c", "-O2", "-Wl,-z,lazy", f"-fuse-ld={linker}"))
    table, plt = unwind_table(module), module.section(".plt")

    def heights(*places):
        return [table.rule_at(plt.offset + place).offset for place in places]

    assert heights(0, 6) == [16, 24]
    for stub in range(16, plt.size, 16):
        assert heights(stub, stub + 6, stub + 11) == [8, 8, 16]


def test_an_aarch64_leaf_returns_through_the_link_register(build):
    module = open_module(build(PROGRAMS / "shapes.c", "-O2", compiler=CROSS))
    rule = unwind_table(module).rule_at(module.offset_of(module.functions.named("leaf")[0].address))

    assert rule == Rule(Kind.FRAME, 31, 0, (Where.IN_REGISTER, 30))


def test_a_popped_register_is_restored_and_one_in_the_red_zone_is_not(build, tmp_path):
    source = tmp_path / "slots.s"
    source.write_text("""
        .globl main; .type main, @function
        main: .cfi_startproc
            push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16
            mov %rbx, -16(%rsp); .cfi_offset %rbx, -32
            pop %rbp; .cfi_def_cfa_offset 8
            ret
        .cfi_endproc; .size main, . - main
        .section .note.GNU-stack
    """)
    module = open_module(build(source))
    main = module.functions.named("main")[0]
    end = module.offset_of(main.address + main.size)
    at_pop, at_return = (unwind_table(module).rule_at(end - back) for back in (2, 1))

    assert (at_pop.fp, at_return.fp) == ((Where.AT_CFA, -16), SAME)
    assert at_pop.spare == at_return.spare == (Where.AT_CFA, -32)


SAVED = st.tuples(st.sampled_from(Where), st.integers(-(1 << 31), (1 << 31) - 1))
RULES = st.builds(
    Rule,
    st.sampled_from(Kind),
    st.integers(0, 32),
    st.integers(-9999, 9999),
    SAVED,
    SAVED,
    st.tuples(st.sampled_from(Where), st.integers(-32767, 32767)),
    st.integers(0, 31),
    st.integers(0, 99),
    st.integers(0, 7),
    st.integers(0, 255),
)


@given(
    st.lists(RULES, min_size=1, max_size=12),
    st.sampled_from([1, 511, 512, 513, 3000]),
    st.integers(),
)
def test_pages_give_back_the_rows(some, count, seed):
    chance = random.Random(seed)
    offsets = [0, *sorted(chance.sample(range(1, 1 << 31), count - 1))]
    found = [rule._replace(offset=chance.randrange(40)) for rule in chance.choices(some, k=count)]
    tree = pack_tree(offsets, found)

    for row in {0, count - 1, *chance.choices(range(count), k=20)}:
        for offset in (max(offsets[row] - 1, 0), offsets[row], offsets[row] + 1):
            assert rule_in(tree, offset) == found[bisect_right(offsets, offset) - 1]


def test_a_table_of_three_full_levels():
    count = 512 * 512 + 700
    some = [Rule(Kind.FRAME, 7, 8 * n) for n in range(7)]
    tree = pack_tree(range(count), [some[n % 7] for n in range(count)])

    assert all(rule_in(tree, n) == some[n % 7] for n in range(count - 1, 0, -331))


def test_a_frame_too_large_for_a_rule_is_left_to_the_frame_pointer():
    huge = Rule(Kind.FRAME, 7, 1 << 40, (Where.AT_CFA, -8), SAME)

    assert rule_in(pack_tree([0], [huge]), 5) == rules.GUESS


def test_damaged_entries_never_raise(build):
    sound = eh_frame(open_module(build(PROGRAMS / "shapes.c", "-O2")))
    chance, complaints = random.Random(1), []
    for _ in range(3000):
        data = bytearray(sound.data[: chance.choice([None, chance.randrange(1, len(sound.data))])])
        for _ in range(chance.randint(1, 6)):
            data[chance.randrange(len(data))] = chance.choice(
                [0, 0x80, 0xFF, chance.randrange(256)]
            )
        section = FrameSection(bytes(data), sound.address, debug=chance.random() < 0.1)
        for span in interpreter.spans(section, rules.X86_64, complaints.append):
            assert span.steps[0] == 0
            assert list(span.steps) == sorted(span.steps)
            assert len(span.steps) == len(span.rules)

    assert len(set(complaints)) > 5


def test_a_damaged_file_gives_a_warning_and_a_table(build, tmp_path):
    program = build(PROGRAMS / "shapes.c", "-O2")
    module = open_module(program)
    leaf, frames = module.functions.named("leaf")[0].address, module.section(".eh_frame")
    data = bytearray(program.read_bytes())
    data[frames.offset : frames.offset + frames.size] = b"\xee" * frames.size
    (tmp_path / "damaged").write_bytes(data)

    for _ in range(2):  # the second run must not take it from the cache in silence
        warnings = []
        table = unwind_table(open_module(tmp_path / "damaged", warnings.append))
        assert table.rule_at(module.offset_of(leaf)) == Rule(Kind.FRAME, 7, 8, (Where.AT_CFA, -8))
        assert ["call-frame information" in w and "damaged" in w for w in warnings] == [True]


@pytest.mark.parametrize("compiler", ["gcc", CROSS])
def test_files_damaged_anywhere_give_a_table(build, tmp_path, compiler):
    sound = build(PROGRAMS / "shapes.c", "-O2", "-Wl,-z,max-page-size=4096", compiler=compiler)
    module, chance = open_module(sound), random.Random(2)
    places = [(s.offset, s.size) for s in map(module.section, (".text", ".eh_frame"))]
    places += [(16, 800), (module.elf.blob.size - 2000, 2000)]
    for number in range(150):
        data = bytearray(sound.read_bytes())
        for start, size in chance.choices(places, k=20):
            data[start + chance.randrange(size)] = chance.choice([0, 0xFF, chance.randrange(256)])
        (path := tmp_path / str(number)).write_bytes(data)
        if damaged := open_module(path, lambda _: None):
            assert unwind_table(damaged).rule_at(places[0][0]).kind in Kind


@pytest.mark.parametrize(
    ("path", "registers"), [*zip(LIBRARIES, rules.BY_MACHINE.values(), strict=True)]
)
def test_phrases_give_the_rules_that_single_instructions_give(path, registers):
    section = eh_frame(open_module(path))
    slow = {fde[0]: interpreter.span_of(fde, registers) for fde in fdes(section, pytest.fail)}
    fast = list(interpreter.spans(section, registers, pytest.fail))
    ordinary = [
        s for s in fast if s.rules != (rules.SIGNAL,) and not slow[s.start].rules[-1].addend
    ]

    assert len(ordinary) > 3000
    assert ordinary == [slow[span.start] for span in ordinary]
