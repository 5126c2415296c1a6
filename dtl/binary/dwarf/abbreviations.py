"""A unit's abbreviations, each with a plan for stepping over an entry and for reading it."""

from __future__ import annotations

import struct
from collections.abc import Mapping

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import forms
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import sleb, uleb

_MAX_ATTRIBUTES = 128  # of one entry; those of no size would otherwise cost time for free
_SIBLING = (0x01, 0x13, 0)  # as a field: DW_AT_sibling, in DW_FORM_ref4
_LETTERS = {0: "", 1: "B", 2: "H", 4: "I", 8: "Q"}  # for struct, by size
_KEPT_DECLARATIONS = 1 << 14


class _Layout(NamedTuple):
    numbers: struct.Struct
    attributes: tuple[int, ...]
    kinds: tuple[int, ...]  # their forms
    implied: Mapping[int, forms.Value]  # those that take no bytes


class Abbreviation(NamedTuple):
    tag: int
    has_children: bool
    fields: tuple[tuple[int, int, int], ...]  # attribute, form, implicit constant
    plan: tuple[int, ...]  # to step over the fields: bytes, or minus a form of no fixed size
    names_sibling: bool  # its last field says where its children end, as gcc's do
    layout: _Layout | None  # if each field is a number of a fixed size


class Abbreviations(dict[int, Abbreviation]):
    """By code. The table is read only as far as the codes that are asked for."""

    def __init__(
        self, data: bytes, position: int, sizes: Mapping[int, int], known: dict[bytes, Abbreviation]
    ) -> None:
        """Units mostly repeat each other's, so those read before are `known` by their bytes."""
        self._data, self._position, self._sizes, self._known = data, position, sizes, known

    def __missing__(self, wanted: int) -> Abbreviation:
        data = self._data
        while wanted not in self:
            code, position = uleb(data, self._position)
            if not code:
                raise CorruptFile("an entry has an unknown abbreviation")
            end = data.find(b"\0\0", position + 2, position + _MAX_ATTRIBUTES) + 2
            found = self._known.get(data[position:end])
            if found is None:
                found, end = self._read(position)
                if len(self._known) < _KEPT_DECLARATIONS:
                    self._known[data[position:end]] = found
            self[code], self._position = found, end
        return self[wanted]

    def _read(self, position: int) -> tuple[Abbreviation, int]:
        data = self._data
        tag, position = uleb(data, position)
        has_children, position = bool(data[position]), position + 1
        fields = []
        while True:
            attribute, position = uleb(data, position)
            form, position = uleb(data, position)
            constant = 0
            if form == forms.IMPLICIT_CONST:
                constant, position = sleb(data, position)
            if not form:
                break
            fields.append((attribute, form, constant))
            if len(fields) > _MAX_ATTRIBUTES:
                raise CorruptFile("an abbreviation has no end")
        plan, names_sibling = self._plan(fields), has_children and fields[-1:] == [_SIBLING]
        layout = self._layout(fields)
        return Abbreviation(tag, has_children, tuple(fields), plan, names_sibling, layout), position

    def _layout(self, fields: list[tuple[int, int, int]]) -> _Layout | None:
        letters = [_LETTERS.get(self._sizes.get(form, -1)) for _, form, _ in fields]
        if None in letters or len({field[0] for field in fields}) < len(fields):
            return None
        stored = {name: form for name, form, _ in fields if self._sizes[form]}
        implied = {
            name: (form, constant if form == forms.IMPLICIT_CONST else 1)
            for name, form, constant in fields
            if name not in stored
        }
        numbers = struct.Struct("<" + "".join(filter(None, letters)))
        return _Layout(numbers, tuple(stored), tuple(stored.values()), implied)

    def _plan(self, fields: list[tuple[int, int, int]]) -> tuple[int, ...]:
        plan: list[int] = []
        for _, form, _ in fields:
            step = self._sizes.get(form, -form)
            if plan and step >= 0 and plan[-1] >= 0:
                plan[-1] += step
            else:
                plan.append(step)
        return tuple(plan)
