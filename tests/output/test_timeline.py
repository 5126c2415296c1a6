"""--format trace."""

import json
from collections import Counter

import pytest

from dtl.model.values import Item, ProbeName, Record, Stamp
from tests.output.samples import AWKWARD_NAMES, record, written
from tests.support.running import dtl
from tests.support.tools import run

PROGRAM = r"""
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
static __thread jmp_buf out;
static long now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec;
}
int fact(int n) { return n ? n * fact(n - 1) : 1; }
void leave(int n) { if (n) longjmp(out, 1); }
int job(int n) { if (!setjmp(out)) leave(1); usleep(2000); return fact(n); }
static void *run(void *name)
{
    pthread_setname_np(pthread_self(), name);
    long before = now();
    job(3);
    printf("%d %ld %ld\n", gettid(), before, now());
}
int main(void)
{
    pthread_t other;
    pthread_create(&other, 0, run, "<b>\"other");
    run("first");
    pthread_join(other, 0);
}
"""
SCRIPT = """
    pid$target:a.out:job:entry, pid$target:a.out:fact:entry, pid$target:a.out:leave:entry
    { trace(arg0); }
    pid$target:a.out:job:entry { printf("a second clause"); }
    pid$target:a.out:job:return, pid$target:a.out:fact:return, pid$target:a.out:leave:return
    { trace((int)arg1); }
    pid$target:a.out:now:entry { if (0) trace(1); }
"""
GO = """package main
import ("sync"; "time")
//go:noinline
func nap() { for i := 0; i < 5; i++ { time.Sleep(time.Millisecond) } }
func main() {
    var all sync.WaitGroup
    for i := 0; i < 20; i++ { all.Add(1); go func() { nap(); all.Done() }() }
    all.Wait()
}
"""


def events(text, phase):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == phase]


@pytest.mark.kernel
@pytest.mark.parametrize("recorded", [False, True])
def test_calls_are_slices_on_their_threads_within_the_programs_own_times(build, tmp_path, recorded):
    program = build(PROGRAM, "-O0", "-w", "-D_GNU_SOURCE", "-pthread")
    file, recording = tmp_path / "calls.trace", tmp_path / "calls.dtl"
    output = ("-x", "timeline", "--record", recording) if recorded else ("-o", file)
    lines = dtl("-n", SCRIPT, "-c", program, *output).lines
    if recorded:
        dtl("report", recording, "-o", file)
    text = file.read_text()
    assert len(lines) == 2
    for tid, before, after in (map(int, line.split()) for line in lines):
        *calls, job = [each for each in events(text, "X") if each["tid"] == tid]
        assert before / 1000 < job["ts"] < job["ts"] + 2000 < job["ts"] + job["dur"] < after / 1000
        assert job["args"]["entry"]["values"] == [3]
        assert "a second clause" in job["args"]["entry"]["text"]
        results = [(c["args"]["entry"]["values"], c["args"]["return"]["values"]) for c in calls]
        assert results == [([0], [1]), ([1], [1]), ([2], [2]), ([3], [6])]
        assert [each["name"] for each in events(text, "i") if each["tid"] == tid] == ["leave:entry"]
    names = {each["args"]["name"] for each in events(text, "M") if each["name"] == "thread_name"}
    assert names == {"first", '<b>"other'}


@pytest.mark.kernel
def test_a_go_call_stays_with_its_goroutine(tmp_path):
    (tmp_path / "main.go").write_text(GO)
    run("go", "build", "-o", tmp_path / "naps", tmp_path / "main.go")
    script = "pid$target:a.out:main.nap:entry, pid$target:a.out:main.nap:return {}"
    text = dtl("-n", script, "-c", tmp_path / "naps", "--format", "trace").out
    slices = events(text, "X")
    assert Counter(Counter(each["tid"] for each in slices).values()) == {1: 20}
    assert min(each["dur"] for each in slices) >= 5000 and events(text, "i") == []


def stamped(name, time, *values):
    probe = ProbeName("pid7", "prog", "f", name)
    return Record(
        0, hash(name), probe, (Item("trace", values, ""),), "", Stamp(time, 7, 8, 0, "p", "t")
    )


def test_entries_without_returns_are_all_instants_and_values_stay_exact_text():
    entries = [stamped("entry", 1000 * n) for n in range(70_000)]
    text = written("trace", stamped("return", 1, 2**63, *AWKWARD_NAMES), *entries)[0]
    instants = events(text, "i")
    assert text.isascii() and len(instants) == 70_001
    assert instants[0]["args"]["values"][:2] == [str(2**63), AWKWARD_NAMES[0]]


def test_records_with_no_time_are_counted_in_a_warning():
    text, (warning,) = written("trace", record("trace", 1))
    assert events(text, "i") == [] and "-x timeline" in warning
