"""A target that copies its code, with dtl's breakpoints in it, lives and computes the same."""

import fcntl
import os
import shutil
import signal
import sys
import termios
from pathlib import Path

import pytest

from dtl import Session
from dtl.process import procfs
from tests.support.running import Tracer, dtl, wait_until
from tests.support.toolchains import BOLT
from tests.support.tools import run

pytestmark = pytest.mark.kernel

SOURCE = Path(__file__).with_name("programs") / "copies.c"
IN_PLACE = ["mremap", "refill", "refill-writable", "memfd", "memfd-shared"]
ELSEWHERE = ["elsewhere", *(f"elsewhere-{kind}" for kind in ("writable", "memfd", "file", "shm"))]
CANNOT_FIRE = "probes in copies`mix, tiny, empty cannot fire"
MAY_MISS = "probes in copies`mix, tiny, empty may miss calls"


def script(*names):
    functions = ("mix", "tiny", "empty")
    probes = (f"pid$target:copies:{f}:{name}" for f in functions for name in names or ["entry"])
    return f"{', '.join(probes)} {{ @ = count(); }}"


@pytest.fixture(scope="module")
def program(build):
    return build(SOURCE, "-O2", "-fno-toplevel-reorder", "-pthread")


@pytest.fixture(scope="module")
def right(program):
    """What "run" answers with no tracer."""
    return int(run(program, input="run\n").split()[1])


class Copier:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        assert self.ask("conts") == 0

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"it ended with status {self.process.wait()}"
        return int(answer.split()[1])

    @property
    def is_traced(self):
        return procfs.status(self.pid)["TracerPid"] != "0"


@pytest.fixture
def start(program, spawn, tmp_path):
    """Through a shell, as dtl runs in this process and treats its own children apart."""
    started = []

    def start(**more):
        shell = spawn("sh", "-c", f"{program}; exit", cwd=tmp_path, start_new_session=True, **more)
        started.append(copier := Copier(shell))
        (copier.pid,) = procfs.children(shell.pid)
        return copier

    yield start
    for copier in started:
        copier.process.communicate("")


@pytest.fixture
def target(start):
    return start()


class Attached:
    """A session on a running process, which has ended by the end of the `with`."""

    def __init__(self, target, text=None, **options):
        self.said = []
        self._session = Session(
            text or script(), pid=target.pid, warn=self.said.append, options=options
        )

    def __enter__(self):
        self._session.__enter__()
        return self

    def __exit__(self, *_):
        self._session.wait(0)
        self._session.close()

    def has_said(self, *parts):
        return len(self.said) == len(parts) and all(map(str.__contains__, self.said, parts))


@pytest.mark.parametrize("how", IN_PLACE + ELSEWHERE)
def test_a_copy_made_under_p(target, right, how):
    with Attached(target, script("entry", "return")) as traced:
        assert target.ask("run") == right
        assert not target.is_traced
        assert target.ask(f"{how} run") == right
    assert traced.has_said(CANNOT_FIRE if how in IN_PLACE else MAY_MISS), traced.said
    assert not target.is_traced
    assert (target.ask("run"), target.ask("conts")) == (right, 0)


@pytest.mark.parametrize("how", ["mremap", "elsewhere-writable"])
@pytest.mark.parametrize("flags", [(), ("-Z",), ("-x", "follow", "-Z")], ids="".join)
def test_a_copy_made_by_a_command(program, right, flags, how):
    command = f"sh -c '{program}; exit'" if "follow" in flags else program
    result = dtl(*flags, "-qn", script(), "-c", command, input=f"run\n{how} run\n")
    assert result.lines == [f"answer {right}", f"answer {right}", "300"]
    assert (CANNOT_FIRE if how in IN_PLACE else MAY_MISS) in result.err
    assert len(result.err.splitlines()) == 1


@pytest.mark.parametrize("how", ["mremap", "memfd", "elsewhere"])
def test_a_copy_made_before_the_attach_is_reported(target, right, how):
    target.ask(how)
    with Attached(target) as traced:
        assert target.ask("run") == right
    assert traced.has_said(CANNOT_FIRE if how in IN_PLACE else "may miss calls"), traced.said


def test_writable_code_from_before_the_attach_and_many_threads(target, right):
    target.ask("reserve")
    with Attached(target, script("")):
        assert target.ask("use-reserved threads") == right


def test_one_short_function(target):
    with Attached(target):
        assert target.ask("one-function") == 16


@pytest.mark.parametrize(
    "line", ["fork mremap run", "fork elsewhere-writable run", "elsewhere-writable fork run"]
)
def test_a_child_that_is_not_traced(target, line):
    with Attached(target):
        assert target.ask(line) == 0


@pytest.mark.parametrize(
    ("during", "after"), [("elsewhere-writable", ""), ("buffer", "use-buffer")]
)
def test_a_copy_that_first_runs_when_dtl_has_gone(target, right, during, after):
    with Attached(target):
        target.ask(during)
    assert target.ask(f"{after} run") == right


@pytest.mark.parametrize("how", ["mremap", "elsewhere"])
def test_a_copy_that_first_runs_when_dtl_has_been_killed(target, right, how):
    with Tracer("-n", script(), "-p", target.pid) as tracer:
        target.ask(how)
        tracer.process.kill()
        tracer.process.wait()
    assert target.ask("run") == right


