"""Takes a process that is about to exec, and stops it with its libraries mapped and relocated.

Unlike a program that dtl launches (startup.py), this one is somebody else's, and must run on if dtl
dies. So nothing is written into it. It is stepped from one system call to the next, up to the one
with which the loader makes its own data read-only. That comes before any constructor.

All of this runs on the tracer's thread.
"""

from __future__ import annotations

import mmap
import struct
import threading
import time
from collections.abc import Callable
from enum import Enum, auto

from dtl.base.errors import DtlError
from dtl.binary.mappings import read_mappings
from dtl.process import procfs, ptrace
from dtl.process.holds import Refused, refusal
from dtl.process.ptrace import Event, Option, Report
from dtl.process.startup import Ended
from dtl.process.tracer import Tracer

_AT_BASE = 7
_MPROTECT = {ptrace.X86_64: 10, ptrace.AARCH64: 226}
_MOST_STEPS = 100_000  # musl's loader is the C library too, so its calls need never end
_SECONDS_TO_SEIZE = 0.25
_SECONDS_TO_EXEC = 0.5
_LOOK_SECONDS = 0.0005


class Outcome(Enum):
    AT_START = auto()
    UNDER_WAY = auto()  # some of the program's code has run


def catch(
    tracer: Tracer, pid: int, tid: int, allow: Callable[[], None], execs: int
) -> Outcome | None:
    """The thread waits in exec for `allow`. None if that fails; else it is left stopped."""
    before = procfs.program(pid)
    try:
        stop = _await_exec(pid, tid, _seize(tid, allow))
        if stop.event != Event.EXEC and procfs.program(pid) == before:
            ptrace.detach(stop.tid)
            return None
    except (Ended, ProcessLookupError):
        return None
    except PermissionError:
        raise Refused(refusal(tid)) from None
    try:
        return Outcome.AT_START if _run_to_start(tracer, stop, execs) else Outcome.UNDER_WAY
    except (Ended, ProcessLookupError, ChildProcessError):
        raise DtlError(f"pid {pid} ended while its program was being loaded") from None


def _seize(tid: int, allow: Callable[[], None]) -> bool:
    """Gives whether the thread had to be let go first.

    Before Linux 6.8 it waits with a lock that ptrace needs, and drops it later in the exec.
    """
    timer = threading.Timer(_SECONDS_TO_SEIZE, allow)
    timer.start()
    try:
        ptrace.seize(tid, Option.SYSGOOD | Option.EXEC)
        return timer.finished.is_set()
    finally:
        timer.cancel()
        timer.join()
        allow()


def _await_exec(pid: int, tid: int, is_late: bool) -> Report:
    """The report of the exec; or of a stop that dtl made because none came."""
    overdue = time.monotonic() + (0 if is_late else _SECONDS_TO_EXEC)
    while True:
        # A thread that calls exec takes over the main thread's id.
        report = ptrace.ready_report({tid, pid})
        if report and report.ended:
            ptrace.discard_report(report.tid)
            raise Ended
        if report and report.event and not report.job_stopped:
            ptrace.discard_report(report.tid)
            return report
        if report:
            ptrace.pass_on(report)
        elif time.monotonic() > overdue:
            overdue += _SECONDS_TO_EXEC
            # Where the seize came late, the thread may have the other id already.
            ptrace.interrupt(tid if procfs.stat(tid) else pid)
        else:
            time.sleep(_LOOK_SECONDS)


def _run_to_start(tracer: Tracer, stop: Report, execs: int) -> bool:
    """From the stop of `_await_exec`. Gives whether none of the program's own code has run."""
    pid = stop.tid

    def step(*, to_syscall: bool = True) -> Report:
        nonlocal stop
        ptrace.pass_on(stop, to_syscall=to_syscall)
        stop = tracer.wait(pid)
        if stop.ended:
            ptrace.discard_report(pid)
            raise Ended
        return stop

    is_early = stop.event == Event.EXEC
    for _ in range(execs - 1 if is_early else 0):
        while step(to_syscall=False).event != Event.EXEC:
            pass
    # Past the end of execve, so that no probe sees a return whose entry it missed.
    while is_early and not step().at_syscall:
        pass
    loader = _loader(pid)
    for _ in range(_MOST_STEPS if loader else 0):
        call = ptrace.syscall_at(pid)
        is_early = call.architecture not in _MPROTECT or call.pc in loader
        if not is_early or call.architecture not in _MPROTECT:
            break
        step()
        if call.number == _MPROTECT[call.architecture] and _protects(call.arguments, loader):
            break
    ptrace.discard_report(pid)
    return is_early


def _protects(arguments: tuple[int, ...], loader: range) -> bool:
    address, _, protection, *_ = arguments
    return address in loader and protection == mmap.PROT_READ


def _loader(pid: int) -> range:
    """Its addresses; none in a static program, or in one that is not a 64-bit one."""
    try:
        base = dict(struct.iter_unpack("=QQ", procfs.read(pid, "auxv"))).get(_AT_BASE, 0)
    except (struct.error, PermissionError):
        return range(0)
    mappings = read_mappings(pid)
    path = next((each.path for each in mappings if each.start == base), None)
    return range(base, max((each.end for each in mappings if each.path == path), default=0))
