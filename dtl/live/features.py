"""What this kernel's uprobes can do. Each answer comes from a trial on a page of dtl's own."""

from __future__ import annotations

import functools
import mmap
import os
import threading

from dtl.abi.linkage import ProgramKind, Site, Uprobes
from dtl.base.errors import DtlError
from dtl.base.libc import memfd_create
from dtl.binary.breakpoints import NOP10
from dtl.kernel import links
from dtl.kernel.program import SESSION, Program
from dtl.providers.base import Feature


@functools.cache
def kernel_has(feature: Feature) -> bool:
    if os.uname().machine != "x86_64":  # no other has a use for them
        return False
    try:
        if feature is Feature.SESSIONS:
            return _accepts(Program(links.IDLE, ProgramKind.UPROBE, 8, True, SESSION), b"\x90")
        # Kernels that have no use for this nop refuse it, for its prefix.
        return _accepts(links.idle_program(links.has_uprobe_multi()), NOP10)
    except (OSError, DtlError):
        return False


def _accepts(program: Program, code: bytes) -> bool:
    """The kernel looks at an instruction only where it is mapped. It is never run."""
    protection = mmap.PROT_READ | mmap.PROT_EXEC
    try:
        with open(memfd_create("dtl-trial"), "w+b", buffering=0) as file:
            file.write(code.ljust(mmap.PAGESIZE, b"\0"))
            point = Uprobes(f"/proc/self/fd/{file.fileno()}", "dtl", os.getpid(), (Site(0, 0),))
            with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, protection):
                opened = links.attach(program, point, lambda _: None)
    finally:
        program.close()
    # Closing a link waits out a grace period, which the trace's start need not.
    threading.Thread(target=links.detach, args=(opened,), name="dtl detach").start()
    return bool(opened)
