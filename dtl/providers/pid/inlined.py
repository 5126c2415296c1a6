"""The inlined copies of functions, at which `inline` probes fire."""

from __future__ import annotations

from dtl.binary.dwarf.catalogue import function_name
from dtl.binary.module import Module
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.names import matcher, spellings
from dtl.providers.pid.source_names import go_source_names

_QUICKLY_READ = 1 << 20


def is_quickly_read(module: Module) -> bool:
    """Whether a mere hint is worth a pass over all of the module's DWARF."""
    return module.dwarf_file is not None and module.dwarf_file.elf.blob.size < _QUICKLY_READ


def inlined_functions(module: Module, pattern: str) -> dict[str, list[int]]:
    """Where the copies start, by the name that the debug information has for their function."""
    info = debug_info(module)
    copies = info.catalogue.copies if info else {}
    fits = matcher(pattern)
    names = [name for name in copies if pattern in spellings(name)]
    names = names or [name for name in copies if "." in name and pattern in go_source_names(name)]
    names = names or [name for name in copies if name and any(map(fits, spellings(name)))]
    return {name: sorted(row.address for row in copies[name]) for name in sorted(names)}


def count_copies(module: Module, entry: int) -> tuple[str, int]:
    """A function's name in the debug information, and how many times it was inlined.

    In a large module only its own unit is searched, so there can be more.
    """

    def count(info: DebugInfo) -> tuple[str, int]:
        function = info.catalogue.function(entry)
        if function is None:
            return "", 0
        name = function_name(function)
        if is_quickly_read(module):
            return name, len(info.catalogue.copies.get(name, ()))
        return name, sum(row.name == name for row in info.catalogue.copies_near(entry))

    info = debug_info(module)
    return info.attempt(lambda: count(info), ("", 0)) if info else ("", 0)
