"""The watchpoints that are set. One that two generations want is set once, for both."""

from __future__ import annotations

import struct
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import Watch, Watches
from dtl.abi.scope import Scope
from dtl.base.errors import DtlError, Warn
from dtl.base.tuples import NamedTuple
from dtl.binary.mappings import proc_directory, read_memory
from dtl.kernel.maps import Maps
from dtl.kernel.syscalls import MACHINE
from dtl.process import procfs

if TYPE_CHECKING:
    from dtl.kernel.program import Program

_INTERVAL = 0.2  # seconds between looks for an exec


class _Set(NamedTuple):
    pid: int
    program: bytes
    events: list[int]
    generations: set[int]


class Watchpoints:
    def __init__(self, maps: Maps, warn: Warn) -> None:
        self.missed = 0  # traps for which the kernel ran no program, of those that were removed
        self._maps, self._warn = maps, warn
        self._set: dict[int, _Set] = {}  # by key
        self._generations: set[int] = set()
        self._is_tried = MACHINE != "aarch64"
        self._due = 0.0

    @cached_property
    def _row(self) -> struct.Struct:
        fields = ("address", "size", "value", "traps", "loader", "loader_size")
        return header("watch.h").struct("watched").codec(*fields)

    def hold(self, generation: int, trap: Program, program: Program, point: Watches) -> None:
        from dtl.kernel.watchpoints import set_watchpoints, steps_over

        if not (self._is_tried or steps_over(trap)):
            raise DtlError(
                "this kernel would leave a thread stuck at a watchpoint; Linux 6.6 and the later "
                "releases of 6.1 have the fix"
            )
        self._is_tried = True
        self._generations.add(generation)
        self._maps["watch_programs"].update(self._slot(generation), _key(program.fd))
        fresh = [each for each in point.watches if each.key not in self._set]
        for each in fresh:
            row = self._row.pack(each.address, each.size, _value(point.pid, each), 0, *each.loader)
            self._maps["watched"].update(_key(each.key), row)
        running = procfs.program(point.pid)
        for key, events in set_watchpoints(trap, fresh, lambda: procfs.threads(point.pid)).items():
            self._set[key] = _Set(point.pid, running, events, set())
        for each in point.watches:
            self._set[each.key].generations.add(generation)

    def release(self, generation: int, scope: Scope | None) -> None:
        """Of one process, or of all. A signal handler may call it."""
        for key, each in list(self._set.items()):
            if scope in (None, Scope.of_process(each.pid)):
                each.generations.discard(generation)
                if not each.generations:
                    self._remove(key)
        if scope is None and generation in self._generations:
            self._generations.discard(generation)
            self._maps["watch_programs"].delete(self._slot(generation))

    def poll(self, *, following: bool) -> None:
        """Says so if an exec has ended a process's watchpoints, and nothing will set them anew."""
        if not self._set or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _INTERVAL
        for key, each in list(self._set.items()):
            if procfs.program(each.pid) not in (each.program, b""):
                self._remove(key)
                if not following:
                    self._warn(
                        f"pid {each.pid} called exec, which ended its watchpoints; with -x follow "
                        "they are set in the new program"
                    )

    def _remove(self, key: int) -> None:
        from dtl.kernel.watchpoints import remove_watchpoint

        if (found := self._set.pop(key, None)) is None:
            return
        traps, table = remove_watchpoint(found.events), self._maps["watched"]
        if row := table.lookup(_key(key)):
            self.missed += max(traps - self._row.unpack(row)[3], 0)
        table.delete(_key(key))

    def _slot(self, generation: int) -> bytes:
        return _key(generation % self._maps["watch_programs"].spec.entries)


def _key(number: int) -> bytes:
    return struct.pack("I", number)


def _value(pid: int, watch: Watch) -> int:
    """Memory that is not mapped yet will start as zeros."""
    if watch.initial is not None:
        return watch.initial
    with suppress(OSError):
        return int.from_bytes(read_memory(proc_directory(pid), watch.address, watch.size), "little")
    return 0
