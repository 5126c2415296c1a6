"""Libraries inside archives: found by a mapping or by a recorded path, whatever the damage."""

import mmap
import random

import pytest

from dtl.binary.archives import archive_path, member_at, open_member
from dtl.binary.files import open_regular
from dtl.model.frames import Location
from tests.support.archives import FORMATS, write_archive
from tests.support.tools import symbols
from tests.symbols.support import Naming
from tests.symbols.test_bad_input import ROUNDS, damage
from tests.unwind.support import PROGRAMS

NAMES = ("first", "other")


@pytest.fixture
def libraries(build):
    flags = ("-O2", "-shared", "-fPIC", "-nostdlib", "-Wl,-e,run")
    return [build(PROGRAMS / "plugin.c", *flags, f"-DNAME={x}", name=f"lib{x}.so") for x in NAMES]


def pack(path, kind, libraries):
    return write_archive(path, kind, {f"lib/{each.name}": each.read_bytes() for each in libraries})


@pytest.mark.parametrize("kind", FORMATS)
def test_each_member_is_a_module_live_and_in_a_recording(kind, libraries, build, spawn, tmp_path):
    archive = tmp_path / "app"
    offsets = pack(archive, kind, libraries)
    process = spawn(build(PROGRAMS / "archived.c", "-O2"), archive, *offsets)
    assert process.stdout.readline() == "ready\n"
    with Naming() as live, Naming() as report:
        loaded = {x.module.path: x for x in live.modules.loaded(process.pid)}
        for name, library, offset in zip(NAMES, libraries, offsets, strict=True):
            path = f"{archive}@{offset:#x}" if kind == "bare" else f"{archive}!/lib/{library.name}"
            module, address = loaded[path].module, symbols(library)[name]
            assert b"".join(module.elf.blob.chunks()) == library.read_bytes()
            assert module.probe_offset(address) == offset + module.offset_of(address)
            assert report.lines(Location(module.image, address)) == [f"{module.name}`{name}"]
        assert live.warnings == report.warnings == []


def test_a_library_inside_another_elf_file(libraries, build, spawn, tmp_path):
    outer, inner = (each.read_bytes() for each in libraries)
    start = -(-len(outer) // mmap.PAGESIZE) * mmap.PAGESIZE
    (tmp_path / "both").write_bytes(outer.ljust(start) + inner)
    process = spawn(build(PROGRAMS / "archived.c", "-O2"), tmp_path / "both", 0, start)
    assert process.stdout.readline() == "ready\n"
    with Naming() as naming:
        modules = [each.module for each in naming.modules.loaded(process.pid)]
        found = {name: x.name for x in modules for name in NAMES if x.functions.named(name)}
    assert found == {"first": "both", "other": f"both@{start:#x}"}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_archive_gives_a_member_inside_it_or_none(kind, libraries, tmp_path):
    path, chance = tmp_path / "app", random.Random(kind)
    offsets = pack(path, kind, libraries)
    content = path.read_bytes()
    headers = [at for at in range(len(content)) if content.startswith(b"PK\3\4", at)]
    spans = [(at, 64) for at in (*headers, *offsets)]
    spans += [span for at in offsets for span in ((at - 512, 512), (at + 64, 56 * 8))]
    spans += [
        (at + x.stat().st_size - 1024, 1024) for at, x in zip(offsets, libraries, strict=True)
    ]
    outcomes = set()
    for _ in range(5 * ROUNDS):
        path.write_bytes(damage(content, spans, chance))
        archive, offset = open_regular(str(path)), chance.choice(offsets) + mmap.PAGESIZE
        member = member_at(archive, offset, mmap.PAGESIZE)
        outcomes.add(member is None)
        if member:
            assert 0 < member.start <= offset and member.start + member.size <= archive.size
            assert archive_path(member.path(str(path))) == str(path)
            again = open_member(archive, member.path(str(path)))
            assert again.read(0, 4) == b"\x7fELF"
    assert outcomes == {True, False}


def test_a_file_of_nothing_but_headers_is_given_up_on(libraries, tmp_path):
    page = libraries[0].read_bytes()[: mmap.PAGESIZE]
    (tmp_path / "app").write_bytes(page * 200 + bytes(1 << 20))
    archive = open_regular(str(tmp_path / "app"))
    assert member_at(archive, archive.size - mmap.PAGESIZE, mmap.PAGESIZE) is None
    assert open_member(archive, "app@0xffffffffffffffffff") is None
