"""DWARF entries as a tree, for the few that typed arguments and variables look at closely."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.units import Attributes, Unit
from dtl.binary.leb128 import uleb

_BLOCK_FORMS = frozenset((0x03, 0x04, 0x09, 0x0A, 0x18))
SIGNATURE = 0x69  # the attribute of a stub, whose type is defined in a type unit
_MOST_ORIGINS = 8  # they could form a cycle


class Die:
    """Raises one of files.MALFORMED where the file makes no sense."""

    def __init__(self, unit: Unit, position: int) -> None:
        self.unit, self.position = unit, position
        code, self._fields_at = uleb(unit.data, position)
        self._abbreviation = unit.abbreviations[code]
        self.tag = self._abbreviation.tag

    @property
    def key(self) -> tuple[int, int]:
        """The same for two objects that stand for one entry."""
        return id(self.unit.sections.linked), self.unit.offset + self.position

    @cached_property
    def attributes(self) -> Attributes:
        return self.unit.attributes(self.position)

    def _extents(self) -> Iterator[tuple[int, int, int, int]]:
        """(attribute, form, value, end) of each field."""
        end = self._fields_at
        for attribute, form, _ in self._abbreviation.fields:
            form, value, end = forms.read(self.unit.data, end, form, self.unit.sizes)
            yield attribute, form, value, end

    def _end(self) -> int:
        return max((end for *_, end in self._extents()), default=self._fields_at)

    def children(self) -> Iterator[Die]:
        position, depth = self._end(), int(self._abbreviation.has_children)
        while depth:
            if self.unit.data[position] == 0:
                position, depth = position + 1, depth - 1
                continue
            entry = Die(self.unit, position)
            if depth == 1:
                yield entry
            position, depth = entry._end(), depth + entry._abbreviation.has_children

    def block(self, wanted: int) -> bytes | None:
        """An attribute of this very entry, if it is an expression or other block."""
        for attribute, form, start, end in self._extents():
            if attribute == wanted and form in _BLOCK_FORMS:
                return self.unit.data[start:end]
        return None

    def lineage(self) -> Iterator[Die]:
        """This entry, and those from which it inherits attributes."""
        entry: Die | None = self
        for _ in range(_MOST_ORIGINS):
            if entry is None:
                return
            yield entry
            origin: Die | None = entry.own(codes.ABSTRACT_ORIGIN) or entry.own(codes.SPECIFICATION)
            entry = origin or entry.own(SIGNATURE)

    def abstract(self) -> Die:
        """The entry of which this one is an inlined or compiled copy, or else itself."""
        return next((e for e in self.lineage() if codes.ABSTRACT_ORIGIN not in e.attributes), self)

    def own(self, attribute: int) -> Die | None:
        """The entry to which an attribute of this very entry refers; for a stub, its type."""
        entry = self._follow(attribute)
        if entry is None or attribute == codes.SPECIFICATION:
            return entry
        return entry._follow(SIGNATURE) or entry

    def _follow(self, attribute: int) -> Die | None:
        value = self.attributes.get(attribute)
        found = self.unit.follow(value) if value else None
        return Die(*found) if found else None

    def _holder(self, attribute: int) -> Die | None:
        return next((entry for entry in self.lineage() if attribute in entry.attributes), None)

    def reference(self, attribute: int) -> Die | None:
        holder = self._holder(attribute)
        return holder.own(attribute) if holder else None

    def number(self, attribute: int) -> int | None:
        holder = self._holder(attribute)
        form, value = holder.attributes[attribute] if holder else (0, None)
        return None if form in _BLOCK_FORMS else value

    def text(self, attribute: int) -> str:
        holder = self._holder(attribute)
        return holder.unit.string(holder.attributes[attribute]) if holder else ""

    @property
    def name(self) -> str:
        return self.text(codes.NAME)
