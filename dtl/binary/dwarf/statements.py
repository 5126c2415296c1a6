"""Where statements start: by a unit's line table, and by source file across all the units."""

from __future__ import annotations

import posixpath
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise
from operator import itemgetter
from typing import TypeVar

from dtl.base import cache
from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.index import DwarfIndex
from dtl.binary.dwarf.lines import COLUMN_SHIFT, ENDS_PROLOGUE, IS_STATEMENT, LineProgram
from dtl.binary.dwarf.searching import TableOwners, mention_of
from dtl.binary.dwarf.units import Unit, initial_length, is_live
from dtl.binary.elf import text_at
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.module import Module

T = TypeVar("T")

_FORMAT = 1
_WORD = (1 << 64) - 1
_PATH = 1  # DW_LNCT_path
_SET_FILE = re.compile(rb"\x04(?=([\x80-\xff]{0,2}[\x00-\x7f]))")


class Statement(NamedTuple):
    address: int
    path: str
    line: int
    column: int
    is_statement: bool  # else it ends the prologue, or stands in for a missing mark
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


def is_rewritten(module: Module) -> bool:
    return module.section(".note.bolt_info") is not None


def pack_statements(unit: Unit | None) -> bytes:
    """g++ marks no statement in a template, and BOLT loses marks, so there every row is kept."""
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
    has_templates = marked and unit and unit.number(codes.LANGUAGE) not in codes.WITHOUT_NAMESPACES
    if not (has_templates or (unit and is_rewritten(unit.sections.module))):
        rows = [row for row in rows if row[3] & (IS_STATEMENT | ENDS_PROLOGUE)]
    return columns.pack(
        [columns.pack_strings(files), columns.pack_rows(rows, "nnnn"), b"\1" * marked]
    )


class Sources:
    """A module's source files. Damage gives a warning."""

    def __init__(self, module: Module, index: DwarfIndex) -> None:
        self._module, self._index = module, index
        self._key, self._finder = f"{module.debug_key}-{_FORMAT}", TableOwners(index.sections)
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
    def names(self) -> list[str]:
        """The base name of each file that may have code."""

        def build() -> bytes:
            return columns.pack_strings(sorted({name for name, _ in self._files_in_use("")}))

        return columns.strings(self._module.cached("source-names", self._key, build))

    def lines(self, name: str) -> dict[str, dict[int, list[int]]]:
        """For the files with a base name, the addresses of each line's statements."""
        if name not in self._lines:
            key = f"{self._key}-{cache.digest(name.encode(errors='surrogateescape'))[:16]}"
            units = self._module.cached("source-units", key, partial(self._find_units, name))
            found = self._lines[name] = {}
            for offset in columns.numbers(units):
                for path, line, address in self.of_unit(offset).in_files(name):
                    found.setdefault(path, {}).setdefault(line, []).append(address)
        return self._lines[name]

    def _find_units(self, name: str) -> bytes:
        self._index.sections.elf.inflate_ahead(".debug_info", ".debug_loclists", ".debug_loc")
        tables = sorted({table for other, table in self._files_in_use(name) if other == name})
        if tables:
            len(self._module.functions)  # which are needed next, and take as long as inflating
        units = (self._attempt(partial(self._finder.unit_with, table)) for table in tables)
        return columns.pack_numbers(offset for offset in units if offset is not None)

    def _attempt(self, read: Callable[[], T]) -> T | None:
        return self._module.attempt("DWARF", read, None, self._index.path)

    def _files_in_use(self, wanted: str) -> list[tuple[str, int]]:
        """Base names, each with the offset of a line table. With `wanted`, many are left out."""
        sections = self._index.sections
        found: list[tuple[str, int]] = []

        def read() -> None:
            data, offset = sections.data(".debug_line"), 0
            mention = mention_of(sections, wanted) if wanted else None
            while offset + 12 < len(data):
                table = data[offset : offset + initial_length(data[offset : offset + 12])[0]]
                for form, number in _paths_in_use(table, mention) if len(table) > 12 else ():
                    if form == forms.STRING:
                        path = text_at(table, number)
                    else:
                        is_own = form == forms.LINE_STRP
                        path = sections.string(
                            ".debug_line_str" if is_own else ".debug_str", number
                        )
                    found.append((posixpath.basename(path), offset))
                offset += len(table)

        self._attempt(read)
        return found


def _paths_in_use(data: bytes, mention: re.Pattern[bytes] | None) -> Iterator[forms.Value]:
    """Those that a line program may switch to, which is not run to find that out.

    pyelftools would take a minute over the headers of a large C++ program.
    """
    offset_size = initial_length(data)[1]
    position = 4 if offset_size == 4 else 12
    version = data[position]
    position += 4 if version >= 5 else 2
    length = int.from_bytes(data[position : position + offset_size], "little")
    position += offset_size
    program = position + length
    if program >= len(data) or (mention and not mention.search(data, position, program)):
        return
    used = {1, *(uleb(each, 0)[0] for each in set(_SET_FILE.findall(data, program)))}
    position += 5 if version >= 4 else 4
    position += data[position]  # over the lengths of the standard opcodes
    sizes = forms.fixed_sizes(offset_size, 5)
    paths = _new_paths(data, position, sizes) if version >= 5 else _old_paths(data, position)
    yield from (each for number, each in enumerate(paths, int(version < 5)) if number in used)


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
