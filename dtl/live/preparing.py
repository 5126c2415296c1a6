"""Decides when a target's unwind tables are loaded, and how much of them it may wait for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dtl.abi.linkage import Uprobes
from dtl.ir.tree import Clause
from dtl.providers.base import Needs

if TYPE_CHECKING:
    from dtl.collect.stacks import StackStore
    from dtl.kernel.maps import Maps
    from dtl.live.passing import Passing
    from dtl.process.control import Processes

_OF_ONE_PROCESS = re.compile(r"(pid|line)(\d+|\$target)")


def walks_only_at_own_probes(clauses: Sequence[Clause]) -> bool:
    """Whether no stack can be taken in a process before it gets its first uprobe."""
    walking = (each for each in clauses if each.needs & Needs.USER_STACK)
    providers = (each.description.provider for clause in walking for each in clause.enablings)
    return all(map(_OF_ONE_PROCESS.fullmatch, providers))


class Preparer:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._waiting: set[int] = set()  # pids whose tables wait for their first probe
        self.passing: Passing | None = None

    def start_passing(self, maps: Maps, clauses: Sequence[Clause]) -> None:
        from dtl.live.passing import Passing, module_patterns

        if self.passing is None and (patterns := module_patterns(clauses)) is not None:
            self.passing = Passing(maps, patterns)

    def now(self, stacks: StackStore, pid: int) -> None:
        from dtl.collect.stacks import State

        state = State.HELD if self._processes.is_holding else State.RUNNING
        stacks.prepare(pid, state=State.NEW if self._processes.is_at_start(pid) else state)

    def later(self, pid: int) -> None:
        self._waiting.add(pid)

    def before_placing(self, stacks: StackStore, pid: int, points: Sequence[Uprobes]) -> None:
        if pid in self._waiting:
            self.forget(pid)
            self.now(stacks, pid)
        stacks.expect(points)

    def forget(self, pid: int) -> None:
        self._waiting.discard(pid)

    def close(self) -> None:
        if self.passing:
            self.passing.close()
