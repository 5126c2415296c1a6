"""How long another process's fork waits while dtl attaches and detaches many probes.

The kernel adds and removes a uprobe under a lock that every fork on the machine needs.
"""

from __future__ import annotations

import signal
import time

from benchmark.hits import OUTPUT, Target, started
from benchmark.tools import DTL, build, expect, total, tracing

_SCRIPT = "pid$target:a.out:tiny_*:entry { @ = count(); }"
_LONGEST_BASELINE = 5.0  # seconds


def _slowest_fork(forker: Target) -> float:
    """Milliseconds, since the last call."""
    return int(forker.ask("")) / 1e6


def waits(probes: int, *flags: str) -> dict[str, float]:
    """One round: a run that ends by itself, a run that is killed, and as long with no tracer."""
    tracer = [DTL, *flags, "-n", _SCRIPT]
    program, attaching, results = build("functions", f"-DCOUNT={probes}"), 0.0, {}
    with started(program) as target, started(build("forks")) as forker:
        expect("the breakpoints at the start", int(target.ask("")), 0)
        for name, ending in (("exit", signal.SIGTERM), ("SIGKILL", signal.SIGKILL)):
            _slowest_fork(forker)
            began = time.monotonic()
            with tracing(tracer, target.pid, OUTPUT, ending):
                attaching = max(attaching, _slowest_fork(forker))
                expect("the breakpoints in the target", int(target.ask("")), probes)
                _slowest_fork(forker)
            results[f"dtl, {name}"] = _slowest_fork(forker)
            expect("the breakpoints that were left behind", int(target.ask("")), 0)
            if ending == signal.SIGTERM:
                expect("the calls", total(OUTPUT.read_text()), probes)
        _slowest_fork(forker)
        time.sleep(min(time.monotonic() - began, _LONGEST_BASELINE))
        return {**results, "dtl, attaching": attaching, "no tracer": _slowest_fork(forker)}
