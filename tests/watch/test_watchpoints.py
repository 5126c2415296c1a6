"""Watchpoints, against gdb's and against the program's own counts."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtl as api
from dtl.base.errors import DtlError
from dtl.kernel.watchpoints import parts
from dtl.live.watchpoints import Watchpoints
from tests.support.running import Tracer, dtl
from tests.support.tools import run, symbols

SOURCE = Path(__file__).parent / "programs" / "subjects.cc"
COUNT = "watch$target:a.out:counter:write { @ = count(); }"

kernel = pytest.mark.kernel


@pytest.fixture(scope="module")
def program(build):
    return build(SOURCE, "-O2", "-g", "-mno-red-zone")


def line_of(mark):
    lines = SOURCE.read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if text.endswith(f"LINE: {mark}"))


def ready(process):
    assert process.stdout.readline() == "ready\n"
    return process


def tell(process):
    process.stdin.write("\n")
    process.stdin.flush()


@kernel
def test_eight_threads_hit_as_often_as_under_gdb(program):
    commands = ["break main", "run", "awatch counter", "ignore 2 1000000", "continue", "info watch"]
    flags = [word for each in commands for word in ("-ex", each)]
    said = run("gdb", "-batch", "-nx", *flags, "--args", program, "threads", "50")
    script = "watch$target:a.out:counter: { @[probename] = count(); }"

    result = dtl("-qn", script, "-c", f"{program} threads 50")

    accesses = re.search(r"already hit (\d+) times\s+ignore", said)[1]
    assert [each.split() for each in result.lines] == [
        ["made", "400"],
        ["write", "400"],
        ["access", accesses],
    ]


@kernel
def test_threads_that_are_there_and_threads_that_come(program, spawn):
    process = ready(spawn(program, "wait", 5000))
    with Tracer("-n", COUNT, "-p", process.pid) as tracer:
        tell(process)
        result = tracer.finish()
    assert process.stdout.read() == "made 40000\n"
    assert result.lines == ["40000"] and "drop" not in result.err


@kernel
def test_threads_that_start_while_it_is_being_set(program, spawn):
    process = ready(spawn(program, "churn", 100))
    with Tracer("-n", COUNT, "-p", process.pid) as tracer:
        tell(process)
        assert tracer.finish().lines == ["800"]


@kernel
def test_values_have_their_types_and_stacks_start_at_the_access(program):
    script = """
    watch$target:a.out:"shop::limits.most":write, watch$target:a.out:limits.level:write {
        printf("%s %d -> %d\\n", probefunc, args[1], args[0]);
    }
    watch$target:a.out:limits.steps[2]:write { printf("step %d", arg0); ustack(); }
    watch$target:a.out:limits.most:write { ustack(); }
    """
    result = dtl("-x", "lines", "-qn", script, "-c", f"{program} change")

    assert result.lines[0] == "shop::limits.most 10 -> -20"
    assert re.fullmatch(
        rf"subjects`raise_limit.* \[inlined\] .*:{line_of('inlined')}", result.lines[1]
    )
    step = result.lines.index("step 9")
    assert re.fullmatch(rf"subjects`change\+\w+ .*:{line_of('element')}", result.lines[step + 1])
    assert result.lines[-1] == "shop::limits.level 0 -> -3"
    assert "also fires for its neighbours" in result.err


@kernel
def test_an_unaligned_member_a_double_and_a_struct(program):
    script = """
    watch$target:a.out:odd.value:write { printf("%x\\n", args[0]); }
    watch$target:a.out:ratio:write { printf("%g %g\\n", args[1], args[0]); }
    watch$target:a.out:small:write { printf("%d %d %d\\n", args[0].x, args[1].y, args[0].y); }
    """
    assert dtl("-qn", script, "-c", f"{program} change").lines == ["1020304", "0.5 2.25", "1 2 7"]


@kernel
def test_accesses_that_move_the_stack_pointer(program):
    script = "watch$target:a.out:hook:access, watch$target:a.out:counter:access { ustack(); }"
    result = dtl("-x", "lines", "-qn", script, "-c", f"{program} change")

    *_, call, push = (block.split() for block in result.out.strip().split("\n\n"))
    assert (call[1].rpartition(":")[2], call[2][:13]) == (str(line_of("call")), "subjects`main")
    assert (push[1].rpartition(":")[2], push[2][:13]) == (str(line_of("push")), "subjects`main")
    assert "stack ends" not in result.out


@kernel
def test_an_access_that_has_a_uprobe_on_it(program):
    script = """pid$target:a.out:change: { n++; }
                watch$target:a.out:limits.steps[2]:write { ustack(2); }"""
    first, second, *_ = dtl("-x", "lines", "-qn", script, "-c", f"{program} change").lines
    assert first.endswith(f":{line_of('element')}") and second.startswith("subjects`main")


@kernel
def test_without_debug_information_by_symbol_offset_and_address(build):
    plain = build(SOURCE, "-O2", "-mno-red-zone")
    step = symbols(plain)["_ZN4shop6limitsE"] + 12
    names = ["a", '"shop::limits+4/4"', f'"{step:#x}/2"']
    script = ", ".join(f"watch$target:a.out:{name}:write" for name in names)

    result = dtl("-qn", script + '{ printf("%d %d\\n", arg1, arg0); }', "-c", f"{plain} change")

    assert result.lines == ["10 -20", "0 9", "0 2"]


PLUGIN = "volatile int calls, base = 7; void run(void) { calls = base++; calls = base++; }"


@kernel
def test_a_library_from_its_loading_to_its_unloading(build, program):
    plugin = build(PLUGIN, "-O2", "-g", "-shared", "-fPIC", name="libplug.so")
    script = """watch$target:libplug:calls:write, watch$target:libplug:base:write
                { printf("%s %d %d\\n", probefunc, args[1], args[0]); }"""

    result = dtl("-Zqn", script, "-c", f"{program} plug {plugin}")

    assert result.lines == ["base 7 8", "calls 0 7", "base 8 9", "calls 7 8"]


@kernel
def test_fork_and_exec(program):
    script = 'watch$target:a.out:counter:write { printf("%d %d\\n", arg1, arg0); }'
    command = ("-c", f"{program} family")
    followed = dtl("-x", "follow", "-qn", script, *command, input="\n")
    assert [each for each in followed.lines if each[0].isdigit()] == ["5 6", "6 7", "5 6"]

    with Tracer("-qn", script, *command, ready="ended its watchpoints", stdin=-1) as tracer:
        tracer.process.stdin.close()
        assert [each for each in tracer.finish().lines if each[0].isdigit()] == ["5 6"]


@kernel
def test_all_the_registers_stay_set_while_clauses_change(program, spawn, monkeypatch):
    start = Watchpoints.__init__

    def as_on_aarch64(self, *arguments):
        start(self, *arguments)
        self._is_tried = False

    monkeypatch.setattr(Watchpoints, "__init__", as_on_aarch64)
    process = ready(spawn(program, "spin", 100_000))
    others = "watch$target:a.out:a:write, watch$target:a.out:b:write, watch$target:a.out:c:write {}"
    with api.Session(COUNT + others, pid=process.pid, editable=True) as session:
        tell(process)
        for _ in range(3):
            session.remove(())
        with pytest.raises(DtlError, match="no debug register is free for d in thread"):
            session.apply(session.prepare("watch$target:a.out:d:write {}"))
        assert process.stdout.readline() == "done\n"
        session.remove([session.clauses[1].id])
        session.apply(session.prepare("watch$target:a.out:d:write {}"))
        assert session.aggregations()["@"].rows[0].value == 100_000


@kernel
def test_hits_that_the_kernel_skipped_are_counted(program, spawn, monkeypatch):
    """A watchpoint with no row takes the kernel's part: it traps, and no clause runs."""
    hold = Watchpoints.hold

    def hold_and_lose(self, generation, trap, program, point):
        hold(self, generation, trap, program, point)
        key = point.watches[0].key.to_bytes(4, "little")
        rows.append((self._maps["watched"], key, self._maps["watched"].lookup(key)))
        self._maps["watched"].delete(key)

    rows = []
    monkeypatch.setattr(Watchpoints, "hold", hold_and_lose)
    process = ready(spawn(program, "spin", 30))
    with api.Session(COUNT, pid=process.pid) as session:
        for table, key, row in rows * 2:
            tell(process)
            assert process.stdout.readline() == "done\n"
            table.update(key, row, only_new=True)
        session.wait(0)
        assert session.aggregations()["@"].rows[0].value == 30
        assert session.stats().drops["firing"] == 30


