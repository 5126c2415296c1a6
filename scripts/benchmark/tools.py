"""Builds the targets, and runs the tracers."""

from __future__ import annotations

import fcntl
import functools
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

DTL = str(Path(sys.executable).with_name("dtl"))
_SCRATCH = tempfile.TemporaryDirectory(prefix="dtl-bench-")
SCRATCH = Path(_SCRATCH.name)
_ATTACHED = "__BPFTRACE_NOTIFY_PROBES_ATTACHED"
_LIVE = f"matched|{_ATTACHED}|Sampling process"  # from dtl, bpftrace and py-spy
ENVIRONMENT = {
    **os.environ,
    "DTL_CACHE_DIR": str(SCRATCH / "cache"),
    "PATH": f"{Path(DTL).parent}:{os.environ['PATH']}",
    _ATTACHED: "1",
}
_POLL_SECONDS = 0.01
_SIGNALS_TO_BPFTRACE = 600  # a second apart; it removes 200 probes in half a minute


class Workloads:
    size = 1.0  # --size


def sized(count: int) -> int:
    """A workload's count of calls, rows or addresses, under --size."""
    return max(1, round(count * Workloads.size))


class WrongResult(Exception):
    """A tracer's output is not what the target did, so its time means nothing."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: found {found}, and expected {wanted}")


@functools.cache
def build(name: str, *flags: str) -> str:
    output = Path(tempfile.mkdtemp(dir=SCRATCH), name)
    source = Path(__file__).with_name(f"{name}.c")
    protection = ["-fcf-protection=branch", "-mmanual-endbr"] * (os.uname().machine == "x86_64")
    options = ["-O2", "-w", f"-Wl,-rpath,{own_libc().parent}", *protection, *flags]
    subprocess.run(["gcc", *options, source, "-o", output], check=True)
    expect_own(own_libc(), subprocess.check_output(["ldd", output], text=True))
    return str(output)


@functools.cache
def library(pattern: str) -> str:
    """The real path of the first installed library whose name starts so."""
    listing = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    return os.path.realpath(re.findall(rf"^\s*{re.escape(pattern)}.* => (.*)$", listing, re.M)[0])


@functools.cache
def own_copy(name: str) -> Path:
    """A copy of a library for the targets alone.

    bpftrace puts a probe in every process that maps the file, even under -p or -c. Under either
    tracer, the kernel locks each such process's address space to add or remove a probe.
    """
    (folder := SCRATCH / "lib").mkdir(exist_ok=True)
    return Path(shutil.copy(library(name), folder / name))


def own_libc() -> Path:
    return own_copy("libc.so.6")


def expect_own(copy: Path, libraries: str) -> None:
    """A target that ignored its copy would have the whole machine's library probed."""
    expect(f"the target's libraries include {copy}", str(copy) in libraries, True)


def mappings(pid: int) -> str:
    return Path(f"/proc/{pid}/maps").read_text()


def total(output: str) -> int:
    """The sum of the counts in either tracer's aggregations, histograms included."""
    counts = re.findall(r"(?m)^(?:\s*|@?\]?: |.*\|[@ ]* )(\d+)\s*$|^\[.*[)\]]\s+(\d+) \|", output)
    return sum(int(plain or bucket) for plain, bucket in counts)


@contextmanager
def tracing(
    command: Sequence[str],
    pid: int,
    output: Path,
    ending: signal.Signals = signal.SIGTERM,
    *,
    settle: bool = True,
) -> Iterator[int]:
    """Gives the tracer's pid. The probes are live within the block, and the output whole after."""
    with (
        output.open("w") as out,
        subprocess.Popen(
            [*command, "-p", str(pid)],
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT,
        ) as tracer,
    ):
        assert tracer.stderr
        fcntl.fcntl(tracer.stderr, fcntl.F_SETPIPE_SZ, 1 << 20)  # it is read only at the end
        try:
            _await_live(tracer, output)
            if settle:
                time.sleep(0.3)  # what is left of its start-up would compete with the target
            yield tracer.pid
        finally:
            tracer.send_signal(ending)
            if command[0] == "bpftrace":
                _insist(tracer)
            out.write(last_words := tracer.stderr.read())
        status = -signal.SIGKILL if ending == signal.SIGKILL else 0
        expect(f"the exit status of {command}, which said {last_words!r}", tracer.wait(), status)


def _await_live(tracer: subprocess.Popen[str], output: Path) -> None:
    """Some tracers say so on their standard output, and some on their standard error."""
    assert tracer.stderr
    said = ""
    while not re.search(_LIVE, said + output.read_text(errors="replace")):
        if select.select([tracer.stderr], [], [], _POLL_SECONDS)[0]:
            said += (more := os.read(tracer.stderr.fileno(), 1 << 16).decode(errors="replace"))
            expect(f"{tracer.args!r} is running; it said {said}", bool(more), True)


def _insist(bpftrace: subprocess.Popen[str]) -> None:
    """bpftrace misses a signal that comes while it is printing."""
    for _ in range(_SIGNALS_TO_BPFTRACE):
        time.sleep(1)
        if bpftrace.poll() is not None:
            return
        bpftrace.terminate()
    bpftrace.kill()


class Run(NamedTuple):
    seconds: float
    mebibytes: float
    output: str
    user_seconds: float  # of CPU time outside the kernel


def whole_run(command: Sequence[str], text: str = "") -> Run:
    """From start to exit. The memory is the peak of the largest process."""
    peak, output = SCRATCH / "peak", SCRATCH / "output"
    timed = ["/usr/bin/time", "-f", "%M %U", "-o", str(peak), *command]
    with output.open("w") as out:
        started = time.perf_counter()
        status = subprocess.run(
            timed, input=text, text=True, stdout=out, stderr=out, env=ENVIRONMENT, check=False
        ).returncode
        seconds = time.perf_counter() - started
    said = output.read_text()
    expect(f"the exit status of {command}, which ended with {said[-500:]!r}", status, 0)
    kibibytes, user_seconds = map(float, peak.read_text().split())
    return Run(seconds, kibibytes / 1024, said, user_seconds)
