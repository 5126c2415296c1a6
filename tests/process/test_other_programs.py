"""32-bit targets, and dtl itself on another C library."""

import re
from pathlib import Path

import pytest

import dtl as package
from tests.support.running import dtl
from tests.support.tools import run, symbols

# Reads a byte from standard input, and exits.
NARROW = r"""
void _start(void) {
    char byte;
    long result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(3), "b"(0), "c"(&byte), "d"(1) : "memory");
    __asm__ volatile("int $0x80" :: "a"(1), "b"(0));
}
"""


@pytest.fixture
def narrow(build):
    return build(NARROW, "-m32", "-static", "-nostdlib", "-fno-pie", name="narrow")


@pytest.mark.kernel
@pytest.mark.parametrize("probe", ["pid$target:a.out:_start:entry", "shop$target:::sale"])
def test_a_32_bit_target_is_called_so(narrow, spawn, probe):
    for target in (["-c", narrow], ["-p", spawn(narrow).pid]):
        err = dtl("-n", probe, *target, status=1).err
        assert "(narrow) is a 32-bit program" in err
        assert "there is no process" not in err
    followed = dtl("-x", "follow", "-Zqn", probe, "-c", f"sh -c '{narrow}; echo $?'")
    assert followed.lines == ["0"]
    assert followed.err.count("(narrow) is a 32-bit program") == 1


def test_musl_has_every_function_of_the_c_library_that_dtl_calls(build):
    program = build("int main(void) {}", compiler="musl-gcc")
    musl = re.search(r"interpreter: (.*)\]", run("readelf", "-l", program))[1]
    source = "".join(path.read_text() for path in Path(package.__file__).parent.rglob("*.py"))
    called = set(re.findall(r"(?:\bLIBC|CDLL\(None\))\.(\w+)", source))
    called |= set(re.findall(r"(?<![\w.])libc\.(\w+)\(", source))
    assert {"ptrace", "syscall", "unshare"} <= called
    assert called - symbols(musl, "-D").keys() == set()
