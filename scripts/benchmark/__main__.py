"""Runs each comparison for several rounds, the tracers in turn, and prints a Markdown table."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmark import forks, hits, offline, runs, soak
from benchmark.tools import Workloads, WrongResult, sized

Round = dict[str, float]


class Ratio(NamedTuple):
    ours: str
    theirs: str
    unit: str


class Comparison(NamedTuple):
    name: str
    work: str
    measure: Callable[[], Round]
    ratios: tuple[Ratio, ...]
    slow: bool = False  # a round takes many seconds, so there are at most three
    warm: bool = True  # a round that is not counted fills the caches first


def _hit(other: str = "bpftrace") -> Ratio:
    return Ratio("dtl", other, "ns")


def _time(other: str = "bpftrace") -> Ratio:
    return Ratio("dtl", other, "s")


def _memory(other: str = "bpftrace") -> Ratio:
    return Ratio("dtl, memory", f"{other}, memory", "MiB")


_TABLES = (_time("pyelftools"), Ratio("dtl, cached", "pyelftools", "s"))
_WAITS = tuple(
    Ratio(f"dtl, {when}", "no tracer", "ms") for when in ("attaching", "exit", "SIGKILL")
)
COMPARISONS = (
    Comparison(
        "emulated",
        "`count()` at an emulated entry",
        partial(hits.count_at, "pushes"),
        (_hit(), _hit("an empty program")),
    ),
    Comparison(
        "stepped", "`count()` at an `endbr64` entry", partial(hits.count_at, "tests"), (_hit(),)
    ),
    Comparison("stack", "`@[ustack()] = count()`, 20 frames", hits.deep_stack, (_hit(),)),
    Comparison("sqlite", "stacks of `malloc` in sqlite3", hits.sqlite, (_hit(),)),
    Comparison("latency", "entry and return into `quantize()`", hits.latency, (_hit(),)),
    Comparison("printf", "`printf`, a million hits, to a file", hits.printing, (_hit(),)),
    Comparison(
        "warm",
        "start to exit, caches warm",
        partial(runs.one_liner, fresh=False),
        (_time(), _memory()),
    ),
    Comparison(
        "fresh", "start to exit, a new script", partial(runs.one_liner, fresh=True), (_time(),)
    ),
    Comparison("many", "start to exit, 200 functions", runs.many_functions, (_time(),), slow=True),
    Comparison(
        "libc", "start to exit, every entry in libc", runs.all_of_libc, (_time("one function"),)
    ),
    Comparison(
        "libc-table", "unwind table of libc", partial(offline.unwind_tables, "libc.so.6"), _TABLES
    ),
    Comparison(
        "node-table",
        "unwind table of node",
        partial(offline.unwind_tables, "node"),
        _TABLES,
        slow=True,
        warm=False,
    ),
    Comparison(
        "naming",
        "naming 100,000 addresses in libLLVM",
        offline.naming,
        (_time("dladdr"),),
        slow=True,
        warm=False,
    ),
    Comparison(
        "stacks",
        "printing 100,000 distinct stacks",
        runs.distinct_stacks,
        (_time("10,000"), _memory("10,000")),
        slow=True,
    ),
    Comparison("forks", "the slowest `fork`, 10,000 probes", partial(forks.waits, 10_000), _WAITS),
    Comparison(
        "forks-events",
        "the slowest `fork`, 200 perf events",
        lambda: forks.waits(sized(200), "-x", "nomulti"),
        _WAITS,
        slow=True,
        warm=False,
    ),
)


def _figure(values: Sequence[float]) -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    return f"{shown(median(values))} ({shown(min(values))} to {shown(max(values))})"


def _row(comparison: Comparison, ratio: Ratio, rounds: Sequence[Round]) -> str:
    ours, theirs = ([each[key] for each in rounds] for key in (ratio.ours, ratio.theirs))
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    cells = (
        comparison.work + ratio.ours.removeprefix("dtl"),
        f"{median(ours):.4g} {ratio.unit}",
        f"{median(theirs):.4g} {ratio.unit}, {ratio.theirs.removesuffix(', memory')}",
        _figure(ratios),
        str(len(rounds)),
    )
    return f"| {' | '.join(cells)} |"


def _machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system, peer = os.uname(), subprocess.check_output(["bpftrace", "--version"], text=True).strip()
    name = processor[1] if processor else system.machine
    python = sys.version.split()[0]
    return f"{os.cpu_count()} cores of {name}, Linux {system.release}, Python {python}, {peer}"


def main() -> int:
    names = [comparison.name for comparison in COMPARISONS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"run only these: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--size", type=float, default=1.0, help="a factor for the workloads")
    parser.add_argument("--soak", type=float, metavar="SECONDS", help=soak.__doc__)
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.size <= 1:
        parser.error("--rounds is at least 1, and --size is above 0 and at most 1")
    Workloads.size = arguments.size
    if arguments.soak:
        print(soak.run(arguments.soak))
        return 0
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no comparison called {unknown.pop()}")
    print(_machine() + (f"; workloads at {arguments.size:g} of their size" * (arguments.size < 1)))
    print("\n| work | dtl | against | ratio (range) | rounds |\n|---|---|---|---|---|", flush=True)
    began = time.monotonic()
    for comparison in COMPARISONS:
        if comparison.name not in (arguments.names or names):
            continue
        count = min(arguments.rounds, 3) if comparison.slow else arguments.rounds
        # If the machine goes down, the last of these lines says what was running.
        print(f"[{time.monotonic() - began:4.0f} s] {comparison.name}", file=sys.stderr, flush=True)
        if comparison.warm:
            comparison.measure()
        rounds = [comparison.measure() for _ in range(count)]
        for ratio in comparison.ratios:
            print(_row(comparison, ratio, rounds), flush=True)
    print(f"[{time.monotonic() - began:4.0f} s] finished", file=sys.stderr)
    return 0


try:
    sys.exit(main())
except WrongResult as error:
    sys.exit(f"wrong result: {error}")
