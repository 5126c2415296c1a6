"""What a breakpoint costs on this machine, measured on a few instructions in dtl's own process."""

from __future__ import annotations

import ctypes
import mmap
import os
import time
from collections.abc import Callable

from dtl.abi.linkage import Site, Uprobes
from dtl.arch.machines import host
from dtl.base.libc import LIBC, checked, memfd_create
from dtl.kernel import links
from dtl.providers.base import Trap

_CALLS = 500
_ROUNDS = 5


def measure_traps(multi: bool) -> dict[Trap, int]:
    """Nanoseconds for each kind of trap."""
    emulated, stepped = host().trap_samples
    offsets = {Trap.EMULATED: 0, Trap.STEPPED: len(emulated)}
    program = links.idle_program(multi and links.has_uprobe_multi())
    with open(memfd_create("dtl-traps"), "w+b", buffering=0) as file:
        file.write(emulated + stepped)
        protection = mmap.PROT_READ | mmap.PROT_EXEC
        code = _map(file.fileno(), protection)
        functions = {trap: ctypes.CFUNCTYPE(None)(code + at) for trap, at in offsets.items()}
        before = {trap: _time(function) for trap, function in functions.items()}
        sites = tuple(Site(offset, 0) for offset in offsets.values())
        point = Uprobes(f"/proc/self/fd/{file.fileno()}", "dtl", os.getpid(), sites)
        opened = links.attach(program, point, lambda _: None)
        costs = {trap: max(0, _time(each) - before[trap]) for trap, each in functions.items()}
        links.detach(opened)
        program.close()
        LIBC.munmap(ctypes.c_void_p(code), ctypes.c_size_t(mmap.PAGESIZE))
    return {Trap.NONE: 0, **costs}


def _map(descriptor: int, protection: int) -> int:
    """Python's mmap does not give the address of memory that is not writable."""
    LIBC.mmap.restype = ctypes.c_long
    size, offset = ctypes.c_size_t(mmap.PAGESIZE), ctypes.c_long(0)
    return checked(LIBC.mmap(None, size, protection, mmap.MAP_PRIVATE, descriptor, offset))


def _time(function: Callable[[], object]) -> int:
    """Nanoseconds a call, in the round that was least disturbed."""
    rounds = []
    for _ in range(_ROUNDS):
        started = time.perf_counter_ns()
        for _ in range(_CALLS):
            function()
        rounds.append((time.perf_counter_ns() - started) // _CALLS)
    return min(rounds)
