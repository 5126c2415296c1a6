"""Waits for the next run of a program.

A fanotify mark on the program's file holds each exec of it until dtl answers. The kernel answers
for a listener that has died. No other file is marked, so no other program is ever held.
"""

from __future__ import annotations

import ctypes
import os
import select
import shutil
import struct
import subprocess
import sys
import threading
from contextlib import suppress

from dtl.base.errors import DtlError
from dtl.base.libc import LIBC, checked
from dtl.process import procfs
from dtl.process.control import Processes
from dtl.process.spawn import execs_to_run
from dtl.process.target import Target

_CLOEXEC, _NONBLOCK, _CLASS_CONTENT, _REPORT_TID = 1, 2, 4, 0x100
_MARK_ADD, _MARK_FLUSH = 1, 0x80
_OPEN_EXEC_PERM = 0x40000
_ALLOW = 1
_AT_FDCWD = -100
_EVENT = struct.Struct("=16xii")  # struct fanotify_event_metadata: fd and pid
_RESPONSE = struct.Struct("=iI")
_REMARK_SECONDS = 0.02  # a build or an upgrade puts a new file at the path

# Where these are used, the caller holds Python's lock until the child's exec is done. That would
# keep the thread that has to answer from running.
_SHORTCUTS = ("_USE_VFORK", "_USE_POSIX_SPAWN")


class NextRun:
    """It is waiting from the moment that it is made."""

    def __init__(self, program: str, processes: Processes, spare_python: bool) -> None:
        procfs.require_own_namespace()
        self.path = _find(program)
        self._processes = processes
        self._spares_children = spare_python and os.path.samefile(self.path, sys.executable)
        self._outcome: Target | Exception | None = None
        self._done, self._closing = threading.Event(), False
        self._group = -1
        try:
            flags = _CLOEXEC | _NONBLOCK | _CLASS_CONTENT | _REPORT_TID
            self._group = checked(LIBC.fanotify_init(flags, os.O_RDONLY | os.O_CLOEXEC))
            self._mark(_MARK_ADD)
        except OSError as error:
            if self._group >= 0:
                os.close(self._group)
            lack = "CAP_SYS_ADMIN" if isinstance(error, PermissionError) else "fanotify"
            message = f"cannot wait for {self.path}: {error.strerror}; that needs {lack}"
            raise DtlError(message) from None
        self._shortcuts = [name for name in _SHORTCUTS if getattr(subprocess, name, False)]
        vars(subprocess).update(dict.fromkeys(self._shortcuts, False))
        self._thread = threading.Thread(target=self._serve, name="dtl wait", daemon=True)
        self._thread.start()

    def caught(self, seconds: float = 0) -> Target | None:
        """The process, which waits for `release` with its libraries loaded; or None, so far."""
        if self._done.wait(seconds) and isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome if isinstance(self._outcome, Target) else None

    def cancel(self) -> None:
        """Only closing the Processes ends a catch that is under way, so do that before `join`."""
        self._closing = True

    def join(self) -> None:
        self._thread.join()

    def _mark(self, action: int) -> None:
        mask = ctypes.c_uint64(_OPEN_EXEC_PERM if action == _MARK_ADD else 0)
        checked(LIBC.fanotify_mark(self._group, action, mask, _AT_FDCWD, os.fsencode(self.path)))

    def _serve(self) -> None:
        waiting = select.poll()
        waiting.register(self._group, select.POLLIN)
        try:
            while not (self._closing or self._outcome):
                if waiting.poll(1000 * _REMARK_SECONDS):
                    self._outcome = self._catch_first()
                if not self._outcome:
                    with suppress(OSError):  # the file is being replaced
                        self._mark(_MARK_ADD)
        except Exception as failure:  # for the caller's thread to raise
            self._outcome = failure
        finally:
            os.close(self._group)
            vars(subprocess).update(dict.fromkeys(self._shortcuts, True))
            self._done.set()

    def _catch_first(self) -> Target | None:
        """None if it was no run to wait for, or its exec failed."""
        if not (event := self._next_event()):
            return None
        file, tid = event
        unanswered = [file]

        def allow() -> None:
            with suppress(IndexError):  # two threads may call it
                self._allow(unanswered.pop())

        try:
            status = procfs.status(tid)  # nothing, outside dtl's pid namespace
            pid, parent = int(status.get("Tgid", 0)), int(status.get("PPid", 0))
            is_own = pid == os.getpid() or (self._spares_children and parent == os.getpid())
            if not pid or is_own or self._closing:
                return None
            self._mark(_MARK_FLUSH)  # the runs that come meanwhile are no targets
            while other := self._next_event():
                self._allow(other[0])
            return self._processes.catch(pid, tid, allow, execs_to_run(self.path))
        finally:
            allow()

    def _next_event(self) -> tuple[int, int] | None:
        try:
            file, tid = _EVENT.unpack(os.read(self._group, _EVENT.size))
        except BlockingIOError:
            return None
        return file, tid

    def _allow(self, file: int) -> None:
        with suppress(FileNotFoundError):  # the process was killed meanwhile
            os.write(self._group, _RESPONSE.pack(file, _ALLOW))
        os.close(file)


def _find(program: str) -> str:
    path = program if "/" in program else shutil.which(program)
    if not path:
        raise DtlError(f"cannot wait for '{program}': there is no such program in PATH")
    if not os.path.isfile(path):
        reason = "it is not a file" if os.path.exists(path) else "there is no such file"
        raise DtlError(f"cannot wait for {program}: {reason}")
    return os.path.abspath(path)
