"""ptrace(2) and the wait that goes with it, for one thread at a time."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum, IntFlag

from dtl.base.libc import LIBC, last_error
from dtl.base.tuples import NamedTuple

LIBC.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
LIBC.ptrace.restype = ctypes.c_long

SI_KERNEL = 0x80
X86_64, AARCH64 = 0xC000003E, 0xC00000B7  # as audit numbers them
_RIP = 16 * 8  # in x86-64's struct user
_SIGINFO_BYTES = 128
_SIGINFO = struct.Struct("=i4xi4xi4xi")  # signal, code, pid, status
_SYSCALL_INFO = struct.Struct("=B3xIQ8x7Q")  # stage, architecture, pc, number, arguments
_AT_ENTRY = 1
_SYSCALL_TRAP = signal.SIGTRAP | 0x80
_OWN_TRACEES = 0x40000000 | 0x20000000  # __WALL | __WNOTHREAD
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class _Request(IntEnum):
    PEEKTEXT = 1
    POKETEXT = 4
    POKEUSER = 6
    CONT = 7
    DETACH = 17
    SYSCALL = 24
    SETOPTIONS = 0x4200
    GETEVENTMSG = 0x4201
    GETSIGINFO = 0x4202
    SEIZE = 0x4206
    INTERRUPT = 0x4207
    LISTEN = 0x4208
    PEEKSIGINFO = 0x4209
    GETSIGMASK = 0x420A
    SETSIGMASK = 0x420B
    GET_SYSCALL_INFO = 0x420E


class Option(IntFlag):
    SYSGOOD = 1
    FORK = 2
    VFORK = 4
    CLONE = 8
    EXEC = 16
    EXITKILL = 1 << 20


class Event(IntEnum):
    NONE = 0
    FORK = 1
    VFORK = 2
    CLONE = 3
    EXEC = 4
    STOP = 128


class Report(NamedTuple):
    """A tracee has stopped or ended."""

    tid: int
    ended: bool
    event: int
    number: int

    @property
    def at_syscall(self) -> bool:
        return not self.ended and self.number == _SYSCALL_TRAP

    @property
    def signal(self) -> int:
        """The signal that the thread is about to receive, or 0."""
        return 0 if self.ended or self.event or self.at_syscall else self.number

    @property
    def job_stopped(self) -> bool:
        return self.event == Event.STOP and self.number in _STOP_SIGNALS


class Syscall(NamedTuple):
    """Where a stopped thread is. It has a number only at the entry of a system call."""

    architecture: int
    pc: int
    number: int | None
    arguments: tuple[int, ...]


def _call(request: _Request, tid: int, address: object = 0, data: object = 0) -> int:
    ctypes.set_errno(0)
    result: int = LIBC.ptrace(request, tid, address, data)
    if result == -1 and ctypes.get_errno():
        raise last_error()
    return result


def _fetch(request: _Request, tid: int, size: int, address: object = 0) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    _call(request, tid, address, buffer)
    return buffer.raw


def _wait(tid: int | None, flags: int) -> Report | None:
    info = ctypes.create_string_buffer(_SIGINFO_BYTES)
    kind = os.P_ALL if tid is None else os.P_PID
    if LIBC.waitid(kind, tid or 0, info, flags | _OWN_TRACEES):
        if ctypes.get_errno() == errno.EINTR:
            return None
        raise last_error()
    _, code, reporter, status = _SIGINFO.unpack_from(info)
    ended = code in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED)
    return Report(reporter, ended, status >> 8, status & 0xFF)


def next_report(tid: int | None = None) -> Report | None:
    """Waits for one of the calling thread's tracees; None if a signal ended the wait.

    The report is left in place until the thread is resumed. Taking it would also take the signal
    that it announces, which would then be lost if dtl died.
    """
    return _wait(tid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)


def ready_report(tids: Iterable[int]) -> Report | None:
    """Likewise, of those among these threads that are tracees, and without waiting."""
    for tid in tids:
        with suppress(ChildProcessError):
            if (
                report := _wait(tid, os.WEXITED | os.WSTOPPED | os.WNOWAIT | os.WNOHANG)
            ) and report.tid:
                return report
    return None


def discard_report(tid: int) -> None:
    """Keeps a stopped thread from being reported again, or hands an ended one to its parent."""
    _wait(tid, os.WEXITED | os.WSTOPPED | os.WNOHANG)


def seize(tid: int, options: Option) -> None:
    """Becomes the thread's tracer, without stopping it."""
    _call(_Request.SEIZE, tid, 0, options)


def set_options(tid: int, options: Option) -> None:
    _call(_Request.SETOPTIONS, tid, 0, options)


def interrupt(tid: int) -> None:
    _call(_Request.INTERRUPT, tid)


def resume(tid: int) -> None:
    """Lets a stopped thread run, with no signal."""
    _call(_Request.CONT, tid)


def pass_on(report: Report, *, to_syscall: bool = False) -> None:
    """Lets the thread do what it would have done untraced: take its signal, or stay stopped."""
    if report.job_stopped:
        _call(_Request.LISTEN, report.tid)
    else:
        _call(_Request.SYSCALL if to_syscall else _Request.CONT, report.tid, 0, report.signal)


def detach(tid: int, with_signal: int = 0) -> None:
    _call(_Request.DETACH, tid, 0, with_signal)


def event_tid(tid: int) -> int:
    """The new thread of a fork or a clone; the former id of a thread that has called exec."""
    return int.from_bytes(_fetch(_Request.GETEVENTMSG, tid, 8), "little")


def signal_code(tid: int) -> int:
    """si_code of the signal that the thread is about to receive."""
    return int(_SIGINFO.unpack_from(_fetch(_Request.GETSIGINFO, tid, _SIGINFO_BYTES))[1])


def pending_signals(tid: int, limit: int = 64) -> list[tuple[int, int]]:
    """The number and si_code of signals that wait for this very thread."""
    buffer = ctypes.create_string_buffer(limit * _SIGINFO_BYTES)
    count = _call(_Request.PEEKSIGINFO, tid, struct.pack("=QIi", 0, 0, limit), buffer)
    return [_SIGINFO.unpack_from(buffer, n * _SIGINFO_BYTES)[:2] for n in range(count)]


def signal_mask(tid: int) -> int:
    return int.from_bytes(_fetch(_Request.GETSIGMASK, tid, 8, 8), "little")


def set_signal_mask(tid: int, mask: int) -> None:
    _call(_Request.SETSIGMASK, tid, 8, mask.to_bytes(8, "little"))


def position(tid: int) -> tuple[int, int]:
    """The thread's architecture, as audit numbers them, and its program counter."""
    architecture, pc = struct.unpack("=4xIQ", _fetch(_Request.GET_SYSCALL_INFO, tid, 16, 16))
    return architecture, pc


def syscall_at(tid: int) -> Syscall:
    size = _SYSCALL_INFO.size
    info = _fetch(_Request.GET_SYSCALL_INFO, tid, size, size)
    stage, architecture, pc, number, *arguments = _SYSCALL_INFO.unpack(info)
    return Syscall(architecture, pc, number if stage == _AT_ENTRY else None, tuple(arguments))


def set_rip(tid: int, address: int) -> None:
    _call(_Request.POKEUSER, tid, _RIP, address)


def peek(tid: int, address: int) -> bytes:
    return _call(_Request.PEEKTEXT, tid, address).to_bytes(8, "little", signed=True)


def poke(tid: int, address: int, word: bytes) -> None:
    _call(_Request.POKETEXT, tid, address, int.from_bytes(word, "little"))
