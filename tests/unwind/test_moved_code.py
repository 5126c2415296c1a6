"""Stacks through code that the target has moved out of its file."""

import signal

import pytest

from tests.support.running import Tracer, dtl, wait_until
from tests.unwind.plugins import one_round
from tests.unwind.support import BY_STACK, PROGRAMS, REAL_FRAMES, START, by_functions

pytestmark = pytest.mark.kernel

AT_CALL = "syscall::getppid:entry /pid == $target/"
WHOLE = ("getppid", "inner", "outer", *START)
MOVES = [
    ("part", "anonymous"),
    ("part", "shared"),
    ("all", "anonymous"),
    ("all", "private"),
    ("copy", "writable"),
    ("copy", "private"),
]


@pytest.fixture
def moves(build):
    return build(PROGRAMS / "moves.c", "-O2")


@pytest.mark.parametrize(("what", "memory"), MOVES)
def test_in_a_process_that_is_gone_before_dtl_looks(what, memory, moves, spawn):
    target = spawn("sh", "-c", f"read go; exec {moves} {what} {memory}")
    with Tracer(*REAL_FRAMES, "-n", AT_CALL + BY_STACK, "-p", target.pid) as tracer:
        tracer.process.send_signal(signal.SIGSTOP)
        target.communicate("go\n")
        tracer.process.send_signal(signal.SIGCONT)
        result = tracer.finish()
    assert by_functions(result.stacks) == {WHOLE: 100}
    assert "cannot read" not in result.err


def test_in_a_program_on_an_overlay(moves, tmp_path):
    mount = f"mount -t overlay none -o lowerdir={moves.parent}:a b"
    prefix = ["unshare", "--mount", "sh", "-ec", f'mkdir a b; {mount}; exec "$@"', "sh"]
    arguments = "-q", *REAL_FRAMES, "-n", AT_CALL + BY_STACK, "-c", "b/moves all anonymous"
    result = dtl(*arguments, prefix=prefix, cwd=tmp_path)
    assert (by_functions(result.stacks), result.err) == ({WHOLE: 100}, "")


@pytest.mark.parametrize(("what", "memory"), MOVES[1::2])
def test_the_kernel_walks_it_once_dtl_has_looked(what, memory, moves, spawn):
    target = spawn(moves, what, memory)
    target.stdout.readline()
    script = f'{AT_CALL} {BY_STACK} {AT_CALL} {{ printf("depth %d\\n", ustackdepth); }}'
    with Tracer(*REAL_FRAMES, "-n", script, "-p", target.pid) as tracer:
        rounds = []
        wait_until(lambda: rounds.append(one_round(target)) or "depth" in tracer.out)
        target.stdin.close()
        result = tracer.finish()
    depths = [line.split()[-1] for line in result.lines if "depth" in line]
    assert set(depths) == {str(len(WHOLE))}
    assert by_functions(result.stacks) == {WHOLE: 100 * len(rounds)}


def test_copies_of_two_functions_that_take_turns_at_one_address(build):
    source = """#include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>
        #define COPIED(name, n) extern char __stop_##name##_code[]; \\
            __attribute__((noipa, section(#name "_code"))) int name(int (*call)(void)) \\
            { volatile char room[n]; room[3] = 9; return call() * n + room[3]; }
        COPIED(small, 100) COPIED(large, 3000)
        __attribute__((noipa)) static void run(char *start, char *end) {
            char *code = mmap((void *)0x70000000, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memcpy(code, start, end - start);
            __builtin___clear_cache(code, code + 4096);
            ((int (*)(int (*)(void)))code)(getppid);
            munmap(code, 4096);
            usleep(100000);
        }
        int main(void) {
            for (int n = 0; n < 3; n++) {
                run((char *)small, __stop_small_code);
                run((char *)large, __stop_large_code);
            }
        }"""
    program = build(source, "-O2", "-fno-stack-protector")
    stacks = dtl("-q", *REAL_FRAMES, "-n", AT_CALL + BY_STACK, "-c", program).stacks
    assert by_functions(stacks) == {("getppid", x, "run", *START): 3 for x in ("small", "large")}
