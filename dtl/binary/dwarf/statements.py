"""Where statements start: by a unit's line table, and by source file across all the units."""

from __future__ import annotations

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from dtl.binary import columns
from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.index import DwarfIndex
from dtl.binary.dwarf.lines import COLUMN_SHIFT, ENDS_PROLOGUE, IS_STATEMENT, LineProgram
from dtl.binary.dwarf.units import Unit, initial_length, is_live
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.module import Module

_WORD = (1 << 64) - 1
_PATH = 1  # DW_LNCT_path
_SET_FILE = re.compile(rb"\x04(?=([\x80-\xff]{0,2}[\x00-\x7f]))")


class Statement(NamedTuple):
    address: int
    path: str
    line: int
    column: int
    is_statement: bool  # else it ends the prologue, or is some other instruction of C++'s
    ends_prologue: bool


class Statements:
    """Those of one unit."""

    def __init__(self, packed: bytes) -> None:
        files, rows, marked = columns.unpack(packed)
        self.files = columns.strings(files)  # by number
        # Some statement has a row to itself, ahead of the row of its first instruction.
        self.has_markers = bool(marked)
        self._columns = [columns.numbers(each) for each in columns.unpack(rows)]

    def between(self, start: int, end: int) -> list[Statement]:
        """In the table's order, which at one address is the order in which they run."""
        span = slice(*(bisect_left(self._columns[0], each) for each in (start, end)))
        return [
            Statement(
                *(address, self.files[file], line, marks >> COLUMN_SHIFT),
                *(bool(marks & IS_STATEMENT), bool(marks & ENDS_PROLOGUE)),
            )
            for address, file, line, marks in zip(*(c[span] for c in self._columns), strict=True)
        ]

    def in_files(self, name: str) -> Iterator[tuple[str, int, int]]:
        """The path, line and address of each, in the files that have this base name."""
        wanted = {n for n, path in enumerate(self.files) if posixpath.basename(path) == name}
        for address, file, line, marks in zip(*self._columns, strict=True):
            if file in wanted and line and (marks & IS_STATEMENT or not marks & ENDS_PROLOGUE):
                yield self.files[file], line, address


def pack_statements(unit: Unit | None) -> bytes:
    """g++ marks no statement in a template, so there every row is kept."""
    files: list[str] = []
    rows: list[tuple[int, int, int, int]] = []
    if unit and codes.STMT_LIST in unit.top:
        program = LineProgram(unit)
        files = program.files
        for *sequence, (end, *_) in program.sequences():
            if sequence and is_live(sequence[0][0]):
                rows += (
                    (address, file, line & _WORD, marks & _WORD)
                    for address, file, line, marks in sequence
                    if address < min(end, _WORD) and file < len(files)
                )
        rows.sort(key=itemgetter(0))
    marked = any(
        row[0] == later[0] and row[3] & ~later[3] & IS_STATEMENT and later[2]
        for row, later in pairwise(rows)
    )
    if not (marked and unit and unit.number(codes.LANGUAGE) not in codes.WITHOUT_NAMESPACES):
        rows = [row for row in rows if row[3] & (IS_STATEMENT | ENDS_PROLOGUE)]
    return columns.pack(
        [columns.pack_strings(files), columns.pack_rows(rows, "nnnn"), b"\1" * marked]
    )


