"""Looking at every thread of a process. Each function measures one round."""

from __future__ import annotations

import re
import time
from pathlib import Path

from benchmark.hits import OUTPUT, started
from benchmark.tools import DTL, build, expect, sized, total, tracing, whole_run

_GDB = ["gdb", "-q", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
_RATE = 97
_WALL_SECONDS = 5.0


def dump() -> dict[str, float]:
    count = sized(1000)
    with started(build("threads", f"-DCOUNT={count}")) as target:
        target.ask("")
        ours = whole_run([DTL, "stacks", "-p", str(target.pid)])
        theirs = whole_run([*_GDB, "-p", str(target.pid), "-ex", "thread apply all bt"])
    listed = re.findall(r"(?m)^threads? ([\d, ]+) \(", ours.output)
    expect("the threads in dtl's dump", len(",".join(listed).split(",")), count + 1)
    expect("unfinished stacks", ours.output.count("[stack ends"), 0)
    expect("the threads in gdb's", len(re.findall(r" in doze \(", theirs.output)), count)
    return {"dtl": ours.seconds, "gdb": theirs.seconds}


def _cpu_seconds(pid: int) -> float:
    """With the time in its BPF programs, which run in its own threads or while one waits."""
    stats = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in stats) / 1e9


def wall() -> dict[str, float]:
    """dtl's CPU time while it samples, and the time that has passed."""
    count = sized(200)
    tracer = [DTL, "-n", f"wall-{_RATE} {{ @[jstack()] = count(); }}"]
    with started(build("threads", f"-DCOUNT={count}")) as target:
        target.ask("")
        with tracing(tracer, target.pid, OUTPUT) as pid:
            used, began = _cpu_seconds(pid), time.monotonic()
            time.sleep(_WALL_SECONDS)
            used, passed = _cpu_seconds(pid) - used, time.monotonic() - began
    output = OUTPUT.read_text()
    expect("a sample of each thread in each round", total(output) >= count * _RATE * passed, True)
    expect("unfinished stacks and drops", output.count("[stack ends") + output.count(" drop"), 0)
    return {"dtl": used, "one core": passed}
