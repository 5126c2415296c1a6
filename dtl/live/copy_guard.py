"""Keeps a target alive that copies its own code, and dtl's breakpoints with it.

The kernel knows a uprobe by its file, so in any other memory the breakpoint is a plain SIGTRAP.
There are three defences:

1. When a thread makes memory executable, copies.h holds it until that memory has been swept.
2. Memory that is writable as well can be filled and run with no system call in between. So dtl is
   the ptrace tracer of a process that has such memory, or has made any of its own executable. It
   sweeps when a thread traps, and has the thread run the instruction again.
3. Once the probes are gone, it sweeps for copies that would outlive it.

A process that never makes memory executable is never stopped or traced.
"""

from __future__ import annotations

import os
import select
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from dtl.abi.linkage import Uprobes
from dtl.base.errors import DtlError
from dtl.binary.breakpoints import BREAKPOINTS, Breakpoints
from dtl.binary.mappings import proc_directory, read_memory
from dtl.binary.module import Module
from dtl.kernel.maps import Maps
from dtl.live.copy_sweeps import EVERYWHERE, Sweep
from dtl.live.copy_watches import CopyWatches, Flag, Report
from dtl.live.moved_probes import MovedProbes
from dtl.live.probed_code import Layout
from dtl.live.stops import Stops, await_stop, wait_briefly
from dtl.process import procfs
from dtl.process.control import Processes
from dtl.process.target import Target
from dtl.providers.base import Context

_MOST_IDLE_SWEEPS = 32  # then the process is taken for a JIT compiler, and left to defence 2
_PATIENCE = 0.1  # seconds, for a process that may be exiting
_CALLERS_CHILD = "it is a child of the program that runs dtl; start it with `command`"


