"""Whatever is in the target's memory or its debug information, print() ends, with safe text."""

import random
import struct
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.types import TypeReader
from dtl.builtins import contents
from dtl.builtins.capture_plan import BLOCK, MOST_LINKS, plan
from dtl.config.options import Options
from dtl.ir.tree import Constant, Dereference
from dtl.lang import forms, types
from dtl.lang.spelling import spelling
from dtl.lang.types import Language, Member, Pointer, Space, Struct
from dtl.output.typed import read_typed
from dtl.providers.pid.debug_info import debug_info
from dtl.providers.pid.prototypes import parameters
from dtl.providers.pid.signature import declared_parameters
from tests.pid.support import address_of, analysis_of
from tests.support.toolchains import go_build
from tests.values.support import PROGRAMS, SEEDS

HEAD = BLOCK.codec("address", "origin", "size", "skip", "failed")
ROUNDS = 6 * SEEDS


def visit(analysis):
    return address_of(analysis, "main.visit" if analysis.module.section(".gopclntab") else "visit")


@pytest.fixture(scope="module", params=["C++", "Go", "Rust"])
def program(build, request, tmp_path_factory):
    if request.param == "Go":
        output = tmp_path_factory.mktemp("go") / "values"
        return go_build("debian", PROGRAMS / "values.go", output)
    if request.param == "Rust":
        return build(PROGRAMS / "values.rs", "-g", "-O")
    return build(PROGRAMS / "values.cc", "-std=c++20", "-g", "-O1", compiler="g++")


def garbage(chance, size):
    """Words of which many could be lengths or tags."""
    words = (
        chance.choice([0, 1, 2, 8, 24, 1 << 63, chance.getrandbits(64)]) for _ in range(size // 8)
    )
    return struct.pack(f"<{size // 8}Q", *words)


def test_garbage_in_memory(program):
    chance = random.Random(1)
    with analysis_of(program) as analysis:
        shop = parameters(analysis, visit(analysis))[0].type.target
        size = types.slot_size(shop)
        for _ in range(40):
            data = bytes(8) + HEAD.pack(1, 0, size, 0, 0) + garbage(chance, size)
            for origin in range(8 + HEAD.size, size + 1024, 8):
                data += HEAD.pack(origin, origin, 64, 0, chance.random() < 0.1) + garbage(
                    chance, 64
                )
            value, text = read_typed(shop, struct.pack("<Q", len(data)) + data[8:])
            assert len(value) == len(shop.fields())
            assert text.replace("\n", "").isprintable()


def test_wrong_numbers_and_references_in_debug_information(program, monkeypatch):
    """Changed bytes would rarely leave a unit readable as far as these types."""
    chance, met, reached = random.Random(2), [], 0
    number, reference = Die.number, Die.reference

    def wrong_number(entry, attribute):
        found = number(entry, attribute)
        is_spared = found is None or chance.random() > 0.03
        return found if is_spared else chance.choice([0, 1, 7, 200, 1 << 40, -1])

    def wrong_reference(entry, attribute):
        met.append(reference(entry, attribute))
        return met[-1] if chance.random() > 0.02 else chance.choice([None, *met])

    with analysis_of(program) as analysis:
        info = debug_info(analysis.module)
        parameter = declared_parameters(info.catalogue.function(visit(analysis)))[0]
        monkeypatch.setattr(Die, "number", wrong_number)
        monkeypatch.setattr(Die, "reference", wrong_reference)
        for _ in range(ROUNDS):
            reader = TypeReader(analysis.module, lambda _: None)
            shop = getattr(info.attempt(partial(reader.of, parameter), None), "target", None)
            if isinstance(shop, Struct) and shop.size < 10_000:
                reached += bool(plan(shop, Options()))
                assert read_typed(shop, garbage(chance, types.slot_size(shop))).text
                for member in shop.fields():
                    value = Dereference(Constant(8, Pointer(shop, Space.USER), None), shop, None)
                    contents.soundness(contents.field(value, member))
    assert reached > ROUNDS // 2


def test_a_type_with_countless_strings_has_a_bounded_plan():
    text = forms.Sequence(types.CHAR, forms.Part(0), forms.Part(64), is_text=True)
    whole = Struct("struct string", 16, tuple, language=Language.GO, form=lambda: text)
    for _ in range(20):
        halves = [Member("a", whole, 0), Member("b", whole, 8 * whole.size)]
        whole = Struct("struct pair", 2 * whole.size, halves.copy, language=Language.GO)
    found = plan(whole, Options())
    assert MOST_LINKS // 2 < len(found.table) // 24 <= MOST_LINKS + 1
    assert found.size == Options().printsize


@given(st.text("<>, :_/[]*&std1allocator", max_size=60), st.sampled_from(Language))
def test_any_name_can_be_spelt(name, language):
    found = spelling(Struct(f"struct {name}, std::allocator<{name}", language=language))
    assert len(found) <= 2 * len(name) + 24
