"""Which probes a description finds. Nothing here is attached."""

import re
from itertools import pairwise

import pytest

from dtl.base.errors import DtlError
from dtl.providers.base import Enabled, Needs
from dtl.providers.pid.target import place_of
from tests.pid.support import PROGRAMS
from tests.support.tools import instructions

WAITS = r"""
    #include <stdio.h>
    #include <stdlib.h>
    volatile int sink;
    static __attribute__((noinline)) int hidden(int n, int unused) { return n * 123456789 + sink; }
    __attribute__((noipa)) long work(long n) { return hidden(n, 1) + hidden(sink, 1); }
    long other_name(long) __attribute__((alias("work")));
    #ifdef OWN_ATOL
    long atol(const char *text) { return 0; }
    #endif
    int main(void) { puts("ready"); fflush(stdout); return work(getchar()); }"""


@pytest.fixture
def target(running, build):
    return running(build(WAITS, "-O2"))


@pytest.mark.parametrize("module", ["libc", "libc.so", "libc.so.6", "libc*", "l?bc.so.[0-9]"])
def test_spellings_of_a_library(target, module):
    assert target.names(module, "fopen") == ["libc.so.6`fopen"]


@pytest.mark.parametrize("module", ["a.out", "prog", "pr*", ""])
def test_spellings_of_the_program(target, module):
    assert target.names(module, "work") == ["prog`work"]


def test_a_program_answers_to_the_link_that_started_it(running, build, tmp_path):
    (tmp_path / "some-long-named-server").symlink_to(build(WAITS, "-O2"))
    target = running(tmp_path / "some-long-named-server")
    assert target.names("some-long-named-server", "work") == ["prog`work"]


def test_two_names_for_an_address_are_one_probe(target):
    assert target.match("a.out", "other_name") == target.match("a.out", "work")
    assert len(target.match("a.out", "[wo][ot][rh]*")) == 1
    assert target.match("libc", "fopen") == target.match("libc", "_IO_new_fopen")


def test_a_name_matches_its_clones(target):
    (name,) = target.names("a.out", "hidden")
    assert re.fullmatch(r"prog`hidden(\.(constprop|isra)\.\d+)+", name)


def test_versions(target):
    both = target.match("libc", "realpath")
    versions = re.search("versions of realpath are (.*)", target.explain("libc", "realpath@NONE"))
    each = [target.match("libc", f"realpath@{version}") for version in versions[1].split(", ")]
    assert [len(probes) for probes in each] == [1] * len(both)
    assert {probes[0] for probes in each} == set(both)


def test_interposition_names_the_probe_that_will_fire(running, build):
    target = running(build(WAITS, "-O2", "-DOWN_ATOL", "-O0", "-rdynamic"))
    assert target.names("libc", "atol") == ["libc.so.6`atol"]
    assert any("pid$target:prog:atol:entry" in line for line in target.said)


def test_offsets_are_objdumps(target, build):
    addresses = list(instructions(build(WAITS, "-O2"), "--disassemble=main"))
    offsets = [f"{address - addresses[0]:x}" for address in addresses]
    assert [p.name for p in target.match("a.out", "main", "")] == ["entry", "return", *offsets]
    (hint,) = target.said
    assert f"1 entry, 1 return and {len(offsets)} instruction" in hint and "main:entry" in hint

    start, following = next((a, b) for a, b in pairwise(offsets) if int(b, 16) - int(a, 16) > 1)
    assert [p.name for p in target.match("a.out", "main", f"0x{start}")] == [start]
    with pytest.raises(DtlError, match=f"nearest valid: {start} and {following}"):
        target.match("a.out", "main", f"{int(start, 16) + 1:x}")
    with pytest.raises(DtlError, match="past the end"):
        target.match("a.out", "main", "fff")


def test_a_shared_library_takes_only_so_many_probes(target):
    (probe,) = target.match("libc", "fopen", "0")
    site = place_of(probe)

    def plan(count):
        places = (site._replace(addresses=(site.addresses[0] + n,)) for n in range(count))
        enabled = [Enabled(probe._replace(site=p), 1, 1, Needs.NOTHING) for p in places]
        return target.provider.plan(enabled, Needs.NOTHING)

    assert plan(9_999) and target.said == []
    assert plan(10_000) and "starts more slowly" in target.said[0]
    with pytest.raises(DtlError, match=r"50001 probes in libc.*narrow the description"):
        plan(50_001)


def test_too_much_code_is_refused_before_it_is_decoded(running, build):
    padding = 'asm(".text; .type vast, %function; vast: .skip 3 << 20; .size vast, . - vast");'
    target = running(build(padding + padding.replace("vast", "vaster") + WAITS, "-O2"))
    with pytest.raises(DtlError, match="the limit is 4 MiB"):
        target.match("a.out", "vast*", "")


def test_a_stripped_program_has_sub_functions_and_addresses(running, target, build):
    (address,) = place_of(target.match("a.out", "work")[0]).addresses
    stripped = running(build(WAITS, "-O2", "-s"))
    assert stripped.names("a.out", "*") == []
    assert "sub_*" in stripped.explain("a.out", "work")
    assert f"prog`sub_{address:x}" in stripped.names("a.out", "sub_*")
    for fields in ((f"sub_{address:x}", "entry"), ("-", f"{address:x}")):
        assert [place_of(p).addresses for p in stripped.match("a.out", *fields)] == [(address,)]


def test_cxx_names(running, build):
    waiting = '#include <cstdio>\nstruct W { W() { puts(""); fflush(stdout); getchar(); } } w;'
    helper = build(waiting, "-c", compiler="g++", name="wait.o")
    program = build(PROGRAMS / "throws.cc", "-O1", str(helper))
    target = running(program)
    overloads = {"throws`ns::Widget::draw(int)", "throws`ns::Widget::draw(char const*)"}
    assert set(target.names("a.out", "ns::Widget::draw")) == overloads
    assert set(target.names("a.out", "ns::*::dr*")) == overloads
    for spelling in ("ns::Widget::draw(int)", "_ZN2ns6Widget4drawEi"):
        assert target.names("a.out", spelling) == ["throws`ns::Widget::draw(int)"]
    assert len(target.names("a.out", "ns::Widget::operator[]")) == 1
    assert '"ns::Widget::draw"' in target.explain("a.out", "draw")
    mangled = running(program, nodemangle=True)
    assert mangled.names("a.out", "ns::Widget::draw(int)") == ["throws`_ZN2ns6Widget4drawEi"]


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        (("libc", "mallco"), "did you mean malloc"),
        (("a.out", "fopen"), "pid$target:libc.so.6:fopen:entry"),
        (("libnone", "f"), "-Z"),
        (("libc", "malloc", "retrun"), "did you mean return"),
        (("linux-vdso", ""), "vDSO"),
        (("a.out", "work", "inline"), "no debug information"),
    ],
)
def test_advice_when_nothing_matches(target, fields, advice):
    assert advice in target.explain(*fields)
