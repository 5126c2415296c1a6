"""The names that a JIT compiler gives its code in /tmp/perf-PID.map."""

from __future__ import annotations

import os
import re
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from dtl.base.errors import Warn
from dtl.binary import identity
from dtl.binary.files import File, Root
from dtl.binary.symtab import Function

_MAX_SIZE = 256 << 20
_MAX_LINE = 4096
_MAX_FUNCTION = 256 << 20
_MAX_PIECES = 2 << 20
_CHUNK = 1 << 20
_BLOCK_BITS = 14
_COMPARED = 256 << 10  # of the bytes last read, to tell a file that grew from one written anew
_FRESH_FOR = 0.001  # seconds; less than any stack takes to arrive
_LINE = rb"\s*(?:0x)?([0-9a-fA-F]{1,16})\s+(?:0x)?([0-9a-fA-F]{1,16})\s+([^\0]*[^\0\s])\s*"


class PerfMap:
    """Named ranges of anonymous code. Where they overlap, the one added last counts.

    Each block of addresses has its own sorted pieces, so adding one costs little in any order.
    """

    def __init__(self) -> None:
        self.pieces_added = 0
        self._blocks: dict[int, tuple[list[int], list[Function]]] = {}

    def add(self, function: Function) -> None:
        start, end = function.address, function.end
        for block in (
            range(start >> _BLOCK_BITS, (end - 1 >> _BLOCK_BITS) + 1) if end > start else ()
        ):
            starts, owners = self._blocks.setdefault(block, ([], []))
            first, last = bisect_left(starts, start), bisect_right(starts, end)
            rest = [owners[last - 1]] if last and owners[last - 1].end > end else []
            starts[first:last], owners[first:last] = (
                [start, end][: 1 + len(rest)],
                [function, *rest],
            )
            self.pieces_added += 1

    def count_pieces(self) -> int:
        return sum(len(starts) for starts, _ in self._blocks.values())

    def covering(self, address: int) -> Function | None:
        starts, owners = self._blocks.get(address >> _BLOCK_BITS, ([], []))
        index = bisect_right(starts, address) - 1
        return owners[index] if index >= 0 and address < owners[index].end else None


class LivePerfMap(PerfMap):
    """Follows the file of a process, which may appear late and grows as code is compiled.

    jcmd writes the whole file anew instead. The old names are then kept for the addresses that
    the new file leaves out, since stacks that were taken earlier may not have been read yet.
    """

    def __init__(self, root: Root, pid: int, owners: Iterable[int], warn: Warn) -> None:
        """`pid` is the process's own idea of it. Anyone can write to /tmp, hence `owners`."""
        super().__init__()
        self._root, self._owners, self._warn = root, {0, *owners}, warn
        self._path = f"/tmp/perf-{pid}.map"
        self._file: File | None = None
        self._version = (0, 0, 0)
        self._position, self._checked = 0, 0.0
        self._last_read = b""  # it ends at _position
        self._closed = False
        self._follow_path()

    def covering(self, address: int) -> Function | None:
        if time.monotonic() - self._checked > _FRESH_FOR and not self._closed:
            self._follow_path()
            if self._file:
                self._catch_up(self._file.descriptor)
            self._checked = time.monotonic()
        return super().covering(address)

    def _follow_path(self) -> None:
        """A file that is deleted stays open, until another takes its place."""
        file = self._root.open(self._path)
        if file is None or (self._file and file.identity == self._file.identity):
            return
        if file.owner not in self._owners:
            self._warn(f"ignoring {self._path}: it belongs to neither the process's user nor root")
            return
        if self._file:
            self._catch_up(self._file.descriptor)
        self._file = file
        self._start_again()

    def _start_again(self) -> None:
        self._position, self._last_read, self._version = 0, b"", (0, 0, 0)
        self.pieces_added = self.count_pieces()

    def _catch_up(self, descriptor: int) -> None:
        version, known = identity.version(os.fstat(descriptor)), self._last_read
        has_same_size = version != self._version and version[0] == self._version[0]
        if has_same_size or os.pread(descriptor, len(known), self._position - len(known)) != known:
            self._start_again()
        self._version = version
        while chunk := os.pread(descriptor, _CHUNK, self._position):
            if self._position >= _MAX_SIZE or self.pieces_added > _MAX_PIECES:
                self._warn(f"{self._path} is too large; the rest of it is ignored")
                return
            whole = chunk.rfind(b"\n") + 1
            if not whole and len(chunk) < _CHUNK:
                self._take(chunk)  # perhaps still being written, so it will be read again
                return
            lines = chunk[: whole or None]
            self._position += len(lines)
            self._last_read = (self._last_read + lines)[-_COMPARED:]
            taken = [self._take(line) for line in lines.split(b"\n") if line]
            if not all(taken):
                self._warn(
                    f"{self._path} has lines that are not 'START SIZE NAME'; they are ignored"
                )

    def _take(self, line: bytes) -> bool:
        match = re.fullmatch(_LINE, line[:_MAX_LINE])
        if match is None or int(match[2], 16) > _MAX_FUNCTION or self.pieces_added > _MAX_PIECES:
            return False
        name = match[3].decode("utf-8", "surrogateescape")
        self.add(Function(int(match[1], 16), int(match[2], 16), name))
        return True

    def close(self) -> None:
        self._closed = True
        if self._file:
            self._file.close()
