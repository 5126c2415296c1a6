"""What a hit costs, timed by the target itself. Each function measures one round."""

from __future__ import annotations

import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import IO, cast

from benchmark.peers import each_peer
from benchmark.tools import (
    DTL,
    SCRATCH,
    build,
    expect,
    expect_own,
    mappings,
    own_libc,
    sized,
    total,
    tracing,
)
from dtl.abi.linkage import Site, Uprobes
from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.kernel import links

CALLS = 300_000
OUTPUT = SCRATCH / "traced"
WORKLOAD = """
create table t(id integer primary key, name text, weight real);
insert into t select value, printf('%08x', value * 2654435761 % 4294967296), value % 97
    from generate_series(1, {rows});
create index by_name on t(name);
create table groups as select substr(name, 1, 3), group_concat(upper(name)) from t group by 1;
create table pairs as select a.id, b.name from t a
    join t b on b.name = lower(upper(a.name)) where a.weight < 50;
"""


class Target:
    """A process that answers lines of input."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.pid = process.pid
        self._input, self._output = cast(IO[str], process.stdin), cast(IO[str], process.stdout)

    def ask(self, text: str) -> str:
        print(text, file=self._input, flush=True)
        return self._output.readline()


@contextmanager
def started(*command: str) -> Iterator[Target]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield Target(process)


def each_call(program: str, kind: str, tracer: Sequence[str] | None, calls: int = 0) -> float:
    """Nanoseconds added to a call, under a tracer or else under an empty BPF program."""
    calls = calls or sized(CALLS)
    with started(program) as target:
        untraced = int(target.ask(f"{kind} {calls}"))
        probes: AbstractContextManager[object] = (
            tracing(tracer, target.pid, OUTPUT) if tracer else _empty(program, kind, target.pid)
        )
        with probes:
            traced = int(target.ask(f"{kind} {calls}"))
            time.sleep(0.2)  # bpftrace does not read what is left in its buffers when it ends
    return (traced - untraced) / calls


def counted(program: str, kind: str, tracer: Sequence[str]) -> float:
    cost = each_call(program, kind, tracer)
    expect(f"the count of {tracer}", total(OUTPUT.read_text()), sized(CALLS))
    return cost


@contextmanager
def _empty(program: str, function: str, pid: int) -> Iterator[None]:
    modules = Modules(Options(), print)
    module = modules.of_path(program)
    assert module
    site = Site(module.offset_of(module.functions.named(function)[0].address) or 0, 0)
    idle = links.idle_program(links.has_uprobe_multi())
    attached = links.attach(idle, Uprobes(program, program, pid, (site,)), print)
    yield
    links.detach(attached)
    idle.close()
    modules.close()


def count_at(function: str) -> dict[str, float]:
    program = build("calls")
    ours = [DTL, "-n", f"pid$target:a.out:{function}:entry {{ @ = count(); }}"]
    theirs = ["bpftrace", "-e", f"uprobe:{program}:{function} {{ @ = count(); }}"]
    return {
        "dtl": counted(program, function, ours),
        **each_peer(lambda: counted(program, function, theirs)),
        "an empty program": each_call(program, function, None),
    }


def deep_stack() -> dict[str, float]:
    ours = [DTL, "-n", "pid$target:a.out:pushes:entry { @[ustack()] = count(); }"]
    cost = counted(build("calls"), "deep", ours)
    expect("dtl's frames", OUTPUT.read_text().count("`"), 20)
    program = build("calls", "-fno-omit-frame-pointer")
    theirs = ["bpftrace", "-e", f"uprobe:{program}:pushes {{ @[ustack] = count(); }}"]
    return {"dtl": cost, **each_peer(lambda: counted(program, "deep", theirs))}


def latency() -> dict[str, float]:
    program = build("calls")
    ours = """
        pid$target:a.out:pushes:entry { self->t = timestamp; }
        pid$target:a.out:pushes:return /self->t/ { @ = quantize(timestamp - self->t); self->t = 0; }
    """
    theirs = f"""
        uprobe:{program}:pushes {{ @t[tid] = nsecs; }}
        uretprobe:{program}:pushes /@t[tid]/ {{ @ = hist(nsecs - @t[tid]); delete(@t[tid]); }}
    """
    return {
        "dtl": counted(program, "pushes", [DTL, "-n", ours]),
        **each_peer(lambda: counted(program, "pushes", ["bpftrace", "-e", theirs])),
    }


def printing() -> dict[str, float]:
    program, calls = build("calls"), sized(1_000_000)
    action = '{ printf("=%d %d %d\\n", tid, arg0, arg1); }'
    ours = [DTL, "-n", f'BEGIN {{ setopt("quiet"); }} pid$target:a.out:pushes:entry {action}']
    results = {"dtl": each_call(program, "pushes", ours, calls)}
    expect("dtl's lines", len(re.findall(r"=\d+ -?\d+ 3\n", OUTPUT.read_text())), calls)
    theirs = ["bpftrace", "-e", f"uprobe:{program}:pushes {action}"]
    results["bpftrace"] = each_call(program, "pushes", theirs, calls)
    lost = sum(map(int, re.findall(r"Lost (\d+) events", OUTPUT.read_text())))
    expect(
        "bpftrace's lines and reported losses",
        OUTPUT.read_text().count("=") + lost > calls / 2,
        True,
    )
    return results


def in_sqlite(rows: int, *tracer: str) -> float:
    """Nanoseconds of CPU time that the workload takes. PID in a tracer's words is sqlite3's."""
    with started("env", f"LD_LIBRARY_PATH={own_libc().parent}", "sqlite3") as target:
        target.ask("select 1;")
        expect_own(own_libc(), mappings(target.pid))
        command = [word.replace("PID", str(target.pid)) for word in tracer]
        clock = ~target.pid << 3 | 2  # as clock_getcpuclockid(3) makes it
        with tracing(command, target.pid, OUTPUT) if tracer else nullcontext():
            before = time.clock_gettime_ns(clock)
            target.ask(f"{WORKLOAD.format(rows=rows)}select 1;")
            return time.clock_gettime_ns(clock) - before


def sqlite() -> dict[str, float]:
    """Nanoseconds added to each malloc."""
    run = partial(in_sqlite, sized(40_000))
    untraced = run()
    ours = run(DTL, "-n", "pid$target:libc:malloc:entry { @[ustack()] = count(); }")
    calls = total(OUTPUT.read_text())
    expect("dtl's unfinished stacks", OUTPUT.read_text().count("[stack ends"), 0)

    def theirs() -> float:
        probe = f"uprobe:{own_libc()}:malloc /pid == PID/"
        taken = run("bpftrace", "-e", probe + " { @[ustack] = count(); }")
        expect("bpftrace's count of malloc", total(OUTPUT.read_text()), calls)
        return (taken - untraced) / calls

    return {"dtl": (ours - untraced) / calls, **each_peer(theirs)}
