"""In Go, self-> belongs to the goroutine. The program passes each call its own goid and a token."""

import re
import shutil

import pytest

import dtl
from dtl.codegen.storage import GOROUTINE_BLOCKS, THREAD_ARRAYS
from tests.go.conftest import PROGRAMS
from tests.lang.support import errors
from tests.pid.support import records, trace
from tests.support import running
from tests.support.toolchains import GO_RELEASES

LATENCY = PROGRAMS.parents[2] / "examples/latency.d"
CALLS = 200  # of main.handler, by `serve`

CARRYING = """
#pragma D option quiet
self int64_t token, row[int];
self string text;
pid$target::main.handler:entry
{
    @["clean"] = sum(!self->token && self->text == NULL && !self->row[1]);
    @["goid"] = sum(goid == arg1);
    self->token = arg0; self->row[1] = arg0; self->text = lltostr(arg0);
}
syscall::lseek:entry /pid == $target && (int)arg0 == -1/
{
    @["syscall"] = sum(self->token == arg1 && self->row[1] == arg1 && goid == arg2);
    self->seen = arg1;
}
pid$target::main.handler:return
{
    @["return"] = sum(self->token == arg1 && self->row[1] == arg1 && self->seen == arg1
        && self->text == lltostr(arg1));
    self->token = 0; self->row[1] = 0; self->text = 0;
}
END { printa("right %s %@d\\n", @); }
"""
ALL_RIGHT = {name: [CALLS] for name in ("clean", "goid", "syscall", "return")}


@pytest.mark.kernel
@pytest.mark.parametrize("kind", ["pure", "cgo", "pie", "lld-pie"])
@pytest.mark.parametrize("release", GO_RELEASES)
def test_variables_follow_a_goroutine_that_sleeps_and_moves(go_program, release, kind):
    result = trace(f"{go_program(release, kind)} serve", CARRYING)
    assert (records(result, "right"), result.err) == (ALL_RIGHT, "")


@pytest.mark.kernel
@pytest.mark.parametrize("how", ["dlopen", "exec"])
def test_go_code_that_comes_later(go_program, build, how):
    if how == "dlopen":
        host = build(
            "#include <dlfcn.h>\nint main(int n, char **words) "
            '{ ((void (*)(void))dlsym(dlopen(words[1], RTLD_NOW), "serve_from_c"))(); }'
        )
        command = f"{host} {go_program('newest', 'library')}"
    else:
        command = f"env {go_program('newest', 'pure')} serve"
    assert records(trace(command, CARRYING, "-Z"), "right") == ALL_RIGHT


@pytest.mark.kernel
def test_a_script_with_only_system_calls_sees_goroutines(go_program):
    script = """self int thousands, calls;
        syscall::lseek:entry /pid == $target && (int)arg0 == -1/
        { @ = sum(goid == arg2 && self->thousands == (self->calls++ ? arg1 / 1000 : 0));
          self->thousands = arg1 / 1000; }"""
    assert trace(f"{go_program('newest', 'pure')} serve", script, "-q").lines == [str(CALLS)]


@pytest.mark.kernel
@pytest.mark.parametrize("release", GO_RELEASES)
def test_c_sees_its_callers_variables_and_keeps_those_of_its_own_threads(go_program, release):
    program = go_program(release, "cgo", stripped=False)
    script = """pid$target::main.handler:entry { self->token = arg0; }
        pid$target:a.out:twice:entry { @ = sum(self->token == arg0); }"""
    assert trace(f"{program} serve", script, "-q").lines == [str(CALLS)]
    script = """pid$target:a.out:call_go:entry { self->token = arg0; }
        pid$target::main.visit:entry { @ = sum(self->token == arg0 && goid > 0); }
        pid$target:a.out:call_go:return { @ = sum(self->token == arg1); }"""
    assert trace(f"{program} thread", script, "-q").lines == ["10"]


@pytest.mark.kernel
def test_a_variable_that_only_the_scheduler_uses_stays_with_the_thread(go_program):
    script = """self int switches; int switches[int];
        pid$target::main.handler:entry { self->token = arg0; }
        sched:::off-cpu /pid == $target/
        { @[self->switches++ == switches[tid]++ ? "kept" : "lost"] = count(); }
        END { printa("is %s %@d\\n", @); }"""
    found = records(trace(f"{go_program('newest', 'pure')} serve", script, "-q"), "is")
    assert found.keys() == {"kept"}


