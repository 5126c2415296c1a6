"""Frees the self-> variables that dead threads and goroutines have left in shared hash maps.

The kernel frees a thread's block with it, and a goroutine's block passes to the next goroutine that
gets its `g`. That leaves the elements of `self->name[keys]`, and the blocks of Go processes that
have ended. A key names an owner that never comes again, so what is not yet swept is never seen.
"""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Collection, Iterable, Iterator

from dtl.abi.layout import WORD
from dtl.builtins.goroutines import OWNER
from dtl.codegen.storage import GOROUTINE_BLOCKS, THREAD_ARRAYS
from dtl.kernel.maps import Map
from dtl.live.goroutines import Goroutines, Owner

_OWNER = OWNER.codec(*Owner._fields)
_ID = struct.Struct("<I")  # the first member of an owner
_PERIOD = 1.0  # seconds
_IDLE_RATIO = 50  # a sweep waits this many times as long as it spent on what is still alive


class Sweeper:
    def __init__(self, goroutines: Goroutines) -> None:
        self._goroutines = goroutines
        self._departures = 0  # of Go processes, by the last sweep
        self._due = time.monotonic() + _PERIOD

    def poll(self, maps: Iterable[Map]) -> None:
        """Call it often; it sweeps when that is due."""
        if (started := time.monotonic()) < self._due:
            return
        departed = self._departures != self._goroutines.departures
        self._departures, rows, freed = self._goroutines.departures, 0, 0
        for table in maps:
            if table.spec.name.startswith((THREAD_ARRAYS, *[GOROUTINE_BLOCKS] * departed)):
                keys = [key for key, _ in table.items()]
                dead = self._dead_keys(table, keys)
                table.delete_many(dead)
                rows, freed = rows + len(keys), freed + len(dead)
        # Goroutines can die fast enough to fill a map during a long wait.
        wasted = (time.monotonic() - started) * (rows - freed) / max(rows, 1)
        self._due = started + max(_PERIOD, _IDLE_RATIO * wasted)

    def _dead_keys(self, table: Map, keys: Collection[bytes]) -> list[bytes]:
        if table.spec.name.startswith(GOROUTINE_BLOCKS):
            return [key for key in keys if _ID.unpack_from(key)[0] not in self._goroutines]
        # The owner comes after the variable's id.
        owners = [Owner._make(_OWNER.unpack_from(key, WORD)) for key in keys]
        dead = set(self._dead_owners(set(owners)))
        return [key for key, owner in zip(keys, owners, strict=True) if owner in dead]

    def _dead_owners(self, owners: Iterable[Owner]) -> Iterator[Owner]:
        by_process: dict[int, list[Owner]] = {}
        for owner in owners:
            if owner.g:
                by_process.setdefault(owner.id, []).append(owner)
            elif not _exists(owner.id):
                yield owner
        for pid, goroutines in by_process.items():
            yield from self._goroutines.ended(pid, goroutines)


def _exists(thread: int) -> bool:
    """A thread outside dtl's pid namespace has the id 0, and counts as alive."""
    try:
        os.sched_getscheduler(thread)
    except ProcessLookupError:
        return False
    return True
