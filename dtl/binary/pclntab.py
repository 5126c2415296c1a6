"""Go's own table of functions and lines, which `strip` leaves since the runtime needs it."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

from dtl.binary.elf import ElfFile, records, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.symtab import Symbol

_GO_1_18, _GO_1_20 = b"\xf0\xff\xff\xff\0\0", b"\xf1\xff\xff\xff\0\0"
_HEADER = struct.Struct("<6xBxQ8xQQQQQQ")
_FUNCTION = struct.Struct("<4xI8xIII4xI")  # name; tables of frame sizes, files and lines; unit
_FRAME_SIZES, _LINES = 1, 3
_FLAGS_AT = {_GO_1_18: 37, _GO_1_20: 41}
_DAMAGED = "its table of Go functions is damaged"
_MAX_NAME = 1024


def find_pclntab(elf: ElfFile) -> GoTable | None:
    """The table of a program built by Go 1.18 or later."""
    data = elf.data(".gopclntab") or elf.data(".data.rel.ro.gopclntab")
    if not data and elf.section(".go.buildinfo"):  # an external linker merges it into another
        merged = elf.data(".data.rel.ro")
        marks = (magic + bytes([step, 8]) for magic in (_GO_1_18, _GO_1_20) for step in (1, 4))
        start = max(map(merged.find, marks))
        data = merged[start:] if start >= 0 else b""
    if data[:6] not in (_GO_1_18, _GO_1_20):
        return None
    text = elf.section(".text")
    return GoTable(data, text.address if text else 0)


class GoTable:
    def __init__(self, data: bytes, text: int) -> None:
        self._data = data
        self._step, count, start, self._names, self._units, self._files, self._values, first = (
            _HEADER.unpack_from(data)
        )
        if not self._step:
            raise CorruptFile(_DAMAGED)
        text = start or text  # the newest versions leave it out
        rows = list(records(struct.Struct("<II"), data[first : first + 8 * count + 8]))
        self._starts = [text + start for start, _ in rows]
        self._records = [first + record for _, record in rows[:-1]]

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
