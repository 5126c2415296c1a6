"""With every instruction probed, a program does what it does untraced."""

import os
import subprocess

import pytest

from tests.pid.support import PROGRAMS, probes, records, trace, untraced

pytestmark = pytest.mark.kernel


def hits(tmp_path, program, descriptions, more=""):
    """Runs the program under the probes, checks its output, and gives dtl's."""
    report = tmp_path / "report"
    script = f'{descriptions} {{ @ = count(); }} {more} END {{ printa("hits all %@d\\n", @); }}'
    result = trace(program, script, "-q", "-o", report)
    assert result.out == untraced(program)
    return result._replace(out=report.read_text() + result.out)


def test_libc_string_functions(build, tmp_path):
    source = r"""
        #include <stdio.h>
        #include <string.h>
        char from[300000], to[300000];
        int main(void) {
            unsigned long sum = 0;
            for (size_t size = 0; size < 200000; size += 1 + size / 3) {
                memset(from + size % 5, 'a' + size % 26, size);
                memcpy(to + size % 7, from, size + 5);
                sum = sum * 31 + strlen(to + 12);
                for (size_t n = 0; n < size + 20; n++)
                    sum = sum * 3 + to[n];
            }
            printf("%lu\n", sum);
        }"""
    program = build(source, "-O1", "-fno-builtin")
    result = hits(tmp_path, program, probes(["strlen", "memcpy", "memset"], "", "libc"))
    assert records(result, "hits")["all"][0] > 1000
    assert "file offset" not in result.err  # the kernel refused nothing that dtl offered


def test_exceptions(build, tmp_path):
    program = build(PROGRAMS / "throws.cc", "-O2")
    everything = (
        "pid$target:a.out::, pid$target:libstdc++:__cxa_*:, pid$target:libgcc_s:_Unwind_R*:"
    )
    assert records(hits(tmp_path, program, everything), "hits")["all"][0] > 1000


def test_context_switches(build, tmp_path):
    program = build(PROGRAMS / "exits.c", "-O2")
    everything = "pid$target:a.out::, pid$target:libc:*context:, pid$target:libc:*jmp:"
    assert records(hits(tmp_path, program, everything), "hits")["all"][0] > 1000


def test_go_with_growing_stacks(tmp_path):
    program = tmp_path / "grows"
    environment = os.environ | {"GOCACHE": str(tmp_path / "cache"), "CGO_ENABLED": "0"}
    subprocess.run(
        ["go", "build", "-o", program, PROGRAMS / "grows.go"], env=environment, check=True
    )
    more = """
        pid$target:a.out:main.descend:entry { @calls = count(); @steps = sum(arg1); }
        pid$target:a.out:main.descend:return { @returns = count(); @deepest = max(arg1); }
        pid$target:a.out:main.recovers:return { printf("go recovered %d\\n", arg1); }
        END { printa("go calls %@d\\n", @calls); printa("go steps %@d\\n", @steps);
              printa("go returns %@d\\n", @returns); printa("go deepest %@d\\n", @deepest); }"""
    everything = probes(["main.*", "runtime.*stack*", "runtime.gogo*", "gogo"], "")
    assert records(hits(tmp_path, program, everything, more), "go") == {
        "calls": [804],
        "steps": [2412],
        "returns": [804],
        "deepest": [600],
        "recovered": [77],
    }


def test_data_in_the_text_section(build, tmp_path):
    functions = ["skips", "trails", "aborts", "tabled", "fragile"]
    more = probes(functions, "return") + '{ printf("ret %s %d\\n", probefunc, arg1); }'
    result = hits(tmp_path, build(PROGRAMS / "text_data.c"), "pid$target:a.out::", more)
    assert records(result, "ret") == records(result, "got")
    label = trace(build(PROGRAMS / "text_data.c"), "pid$target:a.out:skipped:entry", status=1)
    assert "no function 'skipped'" in label.err
