"""The C library, for calls that Python lacks. Each failure is an OSError.

Python has pidfds and memfds only if it was built against recent headers, and conda's is not.
Every function named here or through `LIBC` must exist in musl as well as in glibc.
"""

from __future__ import annotations

import ctypes
import os

ENOTSUPP = 524  # the kernel's own, which the C library has no name for
P_PIDFD = 3
LIBC = ctypes.CDLL(None, use_errno=True)

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on both architectures
_TGKILL, _STATX = (131, 291) if os.uname().machine == "aarch64" else (234, 332)
_MFD_CLOEXEC = 1
_AT_EMPTY_PATH = 0x1000
_STATX_BYTES = 256

syscall = LIBC.syscall
syscall.restype = ctypes.c_long
syscall.argtypes = [ctypes.c_long] * 6


def last_error() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, "not supported" if number == ENOTSUPP else os.strerror(number))


def checked(result: int) -> int:
    if result < 0:
        raise last_error()
    return result


def memfd_create(name: str) -> int:
    return checked(LIBC.memfd_create(os.fsencode(name), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    return checked(syscall(_PIDFD_OPEN, pid, 0, 0, 0, 0))


def pidfd_send_signal(descriptor: int, number: int) -> None:
    checked(syscall(_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0, 0))


def statx(descriptor: int, mask: int) -> bytes:
    """The struct statx of an open file."""
    path, result = ctypes.create_string_buffer(1), ctypes.create_string_buffer(_STATX_BYTES)
    path_at, result_at = ctypes.addressof(path), ctypes.addressof(result)
    checked(syscall(_STATX, descriptor, path_at, _AT_EMPTY_PATH, mask, result_at))
    return result.raw


def tgkill(pid: int, tid: int, number: int) -> None:
    """Sends a signal to one thread."""
    checked(syscall(_TGKILL, pid, tid, number, 0, 0))
