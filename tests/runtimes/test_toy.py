"""The interface for runtimes, through Toy, which prints its own stack at every `mark`."""

import json
import os
import random
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.running import OWN_PID_NAMESPACE, Tracer, dtl, wait_until
from tests.unwind.support import START, is_whole, share_of

pytestmark = pytest.mark.kernel
compiles = pytest.mark.skipif(os.uname().machine != "x86_64", reason="Toy compiles to x86-64")

HERE = Path(__file__).parent
WITH_TOY = [sys.executable, HERE / "with_toy.py"]
AT_MARK = "pid$target:a.out:mark:entry { @[jstack(1000)] = count(); }"
AT_WRITE = 'syscall::write:entry /execname == "toy"/ { @[jstack()] = count(); }'


@pytest.fixture
def toy(build, tmp_path, monkeypatch):
    """toy(program) gives the command that runs it. A semicolon stands for a line break."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(build(HERE / "toy/plugin.c", "-O2", "-shared", "-fPIC"), "plugin.so")

    def command(program, version=1):
        Path("app.toy").write_text(program.replace("; ", "\n") + "\n")
        return f"{build(HERE / 'toy/toy.c', '-O2', '-rdynamic', f'-DVERSION={version}')} app.toy"

    return command


def trace(script, command, *flags, prefix=()):
    """dtl's result, and the stacks that Toy printed."""
    result = dtl("-qn", script, *flags, "-o", "out", "-c", command, prefix=[*prefix, *WITH_TOY])
    return result._replace(out=Path("out").read_text()), Counter(result.out.splitlines())


def as_toy_prints(stacks):
    wanted = re.compile(r"^app\.toy`(\S+) \[toy\]$|`(through_\w+)|^(\[toy: unknown\])")
    found = Counter()
    for stack, count in stacks.items():
        matches = filter(None, map(wanted.search, stack))
        found[" ".join(match[match.lastindex] for match in matches)] += count
    return found


def wait_for_input(target):
    wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().startswith("0 0x0 "))


def random_program(seed, verbs):
    chance, lines = random.Random(seed), ["def main", "wait", *["call f0"] * 2]
    names = [chance.choice(["f", "f", "jit"] if n else "f") + str(n) for n in range(24)] + ["f24"]
    for n, name in enumerate(names[:-1]):
        lines.append(f"def {name}")
        if name.startswith("jit"):
            lines.append(f"call {names[n + 1]}")
            continue
        later = [names[n + 1], chance.choice(names[min(n + 8, 24) :])]
        body = ["mark", *(f"{chance.choice(verbs)} {callee}" for callee in later)]
        lines += chance.sample(body, len(body))
    return "; ".join([*lines, "def f24", "mark"])


def test_frames_take_the_place_of_the_interpreters_among_native_ones(toy):
    program = "def main; call outer; def outer; wait; native größe; def größe; mark"
    result, _ = trace(AT_MARK, toy(program), "-x", "rawstacks")

    (stack,) = result.stacks
    assert [re.sub(r"\+0x\w+", "", line) for line in stack if "execute" not in line][:6] == [
        "toy`mark",
        "app.toy`größe:7 [toy]",
        "toy`through_c",
        "app.toy`outer:5 [toy]",
        "app.toy`main:2 [toy]",
        "toy`main",
    ]
    assert is_whole(stack)
    assert not result.err


@compiles
@pytest.mark.parametrize("seed", range(2))
def test_every_hit_has_the_runtimes_own_stack(toy, spawn, seed):
    command = toy(random_program(seed, ["call", "call", "call", "native", "native", "thread"]))
    target = spawn("sh", "-c", f"exec {command} > known")
    wait_for_input(target)
    with Tracer("-n", AT_MARK, "-p", target.pid, prefix=WITH_TOY) as tracer:
        target.stdin.close()
        stacks = tracer.finish().stacks

    known = Counter(Path("known").read_text().splitlines())
    assert as_toy_prints(stacks) == known
    assert len(known) > 30
    assert any("jit" in stack for stack in known)
    assert all(is_whole(stack) and "guessed" not in str(stack) for stack in stacks)


@compiles
def test_ustack_walks_and_names_compiled_code_and_hints_once(toy, spawn):
    target = spawn(*toy("def main; wait; call jit; def jit; call last; def last; mark").split())
    wait_for_input(target)
    script = "pid$target:a.out:mark:entry { @[ustack()] = sum(ustackdepth); ustack(50); }"
    with Tracer("-x", "rawstacks", "-n", script, "-p", target.pid, prefix=WITH_TOY) as tracer:
        target.stdin.close()
        result = tracer.finish()

    ((stack, depth),) = result.stacks.items()
    assert [line for line in stack if "[" in line] == ["app.toy`jit:5 [toy]"]
    assert sum("toy_eval" in line for line in stack) == 2
    assert depth == len(stack)
    assert result.err.count("jstack()") == 1


