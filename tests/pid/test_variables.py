"""A target's variables by name: thread-local ones, and names that need quotes."""

import re
from pathlib import Path

import pytest

from dtl.binary.tls import Model, errno_distance, program_block, tls_slots
from tests.support.running import dtl
from tests.support.tools import run
from tests.symbols.support import Naming

SOURCE = Path(__file__).parent / "programs" / "thread_locals.c"
FLAGS = ("-O2", "-g", "-w")

# Every case has the same script, which is then compiled once.
OWN = """pid$target:a.out:check:entry {
    printf("own %d\\n", a.out`ours.high == arg0 && a.out`first == 7 && (long)&a.out`ours == arg2);
    printf("errno %d\\n", LIBC`errno == (int)arg1 ? LIBC`errno : -1);
}"""
THEIRS = """pid$target:libpart:stored:entry {
    printf("theirs %d %d %d\\n", arg0, libpart`theirs.high, libpart`hidden + libpart`theirs.low);
}"""
EXPECTED_OWN = ["errno 2"] * 2 + ["errno 9"] * 3 + ["own 1"] * 5
EXPECTED_THEIRS = [f"theirs {n} {n + 1} {n + 3}" for n in range(100, 600, 100)]


def library(build, compiler, *flags):
    flags = (*FLAGS, "-DLIBRARY", "-shared", "-fPIC", *flags)
    return build(SOURCE, *flags, compiler=compiler, name="libpart.so")


def split(result):
    assert result.err == ""
    return sorted(result.lines)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("compiler", "model", "late"),
    [
        ("gcc", "-ftls-model=global-dynamic", False),
        ("gcc", "-ftls-model=global-dynamic", True),
        ("gcc", "-ftls-model=initial-exec", True),
        ("gcc", "-mtls-dialect=gnu2", False),
        ("gcc", "-mtls-dialect=gnu2", True),
        ("clang", "-ftls-model=local-dynamic", False),
        ("musl-gcc", "-ftls-model=global-dynamic", True),
        ("musl-gcc", "-mtls-dialect=gnu2", True),
    ],
)
def test_each_thread_has_its_own(build, compiler, model, late, monkeypatch):
    # glibc would otherwise put so small a library in static storage, even after dlopen.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=0")
    part = library(build, compiler, model)
    linked = () if late else ("-Wl,--no-as-needed", part)
    program = build(SOURCE, *FLAGS, *linked, compiler=compiler)
    flags = ("-Z", "-c", f"{program} {part}") if late else ("-c", program)

    result = dtl("-qn", OWN.replace("LIBC", "libc") + THEIRS, *flags)

    assert split(result) == EXPECTED_OWN + EXPECTED_THEIRS


@pytest.mark.kernel
@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_a_static_program(build, compiler):
    program = build(SOURCE, *FLAGS, "-static", "-DSTATIC", compiler=compiler)
    assert split(dtl("-qn", OWN.replace("LIBC", "a.out"), "-c", program)) == EXPECTED_OWN


@pytest.mark.kernel
def test_a_thread_without_a_copy_gets_a_fault(build):
    part = library(build, "gcc", "-ftls-model=global-dynamic")
    script = (
        "BEGIN { trace(a.out`first); } pid$target:libpart:store:entry { trace(libpart`hidden); }"
    )
    command = f"{build(SOURCE, *FLAGS, compiler='gcc')} {part}"

    result = dtl("-Zqn", script, "-x", f"debugdir={part.parent}", "-c", command)

    assert (result.lines, result.err.count("no copy of the thread-local variable")) == ([], 6)


def test_the_layout_of_aarch64_is_what_its_linker_assumes(build):
    source = "__thread long wide __attribute__((aligned(64))) = 1; int main() { return wide; }"
    program = build(source, "-O2", compiler="aarch64-linux-gnu-gcc")
    code = run("aarch64-linux-gnu-objdump", "--disassemble=main", program)
    distance = sum(int(n, 16) for n in re.findall(r"add\tx\d+, x\d+, #0x(\w+)", code))
    parts = [
        library(build, "aarch64-linux-gnu-gcc", f"-mtls-dialect={x}") for x in ("desc", "trad")
    ]
    with Naming() as naming:
        assert program_block(naming.module(program)) == distance == 64
        models = [{slot.model for slot in tls_slots(naming.module(each))} for each in parts]
    assert models == [{Model.DESCRIPTOR}, {Model.DYNAMIC}]


def test_errno_of_musl_on_aarch64(build):
    source = """int *__errno_location(void) {
        char *self; asm("mrs %0, tpidr_el0" : "=r"(self)); return (int *)(self - 164);
    }"""
    part = build(source, "-O2", "-shared", compiler="aarch64-linux-gnu-gcc")
    with Naming() as naming:
        assert errno_distance(naming.module(part)) == -164


NAMES = """
namespace shop { int hits = 1; struct Till { static long open; }; long Till::open = 2;
                 template <class T> T total = 3; thread_local unsigned char mine = 204; }
namespace bank { int hits = 5; }
namespace { short unnamed = 6; }
int count(int n) { static int calls = 7; return calls += n; }
int main(int n, char **) { return shop::total<long> + shop::mine + unnamed++ + count(n) > 999; }
"""


@pytest.fixture(scope="module")
def names(build, tmp_path_factory):
    source = tmp_path_factory.mktemp("names") / "names.cc"
    source.write_text(NAMES)
    return build(source, "-g")


@pytest.mark.kernel
def test_quoted_names(names):
    written = ["shop::hits", "shop::Till::open", "shop::total<long>", "shop::mine", "bank::hits"]
    written += ["unnamed", "count::calls", "count(int)::calls", "open", "_ZN4bank4hitsE"]
    values = "".join(f'printf("%d ", a.out`"{name}");' for name in written)
    script = f'pid$target:a.out:main:entry {{ {values} trace("a.out"`calls); }}'

    assert dtl("-qn", script, "-c", names).lines == ["1 2 3 204 5 6 7 7 2 5 7"]


@pytest.mark.kernel
def test_an_ambiguous_name_lists_the_choices(names):
    result = dtl("-en", "BEGIN { trace(a.out`hits); }", "-c", names, status=1)
    assert "in quotes: bank::hits, shop::hits" in result.err
