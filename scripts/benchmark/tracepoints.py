"""What the kernel's providers cost, when used and when not. Each function measures one round."""

from __future__ import annotations

import os
from pathlib import Path
from statistics import median

from benchmark.hits import OUTPUT, started
from benchmark.pages import ROOT
from benchmark.peers import dtl_of, first_release
from benchmark.tools import DTL, build, expect, sized, total, tracing, whole_run
from dtl.providers.syscall import system_calls

_CALLS = 3_000_000
_STARTS = 5
# bpftrace needs tracefs, which is mounted for it alone.
_WITH_TRACEFS = 'mount -t tracefs tracefs /sys/kernel/tracing && exec "$@"'


def counted() -> dict[str, float]:
    """Nanoseconds added to a system call by counting it at the tracepoint sys_enter."""
    calls, number = sized(_CALLS), system_calls(os.uname().machine)["getppid"].number

    def cost(*tracer: str) -> float:
        with started(build("syscalls")) as target:
            untraced = int(target.ask(f"getppid {calls}"))
            command = [word.replace("PID", str(target.pid)) for word in tracer]
            with tracing(command, target.pid, OUTPUT):
                traced = int(target.ask(f"getppid {calls}"))
        expect(f"the count of {tracer}", total(OUTPUT.read_text()), calls)
        return (traced - untraced) / calls

    action = f"== {number}/ {{ @ = count(); }}"
    ours = f"rawtp:::sys_enter /pid == PID && locals->id {action}"
    theirs = f"tracepoint:raw_syscalls:sys_enter /pid == PID && args->id {action}"
    private = ("unshare", "--mount", "sh", "-c", _WITH_TRACEFS, "sh")
    return {"dtl": cost(DTL, "-n", ours), "bpftrace": cost(*private, "bpftrace", "-e", theirs)}


def unused() -> dict[str, float]:
    """Start to exit of a script with no kernel provider, beside a dtl that has none."""
    script = "pid$target:libc:malloc:entry { @[ustack()] = count(); }"

    def run(tree: Path) -> float:
        done = whole_run([*dtl_of(tree), "-n", script, "-c", f"{build('calls')} trivial"])
        expect("the calls of malloc", total(done.output), 1)
        return done.seconds

    pairs = [(run(ROOT), run(first_release())) for _ in range(_STARTS)]
    ours, earlier = map(median, zip(*pairs, strict=True))
    return {"dtl": ours, "the first release": earlier}
