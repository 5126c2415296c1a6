"""At a probe, jstack() has the frames and lines of Python's own traceback."""

import json
import shutil

import pytest

from tests.runtimes.python.graphs import random_program
from tests.runtimes.python.support import (
    AT_FUNCTION,
    AT_SYSCALL,
    BODY,
    assert_same,
    functions,
    is_whole,
    noted,
    program,
    python_frames,
    stacks_in,
    trace,
)
from tests.support.running import OWN_PID_NAMESPACE, Tracer, dtl, only_child
from tests.support.tools import run

pytestmark = pytest.mark.kernel

INTERPRETER = "_PyEval_EvalFrameDefault"


@pytest.mark.parametrize(("seed", "script"), [(1, AT_SYSCALL), (2, AT_FUNCTION)], ids=["1", "2"])
def test_random_call_graphs_cold_and_hot(python, tmp_path, seed, script):
    app = program(tmp_path, random_program(seed, rounds=20))
    ours, theirs = trace(tmp_path, python.command(app), script)
    assert_same(ours, theirs)
    callbacks = 0
    for stack in ours.values():
        names = functions(stack)
        assert not any(name.startswith(INTERPRETER) for name in filter(None, names))
        # The C library's frames lie between the function that sorts and its callback.
        for n in (n for n, name in enumerate(names) if name == "through_c"):
            inner = max(m for m in range(n) if "runtime" in stack[m])
            assert "libc.so.6" in [frame["module"] for frame in stack[inner:n]]
            callbacks += 1
    assert callbacks


def test_the_trampolines_of_x_perf_are_crossed_and_left_out(python, tmp_path):
    if python.minor < 12:  # it has none, and ignores the option
        assert not python.config.get("PY_HAVE_PERF_TRAMPOLINE")
    # The first hit waits for the table of ctypes, and the others are too deep to be deferred.
    text = random_program(3, rounds=1, first="through_c(hit)\nimport os, time\ntime.sleep(1)")
    text += "os.system(f'rm -f /tmp/perf-{os.getpid()}.map')"
    ours, theirs = trace(tmp_path, python.command("-X", "perf", program(tmp_path, text)))
    assert_same(ours, theirs)
    assert not any("py::" in str(functions(stack)) for stack in ours.values())


def test_ustack_crosses_the_trampolines_of_x_perf(python, tmp_path):
    text = (
        "import os, time\nfrom witness import hit\nfor _ in range(3):\n hit()\n time.sleep(0.2)\n"
    )
    text += "os.system(f'rm -f /tmp/perf-{os.getpid()}.map')"
    command = python.command("-X", "perf", program(tmp_path, text))
    ours, _ = trace(tmp_path, command, AT_SYSCALL.replace("jstack", "ustack"))
    assert len(ours) == 3 and all(map(is_whole, ours.values()))
    assert {functions(stack).count(INTERPRETER) for stack in ours.values()} == {
        1 if python.minor == 11 else 2
    }


REUSE = """
import gc
from witness import hit

addresses = []
for n in range(120):
    # Only one of the name, the file and a line differs from the round before.
    name, file, gap = f"f{n // 3 + 100}", f"file{(n + 1) // 3 + 100}", "\\n" * ((n + 2) // 3 % 2)
    names = {"hit": hit}
    exec(compile(f"def {name}():\\n x = 1\\n{gap} hit()", file, "exec"), names)
    names[name]()
    addresses.append(id(names[name].__code__))
    names.clear()
    gc.collect(0) if n % 10 else gc.collect()
assert len(set(addresses)) < 100
"""


def test_code_whose_address_is_reused_has_its_own_name(python, tmp_path):
    assert_same(*trace(tmp_path, python.command(program(tmp_path, REUSE))))


FORKS = """
import os
from witness import hit

def child(n):
    exec(f"def only_in_child_{n}():\\n hit()\\nonly_in_child_{n}()")
    os._exit(0)

for n in range(20):
    os.fork() or child(n)
    os.wait()
hit()
os._exit(0)
"""


def test_children_that_exit_at_once_keep_their_names(python, tmp_path):
    ours, theirs = trace(tmp_path, python.command(program(tmp_path, FORKS)))
    assert len(ours) == 21
    assert_same(ours, theirs)


