"""The part of the Python API that chooses targets. Session has the rest."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from dtl.live.targets import Targets


class Choosing(ABC):
    _targets: Targets
    _wanted: list[tuple[Callable[[Any], object], object]]  # methods, each with its argument or None

    @abstractmethod
    def _retarget(self) -> None:
        """Gives the live clauses to the targets as they are now."""

    @abstractmethod
    def _hint(self, message: str) -> None: ...

    @property
    def targets(self) -> list[int]:
        """The pids of the traced processes that are still running."""
        return self._targets.processes.pids()

    @property
    def cgroups(self) -> list[str]:
        """The paths of the cgroups whose processes are targets."""
        return [each.path for each in self._targets.processes.cgroups]

    @property
    def waiting(self) -> str | None:
        """The path of the program whose next run is awaited."""
        return self._targets.awaited

    def attach(self, pid: int | str) -> None:
        """Add a process by its pid, or all that have a name."""
        self._targets.attach(pid)
        self._retarget()

    def attach_cgroup(self, path: str | os.PathLike[str]) -> None:
        """Add all that runs in a cgroup and below it, now and later."""
        self._targets.attach_cgroups("cgroup", os.fspath(path), self._hint)
        self._retarget()

    def attach_unit(self, name: str) -> None:
        self._targets.attach_cgroups("unit", name, self._hint)
        self._retarget()

    def attach_container(self, prefix: str) -> None:
        self._targets.attach_cgroups("container", prefix, self._hint)
        self._retarget()

    def run(
        self, command: str | Sequence[str], *, streams: tuple[int, int, int] | None = None
    ) -> int:
        """Start a command, which waits for `resume` with its libraries loaded. Gives its pid.

        With `streams` for its standard descriptors, it is also cut off from the terminal.
        """
        pid = self._targets.launch(command, streams)
        self._retarget()
        return pid

    def kill_commands(self) -> None:
        """Kill the commands that were started, and wait for nothing. For a process that quits."""
        self._targets.kill_launched()

    def _take_wanted(self) -> None:
        """Those that the constructor was given, once."""
        wanted, self._wanted = self._wanted, []
        for take, value in wanted:
            if value is not None:
                take(value)
