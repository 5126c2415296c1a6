"""--wait, on private copies of programs."""

import os
import subprocess

import pytest

import dtl as api
from tests.support.containers import status
from tests.support.running import Tracer, dtl
from tests.support.tools import run

pytestmark = pytest.mark.kernel

COUNT = "pid$target:a.out:work:entry { @ = count(); }"


@pytest.mark.parametrize(
    ("flags", "compiler"), [([], "gcc"), (["-static"], "gcc"), ([], "musl-gcc")], ids=str
)
def test_the_next_run_is_traced_from_its_first_call(build, private_copy, flags, compiler):
    source = """
        __attribute__((noipa)) void work(void) { asm(""); }
        __attribute__((constructor)) static void early(void) { work(); }
        int main(int argc, char **argv) { while (argc--) work(); return 0; }
    """
    program = private_copy(build(source, "-O1", *flags, compiler=compiler))
    environment = {**os.environ, "PATH": f"{program.parent}:{os.environ['PATH']}"}
    with Tracer("-qn", COUNT, "--wait", program.name, ready="waiting", env=environment) as tracer:
        run(private_copy(program), *"twin")
        run(program, "a", "b")
        result = tracer.finish()
    assert (result.lines, result.err) == (["4"], f"dtl: waiting for {program}\n")


def test_only_the_first_run_is_held_and_it_outlives_the_trace(
    caller, library, private_copy, paused
):
    script = "pid$target:libgreet:greet:entry { @ = count(); }"
    linked = {**os.environ, "LD_PRELOAD": str(library)}
    with Tracer("-n", script, "--wait", caller, ready="waiting") as tracer:
        first = paused("env", f"LD_PRELOAD={library}", caller, "pause")
        subprocess.run([caller], env=linked, check=True)
        assert tracer.interrupt().lines == ["1"]
    assert status(first.pid)["TracerPid"] == "0"
    first.stdin.close()
    assert first.wait() == 0


def test_a_failed_exec_is_not_a_run_and_a_script_is_its_interpreter(caller, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    with Tracer("-n", COUNT, "--wait", script, ready="waiting") as tracer:
        assert subprocess.run(["env", script], capture_output=True, check=False).returncode == 127
        script.write_text(f"#!/usr/bin/env {caller}\n")
        while "matched" not in tracer.err:  # the mark is off for a moment after each attempt
            run(script, 4)
        assert tracer.finish().lines == ["5"]


def test_the_program_runs_on_if_the_script_is_wrong(caller):
    with Tracer("-n", "pid$target:a.out:wrok:entry", "--wait", caller, ready="waiting") as tracer:
        run(caller, 1)
        assert "did you mean work" in tracer.finish(status=1).err


def test_a_session_waits_without_blocking_its_caller(caller):
    with api.Session(COUNT, wait=caller) as session:
        assert (session.waiting, session.targets) == (str(caller), [])
        run("sh", "-c", '"$0" 6; exit $?', caller)
        session.wait()
        assert session.aggregations()["@"].rows[0].value == 7
    with api.Session(COUNT, wait=caller, duration=0.01) as session:
        assert list(session) == []
    run(caller, 1)


def test_each_failure_is_one_line(caller):
    for flags, code, cause in (
        (["--wait", caller.name], 1, "no such program in PATH"),
        (["--wait", caller, "--duration", "10ms"], 1, "was not run before the duration was over"),
        (["--wait", caller, "-c", "true"], 2, "no other target"),
    ):
        assert cause in dtl("-n", COUNT, *flags, status=code).err.splitlines()[-1]