@pytest.mark.kernel
@pytest.mark.parametrize("into", ["C", "Go"])
def test_variables_last_through_an_exec(go_program, into):
    program = go_program("newest", "pure")
    script = """pid$target::main.replace:entry { self->token = arg0; }
        syscall::execve:entry /pid == $target/ { self->row[1] = self->token; }
        syscall::execve:return /pid == $target/
        { printf("kept %d %d\\n", self->token, self->row[1]); }
        pid$target::main.middle:entry { printf("later main.middle %d\\n", self->token); }"""
    following = shutil.which("true") if into == "C" else f"{program} count"
    result = trace(f"{program} exec {following}", script, "-q", "-xfollow")
    assert "kept 42 42" in result.lines
    assert records(result, "later") == ({} if into == "C" else {"main.middle": [0] * 7})


def rows_of(session, prefix):
    maps = session._live.tracing.maps
    return sum(len(list(each.items())) for each in maps if each.spec.name.startswith(prefix))


@pytest.mark.kernel
@pytest.mark.parametrize("release", GO_RELEASES)
def test_a_reused_g_starts_clean_and_the_dead_leave_nothing(go_program, spawn, release):
    script = """self int token, row[int];
        pid$target::main.visit:entry /arg0 > 0/
        { @["clean"] = sum(!self->token && !self->row[0]); self->token = self->row[0] = arg0; }
        pid$target::main.visit:entry /arg0 < 0/ { self->token = self->row[0] = 1; }
        pid$target::main.visit:entry /arg0 == 0/
        { @["kept"] = sum(self->token && self->row[0]); }"""
    target = spawn(go_program(release, "pure"), "churn", 100, bufsize=1)
    target.stdout.readline()
    with dtl.Session(script, pid=target.pid, editable=True) as session:

        def after_a_poll(condition):
            return running.wait_until(lambda: (session.poll(), condition())[1])

        target.stdin.write("\n")
        assert target.stdout.readline() == "done 0\n"
        assert 0 < rows_of(session, GOROUTINE_BLOCKS) < 500  # of 5,000 goroutines
        after_a_poll(lambda: rows_of(session, THREAD_ARRAYS) == 1)  # the main goroutine's
        target.stdin.write("\n")
        after_a_poll(lambda: rows_of(session, (GOROUTINE_BLOCKS, THREAD_ARRAYS)) == 0)
        rows = session.aggregations()["@"].rows
        assert {row.keys[0]: row.value for row in rows} == {"clean": 5000, "kept": 5001}
        assert not any(session.stats().drops.values())


def buckets(text, function):
    """{least microseconds: calls}, from latency.d's histogram."""
    block = text.partition(f" {function} ")[2].partition("\n\n")[0]
    return {int(low): int(n) for low, n in re.findall(r"(\d+) \|[@ ]* ([1-9]\d*)", block)}


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("mode", "function", "calls"),
    [("serve", "main.handler", CALLS), ("panic", "main.stepSlowly", 10)],
)
def test_the_latency_example(go_program, mode, function, calls):
    command = f"{go_program('newest', 'pure')} {mode}"
    text = running.dtl("-s", LATENCY, "-c", command, "a.out", "main.*").out
    found = buckets(text, function)
    assert sum(found.values()) == calls
    assert min(found) >= 16384  # each call sleeps for 20 ms
    if mode == "serve":  # A call that has to grow its stack starts again, and is still one call.
        expected = 20 * sum(call * call % 100 + 1 for call in range(1, 11))
        assert sum(buckets(text, "main.grow").values()) == expected


@pytest.mark.kernel
def test_goid_is_an_error_where_no_goroutine_runs(go_program):
    script = """BEGIN, pid$target::runtime.findRunnable:entry { printf("goid %d\\n", goid); }
        ERROR { @[arg4] = count(); }"""
    result = trace(f"{go_program('newest', 'pure')} panic", script, "-q")
    [(kind, count)] = map(str.split, result.lines)
    assert (kind, int(count) > 1) == ("14", True)
    assert "no goroutine" in result.err
    script = "syscall::exit_group:entry /pid == $target/ { trace(goid); }"
    assert "no goroutine" in trace("true", script, "-q").err


@pytest.mark.kernel
@pytest.mark.parametrize(
    "script",
    [
        "BEGIN { goid = 7; trace(goid); }",
        "BEGIN /!goid/ { goid = 7; trace(goid); }",
        'BEGIN /goid == NULL/ { goid = "7"; trace(goid); }',
        "BEGIN { goid[tid] = 7; trace(goid[tid]); }",
        "BEGIN { trace(goid += 7); } int goid;",
        "inline int goid = 7; BEGIN { trace(goid); }",
        "enum { goid = 7 }; BEGIN { trace(goid); }",
        "typedef int goid; BEGIN { trace((goid)7); }",
    ],
)
def test_a_scripts_own_goid_comes_first(script):
    assert running.dtl("-qn", script + " BEGIN { exit(0); }").lines == ["7"]


def test_goid_is_never_the_built_in_and_a_variable_in_one_script():
    assert errors("BEGIN { self->id = goid; }") == ()
    assert errors("BEGIN { trace(goid); } END { goid = 1; }") != ()
