"""Frees a target's untraced children of the breakpoints that they inherit.

A forked copy traps at every probed instruction, for nothing, until some link on that instruction
is closed: the kernel then looks at each process again. So a link is opened just to be closed.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence

from dtl.abi.linkage import Uprobes
from dtl.base.errors import DtlError
from dtl.kernel import links
from dtl.kernel.maps import Maps
from dtl.live.attachments import Attachments
from dtl.process import hooks, procfs

_INTERVAL = 0.25  # seconds; a run that is shorter than this does not pay for the watch


class ForkRelief:
    def __init__(self, maps: Maps, watches: Attachments, multi: bool) -> None:
        self._maps = maps
        self._watches = watches
        self._multi = multi
        self._due = time.monotonic() + _INTERVAL
        self._watched: set[int] = set()
        self._forks = b""
        self._thread: threading.Thread | None = None

    def poll(self, uprobes: Mapping[int, Sequence[Uprobes]]) -> None:
        """`uprobes` are those that are attached, by pid."""
        if (
            not uprobes
            or time.monotonic() < self._due
            or (self._thread and self._thread.is_alive())
        ):
            return
        self._due = time.monotonic() + _INTERVAL
        unwatched = uprobes.keys() - self._watched
        self._watched = set(uprobes)
        if unwatched:
            hook = hooks.fork_hook(unwatched)
            self._watches.add([hook._replace(points=()) if hook.entry in self._watches else hook])
        forks = self._maps[hooks.FORKS].memory[:8]
        if (any(forks) and forks != self._forks) or any(map(procfs.children, unwatched)):
            self._forks = forks
            distinct = {(p.path, p.sites): p for points in uprobes.values() for p in points}
            self._thread = threading.Thread(target=self._cycle, args=(list(distinct.values()),))
            self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._thread.join()

    def _cycle(self, points: Sequence[Uprobes]) -> None:
        program = links.idle_program(self._multi and links.has_uprobe_multi())
        opened: list[int] = []
        for point in points:
            with contextlib.suppress(DtlError):  # the child is only slower for it
                opened += links.attach(program, point, lambda _: None)
        links.detach(opened)
        program.close()
