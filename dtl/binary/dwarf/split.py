"""Split DWARF: the units that the compiler left in .dwo files, or that were packed into a .dwp.

The linked file keeps a skeleton of each unit, with whatever needs relocating: the line table, the
table of addresses and, before DWARF 5, the lists of ranges.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf.units import ORIGIN_SHIFT, DebugSections, Unit
from dtl.binary.elf import ElfFile
from dtl.binary.files import MALFORMED, CorruptFile

_DWO_NAME, _GNU_DWO_NAME, _COMP_DIR = 0x76, 0x2130, 0x1B
_KEPT_FILES = 16
_PACKAGED_TYPES = 1 << 21  # the number of the first; below it are those of skeletons
_SHARED = {1: ".debug_info", 3: ".debug_abbrev", 6: ".debug_str_offsets"}
_COLUMNS = {  # by the version of a package's index
    2: {**_SHARED, 2: ".debug_types", 5: ".debug_loc"},
    5: {**_SHARED, 5: ".debug_loclists", 8: ".debug_rnglists"},
}
_MOVED = frozenset(name for columns in _COLUMNS.values() for name in columns.values())

_Shares = Mapping[str, tuple[int, int]]
"""The start and size of one unit's part of each section of a package."""


class SplitSections(DebugSections):
    """A .dwo file, or one unit's share of a package, in front of the linked file's sections."""

    def __init__(
        self, files: SplitFiles, number: int, file: ElfFile, shares: _Shares | None = None
    ) -> None:
        super().__init__(files.linked.module, files.linked.elf)
        self.origin, self._files = number << ORIGIN_SHIFT, files
        self._file, self._shares = file, shares

    @property
    def linked(self) -> DebugSections:
        return self._files.linked

    def _read(self, name: str) -> bytes:
        if name not in _MOVED:
            return self.linked.data(name)
        if self._shares is not None:
            return self._file.part(f"{name}.dwo", *self._shares.get(name, (0, 0)))
        # Each type unit has a section to itself, and all of them have the same name.
        names = (f"{name}.dwo", f".z{name[1:]}.dwo")
        sections = [each for each in self._file.sections if each.name in names]
        if sum(each.size for each in sections) > self._file.blob.size:
            raise CorruptFile("the sections of its split DWARF overlap")
        return b"".join(map(self._file.content, sections))

    def part(self, name: str, start: int, size: int) -> bytes:
        if name == ".debug_str":
            return self._file.part(".debug_str.dwo", start, size)
        if name in _MOVED:
            return self.data(name)[start : start + size]
        return self.linked.part(name, start, size)

    def size(self, name: str) -> int:
        return len(self.data(name))

    def type_entry(self, signature: int) -> tuple[Unit, int] | None:
        if self._shares is None or signature in self.signatures:
            return super().type_entry(signature)
        holder = self._files.packaged_type(signature)
        return holder.type_entry(signature) if holder and signature in holder.signatures else None

    def compile_unit(self, identity: int) -> int | None:
        """The offset of the unit that a skeleton stands for, if this is the right build of it."""
        units = map(self.stored_unit, self.unit_offsets)
        return next((unit.offset for unit in units if unit.split_id == identity), None)


class _Index:
    """A package's table of its compile units, or of its type units."""

    def __init__(self, data: bytes) -> None:
        version, self._width, self._count, slots = struct.unpack_from("<H2xIII", data or bytes(16))
        if data and (version not in _COLUMNS or self._width > 16):
            raise CorruptFile("the index of its split DWARF is damaged")
        keys = struct.unpack_from(f"<{slots}Q", data, 16) if slots else ()
        rows = struct.unpack_from(f"<{slots}I", data, 16 + 8 * slots) if slots else ()
        self.rows = {key: row for key, row in zip(keys, rows, strict=True) if row}
        self._data, self._table, self._names = data, 16 + 12 * slots, _COLUMNS.get(version, {})

    def shares(self, row: int) -> _Shares:
        kinds, starts, sizes = (
            struct.unpack_from(f"<{self._width}I", self._data, self._table + 4 * self._width * n)
            for n in (0, row, self._count + row)
        )
        columns = zip(kinds, starts, sizes, strict=True)
        return {self._names.get(kind, ""): (start, size) for kind, start, size in columns}


class _Package(NamedTuple):
    file: ElfFile
    units: _Index
    types: _Index


class SplitFiles:
    """Opens the split DWARF of one linked file, and keeps only a few files open."""

    def __init__(self, linked: DebugSections) -> None:
        self.linked = linked
        self._open: dict[int, SplitSections] = {}
        self._absent: set[int] = set()
        self._first_absent = ""

    @cached_property
    def _package(self) -> _Package | None:
        found = self.linked.module.dwarf_package
        if found is None:
            return None
        units, types = (_Index(found.elf.data(f".debug_{kind}_index")) for kind in ("cu", "tu"))
        return _Package(found.elf, units, types)

    def unit(self, skeleton: Unit) -> Unit:
        sections = self.sections(1 + self.linked.position_of(skeleton.offset))
        offset = sections.compile_unit(skeleton.split_id)
        assert offset is not None
        return sections.stored_unit(offset)

    def sections(self, number: int) -> SplitSections:
        found = self._open.pop(number, None)
        if found is None and number >= _PACKAGED_TYPES and (package := self._package):
            shares = package.types.shares(number - _PACKAGED_TYPES)
            found = SplitSections(self, number, package.file, shares)
        self._open[number] = found = found or self._find(number)
        if len(self._open) > _KEPT_FILES:
            del self._open[next(iter(self._open))]
        return found

    def _find(self, number: int) -> SplitSections:
        skeleton = self.linked.stored_unit(self.linked.starts[number - 1])
        folder, name = (
            skeleton.string(value) if value else ""
            for value in map(skeleton.top.get, (_COMP_DIR, _name_attribute(skeleton)))
        )
        if number not in self._absent:
            for sections in self._candidates(number, skeleton.split_id, folder, name):
                sections.skeleton = skeleton
                if sections.compile_unit(skeleton.split_id) is not None:
                    return sections
        self._absent.add(number)
        # Naming just one file gives one warning, though a program may lack thousands.
        self._first_absent = self._first_absent or name
        raise CorruptFile(
            f"its split DWARF, such as {self._first_absent}, is missing or of another build; "
            "name the folder of its .dwo or .dwp files with -x debugdir"
        )

    def _candidates(
        self, number: int, identity: int, folder: str, name: str
    ) -> Iterator[SplitSections]:
        if (package := self._package) and (row := package.units.rows.get(identity)):
            yield SplitSections(self, number, package.file, package.units.shares(row))
        for found in self.linked.module.split_files(folder, name):
            yield SplitSections(self, number, found.elf)

    def packaged_type(self, signature: int) -> SplitSections | None:
        row = self._package.types.rows.get(signature) if self._package else None
        return self.sections(_PACKAGED_TYPES + row) if row else None

    def type_units(self) -> list[int]:
        """The offset of one copy of each. What cannot be read is reported with its compile unit."""
        found: dict[int, int] = {}
        for number, offset in enumerate(self.linked.starts, 1):
            with suppress(*MALFORMED):
                if self.linked.stored_unit(offset).split_id:
                    found |= self.sections(number).signatures
        for signature in self._package.types.rows if self._package else ():
            if holder := self.packaged_type(signature):
                found |= holder.signatures
        return list(found.values())


def _name_attribute(skeleton: Unit) -> int:
    return _DWO_NAME if _DWO_NAME in skeleton.top else _GNU_DWO_NAME
