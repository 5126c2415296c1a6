"""Code that a process has moved out of its file is known for what it is, and nothing else is."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.binary.moved_code import mismatch
from tests.support.tools import symbols
from tests.symbols.support import Naming
from tests.unwind.support import PROGRAMS


@pytest.mark.parametrize("memory", ["anonymous", "writable", "shared", "private"])
@pytest.mark.parametrize("what", ["part", "all", "copy"])
def test_moved_code_is_found_with_its_address_in_the_file(what, memory, build, spawn):
    program = build(PROGRAMS / "moves.c", "-O2")
    process, names = spawn(program, what, memory), symbols(program)
    start, _ = (int(word, 16) for word in process.stdout.readline().split())
    with Naming() as naming:
        [moved] = naming.modules.moved_code(process.pid)
        first = naming.modules.loaded(process.pid)[0]
    original = names["_init"] & -4096 if what == "all" else names["__start_hot"]
    assert (moved.module, moved.in_place) == (first.module, what != "copy")
    assert first.is_program and first.module.name == "moves"
    assert (moved.start, moved.address) == (start, original)
    assert moved.end - moved.bias > names["outer"]


def test_generated_code_and_a_deleted_program_have_not_moved(build, spawn, tmp_path):
    source = """#include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        int main(void) {
            char *code = mmap(0, 8192, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            for (int n = 0; n < 4096; n++) code[n] = rand();
            puts("ready"); fflush(stdout); return getchar();
        }"""
    path = shutil.copy(build(source, "-O2", name="jit"), tmp_path)
    process = spawn(path)
    assert process.stdout.readline() == "ready\n"
    os.unlink(path)
    with Naming() as naming:
        assert naming.modules.loaded(process.pid)[0].module.name == "jit"
        assert naming.modules.moved_code(process.pid) == []


@given(st.binary(min_size=1, max_size=40), st.data())
def test_only_breakpoints_may_differ(original, data):
    places = st.sets(st.integers(0, len(original) - 1))
    traps, changes = data.draw(places), data.draw(places)
    copy = bytearray(original)
    for at in traps:
        copy[at] = 0xCC
    for at in changes:
        copy[at] = 1 if original[at] == 0 else 0
    expected = range(min(changes), max(changes) + 1) if changes else range(0)
    assert mismatch(bytes(copy), original, "x86_64", 0) == expected
