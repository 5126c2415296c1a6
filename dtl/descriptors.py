"""Descriptors of processes and of memory. Each failure is an OSError.

Python has these calls only if it was built against recent headers, and conda's is not.
"""

from __future__ import annotations

import ctypes
import os

P_PIDFD = 3

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on both architectures
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(os.fsencode(name), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    return _call(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(descriptor: int, number: int) -> None:
    _call(_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0)


def _call(*words: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, words)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
