"""Parameters and results that a compiler has dropped, moved or split; further result registers."""

import random
import re

import pytest

from dtl.arch.base import Operand
from dtl.arch.machines import for_name
from dtl.providers.pid.prototypes import parameters
from dtl.providers.pid.results import result, returned
from tests.pid.support import PROGRAMS, address_of, analysis_of, trace
from tests.support.toolchains import GO_RELEASES, go_build

C, RUST, GO = PROGRAMS / "changed.c", PROGRAMS / "changed.rs", PROGRAMS / "results.go"
CHANGING = ["clang -O3 -g", "clang -O2 -gdwarf-4 -flto -fuse-ld=lld", "gcc -O2 -g -flto"]


def built(build, how, source=C):
    compiler, *flags = how.split()
    return build(source, *flags, compiler=compiler)


def seen(program, clauses, prefix=""):
    """Runs {"f:entry": "args[0], arg1"}, and gives {"f:entry": [[1, 2], ...]} and the stderr."""
    script = ""
    for probe, values in clauses.items():
        function, name = probe.split(":")
        form = " %d" * len(values.split(","))
        script += f'pid$target:a.out:"{prefix}{function}":{name} {{ '
        script += f'printf("{probe}{form}\\n", {values}); }}'
    done, found = trace(program, script, "-q"), {}
    for probe, *values in map(str.split, done.lines):
        if probe in clauses:
            found.setdefault(probe, []).append(list(map(int, values)))
    return found, done.err


def check(program, cases, prefix=""):
    found, err = seen(program, {probe: values for probe, (values, _) in cases.items()}, prefix)
    assert found == {probe: [expected] for probe, (_, expected) in cases.items()}
    assert err == ""


def refusal(program, function, name, value):
    script = f'pid$target:a.out:"{function}":{name} {{ trace({value}); }}'
    return trace(program, script, status=1).err


@pytest.mark.kernel
@pytest.mark.parametrize("how", [*CHANGING, "clang -O0 -g"])
def test_c_values_are_those_of_the_source(build, how):
    cases = {
        "dead:entry": ("args[1], args[2]", [4096, 3]),
        "promoted:entry": ("args[1]", [6]),
        "split:entry": ("args[1]", [7]),
        "constant:entry": ("args[1]", [12]),
        "whole:entry": ("args[0], args[1], arg0", [9, -2, 9]),
        "exported:entry": ("args[1]", [13]),
        "stepped:entry": ("args[0]", [20]),
        "inner:return": ("args[1], arg1", [36, 36]),
        "pair:return": ("arg1, arg2", [11, 30]),
        "relayed:return": ("arg1, arg2", [11, 30]),
        "mixed:return": ("arg1", [14]),
    }
    check(built(build, how), cases)


@pytest.mark.kernel
@pytest.mark.parametrize("how", CHANGING)
def test_what_is_gone_is_an_error_or_a_warning(build, how):
    program = built(build, how)
    assert "unused was optimized away" in refusal(program, "dead", "entry", "args[0]")
    assert "optimized away" in refusal(program, "ignored", "return", "args[1]")
    clauses = {"dead:entry": "arg1", "split:entry": "arg1", "whole:entry": "arg1"}
    _, err = seen(program, clauses | {"ignored:return": "arg1", "outer:return": "arg1"})
    moved, dropped = err.splitlines()
    assert re.findall(r"`([a-z]+)", moved) == ["dead", "split"] and "use args[]" in moved
    assert re.findall(r"`([a-z]+)", dropped) == ["ignored"] and "optimized away" in dropped


@pytest.mark.kernel
@pytest.mark.parametrize("how", CHANGING)
def test_a_constant_comes_with_a_warning(build, how):
    found, err = seen(built(build, how), {"constant:entry": "args[0]"})
    assert found == {"constant:entry": [[11]]} and "k was optimized away, and the constant" in err


