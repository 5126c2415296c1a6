"""A unit's line table: its source files, and the file and line of each address."""

from __future__ import annotations

import posixpath
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import itemgetter

from dtl.binary import columns
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.units import Unit, initial_length, is_live
from dtl.binary.files import MALFORMED
from dtl.binary.leb128 import sleb, uleb

Place = tuple[str, int]
"""A source file and a line in it."""

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_SET_COLUMN, _NEGATE_STMT, _SET_PROLOGUE_END = 5, 6, 10
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_ONLY_MARK = (7, _SET_PROLOGUE_END, 11)  # with those that start a basic block and an epilogue
_STANDARD_OPERANDS = [0, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1]
_WORD = (1 << 64) - 1

IS_STATEMENT, ENDS_PROLOGUE, COLUMN_SHIFT = 1, 2, 2  # a row's marks

_Row = tuple[int, int, int, int]  # address, file, line, marks; line 0 where there is none


@lru_cache(maxsize=1 << 12)
def _path(folder: str, name: str) -> str:
    """Units mostly include the same headers."""
    return posixpath.normpath(posixpath.join(folder, name))


class LineProgram:
    def __init__(self, unit: Unit) -> None:
        from dtl.binary.dwarf.usual_forms import line_header

        elf, offset = unit.sections.elf, unit.number(codes.STMT_LIST)
        size, _ = initial_length(elf.part(".debug_line", offset, 12))
        self._data = elf.part(".debug_line", offset, size)
        self._header = header = line_header(unit, self._data)
        top = unit.string(unit.top[codes.COMP_DIR]) if codes.COMP_DIR in unit.top else ""
        # The first directory is that of the compilation itself.
        folders = [top or next(iter(header.directories), "")]
        folders += [posixpath.join(folders[0], name) for name in header.directories[1:]]
        self.files = [name and _path(folders[folder], name) for name, folder in header.files]

    def sequences(self) -> Iterator[list[_Row]]:
        position, step, base, span, operand_counts, *_ = self._header
        data, special = self._data, len(operand_counts)
        is_statement = self._header.is_statement
        address, file, line, marks = 0, 1, 1, is_statement
        rows: list[_Row] = []
        while position < len(data):
            opcode = data[position]
            position += 1
            if opcode >= special:
                address += (opcode - special) // span * step
                line += base + (opcode - special) % span
                rows.append((address, file, line, marks))
                marks &= ~ENDS_PROLOGUE
            elif opcode == _SET_COLUMN:
                column, position = uleb(data, position)
                marks = column << COLUMN_SHIFT | marks & (IS_STATEMENT | ENDS_PROLOGUE)
            elif opcode == _NEGATE_STMT:
                marks ^= IS_STATEMENT
            elif opcode == _COPY:
                rows.append((address, file, line, marks))
                marks &= ~ENDS_PROLOGUE
            elif opcode == _SET_PROLOGUE_END:
                marks |= ENDS_PROLOGUE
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
                for _ in range(operand_counts[opcode]):
                    _, position = uleb(data, position)
            else:
                length, position = uleb(data, position)
                if data[position] == _SET_ADDRESS:
                    (address,) = struct.unpack_from("<Q", data, position + 1)
                elif data[position] == _END_SEQUENCE:
                    yield [*rows, (address, 0, 0, 0)]
                    address, file, line, marks, rows = 0, 1, 1, is_statement, []
                position += length

    def places(self) -> dict[int, tuple[int, int]] | None:
        """The file and line of the last row at each address, several times faster than `sequences`.

        None for a program that is unusual or damaged, or in which two sequences start together.
        """
        position, step, base, span, operand_counts, *_ = self._header
        if operand_counts != _STANDARD_OPERANDS:
            return None
        special = len(operand_counts)
        advances = [(opcode - special) // span * step for opcode in range(256)]
        changes = [base + (opcode - special) % span for opcode in range(256)]
        live: dict[int, dict[int, tuple[int, int]]] = {}  # by their first addresses
        rows: dict[int, tuple[int, int]] = {}
        address, file, line = 0, 1, 1
        program = iter(self._data[position:])
        take = program.__next__
        try:
            for opcode in program:
                if opcode >= special:
                    address += advances[opcode]
                    line += changes[opcode]
                    rows[address] = file, line
                elif opcode == _SET_COLUMN:
                    while take() & 0x80:
                        pass
                elif opcode == _COPY:
                    rows[address] = file, line
                elif opcode == _NEGATE_STMT:
                    pass
                elif opcode == _ADVANCE_LINE:
                    if (first := take()) < 0x80:
                        line += (first ^ 0x40) - 0x40
                    elif (second := take()) < 0x80:
                        line += ((first - 0x80 | second << 7) ^ 0x2000) - 0x2000
                    else:
                        line += sleb(bytes((first,)) + _rest(second, program), 0)[0]
                elif opcode == _SET_FILE:
                    if (file := take()) >= 0x80:
                        file = uleb(_rest(file, program), 0)[0]
                elif opcode == _CONST_ADD_PC:
                    address += advances[255]
                elif opcode == _ADVANCE_PC:
                    address += uleb(_rest(take(), program), 0)[0] * step
                elif opcode in _ONLY_MARK:
                    pass
                elif opcode or not 0 < (length := take()) < 0x80:
                    return None
                elif (operation := bytes(islice(program, length)))[0] == _SET_ADDRESS:
                    (address,) = struct.unpack_from("<Q", operation, 1)
                elif operation[0] == _END_SEQUENCE:
                    rows[address] = 0, 0
                    if is_live(start := next(iter(rows))):
                        if start in live:
                            return None
                        live[start] = rows
                    address, file, line, rows = 0, 1, 1, {}
        except (StopIteration, *MALFORMED):
            return None
        merged: dict[int, tuple[int, int]] = {}
        for start in sorted(live):
            merged |= live[start]
        return merged


def _rest(first: int, program: Iterator[int]) -> bytes:
    """The bytes of a number of variable length, of which one has been taken."""
    found = [first]
    while found[-1] & 0x80:
        found.append(next(program))
    return bytes(found)


def pack_lines(unit: Unit | None, *, every_row: bool = False) -> bytes:
    """What LineTable takes. Of the rows at one address, only the last makes a difference."""
    files: list[str] = []
    rows: list[tuple[int, int, int]] = []
    if unit and codes.STMT_LIST in unit.top:
        program = LineProgram(unit)
        files = program.files
        if not every_row and (places := program.places()):
            addresses = sorted(places)
            with suppress(OverflowError):
                numbers = (addresses, *zip(*map(places.__getitem__, addresses), strict=True))
                table = columns.pack([*map(columns.pack_numbers, numbers)])
                return columns.pack([columns.pack_strings(files), table])
        live = (sequence for sequence in program.sequences() if is_live(sequence[0][0]))
        rows = [
            (address & _WORD, file, line & _WORD)
            for sequence in sorted(live, key=itemgetter(0))
            for address, file, line, _ in sequence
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
