"""Stops a target when it has mapped code, forked or exec'd, until probes have been placed.

ptrace reports forks and execs. For mappings, a BPF program (hold.h) sends the thread a signal
that does it no harm, and ptrace reports that. So nothing is written into the target, its system
calls are not stopped, and if dtl dies there is nothing to undo.

A process is also traced for a Guard, which needs to see its SIGTRAPs before they kill it.

All of this runs on the tracer's thread.
"""

from __future__ import annotations

import signal
import threading
import time
from contextlib import suppress
from typing import Protocol

from dtl.process import procfs, ptrace
from dtl.process.family import Change, Family, OnChange
from dtl.process.ptrace import Event, Option, Report
from dtl.process.target import Target

# The signals that hold.h chooses from. It sends the first two only where they would be ignored.
_UNNOTICED = (signal.SIGURG, signal.SIGWINCH)
_WITHHELD = (33, signal.SIGCHLD)
_SIGCONT_BIT = 1 << signal.SIGCONT - 1
_TRAP_BRKPT = 1
_MOST_STOPS = 500  # in a second, for a guard's sake alone

OPTIONS = Option.CLONE | Option.EXEC | Option.FORK | Option.VFORK


class Guard(Protocol):
    """Takes copies of dtl's breakpoints out of processes. It is called on the tracer's thread."""

    def catch_up(self) -> None:
        """Deals with all the memory that has become executable so far."""

    def takes_out(self, pid: int, address: int) -> bool:
        """Whether a thread that trapped here met a copy, and can go on as that is now gone."""

    def too_busy(self, pid: int) -> None:
        """The process stops so often that it is being let go."""


class Refused(Exception):
    """A process cannot be held, for the reason given."""


def refusal(tid: int) -> str:
    tracer = int(procfs.status(tid).get("TracerPid", 0))
    if not tracer:
        return "ptrace is not permitted"
    return f"another tracer has it ({procfs.status(tracer).get('Name', '?')}, pid {tracer})"


class Holds:
    def __init__(self, family: Family) -> None:
        self.on_change: OnChange | None = None  # once it is set, all the family is held
        self.follow = False
        self.guard: Guard | None = None
        self.guarded: set[int] = set()  # pids that are traced for the guard, until they call exec
        self.continued: set[int] = set()  # pids whose next SIGCONT only ends the guard's stop
        self._family = family
        self._stops: dict[int, tuple[int, int]] = {}  # by pid: a second, and how many were in it
        self._process_of: dict[int, int] = {}  # of each thread that has been seen
        self._masks: dict[int, int] = {}  # of threads that have hold.h's SIGCONT coming

    def announces(self, pid: int) -> bool:
        return bool(self.on_change and self._family.get(pid))

    def wants(self, pid: int) -> bool:
        return pid in self.guarded or self.announces(pid)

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
        ptrace.set_options(target.pid, OPTIONS)
        ptrace.resume(target.pid)

    def let_go(self) -> None:
        """Each thread that no guard needs is detached at its next stop, which this brings about."""
        self.on_change = None
        self.reconsider()

    def reconsider(self) -> None:
        """Interrupts the threads that are no longer wanted."""
        for tid, pid in list(self._process_of.items()):
            with suppress(ProcessLookupError):
                if not self.wants(pid):
                    ptrace.interrupt(tid)

    def _seize_thread(self, tid: int, pid: int) -> None:
        try:
            ptrace.seize(tid, OPTIONS)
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
        self._stops.pop(tid, None)
        self.guarded.discard(tid)
        self.continued.discard(tid)

    def on_stop(self, report: Report) -> None:
        tid = report.tid
        pid = self._process_of.get(tid) or self._welcome(tid)
        withheld = False
        if report.event == Event.EXEC:
            ptrace.discard_report(tid)  # ptrace refuses a thread whose id changed until then
            if (former := ptrace.event_tid(tid)) != tid:
                self.forget(former)
            self.guarded.discard(pid)
            self._announce(pid, Change.EXEC if former == tid else Change.THREAD_EXEC)
        elif report.event in (Event.FORK, Event.VFORK):
            # The parent may exit before the child is first seen; the family must not seem empty.
            child = ptrace.event_tid(tid)
            if self.follow and self.announces(pid) and child not in self._process_of:
                self._family.adopt(child)
        elif report.event == Event.STOP:
            self._unblock_sigcont(tid)
        elif self._announces_mapping(report):
            if self.guard:
                self.guard.catch_up()
            self._announce(pid, Change.LIBRARY)
            withheld = report.signal not in _UNNOTICED
        elif self._is_dtls_own(pid, report):
            withheld = True
        else:
            self._count_stop(pid)
        if not self.wants(pid) and tid not in self._masks:
            self.forget(tid)
            ptrace.detach(tid, 0 if withheld else report.signal)
        elif withheld:
            ptrace.resume(tid)
        else:
            ptrace.pass_on(report)

    def _announce(self, pid: int, change: Change) -> None:
        if self.on_change and self.announces(pid):
            self.on_change(pid, change)

    def _welcome(self, tid: int) -> int:
        """A new thread or process is at its first stop. Gives its pid."""
        status = procfs.status(tid)
        self._process_of[tid] = pid = int(status.get("Tgid", tid))
        if pid == tid:
            parent = int(status.get("PPid", 0))
            if parent in self.guarded:  # it has whatever copies its parent had
                self.guarded.add(pid)
            if self.follow:
                self._family.adopt(pid)
                self._announce(pid, Change.FORK)
        return pid

    def _is_dtls_own(self, pid: int, report: Report) -> bool:
        """Whether the signal comes of the guard's stop, or of a copied breakpoint."""
        tid = report.tid
        if report.signal == signal.SIGCONT and pid in self.continued:
            self.continued.discard(pid)
            return True
        if report.signal != signal.SIGTRAP or not self.guard:
            return False
        architecture, pc = ptrace.position(tid)
        is_past = architecture == ptrace.X86_64  # aarch64 stays on the instruction
        by_breakpoint = ptrace.signal_code(tid) in (ptrace.SI_KERNEL, _TRAP_BRKPT)
        if not (by_breakpoint and self.guard.takes_out(pid, pc - is_past)):
            return False
        if is_past:
            ptrace.set_rip(tid, pc - 1)
        return True

    def _count_stop(self, pid: int) -> None:
        """A round trip for each signal would do such a process more harm than it is spared."""
        now = int(time.monotonic())
        second, count = self._stops.get(pid, (now, 0))
        self._stops[pid] = now, (count := count + 1 if second == now else 1)
        if count > _MOST_STOPS and self.guard and pid in self.guarded and not self.announces(pid):
            self.guarded.discard(pid)
            self.guard.too_busy(pid)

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
