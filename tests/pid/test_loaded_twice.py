"""A library that dlmopen has loaded again has a second copy of each variable."""

import pytest

from tests.support.running import Tracer

pytestmark = pytest.mark.kernel

LIBRARY = """#include <stdlib.h>
    int total;
    int work(int x) { total += x; return x; }
    int leave(int x) { total += x; return rand(); }"""
HOST = """#define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    __attribute__((noipa)) void done(void) { __asm__ volatile(""); }
    int main(int count, char **words) {
        void *copies[2] = { dlopen(words[1], RTLD_NOW) };
        if (*words[3] == 'e') copies[1] = dlmopen(LM_ID_NEWLM, words[1], RTLD_NOW);
        puts("ready"); fflush(stdout); getchar();
        if (*words[3] == 'l') copies[1] = dlmopen(LM_ID_NEWLM, words[1], RTLD_NOW);
        for (int n = 0; n < 2; n++) {
            ((int (*)(int))dlsym(copies[n], words[2]))(n ? 500 : 7);
            printf("%d\\n", *(int *)dlsym(copies[n], "total"));
        }
        done();
    }"""


@pytest.fixture
def trace(build, spawn):
    def run(script, function, when):
        """Gives dtl's result, and the totals that the target itself found."""
        library = build(LIBRARY, "-O2", "-g", "-shared", "-fPIC", name="libtwice.so")
        target = spawn(build(HOST, "-O2"), library, function, when)
        assert target.stdout.readline() == "ready\n"
        script += 'BEGIN { printf("live\\n"); }'
        with Tracer("-qn", script, "-p", target.pid, ready="live") as tracer:
            totals = target.communicate("\n")[0].split()
            return tracer.finish(), totals

    return run


@pytest.mark.parametrize(
    ("function", "when"), [("work", "early"), ("work", "late"), ("leave", "early")]
)
def test_a_probe_reads_the_variable_of_the_copy_that_it_fired_in(trace, function, when):
    script = f'pid$target:libtwice:{function}:return {{ printf("%d\\n", libtwice`total); }}'
    result, totals = trace(script, function, when)
    assert result.lines[1:] == totals == ["7", "500"]
    assert result.err == ""


def test_a_probe_elsewhere_reads_the_first_copys_with_a_warning(trace):
    script = 'pid$target:a.out:done:entry { printf("%d\\n", libtwice`total); }'
    result, totals = trace(script, "work", "early")
    assert result.lines[1:] == totals[:1]
    assert "libtwice.so is loaded 2 times" in result.err
