"""Where a process has the code that dtl's uprobes stand in, and what else it has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from dtl.abi.linkage import Uprobes
from dtl.base.tuples import NamedTuple
from dtl.binary.mappings import Mapping, read_mappings
from dtl.binary.module import Module
from dtl.binary.modules import Loaded, Modules


class Replacement(NamedTuple):
    """Memory that stands where a module's code was mapped."""

    mapping: Mapping
    module: Module
    bias: int


class Layout:
    """One process at one moment. Raises DtlError if dtl may not look at it."""

    def __init__(self, pid: int, modules: Modules) -> None:
        self.pid = pid
        self.loaded = modules.loaded(pid)
        self._modules = modules

    @cached_property
    def mappings(self) -> list[Mapping]:
        return read_mappings(self.pid)

    def holders(self, point: Uprobes) -> Iterator[tuple[Loaded, list[int]]]:
        """Each load of the point's module, with the addresses that the file gives its sites."""
        for loaded in self.loaded:
            if loaded.module.open_path == point.path:
                found = (address_in(loaded.module, site.offset) for site in point.sites)
                if addresses := [address for address in found if address is not None]:
                    yield loaded, addresses

    @cached_property
    def replacements(self) -> list[Replacement]:
        return [
            Replacement(mapping, loaded.module, loaded.bias)
            for loaded in self.loaded
            for mapping in loaded.mappings
            if self._modules.of_mapping(self.pid, mapping) is not loaded.module
        ]

    @cached_property
    def filled_by_process(self) -> Sequence[Mapping]:
        """The mappings that are neither a module's code nor the kernel's, nor the main stack."""
        of_modules = {mapping.start for loaded in self.loaded for mapping in loaded.mappings}
        of_modules -= {each.mapping.start for each in self.replacements}
        return [
            mapping
            for mapping in self.mappings
            if mapping.start not in of_modules
            and (not mapping.path.startswith("[") or mapping.path.startswith(("[anon", "[heap")))
        ]

    @property
    def has_open_code(self) -> bool:
        """Whether it can write to executable memory, directly or through another mapping."""
        own = (each.permissions for each in self.filled_by_process if each.executable)
        return any("w" in permissions or "s" in permissions for permissions in own)


def address_in(module: Module, offset: int) -> int | None:
    """From an offset in the file that is probed, which can be an archive."""
    return module.address_of(offset - module.elf.blob.start)
