"""Go's own table of functions and lines, which `strip` leaves since the runtime needs it."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

from dtl.binary.elf import ElfFile, records, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.go_module import GO_1_18, GO_1_20, GoModule, find_go_module
from dtl.binary.leb128 import uleb
from dtl.binary.pointers import Pointers
from dtl.binary.symtab import Symbol
from dtl.binary.witness import require_agreement

_ROW = struct.Struct("<II")  # the offsets of a function's code and of its record
_FUNCTION = struct.Struct("<4xI8xIII4xI")  # name; tables of frame sizes, files and lines; unit
_ARGUMENT_BYTES = struct.Struct("<8xi")
_FRAME_SIZES, _LINES = 1, 3  # places in _FUNCTION
_FLAGS_AT = {GO_1_18: 37, GO_1_20: 41}  # in a function's record
_DAMAGED = "its table of Go functions is damaged"
_MAX_NAME = 1024


def find_pclntab(elf: ElfFile) -> GoTable | None:
    """The table of a program built by Go 1.18 or later. Raises CorruptFile unless it fits."""
    module = find_go_module(Pointers(elf))
    if module is None:
        return None
    table = GoTable(elf, module)
    require_agreement(elf, table.ranges())
    return table


class GoTable:
    def __init__(self, elf: ElfFile, module: GoModule) -> None:
        holder = next((s for s in elf.sections if s.address and s.holds(module.table)), None)
        size = holder.address + holder.size - module.table if holder else elf.blob.size
        self._data = data = elf.read(module.table, size)
        _, self._step, count, self._names, self._units, self._files, self._values, first = (
            module.header
        )
        if not self._step:
            raise CorruptFile(_DAMAGED)
        rows = list(records(_ROW, data[first : first + _ROW.size * (count + 1)]))
        self._starts = [module.address(offset) for offset, _ in rows]
        self._records = [first + record for _, record in rows[:-1]]

    def ranges(self) -> Iterator[tuple[int, int]]:
        """Of each function, with the padding after it."""
        return pairwise(self._starts)

    def starts_of(self, name: str) -> Iterator[int]:
        """Where the functions of that name start. One in assembly can have a wrapper too."""
        wanted = name.encode() + b"\0"
        for record, start in zip(self._records, self._starts, strict=False):
            name_at = self._names + _FUNCTION.unpack_from(self._data, record)[0]
            if self._data.startswith(wanted, name_at):
                yield start

    def argument_bytes(self, start: int) -> int | None:
        """What a caller sets aside on its stack for a function's arguments and results."""
        index = bisect_right(self._starts, start) - 1
        if not 0 <= index < len(self._records) or self._starts[index] != start:
            return None
        return int(_ARGUMENT_BYTES.unpack_from(self._data, self._records[index])[0])

    def symbols(self) -> Iterator[Symbol]:
        for symbol, _, runs in self._functions(_LINES):
            # The line table ends where the code does, before the padding.
            yield symbol._replace(size=min(symbol.size, runs[-1][0])) if runs else symbol

    def frame_sizes(self) -> Iterator[tuple[Symbol, int, list[tuple[int, int]]]]:
        """Each function, its flags, and the (end offset, size) runs of its frame's size."""
        return self._functions(_FRAME_SIZES)

    def _functions(self, table: int) -> Iterator[tuple[Symbol, int, list[tuple[int, int]]]]:
        flags_at = _FLAGS_AT[self._data[:6]]
        budget = 4 * len(self._data)  # functions could all share one long name or table
        for record, (start, end) in zip(self._records, pairwise(self._starts), strict=True):
            fields = _FUNCTION.unpack_from(self._data, record)
            name = text_at(self._data, self._names + fields[0], _MAX_NAME)
            runs = list(self._runs(fields[table], end - start))
            budget -= len(name) + len(runs)
            if budget < 0 or end < start:
                raise CorruptFile(_DAMAGED)
            if name:
                yield Symbol(start, end - start, name), self._data[record + flags_at], runs

    def line(self, address: int) -> tuple[str, int] | None:
        index = bisect_right(self._starts, address) - 1
        if not 0 <= index < len(self._records):
            return None
        _, _, files, lines, unit = _FUNCTION.unpack_from(self._data, self._records[index])
        offset = address - self._starts[index]
        file, line = self._value(files, offset), self._value(lines, offset)
        if file < 0 or line < 0:
            return None
        (name_at,) = struct.unpack_from("<I", self._data, self._units + 4 * (unit + file))
        return text_at(self._data, self._files + name_at, _MAX_NAME), line

    def _value(self, table: int, offset: int) -> int:
        return next((value for end, value in self._runs(table, offset + 1) if offset < end), -1)

    def _runs(self, table: int, limit: int) -> Iterator[tuple[int, int]]:
        """The (end offset, value) pairs of a table that maps a function's code to values."""
        position, end, value = self._values + table, 0, -1
        while table and end < limit:
            change, position = uleb(self._data, position)
            if not change and end:
                return
            length, position = uleb(self._data, position)
            value += ~(change >> 1) if change & 1 else change >> 1
            end += length * self._step
            yield end, value
