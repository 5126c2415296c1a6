"""Functions that are decoded on demand are those of the full index."""

import random

import pytest

from dtl.binary import module as module_file
from dtl.binary.lazy_symbols import LazyFunctions
from dtl.binary.modules import Modules
from dtl.config.options import Options

SOURCE = """
#include <stdlib.h>
static int __attribute__((noinline)) twin(int n) {{ if (n == {n}) abort(); return n * {n}; }}
int whole{n}(int n) {{ if (n > 99) abort(); return twin(n) + 1; }}
int alias{n}(int) __attribute__((weak, alias("whole{n}")));
int counter{n};
__thread int own{n};
asm(".text; label{n}: nop; .type outer{n}, @function; outer{n}: nop; nop;"
    ".type inner{n}, @function; inner{n}: nop; .size inner{n}, 1; nop; .size outer{n}, 4;"
    "sized{n}: nop; .size sized{n}, 1; .type empty{n}, @function; empty{n}: nop; nop");
"""


@pytest.fixture(autouse=True)
def _every_file_is_large(monkeypatch):
    monkeypatch.setattr(module_file, "MANY_SYMBOLS", 1)


@pytest.fixture
def library(build, tmp_path):
    for n in (1, 2):
        (tmp_path / f"{n}.c").write_text(SOURCE.format(n=n))
    return build(tmp_path / "1.c", str(tmp_path / "2.c"), "-O2", "-shared", "-fPIC")


def both(path, warn):
    return [Modules(Options(nolazy=off), warn).of_path(str(path)) for off in (False, True)]


def assert_same(lazy, full, most=1500):
    ours, theirs = lazy.functions, full.functions
    functions = list(theirs)
    for function in random.Random(1).sample(functions, min(most, len(functions))):
        for address in {function.address + n for n in (-1, 0, 1, function.size - 1, function.size)}:
            for ask in ("at", "covering", "next_start"):
                assert getattr(ours, ask)(address) == getattr(theirs, ask)(address)
        for name in (*(each.name for each in function.symbols), function.name[1:]):
            assert ours.named(name) == theirs.named(name)
    for word in ("twin", "ole1", "create", "GLIBC"):
        assert set(ours.names_with(word)) == set(theirs.names_with(word))
    assert list(lazy.variables) == list(full.variables)
    assert list(lazy.labels) == list(full.labels)


def test_namesakes_aliases_parts_and_nested_functions(library):
    lazy, full = both(library, pytest.fail)

    assert isinstance(lazy.functions, LazyFunctions)
    assert not isinstance(full.functions, LazyFunctions)
    assert [len(lazy.functions.at(s.address).cold) for s in lazy.functions.named("twin")] == [1, 1]
    assert_same(lazy, full)
    assert "_symbol_index" not in vars(lazy)
    assert list(lazy.functions) == list(full.functions)


def test_a_library_with_versions():
    lazy, full = both("/usr/aarch64-linux-gnu/lib/libc.so.6", pytest.fail)

    assert isinstance(lazy.functions, LazyFunctions)
    assert len({each.version for each in lazy.functions.named("pthread_create")}) == 2
    assert_same(lazy, full)


def test_damaged_tables_give_the_same_answers(library, tmp_path):
    sound, chance = both(library, pytest.fail)[0], random.Random(3)
    places = [sound.section(name) for name in (".symtab", ".strtab", ".dynsym")]
    for number in range(100):
        data = bytearray(library.read_bytes())
        for place in chance.choices(places, k=4):
            value = chance.choice([0, 0xFF, ord("@"), chance.randrange(256)])
            data[place.offset + chance.randrange(place.size)] = value
        (path := tmp_path / str(number)).write_bytes(data)
        assert_same(*both(path, lambda _: None))
