"""Where names come from, and which of several is shown."""

import lzma
import os
import re
import shutil
import struct

import pytest

from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.model.frames import Location, RawSymbol, SymbolStyle
from dtl.symbols.functions import function_at, unnamed_functions
from tests.support.tools import build_id, run, symbols
from tests.symbols.support import LIBC, PROGRAMS, Naming

CALLS = PROGRAMS / "calls.c"
GO = """package main
import "fmt"
type counter struct{ n int }
//go:noinline
func (c *counter) bump() { c.n++ }
func main() { c := &counter{}; c.bump(); fmt.Println(c.n) }
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)


@pytest.fixture
def naming():
    with Naming() as made:
        yield made


@pytest.fixture
def split(build, tmp_path):
    """A stripped program, its debug file, and the address of its static function `handler`."""

    def make(*flags):
        full = build(CALLS, "-O2", "-g", *flags)
        run("objcopy", "--only-keep-debug", full, tmp_path / "kept")
        run("strip", full, "-o", tmp_path / "prog")
        return tmp_path / "prog", tmp_path / "kept", symbols(full)["handler"]

    return make


def move(file, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    return file.rename(destination)


def test_the_name_that_people_write_is_shown(naming, build):
    static = build(
        "#include <stdio.h>\nint main(int c, char **v) { return !fopen(*v, *v); }", "-static"
    )
    wanted = "fopen malloc free calloc realloc write read open mmap memcmp strchr fclose lseek"
    for path in (LIBC, static):
        functions = naming.module(path).functions
        for name in wanted.split():
            assert {functions.at(symbol.address).name for symbol in functions.named(name)} == {name}
    libc = naming.module(LIBC).functions
    aliases = {symbol.name for symbol in libc.at(libc.named("fopen")[0].address).symbols}
    assert {"_IO_new_fopen", "fopen64"} <= aliases


def test_dynamic_symbols_agree_with_readelf(naming):
    functions, expected = naming.module(LIBC).functions, set()
    for row in map(str.split, run("readelf", "-W", "--dyn-syms", LIBC).splitlines()):
        if len(row) > 7 and row[3] in ("FUNC", "IFUNC") and "UND" not in row:
            expected.add((int(row[1], 16), int(row[2], 0), row[3] == "IFUNC", row[-1]))
    assert expected == {
        (s.address, s.size, s.ifunc, f"{s.name}{'@@' if s.default_version else '@'}{s.version}")
        for function in functions
        for s in function.symbols
        if s.exported
    }


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_file_without_section_headers_keeps_its_exports(naming, build, tmp_path, style):
    library = build(CALLS, "-O2", "-shared", "-fPIC", f"-Wl,--hash-style={style}")
    data = bytearray(library.read_bytes())
    struct.pack_into("<Q", data, 0x28, 0)
    (tmp_path / "bare").write_bytes(data)
    module = naming.module(tmp_path / "bare")
    exported = {k: v for k, v in symbols(library, "-D").items() if k not in ("sink", "pointer")}
    assert {f.name: f.address for f in module.functions} == exported
    assert symbols(library)["handler"] in [f.address for f in unnamed_functions(module)]


def test_cold_parts_belong_to_the_static_function_of_their_own_file(naming, build, tmp_path):
    text = """__attribute__((cold)) void rare(void);
    static __attribute__((noipa)) int same(int x) { if (x == N) { rare(); rare(); } return x; }
    int NAME(int x) { return same(x) + 1; }"""
    other = tmp_path / "other.c"
    other.write_text(text.replace("NAME", "two").replace("N)", "2)"))
    library = build(
        text.replace("NAME", "one").replace("N)", "1)"), other, "-O2", "-shared", "-fPIC"
    )
    functions = naming.module(library).functions
    parents = [symbol.address for symbol in functions.named("same")]
    assert [symbol.parent for symbol in functions.named("same.cold")] == parents
    assert [len(functions.at(address).cold) for address in parents] == [1, 1]


def test_an_address_that_no_symbol_covers_has_no_name(naming, build, tmp_path):
    library = build(CALLS, "-O2", "-shared", "-fPIC", "-Wl,-soname,libcalls.so.1")
    stripped = tmp_path / "libcalls.so.1.2.3"
    run("strip", library, "-o", stripped)
    module, address = naming.module(stripped), symbols(library)["handler"]
    assert naming.at(stripped, address + 4) == [f"libcalls.so.1`{address + 4:#x}"]
    location = Location(module.image, address + 4)
    assert [naming.symbolizer.symbol(RawSymbol(style, location, 0)) for style in SymbolStyle] == [
        f"libcalls.so.1`sub_{address:x}",
        "libcalls.so.1",
        f"libcalls.so.1`{address + 4:#x}",
    ]
    static = {
        at for name, at in symbols(library).items() if re.match(r"compare$|handler|.*cold$", name)
    }
    assert {function.address for function in unnamed_functions(module)} == static


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", ""),
        ("gcc", "-fcf-protection -Wl,-z,ibtplt"),
        ("gcc", "-no-pie -Wl,-z,now"),
        ("aarch64-linux-gnu-gcc", ""),
        ("aarch64-linux-gnu-gcc", "-no-pie -Wl,-z,force-bti,-z,pac-plt"),
    ],
)
def test_plt_stubs_agree_with_objdump(naming, build, compiler, flags):
    program = build(CALLS, "-O2", *flags.split(), compiler=compiler)
    listing = run(compiler.replace("gcc", "objdump"), "-d", program).splitlines()
    expected = {int(x[:16], 16): x[18:-2] for x in listing if x.endswith("@plt>:")}
    assert "qsort@plt" in expected.values()
    module = naming.module(program)
    assert {address: function_at(module, address + 4).name for address in expected} == expected


@pytest.mark.parametrize("place", ["kept", ".debug/kept"])
@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
def test_debug_link(naming, split, tmp_path, place, flags):
    program, debug, address = split(*flags)
    run("objcopy", f"--add-gnu-debuglink={debug}", program)
    move(debug, tmp_path / place)
    assert naming.at(program, address + 1) == ["prog`handler+0x1"]


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
def test_a_debug_file_of_another_build_is_refused(naming, split, build, flags):
    program, debug, address = split(*flags)
    run("objcopy", f"--add-gnu-debuglink={debug}", program)
    run("objcopy", "--only-keep-debug", build(CALLS, "-O1", "-g", *flags), debug)
    assert naming.at(program, address) == [f"prog`{address:#x}"]
    assert naming.warnings == [
        f"ignoring {debug}: it is the debug file of another build of {program}"
    ]


def test_a_debug_file_by_build_id_counts_once_it_is_installed(split, tmp_path):
    program, debug, address = split()
    folder, identity = tmp_path / "debug", build_id(program)
    with Naming(debugdir=(str(folder),)) as naming:
        assert naming.at(program, address) == [f"prog`{address:#x}"]
    move(debug, folder / ".build-id" / identity[:2] / f"{identity[2:]}.debug")
    with Naming(debugdir=(str(folder),)) as naming:
        assert naming.at(program, address) == ["prog`handler"]


def test_the_entry_point_of_musl_has_a_name_though_it_has_no_size(naming, build):
    program = build("int main(void) {}", "-static", compiler="musl-gcc")
    assert naming.at(program, symbols(program)["_start"] + 5) == ["prog`_start+0x5"]


def test_minidebuginfo(naming, split, tmp_path):
    program, debug, address = split("-rdynamic")
    exported = symbols(program, "-D")
    run("objcopy", "--strip-debug", *(f"--strip-symbol={name}" for name in exported), debug)
    (tmp_path / "mini").write_bytes(lzma.compress(debug.read_bytes()))
    run("objcopy", f"--add-section=.gnu_debugdata={tmp_path / 'mini'}", program)
    assert naming.at(program, address) == ["prog`handler"]
    assert naming.module(program).functions.at(exported["has_cold_part"]).cold


def test_stripped_go_keeps_its_names_and_lines(tmp_path):
    (tmp_path / "main.go").write_text(GO)
    run("go", "build", "-o", "full", "main.go", cwd=tmp_path)
    run("strip", "full", "-o", "bare", cwd=tmp_path)
    address = symbols(tmp_path / "full")["main.(*counter).bump"]
    with Naming(lines=True) as naming:
        for name in ("full", "bare"):
            expected = f"{name}`main.(*counter).bump+0x1 {tmp_path}/main.go:5"
            assert naming.at(tmp_path / name, address + 1) == [expected]
        assert not naming.warnings


@pytest.mark.parametrize("base", [0, 0xFFFFFFFFFF700000])
def test_the_vdso_resolves_wherever_it_is_linked(naming, build, base):
    [loaded] = [x for x in naming.modules.loaded(os.getpid()) if x.mappings[0].is_vdso]
    assert any("clock_gettime" in name for name in loaded.module.functions.names)
    flags = ("-shared", "-nostdlib", "-fuse-ld=lld", f"-Wl,--image-base={base:#x},--no-rosegment")
    library = build("int now(void) { return 1; }", *flags)
    image = loaded.module.image._replace(key="recorded")
    naming.modules.adopt_vdso(image, library.read_bytes())
    [mapping], address = loaded.mappings, symbols(library)["now"]
    bias = naming.modules.of_image(image).bias(mapping)
    assert (address + bias) % 2**64 == mapping.start + address - base
    assert naming.lines(Location(image, address + 1)) == ["linux-vdso.so.1`now+0x1"]


def test_a_file_cannot_poison_the_cache_by_claiming_a_build_id(build):
    flags = ("-shared", f"-Wl,--build-id=0x{'5a' * 20}")
    for name in ("first", "other"):
        modules = Modules(Options(), pytest.fail)
        module = modules.of_path(str(build(f"void {name}(void) {{}}", *flags)))
        assert module.build_id == "5a" * 20
        assert {"first", "other"} & set(module.functions.names) == {name}
        modules.close()


def test_copies_of_a_file_share_their_entries_in_the_cache(naming, build, tmp_path):
    program = build(CALLS, "-O2", "-Wl,--build-id=none")
    for path in (program, shutil.copy(program, tmp_path)):
        assert naming.module(path).functions.named("leaf")
    assert len(list(tmp_path.glob("cache/symbols-*"))) == 1


SIZELESS = """
    .text
    .globl main, exported; .type main, @function; .type own, @function; .type exported, @function
    main: nop; .size main, . - main
    nop
    own: nop; nop
    .cfi_startproc; nop; .cfi_endproc
    nop
    exported: nop; nop
    .section .note.GNU-stack
"""


def test_a_local_function_with_no_size_reaches_to_whatever_comes_next(build, naming, tmp_path):
    """As gcc's __do_global_dtors_aux, which has no call-frame information either."""
    (source := tmp_path / "sizeless.s").write_text(SIZELESS.replace(";", "\n"))
    program = build(source)
    start = naming.module(program).functions.named("main")[0].address
    step = 4 if os.uname().machine == "aarch64" else 1

    lines = [naming.at(program, start + step * n)[0] for n in range(8)]

    names = [re.sub(r".*`|\+?0x.*", "", line) for line in lines]
    assert names == ["main", "", "own", "own", "", "", "exported", ""]
