"""Probes by file. Each file is a private copy, or lies in a pid namespace of the test's own."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.containers import Namespace, container, status, unique
from tests.support.running import Tracer, dtl
from tests.support.tools import run

pytestmark = pytest.mark.kernel

GO = "package main\n//go:noinline\nfunc work() {}\nfunc main() { work() }\n"


def rows(result):
    return [line.split() for line in result.lines]


def finish(process):
    print(file=process.stdin, flush=True)
    assert process.wait() == 0


@pytest.mark.parametrize("flags", [[], ["-x", "nomulti"]], ids=["multi", "events"])
def test_every_process_of_a_file_fires_now_and_later(caller, private_copy, paused, flags):
    script = f"""
        pid*:"{caller}":work:entry {{ @entries[probeprov] = count(); self->n = arg0; }}
        pid*:"{caller}":work:return {{ @returns[arg1 - self->n] = count(); }}
        caller*:"{caller}"::call {{ @notes[probeprov] = count(); }}
        syscall::getppid:entry /targeted/ {{ @targeted[execname] = count(); }}
    """.strip()
    present = paused(caller, "pause", 10)
    with Tracer("-n", script, *flags) as tracer:
        assert status(present.pid)["TracerPid"] == "0"
        finish(present)
        # Without random addresses, their returns all wait at one stack pointer.
        run("setarch", "-R", caller, "run", 8, caller, 2499)
        run(private_copy(caller), 5)
        result = tracer.interrupt()
    total = "20011"
    assert rows(result) == [["pid*", total], ["1", total], ["caller*", total], [caller.name, total]]
    assert result.err.count("\n") == 1


def test_a_library_that_appears_later_is_caught_in_its_constructor(caller, library, private_copy):
    name = unique("lib")
    script = f"pid*:{name}:greet:entry {{ @[probemod, ustack(1)] = count(); }}"
    assert "use -Z to wait for it" in dtl("-en", script, status=1).err
    with Tracer("-Z", "-n", script) as tracer:
        for copy in (f"a/{name}.so.1", f"b/{name}.so.1", f"{name}x.so"):
            run(caller, "open", private_copy(library, copy))
        result = tracer.interrupt()
    assert [(stack[:2], hits) for stack, hits in result.stacks.items()] == [
        ((f"{name}.so.1", f"{name}.so.1`greet"), 4)
    ]
    assert result.err.count("\n") == 1


def test_containers_of_one_image_count_once_each(caller, private_copy, paused, tmp_path):
    inner = f"/opt/{unique()}/server"
    for image in ("first", "second"):
        private_copy(caller, image + inner)

    def words(image):
        return [*container(tmp_path / image, tmp_path / unique()), inner]

    running = [paused(*words("first"), "pause", calls) for calls in (1, 10)]
    with Tracer("-n", f'pid*:"{inner}":work:entry {{ @ = count(); }}') as tracer:
        for each in running:
            finish(each)
        run(*words("first"), 99)
        run(*words("second"), 999)
        assert tracer.interrupt().lines == ["1111"]


def test_a_file_that_is_replaced_or_overwritten_gets_its_probes_anew(caller, build_caller):
    other = build_caller("-O0")
    with Tracer("-n", f'pid*:"{caller}":work:entry {{ @ = count(); }}') as tracer:
        run(caller, 0)
        shutil.copyfile(other, caller)
        tracer.wait_for("was overwritten")
        run(caller, 9)
        other.rename(caller)
        run(caller, 99)
        assert tracer.interrupt().lines == ["111"]


def test_a_provider_alone_finds_a_later_program_and_says_what_it_missed(caller, spawn, paused):
    namespace = Namespace(spawn)
    with Tracer("-Z", "-n", "caller*:::call { @ = count(); }", prefix=namespace.enter) as tracer:
        first = paused(*namespace.enter, caller, "pause")
        tracer.wait_for("its first calls may have been missed")
        run(*namespace.enter, caller, 99)
        run(caller, 1000)  # dtl cannot see this one
        finish(first)
        assert namespace.interrupt(tracer).lines in (["100"], ["101"])


def test_with_a_target_the_star_means_the_targets(caller, paused):
    twin = paused(caller, "pause", 50)
    target = paused(caller, "pause", 3)
    with Tracer("-n", "pid*:a.out:work:entry { @ = count(); }", "-p", target.pid) as tracer:
        finish(twin)
        finish(target)
        assert tracer.finish().lines == ["3"]


def test_a_star_never_stands_for_every_file():
    assert "needs the name or the path of a file" in dtl("-en", "pid*:::entry", status=1).err
    assert {line.split()[1] for line in dtl("-ln", "sysc*::read:").lines[1:]} == {"syscall"}


def test_a_variable_is_refused_with_the_reason(caller):
    script = f'pid*:"{caller}":main:entry {{ trace(a.out`environ); }}'
    assert "needs a target" in dtl("-e", "-n", script, status=1).err


def test_a_process_that_copies_the_probed_code_is_guarded(build, private_copy, spawn, tmp_path):
    source = Path(__file__).parents[1] / "safety/programs/copies.c"
    program = private_copy(build(source, "-O2", "-fno-toplevel-reorder", "-pthread"))
    right = run(program, input="run\n").split()[1]
    present = spawn(program, cwd=tmp_path, start_new_session=True)
    with Tracer("-n", f'pid*:"{program}":mix:entry {{ @ = count(); }}') as tracer:
        answers = [present.communicate("mremap\nrun\n")[0]]
        for way in ("mremap", "elsewhere", "elsewhere-writable"):
            answers.append(run(program, input=f"{way}\nrun\n", start_new_session=True))
        assert "has copied that code" in tracer.interrupt().err
    assert [each.split()[-1] for each in answers] == [right] * 4


def test_a_later_go_process_has_its_goroutines(private_copy, tmp_path):
    (source := tmp_path / "main.go").write_text(GO)
    run("go", "build", "-o", tmp_path / "built", source, env={**os.environ, "CGO_ENABLED": "0"})
    program = private_copy(tmp_path / "built")
    script = f'pid*:"{program}":main.work:entry {{ @[goid] = count(); }}'
    with Tracer("-n", script) as tracer:
        run(program)
        run(program)
        assert rows(tracer.interrupt()) == [["1", "2"]]


def test_a_later_file_gives_its_types(build_caller, private_copy):
    built, name = build_caller("-g"), unique()
    with Tracer("-Z", "-n", f"pid*:{name}:work:entry {{ @ = sum(args[0]); }}") as tracer:
        run(private_copy(built, name), 4)
        assert tracer.interrupt().lines == [str(-1 + 4 + 3 + 2 + 1)]
