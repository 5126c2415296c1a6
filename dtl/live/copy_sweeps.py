"""Takes copies of dtl's breakpoints out of a process's memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Self

from dtl.base.errors import Warn
from dtl.binary.breakpoints import Breakpoints, Copy, Proof, Region
from dtl.binary.mappings import Mapping
from dtl.live.probed_code import Layout
from dtl.process.memory import ProcessMemory

EVERYWHERE = range(1 << 64)

_NEAR = 4096  # bytes around a trap that are searched before all the rest is
_MOST_DATA = 16 << 20  # bytes that are searched of the memory that is not executable
_LARGEST_DATA = 1 << 30  # mapping of that kind


class Sweep:
    """Raises OSError if dtl may not write to the process."""

    def __init__(self, layout: Layout, breakpoints: Breakpoints, warn: Warn) -> None:
        self.in_code: list[Copy] = []  # that were taken out of executable memory
        self.layout = layout
        self._breakpoints = breakpoints
        self._warn = warn
        self._memory = ProcessMemory(layout.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._memory.__exit__()

    def code(self, within: range = EVERYWHERE, *, files_only: bool = False) -> None:
        for mapping, copies in self._in_code(within, files_only):
            self._restore(mapping, copies)

    def would_find(self, within: range, *, files_only: bool) -> bool:
        return any(next(copies, None) for _, copies in self._in_code(within, files_only))

    def _in_code(self, within: range, files_only: bool) -> Iterator[tuple[Mapping, Iterator[Copy]]]:
        for mapping, module, bias in self.layout.replacements:
            yield mapping, self._breakpoints.in_place(self._region(mapping), module, bias)
        for mapping in self.layout.filled_by_process:
            if mapping.executable and (mapping.inode or not files_only):
                for start, end in self._memory.filled(mapping, within.start, within.stop):
                    yield mapping, self._search(mapping, start, end, Proof.CODE)

    def data(self) -> None:
        """A copy can wait in a buffer, and become code when dtl has gone. Small mappings first."""
        buffers = [
            mapping
            for mapping in self.layout.filled_by_process
            if mapping.permissions.startswith("rw-")
            and (not mapping.inode or mapping.path != mapping.file_path)  # no file on disk
            and mapping.end - mapping.start <= _LARGEST_DATA
        ]
        left = _MOST_DATA
        for mapping in sorted(buffers, key=lambda each: each.end - each.start):
            for start, end in self._memory.filled(mapping, mapping.start, mapping.end):
                last = min(end, start + left)
                self._restore(mapping, self._search(mapping, start, last, Proof.DATA))
                if (left := left - (end - start)) <= 0:
                    return

    def trap(self, address: int) -> None:
        """A program that plants breakpoints of its own must not pay for a whole search at each."""
        for mapping in self.layout.filled_by_process:
            if mapping.start <= address < mapping.end:
                self.code(range(address - _NEAR, address + _NEAR))
                region = self._region(mapping)
                if copy := self._breakpoints.trapped(region, address):
                    self._restore(mapping, [copy])
                    self._restore(mapping, self._breakpoints.beside(region, copy))
                if self.in_code:
                    self.code(range(mapping.start, mapping.end))

    def _region(self, mapping: Mapping) -> Region:
        return Region(self._memory.read, mapping.start, mapping.end)

    def _search(self, mapping: Mapping, start: int, end: int, proof: Proof) -> Iterator[Copy]:
        return self._breakpoints.search(self._region(mapping), start, end, proof)

    def _restore(self, mapping: Mapping, copies: Iterable[Copy]) -> None:
        for copy in copies:
            try:
                self._memory.write(mapping, copy.at, copy.original)
            except OSError as error:
                if self._memory.read(copy.at, 1):  # else the memory has gone meanwhile
                    self._warn(
                        f"pid {self.layout.pid} has copied dtl's breakpoints into"
                        f" {mapping.path or 'memory'}, where dtl cannot take them out"
                        f" ({error.strerror}); it will get SIGTRAP if it runs that copy"
                    )
                return
            if mapping.executable:
                self.in_code.append(copy)
