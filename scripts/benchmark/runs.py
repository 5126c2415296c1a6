"""Whole runs, from start to exit. Each function measures one round."""

from __future__ import annotations

import itertools
import re

from benchmark.peers import dtl_of, first_release
from benchmark.tools import DTL, Run, build, expect, own_libc, sized, total, whole_run

_unseen = itertools.count(1)


def _on_trivial(tracer: str, script: str) -> Run:
    flag = "-n" if tracer == DTL else "-e"
    return whole_run([tracer, flag, script, "-c", f"{build('calls')} trivial"])


def _figures(ours: Run, theirs: Run, other: str = "bpftrace") -> dict[str, float]:
    return {
        "dtl": ours.seconds,
        other: theirs.seconds,
        "dtl, memory": ours.mebibytes,
        f"{other}, memory": theirs.mebibytes,
    }


def one_liner(*, fresh: bool) -> dict[str, float]:
    predicate = f"/arg0 != {1000 + next(_unseen)}/" if fresh else ""
    ours = _on_trivial(
        DTL, f"pid$target:libc:malloc:entry {predicate} {{ @[ustack()] = count(); }}"
    )
    probe = f"uprobe:{own_libc()}:malloc"
    only_child = predicate.replace("/", "/pid == cpid && ", 1) or "/pid == cpid/"
    theirs = _on_trivial("bpftrace", f"{probe} {only_child} {{ @[ustack] = count(); }}")
    expect("the calls of malloc", (total(ours.output), total(theirs.output)), (1, 1))
    return _figures(ours, theirs)


def many_functions() -> dict[str, float]:
    ours = _on_trivial(DTL, "pid$target:a.out:many_*:entry { @ = count(); }")
    theirs = _on_trivial("bpftrace", f"uprobe:{build('calls')}:many_* {{ @ = count(); }}")
    for run in (ours, theirs):
        expect("probes and calls", ("200 probes" in run.output, total(run.output)), (True, 2))
    return _figures(ours, theirs)


def all_of_libc() -> dict[str, float]:
    every = _on_trivial(DTL, "pid$target:libc::entry { @[probefunc] = count(); }")
    one = _on_trivial(DTL, "pid$target:libc:malloc:entry { @[probefunc] = count(); }")
    for run in (every, one):
        expect("the calls of malloc", re.findall(r"(?m)^  malloc +(\d+)", run.output), ["1"])
    return _figures(every, one, "one function")


def distinct_stacks() -> dict[str, float]:
    def run(count: int, *dtl: str) -> Run:
        script = "pid$target:a.out:pushes:entry { @[ustack()] = count(); }"
        room = ("-x", "maxstacks=512k", "-x", "aggsize=64m")
        done = whole_run([*dtl, "-n", script, *room, "-c", build("calls")], f"distinct {count}\n")
        expect("the stacks printed", done.output.count("`pushes\n"), count)
        return done

    earlier = dtl_of(first_release())
    run(1, *earlier)  # which fills its cache
    tenth, ours = run(sized(30_000), DTL), run(sized(300_000), DTL)
    first = _figures(ours, run(sized(300_000), *earlier), "the first release")
    return first | _figures(ours, tenth, "30,000")