@kernel
def test_what_cannot_be_watched(program, spawn):
    refusals = {
        "large:write": "large is too large to watch: it has 100 bytes.*large\\[0\\]",
        "limits:write": r"members \(least, most, steps, flag, level\)",
        "limits.mots:write": "did you mean most",
        "limits.steps[4]:write": "the array has 4 elements",
        "pointer.x:write": "cannot follow the pointer",
        '"pointer->x":write': "cannot follow the pointer",
        "countre:write": "did you mean counter",
        "counter:read": "write or access, not read",
        "counter+8:write": "lies outside it",
        '"counter/16":write': "from 1 to 8",
        "0xffffffff81000000:write": "no address in a process",
    }
    with api.Session(pid=ready(spawn(program, "spin")).pid, editable=True) as session:
        for written, message in refusals.items():
            with pytest.raises(DtlError, match=message):
                session.prepare(f"watch$target:a.out:{written} {{}}")
        with pytest.raises(DtlError, match="errno is thread-local"):
            session.prepare("watch$target:libc:errno:write {}")
        listed = {probe.function for _, probe in session.probes("watch$target:a.out:*:write")}
        assert {"counter", "ratio", "small"} <= listed and "large" not in listed

        @given(st.lists(st.sampled_from([*"[].+/*?0189x-> :", "limits", "steps", "0x", "large"])))
        def never_a_traceback(pieces):
            try:
                session.prepare(f'watch$target:a.out:"{"".join(pieces)}":write {{ args[0]; }}')
            except DtlError as error:
                assert str(error)

        never_a_traceback()


@given(st.integers(1, 1 << 47), st.integers(1, 8))
def test_the_parts_cover_just_the_variable(address, size):
    found = list(parts(address, size))
    assert [n for at, step in found for n in range(at, at + step)] == [
        *range(address, address + size)
    ]
    assert all(step in (1, 2, 4, 8) and not at % step for at, step in found)
