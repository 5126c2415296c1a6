"""A module's DWARF, read once however many probes ask."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary, proxy

from dtl.binary.debugfiles import DebugFile
from dtl.binary.dwarf.catalogue import Catalogue
from dtl.binary.dwarf.index import DwarfIndex
from dtl.binary.dwarf.types import TypeReader
from dtl.binary.dwarf.units import Unit
from dtl.binary.module import Module

if TYPE_CHECKING:
    from dtl.binary.dwarf.statements import Sources
    from dtl.unwind.frame_addresses import FrameRules

T = TypeVar("T")


class DebugInfo:
    def __init__(self, module: Module, file: DebugFile) -> None:
        self._module, self._file = module, file
        self.catalogue = Catalogue(module, file)
        self.types = TypeReader(module, self.catalogue.definition)

    @cached_property
    def sources(self) -> Sources:
        from dtl.binary.dwarf.statements import Sources

        return Sources(self._module, self.catalogue.index)

    @cached_property
    def frame_rules(self) -> FrameRules:
        from dtl.unwind.frame_addresses import FrameRules

        return FrameRules(self._module)

    def units(self) -> Iterator[Unit]:
        sections = DwarfIndex(self._module, self._file).sections
        return map(sections.unit, sections.unit_offsets)

    def attempt(self, read: Callable[[], T], otherwise: T) -> T:
        return self._module.attempt("DWARF", read, otherwise, self._file.path)


_opened: WeakKeyDictionary[Module, DebugInfo] = WeakKeyDictionary()


def debug_info(module: Module) -> DebugInfo | None:
    if module not in _opened and module.dwarf_file:
        _opened[module] = DebugInfo(proxy(module), module.dwarf_file)
    return _opened.get(module)