def test_the_programs_own_breakpoints_are_left_alone(start):
    handling, plain = start(env={"HANDLE_TRAPS": "1"}), start()
    with Attached(handling, script("")):
        assert handling.ask("own-breakpoints") == 1  # no byte has changed, and one trap came
    with Attached(plain), pytest.raises(AssertionError, match=f"status {128 + signal.SIGTRAP}"):
        plain.ask("own-breakpoints")


def test_a_copy_that_cannot_be_written_is_reported(target):
    with Attached(target) as traced:
        target.ask("elsewhere-sealed")
    assert "cannot take them out" in traced.said[0]


def test_a_shells_job_is_stopped_only_to_save_it(program, spawn, right):
    """The parent stands for a shell: it has a terminal, and says when its job stops."""
    shell = f"""if True:
        import os, subprocess
        job = subprocess.Popen([{str(program)!r}], process_group=0)
        print("job", job.pid, flush=True)
        while os.WIFSTOPPED(os.waitpid(job.pid, os.WUNTRACED)[1]):
            os.write(2, b"stopped")"""
    leader, terminal = os.openpty()

    def job():
        own = {"start_new_session": True, "stderr": -1}
        take = {"preexec_fn": lambda: fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)}
        parent = spawn("python3", "-c", shell, **own, **take)
        pid = int(parent.stdout.readline().split()[1])
        (found := Copier(parent)).pid = pid
        return found

    innocent = job()
    with Attached(innocent):
        innocent.ask("reserve")
        wait_until(lambda: innocent.is_traced)
        assert innocent.ask("use-reserved run") == right
    assert innocent.process.communicate("")[1] == ""
    copier = job()
    with Attached(copier):
        assert copier.ask("refill run") == right
    copier.process.communicate("")
    os.close(terminal)
    os.close(leader)


def test_a_child_of_the_apis_caller_is_traced_only_to_save_it(program, spawn, right):
    target = Copier(spawn(program, start_new_session=True))
    with Attached(target) as traced:
        target.ask("reserve")
        assert not target.is_traced
        assert target.ask("elsewhere run") == right
    assert traced.has_said("it is a child of the program that runs dtl", MAY_MISS)


def test_a_program_that_traces_itself_is_not_stopped(build):
    library = build("int own(void) { return 1; }", "-shared", name="libown.so")
    source = f"""if True:
        import ctypes, mmap, os, dtl
        ctypes.CDLL({str(library)!r})
        with dtl.Session("pid$target:libown:own:entry {{}}", pid=os.getpid()):
            mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC)
        print("went on")"""
    assert run(sys.executable, "-c", source, start_new_session=True) == "went on\n"


def test_under_another_tracer(target, spawn, right):
    spawn("strace", "-qq", "-o", "/dev/null", "-p", target.pid)
    wait_until(lambda: target.is_traced)
    with Attached(target) as traced:
        assert target.ask("mremap run") == right
    assert "cannot be guarded: another tracer has it (strace" in "".join(traced.said)


def test_a_process_that_takes_many_signals_is_let_go(target, right):
    with Attached(target) as traced:
        target.ask("reserve")
        wait_until(lambda: target.ask("signals") or not target.is_traced)
        assert target.ask("refill run") == right
    assert "too many signals" in traced.said[0]


def test_noguard_leaves_ptrace_to_a_debugger(target):
    target.ask("reserve")
    with Attached(target, noguard=True):
        target.ask("reserve")
        assert not target.is_traced


def test_bolt_hugify(build, tmp_path):
    source = """
        #include <stdio.h>
        __attribute__((noipa)) long leaf(long x) { return x * x + 3; }
        int main(void) {
            long sum = 0;
            for (int n = 0; n < 1000; n++) sum += leaf(n);
            printf("sum %ld\\n", sum);
        }"""
    plain, huge = build(source, "-O2", "-no-pie", "-Wl,--emit-relocs"), tmp_path / "huge"
    profile = tmp_path / "profile"
    profile.write_text("no_lbr\n1 main 0 100\n1 leaf 0 100\n")
    run(BOLT, plain, "-o", huge, "-hugify", f"-data={profile}", "-reorder-functions=exec-count")
    result = dtl("-qn", "pid$target:a.out:leaf:entry { @ = count(); }", "-c", huge)
    assert result.lines == run(huge).splitlines()
    assert "probes in huge`leaf cannot fire" in result.err


@pytest.mark.parametrize(
    ("flag", "said"), [("--no-warnings", "may miss calls"), ("--use-largepages=on", "cannot fire")]
)
def test_node(tmp_path, flag, said):
    """V8 maps its built-ins from node's file again for each worker, and copies them if it can't."""
    node = shutil.copy(shutil.which("node"), tmp_path)
    work = tmp_path / "work.js"
    work.write_text(
        """const { Worker, isMainThread } = require("worker_threads");
        let sum = 0;
        for (let n = 0; n < 300; n++) sum += [3, n, 1].sort().map(x => x + 1).length;
        console.log("sum", sum);
        if (isMainThread) require("fs").unlinkSync(process.execPath), new Worker(__filename);"""
    )
    probes = "pid$target::Builtins_ArrayMap:entry, pid$target::Builtins_ArrayPrototypeSort:entry"
    result = dtl("-qn", f"{probes} {{ @ = count(); }}", "-c", f"{node} {flag} {work}")
    assert result.lines[:2] == ["sum 900", "sum 900"]
    assert "terminated" not in result.err
    assert said in result.err
