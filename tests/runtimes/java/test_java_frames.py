"""At a probe, jstack() has the frames and lines of Thread.getStackTrace."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.runtimes.java.graphs import random_program
from tests.runtimes.java.support import (
    AT_FUNCTION,
    AT_SYSCALL,
    BODY,
    IS_HIT,
    assert_same,
    java_frames,
    noted,
    trace,
)
from tests.runtimes.python.support import functions, is_whole, stacks_in
from tests.support.running import OWN_PID_NAMESPACE, Tracer, dtl, only_child, wait_until

pytestmark = pytest.mark.kernel


# The JVM then waits for its compilers, so which code has been compiled does not depend on timing.
IN_STEP = "-Xbatch"


def _inlined(stack):
    return [frame["function"] for frame in stack if frame["kind"] == "inlined"]


@pytest.mark.parametrize(
    ("seed", "script", "flags"),
    [(1, AT_SYSCALL, []), (2, AT_FUNCTION, [IN_STEP])],
    ids=["default", "batch"],
)
def test_random_call_graphs_cold_and_hot(java, tmp_path, seed, script, flags):
    (tmp_path / "Graph.java").write_text(random_program(seed, rounds=7000))
    java.compile(tmp_path, tmp_path / "Graph.java")
    ours, theirs = trace(tmp_path, java.command(*flags, "Graph"), script)
    assert_same(ours, theirs)
    assert not _inlined(ours[min(ours)]) and max(len(_inlined(s)) for s in ours.values()) > 5
    callbacks = 0
    for stack in ours.values():
        # The C library's frames lie between the native method and its callback.
        for n in (n for n, name in enumerate(functions(stack)) if name == "Witness.throughC"):
            inner = max(m for m in range(n) if "runtime" in stack[m])
            modules = [frame["module"] for frame in stack[inner + 1 : n]]
            assert modules[0] == "libjvm.so" and "libc.so.6" in modules
            assert modules[-1] == "libnatives.so"
            callbacks += 1
    assert callbacks


def test_frames_that_wait_to_be_deoptimized(java, tmp_path):
    apart = ("-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Scenes::surprise")
    ours, theirs = trace(tmp_path, java.command(IN_STEP, *apart, "Scenes", "deoptimization"))
    assert_same(ours, theirs)
    # The compiled frame is invalid at the second hit, and has been replaced by the third.
    assert ["Scenes.inner" in _inlined(stack) for stack in ours.values()] == [True, True, False]


def test_a_class_in_the_place_of_an_unloaded_one_has_its_own_names(java, tmp_path):
    ours, theirs = trace(tmp_path, java.command(IN_STEP, "Scenes", "unloading"))
    assert_same(ours, theirs)
    assert len({tuple(stack[1]) for stack in theirs.values()}) == 24


@pytest.mark.parametrize("flags", [[], ["-XX:-UseCompressedOops"]], ids=["default", "wide"])
def test_a_thread_has_its_own_frames_and_a_virtual_one_those_in_the_heap(java, tmp_path, flags):
    ours, theirs = trace(tmp_path, java.command(IN_STEP, *flags, "Scenes", "threads"))
    assert_same(ours, theirs)
    outermost = "java.lang.VirtualThread.run" if java.version >= 21 else "java.lang.Thread.run"
    assert {stack[-1][0] for stack in theirs.values()} == {outermost}


def test_the_first_hit_in_a_library_that_has_no_table_yet(java, tmp_path):
    ours, theirs = trace(tmp_path, java.command("Scenes", "newLibrary"))
    assert_same(ours, theirs)
    (names,) = map(functions, ours.values())
    own = [name for name in names if name and name.startswith(("Java_", "Witness.", "JavaMain"))]
    callback = ["Java_Witness_throughC", "Witness.throughC"]
    assert own == ["Java_Witness_seekInC", "Witness.seekInC", *callback, *callback, "JavaMain"]


@pytest.mark.parametrize("script", [AT_SYSCALL, AT_FUNCTION], ids=["syscall", "pid"])
def test_ustack_has_machine_frames_and_names_the_compiled_ones(java, tmp_path, script):
    script = script.replace("jstack", "ustack")
    apart = ("-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Scenes::surprise")
    command = java.command(IN_STEP, *apart, "Scenes", "deoptimization")
    result = dtl("-n", script, "--format", "json", "-o", "out.json", "-c", command, cwd=tmp_path)
    assert result.err.count("jstack() adds those of the java runtime") == 1
    ours, theirs = stacks_in(tmp_path / "out.json"), noted(tmp_path)
    stack, expected = ours[min(ours)], theirs[min(ours)]
    assert is_whole(stack) and "JavaMain" in functions(stack)
    names = [name for name, *_ in java_frames(stack)]
    assert names[:3] == ["Interpreter"] * 3 and names[-2:] == ["Interpreter", "call_stub"]
    compiled = [frame for frame in expected if frame[0] in ("Scenes.inner", "Scenes.outer")]
    assert [frame for frame in java_frames(stack) if frame in compiled] == compiled


LOADER = """
#include <dlfcn.h>
int main(int argc, char **argv) { return !dlopen(argv[1], RTLD_NOW); }
"""


def test_a_jvm_that_comes_after_its_hook_was_left_out_gets_a_warning(java, build):
    command = f"{build(LOADER)} {java.home}/lib/server/libjvm.so"
    result = dtl("-qn", "pid$target:libc:malloc:entry { @[ustack()] = count(); }", "-c", command)
    assert "libjvm.so`" in result.out
    assert result.err.count("libjvm.so brought the java runtime after the start") == 1


def test_a_launched_jvm_is_let_go_once_it_has_started(java, tmp_path):
    command = java.command("Scenes", "onRequest")
    arguments = ("-qn", AT_SYSCALL, "-n", 'BEGIN { printf("%d\\n", $target); }', "-c", command)
    with Tracer(*arguments, ready="ready", stdin=subprocess.PIPE, cwd=tmp_path) as tracer:
        pid = wait_until(lambda: re.search(r"^\d+$", tracer.out, re.MULTILINE))[0]
        # The launcher's own thread, and the one that it starts the JVM in.
        threads = sorted(
            Path(f"/proc/{pid}/task").glob("*/status"), key=lambda p: int(p.parent.name)
        )
        wait_until(lambda: all("TracerPid:\t0\n" in each.read_text() for each in threads[:2]))
        tracer.process.stdin.close()
        tracer.finish()


def test_a_running_process_in_a_container(java, tmp_path, spawn):
    """Its JVM is at a path that only it can see, and its pid there is 1."""
    (inside := tmp_path / "inside").mkdir()
    command = java.command("-XX:-UsePerfData", "Scenes", "onRequest")
    enter = f"mount --bind {java.home} {inside} && exec " + command.replace(
        str(java.home), str(inside)
    )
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
until [ "$(grep -c Scenes.main out.json)" -ge 5 ]; do echo; sleep 0.05; done | {command}
kill -INT $tracer
wait $tracer
"""


