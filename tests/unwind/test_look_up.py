"""The kernel finds, in a file's own .eh_frame, the rules that Python builds under -x nolazy."""

import os
import random
import struct
from array import array

import pytest

from dtl.abi.headers import header
from dtl.abi.linkage import Library, data_map
from dtl.binary.modules import Modules
from dtl.collect import table_loader
from dtl.collect.table_loader import Chore, Needs, TableLoader
from dtl.config.options import Options
from dtl.runtimes.registry import RUNTIMES
from dtl.unwind import builder, interpreter, pages, regions, rules, tables
from dtl.unwind.library import library
from dtl.unwind.rules import RULE_BYTES, Kind, Rule
from dtl.unwind.runtime import Claim
from dtl.unwind.sources import eh_frame
from dtl.unwind.tables import unwind_table
from tests.support.bpf import Bench
from tests.unwind.support import PROGRAMS

pytestmark = pytest.mark.kernel

BATCH = 4096
FOUND = header("look_up_state.h")["SEEK_FOUND"]
ANSWER = struct.Struct(f"Q{RULE_BYTES}s")
LIBRARIES = f"/lib/{os.uname().machine}-linux-gnu"
ASKER = f"""
#include "walk_tables.h"

struct question {{ u64 word; union rule rule; }};
struct asked {{ u64 next, count, pc; struct question questions[{BATCH}]; }};

DTL_STATIC(ask_step, u64 step, struct dtl_firing **firing)
{{
    struct asked *asked = DTL_DATA(asked);
    struct look_up *l = &walk_of(*firing)->look_up;
    struct question *question = &asked->questions[asked->next % {BATCH}];

    if (!l->word) {{
        l->steps = 0;
        begin_look_up(l, question->word);
    }}
    if (dtl_look_up(*firing) == STAGE_LOOK_UP)
        return 0;
    *question = (struct question){{ l->stage, l->rule }};
    l->word = 0;
    return ++asked->next == asked->count;
}}

DTL_PROGRAM(ask, void *context)
{{
    u32 slot = 0;
    struct dtl_firing *f = bpf_map_lookup_elem(DTL_MAP(firings), &slot);

    if (!f)
        return 0;
    walk_of(f)->look_up.word = 0;
    walk_of(f)->regs[REG_PC] = ((struct asked *)DTL_DATA(asked))->pc;
    return bpf_loop(1 << 23, DTL_CALLBACK(ask_step), &f, 0) > 0;
}}
"""


class Kernel:
    def __init__(self, bench):
        self._program, self._asked = bench.load("ask"), bench.maps["asked"].memory
        self._modules, self.claims = [None], {}
        self.loader = TableLoader(
            bench.maps, self._modules.__getitem__, lambda _, x: unwind_table(x, self.claims)
        )

    def load(self, module, needs=table_loader.EVERYTHING):
        self._modules.append(module)
        self.loader.load(len(self._modules) - 1, needs)
        return len(self._modules) - 1

    def rules(self, number, offsets, code=bytes(32)):
        """None where the walk would be deferred. `code` lies around the frame's address."""
        found, memory = [], array("B", code)
        for first in range(0, len(offsets), BATCH):
            batch = offsets[first : first + BATCH]
            head = struct.pack("3Q", 0, len(batch), memory.buffer_info()[0] + len(code) // 2)
            data = head + b"".join(ANSWER.pack(number << 32 | each, b"") for each in batch)
            self._asked[: len(data)] = data
            self._program.run()
            assert struct.unpack_from("Q", self._asked) == (len(batch),)
            answers = ANSWER.iter_unpack(self._asked[len(head) : len(data)])
            found += [Rule.unpack(rule, 0) if stage == FOUND else None for stage, rule in answers]
        return found


@pytest.fixture(scope="module")
def kernel():
    asked = Library(maps=(data_map("asked", 24 + BATCH * ANSWER.size),))
    with Bench(ASKER, library(Options(), RUNTIMES), asked) as bench:
        yield Kernel(bench)


def both_ways(path, warn=pytest.fail):
    return [Modules(Options(nolazy=off), warn).of_path(str(path)) for off in (False, True)]


def changes(module):
    """The offsets on both sides of each change of rule, and of each function's ends."""
    spans = interpreter.spans(eh_frame(module), rules.BY_MACHINE[module.machine], lambda _: None)
    edges = {x.start + step for x in spans for step in (*x.steps, x.end - x.start)}
    code = [each for each in module.elf.sections if each.executable]
    near = (at + n for at in edges for n in (-1, 0) if any(x.holds(at + n) for x in code))
    return sorted(map(module.offset_of, near))


def assert_same_rules(kernel, path, every_byte=False):
    lazy, thorough = both_ways(path)
    offsets = changes(thorough)
    if every_byte:
        code = (each for each in lazy.elf.sections if each.executable)
        offsets = [x.offset + n for x in code for n in range(x.size)]
    table = unwind_table(lazy, kernel.claims)
    wanted = [*map(unwind_table(thorough, kernel.claims).rule_at, offsets)]

    assert table.outline.is_indexed
    for found in (kernel.rules(kernel.load(lazy), offsets), [*map(table.rule_at, offsets)]):
        wrong = [row for row in zip(offsets, found, wanted, strict=True) if row[1] != row[2]]
        assert wrong[:3] == []
    return wanted


@pytest.mark.parametrize("name", ["libc.so.6", "libm.so.6", "libstdc++.so.6"])
def test_real_libraries(kernel, name):
    found = assert_same_rules(kernel, f"{LIBRARIES}/{name}")

    assert len(set(found)) > 100


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", "-O2 -Wl,-z,lazy"), ("gcc", "-O0 -no-pie"), ("clang", "-O2 -fuse-ld=lld")],
)
def test_every_byte_of_a_program(kernel, build, compiler, flags):
    program = build(PROGRAMS / "shapes.c", *flags.split(), compiler=compiler)

    found = assert_same_rules(kernel, program, every_byte=True)

    assert {Kind.FRAME, Kind.OUTERMOST} <= {rule.kind for rule in found}


