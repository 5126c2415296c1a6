"""Says which probes miss calls because their code runs from elsewhere than its file.

The kernel ties a uprobe to an offset in a file, so it can fire nowhere else.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import partial

from dtl.base.errors import Warn
from dtl.binary.breakpoints import Breakpoints
from dtl.binary.mappings import proc_directory, read_memory
from dtl.binary.module import Module
from dtl.binary.moved_code import copied_code
from dtl.live.probed_code import Layout
from dtl.providers.pid.names import shown

_MOST_NAMED = 3
_PATIENCE = 0.25  # seconds; a copy is often just a step on the way to replacing the original


class MovedProbes:
    def __init__(self, breakpoints: Breakpoints, warn: Warn, *, nodemangle: bool) -> None:
        self._breakpoints = breakpoints
        self._warn = warn
        self._nodemangle = nodemangle
        self._copied: dict[tuple[int, Module], set[int]] = {}  # that are still to be reported
        self._reported: dict[tuple[int, Module, bool], set[int]] = {}
        self._due = 0.0

    def look_for_replacements(self, layout: Layout) -> None:
        lost: dict[Module, set[int]] = {}
        for mapping, module, bias in layout.replacements:
            inside = self._breakpoints.between(module, mapping.start - bias, mapping.end - bias)
            lost.setdefault(module, set()).update(inside)
        for module, addresses in lost.items():
            if names := self._unreported(layout.pid, module, addresses, replaced=True):
                self._warn(
                    f"probes in {names} cannot fire: pid {layout.pid} has replaced that code with"
                    " a copy that is not in the file, as huge-page loaders do; profile-N and"
                    " ustack() still see it"
                )

    def look_for_copies(self, layout: Layout) -> None:
        """Those made before the probes were placed have no breakpoints to be found by."""
        modules = [x.module for x in layout.loaded if self._breakpoints.addresses(x.module)]
        replacing = {each.mapping.start for each in layout.replacements}
        memory = partial(read_memory, proc_directory(layout.pid))
        for mapping in layout.filled_by_process:
            if mapping.executable and mapping.start not in replacing:
                for copy in copied_code(mapping, modules, memory):
                    end = copy.address + copy.end - copy.start
                    inside = self._breakpoints.between(copy.module, copy.address, end)
                    self.note_copy(layout.pid, copy.module, inside)

    def note_copy(self, pid: int, module: Module, addresses: Iterable[int]) -> None:
        self._copied.setdefault((pid, module), set()).update(addresses)
        self._due = time.monotonic() + _PATIENCE

    def report_copies(self, *, now: bool = False) -> None:
        while self._copied and (now or time.monotonic() > self._due):
            (pid, module), addresses = self._copied.popitem()
            addresses -= self._reported.get((pid, module, True), set())
            if names := self._unreported(pid, module, addresses, replaced=False):
                self._warn(
                    f"probes in {names} may miss calls: pid {pid} has copied that code to other"
                    " memory, where they cannot fire"
                )

    def _unreported(self, pid: int, module: Module, addresses: set[int], *, replaced: bool) -> str:
        """The functions of those addresses that are news, as in libc.so.6`a, b, c and 40 more."""
        reported = self._reported.setdefault((pid, module, replaced), set())
        fresh = sorted(addresses - reported)
        reported |= addresses
        covering = module.functions.covering
        names = list(dict.fromkeys(f.name if (f := covering(a)) else hex(a) for a in fresh))
        listed = ", ".join(shown(name, self._nodemangle) for name in names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return listed and f"{module.name}`{listed}{more}"