class CopyGuard:
    """Any thread may call it. Its lock is never held while waiting for the tracer's thread."""

    def __init__(self, context: Context, maps: Maps, processes: Processes, stops: Stops) -> None:
        self._stops = stops
        self._by_file = False
        self._context = context
        self._processes = processes
        self._enabled = not context.options.noguard
        self._lock = threading.RLock()
        self._breakpoints = Breakpoints()
        self._moved = MovedProbes(
            self._breakpoints, context.warn, nodemangle=context.options.nodemangle
        )
        self._probed: dict[int, dict[tuple[Module, int], tuple[int, int]]] = {}  # by pid
        self._members: dict[int, Target] = {}  # those, and their children that were reported
        self._unexamined: deque[Layout] = deque()
        self._to_keep: deque[Target] = deque()
        self._idle_sweeps: Counter[int] = Counter()
        self._restored: set[int] = set()  # addresses, which forked processes have in common
        self._closing = False
        self._watches = CopyWatches(maps, context.warn, attach=self._enabled)
        self._wake = os.eventfd(0)
        self._thread = threading.Thread(target=self._serve, name="dtl guard", daemon=True)
        self._thread.start()
        if self._enabled:
            processes.set_guard(self)

    def admit(self, pid: int, points: Sequence[Uprobes]) -> None:
        """To be called before these breakpoints are placed."""
        layout = Layout(pid, self._context.modules)
        with self._lock:
            if not (member := self._member(pid)):
                return
            current = {(each.module, each.bias) for each in layout.loaded}
            probed = {
                key: span for key, span in self._probed.get(pid, {}).items() if key in current
            }
            for point in points:
                for (module, bias, *_), addresses in layout.holders(point):
                    self._breakpoints.add(module, addresses)
                    every = self._breakpoints.addresses(module)
                    probed[module, bias] = every[0] + bias, every[-1] + bias + 1
            self._probed[pid] = probed
            if self._enabled:
                self._watches.watch(pid, self._flags(member), probed.values())
            self._moved.look_for_replacements(layout)
            # The mappings are read after the watch has begun, so that none falls between the two.
            if any(each.executable for each in layout.filled_by_process):
                self._unexamined.append(layout)
        if self._enabled and layout.has_open_code:
            if self._is_callers_child(pid):
                self._context.warn(_exposed(pid, _CALLERS_CHILD))
            elif self._processes.is_holding:  # the tracer's thread may be waiting for this caller
                self._to_keep.append(member)
            else:
                self._keep(member)
        os.eventfd_write(self._wake, 1)

    def admit_file(self, number: int, points: Sequence[Uprobes]) -> None:
        """Likewise for breakpoints in every process that maps a file; see binary/stand_ins.py."""
        layout = Layout(number, self._context.modules)
        with self._lock:
            self._by_file = True
            for point in points:
                for loaded, addresses in layout.holders(point):
                    self._breakpoints.add(loaded.module, addresses)

    def watch_mapper(self, pid: int) -> None:
        """For such a process that has made no code so far. The kernel watches later ones itself."""
        with self._lock, suppress(OSError), closing(Target(pid)) as process:
            if self._enabled and pid not in self._probed:
                self._watches.watch(pid, self._flags(process), ())

    def forget_exited(self) -> None:
        with self._lock:
            for pid in {*self._watches.watched(), *self._members}:
                if not os.path.exists(f"/proc/{pid}"):
                    self._drop(pid)

    def poll(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._moved.report_copies()
            finally:
                self._lock.release()

    def report(self) -> None:
        """Says all that there is to say, as the trace has ended."""
        with self._lock:
            self._examine()
            for pid in self._probed:
                with suppress(DtlError, OSError):
                    self._moved.look_for_replacements(Layout(pid, self._context.modules))
            self._moved.report_copies(now=True)

    def forget(self, pid: int) -> None:
        """A process that lives on is guarded until `dismiss_all`."""
        with self._lock:
            if pid in self._members and self._members[pid].exited:
                self._drop(pid)

    def dismiss_all(self) -> None:
        """To be called once the probes are gone, while the processes are still traced."""
        for pid, member in list(self._members.items()):
            if self._enabled and not (member.exited or self._processes.is_launched(pid)):
                if self._processes.is_traced(pid):
                    self._processes.as_tracer(partial(self._sweep_last, pid))
                else:
                    self._sweep_last(pid)
                self._await_traps(pid)
            with self._lock:
                self._drop(pid)

    def close(self) -> None:
        if self._closing:
            return
        self.dismiss_all()
        self._watches.detach()
        self._closing = True
        os.eventfd_write(self._wake, 1)
        self._thread.join()
        while self._watches.has_reports():
            self._processes.as_tracer(self.catch_up)
        with self._lock:
            self._enabled = False
            for pid in list(self._members):
                self._drop(pid)
            self._watches.close()
        os.close(self._wake)

    # On the tracer's thread. Some kernels let no other write into memory that is read-only.

    def catch_up(self) -> None:
        reports: list[Report] = []
        try:
            with self._lock:
                reports += self._watches.take() if self._enabled else ()
                # A system call can pass the tracepoint several times.
                for report in dict.fromkeys(x._replace(ticket=bool(x.ticket)) for x in reports):
                    self._attend(report)
        finally:
            self._stops.end(*(report.ticket for report in reports))

    def takes_out(self, pid: int, address: int) -> bool:
        with self._lock:
            if self._enabled and _is_breakpoint(pid, address):
                with suppress(DtlError, OSError), self._sweep(pid) as sweep:
                    sweep.trap(address)
            # Another thread may have run into it first.
            return address in self._restored and not _is_breakpoint(pid, address)

    def too_busy(self, pid: int) -> None:
        self._watches.narrow(pid)
        self._context.warn(_exposed(pid, "it takes too many signals to be kept under ptrace"))

    def _serve(self) -> None:
        waiting = select.poll()
        waiting.register(self._watches, select.POLLIN)
        waiting.register(self._wake, select.POLLIN)
        while not self._closing:
            if any(descriptor == self._wake for descriptor, _ in waiting.poll()):
                os.eventfd_read(self._wake)
            try:
                while self._to_keep:
                    self._keep(self._to_keep.popleft())
                if self._watches.has_reports():
                    self._processes.as_tracer(self.catch_up)
                with self._lock:
                    self._examine()
            except Exception as failure:  # without this thread, a stopped target would stay so
                self._context.warn(f"cannot look for copies of probed code: {failure!r}")

    def _examine(self) -> None:
        while self._unexamined and not self._closing:
            self._moved.look_for_copies(self._unexamined.popleft())

    def _member(self, pid: int) -> Target | None:
        if pid not in self._members or self._members[pid].exited:
            for other in [x for x in self._members if x == pid or x not in self._probed]:
                if self._members[other].exited:
                    self._drop(other)
            with suppress(OSError):  # it has exited
                self._members[pid] = Target(pid)
        return self._members.get(pid)

    def _flags(self, member: Target) -> Flag:
        flags = Flag(0)
        if self._idle_sweeps[member.pid] < _MOST_IDLE_SWEEPS:
            flags |= Flag.WATCH_ALL
        if self._processes.is_launched(member.pid) or not procfs.is_shell_job(member.pid):
            flags |= Flag.STOP_UNSEEN
        if member.pid != os.getpid():  # nobody would end that stop
            with suppress(PermissionError):
                member.send_signal(0)
                flags |= Flag.MAY_STOP
        return flags

    @contextmanager
    def _sweep(self, pid: int) -> Iterator[Sweep]:
        layout = Layout(pid, self._context.modules)
        if pid in self._probed:
            self._moved.look_for_replacements(layout)
        with Sweep(layout, self._breakpoints, self._context.warn) as sweep:
            try:
                yield sweep
            finally:
                self._restored.update(copy.at for copy in sweep.in_code)
                for copy in sweep.in_code if pid in self._probed else ():
                    self._moved.note_copy(pid, copy.site.module, [copy.site.address])

    def _attend(self, report: Report) -> None:
        pid = report.pid
        if report.ticket:
            await_stop(report.tid)
        if not (member := self._member(pid)):
            return
        if self._by_file:
            self._probed.setdefault(pid, {})
        keep = partial(self._keep, member, stopped=bool(report.ticket))
        if not (is_spared := self._is_callers_child(pid)):
            keep()
        try:
            with self._sweep(pid) as sweep:
                within = EVERYWHERE if report.in_a_file else range(report.start, report.end)
                if is_spared and sweep.would_find(within, files_only=bool(report.in_a_file)):
                    keep()
                elif is_spared and sweep.layout.has_open_code:
                    self._context.warn(_exposed(pid, _CALLERS_CHILD))
                sweep.code(within, files_only=bool(report.in_a_file))
        except (DtlError, OSError) as error:
            if isinstance(error, DtlError | PermissionError) and not member.wait(_PATIENCE):
                self._watches.narrow(pid)
                self._context.warn(_exposed(pid, "dtl is not allowed to write to its memory"))
            return
        self._idle_sweeps[pid] += not sweep.in_code
        if self._idle_sweeps[pid] >= _MOST_IDLE_SWEEPS:
            self._watches.narrow(pid)

    def _is_callers_child(self, pid: int) -> bool:
        """A `wait` for it, in the program that uses the API, would take its tracer's reports."""
        is_child = procfs.status(pid).get("PPid") == str(os.getpid())
        return is_child and not (self._processes.is_launched(pid) or self._processes.is_traced(pid))

    def _keep(self, member: Target, *, stopped: bool = False) -> None:
        if not member.exited and (refusal := self._processes.keep(member, stopped=stopped)):
            self._idle_sweeps[member.pid] = _MOST_IDLE_SWEEPS
            self._watches.narrow(member.pid)
            self._context.warn(_exposed(member.pid, refusal))

    def _sweep_last(self, pid: int) -> None:
        if pid != os.getpid():  # dtl's own data holds the very bytes that it searches for
            with self._lock, suppress(DtlError, OSError), self._sweep(pid) as sweep:
                sweep.data()  # first, as data can become code meanwhile
        with self._lock, suppress(DtlError, OSError), self._sweep(pid) as sweep:
            sweep.code()

    def _await_traps(self, pid: int) -> None:
        """A thread that has just run into a copy still needs its tracer."""
        if self._restored:
            wait_briefly(lambda: not _any_trapping(procfs.threads(pid)))

    def _drop(self, pid: int) -> None:
        self._watches.forget(pid)
        self._probed.pop(pid, None)
        self._idle_sweeps.pop(pid, None)
        if member := self._members.pop(pid, None):
            member.close()


def _exposed(pid: int, reason: str) -> str:
    return (
        f"pid {pid} makes code of its own, and cannot be guarded: {reason}; if it copies probed"
        " code, the breakpoints in the copy can kill it"
    )


def _is_breakpoint(pid: int, address: int) -> bool:
    planted = BREAKPOINTS[os.uname().machine]
    return read_memory(proc_directory(pid), address, len(planted)) == planted


def _any_trapping(threads: Iterable[int]) -> bool:
    statuses = map(procfs.status, threads)
    return any(
        x.get("State", "X")[0] == "t" or procfs.is_pending(x, signal.SIGTRAP) for x in statuses
    )
