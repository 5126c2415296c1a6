"""Files that other users control: damage gives warnings, and paths stay where they belong."""

import os
import random
import struct
import time
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.base.errors import DtlError
from dtl.binary.files import Root, open_regular
from dtl.binary.perfmap import LivePerfMap, PerfMap
from dtl.binary.symtab import Function, Symbol, SymbolTable, pack_symbols
from dtl.model.frames import Image, ImageKind, Location, RawStack
from dtl.recording.images import import_image
from dtl.symbols.functions import unnamed_functions
from tests.support.tools import run, symbols
from tests.symbols.support import PROGRAMS, Naming, gdb_hits

ROUNDS = int(os.environ.get("DTL_FUZZ_ROUNDS", "120"))
EXTREMES = (b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x80" * 12, b"\x01", b"\xff")


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", os.devnull)


def damage(data, spans, chance):
    data = bytearray(data)
    if chance.random() < 0.05:
        return data[: chance.randrange(1, len(data))]
    start, size = chance.choice(spans)
    for _ in range(chance.choice((1, 2, 8))):
        at = start + chance.randrange(min(size, chance.choice((64, size))))
        patch = chance.choice((*EXTREMES, chance.randbytes(1), chance.randbytes(4)))
        data[at : at + len(patch)] = patch
    return data


def tables_of(path):
    """The (offset, size) of the headers and of each section."""
    with Naming() as naming:
        sections = naming.module(path).elf.sections
    (section_headers,) = struct.unpack_from("<Q", path.read_bytes(), 0x28)
    spans = [(s.offset, s.size) for s in sections if s.size and s.type != 8]
    return spans + [(0, 64), (64, 56 * 8), (section_headers, 64 * len(sections))] * 3


def exercise(path, stacks):
    """Reads all that there is of a file, and gives the warnings."""
    with Naming(lines=True) as naming:
        if module := naming.module(path):
            for stack in stacks:
                locations = tuple(location._replace(image=module.image) for location in stack)
                assert len(naming.symbolizer.stack(RawStack(locations))) >= len(stack)
            assert all(f.size for f in unnamed_functions(module))
            assert all(stub.name.endswith("@plt") for stub in module.imports.stubs)
            assert all(f.symbols for f in (*module.functions, *module.variables))
    assert all(path.name in warning for warning in naming.warnings), naming.warnings
    return naming.warnings


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", "-gdwarf-4"), ("gcc", "-g0"), ("gcc", "-gz -g"), ("clang", "-g")],
)
def test_damaged_elf_and_dwarf(build, tmp_path, compiler, flags):
    program = build(PROGRAMS / "calls.c", "-O2", "-rdynamic", *flags.split(), compiler=compiler)
    mappings, hits = gdb_hits(program)
    with Naming() as naming:
        raw = [naming.raw_stack(mappings, hit).locations for hit in hits]
    stacks = [[x for x in stack if x.image.name == program.name] for stack in raw]
    chance, spans, victim = random.Random(flags), tables_of(program), tmp_path / "victim"
    warned = 0
    for _ in range(ROUNDS):
        victim.write_bytes(damage(program.read_bytes(), spans, chance))
        warned += bool(exercise(victim, stacks))
    assert warned


def test_a_damaged_table_of_go_functions(tmp_path):
    (tmp_path / "main.go").write_text("package main\nfunc main() {}\n")
    run("go", "build", "-o", "full", "main.go", cwd=tmp_path)
    program, victim = tmp_path / "bare", tmp_path / "victim"
    run("strip", tmp_path / "full", "-o", program)
    stack = [Location(None, symbols(tmp_path / "full")["runtime.main"] + 9)]
    with Naming() as naming:
        table = naming.module(program).section(".gopclntab")
    chance, warned = random.Random(1), 0
    for _ in range(ROUNDS // 8):
        victim.write_bytes(damage(program.read_bytes(), [(table.offset, table.size)], chance))
        warned += bool(exercise(victim, [stack]))
    assert warned


def test_damaged_dwarf_leaves_the_symbols_and_warns_on_every_run(build, tmp_path, monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path / "cache"))
    program, victim = build(PROGRAMS / "calls.c", "-O2", "-g"), tmp_path / "victim"
    (tmp_path / "junk").write_bytes(b"\x80" * 100)
    run("objcopy", f"--update-section=.debug_abbrev={tmp_path / 'junk'}", program, victim)
    for _ in range(2):
        with Naming() as naming:
            assert naming.at(victim, symbols(program)["top"] + 8) == ["victim`top+0x8"]
        assert naming.warnings == [f"cannot read the DWARF of {victim}: a number in it has no end"]


@pytest.mark.parametrize(
    "name",
    [".symtab", ".dynsym", ".debug_info", ".debug_aranges", ".debug_line", ".debug_rnglists"],
)
def test_a_section_full_of_noise_is_reported(build, tmp_path, name):
    program, victim = build(PROGRAMS / "calls.c", "-O2", "-g"), tmp_path / "victim"
    with Naming() as naming:
        section = naming.module(program).section(name)
    data = bytearray(program.read_bytes())
    data[section.offset : section.offset + section.size] = random.Random(1).randbytes(section.size)
    victim.write_bytes(data)
    assert exercise(victim, [[Location(None, symbols(program)["top"] + 8)]])


def test_a_compression_bomb_is_refused(build, tmp_path):
    program, victim = build(PROGRAMS / "calls.c", "-O2", "-g", "-gz"), tmp_path / "victim"
    with Naming() as naming:
        section = naming.module(program).section(".debug_info")
    data = bytearray(program.read_bytes())
    bomb = struct.pack("<IIQQ", 1, 0, 1 << 40, 1) + zlib.compress(bytes(1 << 16))
    data[section.offset : section.offset + len(bomb)] = bomb
    victim.write_bytes(data)
    assert "implausible size" in exercise(victim, [[Location(None, symbols(program)["top"])]])[0]


