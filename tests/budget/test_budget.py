"""-x budget and the warning of a slowdown, against a target that counts its own calls."""

import json
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import dtl as api
from dtl.config.options import OptionError, Options
from tests.support.running import Tracer, dtl, wait_until

SOURCE = Path(__file__).with_name("caller.c")
COUNT = "pid$target::work:entry { @calls = count(); }"
# Nothing here guards against a missing entry, and each function returns its argument.
PAIRS = """
pid$target::work:entry { @calls = count(); total++; }
pid$target::outer:entry { self->n = self->by[1] = by_thread[tid] = arg0; @entries = count(); }
pid$target::outer:return {
    @wrong = sum(self->n != arg1 || self->by[1] != arg1 || by_thread[tid] != arg1);
    @returns = count();
}
self long last, at[int];
pid$target::work:entry {
    @stale = sum(self->last && self->last != arg0 - 1);
    @stale = sum(self->at[0] && self->at[0] != arg0 - 1);
    @fresh = sum(!self->last);
    self->last = self->at[0] = arg0;
}
BEGIN { self->own = 7; }
END { @derived = sum(total); }
END { @whole = sum(self->own); }
"""
PARTIAL = (
    "partial: @calls, @derived, @entries, @fresh, @returns, @stale, @wrong, "
    "the variables by_thread, total"
)
SUMMARY = r"the probes ran for ([\d.]+) s of ([\d.]+) s \(([\d.]+)%\), with (\d+) gap"


class Caller:
    def __init__(self, path, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([path, *arguments], **pipes)
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "ready\n"

    def go(self):
        self.process.stdin.write("g")
        self.process.stdin.flush()

    def finish(self):
        """How many calls it made, and how many of them met a breakpoint."""
        self.process.stdin.close()
        return map(int, self.process.stdout.read().splitlines()[-1].split())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()


@pytest.fixture(scope="module")
def program(build):
    return build(SOURCE, "-O2")


def values_of(events):
    return {e["name"]: e["rows"][0]["value"] for e in events if e["type"] == "aggregation"}


@pytest.fixture(scope="module")
def limited(program, tmp_path_factory):
    """A recording in which the breakpoints came back three times."""
    path = tmp_path_factory.mktemp("budget") / "trace.dtl"
    with Caller(program) as caller:
        flags = ("-x", "budget=5%", "-x", "noslide", "--record", path, "-p", caller.pid)
        with Tracer(*flags, "-n", PAIRS) as tracer:
            caller.go()
            assert [caller.process.stdout.readline() for _ in range(3)] == ["back\n"] * 3
            calls, trapped = caller.finish()
            tracer.finish()
            err = tracer.err
    events = [*map(json.loads, dtl("report", path, "--format", "json").lines)]
    return SimpleNamespace(
        calls=calls, trapped=trapped, err=err, path=path, events=events, values=values_of(events)
    )


@pytest.mark.kernel
class TestOverBudget:
    def test_most_calls_meet_no_breakpoint(self, limited):
        assert 0 < limited.values["@calls"] <= limited.trapped + 4 < limited.calls / 10

    def test_a_return_has_its_own_entry(self, limited):
        values = limited.values
        assert values["@wrong"] == 0
        assert 0 <= values["@entries"] - values["@returns"] <= gaps_of(limited)
        assert values["@returns"] > 0

    def test_each_gap_clears_the_threads_variables_and_not_dtls(self, limited):
        values = limited.values
        assert (values["@stale"], values["@whole"]) == (0, 7)
        assert 2 <= values["@fresh"] <= gaps_of(limited) + 1

    def test_it_names_just_what_is_partial(self, limited):
        assert f"part of the time; {PARTIAL}\n" in limited.err
        assert f"gaps; {PARTIAL}. " in limited.err
        assert "slowing" not in limited.err

    def test_the_drops_add_up_to_the_summary(self, limited):
        ran, elapsed, share, _ = map(float, re.search(SUMMARY, limited.err).groups())
        drops = [e for e in limited.events if e["type"] == "drop" and e["kind"] == "millisecond"]
        assert sum(e["count"] for e in drops) == pytest.approx(1000 * (elapsed - ran), abs=2.5)
        assert share == pytest.approx(100 * ran / elapsed, abs=0.2)

    def test_json_and_the_page_say_it_too(self, limited):
        summary = re.search(SUMMARY, limited.err)[0]
        assert any(summary in e["message"] for e in limited.events if e["type"] == "notice")
        assert summary in dtl("report", limited.path, "--format", "flamegraph").out


def gaps_of(limited):
    return int(re.search(SUMMARY, limited.err)[4])


@pytest.mark.kernel
def test_within_its_budget_a_trace_is_whole(program):
    with (
        Caller(program, "20") as caller,
        api.Session(COUNT, pid=caller.pid, options={"budget": "90%"}) as session,
    ):
        caller.go()
        wait_until(lambda: session.stats().hits > 2000)
        calls, _ = caller.finish()
        events = list(session)
        assert session.aggregations()["@calls"].rows[0].value == calls
        assert not session.stats().drops
    assert not [event for event in events if "budget" in str(event)]


@pytest.mark.kernel
def test_the_clauses_can_change_during_a_gap(program):
    options = {"budget": "5%", "noslide": True}
    with (
        Caller(program) as caller,
        api.Session(COUNT, pid=caller.pid, options=options, editable=True) as session,
    ):
        caller.go()
        wait_until(lambda: session.stats().drops.get("millisecond"))
        session.apply(session.prepare(COUNT.replace("calls", "later")))
        wait_until(lambda: (found := session.aggregations().get("@later")) and found.rows)
        missed = session.stats().drops["millisecond"]
        wait_until(lambda: session.stats().drops["millisecond"] > missed)
        calls, trapped = caller.finish()
        session.stop()
        notices = [str(event) for event in session if isinstance(event, api.Notice)]
        assert session.aggregations()["@calls"].rows[0].value <= trapped + 4 < calls
    assert any(re.search(f"{SUMMARY}s?; partial: @calls, @later\\.", each) for each in notices)


@pytest.mark.kernel
def test_without_a_budget_one_warning_names_the_probe_and_nothing_is_lost(program):
    with Caller(program) as caller, Tracer("-p", caller.pid, "-n", COUNT) as tracer:
        caller.go()
        tracer.wait_for(f"slowing pid {caller.pid} by more than half")
        calls, _ = caller.finish()
        assert tracer.finish().lines == [str(calls)]
        assert tracer.err.count(f"pid{caller.pid}:caller:work:entry costs most") == 1


@pytest.mark.kernel
def test_a_probe_that_is_a_small_part_of_the_work_gets_no_warning(build, spawn):
    source = """
    #include <stdio.h>
    #include <time.h>
    __attribute__((noipa)) void work(void) { for (volatile int i = 0; i < 100000; i++); }
    int main(void) { getchar(); while (clock() < 2500000) work(); }
    """
    target = spawn(build(source, "-O2"))
    with Tracer("-p", target.pid, "-n", COUNT) as tracer:
        target.stdin.close()
        assert int(tracer.finish().lines[0]) > 0
        assert "slowing" not in tracer.err


@pytest.mark.parametrize(("text", "percent"), [("5%", 5), ("0.5%", 0.5), ("200", 200)])
def test_a_budget_is_a_percentage(text, percent):
    assert Options().set("budget", text).budget == percent


@pytest.mark.parametrize("text", ["0", "0.001%", "-5%", "5ms", "nan", "1e3", "10001%", "%"])
def test_a_bad_budget_is_refused(text):
    with pytest.raises(OptionError, match="share of one CPU"):
        Options().set("budget", text)
