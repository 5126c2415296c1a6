"""Finds all of a Go process's goroutines, and the runtime's own words for what they wait for.

A stripped program has no names for its variables, so both are known by what they hold.
"""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator
from itertools import islice

from dtl.binary.go_runtime import GoRuntime
from dtl.binary.module import Module
from dtl.binary.pointers import WORD, Pointers
from dtl.unwind.runtime import Process

MOST_GOROUTINES = 1 << 24

STATES = {1: "runnable", 2: "running", 3: "syscall", 4: "waiting", 8: "copystack", 9: "preempted"}
STATES |= {10: "leaked"}
"""By the numbers of runtime2.go. The rest are of a `g` that is not in use."""

_FORMAT = 1
_MOST_DATA = 64 << 20
_LOWEST_ADDRESS = 1 << 16
_FIRST_REASONS = (b"GC assist marking", b"IO wait")  # after the empty one, in every release
_MOST_REASONS, _LONGEST_REASON, _MOST_CANDIDATES = 128, 64, 16


def all_goroutines(module: Module, runtime: GoRuntime, process: Process) -> list[int]:
    """The address of each `g` that the runtime has made. Raises ValueError."""
    itself = runtime.offset("g.sched.g")

    def words(address: int, count: int) -> array[int]:
        return array("Q", process.read(address, WORD.size * count))

    def lists_goroutines(address: int) -> bool:
        """A `g` points to itself. The runtime starts several before a program's own code runs."""
        try:
            first, second = words(address, 2)
            return first != second and all(words(g + itself, 1)[0] == g for g in (first, second))
        except ValueError:
            return False

    for start, size in _places(module):
        data = words(process.bias + start, min(size, _MOST_DATA) // WORD.size)
        for address, length, capacity in zip(data, data[1:], data[2:], strict=False):
            is_slice = 2 <= length <= capacity <= 2 * MOST_GOROUTINES and address >= _LOWEST_ADDRESS
            if is_slice and lists_goroutines(address):
                return words(address, min(length, MOST_GOROUTINES)).tolist()
    raise ValueError("its runtime has not started, or keeps them where dtl cannot find them")


def _places(module: Module) -> Iterator[tuple[int, int]]:
    """Where the slice runtime.allgs may be."""
    if named := module.variables.named("runtime.allgs"):
        yield named[0].address, 3 * WORD.size
    elif zeroed := module.section(".bss"):
        yield zeroed.address, zeroed.size
    else:
        for each in module.segments:
            start = each.address + each.file_size & -WORD.size
            if each.writable and each.memory_size > each.file_size:
                yield start, each.address + each.memory_size - start


def wait_reasons(module: Module) -> list[str]:
    """runtime.waitReasonStrings, whose order differs between releases. It can be empty."""

    def build() -> bytes:
        none: list[str] = []
        found = module.attempt("Go runtime", lambda: _read_reasons(Pointers(module.elf)), none)
        return json.dumps(found).encode()

    return list(json.loads(module.cached("go-reasons", f"{module.key}-{_FORMAT}", build)))


def _read_reasons(pointers: Pointers) -> list[str]:
    def strings(table: int) -> Iterator[bytes]:
        for at in range(table, table + 2 * WORD.size * _MOST_REASONS, 2 * WORD.size):
            if len(pointers.elf.read(at, 2 * WORD.size)) < 2 * WORD.size:
                return
            text, length = pointers.words(at, 2)
            if not 0 < length <= _LONGEST_REASON:
                return
            yield pointers.elf.read(text, length)

    for text in islice(pointers.search(_FIRST_REASONS[0]), _MOST_CANDIDATES):
        for table in islice(pointers.pointing_to(text), _MOST_CANDIDATES):
            found = tuple(strings(table))
            if found[:2] == _FIRST_REASONS:
                return ["", *(each.decode(errors="replace") for each in found)]
    return []
