"""bpf(2) and perf_event_open(2). Each failure is an OSError."""

from __future__ import annotations

import ctypes
import os
import struct
import time
from collections.abc import Callable
from enum import IntEnum
from functools import partial

from dtl.base.libc import checked, syscall

MACHINE = os.uname().machine

_NUMBERS = {"x86_64": (321, 298, 324), "aarch64": (280, 241, 283)}
_BPF, _PERF_EVENT_OPEN, _MEMBARRIER = _NUMBERS.get(MACHINE, (-1, -1, -1))
_MEMBARRIER_GLOBAL = 1
_PERF_FLAG_FD_CLOEXEC = 8
_PERF_ATTR_BYTES = 128


class Command(IntEnum):
    MAP_CREATE = 0
    MAP_LOOKUP_ELEM = 1
    MAP_UPDATE_ELEM = 2
    MAP_DELETE_ELEM = 3
    PROG_LOAD = 5
    PROG_TEST_RUN = 10
    OBJ_GET_INFO_BY_FD = 15
    RAW_TRACEPOINT_OPEN = 17
    BTF_LOAD = 18
    BTF_GET_FD_BY_ID = 19
    BTF_GET_NEXT_ID = 23
    MAP_LOOKUP_BATCH = 24
    MAP_UPDATE_BATCH = 26
    MAP_DELETE_BATCH = 27
    LINK_CREATE = 28
    ENABLE_STATS = 32
    ITER_CREATE = 33


def address(buffer: bytes | bytearray) -> int:
    """Where the buffer's bytes lie. The caller keeps the buffer alive while the kernel looks."""
    if isinstance(buffer, bytearray):
        return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    return ctypes.cast(ctypes.c_char_p(buffer), ctypes.c_void_p).value or 0


def bpf(command: Command, attributes: bytes | bytearray) -> int:
    """Commands that write results into their attributes take a bytearray."""
    return checked(syscall(_BPF, command, address(attributes), len(attributes), 0, 0))


def repeatable(command: Command, attributes: bytearray) -> Callable[[], int]:
    """A brief call of bpf(2), made ready to be repeated. It gives -1 and sets errno on failure.

    It keeps the interpreter's lock, which would cost more to give up than the call does.
    """
    call = ctypes.PyDLL(None, use_errno=True).syscall
    buffer = (ctypes.c_char * len(attributes)).from_buffer(attributes)
    number, kind, size = map(ctypes.c_long, (_BPF, command, len(attributes)))
    return partial(call, number, kind, buffer, size)


def object_info(descriptor: int, info: bytearray) -> None:
    """Fills in the start of the struct that describes a program, or a BTF image."""
    request = struct.pack("IIQ", descriptor, len(info), address(info))
    bpf(Command.OBJ_GET_INFO_BY_FD, bytearray(request))


def perf_event_open(
    kind: int,
    config: int,
    *,
    pid: int,
    cpu: int,
    period: int = 1,
    extra: tuple[int, int] = (0, 0),
    flags: int = 0,
    breakpoint: int = 0,
    tag: int = 0,
) -> int:
    """`extra` is config1 and config2, `flags` the word of bit-fields, and `tag` sig_data."""
    attributes = bytearray(_PERF_ATTR_BYTES)
    struct.pack_into("IIQQ", attributes, 0, kind, _PERF_ATTR_BYTES, config, period)
    struct.pack_into("Q", attributes, 40, flags)
    struct.pack_into("=IQQ", attributes, 52, breakpoint, *extra)
    struct.pack_into("Q", attributes, 120, tag)
    pointer = address(attributes)
    return checked(syscall(_PERF_EVENT_OPEN, pointer, pid, cpu, -1, _PERF_FLAG_FD_CLOEXEC))


def synchronize_rcu() -> None:
    """Wait for a grace period. A kernel with tickless CPUs will not, so there it is a pause."""
    if syscall(_MEMBARRIER, _MEMBARRIER_GLOBAL, 0, 0, 0, 0):
        time.sleep(0.05)


def online_cpus() -> list[int]:
    with open("/sys/devices/system/cpu/online") as file:
        ranges = [part.split("-") for part in file.read().strip().split(",")]
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]
