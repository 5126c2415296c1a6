"""Functions that were merged get a warning, and aliases do not."""

import pytest

from tests.pid.support import PROGRAMS
from tests.support.tools import run, symbols

SOURCE = PROGRAMS / "twins.c"
LINKED = "-O2 -ffunction-sections -Wl,--icf=all -fuse-ld="
APPLES, TREES = ("add_apple", "add_pear"), ("cut_elm", "cut_oak")


def warnings(target, function):
    """None if there is no such function."""
    target.said.clear()
    found = target.match("a.out", function)
    return [line for line in target.said if "its code with" in line] if found else None


@pytest.mark.parametrize(
    ("how", "pairs"),
    [
        *((f"gcc -g -fno-ipa-icf {LINKED}{ld}", (APPLES, TREES)) for ld in ("gold", "lld", "mold")),
        (f"clang -g {LINKED}lld", (APPLES, TREES)),
        ("gcc -O2 -g", (TREES,)),
        ("gcc -O2 -g -flto", (APPLES, TREES)),
        ("clang -O2 -g -Xclang -fmerge-functions", (APPLES,)),
    ],
)
def test_each_twin_names_the_other(running, build, how, pairs):
    compiler, *flags = how.split()
    target = running(build(SOURCE, *flags, compiler=compiler))
    for pair in pairs:
        said = {name: warnings(target, name) for name in pair}
        assert any(said.values())
        for name, other in (pair, pair[::-1]):
            if said[name] is None:
                assert "merged it" in target.explain("a.out", name)
            else:
                (line,) = said[name]
                assert name in line and other in line
    assert not warnings(target, "alone") and not warnings(target, "nickname")


@pytest.mark.parametrize("linker", ["gold", "lld", "mold"])
def test_without_debug_information_it_is_a_suspicion(running, build, linker):
    target = running(build(SOURCE, *f"{LINKED}{linker}".split()))
    (line,) = warnings(target, "add_apple")
    assert "may share its code with add_pear" in line


@pytest.mark.parametrize(
    "how", ["-O0", "-O0 -g", "-O0 -static", "-O0 -g -fuse-ld=lld", "-O2 -g -fno-ipa-icf"]
)
def test_no_warning_where_nothing_was_merged(running, build, how):
    target = running(build(SOURCE, *how.split()))
    for name in (*APPLES, *TREES, "alone", "nickname", "*"):
        assert warnings(target, name) == []


def test_the_aliases_of_the_c_library_get_none(running, build):
    target = running(build(SOURCE, "-O0"))
    for name in ("malloc", "fopen", "read", "strchr", "getppid", "*"):
        assert target.match("libc", name)
    assert not [line for line in target.said if "its code with" in line]


def test_a_glob_gets_one_warning(running, build):
    target = running(build(SOURCE, "-g", "-fno-ipa-icf", *f"{LINKED}lld".split()))
    (line,) = warnings(target, "*")
    assert "likewise for 1 more" in line


def test_mangled_names_need_no_debug_information(running, build):
    source = SOURCE.read_text().replace('alias("alone")', 'alias("_Z5alonel")')
    source += "struct Box { Box(); }; Box::Box() { total = 1; }"
    program = build(source, *f"{LINKED}lld".split(), compiler="g++")
    addresses = symbols(program)
    assert addresses["_ZN3BoxC1Ev"] == addresses["_ZN3BoxC2Ev"], run("nm", program)
    target = running(program)
    assert "shares its code with add_pear(int)" in warnings(target, "add_apple")[0]
    assert warnings(target, "Box::Box") == []
