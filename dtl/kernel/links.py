"""Attaches programs to uprobes, tracepoints and timers.

An attachment is a descriptor and nothing else, so the kernel undoes it however dtl ends.
"""

from __future__ import annotations

import errno
import functools
import os
import resource
import struct
import threading
from array import array
from collections.abc import Sequence

from dtl.abi.linkage import CPU_CLOCK, Counter, ProgramKind, Sampling, Site, Tracepoint, Uprobes
from dtl.base.errors import DtlError, Warn
from dtl.base.libc import ENOTSUPP, memfd_create
from dtl.kernel.compiler import INSTRUCTION, Function
from dtl.kernel.linker import Linked
from dtl.kernel.program import Program
from dtl.kernel.requirements import UPROBE_SOURCE, explain_failure, uprobe_problem
from dtl.kernel.syscalls import (
    Command,
    address,
    bpf,
    online_cpus,
    perf_event_open,
    synchronize_rcu,
)

_ATTACH_PERF_EVENT = 41
_EXCLUDE_USER, _EXCLUDE_KERNEL = 1 << 4, 1 << 5  # among the flags of perf_event_attr
_UPROBE_MULTI = struct.Struct("IIIIQQQQIII4x")
_REFUSALS = (ENOTSUPP, errno.EOPNOTSUPP, errno.ENOEXEC, errno.EINVAL, errno.EILSEQ)
_CLOSING_THREADS = 64
_CLOSING_THREADS_FOR_LARGE = 8
_LARGE_SITES = 16
_MANY_EVENTS = 500


class _LargeLink(int):
    """The descriptor of a link that has many sites."""


_RETURN_ZERO = INSTRUCTION.pack(0xB7, 0, 0, 0) + INSTRUCTION.pack(0x95, 0, 0, 0)
IDLE = Linked(_RETURN_ZERO, ((0, Function("dtl_idle", _RETURN_ZERO, False, 1, False, ())),))


def idle_program(multi: bool) -> Program:
    """A uprobe program that does nothing."""
    return Program(IDLE, ProgramKind.UPROBE, 8, multi)


@functools.cache
def has_uprobe_multi() -> bool:
    """Whether uprobe_multi exists, and covers all the threads of a process.

    Its first version fired in one thread alone. The fix came with a refusal of negative pids.
    """
    program = idle_program(multi=True)

    def failure(pid: int) -> int | None:
        try:
            os.close(_link_multi(program, Uprobes("/", "", pid, ()), [Site(0, 0)]))
        except OSError as error:
            return error.errno
        return None

    try:
        return failure(0) == errno.EBADF and failure(0xFFFFFFFF) == errno.EINVAL
    finally:
        program.close()


def attach(program: Program, point: Uprobes | Tracepoint | Sampling, warn: Warn) -> list[int]:
    """Descriptors that keep the program attached. A process that is gone gets none."""
    links: list[int] = []
    try:
        if isinstance(point, Uprobes):
            _attach_uprobes(program, point, links, warn)
        elif isinstance(point, Tracepoint):
            name = point.name.encode() + b"\0"
            attributes = struct.pack("QI4xQ", address(name), program.fd, point.cookie)
            links.append(bpf(Command.RAW_TRACEPOINT_OPEN, attributes))
        else:
            for cpu in online_cpus():
                event = _open_counter(point.counter, cpu, point.period)
                links.append(_link_event(program, event, point.cookie))
    except BaseException as error:
        detach(links)
        if isinstance(error, ProcessLookupError):
            return []
        if isinstance(error, OSError):
            raise explain_failure(f"cannot attach to {_describe(point)}", error) from None
        raise
    return links


