"""Stops a target when it has mapped code, forked or exec'd, until probes have been placed.

ptrace reports forks and execs. For mappings, a BPF program (hold.h) sends the thread a signal
that does it no harm, and ptrace reports that. So nothing is ever written into the target, its
system calls are not stopped, and if dtl dies there is nothing to undo.

All of this runs on the tracer's thread.
"""

from __future__ import annotations

import signal
import threading
from contextlib import suppress

from dtl.process import procfs, ptrace
from dtl.process.family import Change, Family, OnChange
from dtl.process.ptrace import Event, Option, Report
from dtl.process.target import Target

# The signals that hold.h chooses from. It sends the first two only where they would be ignored.
_UNNOTICED = (signal.SIGURG, signal.SIGWINCH)
_WITHHELD = (33, signal.SIGCHLD)
_SIGCONT_BIT = 1 << signal.SIGCONT - 1


class Refused(Exception):
    """A process cannot be held, for the reason given."""


def refusal(tid: int) -> str:
    tracer = int(procfs.status(tid).get("TracerPid", 0))
    if not tracer:
        return "ptrace is not permitted"
    return f"another tracer has it ({procfs.status(tracer).get('Name', '?')}, pid {tracer})"


class Holds:
    def __init__(self, family: Family, on_change: OnChange, follow: bool) -> None:
        self._family = family
        self._on_change = on_change
        self._follow = follow
        self._options = Option.CLONE | Option.EXEC
        if follow:
            self._options |= Option.FORK | Option.VFORK
        self._process_of: dict[int, int] = {}  # of each thread that has been seen
        self._masks: dict[int, int] = {}  # of threads that have hold.h's SIGCONT coming

    def seize(self, target: Target) -> None:
        """Takes every thread. Those that a seized thread starts are seized by the kernel."""
        seen: set[int] = set()
        while fresh := procfs.threads(target.pid) - seen:
            seen |= fresh
            for tid in sorted(fresh):
                if not target.exited:
                    self._seize_thread(tid, target.pid)

    def take_over(self, target: Target) -> None:
        """Resumes a launched program that is stopped at its start, and keeps tracing it."""
        self._process_of[target.pid] = target.pid
        ptrace.set_options(target.pid, self._options)
        ptrace.resume(target.pid)

    def _seize_thread(self, tid: int, pid: int) -> None:
        try:
            ptrace.seize(tid, self._options)
        except ProcessLookupError:
            return
        except PermissionError:
            status = procfs.status(tid)
            if status.get("State", "X")[0] in "ZX":
                return
            if int(status["TracerPid"]) != threading.get_native_id():
                raise Refused(refusal(tid)) from None
        self._process_of[tid] = pid

    def forget(self, tid: int) -> None:
        self._process_of.pop(tid, None)
        self._masks.pop(tid, None)

    def on_stop(self, report: Report) -> None:
        tid = report.tid
        if tid not in self._process_of and not self._welcome(tid):
            return ptrace.detach(tid, report.signal)
        if report.event == Event.EXEC:
            ptrace.discard_report(tid)  # ptrace refuses a thread whose id changed until then
            if (former := ptrace.event_tid(tid)) != tid:
                self.forget(former)
            self._on_change(tid, Change.EXEC if former == tid else Change.THREAD_EXEC)
        elif report.event in (Event.FORK, Event.VFORK):
            # The parent may exit before the child is first seen; the family must not seem empty.
            if (child := ptrace.event_tid(tid)) not in self._process_of:
                self._family.adopt(child)
        elif report.event == Event.STOP:
            self._unblock_sigcont(tid)
        elif self._announces_mapping(report):
            self._on_change(self._process_of[tid], Change.LIBRARY)
            if report.signal not in _UNNOTICED:
                return ptrace.resume(tid)
        return ptrace.pass_on(report)

    def _welcome(self, tid: int) -> bool:
        """A new thread or process is at its first stop. Says whether it is to be traced."""
        pid = int(procfs.status(tid).get("Tgid", tid))
        if pid == tid and not self._follow:
            return False
        self._process_of[tid] = pid
        if pid == tid:
            self._family.adopt(pid)
            self._on_change(pid, Change.FORK)
        return True

    def _unblock_sigcont(self, tid: int) -> None:
        """A blocked SIGCONT would stay pending, and reach the program later. ptrace can discard a
        signal only as it is delivered, so it is unblocked for that moment."""
        sent = (signal.SIGCONT, ptrace.SI_KERNEL) in ptrace.pending_signals(tid)
        if sent and tid not in self._masks:
            self._masks[tid] = mask = ptrace.signal_mask(tid)
            ptrace.set_signal_mask(tid, mask & ~_SIGCONT_BIT)

    def _announces_mapping(self, report: Report) -> bool:
        if report.signal == signal.SIGCONT:
            with suppress(KeyError):
                ptrace.set_signal_mask(report.tid, self._masks.pop(report.tid))
                return True
        chosen = report.signal in (*_UNNOTICED, *_WITHHELD)
        return chosen and ptrace.signal_code(report.tid) == ptrace.SI_KERNEL