def test_a_runtimes_marks_are_added(kernel, build, monkeypatch):
    program = build(PROGRAMS / "shapes.c", "-O2")
    main = both_ways(program)[0].functions.named("main")[0]
    claim = Claim(main.address + 1, main.address + main.size, 9, steps=True)
    monkeypatch.setattr(kernel, "claims", {3: [claim]})

    found = assert_same_rules(kernel, program, every_byte=True)

    marked = [rule for rule in found if (rule.runtime, rule.part) == (3, 9)]
    assert len(marked) == main.size - 1
    assert all(rule.flags & rules.NEEDS_HOOK and rule.kind is Kind.FRAME for rule in marked)


def leb(number, signed=False):
    done = -64 <= number < 64 if signed else number < 128
    return [number & 127] if done else [number & 127 | 128, *leb(number >> 7, signed)]


def random_instructions(chance):
    """Of every kind that the interpreter knows, with operands near the limits of a rule."""
    registers = rules.BY_MACHINE[os.uname().machine]
    depth, code = 0, []

    def register():
        return chance.choice([registers.sp, registers.fp, registers.spare, registers.ra, 1, 12, 40])

    def number():
        return chance.choice([0, 1, 2, 7, 16, 127, 128, 4095, 4096, 4097, 1 << 28, 1 << 31])

    def signed():
        return leb(chance.choice([1, -1]) * number(), signed=True)

    def expression():
        rest = chance.choice([[], [], [6], [6, 0x23, *leb(number())], [6, 6], [0x22]])
        body = chance.choice([[0x70 + register() % 32, *signed(), *rest]] * 9 + [[], [0x9C]])
        return [len(body), *body]

    kinds = [
        lambda: [0x40 + chance.randrange(5)],
        lambda: [0x40 + chance.randrange(5)],
        lambda: chance.choice([[2, 3], [3, 2, 0], [4, 1, 0, 0, 0], [0], [0x2D], [0x2E, 16]]),
        lambda: [0x80 + register(), *leb(number())],
        lambda: [0xC0 + register()],
        lambda: [0x0E, *leb(number())],
        lambda: [0x13, *signed()],
        lambda: [0x0D, register()],
        lambda: [chance.choice([0x05, 0x0C, 0x14, 0x15, 0x2F]), register(), *leb(number())],
        lambda: [chance.choice([0x11, 0x12]), register(), *signed()],
        lambda: [chance.choice([0x06, 0x06, 0x07, 0x08]), register()],
        lambda: [0x09, register(), register()],
        lambda: [0x0F, *expression()],
        lambda: [chance.choice([0x10, 0x10, 0x16]), register(), *expression()],
    ]
    for _ in range(chance.randrange(1, 24)):
        change = chance.choice([0] * 6 + [depth < 8, -(depth > 0)])
        code += {1: [0x0A], -1: [0x0B]}.get(change) or chance.choice(kinds)()
        depth += change
    return code


def assembled(build, path, functions, *flags):
    lines = []
    for n, code in enumerate(functions):
        escape = f".cfi_escape {', '.join(map(str, code))}"
        lines += [f"f{n}: .cfi_startproc", escape, ".fill 32, 1, 0", ".cfi_endproc"]
    path.write_text("\n".join([".text", *lines, '.section .note.GNU-stack, ""', ""]))
    return build(path, "-shared", "-nostdlib", "-Wl,--eh-frame-hdr", *flags)


def test_random_instructions(kernel, build, tmp_path):
    chance = random.Random(1)
    functions = [random_instructions(chance) for _ in range(2000)]

    found = assert_same_rules(kernel, assembled(build, tmp_path / "a.s", functions), True)

    assert len(set(found)) > 500


