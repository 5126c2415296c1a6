"""The parts of a dump that need no kernel: cycles, and the readers of a target's memory."""

import struct
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from dtl.binary.go_runtime import GoRuntime
from dtl.model.threads import Wait
from dtl.results.waits import Look, Seen, find_cycles, find_waits
from dtl.runtimes.go.goroutines import all_goroutines
from dtl.runtimes.python.gil import GilReader
from dtl.runtimes.python.layouts import layout_of

TIDS = st.integers(1, 8)
BASE, WORDS = 1 << 20, 96
NOBODY = Seen._make([0] * len(Seen._fields))


@given(st.dictionaries(TIDS, st.tuples(st.none() | TIDS, st.booleans())))
def test_a_thread_is_in_a_cycle_just_if_its_waits_lead_back_to_it(edges):
    waits = {tid: Wait("mutex", 0, holder, timed=timed) for tid, (holder, timed) in edges.items()}

    def comes_back(start):
        tid = start
        for _ in waits:
            if tid not in waits or waits[tid].timed:
                return False
            if (tid := waits[tid].holder) == start:
                return True
        return False

    cycles = find_cycles(waits)
    assert sorted(tid for each in cycles for tid in each) == sorted(filter(comes_back, waits))
    for cycle in cycles:
        assert [waits[tid].holder for tid in cycle] == [*cycle[1:], min(cycle)]


def look(*marks, pids=(1, 1), is_shared=0):
    """Threads 1 and 2, each waiting for a mutex of the other's."""
    waiting = NOBODY._replace(state="sleeping", lock_kind=1, is_shared=is_shared)
    threads = {
        tid: waiting._replace(pid=pid, tid=tid, own_tid=tid, mark=mark, futex=tid, owner=3 - tid)
        for tid, pid, mark in zip((1, 2), pids, marks, strict=True)
    }
    return Look(threads, {}, find_waits(list(threads.values()), {}))


def test_a_cycle_is_certain_only_if_none_of_it_ran_between_two_looks():
    assert find_cycles(look(5, 7).waits) == [(1, 2)]
    assert look(5, 7).confirms((1, 2), look(5, 7))
    assert not look(5, 8).confirms((1, 2), look(5, 7))
    assert not look(5, 0).confirms((1, 2), look(5, 0))


def test_only_a_shared_lock_can_be_held_from_another_process():
    assert find_cycles(look(1, 1, pids=(1, 2)).waits) == []
    assert find_cycles(look(1, 1, pids=(1, 2), is_shared=1).waits) == [(1, 2)]


class Memory:
    bias = 0

    def __init__(self, words):
        self._data = struct.pack(f"<{len(words)}Q", *words)

    def read(self, address, size):
        if not 0 <= address - BASE <= len(self._data) - size:
            raise ValueError("cannot read")
        return self._data[address - BASE :][:size]


WORD = st.integers(0, 3) | st.integers(0, WORDS).map(lambda n: BASE + 8 * n) | st.just(2**64 - 1)
GARBAGE = st.lists(WORD, min_size=WORDS, max_size=WORDS).map(Memory)
GO = GoRuntime((0, 0), None, {"g.sched.g": 8})
STRIPPED = SimpleNamespace(
    variables=SimpleNamespace(named=lambda _: []),
    section=lambda _: SimpleNamespace(address=BASE, size=8 * 8),
)


@given(GARBAGE)
def test_garbage_gives_the_readers_an_answer_or_a_value_error(memory):
    readers = (
        lambda: GilReader(layout_of(12, False), BASE, pointer_at=8).read(memory),
        lambda: all_goroutines(STRIPPED, GO, memory),
    )
    for read in readers:
        try:
            assert len(read()) <= WORDS
        except ValueError as error:
            assert "cannot" in str(error) or "as dtl knows" in str(error)


def test_the_list_of_goroutines_is_told_from_other_slices():
    def at(n):
        return BASE + 8 * n

    other, wanted = [at(8), 2, 2], [at(10), 2, 4]
    elements, goroutines = [at(12), at(0), at(12), at(14)], [0, at(12), 0, at(14)]
    memory = Memory([*other, 0, *wanted, 0, *elements, *goroutines])
    assert all_goroutines(STRIPPED, GO, memory) == [at(12), at(14)]