@pytest.mark.kernel
def test_without_debug_information_the_code_is_the_witness(build):
    clauses = {"dead:entry": "arg2", "ignored:return": "arg1", "whole:return": "arg1"}
    clauses |= {"relayed:return": "arg1, arg2", "wide:return": "arg1, arg2", "inner:return": "arg2"}
    found, err = seen(built(build, "clang -O2"), clauses)
    assert (found["relayed:return"], found["wide:return"]) == ([[11, 30]], [[9, 15]])
    assert "parameters of changed`dead," in err and "result of changed`ignored may" in err
    assert "inner:return" not in found and "argument #2" in err


@pytest.mark.kernel
def test_there_is_no_further_result_beyond_the_last(build):
    clauses = {"whole:return": "arg2", "mixed:return": "arg2", "pair:return": "arg3"}
    found, err = seen(built(build, "gcc -O2 -g"), clauses)
    assert found == {} and re.findall(r"argument #(\d)", err) == ["2", "3", "2"]


@pytest.mark.parametrize("target", ["x86_64", "aarch64"])
def test_both_machines_see_what_clang_dropped(build, target):
    flags = f"--target={target}-linux-gnu -O3 -g -fuse-ld=lld"
    with analysis_of(built(build, f"clang {flags}")) as analysis:
        first, second, third = for_name(target).arguments[:3]

        def places(name):
            found = parameters(analysis, address_of(analysis, name))
            return [each.operand and each.operand.base for each in found]

        assert places("dead") == [None, first, second]
        assert places("split") == [None, third]
        assert places("exported") == [None, second]  # its caller passes garbage
        counts = {"ignored": 0, "foreseen": 0, "half": 0, "inner": 1, "mixed": 1, "pair": 2}
        counts["mixed"] += target == "aarch64"
        assert {n: returned(analysis, address_of(analysis, n)).registers for n in counts} == counts
        assert result(analysis, address_of(analysis, "outer")).operand


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_result_registers_fit_the_mask_in_the_kernel(machine):
    arch = for_name(machine)
    assert all(arch.place(name) < 16 for name in (*arch.results, *arch.go_arguments[:9]))
    assert arch.results[0] == arch.go_arguments[0]


@pytest.mark.kernel
@pytest.mark.parametrize("flags", ["-O -g", "-g"])
def test_rust(build, flags):
    program = build(RUST, *flags.split())
    cases = {
        "dead:entry": ("args[1], args[2]", [4096, 3]),
        "promoted:entry": ("args[1]", [6]),
        "whole:entry": ("args[1], arg0", [-2, 9]),
        "pair:entry": ("args[0]", [10]),
        "dead:return": ("args[1], arg1", [12288, 12288]),
        "pair:return": ("arg1, arg2", [11, 30]),
        "narrow:return": ("arg1 & 255, arg2 & 255", [21, 40]),
    }
    check(program, cases, "changed::")
    if "-O" in flags:
        assert "optimized away" in refusal(program, "changed::dead", "entry", "args[0]")
        found, err = seen(program, {"dead:entry": "arg1", "half:return": "arg1"}, "changed::")
        assert "parameters of changed`changed::dead" in err
        assert found["half:return"] == [[9]] or "result of changed`changed::half" in err


@pytest.mark.kernel
@pytest.mark.parametrize("release", GO_RELEASES)
def test_go(tmp_path, release):
    program = go_build(release, GO, tmp_path / "prog")
    every = "arg1, arg3, arg4, arg5, arg6, arg7, arg8, arg9"
    clauses = {"open:return": "args[1], arg2 != 0, arg3 != 0", "many:return": every}
    clauses |= {"blank:entry": "args[1], args[4]", "blank:return": "arg2", "Big:entry": "args[2]"}
    found, err = seen(program, clauses, "main.")
    assert found == {
        "open:return": [[0, 0, 0], [-1, 1, 1], [2, 0, 0], [-1, 1, 1]],
        "many:return": [[10, 4, 11, 12, 13, 14, 15, 16]],
        "blank:entry": [[-2, 5]],
        "Big:entry": [[7]] * 3,
    }
    assert len(err.splitlines()) == 1 and "argument #2" in err
    assert "hidden argument" in seen(program, {"Big:entry": "arg0"}, "main.")[1]
    if release == "debian":
        assert "unnamed parameters" in refusal(program, "main.blanks", "entry", "args[1]")


