"""The file system as each process sees it, kept for when the process has gone."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from typing import TypeVar

from dtl.base.tuples import NamedTuple
from dtl.binary.files import Root
from dtl.binary.mappings import proc_directory

KEPT_DEAD = 256  # processes
_MOST_REMEMBERED = 1 << 14
_IDS = re.compile(rb"\n(NSpid|Uid):(.*)")

K = TypeVar("K")
T = TypeVar("T")


class View(NamedTuple):
    """A process as it looks from inside its own namespaces."""

    root: Root
    own_pid: int
    users: tuple[int, ...]


class Roots:
    """Processes that see the same file system share a Root. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._roots: dict[tuple[int, int, int], Root] = {}
        self._views: dict[int, View] = {}

    def all(self) -> list[Root]:
        with self._lock:
            return list(self._roots.values())

    def root(self, pid: int) -> Root | None:
        view = self.view(pid)
        return view.root if view else None

    def view(self, pid: int) -> View | None:
        """As it is now, or as it was when the process was last seen."""
        directory = proc_directory(pid)
        namespace = f"{directory}/ns/mnt"
        with self._lock:
            with contextlib.suppress(OSError):
                top, mounts = os.stat(f"{directory}/root"), os.stat(namespace).st_ino
                key = (top.st_dev, top.st_ino, mounts)
                if key not in self._roots:
                    foreign = mounts != os.stat("/proc/self/ns/mnt").st_ino
                    self._roots[key] = Root(f"{directory}/root", namespace if foreign else None)
                remember(self._views, pid, View(self._roots[key], *_own_pid_and_users(pid)))
            return self._views.get(pid)

    def __len__(self) -> int:
        return len(self._views)

    def forget_the_dead(self) -> set[int]:
        """Gives their pids. The latest stay, since what they did may not have been read yet.

        A root holds its mount namespace, and so a container's mounts, until nothing refers to it.
        """
        with self._lock:
            dead = [pid for pid in self._views if not os.path.exists(f"/proc/{pid}")]
            gone = set(dead[:-KEPT_DEAD])
            self._views = {pid: view for pid, view in self._views.items() if pid not in gone}
            seen = {view.root for view in self._views.values()}
            self._roots = {key: root for key, root in self._roots.items() if root in seen}
        return gone

    def close(self) -> None:
        for root in self.all():
            root.close()


def remember(table: dict[K, T], key: K, value: T) -> None:
    """For a table that grows with every process: the entry that was set longest ago makes room."""
    table.pop(key, None)
    table[key] = value
    if len(table) > _MOST_REMEMBERED:
        del table[next(iter(table))]


def _own_pid_and_users(pid: int) -> tuple[int, tuple[int, ...]]:
    with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        status = {key: value.split() for key, value in _IDS.findall(file.readall())}
    return int(status.get(b"NSpid", [pid])[-1]), tuple(map(int, status.get(b"Uid", ())))