def test_a_file_that_shrinks_while_in_use(build, tmp_path):
    program, victim = build(PROGRAMS / "calls.c", "-O2", "-static"), tmp_path / "victim"
    victim.write_bytes(program.read_bytes())
    address = symbols(program)["top"]
    with Naming() as naming:
        image = naming.module(victim).image
        os.truncate(victim, 100)
        assert naming.lines(Location(image, address)) == [f"victim`{address:#x}"]
    assert any("overwritten in place" in warning for warning in naming.warnings)


def test_a_file_that_is_only_touched_keeps_its_names(build, tmp_path):
    program, victim = build(PROGRAMS / "calls.c", "-O2", "-static"), tmp_path / "victim"
    victim.write_bytes(program.read_bytes())
    with Naming() as naming:
        module = naming.module(victim)
        location = Location(module.image, symbols(program)["top"])
        os.utime(victim, (1, 1))
        assert naming.lines(location) == ["victim`top"]
        assert naming.module(victim) is module
    assert not naming.warnings


def test_paths_cannot_leave_a_root(tmp_path):
    inside = tmp_path / "root"
    (inside / "lib").mkdir(parents=True)
    (tmp_path / "secret").write_text("outside")
    (inside / "secret").write_text("inside")
    links = {"up": "../../secret", "top": "/secret", "out": tmp_path / "secret", "loop": "loop"}
    for name, target in links.items():
        (inside / "lib" / name).symlink_to(target)
    root = Root(str(inside))
    for path in ("/../secret", "lib/../../../secret", "/lib/up", "/lib/top", "//./secret"):
        assert b"".join(root.open(path).chunks()) == b"inside"
    for path in ("/lib/out", "/lib/loop", "/lib", "/", "/secret/more", "/a\0b"):
        assert root.open(path) is None
    root.close()


def test_a_fifo_is_not_opened(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "fifo")
    flags, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda *a, **k: flags.append(a[1]) or real_open(*a, **k))
    assert Root(str(tmp_path)).open("/fifo") is None
    assert open_regular(str(tmp_path / "fifo")) is None
    assert open_regular(os.devnull) is None
    assert all(flag & os.O_PATH for flag in flags)


RANGES = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 20)), max_size=12)


@given(RANGES)
def test_the_innermost_symbol_covers_an_address(ranges):
    table = SymbolTable(pack_symbols(Symbol(start, size, "f") for start, size in ranges))
    for address in range(64):
        holders = [start for start, size in ranges if start <= address < start + size]
        found = table.covering(address)
        assert (found and found.address) == max(holders, default=None)


@given(RANGES)
def test_the_last_line_of_a_perf_map_counts(ranges):
    functions = [
        Function(start << 12, size << 12, str(n)) for n, (start, size) in enumerate(ranges)
    ]
    names = PerfMap()
    for function in functions:
        names.add(function)
    for address in range(0, 64 << 12, 1 << 11):
        holders = [None, *(f for f in functions if f.address <= address < f.end)]
        assert names.covering(address) == holders[-1]


def test_a_perf_map_that_appears_late_grows_and_holds_junk(tmp_path):
    (tmp_path / "tmp").mkdir()
    warnings, file = [], tmp_path / "tmp" / "perf-7.map"
    names = LivePerfMap(Root(str(tmp_path)), 7, [os.getuid()], warnings.append)
    assert names.covering(0x1000) is None
    junk = random.Random(1).randbytes(5000) + b"x" * (3 << 20) + b"\n-1 -1 a\n"
    file.write_bytes(b"1000 10 first one\n" + junk + b"0x2000 0x10 sec")
    time.sleep(0.002)
    assert names.covering(0x100F).name == "first one"
    with file.open("ab") as stream:
        stream.write(b"ond \xff\r\n0 ffffffffffffffff everything\n")
    time.sleep(0.002)
    assert names.covering(0x2000).name == "second \udcff"
    assert names.covering(0x1010) is None
    assert {warning.split()[0] for warning in warnings} == {"/tmp/perf-7.map"}


@pytest.mark.parametrize("how", ["in place", "renamed over"])
@pytest.mark.parametrize(
    "lines", ["2000 10 new\n", "2000 10 new\n3000 10 two\n", "2000 10 new\n" + "3000 1 x\n" * 9]
)
def test_a_perf_map_that_is_written_anew_shorter_as_long_or_longer(tmp_path, how, lines):
    (tmp_path / "tmp").mkdir()
    warnings, file = [], tmp_path / "tmp" / "perf-7.map"
    file.write_text("1000 10 one\n2000 10 old\n")
    names = LivePerfMap(Root(str(tmp_path)), 7, [os.getuid()], warnings.append)
    assert names.covering(0x2000).name == "old"
    time.sleep(0.02)  # past the tick of the file system's clock
    written = file if how == "in place" else tmp_path / "next"
    written.write_text(lines)
    written.rename(file)
    assert [names.covering(at).name for at in (0x1000, 0x2000)] == ["one", "new"]
    assert warnings == []


@given(st.sampled_from(ImageKind), st.binary(min_size=1, max_size=64))
def test_junk_in_a_recording_gives_an_error_or_no_names(kind, data):
    image = Image(kind, "recorded", "/nowhere")
    with Naming() as naming:
        try:
            import_image(naming.modules, image, data)
        except DtlError as error:
            assert "corrupt" in str(error)
        assert naming.lines(Location(image, 0x10)) == ["recorded`0x10"]
