"""Corrupt debug information, notes and exception tables give warnings, never exceptions."""

import random

import pytest

from dtl.binary.usdt import read_notes
from dtl.lang.types import Pointer, Struct
from dtl.providers.pid.inlined import count_copies, inlined_functions
from dtl.providers.pid.prototypes import parameters
from dtl.providers.pid.results import result, returned
from tests.pid.support import PROGRAMS, analysis_of


def damaged_copies(program, sections, folder, count):
    original, chance = program.read_bytes(), random.Random(1)
    with analysis_of(program) as analysis:
        spans = [analysis.module.section(name) for name in sections]
    for number in range(count):
        data, span = bytearray(original), chance.choice(spans)
        for _ in range(chance.choice((1, 3, 20))):
            data[span.offset + chance.randrange(span.size)] = chance.randrange(256)
        path = folder / f"damaged{number}"
        path.write_bytes(data)
        with analysis_of(path) as analysis:
            yield analysis


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path / "cache"))


def members_of(kind, depth=3):
    kind = kind.target if isinstance(kind, Pointer) else kind
    inner = kind.fields() if isinstance(kind, Struct) and depth else []
    return len(inner) + sum(members_of(each.type, depth - 1) for each in inner)


def test_debug_information(build, tmp_path):
    program = build(PROGRAMS / "typed.c", "-O2", "-g")
    sections = (".debug_info", ".debug_info", ".debug_abbrev", ".debug_loclists")
    totals = set()
    for analysis in damaged_copies(program, sections, tmp_path, 150):
        found = []
        for function in analysis.module.functions:
            found += parameters(analysis, function.address)
            found += filter(None, [result(analysis, function.address)])
            returned(analysis, function.address)
            analysis.misplaced(function.address)
            count_copies(analysis.module, function.address)
        for name, addresses in inlined_functions(analysis.module, "*").items():
            found += [each for at in addresses for each in parameters(analysis, at, name)]
        assert all(1 <= each.value(0).size <= 8 for each in found)
        totals.add(sum(members_of(each.type) for each in found))
    assert len(totals) > 3  # the damage reached the types


def test_usdt_notes(build, tmp_path):
    program = build(PROGRAMS / "markers.c", "-O2")
    counts = set()
    for analysis in damaged_copies(program, [".note.stapsdt"], tmp_path, 100):
        notes = read_notes(analysis.module)
        for note in notes:
            assert analysis.module.is_code(note.address)
            for argument in note.arguments:
                analysis.code.arch.operand(argument.operand)
        counts.add(len(notes))
    assert len(counts) > 1


def test_exception_tables(build, tmp_path):
    program = build(PROGRAMS / "throws.cc", "-O2")
    for analysis in damaged_copies(program, [".gcc_except_table", ".eh_frame"], tmp_path, 40):
        for symbol in analysis.module.functions.named("catches"):
            assert any(each.returns for each in analysis.outline(symbol.address).exits)