def test_random_bytes_give_pythons_rule_or_a_deferred_walk(kernel, build, tmp_path):
    chance, warnings = random.Random(2), []
    choices = [*range(0x18), 0x41, 0x42, 0x86, 0xC6, 0x80, 0xFF]
    functions = [chance.choices(choices, k=chance.randrange(1, 12)) for _ in range(3000)]
    path = assembled(build, tmp_path / "a.s", functions, "-fuse-ld=lld")  # which does not read them
    module = both_ways(path, warnings.append)[0]
    text, table = module.section(".text"), unwind_table(module, {})
    offsets = range(text.offset + 31, text.offset + text.size, 32)

    pairs = zip(
        kernel.rules(kernel.load(module), offsets), map(table.rule_at, offsets), strict=True
    )

    understood = [(found, wanted) for found, wanted in pairs if found and wanted != rules.GUESS]
    assert len(understood) > 200
    assert [pair for pair in understood if pair[0] != pair[1]] == []
    assert all("call-frame information" in each for each in warnings) and warnings


def test_too_many_remembered_states_are_left_to_python(kernel, build, tmp_path):
    deep = [0x0E, 32, *[0x0A, 0x0E, 64] * 9, 0x41, *[0x0B] * 8, 0x41, 0x0B]
    module = both_ways(assembled(build, tmp_path / "a.s", [deep]))[0]
    step = 4 if module.machine == "aarch64" else 1
    offsets = [module.section(".text").offset + step * n for n in range(3)]

    found = kernel.rules(kernel.load(module), offsets)

    assert [rule and rule.offset for rule in found] == [64, 64, None]
    assert unwind_table(module, {}).rule_at(offsets[2]).offset == 32


@pytest.fixture
def mixed(build, monkeypatch, tmp_path):
    """A program whose `leaf` has no call-frame information, as if all of it were large."""
    monkeypatch.setattr(tables, "_QUICK", 0)
    monkeypatch.setattr(table_loader, "_MOSTLY", 0)
    for name in ("_ALWAYS_DISASSEMBLED", "_SMALLEST_REGION"):
        monkeypatch.setattr(regions, name, 0)
    (source := tmp_path / "f.c").write_text(f'const char id[] = "{tmp_path}"; void f() {{}}')
    described = build(source, "-c", "-O2")
    flags = ("-O2", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", str(described))
    lazy, thorough = both_ways(build(PROGRAMS / "shapes.c", *flags))
    offsets = [lazy.offset_of(lazy.functions.named(name)[0].address) for name in ("f", "leaf")]
    return lazy, offsets, [*map(unwind_table(thorough, {}).rule_at, offsets)]


def test_a_region_is_loaded_when_a_walk_has_missed_it(kernel, mixed):
    module, offsets, wanted = mixed
    number = kernel.load(module, Needs(touched=lambda *_: False))
    assert not kernel.loader.poll()

    assert kernel.rules(number, offsets) == [wanted[0], None]
    assert kernel.loader.poll()
    kernel.loader.do(kernel.loader.next_chore())
    assert kernel.rules(number, offsets) == wanted


def test_a_region_that_has_run_is_loaded_at_once(kernel, mixed):
    module, offsets, wanted = mixed

    assert kernel.rules(kernel.load(module, Needs(touched=lambda *_: True)), offsets) == wanted


def test_a_program_that_is_mostly_undescribed_is_loaded_whole(kernel, mixed, monkeypatch):
    monkeypatch.setattr(table_loader, "_MOSTLY", 4)
    module, offsets, wanted = mixed

    number = kernel.load(module, Needs(touched=lambda *_: False, is_program=True))

    assert kernel.rules(number, offsets) == wanted


def test_a_held_thread_gets_the_described_code_and_that_of_its_probes(kernel, mixed):
    module, offsets, wanted = mixed
    number = kernel.load(module, Needs(is_urgent=True))
    kernel.loader.cover(number, offsets[:1])
    assert kernel.rules(number, offsets) == [wanted[0], None]
    assert kernel.loader.poll()
    assert kernel.loader.next_chore() == Chore(number, pages.WHOLE)

    kernel.loader.cover(number, offsets)

    assert kernel.rules(number, offsets) == wanted
    kernel.loader.abandon()


def test_a_provisional_tree_is_not_trusted_at_a_signals_return(kernel, mixed):
    module, offsets, wanted = mixed
    number = kernel.load(module, Needs(is_urgent=True))
    last = 4 if module.machine == "aarch64" else 2

    for code in builder._MACHINES[module.machine].sigreturns:
        for before in (0, len(code) - last, len(code)):
            around = (bytes(16 - before) + code).ljust(32, b"\0")
            assert kernel.rules(number, offsets[:1], around) == [None]
    assert kernel.rules(number, offsets[:1]) == wanted[:1]
    kernel.loader.poll()
    kernel.loader.abandon()