FOREIGN_THREADS = """
import ctypes, threading
from witness import hit

done = threading.Event()
sleepers = [threading.Thread(target=lambda: (done.wait(), hit())) for _ in range(50)]
[thread.start() for thread in sleepers]
ctypes.CDLL({library!r}).call_in_a_thread(ctypes.CFUNCTYPE(None)(lambda: hit()))
hit()
done.set()
"""
CALLER = """
#include <pthread.h>
static void *repeat(void *f) { for (int n = 0; n < 9; n++) ((void (*)(void))f)(); return 0; }
void call_in_a_thread(void *f)
{
    pthread_t t;
    pthread_create(&t, 0, repeat, f);
    pthread_join(t, 0);
}
"""


def test_many_threads_and_one_that_gets_a_new_state_at_each_callback(python, tmp_path, build):
    text = FOREIGN_THREADS.format(library=str(build(CALLER, "-O2", "-shared", "-fPIC")))
    ours, theirs = trace(tmp_path, python.command(program(tmp_path, text)))
    assert len(ours) == 60
    assert_same(ours, theirs)


SUBINTERPRETER = """
import ctypes
from witness import hit

def enter():
    hit()
    ctypes.PyDLL({library!r}).run(b"import os\\ndef within():\\n os.lseek(99, 1, 0)\\nwithin()")
    hit()
enter()
"""
NESTING = """
void *PyThreadState_Get(void), *Py_NewInterpreter(void), *PyThreadState_Swap(void *);
void Py_EndInterpreter(void *);
int PyRun_SimpleString(const char *);
void run(const char *text)
{
    void *outer = PyThreadState_Get(), *inner = Py_NewInterpreter();
    PyRun_SimpleString(text);
    Py_EndInterpreter(inner);
    PyThreadState_Swap(outer);
}
"""


def test_a_subinterpreters_frames_lie_on_those_of_its_caller(python, tmp_path, build):
    text = SUBINTERPRETER.format(library=str(build(NESTING, "-O2", "-shared", "-fPIC")))
    ours, theirs = trace(tmp_path, python.command(program(tmp_path, text)))
    nested = [(name, line) for name, _, line in python_frames(ours.pop(1))]
    assert nested == [("within", 3), ("<module>", 4), ("enter", 7), ("<module>", 9)]
    assert_same(ours, theirs)


HOST = """
#include <Python.h>
int main(int argc, char **argv)
{
    Py_Initialize();
    PyRun_SimpleString("import sys; sys.path.append('.')");
    return PyRun_SimpleFile(fopen(argv[1], "r"), argv[1]);
}
void *copied(void) { return &PyCode_Type; } /* which moves the type into this program */
"""


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_a_stripped_program_that_embeds_python(tmp_path, build, linking):
    flags = run("/usr/bin/python3-config", "--includes", "--ldflags", "--embed").split()
    if linking == "static":
        flags = [
            flag.replace("-lpython", "-l:libpython") + ".a" * ("-lpython" in flag) for flag in flags
        ]
        flags += ["-rdynamic", "-lz", "-lexpat"]
    host = build(HOST, "-O2", "-s", "-fno-pie", "-no-pie", *flags)
    assert ("libpython" in run("ldd", host)) == (linking == "shared")
    assert_same(*trace(tmp_path, f"{host} {program(tmp_path, random_program(4, rounds=1))}"))


WAITING = """
import sys
from witness import hit

def serve():
    hit()
print("ready", flush=True)
for _ in sys.stdin:
    serve()
"""


def test_a_running_process_in_a_container(python, tmp_path, spawn):
    """Its interpreter is at a path that only it can see, and its pid there is 1."""
    app, prefix = program(tmp_path, WAITING), python.path.parents[1]
    (inside := tmp_path / "inside").mkdir()
    enter = f"mount --bind {prefix} {inside} && exec {inside}/bin/python3 {app}"
    unshare = spawn(*OWN_PID_NAMESPACE, "sh", "-c", enter, cwd=tmp_path)
    unshare.stdout.readline()
    pid = only_child(unshare)
    output = tmp_path / "out.json"
    with Tracer("-n", AT_FUNCTION, "--format", "json", "-o", output, "-p", pid) as tracer:
        unshare.communicate("\n" * 3)
        tracer.finish()
    assert_same(stacks_in(output), noted(tmp_path))


SYSTEM_WIDE = """
"$@" >dtl.log 2>&1 & tracer=$!
until grep -q matched dtl.log; do sleep 0.05; done
{python} {app}
kill -INT $tracer
wait $tracer
"""
UNTIL_KNOWN = """
import time
from witness import hit

def work():
    hit()
while open("out.json").read().count('"function":"work"') < 5:
    work()
    time.sleep(0.05)
"""


