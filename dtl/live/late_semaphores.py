"""Holds USDT probes back until the kernel would raise the right semaphore.

The kernel is told a semaphore's offset in the file, and counts in the first writable mapping of
that offset. lld and mold start a module's data in the page of the file in which its RELRO segment
ends. So that page is mapped twice, and the wrong mapping comes first until the loader has made it
read-only.
"""

from __future__ import annotations

import mmap
import struct
import threading
import time
from collections.abc import Iterator

from dtl.abi.linkage import Uprobes
from dtl.abi.scope import Scope
from dtl.binary.mappings import proc_directory, read_memory
from dtl.binary.module import Module
from dtl.kernel import links
from dtl.kernel.maps import Maps
from dtl.kernel.program import Program
from dtl.live.probed_code import Layout, address_in
from dtl.process.hooks import RELOCATING
from dtl.providers.base import Context

_DOWN = bytes(2)
_INTERVAL = 0.25  # seconds


class _Late:
    def __init__(self, program: Program, point: Uprobes, module: Module) -> None:
        self.program, self.point, self.module = program, point, module
        self.links: list[int] = []
        self.relocating = False  # the module is mapped, but not ready


class LateSemaphores:
    """Those of one set of attachments."""

    def __init__(self, context: Context, maps: Maps) -> None:
        maps.declare([RELOCATING])
        self._context = context
        self._maps = maps
        self._reviewing = threading.RLock()  # a budget's thread reviews too
        self._late: dict[int, list[_Late]] = {}  # by pid
        self._due = 0.0
        self.withheld = False  # `review` is to attach nothing

    @property
    def awaits_relocation(self) -> bool:
        return any(late.relocating for each in self._late.values() for late in each)

    def attached(self) -> Iterator[Uprobes]:
        return (late.point for each in list(self._late.values()) for late in each if late.links)

    def take(self, program: Program, point: Uprobes) -> Uprobes:
        """Takes over the sites that may have to wait, until `review`, and gives the others."""
        if not any(site.semaphore for site in point.sites):
            return point
        for (module, *_), _ in Layout(point.pid, self._context.modules).holders(point):
            if late := {site for site in point.sites if _is_mapped_twice(module, site.semaphore)}:
                if point.pid < 0:  # nothing holds a new process until it has relocated
                    self._context.warn(
                        f"USDT probes in {point.label} may not fire in processes that start later:"
                        " the kernel raises their semaphores in the wrong page; trace with"
                        " -x follow or --cgroup, or link it with -z norelro or with GNU ld"
                    )
                    break
                taken = _Late(program, point._replace(sites=tuple(sorted(late))), module)
                self._late.setdefault(point.pid, []).append(taken)
                return point._replace(sites=tuple(x for x in point.sites if x not in late))
        return point

    def review(self, pid: int) -> None:
        """Attaches what is ready. Detaches the rest, as its module may be about to load again."""
        with self._reviewing:
            if entries := self._late.get(pid):
                self._review(pid, entries)

    def _review(self, pid: int, entries: list[_Late]) -> None:
        layout = Layout(pid, self._context.modules)
        for late in entries:
            is_mapped, addresses = _semaphore_addresses(layout, late)
            late.relocating = is_mapped and not addresses
            if not addresses:
                stale, late.links = late.links, []
                links.detach(stale)
                continue
            if self.withheld:
                continue
            late.links = late.links or links.attach(late.program, late.point, self._context.warn)
            values = [read_memory(proc_directory(pid), each, len(_DOWN)) for each in addresses]
            if _DOWN in values and late.links:
                self._warn(
                    late,
                    "it was loaded again while they were in place, and the kernel then raises"
                    " their semaphores in the wrong page",
                )
        table, key = self._maps[RELOCATING.name], struct.pack("I", pid)
        table.update(key, b"\1") if any(x.relocating for x in entries) else table.delete(key)

    def poll(self) -> None:
        """For processes that are not held, and so do not tell when to `review` them."""
        if time.monotonic() > self._due:
            self._due = time.monotonic() + _INTERVAL
            self.review_all()

    def review_all(self) -> None:
        for pid in list(self._late):
            self.review(pid)

    def release(self, scope: Scope | None) -> list[int]:
        """The links of one scope, or of all, for the caller to close. `review` makes new ones."""
        released = []
        with self._reviewing:
            for pid, entries in list(self._late.items()):
                for late in entries if scope in (None, Scope.of_process(pid)) else ():
                    released += late.links
                    late.links = []
        return released

    def forget(self, pid: int) -> None:
        """To be called after `release`. It reports the probes that have waited in vain."""
        if entries := self._late.pop(pid, None):
            self._maps[RELOCATING.name].delete(struct.pack("I", pid))
        for late in entries or ():
            if late.relocating:
                self._warn(
                    late,
                    "the kernel cannot raise their semaphores while its RELRO segment is writable,"
                    " which it still was; link it with -z norelro or with GNU ld",
                )

    def forget_all(self) -> None:
        for pid in list(self._late):
            self.forget(pid)

    def _warn(self, late: _Late, reason: str) -> None:
        point = late.point
        self._context.warn(f"USDT probes in {point.label} cannot fire in pid {point.pid}: {reason}")


def _is_mapped_twice(module: Module, semaphore: int) -> bool:
    """Whether an earlier writable segment reaches into the semaphore's page of the file."""
    address = address_in(module, semaphore) if semaphore else None
    offset = semaphore - module.elf.blob.start
    return address is not None and any(
        segment.writable
        and segment.address + segment.file_size <= address
        and segment.offset // mmap.PAGESIZE <= offset // mmap.PAGESIZE
        and offset // mmap.PAGESIZE <= (segment.offset + segment.file_size - 1) // mmap.PAGESIZE
        for segment in module.segments
    )


def _semaphore_addresses(layout: Layout, late: _Late) -> tuple[bool, list[int]]:
    """Whether the module is mapped; and its semaphores, if the kernel would choose them all."""
    loads = [each for each in layout.loaded if each.module is late.module]
    files = {(mapping.device, mapping.inode) for each in loads for mapping in each.mappings}
    writable = [
        mapping
        for mapping in layout.mappings
        if mapping.inode and (mapping.device, mapping.inode) in files
        if mapping.permissions[1::2] == "wp"
    ]
    addresses = []
    for offset in {site.semaphore for site in late.point.sites}:
        holding = (m for m in writable if 0 <= offset - m.offset < m.end - m.start)
        chosen = next((m.start + offset - m.offset for m in holding), 0)
        if not any(chosen - each.bias == address_in(late.module, offset) for each in loads):
            return bool(loads), []
        addresses.append(chosen)
    return True, addresses
