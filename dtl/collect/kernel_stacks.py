"""Reads back the kernel stacks that providers/c/kstack_store.h has stored."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from functools import cached_property

from dtl.abi.headers import header
from dtl.base.errors import Warn
from dtl.binary.kallsyms import kernel_image, kernel_symbols
from dtl.binary.modules import Modules
from dtl.collect.stack_table import StackTable
from dtl.kernel.maps import Maps
from dtl.model.frames import Location, RawStack
from dtl.providers.kernel_builtins import KERNEL_STACK_TOTALS, KERNEL_STACKS

_C = header("kstack_store.h")
_DEPTH = (1 << _C["DEPTH_BITS"]) - 1  # the part of an id that counts frames
_TOTALS = _C.struct(KERNEL_STACK_TOTALS).codec("drops", "stored")


class KernelStacks:
    def __init__(self, maps: Maps, modules: Modules, warn: Warn) -> None:
        self._maps = maps
        self._modules = modules
        self._warn = warn
        self._freed = 0

    @cached_property
    def table(self) -> StackTable:
        rows = self._maps[KERNEL_STACKS]
        return StackTable(rows, lambda id, row: row[: 8 * (id & _DEPTH)], chained=False)

    def location(self, address: int, exact: bool = True) -> Location | None:
        """None for an address that is not the kernel's."""
        if not address >> 63:
            return None
        symbols = kernel_symbols()
        if symbols.hidden:
            self._warn("the kernel's functions have no names: /proc/kallsyms needs CAP_SYSLOG")
        image = kernel_image(symbols.module_at(address - (not exact)))
        self._modules.set_names(image, symbols)
        return Location(image, address, exact)

    def stack(self, number: int) -> RawStack:
        depth = number & _DEPTH
        if not depth:
            return RawStack(())
        stored = self.table.row(number)
        if stored is None:
            return RawStack((), "too many distinct stacks; raise -x maxstacks")
        addresses = array("Q", stored)
        locations = (self.location(address, exact=not n) for n, address in enumerate(addresses))
        return RawStack(tuple(filter(None, locations)))

    def drops(self) -> int:
        """The stacks that found no room, so far."""
        return self._totals()[0]

    def stored(self) -> int:
        """How many take room now."""
        return self._totals()[1] - self._freed

    def sweep(self, links: dict[int, int], held: Iterable[int]) -> None:
        self._freed += len(self.table.sweep(links, held))

    def _totals(self) -> tuple[int, ...]:
        return _TOTALS.unpack_from(self._maps[KERNEL_STACK_TOTALS].memory)