@pytest.mark.kernel
def test_stripped_go_gives_the_results_that_callers_read(tmp_path):
    program = go_build("debian", GO, tmp_path / "prog", "-ldflags=-s -w")
    found, err = seen(program, {"open:return": "arg2 != 0", "blank:return": "arg2"}, "main.")
    assert found["open:return"] == [[0], [1], [0], [1]]
    assert re.findall(r"`main\.(\w+)", err) == ["blank"] and "left-over" in err


TYPES = ["long", "long", "int", "short", "unsigned char", "double", "long *", "struct pair"]
USES = ["sum += {0};", "sum += {0};", "", "{0} += 3; sum -= {0};", "{0} = 9; sum += {0} * one;"]
USES += ["keep(&{0});", "if (one) sum += {0};", "{0} = one; sum += {0};"]


def random_program(seed, count):
    """The source, and for each function its integer arguments by number, and its result."""
    chance, calls, truth = random.Random(seed), [], {}
    source = """struct pair { long a, b; }; volatile long one = 1, sink; void *volatile kept;
        __attribute__((noinline)) void keep(void *p) { kept = p; }"""
    for number in range(count):
        kinds = chance.choices(TYPES, k=chance.randint(1, 9))
        values = chance.sample(range(20, 120), len(kinds))
        body, passed = "", []
        for n, (kind, value) in enumerate(zip(kinds, values, strict=True)):
            text = chance.choice([f"{value} * one"] * 3 + [f"{value}"])
            if kind == "long *":
                body += chance.choice(["", f"sum += *p{n};"])
                passed.append(f"&(long){{ {text} }}")
            elif kind == "struct pair":
                body += chance.choice(["", f"sum += p{n}.b;", f"sum += p{n}.a * p{n}.b;"])
                passed.append(f"(struct pair){{ {text}, 2 * one }}")
            else:
                use = chance.choice(USES)
                body += use.format(f"p{n}")
                passed.append(f"{value} * one" if "+= 3" in use else text)
        declared = ", ".join(f"{kind} p{n}" for n, kind in enumerate(kinds))
        value = chance.choice([f"{number} + 1000", f"{number} + 1000 * one"])
        source += f"""\n{chance.choice(["static", "static", ""])} __attribute__((noinline))
            long f{number}({declared}) {{ long sum = 0; {body} sink = sum; return {value}; }}"""
        calls.append(f"{chance.choice(['sink = ', 'sink = ', ''])}f{number}({', '.join(passed)});")
        integers = {n: values[n] for n, kind in enumerate(kinds) if kind in TYPES[:5]}
        truth[f"f{number}"] = integers, number + 1000
    return f"{source}\nint main(void) {{ {' '.join(calls)} return 0; }}", truth


def compare_random(build, how, seed, count=40):
    """The values that dtl offers, those of the source, and how many there are in all."""
    source, truth = random_program(seed, count)
    program, clauses, expected = built(build, how, source), {}, {}
    with analysis_of(program) as analysis:
        for function in analysis.module.functions:
            if (name := function.name.partition(".")[0]) in truth:
                integers, value = truth[name]
                found = parameters(analysis, function.address)
                # For `p = 9` as the first use, DWARF gives p as 9 throughout, and dtl warns.
                offered = [n for n in integers if found[n].operand not in (None, Operand("", 9))]
                if offered:
                    clauses[f"{function.name}:entry"] = ",".join(f"args[{n}]" for n in offered)
                    expected[f"{function.name}:entry"] = [[integers[n] for n in offered]]
                if result(analysis, function.address).operand:
                    clauses[f"{function.name}:return"] = "args[1]"
                    expected[f"{function.name}:return"] = [[value]]
    return seen(program, clauses)[0], expected, sum(len(i) + 1 for i, _ in truth.values())


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("seed", "how"), list(enumerate([*CHANGING, "clang -O1 -g", "gcc -O3 -g"]))
)
def test_random_functions_are_right_or_refused(build, seed, how):
    found, expected, total = compare_random(build, how, seed)
    assert found == expected
    assert sum(len(values[0]) for values in found.values()) > total / 3
