"""Loops, thread-local variables and watchpoints, in one run."""

import platform

import pytest

from tests.support.running import dtl

pytestmark = pytest.mark.kernel

PROGRAM = """
#include <pthread.h>
#include <unistd.h>
volatile long counter;
__thread int mine;
__attribute__((noipa)) void mark(void) {}
static void *work(void *n) { mine = (long)n; close(-1); mark(); counter = mine; return 0; }
int main(void)
{
    pthread_t thread;
    for (long n = 1; n <= 3; n++)
        pthread_create(&thread, 0, work, (void *)n), pthread_join(thread, 0);
}
"""
SCRIPT = """
pid$target:a.out:mark:entry {
    for (this->i = 0; this->i < a.out`mine; this->i++)
        for (this->j = 0; this->j < 2; this->j++)
            @[ustack(1)] = sum(libc`errno);
}
watch$target:a.out:counter:write { printf("%d %d\\n", args[1], NOW); }
"""


def test_a_loop_reads_thread_locals_and_new_threads_have_the_watchpoint(build):
    now = "args[0]" if platform.machine() == "x86_64" else "a.out`mine"
    result = dtl("-qn", SCRIPT.replace("NOW", now), "-c", build(PROGRAM, "-O2"))

    assert result.lines[:4] == ["0 1", "1 2", "2 3", "prog`mark"]
    assert (result.lines[-1], result.err) == (str(6 * 2 * 9), "")
