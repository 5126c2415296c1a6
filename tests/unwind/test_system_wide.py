"""With no target, tables are loaded as walks meet files. ucaller and ustackdepth never lie."""

import re

import pytest

from tests.support.running import OWN_PID_NAMESPACE, dtl
from tests.unwind.support import REAL_FRAMES, START, by_functions

pytestmark = pytest.mark.kernel

# It calls getppid through 3 frames of its own, and stops once it is told that dtl has an answer.
CALLER = """#include <stdio.h>
    #include <unistd.h>
    __attribute__((noipa)) int down(int n)
    { volatile int result = n ? down(n - 1) : getppid(); return result; }
    int main(int count, char **words) {
        int calls = 0;
        for (; access(words[1], F_OK); calls++) { down(2); usleep(1000); }
        fprintf(stderr, "calls %d\\n", calls);
        return 0;
    }"""


def dropped(result, reason):
    return sum(map(int, re.findall(rf"(\d+) clause drops? \(.*{reason}", result.err)))


def test_every_firing_has_the_right_depth_and_caller_or_is_counted(build, tmp_path):
    program = build(CALLER, "-O2", name="caller")
    script = f"""
        BEGIN {{ system("{program} {tmp_path}/stop &"); }}
        syscall::getppid:entry /execname == "caller"/ {{ @stacks[ustack()] = count(); }}
        syscall::getppid:entry /execname == "caller"/
        {{ @answers[ustackdepth, ufunc(ucaller)] = count(); answered++; }}
        syscall::getppid:entry /answered == 20/ {{ system("touch {tmp_path}/stop"); answered++; }}
        proc:::exit /execname == "caller"/ {{ exit(0); }}
        END {{ printa("%d %A %@d\\n", @answers); }}"""
    result = dtl("-wq", *REAL_FRAMES, "-n", script, prefix=[*OWN_PID_NAMESPACE, "--net"])
    calls = int(re.search(r"calls (\d+)", result.err)[1])
    stack = ("getppid", "down", "down", "down", *START)
    [(depth, caller, answered)] = [line.split() for line in result.lines if len(line.split()) == 3]
    assert by_functions(result.stacks) == {stack: calls}
    assert (int(depth), caller) == (len(stack), "caller`down")
    assert 0 < dropped(result, "not loaded yet") == calls - int(answered)


def test_a_broken_stack_has_no_depth_though_it_may_have_a_caller(build):
    source = """__attribute__((noipa)) void mark(void) { __asm__ volatile(""); }
        __attribute__((noipa)) void smash(void) {
            void *volatile *slot = (void **)__builtin_frame_address(0) + 1, *saved = *slot;
            *slot = (void *)16;
            mark();
            *slot = saved;
        }
        int main(void) { smash(); mark(); return 0; }"""
    script = """pid$target:a.out:mark:entry { printf("depth %d\\n", ustackdepth); }
        pid$target:a.out:mark:entry { ufunc(ucaller); printf("\\n"); }"""
    result = dtl("-q", "-n", script, "-c", build(source, "-O2"))
    assert result.lines == ["prog`smash", f"depth {1 + len(START)}", "prog`main"]
    assert dropped(result, "broken stack") == 1


@pytest.mark.parametrize("probe", ["BEGIN", "tick-10ms"])
def test_a_probe_in_dtls_own_process_has_a_depth_and_a_caller(probe):
    script = f'{probe} {{ printf("%d %d\\n", ustackdepth, ucaller != 0); ustack(1024); exit(0); }}'
    result = dtl("-x", "rawstacks", "-qn", script)
    (depth, has_caller), *frames = (line.split() for line in result.lines)
    assert (int(depth), has_caller, result.err) == (len(frames), "1", "")