def test_a_function_whose_address_is_reused_keeps_each_of_its_names(toy):
    result, known = trace(AT_MARK, toy("def main; call f; rename f; call f; def f; mark"))

    assert as_toy_prints(result.stacks) == known == {"f:6 main:2": 1, "f_new:6 main:4": 1}


def test_a_deferred_walk_keeps_the_runtimes_frames(toy):
    program = "def main; native a; def a; call b; def b; plugin c; def c; mark"
    script = AT_WRITE.replace('execname == "toy"', "pid == $target")
    result, known = trace(script, toy(program), "-x", "stats")

    assert as_toy_prints(result.stacks) == known
    assert all(stack[-1].startswith("toy`_start") for stack in result.stacks)
    assert "finished outside the kernel" in result.err


def test_children_and_threads_are_named_after_they_have_gone(toy):
    program = "def main; fork a; fork a; thread b; def a; call b; fork b; def b; mark"
    result, known = trace(AT_WRITE, toy(program), prefix=OWN_PID_NAMESPACE)

    assert as_toy_prints(result.stacks) == known
    assert len(known) == 5


@compiles
def test_samples_of_a_process_that_starts_later(toy):
    program = "def main; " + "native jit; " * 40 + "def jit; call busy; def busy; spin"
    script = 'profile-997 /execname == "toy"/ { @[jstack()] = count(); }'
    result, _ = trace(script, f"sh -c '{toy(program)}; true'", prefix=OWN_PID_NAMESPACE)

    found = as_toy_prints({s: n for s, n in result.stacks.items() if is_whole(s)})
    right = re.compile(r"busy:45 jit:43 through_c main:\d+").fullmatch
    assert share_of(found, right) * sum(found.values()) > 0.5 * sum(result.stacks.values())


@pytest.mark.parametrize(("how", "kept"), [("itself", ""), ("garbage", "f:4 ")])
def test_a_damaged_chain_gives_no_false_frame(toy, how, kept):
    result, _ = trace(AT_MARK, toy(f"def main; call f; def f; wreck {how}"))

    assert as_toy_prints(result.stacks) == {f"{kept}[toy: unknown]": 1}
    assert all(START[-1] in stack[-1] for stack in result.stacks)


def test_an_unknown_version_gives_native_frames_and_one_warning(toy):
    result, _ = trace(AT_MARK, toy("def main; mark; mark", version=2))

    assert all("toy_eval" in str(stack) and "[toy" not in str(stack) for stack in result.stacks)
    assert result.stacks
    assert result.err.count("is Toy 2") == 1


def test_the_limit_counts_a_runtimes_frames_and_error_has_levels_for_the_hook(toy):
    program = "; ".join(f"def f{n}; call f{n + 1}" for n in range(60)) + "; def f60; mark"
    script = "pid$target:a.out:mark:entry { trace(1 / (pid - $target)); }"
    result, known = trace(script + "ERROR { @[jstack(40)] = count(); }", toy(program))

    ((stack,), (own,)) = result.stacks, known
    assert stack[-1] == "[stack ends: frame limit reached]"
    (found,) = as_toy_prints(result.stacks)
    assert own.startswith(found + " ")
    assert len([line for line in stack[:-1] if "[tail" not in line]) == 40


def test_a_recording_reports_where_the_runtime_is_not_known(toy):
    command = toy("def main; call f; wreck garbage; def f; mark")
    live, _ = trace(AT_MARK, command)
    dtl("-qn", AT_MARK, "--record", "toy.dtl", "-c", command, prefix=WITH_TOY)

    assert dtl("report", "toy.dtl").out == live.out
    rows = json.loads(dtl("report", "toy.dtl", "--format", "json").out)["rows"]
    frames = [frame for row in rows for frame in row["keys"][0]["stack"] if "runtime" in frame]
    nowhere = {"address": None, "offset": None, "runtime": "toy"}
    named = {"module": "app.toy", "function": "f", "kind": "real", "file": "app.toy", "line": 5}
    assert named | nowhere in frames
    assert dict.fromkeys(named) | nowhere | {"kind": "unknown"} in frames
    folded = dtl("report", "toy.dtl", "--format", "folded").out
    assert ";app.toy`main [toy];app.toy`f [toy];" in folded
