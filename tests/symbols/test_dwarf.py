"""The DWARF reader against llvm-symbolizer, at addresses drawn from whole files."""

import json
import os
import random
import shutil

import pytest

from dtl.binary.dwarf.index import DwarfIndex
from tests.support.tools import run
from tests.symbols.support import LIBC, PROGRAMS, Naming


def check(path, samples, reference=None):
    """Gives how many inlined calls were compared."""
    with Naming() as naming:
        module = naming.module(path)
        index = DwarfIndex(module, module.dwarf_file)
        chance = random.Random(1)
        functions = [function for function in module.functions if function.size]
        addresses = [
            chance.randrange(f.address, f.end) for f in chance.choices(functions, k=samples)
        ]
        flags = ("--no-demangle", "--output-style=JSON", f"--obj={reference or path}")
        answers = json.loads(run("llvm-symbolizer", *flags, *map(hex, addresses)))
        compared = 0
        for address, answer in zip(addresses, answers, strict=True):
            outline = index.outline(address)
            calls = outline.inlined(address) if outline else []
            frames = answer["Symbol"]
            places = [index.place(address), *(call.called_at for call in calls)]
            assert [place and (os.path.basename(place[0]), place[1]) for place in places] == [
                (os.path.basename(frame["FileName"]), frame["Line"]) if frame["Line"] else None
                for frame in frames
            ], hex(address)
            for call, frame in zip(calls, frames, strict=False):
                assert frame["FunctionName"].endswith(call.name.split("::")[-1].lstrip("_"))
            compared += len(calls)
        assert not naming.warnings
    return compared


@pytest.mark.parametrize(
    ("source", "compiler", "flags"),
    [
        ("widgets.cc", "g++", "-O2 -gdwarf-2"),
        ("widgets.cc", "g++", "-O2 -gdwarf-4 -fdebug-types-section -gz=zlib-gnu"),
        ("widgets.cc", "g++", "-O2 -g -flto"),
        ("widgets.cc", "g++", "-O2 -g -gdwarf64"),
        ("widgets.cc", "clang++", "-O2 -gdwarf-5 -ffunction-sections -Wl,--gc-sections"),
        ("widgets.cc", "clang++", "-O2 -gdwarf-4 -ffunction-sections -fuse-ld=lld"),
        ("calls.c", "aarch64-linux-gnu-gcc", "-O2 -g"),
        ("shapes.rs", "rustc", "-g -Copt-level=2"),
    ],
)
def test_programs(build, source, compiler, flags):
    assert check(build(PROGRAMS / source, *flags.split(), compiler=compiler), 400)


def test_a_discarded_empty_function_hides_no_other(build):
    source = """
    __attribute__((noipa)) int before(int n) { return n + 1; }
    void discarded(void) { __builtin_unreachable(); }
    int main(int n, char **v) { return before(n); }
    """
    program = build(source, "-O1", "-g", "-ffunction-sections", "-Wl,--gc-sections")
    with Naming() as naming:
        module = naming.module(program)
        assert bytes(16) in module.section_data(".debug_aranges")[16:-24]
        [main] = module.functions.named("main")
        assert DwarfIndex(module, module.dwarf_file).place(main.address)[1] == 4


def test_libc_with_its_compressed_debug_file():
    assert check(LIBC, 150)


def test_go(tmp_path):
    (tmp_path / "main.go").write_text("package main\nfunc main() {}\n")
    run("go", "build", "-o", "prog", "main.go", cwd=tmp_path)
    run("objcopy", "--decompress-debug-sections", "prog", "plain", cwd=tmp_path)
    assert check(tmp_path / "prog", 300, reference=tmp_path / "plain")


def test_sections_compressed_by_zstd(build, tmp_path):
    program = build(PROGRAMS / "widgets.cc", "-O2", "-g")
    run("objcopy", "--compress-debug-sections=zstd", program, tmp_path / "packed")
    assert check(tmp_path / "packed", 100, reference=program)


@pytest.mark.parametrize("flags", [(), ("--dwarf-5",), ("--relative",)])
def test_what_dwz_moved_to_a_shared_file(build, tmp_path, flags):
    program = build(PROGRAMS / "widgets.cc", "-O2", "-g")
    copies = [shutil.copy(program, tmp_path / name) for name in ("one", "two")]
    run("dwz", *flags, "-m", tmp_path / "shared.debug", *copies)
    assert check(copies[0], 200, reference=program)


def test_only_the_units_touched_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path))
    with Naming() as naming:
        [malloc] = naming.module(LIBC).functions.named("malloc")
        for offset in range(1, 200):
            naming.at(LIBC, malloc.address + offset)
    assert len(list(tmp_path.glob("outline-*"))) == 1
    assert not list(tmp_path.glob("lines-*"))