class Sources:
    """A module's source files. Damage gives a warning."""

    def __init__(self, module: Module, index: DwarfIndex) -> None:
        self._module, self._index = module, index
        self._tables: dict[int, Statements] = {}
        self._files: dict[tuple[int, int], list[str]] = {}
        self._lines: dict[str, dict[str, dict[int, list[int]]]] = {}

    def of_unit(self, offset: int) -> Statements:
        if offset not in self._tables:
            stored = self._index.sections.stored_unit
            packed = self._index.derive("statements", offset, stored, pack_statements)
            self._tables[offset] = Statements(packed)
        return self._tables[offset]

    def files_of(self, unit: Unit) -> list[str]:
        """The paths, by the numbers that the unit's entries use. It may have no code of its own."""
        key = id(unit.sections), unit.offset

        def read() -> bytes:
            return columns.pack_strings(
                LineProgram(unit).files if codes.STMT_LIST in unit.top else ()
            )

        if key not in self._files:
            is_shared = unit.sections is self._index.sections.supplement
            name = f"{self._module.debug_key}-{unit.offset}-{is_shared:d}"
            self._files[key] = columns.strings(self._module.cached("source-paths", name, read))
        return self._files[key]

    @cached_property
    def names(self) -> dict[str, list[int]]:
        """For the base name of each file that may have code, the units in which it may."""
        packed = self._module.cached("source-names", self._module.debug_key, self._pack_names)
        found: dict[str, list[int]] = {}
        for name, offset in columns.unpack_rows(packed, "sn"):
            found.setdefault(name, []).append(offset)
        return found

    def lines(self, name: str) -> dict[str, dict[int, list[int]]]:
        """For the files with a base name, the addresses of each line's statements."""
        if name not in self._lines:
            found = self._lines[name] = {}
            for offset in self.names.get(name, ()):
                for path, line, address in self.of_unit(offset).in_files(name):
                    found.setdefault(path, {}).setdefault(line, []).append(address)
        return self._lines[name]

    def _pack_names(self) -> bytes:
        sections = self._index.sections
        rows: list[tuple[str, int]] = []
        known: dict[forms.Value, str] = {}

        def gather(offset: int) -> None:
            unit = sections.stored_unit(offset)
            if codes.STMT_LIST in unit.top and {codes.LOW_PC, codes.RANGES} & unit.top.keys():
                names = dict.fromkeys(map(posixpath.basename, _files_in_use(unit, known)))
                rows.extend((name, offset) for name in names if name)

        attempt, path = self._module.attempt, self._index.path
        for offset in attempt("DWARF", lambda: sections.unit_offsets, list[int](), path):
            attempt("DWARF", partial(gather, offset), None, path)
        return columns.pack_rows(rows, "sn")


def _files_in_use(unit: Unit, known: dict[forms.Value, str]) -> Iterator[str]:
    """Those that the line program may switch to, which is not run to find that out.

    pyelftools would take a minute over the headers of a large C++ program.
    """
    sections, offset = unit.sections, unit.number(codes.STMT_LIST)
    size, offset_size = initial_length(sections.part(".debug_line", offset, 12))
    data = sections.part(".debug_line", offset, size)
    position = 4 if offset_size == 4 else 12
    version = data[position]
    position += 4 if version >= 5 else 2
    length = int.from_bytes(data[position : position + offset_size], "little")
    position += offset_size
    used = {1, *(uleb(each, 0)[0] for each in set(_SET_FILE.findall(data, position + length)))}
    position += 5 if version >= 4 else 4
    position += data[position]  # over the lengths of the standard opcodes
    sizes = forms.fixed_sizes(offset_size, 5)
    paths = _new_paths(data, position, sizes) if version >= 5 else _old_paths(data, position)
    for number, value in enumerate(paths, int(version < 5)):
        if number in used and value[0] == forms.STRING:
            yield data[value[1] : data.index(0, value[1])].decode("utf-8", "surrogateescape")
        elif number in used and value[0] in forms.STRING_INDEXES:
            yield unit.string(value)
        elif number in used:
            yield known.get(value) or known.setdefault(value, unit.string(value))


def _old_paths(data: bytes, position: int) -> list[forms.Value]:
    found = []
    while data[position]:  # the directories
        position = data.index(0, position) + 1
    position += 1
    while data[position]:
        found.append((forms.STRING, position))
        position = data.index(0, position) + 1
        for _ in range(3):  # the directory, the time and the size
            position = uleb(data, position)[1]
    return found


def _new_paths(data: bytes, position: int, sizes: Mapping[int, int]) -> list[forms.Value]:
    found: list[forms.Value] = []
    for _table in ("directories", "files"):
        found, fields, position = [], [], position + 1
        for _ in range(data[position - 1]):
            content, position = uleb(data, position)
            form, position = uleb(data, position)
            fields.append((content, form))
        count, position = uleb(data, position)
        if count * len(fields) > len(data) or (count and not fields):
            raise CorruptFile("a line table's header is damaged")
        for _ in range(count):
            for content, form in fields:
                actual, value, position = forms.read(data, position, form, sizes)
                if content == _PATH:
                    found.append((actual, value))
    return found
