"""Perf events on the processor's debug registers, in all the threads of a process."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from dtl.abi.linkage import Watch
from dtl.base.errors import DtlError
from dtl.kernel import links
from dtl.kernel.program import Program
from dtl.kernel.requirements import explain_failure
from dtl.kernel.syscalls import perf_event_open

_PERF_TYPE_BREAKPOINT = 5
_ON_WRITE, _ON_READ_OR_WRITE = 2, 3
# Bits of perf_event_attr: disabled, inherit, exclude_kernel, exclude_hv, inherit_thread and
# remove_on_exec. So new threads have the event, and new processes and programs do not.
_FLAGS = sum(1 << bit for bit in (0, 1, 5, 6, 35, 36))
_ENABLE, _DISABLE, _SET_BPF = 0x2400, 0x2401, 0x40042408
_MOST_ROUNDS = 16
_STUCK = 100  # traps for one access

_serials = itertools.count(1)


def parts(address: int, size: int) -> Iterator[tuple[int, int]]:
    """A register covers 1, 2, 4 or 8 bytes, at a multiple of that."""
    while size:
        step = next(n for n in (8, 4, 2, 1) if n <= size and not address % n)
        yield address, step
        address, size = address + step, size - step


def set_watchpoints(
    program: Program, watches: Sequence[Watch], threads: Callable[[], set[int]]
) -> dict[int, list[int]]:
    """Gives the events' descriptors, by the key of their watch. The process runs on meanwhile.

    A thread that starts meanwhile has inherited all of the events, the first few or none. It gets
    them again, last first, as far as it has registers; providers/c/watch.h drops the repeats.
    """
    events: dict[int, list[int]] = {each.key: [] for each in watches}
    wanted = [(each, part) for each in watches for part in parts(each.address, each.size)]
    seen: set[int] = set()
    try:
        for is_late in map(bool, range(_MOST_ROUNDS)):
            if not (fresh := threads() - seen):
                break
            seen |= fresh
            links.allow_descriptors(len(fresh) * len(wanted))
            for tid, (watch, part) in itertools.product(fresh, wanted[:: -1 if is_late else 1]):
                try:
                    events[watch.key].append(_open(program, watch, part, tid))
                except ProcessLookupError:
                    continue
                except OSError as error:
                    if not (is_late and error.errno == errno.ENOSPC):
                        raise _failure(watch, tid, error) from None
    except BaseException:
        links.detach([event for each in events.values() for event in each])
        raise
    return events


def _open(program: Program, watch: Watch, part: tuple[int, int], tid: int) -> int:
    event = perf_event_open(
        _PERF_TYPE_BREAKPOINT,
        0,
        pid=tid,
        cpu=-1,
        extra=part,
        flags=_FLAGS,
        breakpoint=_ON_READ_OR_WRITE if watch.reads else _ON_WRITE,
        tag=next(_serials) << 32 | watch.key,
    )
    try:
        fcntl.ioctl(event, _SET_BPF, program.fd)
        fcntl.ioctl(event, _ENABLE, 0)
    except BaseException:
        os.close(event)
        raise
    return event


def _failure(watch: Watch, tid: int, error: OSError) -> DtlError:
    if error.errno == errno.ENOSPC:
        needed = len(list(parts(watch.address, watch.size)))
        return DtlError(
            f"no debug register is free for {watch.label} in thread {tid}: most processors have "
            "four, which all watchpoints and debuggers share"
            + f", and this one is not aligned, so it takes {needed}"
            * (needed > 1)
        )
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):
        return DtlError(f"cannot watch {watch.label}: this machine has no hardware watchpoints")
    return explain_failure(f"cannot watch {watch.label}", error)


def _count(event: int) -> int:
    return int.from_bytes(os.read(event, 8), "little")


def remove_watchpoint(events: Sequence[int]) -> int:
    """Gives the kernel's count of its traps. None is still under way by then."""
    try:
        for event in events:
            fcntl.ioctl(event, _DISABLE, 0)
        return sum(map(_count, events))
    finally:
        links.detach(events)


def steps_over(program: Program) -> bool:
    """Whether a thread gets past a watchpoint, as tried on one of dtl's own.

    On aarch64 the trap comes before the access, and some kernels before 6.6 fail to step over it
    if the event has a BPF program. The thread then traps for as long as the watchpoint is set.
    """
    word, ready = ctypes.c_uint64(), threading.Event()
    watch = Watch(0, "a trial", ctypes.addressof(word), ctypes.sizeof(word), False)

    def write() -> None:
        ready.wait()
        ctypes.memset(watch.address, 1, 1)  # which lets go of the GIL

    thread = threading.Thread(target=write, name="dtl trial")
    thread.start()
    try:
        events = set_watchpoints(program, [watch], lambda: {thread.native_id or 0})[0]
    finally:
        ready.set()
    while thread.is_alive() and sum(map(_count, events)) < _STUCK:
        thread.join(0.01)
    return remove_watchpoint(events) < _STUCK
