"""Runs a new program until its libraries are mapped and relocated, and no constructor has run.

glibc's loader runs the libraries' constructors itself, just after it tells debuggers that all is
loaded. Other loaders leave them until after the program's entry point. A static program has
nothing to wait for.

The program is caught by a jump to itself rather than by a breakpoint, since the kernel unblocks
and stops ignoring a SIGTRAP that it has to deliver. It is killed if dtl dies meanwhile.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from dtl.process import ptrace
from dtl.process.loader import landmarks
from dtl.process.ptrace import Event, Option, Report
from dtl.process.tracer import Tracer

OPTIONS = Option.SYSGOOD | Option.EXEC | Option.EXITKILL

_JUMP_TO_ITSELF = {ptrace.X86_64: b"\xeb\xfe", ptrace.AARCH64: b"\x00\x00\x00\x14"}
_RT_ADD = 1
_FIRST_LOOK, _LONGEST_LOOK = 0.0002, 0.01  # seconds


class Ended(Exception):
    """The program ended on the way."""


class _Replaced(Exception):
    """The program called exec on the way."""


def run_to_start(tracer: Tracer, pid: int, execs: int) -> None:
    """Takes a seized child through this many execs, and leaves it stopped."""
    startup = _Startup(tracer, pid)
    try:
        while True:
            try:
                if execs > 0:
                    startup.run_until(lambda report: False)
                startup.load()
                return ptrace.discard_report(pid)
            except _Replaced:
                execs -= 1
    except (ProcessLookupError, ChildProcessError):
        raise Ended from None


class _Startup:
    def __init__(self, tracer: Tracer, pid: int) -> None:
        self._tracer = tracer
        self._pid = pid
        self._stop: Report | None = None

    def run_until(self, reached: Callable[[Report], bool], *, syscalls: bool = False) -> None:
        while True:
            self._resume(syscalls)
            if reached(self._wait()):
                return

    def load(self) -> None:
        # Past the end of execve, so that no probe sees a return whose entry it missed.
        self.run_until(lambda report: report.at_syscall, syscalls=True)
        entry, notifier, state = landmarks(self._pid)
        jump = _JUMP_TO_ITSELF.get(ptrace.position(self._pid)[0])
        if not jump or not (entry or notifier):
            return
        while True:
            if notifier:  # which is also called as loading begins; a system call follows that
                self.run_until(lambda stop: stop.at_syscall and self._adding(state), syscalls=True)
            self._catch_at({entry, notifier} - {0}, jump)
            if not (notifier and self._adding(state)):
                return

    def _adding(self, state: int) -> bool:
        return ptrace.peek(self._pid, state)[0] == _RT_ADD

    def _catch_at(self, addresses: set[int], jump: bytes) -> None:
        saved = {address: ptrace.peek(self._pid, address) for address in addresses}
        for address, word in saved.items():
            ptrace.poke(self._pid, address, jump + word[len(jump) :])
        self._run_into(addresses)
        for address, word in saved.items():
            ptrace.poke(self._pid, address, word)

    def _run_into(self, addresses: set[int]) -> None:
        pause = _FIRST_LOOK
        while True:
            self._resume(syscalls=False)
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_LOOK)
            ptrace.interrupt(self._pid)
            report = self._wait()
            interrupted = report.event == Event.STOP and not report.job_stopped
            if interrupted and ptrace.position(self._pid)[1] in addresses:
                return

    def _resume(self, syscalls: bool) -> None:
        if self._stop:
            ptrace.pass_on(self._stop, to_syscall=syscalls)

    def _wait(self) -> Report:
        self._stop = self._tracer.wait(self._pid)
        if self._stop.ended:
            raise Ended
        if self._stop.event == Event.EXEC:
            raise _Replaced
        return self._stop
