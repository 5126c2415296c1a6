"""Frees the elements of `self->name[keys]` that dead threads have left.

The kernel frees a thread's other variables with it, but these lie in shared hash maps. A key holds
a number that no later thread gets, so an element that is not yet swept is never seen again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from dtl.codegen.storage import THREAD_ARRAYS
from dtl.kernel.maps import Map

_THREAD_ID = slice(8, 12)  # the low half of a key's second word, from dtl_thread_number
_PERIOD = 1.0  # seconds
_IDLE_RATIO = 50  # a sweep of large arrays waits this many times as long as it took


class Sweeper:
    def __init__(self) -> None:
        self._due = time.monotonic() + _PERIOD

    def poll(self, maps: Iterable[Map]) -> None:
        """Call it often; it sweeps when that is due."""
        if (started := time.monotonic()) < self._due:
            return
        for table in maps:
            if table.spec.name.startswith(THREAD_ARRAYS):
                _sweep(table)
        self._due = started + max(_PERIOD, _IDLE_RATIO * (time.monotonic() - started))


def _sweep(table: Map) -> None:
    alive: dict[bytes, bool] = {}
    dead = []
    for key, _ in table.items():
        thread = key[_THREAD_ID]
        if thread not in alive:
            alive[thread] = _exists(int.from_bytes(thread, "little"))
        if not alive[thread]:
            dead.append(key)
    table.delete_many(dead)


def _exists(thread: int) -> bool:
    """A thread outside dtl's pid namespace has the id 0, and counts as alive."""
    try:
        os.sched_getscheduler(thread)
    except ProcessLookupError:
        return False
    return True
