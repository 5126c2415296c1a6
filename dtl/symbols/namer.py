"""The frames that one address of one module stands for."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.binary.module import Module
from dtl.binary.symtab import Function
from dtl.config.options import Options
from dtl.model.frames import Frame, FrameKind, Image
from dtl.symbols.demangle import demangle
from dtl.symbols.functions import function_at, function_to_name
from dtl.symbols.transfers import Transfers

if TYPE_CHECKING:
    from dtl.binary.dwarf.index import DwarfIndex
    from dtl.binary.dwarf.lines import Place
    from dtl.binary.dwarf.outline import Outline
    from dtl.binary.pclntab import GoTable


def spell(name: str, options: Options) -> str:
    return name if options.nodemangle else demangle(name)


def plain_frame(
    kind: FrameKind, image: Image, address: int, function: Function | None, options: Options
) -> Frame:
    if function is None:
        return Frame(kind, image.name, address, image=image)
    name = spell(function.name, options)
    return Frame(kind, image.name, address, name, address - function.address, image=image)


class Namer:
    def __init__(self, module: Module, *, whole_units: bool = False) -> None:
        self._module, self._whole_units = module, whole_units
        self.transfers = Transfers(module, self._outline)

    def symbol(self, address: int, exact: bool) -> Function | None:
        """The named function of an address. A return address can lie just past its end."""
        function = function_to_name(self._module, address if exact else address - 1)
        if function and function.symbols:
            return function
        # A signal trampoline is returned to at its very start, and its symbol has no size.
        following = self._module.functions.at(address)
        is_trampoline = following and function and function.size == 1 and not following.size
        return following if is_trampoline else None

    def frames(
        self, kind: FrameKind, image: Image, address: int, exact: bool, options: Options
    ) -> list[Frame]:
        """The calls inlined at an address, innermost first, and then the function itself."""
        function = self.symbol(address, exact)
        frame = plain_frame(kind, image, address, function, options)
        inside = address if exact else address - 1
        if function is None and (unnamed := function_at(self._module, inside)):
            frame = frame._replace(offset=address - unnamed.address)
        if options.rawstacks and not options.lines:
            return [frame]
        outline = self._outline(inside)
        calls = outline.inlined(inside) if outline else []
        if not calls and not options.lines:
            return [frame]
        frames = [
            Frame(FrameKind.INLINED, image.name, address, spell(call.name, options), image=image)
            for call in calls
        ]
        frames.append(frame)
        if options.lines:
            places = [self._place(inside), *(call.called_at for call in calls)]
            frames = [
                each._replace(file=place[0], line=place[1]) if place else each
                for each, place in zip(frames, places, strict=True)
            ]
        # At a function's entry no call in it has begun, whichever its first instruction serves.
        at_entry = exact and function and function.address == address and not function.parent
        if options.rawstacks or at_entry:
            return frames[-1:]
        return [each for each in frames if each.function != ""]

    def prepare(self, addresses: Collection[int], options: Options) -> None:
        """For addresses that lie inside instructions whose frames are about to be asked for."""
        if (options.lines or not options.rawstacks) and self._dwarf:
            self._dwarf.anticipate()
            for address in addresses:  # the symbols are read meanwhile
                function_at(self._module, address)
            self._dwarf.prepare(addresses, lines=options.lines)

    def _place(self, address: int) -> Place | None:
        if self._dwarf:
            return self._dwarf.place(address)
        table = self._go
        if table is None:
            return None
        return self._module.attempt("Go lines", lambda: table.line(address), None)

    def _outline(self, address: int) -> Outline | None:
        return self._dwarf.outline(address) if self._dwarf else None

    @cached_property
    def _dwarf(self) -> DwarfIndex | None:
        file = self._module.dwarf_file
        if file is None or not self._module.intact():
            return None
        from dtl.binary.dwarf.index import DwarfIndex

        return DwarfIndex(self._module, file, whole=self._whole_units)

    @cached_property
    def _go(self) -> GoTable | None:
        from dtl.binary.pclntab import find_pclntab

        return self._module.attempt("Go lines", lambda: find_pclntab(self._module.elf), None)
