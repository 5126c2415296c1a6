"""The matrix's checks can fail: each lie is planted in dtl's real answers, and must be found."""

import copy

import pytest

from tests.matrix import builds, checks, tracing
from tests.matrix.journal import key_of

pytestmark = pytest.mark.kernel


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    build = builds.named("gcc-c-O2-bfd-pie-dwarf-plain-asis")
    program, answers = builds.make(build, tmp_path_factory.mktemp("matrix")), {}

    def wrong_checks(run, lie):
        def trace(program, name, script, *flags):
            if script not in answers:
                answers[script] = tracing.trace(program, name, script, *flags)
            if name != run or answers[script].status:  # which names the args[] that are gone
                return answers[script]
            told = copy.deepcopy(answers[script])
            return lie(told) or told

        return set(checks.judge(program, trace).wrong)

    return wrong_checks


def rows(trace, name="@"):
    return next((e["rows"] for e in trace.of_type("aggregation") if e["name"] == name), [])


def records(trace, tag):
    return [e for e in trace.of_type("record") if e["items"][0]["values"] == [tag]]


def allocation(trace, kind="real"):
    """A stack of the program's own allocations, and the index of an own frame of this kind."""
    for row in rows(trace):
        frames = row["keys"][0]["stack"]
        for index, frame in enumerate(frames):
            if row["keys"][1] > 20_000 and frame["kind"] == kind and key_of(frame["function"]):
                return frames, index
    raise AssertionError(f"no {kind} frame")


def losing(kind):
    def lie(trace):
        frames, index = allocation(trace, kind)
        del frames[index]

    return lie


def doubling_a_frame(trace):
    frames, index = allocation(trace)
    frames.insert(index, frames[index])


def ending_early(trace):
    frames = rows(trace)[0]["keys"][0]["stack"] if trace.of_type("record") else allocation(trace)[0]
    frames[1:] = [frames[0] | {"kind": "end", "reason": "stack memory is unreadable"}]


def miscounting(aggregation, function, name):
    def lie(trace):
        next(r for r in rows(trace, aggregation) if r["keys"] == [function, name])["value"] += 1

    return lie


def changing(tag, function="own_compare"):
    def lie(trace):
        record = next(r for r in records(trace, tag) if r["probe"]["function"] == function)
        record["items"][1]["values"][0] += 1

    return lie


def saying(excuse, lie):
    """The warning covers every function, as a list that is cut short does."""

    def excused(trace):
        lie(trace)
        return trace._replace(complaints=f"{trace.complaints}\ndtl: a and 99 more: {excuse}")

    return excused


def giving_nothing(trace):
    trace.events.clear()


MOVED = "optimized away or moved parameters"
LIES = {
    "a lost frame": ("allocations", losing("real"), "allocations"),
    "a lost inlined call": ("allocations", losing("inlined"), "allocations"),
    "a frame twice": ("allocations", doubling_a_frame, "allocations"),
    "a caller's stack ends": ("allocations", ending_early, "allocations"),
    "any stack ends": ("values", ending_early, "all stacks"),
    "one return more": ("counts", miscounting("@all", "own_run", "return"), "counts"),
    "one call more": ("counts", miscounting("@early", "main", "entry"), "all counts"),
    "an argument": ("values", changing("arguments"), "arguments"),
    "a result": ("values", changing("arg1"), "results"),
    "a typed value": ("typed", changing(0), "args[]"),
    "other output": ("counts", lambda trace: trace._replace(output="end\n"), "unharmed"),
    "a failure": ("counts", lambda trace: trace._replace(status=1), "counts"),
    "no probe can fire": ("allocations", saying("cannot fire", giving_nothing), "allocations"),
    "all is optimized away": ("typed", saying("optimized away", giving_nothing), "args[]"),
    "all leave by jumps": ("values", saying("tail jump", changing("arg1")), "results"),
    "all are changed": ("values", saying(MOVED, changing("arguments")), "arguments"),
}


def test_the_truth_passes(judge):
    assert judge(None, None) == set()


@pytest.mark.parametrize("name", LIES)
def test_a_lie_is_found(judge, name):
    run, lie, check = LIES[name]

    assert judge(run, lie) == {check}
