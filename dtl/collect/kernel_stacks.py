"""Reads back the kernel stacks that providers/c/kstack_store.h has stored."""

from __future__ import annotations

import sys
from array import array

from dtl.abi.headers import header
from dtl.base.errors import Warn
from dtl.binary.kallsyms import kernel_image, kernel_symbols
from dtl.binary.modules import Modules
from dtl.kernel.maps import Maps
from dtl.model.frames import Location, RawStack
from dtl.providers.kernel_builtins import KERNEL_STACK_DROPS, KERNEL_STACKS

_DEPTH = (1 << header("kstack_store.h")["DEPTH_BITS"]) - 1  # the part of an id that counts frames


class KernelStacks:
    def __init__(self, maps: Maps, modules: Modules, warn: Warn) -> None:
        self._maps = maps
        self._modules = modules
        self._warn = warn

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
        stored = self._maps[KERNEL_STACKS].lookup(number.to_bytes(8, sys.byteorder))
        if stored is None:
            return RawStack((), "too many distinct stacks; raise -x maxstacks")
        addresses = array("Q", stored)[:depth]
        locations = (self.location(address, exact=not n) for n, address in enumerate(addresses))
        return RawStack(tuple(filter(None, locations)))

    def drops(self) -> int:
        """The stacks that found no room, so far."""
        counter = self._maps.get(KERNEL_STACK_DROPS)
        return int.from_bytes(counter.memory[:8], sys.byteorder) if counter else 0
