"""DWARF read by function and in other processes, against whole units read the plain way."""

import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl import Session
from dtl.binary.dwarf import codes, decoding, skim, spreading, usual_forms
from dtl.binary.dwarf.index import DwarfIndex
from dtl.binary.dwarf.lines import LineProgram
from dtl.binary.dwarf.pieces import Reader
from dtl.binary.dwarf.units import initial_length
from dtl.binary.files import MALFORMED
from dtl.model.frames import Location, RawStack
from dtl.symbols import symbolizer
from tests.symbols.support import LIBC, PROGRAMS, Naming

NESTED = """
namespace outer { namespace {
struct Box {
    struct Lid { static int lift(int n) { return n * n + 3; } };
    int open(int n) { return Lid::lift(n) ^ n; }
};
} }
static int inner(int n) {
    struct Local { [[gnu::noinline]] static int run(int n) { return outer::Box().open(n); } };
    return Local::run(n) + [n]() __attribute__((noinline)) { return outer::Box().open(n + 1); }();
}
int main(int n, char **) { return inner(n); }
"""


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """Gives what empties the cache."""
    folders = (tmp_path / f"cache{n}" for n in range(10))
    monkeypatch.setattr(skim, "_SMALL_UNIT", 0)
    return lambda: monkeypatch.setenv("DTL_CACHE_DIR", str(next(folders)))


def addresses_in(module, count):
    chance, functions = random.Random(2), [each for each in module.functions if each.size]
    return [chance.randrange(f.address, f.end) for f in chance.choices(functions, k=count)]


def answers(index, addresses):
    found = []
    for address in addresses:
        outline = index.outline(address)
        calls = outline.inlined(address) if outline else []
        sites = outline.call_sites(address, address + 1) if outline else []
        found.append((calls, sites, index.place(address)))
    return found


def compare(path, cold, count):
    with Naming() as naming:
        module = naming.module(path)
        addresses = addresses_in(module, count)
        cold()
        found = answers(DwarfIndex(module, module.dwarf_file), addresses)
        cold()
        assert found == answers(DwarfIndex(module, module.dwarf_file, whole=True), addresses)
        assert not naming.warnings
    return {call.name for calls, *_ in found for call in calls}


@pytest.mark.parametrize(
    ("source", "compiler", "flags"),
    [
        ("widgets.cc", "g++", "-O2 -g"),
        ("widgets.cc", "g++", "-O2 -g -flto"),
        ("widgets.cc", "clang++", "-O2 -gdwarf-5 -ffunction-sections -Wl,--gc-sections"),
        ("shapes.rs", "rustc", "-g -Copt-level=2"),
    ],
)
def test_a_function_alone_says_what_its_unit_does(build, cold, source, compiler, flags):
    assert compare(build(PROGRAMS / source, *flags.split(), compiler=compiler), cold, 200)


def test_functions_and_names_that_are_nested_in_types(build, cold, tmp_path):
    (tmp_path / "nested.cc").write_text(NESTED)
    names = compare(build(tmp_path / "nested.cc", "-O2", "-g"), cold, 300)
    assert "outer::(anonymous namespace)::Box::Lid::lift" in names


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(spreading, "LEAST_BYTES", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})


def test_workers_read_all_that_stacks_need(cold, two_cores, monkeypatch):
    def named(**options):
        cold()
        with Naming(lines=True, **options) as naming:
            module = naming.module(LIBC)
            stacks = [RawStack((Location(module.image, x),)) for x in addresses_in(module, 60)]
            naming.symbolizer.prepare(stacks)
            return [*map(naming.symbolizer.stack, stacks)]

    expected = named(nolazy=True)
    monkeypatch.setattr(Reader, "read", lambda _, piece: pytest.fail(f"dtl itself read {piece}"))
    assert named() == expected
    assert sum(bool(frame.line) for stack in expected for frame in stack) > 50


@pytest.mark.kernel
@pytest.mark.parametrize("action", ["@[ustack()] = count()", "ustack()"])
def test_a_traces_stacks_are_read_by_workers(build, cold, two_cores, monkeypatch, action):
    source = """
    #include <stdlib.h>
    #include <search.h>
    __attribute__((noipa)) int order(const void *a, const void *b) { return *(int *)a - *(int *)b; }
    int main(void) {
        int v[64];
        void *tree = 0;
        for (int i = 0; i < 64; i++) v[i] = i * 37 % 64;
        qsort(v, 64, sizeof(int), order);
        return !tsearch(v, &tree, order) || !tsearch(v + 1, &tree, order);
    }
    """
    handed, read = [], spreading.read_side_by_side

    def watched(*arguments):
        for unit, pieces in read(*arguments):
            handed.extend(pieces)
            yield unit, pieces

    monkeypatch.setattr(spreading, "read_side_by_side", watched)
    monkeypatch.setattr(symbolizer, "_MANY_ADDRESSES", 1)
    script, command = f"pid$target::order:entry {{ {action}; }}", [str(build(source, "-O2"))]
    cold()
    with Session(script, command=command, options={"lines": True}) as session:
        assert "msort.c" in repr(list(session))
    assert {piece.kind for piece in handed} >= {"outline", "lines"}


def test_dtl_reads_what_a_dead_worker_did_not(cold, two_cores, monkeypatch):
    monkeypatch.setattr(spreading, "_PROGRAM", "raise SystemExit(1)")
    with Naming() as naming:
        module = naming.module(LIBC)
        addresses = addresses_in(module, 10)
        cold()
        index = DwarfIndex(module, module.dwarf_file)
        index.prepare(addresses, lines=True)
        found = answers(index, addresses)
        cold()
        assert found == answers(DwarfIndex(module, module.dwarf_file, whole=True), addresses)


@pytest.fixture(scope="module", params=["g++", "clang++"])
def unit(request, build):
    with Naming() as naming:
        path = build(PROGRAMS / "widgets.cc", "-O2", "-gdwarf-5", compiler=request.param)
        module = naming.module(path)
        yield DwarfIndex(module, module.dwarf_file).sections.unit(0)


def line_table_of(unit):
    data = unit.sections.data(".debug_line")[unit.number(codes.STMT_LIST) :]
    return data[: initial_length(data)[0]]


def test_the_usual_forms_are_read_as_pyelftools_reads_them(unit):
    data = line_table_of(unit)
    assert usual_forms._line_header(unit, data) == decoding.line_header(unit, data)
    entries = (unit.attributes(at) for at, *_ in unit.walk(frozenset([codes.INLINED_SUBROUTINE])))
    lists = {each[codes.RANGES] for each in entries if codes.RANGES in each}
    assert lists
    for value in lists:
        assert usual_forms.range_list(unit, value) == decoding.range_list(unit, value)


@given(st.lists(st.tuples(st.integers(0, 1 << 20), st.integers(0, 255)), max_size=4))
def test_both_readers_of_a_damaged_line_table_agree(unit, changes):
    data = bytearray(line_table_of(unit))
    for at, byte in changes:
        data[at % len(data)] = byte
    program = LineProgram(unit)
    program._data = bytes(data)
    try:
        program._header = usual_forms.line_header(unit, bytes(data))
        places = program.places()
        live = [rows for rows in program.sequences() if 1 < rows[0][0] < (1 << 64) - 2]
    except MALFORMED:
        assert changes
        return
    assert places or changes
    expected = {at: (file, line) for rows in sorted(live) for at, file, line, _ in rows}
    assert places in (None, expected)
