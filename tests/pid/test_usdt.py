import pytest

from tests.pid.support import PROGRAMS, trace
from tests.support.running import Tracer, dtl

pytestmark = pytest.mark.kernel

SCRIPT = r"""
    demo$target:::sizes, demo$target:::places {
        printf("%s %s %d %d %d %d %d\n", probefunc, probename, arg0, arg1, arg2, arg3, arg4);
    }
    demo$target:::twelve {
        printf("fire twelve %d %d %d %s\n", arg8, arg9, args[10], copyinstr(args[11]));
    }
    demo$target:a.out:fire:is-watched { printf("fire %s\n", probename); }
"""


@pytest.mark.parametrize(
    "how", ["gcc -O0", "gcc -O2", "gcc -O2 -fno-pie -no-pie", "clang -O2 -fuse-ld=lld", "clang -O0"]
)
def test_argument_forms(build, how):
    compiler, *flags = how.split()
    result = trace(build(PROGRAMS / "markers.c", *flags, compiler=compiler), SCRIPT, "-q")
    assert [line for line in result.lines if line.startswith("fire")] == [
        "fire sizes -1 255 -300 4000000000 -5",
        "fire places -123456789012 -2 30 30 21",
        "fire twelve 9 2 -300 xt",
        "fire is-watched",
    ]


def test_the_semaphore_is_set_only_while_dtl_lives(build, spawn):
    target = spawn(build(PROGRAMS / "markers.c", "-O2"))

    def semaphore():
        target.stdin.write("\n")
        target.stdin.flush()
        return int(target.stdout.readline())

    assert target.stdout.readline() == "0\n"
    with Tracer("-n", f"demo{target.pid}:::is__watched"):
        assert semaphore() == 1
    assert semaphore() == 0


def test_an_instruction_probe_can_share_the_nop_of_a_probe_with_a_semaphore(build):
    script = """
        demo$target:::is-watched { @["usdt", uregs[R_PC]] = count(); }
        pid$target:a.out:fire: { @["pid", uregs[R_PC]] = count(); }"""
    result = trace(build(PROGRAMS / "markers.c", "-O2"), script, "-q")
    rows = [line.split() for line in result.lines]
    (nop,) = (row[1] for row in rows if row[0] == "usdt")
    assert ["pid", nop, "1"] in rows
    assert result.err == ""


def test_libstdcxx_throw_and_catch(build):
    script = "libstdcxx$target:::throw, libstdcxx$target:::catch { @[probename] = count(); }"
    lines = trace(build(PROGRAMS / "throws.cc", "-O2"), script, "-q").lines
    assert [line.split() for line in lines[-2:]] == [["catch", "3"], ["throw", "3"]]


def test_python_functions_and_collections(tmp_path):
    work = tmp_path / "work.py"
    work.write_text(
        "import gc\ngc.disable()\ndef step(): gc.collect(1)\nfor _ in range(25): step()\n"
    )
    script = r"""
        python$target:::function-entry /copyinstr(arg1) == "step"/
        { @calls = count(); self->in = 1; }
        python$target:::gc-start /self->in/ { @generations = sum(arg0); self->in = 0; }"""
    assert trace(f"/usr/bin/python3 -S {work}", script, "-q").lines == ["25", "25"]


def test_listing_and_near_names(build):
    program = build(PROGRAMS / "markers.c", "-O2")
    out = dtl("-lv", "-n", "demo$target:::sizes", "-c", program).out
    assert "args[0]: int8_t" in out and "args[3]: uint32_t" in out
    assert "did you mean places" in trace(program, "demo$target:::plces", status=1).err
    assert "it has demo" in trace(program, "dmeo$target:::", status=1).err
