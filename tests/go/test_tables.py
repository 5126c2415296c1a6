"""A stripped Go file's functions and runtime are found, or refused, whatever built it."""

import random
import re
import struct

import pytest

from dtl.binary import go_module
from dtl.binary.elf import ElfFile
from dtl.binary.files import MALFORMED, Blob
from dtl.binary.go_runtime import _derive, find_go_runtime
from dtl.binary.pclntab import find_pclntab
from dtl.binary.pointers import Pointers
from tests.pid.support import analysis_of, context_of, records, trace, untraced
from tests.support.toolchains import GO_RELEASES, go
from tests.support.tools import run

BUILDS = [(release, kind) for release in GO_RELEASES for kind in ("pure", "cgo", "lld-pie")]
COUNTING = """
pid$target:a.out:main.*:entry, pid$target:a.out:strconv.*:entry { @entries[probefunc] = count(); }
pid$target:a.out:main.*:return { @returns[probefunc] = count(); }
END { printa("entries %s %@d\\n", @entries); printa("returns %s %@d\\n", @returns); }
"""


def elf_of(data):
    return ElfFile(Blob(bytes(data)))


def offset_of(elf, address):
    segment = elf.segment_at(address)
    return address - segment.address + segment.offset


@pytest.mark.parametrize(("release", "kind"), BUILDS)
def test_every_function_is_where_the_linker_put_it(go_program, tmp_path, release, kind):
    program, stripped = go_program(release, kind, stripped=False), tmp_path / "stripped"
    run("strip", "-o", stripped, program)
    listed = re.findall(r"(?m)^(\w+) [tT] (.*?)(?:\.abi0)?$", run("nm", program))
    linked = {(int(address, 16), name) for address, name in listed}
    with analysis_of(stripped) as analysis:
        found = {(s.address, s.name) for each in analysis.module.functions for s in each.symbols}
        found = {each for each in found if re.fullmatch(r"(main|runtime|os)\.\w+", each[1])}
        assert len(found) > 500
        assert found <= linked
        assert all(analysis.code.is_entry(address) for address, _ in found)


@pytest.mark.kernel
@pytest.mark.parametrize(("release", "kind"), BUILDS)
def test_counts_equal_the_programs_own(go_program, release, kind):
    program = go_program(release, kind)
    result = trace(f"{program} count", COUNTING, "-q")
    assert result.out.startswith(untraced(program, "count"))
    own = records(result, "own")
    assert own.keys() == {"main.leaf", "main.middle"}
    assert own.items() <= records(result, "entries").items()
    assert own.items() <= records(result, "returns").items()


@pytest.mark.parametrize("release", GO_RELEASES)
def test_the_runtimes_layouts_equal_those_in_its_debug_information(tmp_path, release):
    (tmp_path / "main.go").write_text("package main\nfunc main() {}\n")
    run(go(release), "build", "-o", "full", "main.go", cwd=tmp_path)
    run("strip", "-o", "stripped", "full", cwd=tmp_path)
    members = ["g.goid", "g.m", "g.atomicstatus", "g.startpc", "g.sched.sp", "m.curg", "m.g0"]
    questions = [f"-ex=print/d &(('runtime.{m[0]}' *)0)->{m[2:]}" for m in members]
    answers = run("gdb", "-batch", "-nx", "-ex=set language c", *questions, tmp_path / "full")
    with analysis_of(tmp_path / "stripped") as analysis:
        ours = list(map(find_go_runtime(analysis.module).offset, members))
    assert ours == [int(each) for each in re.findall(r"(?m)^\$\d+ = (\d+)", answers)]


@pytest.mark.parametrize("shift", [0x100, 0x20, -0x40, 5])
def test_a_base_that_dtl_misreads_is_refused(go_program, monkeypatch, tmp_path, shift):
    """As if a later release kept its base elsewhere, and the old place still looked right."""
    read = go_module._read

    def misread(*arguments):
        module = read(*arguments)
        return module and module._replace(sections=((0, module.text[0] + shift),))

    monkeypatch.setattr(go_module, "_read", misread)
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path))
    with context_of() as (context, said):
        module = context.modules.of_path(str(go_program("newest", "cgo")))
        assert module.functions.named("main.leaf") == []
    assert re.search("Go functions of .*program: the table does not fit the code", said[0])


@pytest.mark.kernel
def test_one_wrong_row_costs_only_its_own_function(go_program, tmp_path):
    program = go_program("newest", "pure")
    data = bytearray(program.read_bytes())
    elf = elf_of(data)
    module, table = go_module.find_go_module(Pointers(elf)), find_pclntab(elf)
    start = next(table.starts_of("main.middle"))
    row = offset_of(elf, module.table + module.header.rows)
    row += 8 * [each for each, _ in table.ranges()].index(start)
    struct.pack_into("<I", data, row, start - module.text[0] + 2)
    (tmp_path / "program").write_bytes(data)
    (tmp_path / "program").chmod(0o755)
    result = trace(f"{tmp_path / 'program'} count", COUNTING, "-q")
    assert "skipped program`main.middle: nothing in the code confirms" in result.err
    assert records(result, "entries")["main.leaf"] == records(result, "own")["main.leaf"]


@pytest.mark.parametrize(("release", "kind"), [("debian", "pure"), ("newest", "lld-pie")])
def test_damage_to_any_word_that_is_read_is_an_error_or_harmless(
    go_program, monkeypatch, release, kind
):
    original = go_program(release, kind).read_bytes()
    elf, places, read = elf_of(original), set(), ElfFile.read

    def noting(self, address, size):
        if 0 < size <= 512 and self.segment_at(address):
            places.update(range(offset_of(self, address), offset_of(self, address) + size, 8))
        return read(self, address, size)

    with monkeypatch.context() as patch:
        patch.setattr(ElfFile, "read", noting)
        module = go_module.find_go_module(Pointers(elf))
        vital = sorted(places)
        _derive(elf)
    starts = set(find_pclntab(elf).ranges())
    chance, outcomes = random.Random(1), set()
    for _ in range(60):
        data = bytearray(original)
        for place in chance.sample(vital, 2) + chance.sample(sorted(places), 20):
            word = chance.choice([0, 1, module.table, 2**64 - 1, chance.getrandbits(22)])
            struct.pack_into("<Q", data, place, word)
        try:
            table = find_pclntab(elf_of(data))
            assert len(starts - set(table.ranges())) <= 4  # two words hold the ends of four
            _derive(elf_of(data))
            outcomes.add("read")
        except MALFORMED:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
