"""Split DWARF and type units say just what the same build says with plain DWARF."""

import os
import random
import re
import shutil

import pytest

from dtl.binary.dwarf import codes, decoding
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.index import DwarfIndex
from dtl.lang.types import Array, Pointer, Struct
from dtl.providers.pid.debug_info import debug_info
from tests.support.running import dtl
from tests.support.tools import run
from tests.symbols.support import PROGRAMS, Naming
from tests.symbols.test_bad_input import damage, tables_of

SPLIT, TYPES = "-gsplit-dwarf", "-fdebug-types-section"
_VARIABLE = 0x34


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", os.devnull)


def make(folder, compiler, *flags):
    folder.mkdir()
    for name, define in (("one", "-DFIRST"), ("two", "-DSECOND")):
        source = PROGRAMS / "orders.cc"
        run(compiler, "-O2", *flags, define, "-c", source, "-o", f"{name}.o", cwd=folder)
    run("gcc", "one.o", "two.o", "-o", "prog", cwd=folder)
    return folder / "prog"


def pack(program, tool):
    files = sorted(program.parent.glob("*.dwo"))
    run(tool, *files, "-o", f"{program}.dwp")
    for each in files:
        each.unlink()


def shape(kind, depth=0):
    if isinstance(kind, Struct) and depth < 4:
        members = [(m.name, m.bit_offset, shape(m.type, depth + 1)) for m in kind.members]
        return str(kind), kind.size, members
    if isinstance(kind, Pointer):
        return "*", shape(kind.target, depth + 1)
    return (kind.length, shape(kind.element, depth)) if isinstance(kind, Array) else str(kind)


def location_ranges(info):
    found = []
    for unit in info.units():
        for position, _, tag in unit.walk(frozenset((codes.PARAMETER, _VARIABLE))):
            entry = Die(unit, position)
            value = entry.attributes.get(codes.LOCATION)
            if tag in (codes.PARAMETER, _VARIABLE) and value and not entry.block(codes.LOCATION):
                listed = decoding.location_list(unit, value)
                # Only registers, since a split unit words an address in another way.
                found += [(entry.name, *row) for row in listed if len(row[2]) == 1]
    return sorted(row for row in found if row[1] < row[2])


def survey(program, **options):
    """All that dtl knows of a program, and the warnings."""
    with Naming(**options) as naming:
        module = naming.module(program)
        index, info = DwarfIndex(module, module.dwarf_file), debug_info(module)
        functions = [f for f in module.functions if f.name.startswith(("_Z", "main"))]
        addresses = [address for f in functions for address in range(f.address, f.end)]
        outlines = [(index.outline(address), address) for address in addresses]

        def variable(name):
            entry = info.catalogue.variable(module.variables.named(name)[0].address)
            return entry and shape(info.types.of(entry))

        def parameters():
            entry = info.catalogue.function(next(f for f in functions if "total" in f.name).address)
            listed = entry.children() if entry else ()
            return [shape(info.types.of(each)) for each in listed if each.tag == codes.PARAMETER]

        known = {
            "lines": [index.place(address) for address in addresses],
            "inlined": [outline and outline.inlined(address) for outline, address in outlines],
            "globals": info.attempt(lambda: [variable("first"), variable("_ZN4shop7regularE")], []),
            "parameters": info.attempt(parameters, []),
            "locations": info.attempt(lambda: location_ranges(info), []),
        }
    return known | {"warnings": sorted(set(naming.warnings))}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    known = {}

    def expected(compiler, version):
        if (compiler, version) not in known:
            program = make(tmp_path_factory.mktemp("plain") / "x", compiler, version)
            known[compiler, version] = found = survey(program)
            assert not found["warnings"]
            assert any(found["inlined"]) and found["locations"] and all(found["globals"])
            assert "'level', 96" in str(found["parameters"])  # from the other unit, for `first`
        return known[compiler, version]

    return expected


@pytest.mark.parametrize("flags", [(TYPES,), (SPLIT,), (SPLIT, TYPES)], ids=" ".join)
@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_it_equals_plain_dwarf(tmp_path, plain, compiler, version, flags):
    program = make(tmp_path / "x", compiler, version, *flags)
    assert survey(program) == plain(compiler, version)
    # Neither of Debian 12's tools can pack gcc's DWARF 5.
    if SPLIT in flags and (compiler, version) != ("g++", "-gdwarf-5"):
        pack(program, "dwp" if compiler == "g++" else "llvm-dwp")
        assert survey(program) == plain(compiler, version)


@pytest.mark.parametrize("flag", ["-gz", "-gdwarf64"])
def test_other_encodings(tmp_path, plain, flag):
    program = make(tmp_path / "x", "g++", "-gdwarf-5", SPLIT, flag)
    assert survey(program) == plain("g++", "-gdwarf-5")


def test_files_that_moved_or_are_missing_or_stale(tmp_path, plain, monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path / "cache"))
    expected = plain("g++", "-gdwarf-5")
    built = make(tmp_path / "built", "g++", "-gdwarf-5", SPLIT).parent
    moved = built.rename(tmp_path / "moved")
    program = shutil.copy(moved / "prog", tmp_path)
    make(built, "g++", "-gdwarf-5", SPLIT, "-O0")  # where the compiler left them, another build's

    known = survey(program)
    assert known["lines"] == expected["lines"] and not any(known["inlined"])
    [warning] = known["warnings"]
    assert ".dwo, is missing or of another build" in warning
    assert survey(program, debugdir=(str(moved),)) == expected  # the lack was not cached
    assert survey(moved / "prog") == expected


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("name", ["two.dwo", "prog.dwp"])
def test_damage_never_raises(tmp_path, version, name):
    program = make(tmp_path / "x", "clang++", version, SPLIT, TYPES)
    if name.endswith(".dwp"):
        pack(program, "llvm-dwp")
    victim, chance = program.with_name(name), random.Random(1)
    sound, spans, complaints = victim.read_bytes(), tables_of(victim), 0
    for _ in range(int(os.environ.get("DTL_FUZZ_ROUNDS", "20"))):
        victim.write_bytes(damage(sound, spans, chance))
        complaints += bool(survey(program)["warnings"])
    assert complaints


@pytest.mark.kernel
def test_a_trace(tmp_path):
    program = make(tmp_path / "x", "g++", "-g", SPLIT, TYPES)
    script = """pid$target:a.out:total:entry {
        @ = sum(args[0]->items[1].price + a.out`first.items[0].count); @s[ustack(2)] = count();
    }"""
    result = dtl("-qn", script, "-c", program)
    assert result.lines[0] == "36"
    assert re.search(r"both\S* \[inlined\]", result.out)
