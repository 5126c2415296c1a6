"""Whichever way dtl is holding a process when it is killed, that process goes on."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.containers import inside, own_cgroup, status, unique
from tests.support.running import PATIENCE, Tracer, wait_until

pytestmark = pytest.mark.kernel

KILLS = 5
MAKER = """
#include <sys/mman.h>
#include <unistd.h>
__attribute__((noipa)) void work(void) { asm(""); }
int main(int argc, char **argv)
{
    char byte;
    if (argc > 1 && (write(1, "\\n", 1) < 0 || read(0, &byte, 1) < 0))
        return 1;
    if (argc > 1)
        mprotect(mmap(0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096, PROT_EXEC);
    work();
    return 0;
}
"""


@pytest.fixture(params=["wait", "cgroup", "file", "guard"])
def way(request, build, spawn, tmp_path):
    """way() gives dtl's arguments, and a function that sets off a process which it will hold."""
    program, built = tmp_path / unique(), build(MAKER, "-O1")
    script = f"pid$target:{program.name}:work:entry {{ @ = count(); }}"

    def install():
        program.unlink(missing_ok=True)
        program.write_bytes(built.read_bytes())
        program.chmod(0o755)
        return program

    def waiting():
        install()
        return ["-n", script, "--wait", program], lambda: spawn(program)

    def entering():
        return ["-n", script, "--cgroup", cgroup], lambda: spawn(*inside(cgroup), install())

    def mapping():
        return ["-Z", "-n", script.replace("$target", "*")], lambda: spawn(install())

    def making_code():
        maker = spawn(install(), "later")
        maker.stdout.readline()
        return ["-n", script, "-p", maker.pid], lambda: maker.stdin.close() or maker

    with own_cgroup() as cgroup:
        yield {"wait": waiting, "cgroup": entering, "file": mapping, "guard": making_code}[
            request.param
        ]


def tracer_with(arguments):
    ready = "waiting" if "--wait" in arguments else "matched"
    return Tracer(*arguments, ready=ready, start_new_session=True)


def test_a_process_that_is_being_held_is_let_go(way):
    """dtl is suspended first, so the hold lasts until the kill."""
    arguments, set_off = way()
    with tracer_with(arguments) as tracer:
        tracer.process.send_signal(signal.SIGSTOP)
        os.waitpid(tracer.process.pid, os.WUNTRACED)
        if "--wait" in arguments:  # Popen would not return before the exec
            held = subprocess.Popen(["sh", "-c", 'exec "$0"', arguments[-1]])
            wait_until(
                lambda: "fanotify" in Path(f"/proc/{held.pid}/wchan").read_text(), "the hold"
            )
        else:
            held = set_off()
            wait_until(lambda: status(held.pid)["State"][0] == "T", "the stop")
        os.killpg(tracer.process.pid, signal.SIGKILL)
    assert held.wait(PATIENCE) == 0


def test_a_process_survives_dtl_being_killed_at_any_moment_of_its_hold(way):
    moments = random.Random(14)
    for _ in range(KILLS):
        arguments, set_off = way()
        with tracer_with(arguments) as tracer:
            held = set_off()
            time.sleep(0.1 * moments.random() ** 4)  # most holds are over in a few milliseconds
            os.killpg(tracer.process.pid, signal.SIGKILL)
        assert held.wait(PATIENCE) == 0
