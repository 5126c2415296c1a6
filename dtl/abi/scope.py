"""Where a probe fires. What is attached for a scope is taken down when that scope ends."""

from __future__ import annotations

from collections.abc import Hashable
from enum import StrEnum

from dtl.base.tuples import NamedTuple


class Extent(StrEnum):
    MACHINE = "machine"
    CGROUP = "cgroup"  # all that runs in a cgroup or below it
    FILE = "file"  # every process that maps a file
    PROCESS = "process"


class Scope(NamedTuple):
    extent: Extent
    key: Hashable = None  # which cgroup, file or process

    @classmethod
    def of_process(cls, pid: int) -> Scope:
        """A negative pid stands for every process that maps a file; see binary/stand_ins.py."""
        return cls(Extent.FILE if pid < 0 else Extent.PROCESS, pid)

    @property
    def is_user_code(self) -> bool:
        """Whether its probes are instructions of a program, so that their pointers are too."""
        return self.extent in (Extent.FILE, Extent.PROCESS)


MACHINE = Scope(Extent.MACHINE)