def test_a_process_that_dtl_was_not_told_of(python, tmp_path):
    """Hits before its interpreter has been recognised may have gaps, but no false frame."""
    script = SYSTEM_WIDE.format(python=python.path, app=program(tmp_path, UNTIL_KNOWN))
    clause = f"syscall::lseek:entry /arg0 == 99/ {BODY}"
    prefix = [*OWN_PID_NAMESPACE, "bash", "-mc", script, "-"]
    dtl("-n", clause, "--format", "json", "-o", "out.json", prefix=prefix, cwd=tmp_path)
    ours, theirs = stacks_in(tmp_path / "out.json"), noted(tmp_path)
    assert ours.keys() == theirs.keys()
    for number, stack in ours.items():
        assert python_frames(stack) == theirs[number] or not is_whole(stack)
        assert all(frame in theirs[number] for frame in python_frames(stack) if frame[0])
    assert is_whole(ours[max(ours)])


def test_a_recording_has_the_frames_when_the_program_is_gone(python, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    app = program(folder, random_program(5, rounds=1))
    recording, output = tmp_path / "run.dtl", tmp_path / "out.json"
    dtl("-qn", AT_SYSCALL, "--record", recording, "-c", python.command(app), cwd=folder)
    theirs = noted(folder)
    shutil.rmtree(folder)
    dtl("report", recording, "--format", "json", "-o", output)
    assert_same(stacks_in(output), theirs)


BUSY = """
import time

def leaf(n):
    return n + 1
def key(n):
    return leaf(n)
def numbers():
    yield from map(key, range(9))
class Thing:
    def __init__(self):
        self.total = sum(numbers())
def main():
    while time.process_time() < 1.5:
        Thing()
main()
"""
CALLS = ["leaf", "key", "numbers", "__init__", "main", "<module>"]


def _is_in_place(stack):
    """The module's frame is the one that PyEval_EvalCode runs, so none has been shifted."""
    outermost = max(n for n, frame in enumerate(stack) if "runtime" in frame)
    return INTERPRETER not in functions(stack[outermost:])


def test_samples_show_only_calls_that_the_program_makes(python, tmp_path):
    app, output = program(tmp_path, BUSY), tmp_path / "out.json"
    script = "profile-4999 /pid == $target/ { @[jstack()] = count(); }"
    flags = ("--format", "json", "-o", output, "-x", "rawstacks")
    dtl("-qn", script, *flags, "-c", python.command(app), prefix=OWN_PID_NAMESPACE)
    right = wrong = broken = 0
    for row in json.loads(output.read_text().splitlines()[-1])["rows"]:
        stack, count = row["keys"][0]["stack"], row["value"]
        frames = python_frames(stack)
        names = [name.rpartition(".")[2] for name, file, _ in frames if file == str(app)]
        if not is_whole(stack):
            broken += count
        elif "main" in names:
            if names == CALLS[-len(names) :] and len(frames) == len(names) and _is_in_place(stack):
                right += count
            else:
                wrong += count
                print(count, functions(stack))
    assert right > 1000 and wrong == 0
    assert broken <= right / 100


@pytest.mark.parametrize("probe", ["entry", "return"])
def test_at_the_interpreters_own_ends_it_runs_no_frame(python, tmp_path, probe):
    text = "import os\ndef key(n):\n return n\nos.getppid(), sorted([1], key=key), os._exit(0)"
    module = python.config["INSTSONAME"] if "libpython" in run("ldd", python.path) else "a.out"
    script = f"""syscall::getppid:entry /pid == $target/ {{ on = 1; }}
        pid$target:{module}:{INTERPRETER}:{probe} /on/ {{ trace(0); jstack(); }}"""
    output = tmp_path / "out.json"
    command = python.command(program(tmp_path, text))
    dtl("-qn", script, "--format", "json", "-o", output, "-x", "rawstacks", "-c", command)
    (stack,) = stacks_in(output).values()
    assert stack[0]["function"] == INTERPRETER
    assert [name for name, _, _ in python_frames(stack)] == ["<module>"]
    assert _is_in_place(stack)


def test_jstackframes_sets_the_depth_of_jstack_alone(python, tmp_path):
    script = "syscall::lseek:entry /arg0 == 99 && pid == $target/ { ustack(); jstack(); }"
    command = python.command(program(tmp_path, "from witness import hit\nhit()"))
    flags = ("--format", "json", "-x", "rawstacks", "-x", "jstackframes=2", "-x", "ustackframes=4")
    (record,) = map(json.loads, dtl("-qn", script, *flags, "-c", command, cwd=tmp_path).lines)
    stacks = [item["values"][0]["stack"] for item in record["items"]]
    assert [sum(frame["kind"] != "end" for frame in stack) for stack in stacks] == [4, 2]
