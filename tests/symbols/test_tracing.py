"""Names and restored frames as the dtl command prints them."""

import os
import re
import shutil
import sys

import pytest

from tests.support.running import Tracer, dtl, only_child
from tests.support.tools import run
from tests.symbols.support import PROGRAMS, Naming, gdb_hits

pytestmark = pytest.mark.kernel

STACKS = "pid$target:a.out:leaf:entry { @[ustack()] = count(); }"
FROM_MEMORY = """
import ctypes, os, sys
descriptor = ctypes.CDLL(None).memfd_create(b"ghost", 1)
os.write(descriptor, open(sys.argv[1], "rb").read())
os.execve(descriptor, ["ghost"], {})
"""
INTERPOSED = {
    "libreal.so": "int leaf(int); int hook(int x) { return leaf(x + 1); }",
    "libhook.so": "int leaf(int); int step(int); int hook(int x) { return step(x + 2); }",
    "libstep.so": "int leaf(int); int step(int x) { return leaf(x + 3); }",
}
HOOKED = """
int hook(int);
__attribute__((noipa)) int leaf(int x) { return x; }
int main(void) { return hook(1) & 0; }
"""
JIT = """
function hot(n) { require("fs").accessSync("/"); return n + 1; }
function outer(n) { return hot(n) + 1; }
for (let i = 0; i < 20; i++) outer(i);
"""


def own_frames(result, module):
    [stack] = result.stacks
    return [re.sub(r"\+0x\w+", "", x).split("`")[1] for x in stack if x.startswith(f"{module}`")]


def trace_waiter(process, pid=None):
    with Tracer("-n", STACKS, "-p", pid or process.pid) as tracer:
        process.communicate("\n")
        return tracer.finish()


@pytest.mark.parametrize("options", [{}, {"lines": True}, {"rawstacks": True}])
def test_stacks_are_those_named_from_the_real_frames_of_gdb(build, options):
    program = build(PROGRAMS / "calls.c", "-g", "-O2", compiler="gcc")
    mappings, hits = gdb_hits(program)
    with Naming(**options) as naming:
        expected = {tuple(map(str, naming.name_hit(mappings, hit))) for hit in hits}
    traced = dtl(*(f"-x{name}" for name in options), "-n", STACKS, "-c", program)
    assert traced.stacks == dict.fromkeys(expected, 1)


def test_a_deleted_program(build, spawn, tmp_path):
    process = spawn(shutil.copy(build(PROGRAMS / "waits.c", "-O2"), tmp_path))
    process.stdout.readline()
    os.unlink(tmp_path / "waits")
    assert own_frames(trace_waiter(process), "waits") == [
        "leaf",
        "tailer [tail call]",
        "main",
        "_start",
    ]


def test_a_program_in_a_memfd(build, spawn):
    process = spawn(sys.executable, "-c", FROM_MEMORY, build(PROGRAMS / "waits.c", "-O2"))
    process.stdout.readline()
    assert own_frames(trace_waiter(process), "ghost")[:2] == ["leaf", "tailer [tail call]"]


def test_a_program_and_its_debug_file_in_other_namespaces(build, spawn, tmp_path):
    full, hidden = build(PROGRAMS / "waits.c", "-O2"), tmp_path / "hidden"
    hidden.mkdir()
    run("objcopy", "--only-keep-debug", full, tmp_path / "waits.dbg")
    run("objcopy", "-S", "--add-gnu-debuglink=waits.dbg", full, "waits", cwd=tmp_path)
    shutil.copy(sys.executable, hidden / "waits")  # what the same path leads to outside
    script = f"mount -t tmpfs none {hidden} && cp {tmp_path}/waits* {hidden} && exec {hidden}/waits"
    process = spawn("unshare", "--mount", "--pid", "--kill-child", "sh", "-c", script)
    process.stdout.readline()
    traced = trace_waiter(process, only_child(process))
    assert own_frames(traced, "waits") == ["leaf", "tailer [tail call]", "main", "_start"]


def test_a_tail_call_through_the_plt_follows_the_loaders_order_live_and_in_a_report(
    build, tmp_path
):
    real, hook, step = (
        build(text, "-O2", "-shared", "-fPIC", name=name) for name, text in INTERPOSED.items()
    )
    program = build(HOOKED, "-O2", "-rdynamic", "-Wl,--no-as-needed", hook, real, step)
    live = dtl("-q", "-n", STACKS, "-c", program)
    [stack] = live.stacks
    assert [re.sub(r"\+0x\w+", "", frame) for frame in stack[:4]] == [
        "prog`leaf",
        "libstep.so`step [tail call]",
        "libhook.so`hook [tail call]",
        "prog`main",
    ]
    dtl("-q", "--record", tmp_path / "run", "-n", STACKS, "-c", program)
    assert dtl("report", tmp_path / "run").out == live.out


def test_a_perf_map_is_read_inside_the_targets_namespaces(build, spawn):
    program = build(PROGRAMS / "jit.c", "-O2")
    process = spawn("unshare", "--mount", "--pid", "--kill-child", program)
    process.stdout.readline()
    [stack] = trace_waiter(process, only_child(process)).stacks
    assert re.match(r"\[anon\]`made at run time\+0x\w+", stack[1])


@pytest.mark.parametrize(
    ("action", "pattern"),
    [
        ("ustack", r"hot\b.*\n\[anon\]`\S*outer \S*hot.js"),
        ("jstack", r"hot.js`hot:2 \[javascript\]\nhot.js`outer:3 "),
    ],
)
def test_nodes_perf_map_names_the_machine_frames_of_its_interpreter(tmp_path, action, pattern):
    (tmp_path / "hot.js").write_text(JIT)
    script = f"pid$target:libc:access:entry {{ @[{action}()] = count(); }}"
    script += r'END { printf("%d\n\n", $target); }'
    command = "node --perf-basic-prof --interpreted-frames-native-stack hot.js"
    traced = dtl("-q", "-n", script, "-c", command, cwd=tmp_path)
    os.unlink(f"/tmp/perf-{traced.lines[0]}.map")
    assert (
        sum(n for stack, n in traced.stacks.items() if re.search(pattern, "\n".join(stack))) == 20
    )
