"""The processes that `$target` stands for. Any thread may use it."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable
from enum import StrEnum

from dtl.process import procfs
from dtl.process.target import Target


class Change(StrEnum):
    LIBRARY = "library"  # it has mapped code from a file
    FORK = "fork"  # it is new
    EXEC = "exec"
    THREAD_EXEC = "thread-exec"  # by another thread than the main one, to which uprobes were tied


OnChange = Callable[[int, Change], None]


class Family:
    def __init__(self, admits: Callable[[int], bool]) -> None:
        """`admits` says of a process that nobody named whether it may be a member."""
        self._admits = admits
        self._members: dict[int, Target] = {}
        self._departed: list[Target] = []
        self._exits = select.epoll()
        self._lock = threading.RLock()

    def fileno(self) -> int:
        return self._exits.fileno()

    def add(self, target: Target) -> None:
        with self._lock:
            if target.pid in self._members:
                self._retire(target.pid)
            self._members[target.pid] = target
            self._exits.register(target, select.EPOLLIN)

    def adopt(self, pid: int) -> Target | None:
        """Adds a descendant; None if it is a member already, has exited, or may not be one."""
        with self._lock:
            if pid == os.getpid() or ((known := self.get(pid)) and not known.exited):
                return None
            try:
                target = Target(pid)
            except OSError:
                return None
            if not self._admits(pid) or target.exited:
                target.close()
                return None
            self.add(target)
            return target

    def adopt_children(self, parent: Target) -> list[Target]:
        return [child for pid in procfs.children(parent.pid) if (child := self.adopt(pid))]

    def remove(self, pid: int) -> None:
        """It is collected as if it had exited."""
        with self._lock:
            if pid in self._members:
                self._retire(pid)

    def get(self, pid: int) -> Target | None:
        return self._members.get(pid)

    def living(self) -> list[Target]:
        with self._lock:
            ended = {descriptor for descriptor, _ in self._exits.poll(0, len(self._members) + 1)}
            return [target for target in self._members.values() if target.fileno() not in ended]

    def collect(self) -> list[Target]:
        """Removes and returns the members that have exited."""
        with self._lock:
            for pid in self._members.keys() - {target.pid for target in self.living()}:
                self._retire(pid)
            departed, self._departed = self._departed, []
            return departed

    def close(self) -> None:
        with self._lock:
            for pid in list(self._members):
                self._retire(pid)
            self._departed.clear()

    def _retire(self, pid: int) -> None:
        target = self._members.pop(pid)
        self._exits.unregister(target)
        target.close()
        self._departed.append(target)
