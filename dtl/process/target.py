"""A traced process, held by a descriptor so that a later owner of its pid is never taken for it."""

from __future__ import annotations

import os
import select
import signal
import threading
from contextlib import suppress

from dtl.base.errors import DtlError
from dtl.base.libc import P_PIDFD, pidfd_open, pidfd_send_signal
from dtl.binary.mappings import proc_directory
from dtl.process import procfs

_PF_KTHREAD = 0x00200000
_FLAGS_FIELD = 6
_MAX_PID = 1 << 22


class Target:
    """Whatever is done by pid reached this process if `exited` is still false afterwards."""

    def __init__(self, pid: int, *, launched: bool = False) -> None:
        self.pid = pid
        self.launched = launched  # it is dtl's child
        self._descriptor = pidfd_open(pid)
        self._status: int | None = None
        self._lock = threading.RLock()

    def fileno(self) -> int:
        """Readable once the process has exited."""
        return self._descriptor

    @property
    def exited(self) -> bool:
        return self.wait(0)

    def wait(self, seconds: float) -> bool:
        """Whether the process has exited, or does within this time."""
        with self._lock:
            if self._descriptor < 0:
                return True
            poller = select.poll()
            poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(1000 * seconds))

    def check(self) -> None:
        if self.exited:
            raise DtlError(f"process {self.pid} exited before it could be traced")

    @property
    def status(self) -> int | None:
        """The exit code of a launched program that has ended, or minus the signal that ended it."""
        with self._lock:
            if self.launched and self._descriptor >= 0 and self.exited:
                with suppress(ChildProcessError):  # reaped before, or SIGCHLD is ignored
                    if end := os.waitid(P_PIDFD, self._descriptor, os.WEXITED | os.WNOHANG):
                        normal = end.si_code == os.CLD_EXITED
                        self._status = end.si_status if normal else -end.si_status
            return self._status

    def describe_end(self) -> str:
        """As in "pid 12 has exited"."""
        status = self.status
        if not status:
            return "has exited"
        if status > 0:
            return f"exited with status {status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"terminated by {names.get(-status, f'signal {-status}')}"

    def send_signal(self, number: int) -> None:
        with self._lock, suppress(ProcessLookupError):
            if self._descriptor >= 0:
                pidfd_send_signal(self._descriptor, number)

    def close(self) -> None:
        """Lets go of the process. Its status stays known."""
        with self._lock:
            if self._descriptor >= 0:
                self._status = self.status
                os.close(self._descriptor)
                self._descriptor = -1


def open_target(pid: int, *, for_probes: bool = True) -> Target:
    """The running process with this pid, or an error that says why it cannot be traced."""
    procfs.require_own_namespace()
    missing = DtlError(f"cannot trace pid {pid}: no such process; `ps -e` lists those that run")
    if not 0 < pid <= _MAX_PID:
        raise missing
    try:
        target = Target(pid)
    except OSError as error:
        process = procfs.status(pid).get("Tgid")
        if process is None:
            raise missing from None
        if int(process) != pid:
            raise DtlError(
                f"cannot trace pid {pid}: it is a thread of process {process}; use -p {process},"
                f" and the predicate /tid == {pid}/ for that thread alone"
            ) from None
        raise DtlError(f"cannot trace pid {pid}: {error.strerror}") from None
    if obstacle := _obstacle(target, for_probes):
        target.close()
        raise DtlError(f"cannot trace pid {pid}: {obstacle}")
    return target


def _obstacle(target: Target, for_probes: bool) -> str:
    fields = procfs.stat(target.pid)
    if not fields or target.exited:
        return "it has exited (it is a zombie until its parent waits for it)"
    if int(fields[_FLAGS_FIELD]) & _PF_KTHREAD:
        return "it is a kernel thread, which has no user space"
    if fields[0] == b"Z" and for_probes:
        return "its main thread has exited, and the kernel places no probes in such a process"
    try:
        os.readlink(f"{proc_directory(target.pid)}/exe")
    except PermissionError:
        return "permission denied; run dtl as root, or give it CAP_SYS_PTRACE"
    except OSError:
        return "it has exited"
    return ""