def detach(links: Sequence[int]) -> None:
    """Each close waits out a grace period in the kernel, so they wait side by side.

    Before that, it takes a lock once for each site, and every fork on the machine queues for that
    lock behind all the closing threads. So few threads work on large links.
    """

    def close_all(share: Sequence[int]) -> None:
        for link in share:
            os.close(link)

    large = [link for link in links if isinstance(link, _LargeLink)]
    small = [link for link in links if not isinstance(link, _LargeLink)]
    threads = [
        threading.Thread(target=close_all, args=(group[n::most],))
        for group, most in ((small, _CLOSING_THREADS), (large, _CLOSING_THREADS_FOR_LARGE))
        for n in range(min(len(group), most))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def sampling_problem() -> str:
    """Why no timer can be set on a CPU, or ""."""
    try:
        os.close(_open_counter(CPU_CLOCK, online_cpus()[0], 0))
    except OSError as error:
        return str(explain_failure("cannot open the CPU clock", error))
    return ""


def wait_for_hits() -> None:
    """Return once each hit that is under way has been through all the programs of its site.

    Closing a uprobe's link waits for the threads that are in any uprobe or system call
    tracepoint, even if they were preempted there. The other tracepoints run under plain RCU.
    """
    if has_uprobe_multi():
        program = idle_program(multi=True)
        with open(memfd_create("dtl-wait"), "wb", buffering=0) as file:
            file.write(bytes(8))
            point = Uprobes(f"/proc/self/fd/{file.fileno()}", "dtl", os.getpid(), (Site(0, 0),))
            detach(attach(program, point, lambda _: None))
        program.close()
    synchronize_rcu()


def _describe(point: Uprobes | Tracepoint | Sampling) -> str:
    if isinstance(point, Uprobes):
        return f"{point.label} in process {point.pid}" if point.pid > 0 else point.label
    return f"the tracepoint {point.name}" if isinstance(point, Tracepoint) else point.counter.label


def _open_counter(counter: Counter, cpu: int, period: int) -> int:
    flags = _EXCLUDE_USER * (not counter.in_user) | _EXCLUDE_KERNEL * (not counter.in_kernel)
    return perf_event_open(
        counter.kind, counter.config, pid=-1, cpu=cpu, period=period, flags=flags
    )


def _attach_uprobes(program: Program, point: Uprobes, links: list[int], warn: Warn) -> None:
    if problem := uprobe_problem():
        raise DtlError(problem)
    if program.multi:
        batches = [point.sites] if point.sites else []
    else:
        batches = [(site,) for site in point.sites]
        allow_descriptors(len(batches))
        if len(batches) > _MANY_EVENTS:
            warn(
                f"without uprobe_multi, the kernel removes the {len(batches)} probes in "
                f"{point.label} one at a time, so dtl may take minutes to exit"
            )
    refused: list[int] = []
    while batches:
        sites = batches.pop()
        try:
            links.append((_link_multi if program.multi else _link_single)(program, point, sites))
        except OSError as error:
            if error.errno not in _REFUSALS:
                raise
            # One refused instruction fails its whole batch: halve it until that one is alone.
            if half := len(sites) // 2:
                batches += [sites[:half], sites[half:]]
            else:
                refused.append(sites[0].offset)
    if refused:
        shown = ", ".join(map(hex, sorted(refused)[:4])) + (", ..." if len(refused) > 4 else "")
        warn(
            f"skipped {len(refused)} instruction(s) of {point.label} that the kernel cannot "
            f"probe, or that another tracer has with another USDT semaphore, at file offset {shown}"
        )


def _link_multi(program: Program, point: Uprobes, sites: Sequence[Site]) -> int:
    path = os.fsencode(point.path) + b"\0"
    offsets, cookies, semaphores = (array("Q", c).tobytes() for c in zip(*sites, strict=True))
    arrays = map(address, (path, offsets, semaphores, cookies))
    pid = max(point.pid, 0)  # 0 is every process
    attributes = _UPROBE_MULTI.pack(
        program.fd, 0, program.attach_type, 0, *arrays, len(sites), point.on_return, pid
    )
    link = bpf(Command.LINK_CREATE, attributes)
    return _LargeLink(link) if len(sites) >= _LARGE_SITES else link


def _link_single(program: Program, point: Uprobes, sites: Sequence[Site]) -> int:
    """The older way, a perf event for each site. It too covers all the threads."""
    ((offset, cookie, semaphore),) = sites
    path = os.fsencode(point.path) + b"\0"
    config = semaphore << 32 | point.on_return
    extra = (address(path), offset)
    # An event for every process must name a CPU, but its program runs on all of them.
    pid, cpu = (point.pid, -1) if point.pid > 0 else (-1, online_cpus()[0])
    event = perf_event_open(_uprobe_event_type(), config, pid=pid, cpu=cpu, extra=extra)
    return _link_event(program, event, cookie)


def _link_event(program: Program, event: int, cookie: int) -> int:
    try:
        attributes = struct.pack("IIIIQ", program.fd, event, _ATTACH_PERF_EVENT, 0, cookie)
        return bpf(Command.LINK_CREATE, attributes)
    finally:
        os.close(event)  # the link holds it


@functools.cache
def _uprobe_event_type() -> int:
    with open(f"{UPROBE_SOURCE}/type") as file:
        return int(file.read())


def allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if len(os.listdir("/proc/self/fd")) + count + 256 > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
