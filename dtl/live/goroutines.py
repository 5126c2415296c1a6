"""Tells the kernel's programs how to find the goroutines of each traced Go process."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.layout import WORD
from dtl.abi.linkage import Library
from dtl.abi.scope import Extent
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.binary.go_module import is_go
from dtl.binary.mappings import live_thread, proc_directory, read_memory
from dtl.builtins.goroutines import GO_PROCESS, GO_PROCESSES
from dtl.ir.tree import Clause
from dtl.kernel.maps import Maps
from dtl.process import procfs
from dtl.providers.base import Context

if TYPE_CHECKING:
    from dtl.binary.link_map import Loaded

_PID = struct.Struct("<I")
_ROW = GO_PROCESS.codec(
    "serial", "code_bytes", "tls_offset", "tls_slot", "g_m", "g_goid", "g_startpc", "m_curg"
)
_MEMBERS = ("g.m", "g.goid", "g.startpc", "m.curg", "g.atomicstatus")
_EXEC_BITS = header("self.h")["DTL_EXEC_BITS"]
_WORD = (1 << 64) - 1
_DEAD, _BEING_SCANNED = 6, 0x1000  # _Gdead, and the bit that the collector adds to any status


class Owner(NamedTuple):
    """As struct dtl_owner."""

    id: int
    serial: int
    g: int
    goid: int


class _Process(NamedTuple):
    serial: int
    program: bytes  # as procfs.program had it
    goid_at: int  # offsets in a g
    status_at: int


class Goroutines:
    def __init__(self, maps: Maps, context: Context) -> None:
        self._maps, self._context = maps, context
        self._processes: dict[int, _Process] = {}
        self._serials = itertools.count(step=1 << _EXEC_BITS)
        self.departures = 0  # how many processes have been forgotten

    def __contains__(self, pid: int) -> bool:
        return pid in self._processes

    def prepare_for(self, clauses: Iterable[Clause]) -> None:
        """Prepares the targets, and any other process that these clauses have probes in."""
        scopes = {p.scope for clause in clauses for each in clause.enablings for p in each.probes}
        probed = [each.key for each in scopes if each.extent is Extent.PROCESS]
        for pid in {*self._context.targets(), *probed}:
            assert isinstance(pid, int)
            self.prepare(pid)

    def library(self, awaits_more: bool) -> Library:
        """For programs that are linked now, though a Go process may still turn up."""
        return Library(constants={"meets_go": bool(self._processes or awaits_more)})

    def prepare(self, pid: int) -> None:
        """Call it for a new process, and again when the process has new code."""
        program = procfs.program(live_thread(pid))
        try:
            if program and (home := self._home(pid)):
                self._describe(pid, program, home)
        except DtlError as error:
            self._context.warn(
                f"in any Go code of pid {pid}, self-> follows the thread and not the goroutine, "
                f"and goid is an error: {error}"
            )

    def forget(self, pid: int) -> None:
        if self._processes.pop(pid, None):
            self._maps[GO_PROCESSES.name].delete(_PID.pack(pid))
            self.departures += 1

    def ended(self, pid: int, owners: Iterable[Owner]) -> set[Owner]:
        """Those of a process's goroutines that are certain to have ended."""
        if pid not in self:
            return set(owners)
        _, program, goid_at, status_at = self._processes[pid]
        directory, size, found = proc_directory(pid), max(goid_at, status_at) + WORD, set()
        for owner in owners:
            if len(data := read_memory(directory, owner.g, size)) == size:
                (status,) = struct.unpack_from("<I", data, status_at)
                (goid,) = struct.unpack_from("<Q", data, goid_at)
                if goid != owner.goid or status & ~_BEING_SCANNED == _DEAD:
                    found.add(owner)
        # After an exec that dtl has not seen, this is another program's memory.
        return found if procfs.program(live_thread(pid)) == program else set()

    def _home(self, pid: int) -> Loaded | None:
        """The module with the runtime. A Go program's plug-ins share its own."""
        homes = [each for each in self._context.modules.loaded(pid) if _has_go(each)]
        if len(homes) > 1 and not homes[0].is_program:
            self._context.warn(
                f"pid {pid} has several Go runtimes; self-> and goid know only the goroutines of "
                f"{homes[0].module.name}"
            )
        return homes[0] if homes else None

    def _describe(self, pid: int, program: bytes, home: Loaded) -> None:
        from dtl.binary.go_runtime import GoTls, find_go_runtime

        runtime = find_go_runtime(home.module)
        if runtime is None or not runtime.offsets.keys() >= set(_MEMBERS):
            raise DtlError(f"dtl does not know the Go runtime of {home.module.path}")
        m, goid, startpc, curg, status = map(runtime.offset, _MEMBERS)
        tls = runtime.tls or GoTls()
        slot = tls.slot and home.bias + tls.slot & _WORD
        start, end, _ = map(int, program.split())
        self._maps.declare([GO_PROCESSES])
        serial = self._processes[pid].serial if pid in self else next(self._serials) % (1 << 32)
        row = _ROW.pack(serial, end - start, tls.offset & _WORD, slot, m, goid, startpc, curg)
        self._maps[GO_PROCESSES.name].update(_PID.pack(pid), row)
        self._processes[pid] = _Process(serial, program, goid, status)


def _has_go(loaded: Loaded) -> bool:
    module = loaded.module
    return module.attempt("headers", lambda: is_go(module.elf), False)
