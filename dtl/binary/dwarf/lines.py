"""A unit's line table: its source files, and the file and line of each address."""

from __future__ import annotations

import posixpath
import struct
from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

from dtl.binary import columns
from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.units import Unit, initial_length, is_live
from dtl.binary.elf import text_at
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import sleb, uleb

Place = tuple[str, int]
"""A source file and a line in it."""

_PATH, _DIRECTORY = 1, 2
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_MAX_FILES = 1 << 16
_WORD = (1 << 64) - 1

_Row = tuple[int, int, int]  # address, file, line; line 0 where there is none


class LineProgram:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        elf, offset = unit.sections.elf, unit.number(codes.STMT_LIST)
        size, offset_size = initial_length(elf.part(".debug_line", offset, 12))
        self._data = data = elf.part(".debug_line", offset, size)
        position = 4 if offset_size == 4 else 12
        (version,) = struct.unpack_from("<H", data, position)
        position += 4 if version >= 5 else 2
        length = int.from_bytes(data[position : position + offset_size], "little")
        position += offset_size
        self._start, self._step = position + length, data[position]
        position += 3 if version >= 4 else 2
        self._line_base, self._line_range, self._special = struct.unpack_from(
            "<bBB", data, position
        )
        if not self._line_range or not self._special:
            raise CorruptFile("a line table's header is damaged")
        self._operand_counts = data[position + 2 : position + 2 + self._special]
        position += 2 + self._special
        top = unit.string(unit.top[codes.COMP_DIR]) if codes.COMP_DIR in unit.top else ""
        if version >= 5:
            directories, position = self._entries(position, offset_size)
            files, _ = self._entries(position, offset_size)
        else:
            directories, position = self._old_entries(position, 0)
            files, _ = self._old_entries(position, 3)
        # The first directory is that of the compilation itself.
        folders = [top or directories[0][0]] if directories else [top]
        folders += [posixpath.join(folders[0], name) for name, _ in directories[1:]]
        self.files = [
            name and posixpath.normpath(posixpath.join(folders[folder], name))
            for name, folder in files
        ]

    def _entries(self, position: int, offset_size: int) -> tuple[list[tuple[str, int]], int]:
        data, sizes = self._data, forms.fixed_sizes(offset_size, 5)
        layout, fields, position = [], data[position], position + 1
        for _ in range(fields):
            content, position = uleb(data, position)
            form, position = uleb(data, position)
            layout.append((content, form))
        count, position = uleb(data, position)
        if count > min(_MAX_FILES, len(data)):
            raise CorruptFile("a line table claims too many files")
        entries = []
        for _ in range(count):
            values = {}
            for content, form in layout:
                form, number, position = forms.read(data, position, form, sizes)
                values[content] = (form, number)
            entries.append(
                (self._unit.string(values[_PATH], data), values.get(_DIRECTORY, (0, 0))[1])
            )
        return entries, position

    def _old_entries(self, position: int, numbers: int) -> tuple[list[tuple[str, int]], int]:
        """Before version 5, entries are numbered from one."""
        data, entries = self._data, [("", 0)]
        while data[position] and len(entries) < _MAX_FILES:
            name, position = text_at(data, position, 4096), data.index(0, position) + 1
            values = []
            for _ in range(numbers):
                value, position = uleb(data, position)
                values.append(value)
            entries.append((name, values[0] if values else 0))
        return entries, position + 1

    def sequences(self) -> Iterator[list[_Row]]:
        data, position, step = self._data, self._start, self._step
        special, base, span = self._special, self._line_base, self._line_range
        address, file, line = 0, 1, 1
        rows: list[_Row] = []
        while position < len(data):
            opcode = data[position]
            position += 1
            if opcode >= special:
                address += (opcode - special) // span * step
                line += base + (opcode - special) % span
                rows.append((address, file, line))
            elif opcode == _COPY:
                rows.append((address, file, line))
            elif opcode == _ADVANCE_PC:
                change, position = uleb(data, position)
                address += change * step
            elif opcode == _ADVANCE_LINE:
                change, position = sleb(data, position)
                line += change
            elif opcode == _SET_FILE:
                file, position = uleb(data, position)
            elif opcode == _CONST_ADD_PC:
                address += (255 - special) // span * step
            elif opcode == _FIXED_ADVANCE_PC:
                address += struct.unpack_from("<H", data, position)[0]
                position += 2
            elif opcode:
                for _ in range(self._operand_counts[opcode]):
                    _, position = uleb(data, position)
            else:
                length, position = uleb(data, position)
                if data[position] == _SET_ADDRESS:
                    (address,) = struct.unpack_from("<Q", data, position + 1)
                elif data[position] == _END_SEQUENCE:
                    yield [*rows, (address, 0, 0)]
                    address, file, line, rows = 0, 1, 1, []
                position += length


def pack_lines(unit: Unit | None) -> bytes:
    """What LineTable takes."""
    files: list[str] = []
    rows: list[_Row] = []
    if unit and codes.STMT_LIST in unit.top:
        program = LineProgram(unit)
        live = (sequence for sequence in program.sequences() if is_live(sequence[0][0]))
        files = program.files
        rows = [
            (address & _WORD, file, line & _WORD)
            for sequence in sorted(live, key=itemgetter(0))
            for address, file, line in sequence
        ]
        rows.sort(key=itemgetter(0))
    return columns.pack([columns.pack_strings(files), columns.pack_rows(rows, "nnn")])


class LineTable:
    def __init__(self, packed: bytes) -> None:
        files, rows = columns.unpack(packed)
        self._names = columns.strings(files)
        self._addresses, self._files, self._lines = map(columns.numbers, columns.unpack(rows))

    def place(self, address: int) -> Place | None:
        index = bisect_right(self._addresses, address) - 1
        if index < 0 or not self._lines[index] or self._files[index] >= len(self._names):
            return None
        return self._names[self._files[index]], self._lines[index]
