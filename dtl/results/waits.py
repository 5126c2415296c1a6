"""Who waits for whom among the threads of a dump, and which of those waits can never end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from dtl.base.tuples import NamedTuple
from dtl.model.threads import Gil, Wait

_LOCKS = (None, "mutex", "rwlock")  # as enum lock_kind


class Seen(NamedTuple):
    """One look at a thread, as struct seen_thread in live/c/dump.h has it."""

    mark: int  # the same in two looks only if it has not run in between; 0 if it was running
    stack: int
    pid_namespace: int
    thread_pointer: int
    exit_word: int
    goid: int
    pid: int
    tid: int
    own_tid: int
    state: str
    call: int
    is_32_bit: int
    name: bytes
    futex: int
    lock: int
    lock_kind: int
    owner: int
    is_timed: int
    is_shared: int


def find_waits(threads: Sequence[Seen], gils: Mapping[int, Sequence[Gil]]) -> dict[int, Wait]:
    """By tid. `gils` is by pid."""
    by_own_tid = {(each.pid_namespace, each.own_tid): each for each in threads}
    # musl has all of a process's threads clear the same word.
    uses = Counter((each.pid, each.exit_word) for each in threads)
    by_exit_word = {(each.pid, each.exit_word): each.tid for each in threads}
    gil_holders = {
        (each.pid, gil): each.tid
        for each in threads
        for gil in gils.get(each.pid, ())
        if gil.is_held_by(each.thread_pointer)
    }

    def wait_of(thread: Seen) -> Wait | None:
        timed, place = bool(thread.is_timed), (thread.pid, thread.futex)
        for gil in gils.get(thread.pid, ()):
            holder = gil_holders.get((thread.pid, gil))
            # It wakes every few milliseconds, only to ask for the GIL again.
            if thread.futex in gil.waiting_room and holder != thread.tid:
                return Wait("gil", gil.address, holder)
        if thread.state != "sleeping":
            return None
        if uses[place] == 1:
            return Wait("join", thread.futex, by_exit_word[place], timed=timed)
        if kind := _LOCKS[thread.lock_kind]:
            other = by_own_tid.get((thread.pid_namespace, thread.owner))
            can_hold = other and other.state != "zombie"
            # A child of fork has copies of the locks that its parent's threads held.
            is_holder = other and can_hold and (thread.is_shared or other.pid == thread.pid)
            holder = other.tid if other and is_holder else None
            return Wait(kind, thread.lock, holder, thread.owner, timed=timed)
        return None

    waits = ((each.tid, wait_of(each)) for each in threads if each.futex)
    return {tid: wait for tid, wait in waits if wait}


def find_cycles(waits: Mapping[int, Wait]) -> list[tuple[int, ...]]:
    """Each as tids, from the lowest on. A wait with a time limit is part of none."""
    awaited = {tid: w.holder for tid, w in waits.items() if w.holder is not None and not w.timed}
    cycles = []
    while awaited:
        path = [next(iter(awaited))]
        while path[-1] in awaited:
            path.append(awaited.pop(path[-1]))
        if cycle := path[path.index(path[-1]) : -1]:
            lowest = cycle.index(min(cycle))
            cycles.append((*cycle[lowest:], *cycle[:lowest]))
    return sorted(cycles)


class Look(NamedTuple):
    """One pass over all the threads. They are seen one after another, not at one instant."""

    threads: Mapping[int, Seen]
    gils: Mapping[int, Sequence[Gil]]
    waits: Mapping[int, Wait]

    def confirms(self, cycle: Sequence[int], earlier: Look) -> bool:
        """Whether the whole cycle was there at once, as it was if none of it moved in between."""

        def is_stuck(tid: int) -> bool:
            now, then = self.threads[tid], earlier.threads.get(tid)
            if not then or self.waits[tid] != earlier.waits.get(tid):
                return False
            return self.waits[tid].kind == "gil" or bool(now.mark and now.mark == then.mark)

        return all(map(is_stuck, cycle))
