"""`dtl stacks` on Go, against the runtime's own trace of its goroutines."""

import json
import re

import pytest

import dtl as api
from dtl.config.options import Options
from dtl.output.threads import dump_text
from tests.support.running import wait_until
from tests.support.toolchains import GO_RELEASES, go_build
from tests.threads.support import PROGRAMS, functions, started, tell

pytestmark = pytest.mark.kernel

RECEIVERS = 3000  # more than are looked at in one go
FLAGS = {"debian": ("-ldflags=-s -w", "-buildmode=pie"), "newest": ("-ldflags=-w",)}


@pytest.fixture(scope="module", params=GO_RELEASES)
def program(request, tmp_path_factory):
    output = tmp_path_factory.mktemp("go") / "parked"
    return go_build(request.param, PROGRAMS / "parked.go", output, *FLAGS[request.param])


def own_trace(process):
    """By id: the state, the program's own functions, and the creator. It leaves out the tracer."""
    tell(process)
    found = {}
    for block in json.loads(process.stdout.readline()).strip().split("\n\n")[1:]:
        id, state = re.match(r"goroutine (\d+) \[([^],]*)", block).groups()
        creator = re.search(r"(?m)^created by (\S+)", block)[1]
        found[int(id)] = (state, re.findall(r"(?m)^(main\.[a-z]+)\(", block), creator)
    return found


def own_functions(goroutine):
    """The runtime hides the wrappers that the compiler makes for `go` statements."""
    return [
        each for each in functions(goroutine.stack) if re.fullmatch(r"main\.[a-z]+", each or "")
    ]


def test_parked_goroutines_equal_the_runtimes_own_trace(program):
    def settled():
        trace = own_trace(process)
        return not any(state.startswith("runn") for state, *_ in trace.values()) and trace

    with started(program, RECEIVERS) as process:
        theirs = wait_until(settled)
        dump = api.stacks(process.pid, warn=pytest.fail)
    goroutines = {each.id: each for each in dump.processes[0].goroutines}
    ours = {
        id: (each.state, own_functions(each), each.creator.partition("`")[2])
        for id, each in goroutines.items()
        if id != 1 and own_functions(each)
    }
    assert len(ours) == RECEIVERS + 4
    assert ours == theirs
    assert all(functions(goroutines[id].stack)[-1].startswith("runtime.goexit") for id in ours)
    (blocked,) = (each for each in goroutines.values() if "main.block" in own_functions(each))
    (thread,) = (each for each in dump.threads if each.goroutine == blocked.id)
    assert (thread.tid, thread.syscall) == (blocked.tid, "read")
    assert dump_text(dump, Options()).count(f"{RECEIVERS // 3} goroutines have this stack") == 3


def test_a_goroutine_that_runs_has_its_true_stack_or_a_reason(program):
    with started(program, 0, "busy") as process:
        dump = api.stacks(process.pid, warn=pytest.fail)
    made = [x for x in dump.processes[0].goroutines if x.creator.endswith("`main.main")]
    known = [each for each in made if "each time" not in str(each.stack[0])]
    assert len(made) >= 7
    assert len(known) >= len(made) - 2
    assert all(each.stack[-1].kind is not api.FrameKind.END for each in known)
    assert any(own_functions(each) == ["main.spin"] for each in known)
