"""Runs each comparison for several rounds, the tracers in turn, and prints a Markdown table."""

from __future__ import annotations

import argparse
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmark import (
    all_day,
    exchanges,
    faults,
    first_answer,
    forks,
    hits,
    inlined,
    lines,
    machine,
    offline,
    pages,
    peers,
    python,
    returns,
    runs,
    short,
    soak,
    threads,
    tracepoints,
    values,
    volume,
    watchpoints,
)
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
    slow: bool = False  # a round takes many seconds, so there are at most five
    warm: bool = True  # a round that is not counted fills the caches first


def _hit(other: str = "bpftrace") -> Ratio:
    return Ratio("dtl", other, "ns")


def _time(other: str = "bpftrace") -> Ratio:
    return Ratio("dtl", other, "s")


def _memory(other: str = "bpftrace") -> Ratio:
    return Ratio("dtl, memory", f"{other}, memory", "MiB")


_RELEASE = "the first release"
_FORCED = "dtl, `-x uretprobes`"
_PEERS = tuple(map(_hit, peers.NAMES))
_SHARES = tuple(Ratio(ours, "all of them", "functions") for ours in ("dtl", _FORCED))
_TABLES = (_time("pyelftools"), Ratio("dtl, cached", "pyelftools", "s"))
_WAITS = tuple(
    Ratio(f"dtl, {when}", "no tracer", "ms") for when in ("attaching", "exit", "SIGKILL")
)
COMPARISONS = (
    Comparison(
        "emulated",
        "`count()` at an emulated entry",
        partial(hits.count_at, "pushes"),
        (*_PEERS, _hit("an empty program")),
    ),
    Comparison(
        "stepped", "`count()` at an `endbr64` entry", partial(hits.count_at, "tests"), _PEERS
    ),
    Comparison("stack", "`@[ustack()] = count()`, 20 frames", hits.deep_stack, _PEERS),
    Comparison("sqlite", "stacks of `malloc` in sqlite3", hits.sqlite, _PEERS),
    Comparison("latency", "entry and return into `quantize()`", hits.latency, _PEERS),
    Comparison(
        "timed-stack", "entry and return, timed, by `ustack()`", returns.timed_by_stack, _PEERS
    ),
    Comparison("unwanted", "entry and return, one call in 1,000 timed", returns.unwanted, _PEERS),
    Comparison(
        "leaks",
        "`leaks.d` on sqlite3, time added",
        returns.leaks,
        tuple(Ratio(ours, peer, "s") for ours in ("dtl", _FORCED) for peer in peers.NAMES[1:]),
    ),
    Comparison(
        "libc-returns",
        "returns in libc with no step",
        partial(returns.unstepped, "libc"),
        _SHARES,
        warm=False,
    ),
    Comparison(
        "sqlite-returns",
        "returns in libsqlite3 with no step",
        partial(returns.unstepped, "libsqlite3"),
        _SHARES,
        warm=False,
    ),
    Comparison(
        "long-nop",
        "`count()` at a USDT probe with a ten-byte nop",
        returns.long_nop,
        (_hit("a plain nop"),),
    ),
    Comparison("printf", "`printf`, a million hits, to a file", hits.printing, (_hit(),)),
    Comparison("string", "a `std::string` as a key", values.string_key, (_hit(),)),
    Comparison("print", "`print()` of a string and a vector", values.printed, (_hit(),)),
    Comparison("watch", "`count()` at a watchpoint", watchpoints.writes, (_hit(),)),
    Comparison("faults", "`count()` at a minor page fault", faults.counted, (_hit(),)),
    Comparison(
        "short",
        "the life of a short process",
        short.lifetimes,
        tuple(Ratio(f"dtl, by {way}", "no tracer", "ms") for way in ("file", "cgroup")),
        slow=True,
    ),
    Comparison("tracepoint", "`count()` at a tracepoint", tracepoints.counted, (_hit(),)),
    Comparison(
        "unused-providers",
        "start to exit, no kernel provider named",
        tracepoints.unused,
        (_time(_RELEASE),),
    ),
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
    *(
        Comparison(
            f"profile-{program}",
            f"a half-second profile of {program}",
            partial(first_answer.profile, program),
            (
                Ratio("dtl, cold", "perf", "s"),
                Ratio("dtl, warm", "perf", "s"),
                Ratio("dtl, cold, memory", "perf, cold, memory", "MiB"),
            ),
            warm=False,
        )
        for program in ("node", "chromium", "clang", "rustc")
    ),
    Comparison(
        "dlopen",
        "`dlopen` of libLLVM under `-Z`, cold",
        first_answer.dlopen,
        (_time("no hold"), Ratio("dtl, with a stack", "no hold", "s")),
        warm=False,
    ),
    Comparison("make", "`make -j2` under `-x follow`", first_answer.make, (_time("no tracer"),)),
    Comparison(
        "naming",
        "naming 100,000 addresses in libLLVM",
        offline.naming,
        (_time("dladdr"),),
        slow=True,
        warm=False,
    ),
    Comparison(
        "libjvm",
        "inlined frames and lines for 2,300 addresses in libjvm, cold",
        inlined.libjvm,
        (_time("llvm-symbolizer"),),
        warm=False,
    ),
    Comparison(
        "stacks",
        "printing 300,000 distinct stacks",
        runs.distinct_stacks,
        (_time("30,000"), _memory("30,000"), _time(_RELEASE), _memory(_RELEASE)),
        warm=False,
    ),
    Comparison(
        "json",
        "a million records as JSON",
        volume.json_flood,
        (_time("text"), Ratio("dtl, user time", "text, user time", "s")),
    ),
    Comparison(
        "clauses",
        "start to exit, 1,900 new clauses",
        volume.many_clauses,
        (_time("200"), _time(_RELEASE)),
        warm=False,
    ),
    Comparison(
        "page",
        "the slowest step on a page of 100,000 stacks",
        volume.page,
        (Ratio("dtl", "1,000", "ms"),),
        warm=False,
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
    Comparison(
        "python-hit",
        "`@[jstack()] = count()`, 20 Python frames",
        python.hit,
        (_hit("20 native frames"),),
    ),
    Comparison(
        "python-profile",
        "profiling Python at 997 Hz for 10 s, CPU time",
        python.profile,
        (_time("py-spy"), Ratio("dtl, while sampling", "py-spy, while sampling", "s")),
        slow=True,
    ),
    Comparison(
        "python-slowdown",
        "Python's own work, profiled at 997 Hz",
        python.slowdown,
        (Ratio("dtl", "no tracer", "times"),),
    ),
    Comparison(
        "python-attach",
        "attaching to Python, caches warm",
        python.attach,
        (_time("a C program"), Ratio("dtl, CPU time", "a C program, CPU time", "s")),
    ),
    Comparison(
        "line", "a line probe with a condition on a local", lines.conditional, (_hit("gdb"),)
    ),
    Comparison(
        "line-jvm",
        "until a line probe in libjvm is live, caches cold",
        lines.in_libjvm,
        (_time("gdb"),),
        slow=True,
    ),
    Comparison("dump", "`dtl stacks`, 1,000 threads", threads.dump, (_time("gdb"),)),
    Comparison(
        "wall", "`wall-97`, 200 threads, CPU time", threads.wall, (_time("one core"),), slow=True
    ),
    Comparison(
        "datagrams",
        "a datagram on loopback, counted at `udp:::send` and `receive`",
        exchanges.datagrams,
        (_hit("no tracer"),),
    ),
    Comparison(
        "plockstat", "`count()` at `mutex-acquire`", exchanges.locks, (_hit("entry and return"),)
    ),
)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _key(comparison: Comparison, ratio: Ratio) -> pages.Key:
    aspect = ratio.ours.removeprefix("dtl")
    return comparison.work + aspect, ratio.theirs.removesuffix(aspect)


def _cells(comparison: Comparison, ratio: Ratio, rounds: Sequence[Round]) -> tuple[str, ...]:
    ours, theirs = ([each[key] for each in rounds] for key in (ratio.ours, ratio.theirs))
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    return (
        *_key(comparison, ratio),
        _figure(median(ratios)),
        f"{_figure(min(ratios))} to {_figure(max(ratios))}",
        f"{_figure(median(ours))} {ratio.unit}",
        f"{_figure(median(theirs))} {ratio.unit}",
        str(len(rounds)),
    )


def _arguments() -> argparse.Namespace:
    names = [comparison.name for comparison in COMPARISONS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"run only these: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--size", type=float, default=1.0, help="a factor for the workloads")
    parser.add_argument("--cold", action="store_true", help="omit the round that fills the caches")
    parser.add_argument(
        "--update", action="store_true", help="write the figures into the manual and the README"
    )
    parser.add_argument("--soak", type=float, metavar="SECONDS", help=soak.__doc__)
    parser.add_argument("--all-day", type=float, metavar="SECONDS", help=all_day.__doc__)
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.size <= 1:
        parser.error("--rounds is at least 1, and --size is above 0 and at most 1")
    if arguments.update and (arguments.cold or arguments.size < 1):
        parser.error("the manual's figures are for whole workloads and warm caches")
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no comparison called {unknown.pop()}")
    arguments.names = arguments.names or names
    return arguments


def _rounds(comparison: Comparison, count: int, cold: bool) -> list[Round]:
    """Empty if a round failed. The other comparisons are still worth their time."""
    with machine.watching(comparison.name):
        try:
            if comparison.warm and not cold:
                comparison.measure()
            return [
                comparison.measure() for _ in range(min(count, 5) if comparison.slow else count)
            ]
        except (WrongResult, subprocess.CalledProcessError) as error:
            machine.log(f"{comparison.name} failed: {error}")
            return []


def main() -> int:
    arguments = _arguments()
    Workloads.size = arguments.size
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that tracers and scratch files go too
        signal.signal(ending, signal.default_int_handler)
    if arguments.all_day:
        return all_day.run(arguments.all_day)
    if arguments.soak:
        print(soak.run(arguments.soak))
        return 0
    where = machine.description()
    print(where + f"; workloads at {arguments.size:g} of their size" * (arguments.size < 1))
    print(f"\n{pages.HEADING}", end="", flush=True)
    order = [_key(each, ratio) for each in COMPARISONS for ratio in each.ratios]
    failed = []
    for comparison in (each for each in COMPARISONS if each.name in arguments.names):
        if not (rounds := _rounds(comparison, arguments.rounds, arguments.cold)):
            failed.append(comparison.name)
            continue
        rows = {_key(comparison, r): _cells(comparison, r, rounds) for r in comparison.ratios}
        print(*map(pages.line, rows.values()), sep="", end="", flush=True)
        if arguments.update:
            pages.update(pages.ROOT, where, order, rows)
    machine.log(f"finished, but for {', '.join(failed)}" if failed else "finished")
    return 1 if failed else 0


try:
    sys.exit(main())
except WrongResult as error:
    sys.exit(f"wrong result: {error}")
