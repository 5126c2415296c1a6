"""What pyelftools reads is cached, and stays bounded on input made to stall it."""

import os
import struct
from collections import Counter
from types import SimpleNamespace

import pytest

from dtl.binary.dwarf import decoding, forms
from dtl.binary.elf import ElfFile
from dtl.binary.files import Blob, CorruptFile
from tests.support.running import dtl
from tests.symbols.support import PROGRAMS

TARGET = """
#include <stdlib.h>
#include <sys/sdt.h>
long total;
static inline void add(long n) { if (n > 9) abort(); total += n; DTRACE_PROBE1(demo, add, n); }
__attribute__((noipa)) void f(long n) { free(malloc(n)); add(n); }
int main(void) { f(7); }
"""
SCRIPT = """
pid$target:a.out:f:entry, pid$target:a.out:add:inline { trace(args[0]); ustack(); }
pid$target:libc:free:entry /args[0] != NULL/ { ustack(); }
pid$target:a.out:f:return { trace(arg0); }
demo$target:::add { trace(arg0); }
"""


@pytest.mark.kernel
def test_a_warm_start_does_not_import_it(build, tmp_path):
    program = build(TARGET, "-O2", "-g")
    variables = os.environ | {"DTL_CACHE_DIR": str(tmp_path), "PYTHONPROFILEIMPORTTIME": "1"}
    cold, warm = (dtl("-xlines", "-qn", SCRIPT, "-c", program, env=variables) for _ in range(2))
    assert warm.out == cold.out
    assert ["elftools" in each.err for each in (cold, warm)] == [True, False]


def test_cached_headers_are_not_taken_for_those_of_a_similar_file(build, tmp_path, monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path))
    data = build(PROGRAMS / "calls.c", "-O2", "-g").read_bytes()
    renamed = data.replace(b"\0.comment\0", b"\0.remarks\0")
    assert renamed[:4096] == data[:4096]
    cold, warm = (ElfFile(Blob(data)) for _ in range(2))
    assert vars(warm) | {"blob": None} == vars(cold) | {"blob": None}
    assert ElfFile(Blob(renamed)).section(".remarks")


def test_a_million_sections_are_damage(build):
    data = bytearray(build(PROGRAMS / "calls.c", "-O2").read_bytes())
    struct.pack_into("<Q", data, 0x28, len(data))  # e_shoff
    struct.pack_into("<H", data, 0x3C, 0)  # e_shnum: the first header has the count
    data += struct.pack("<32xQ24x", 1 << 20) + bytes(64 << 20)
    elf = ElfFile(Blob(bytes(data)))
    assert elf.sections_damaged
    assert elf.section(".dynsym")


def unit_with(section):
    sections = SimpleNamespace(data=lambda _: section, range_reads=Counter(), origin=0)
    return SimpleNamespace(version=5, base=0x1000, sections=sections)


@pytest.mark.parametrize("read", [decoding.location_list, decoding.range_list])
def test_a_number_without_end(read):
    with pytest.raises(CorruptFile, match="no end"):
        read(unit_with(b"\4" + b"\xff" * (8 << 20)), (forms.SEC_OFFSET, 0))


def test_a_location_list_without_end():
    with pytest.raises(CorruptFile, match="implausibly large"):
        decoding.location_list(unit_with(b"\5\0" * (8 << 20)), (forms.SEC_OFFSET, 0))


def test_range_lists_that_all_overlap():
    unit = unit_with(b"\4\1\2" * 3000 + b"\0")
    assert decoding.range_list(unit, (forms.SEC_OFFSET, 0)) == [(0x1001, 0x1002)] * 3000
    with pytest.raises(CorruptFile, match="implausibly large"):
        for n in range(3000):
            decoding.range_list(unit, (forms.SEC_OFFSET, 3 * n))


def test_a_file_with_many_ranges_in_dwarf_4_and_few_in_dwarf_5():
    """As when Go 1.19 is linked with C."""
    old, new = struct.pack("<QQ", 1, 2) * 3000 + bytes(16), b"\4\1\2\0"
    unit = unit_with(None)
    unit.sections.data = {".debug_ranges": old, ".debug_rnglists": new}.get
    for version, count in ((4, 3000), (5, 1)):
        unit.version = version
        assert decoding.range_list(unit, (forms.SEC_OFFSET, 0)) == [(0x1001, 0x1002)] * count


@pytest.mark.parametrize("layout", [b"\0", b"\1\1\x19"], ids=["no fields", "a path of no bytes"])
def test_a_line_table_with_endless_empty_directories(layout):
    header = struct.pack("<IHBBIBBBbBB", 100, 5, 8, 0, 50, 1, 1, 1, -5, 14, 1)
    with pytest.raises(CorruptFile):
        decoding.line_header(None, header + layout + b"\xff" * 8 + b"\1" + bytes(100))


@pytest.mark.parametrize("expression", [b"\xa9\1", b"\xa3\x7f" * 100_000], ids=["unknown", "deep"])
def test_an_unusual_expression_gives_no_location(expression):
    assert decoding.operations(expression) == []
