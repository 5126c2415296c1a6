"""Notices, a little late, the changes in targets that cannot be held."""

from __future__ import annotations

import contextlib
import re
import threading

from dtl.base.tuples import NamedTuple
from dtl.process import procfs
from dtl.process.family import Change, Family, OnChange
from dtl.process.target import Target

_PERIOD = 0.05
_FILE_CODE = rb"(?m)^\S+ ..x. \S+ \S+ [1-9]\d*"


class _Snapshot(NamedTuple):
    program: bytes
    code: frozenset[bytes]


def _snapshot(pid: int) -> _Snapshot:
    code = []
    with contextlib.suppress(PermissionError):  # it has become another user's
        code = re.findall(_FILE_CODE, procfs.read(pid, "maps"))
    return _Snapshot(procfs.program(pid), frozenset(code))


class Watcher:
    def __init__(self, family: Family, on_change: OnChange, follow: bool) -> None:
        self._family = family
        self._on_change = on_change
        self._follow = follow
        self._seen: dict[Target, _Snapshot] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="dtl watcher", daemon=True)
        self._thread.start()

    def add(self, target: Target) -> None:
        self._seen[target] = _snapshot(target.pid)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _serve(self) -> None:
        while not self._closing.wait(_PERIOD):
            for target in list(self._seen):
                self._look_at(target)

    def _look_at(self, target: Target) -> None:
        before, now = self._seen[target], _snapshot(target.pid)
        if target.exited:
            del self._seen[target]
            return
        self._seen[target] = now
        if now.program and now.program != before.program:
            self._on_change(target.pid, Change.EXEC)
        elif now.code - before.code:
            self._on_change(target.pid, Change.LIBRARY)
        if self._follow:
            for child in self._family.adopt_children(target):
                self.add(child)
                self._on_change(child.pid, Change.FORK)