def test_a_process_that_dtl_was_not_told_of(java, tmp_path):
    """Hits before its JVM has been recognised lack Java's frames, and are not shown as whole."""
    script = SYSTEM_WIDE.format(command=java.command("-XX:-UsePerfData", "Scenes", "onRequest"))
    clause = f"syscall::lseek:entry /{IS_HIT}/ {BODY}"
    prefix = [*OWN_PID_NAMESPACE, "bash", "-mc", script, "-"]
    dtl("-n", clause, "--format", "json", "-o", "out.json", prefix=prefix, cwd=tmp_path)
    ours, theirs = stacks_in(tmp_path / "out.json"), noted(tmp_path)
    assert ours.keys() == theirs.keys()
    whole = {number: stack for number, stack in ours.items() if is_whole(stack)}
    assert_same(whole, {number: theirs[number] for number in whole})
    assert max(ours) in whole


def test_a_recording_has_the_frames_when_the_program_is_gone(java, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    recording, output = tmp_path / "run.dtl", tmp_path / "out.json"
    command = java.command("Scenes", "newLibrary")
    dtl("-qn", AT_SYSCALL, "--record", recording, "-c", command, cwd=folder)
    theirs = noted(folder)
    shutil.rmtree(folder)
    dtl("report", recording, "--format", "json", "-o", output)
    assert_same(stacks_in(output), theirs)


def _is_possible(stack):
    """From main() inward, the first letters of Busy's methods go a, b, c and so on."""
    names = [name for name, file, _ in java_frames(stack) if file == "Busy.java"]
    letters = "".join(name.rpartition(".")[2][0] for name in reversed(names))
    return "mabcde".startswith(letters) or letters == "mu" or "Busy.<clinit>" in names


@pytest.mark.parametrize("tier", [0, 1, 4], ids=["interpreter", "C1", "C2"])
def test_samples_show_only_calls_that_the_program_makes(java, tmp_path, tier):
    """Little is inlined, so that many samples fall on the way into a frame or out of it."""
    flags = (f"-XX:TieredStopAtLevel={tier}", "-XX:MaxInlineLevel=0", "-XX:C1MaxInlineLevel=0")
    command = java.command(*flags, "-XX:-UsePerfData", "Busy", "1000")
    script = "profile-4999 /pid == $target/ { @[jstack()] = count(); }"
    output = ("--format", "json", "-o", "out.json", "-x", "rawstacks")
    dtl("-qn", script, *output, "-c", command, prefix=OWN_PID_NAMESPACE, cwd=tmp_path)
    right = broken = marked = 0
    for row in json.loads((tmp_path / "out.json").read_text().splitlines()[-1])["rows"]:
        stack, count = row["keys"][0]["stack"], row["value"]
        if not is_whole(stack):
            broken += count
            print(count, functions(stack))
            assert None not in [name for name, *_ in java_frames(stack)]
        elif any(file == "Busy.java" for _, file, _ in java_frames(stack)):
            assert _is_possible(stack), functions(stack)
            right += count
            doubts = [frame.get("approximate", False) for frame in stack]
            assert not any(doubts[[frame["kind"] for frame in stack].index("real") + 1 :])
            marked += count * doubts[0]
    assert marked > 100 if tier else not marked
    assert right > 1000 and broken <= right / 100
