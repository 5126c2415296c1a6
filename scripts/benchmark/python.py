"""What jstack() costs on the system's Python. Each function measures one round."""

from __future__ import annotations

import os
import re
import resource
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmark.hits import OUTPUT, Target, started
from benchmark.tools import DTL, SCRATCH, build, expect, sized, total, tracing
from dtl.kernel.syscalls import Command, bpf

_FRAMES = 20
_RATE = 997
_PROFILE = [DTL, "-n", f"profile-{_RATE} /pid == $target/ {{ @[jstack()] = count(); }}"]
_PROFILE_SECONDS = 10
_TURNS = 15
_CALLS_A_TURN = 4000
_PIECES_A_TURN = 200  # some tens of milliseconds


def _python() -> AbstractContextManager[Target]:
    script = str(Path(__file__).with_name("calls.py"))
    return started("/usr/bin/python3", "-I", script, build("calls", "-shared", "-fPIC"))


def _at_pushes(module: str, stack: str) -> list[str]:
    return [DTL, "-n", f"pid$target:{module}:pushes:entry {{ @[{stack}()] = count(); }}"]


def _deep_stacks(output: str) -> int:
    """The hits whose stacks are whole and have all the target's Python frames."""
    stacks = output.split("\n\n")
    return sum(total(s) for s in stacks if s.count("[python]") >= _FRAMES and "`_start" in s)


def hit() -> dict[str, float]:
    """Nanoseconds added to a call. The targets take short turns, so both meet the same noise."""
    calls, native_output = sized(_CALLS_A_TURN), SCRATCH / "native"
    with _python() as python, started(build("calls")) as native:

        def each_call() -> list[float]:
            turns = [[int(t.ask(f"deep {calls}")) for t in (python, native)] for _ in range(_TURNS)]
            return [median(times) / calls for times in zip(*turns, strict=True)]

        untraced = each_call()
        with (
            tracing(_at_pushes("calls", "jstack"), python.pid, OUTPUT),
            tracing(_at_pushes("a.out", "ustack"), native.pid, native_output),
        ):
            ours, theirs = (now - before for now, before in zip(each_call(), untraced, strict=True))
    expect("the whole Python stacks", _deep_stacks(OUTPUT.read_text()), calls * _TURNS)
    expect("the native stacks", total(native_output.read_text()), calls * _TURNS)
    expect("the native frames", native_output.read_text().count("`"), _FRAMES)
    return {"dtl": ours, "20 native frames": theirs}


def _turn(target: Target) -> float:
    return float(target.ask(f"compute {max(2, sized(_PIECES_A_TURN))}"))


def slowdown() -> dict[str, float]:
    """How far interruptions stretch the target's work: under dtl, and both before and after it."""
    with _python() as target:
        untraced = [_turn(target) for _ in range(_TURNS)]
        with tracing(_PROFILE, target.pid, OUTPUT):
            traced = [_turn(target) for _ in range(2 * _TURNS)]
        untraced += [_turn(target) for _ in range(_TURNS)]
    _expect_profile(_deep_stacks(OUTPUT.read_text()), total(OUTPUT.read_text()))
    return {"dtl": median(traced), "no tracer": median(untraced)}


def _expect_profile(deep: int, samples: int) -> None:
    """Between turns the target is less deep, and under --size that is much of its time."""
    expect(f"most of {samples} samples are among the {deep} deep ones", deep > samples / 2, True)


def _children_seconds() -> float:
    """The CPU time of the children that have been waited for, and of theirs."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def _timing_programs() -> Iterator[None]:
    descriptor = bpf(Command.ENABLE_STATS, struct.pack("I", 0))
    try:
        yield
    finally:
        os.close(descriptor)


def _program_seconds(pid: int) -> float:
    """How long a process's BPF programs have run, in whichever thread they interrupted."""
    nanoseconds = 0
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):  # it was closed meanwhile
            nanoseconds += sum(map(int, re.findall(r"run_time_ns:\s*(\d+)", path.read_text())))
    return nanoseconds / 1e9


def _process_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # user and system


def _keep_busy(target: Target, tracer: int) -> float:
    """Gives the CPU time that the tracer's process took meanwhile."""
    before, deadline = _process_seconds(tracer), time.monotonic() + _PROFILE_SECONDS
    while time.monotonic() < deadline:
        _turn(target)
    return _process_seconds(tracer) - before


def profile() -> dict[str, float]:
    """CPU seconds, from start to exit and while sampling, with the time in dtl's BPF programs."""
    with _python() as target:
        _turn(target)
        before = _children_seconds()
        with _timing_programs(), tracing(_PROFILE, target.pid, OUTPUT) as tracer:
            our_sampling = _keep_busy(target, tracer)
            programs = _program_seconds(tracer)
        ours = _children_seconds() - before + programs
        expect("the kernel timed dtl's programs", programs > 0, True)
        _expect_profile(_deep_stacks(OUTPUT.read_text()), total(OUTPUT.read_text()))

        before, folded = _children_seconds(), SCRATCH / "folded"
        # It says that it has started on standard output, where the other tracers have results.
        spy = ["sh", "-c", 'exec py-spy record "$@" >&2', "py-spy"]
        spy += ["--rate", str(_RATE), "--format", "raw", "--output", str(folded)]
        with tracing(spy, target.pid, OUTPUT, signal.SIGINT) as tracer:
            their_sampling = _keep_busy(target, tracer)
        theirs = _children_seconds() - before
    counts = [(s.count(";") + 1, int(s.split()[-1])) for s in folded.read_text().splitlines()]
    _expect_profile(sum(n for depth, n in counts if depth >= _FRAMES), sum(n for _, n in counts))
    return {
        "dtl": ours,
        "py-spy": theirs,
        "dtl, while sampling": our_sampling + programs,
        "py-spy, while sampling": their_sampling,
    }


def attach() -> dict[str, float]:
    """From dtl's start to its exit, with one hit between."""

    def run(target: Target, module: str, figures: str) -> dict[str, float]:
        target.ask("deep 1")
        began, before = time.perf_counter(), _children_seconds()
        with tracing(_at_pushes(module, "jstack"), target.pid, OUTPUT, settle=False):
            target.ask("deep 1")
        expect("the hits", total(OUTPUT.read_text()), 1)
        seconds = time.perf_counter() - began
        return {figures: seconds, f"{figures}, CPU time": _children_seconds() - before}

    with _python() as python, started(build("calls")) as native:
        ours = run(python, "calls", "dtl")
        expect("the whole Python stacks", _deep_stacks(OUTPUT.read_text()), 1)
        return ours | run(native, "a.out", "a C program")
