"""The names that a JIT compiler gives its code in /tmp/perf-PID.map."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterable

from dtl.binary.files import File, Root
from dtl.binary.symtab import Function
from dtl.errors import Warn

_MAX_SIZE = 256 << 20
_MAX_LINE = 4096
_CHUNK = 1 << 20
_LINE = rb"\s*(?:0x)?([0-9a-fA-F]{1,16})\s+(?:0x)?([0-9a-fA-F]{1,16})\s+([^\0]*[^\0\s])\s*"


class PerfMap:
    """Named ranges of anonymous code. Where they overlap, the one added last counts."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._pieces: list[tuple[int, Function]] = []  # where each ends, and whose it is

    def add(self, function: Function) -> None:
        start, end = function.address, function.end
        if start == end:
            return
        first, last = bisect_right(self._starts, start), bisect_right(self._starts, end)
        if first and self._starts[first - 1] == start:
            first -= 1
        starts, pieces = [start], [(end, function)]
        if last and self._pieces[last - 1][0] > end:
            starts.append(end)
            pieces.append(self._pieces[last - 1])
        self._starts[first:last], self._pieces[first:last] = starts, pieces

    def covering(self, address: int) -> Function | None:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address >= self._pieces[index][0]:
            return None
        return self._pieces[index][1]


class LivePerfMap(PerfMap):
    """Follows the file of a process, which may appear late and grows as code is compiled."""

    def __init__(self, root: Root, pid: int, owners: Iterable[int], warn: Warn) -> None:
        """`pid` is the process's own idea of it. Anyone can write to /tmp, hence `owners`."""
        super().__init__()
        self._root, self._owners, self._warn = root, {0, *owners}, warn
        self._path = f"/tmp/perf-{pid}.map"
        self._position = 0
        self._file = self._open()

    def covering(self, address: int) -> Function | None:
        self._file = self._file or self._open()
        if self._file and self._file.descriptor >= 0:
            self._catch_up(self._file.descriptor)
        return super().covering(address)

    def _open(self) -> File | None:
        file = self._root.open(self._path)
        if file and file.owner not in self._owners:
            self._warn(f"ignoring {self._path}: it belongs to neither the process's user nor root")
            return None
        return file

    def _catch_up(self, descriptor: int) -> None:
        if os.fstat(descriptor).st_size < self._position:  # it was started afresh
            self._position = 0
        while chunk := os.pread(descriptor, _CHUNK, self._position):
            if self._position >= _MAX_SIZE:
                self._warn(f"{self._path} is too large; the rest of it is ignored")
                return
            whole = chunk.rfind(b"\n") + 1
            if not whole and len(chunk) < _CHUNK:
                self._take(chunk)  # perhaps still being written, so it will be read again
                return
            self._position += whole or len(chunk)
            taken = [self._take(line) for line in chunk[: whole or None].split(b"\n") if line]
            if not all(taken):
                self._warn(
                    f"{self._path} has lines that are not 'START SIZE NAME'; they are ignored"
                )

    def _take(self, line: bytes) -> bool:
        match = re.fullmatch(_LINE, line[:_MAX_LINE])
        if match:
            name = match[3].decode("utf-8", "surrogateescape")
            self.add(Function(int(match[1], 16), int(match[2], 16), name))
        return bool(match)

    def close(self) -> None:
        if self._file:
            self._file.close()
