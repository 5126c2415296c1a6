"""Frees the probes of processes that have gone, and keeps the sum of their statistics."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping

from dtl.base.tuples import NamedTuple
from dtl.kernel.control import HITS
from dtl.live.generation import Surroundings
from dtl.process import procfs
from dtl.providers.base import Probe, Trap

KEPT_PROCESSES = 64  # that have gone, and still have statistics of their own

_ID = struct.Struct("I")


class Hits(NamedTuple):
    total: int
    nanoseconds: int  # spent in the probe's clauses
    trap: Trap


class Departed:
    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._pids: dict[int, None] = {}  # the oldest first
        self._sums: dict[Probe, Hits] = {}

    def __len__(self) -> int:
        return len(self._pids)

    def add(self, pid: int) -> None:
        self._pids.pop(pid, None)
        self._pids[pid] = None

    def hits(self) -> dict[Probe, Hits]:
        """Of every probe. Those that have been freed come under a provider such as `pid*`."""
        table = self._around.maps.get("hits")
        rows = ((_ID.unpack(key)[0], value) for key, value in table.items()) if table else ()
        return self._sums | dict(self._named(dict(rows)))

    def free(self, needed: Collection[Probe], recorded: Collection[int]) -> list[int]:
        """Gives the ids. A process stays while a probe of its is needed, or has a record unread."""
        _, providers, ids, *_ = self._around
        # One that has only left a cgroup may still fire a probe that is on its way out.
        old = set(list(self._pids)[:-KEPT_PROCESSES]).difference(procfs.everyone())
        probes = ids.of_processes(old)
        old -= {probe.pid for id, probe in probes.items() if probe in needed or id in recorded}
        probes = {id: probe for id, probe in probes.items() if probe.pid in old}
        self._add_up(probes)
        ids.forget(probes)
        providers.forget(old, probes)
        self._pids = {pid: None for pid in self._pids if pid not in old}
        return list(probes)

    def _add_up(self, ids: Collection[int]) -> None:
        if not (table := self._around.maps.get("hits")):
            return
        rows = {id: row for id in ids if (row := table.lookup(_ID.pack(id)))}
        for probe, (total, nanoseconds, trap) in self._named(rows):
            if total:
                every = Probe(probe.provider.removesuffix(str(probe.pid)) + "*", *probe[1:4])
                before = self._sums.get(every, Hits(0, 0, trap))
                self._sums[every] = Hits(before.total + total, before[1] + nanoseconds, trap)
        table.delete_many([*map(_ID.pack, rows)])

    def _named(self, rows: Mapping[int, bytes]) -> Iterator[tuple[Probe, Hits]]:
        for id, row in rows.items():
            probe = self._around.ids.probe(id)
            total, nanoseconds = HITS.unpack(row)
            yield probe, Hits(total, nanoseconds, self._around.providers.of(probe).trap(probe))
