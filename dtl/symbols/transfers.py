"""Where one module's calls and tail jumps lead.

The code is the authority, since compilers leave some calls out of the debug information. DWARF's
call sites settle what the code leaves open, and stand in for it where only a debug file is at hand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.base.tuples import NamedTuple
from dtl.binary.address_cache import Note
from dtl.binary.module import Module
from dtl.binary.symtab import Function
from dtl.symbols.functions import function_at

if TYPE_CHECKING:
    from dtl.arch.base import Architecture
    from dtl.binary.dwarf.outline import CallSite, Outline
    from dtl.symbols.jumps import JumpReader

_LONGEST_CALL = 16  # bytes that `call_before` needs


class Way(IntEnum):
    UNKNOWN = 0  # through a register
    ADDRESS = 1
    SLOT = 2  # through the word at an address, as in the GOT
    NAME = 3
    PART = 4  # to a piece of the same function that has no symbol to say so


class Transfer(NamedTuple):
    after: int  # the address after the instruction
    way: int
    address: int = 0
    name: str = ""


class Transfers:
    """Answers are kept on disk, so that a later run need not load a disassembler."""

    def __init__(self, module: Module, outline: Callable[[int], Outline | None]) -> None:
        self._module, self._outline = module, outline

    def call(self, after: int) -> Transfer | None:
        """The call that returns to an address."""
        return next(iter(self._noted("calls", after, lambda: self._read_call(after))), None)

    def exits(self, function: Function) -> list[Transfer]:
        """The jumps by which a function can leave, and those to its nameless parts."""
        return self._noted("exits", function.address, lambda: self._read_exits(function))

    def is_fragment(self, function: Function) -> bool:
        """Whether code starts with a frame in place, so that no call can have led to it."""

        def derive() -> list[Transfer]:
            return [Transfer(0, Way.PART)] if self._jumps.has_frame(function.address) else []

        return bool(self._noted("fragments", function.address, derive))

    def choices(self, resolver: int) -> list[int]:
        """The addresses among which an IFUNC's resolver picks."""

        def derive() -> Iterator[Transfer]:
            if function := function_at(self._module, resolver):
                yield from (Transfer(0, Way.ADDRESS, x) for x in self._jumps.pointers(function))

        return [transfer.address for transfer in self._noted("choices", resolver, derive)]

    def _noted(
        self, kind: str, address: int, derive: Callable[[], Iterator[Note] | Sequence[Note]]
    ) -> list[Transfer]:
        return list(map(Transfer._make, self._module.address_cache(kind).at(address, derive)))

    @cached_property
    def _architecture(self) -> Architecture:
        from dtl.arch.machines import for_name

        return for_name(self._module.machine)

    @cached_property
    def _jumps(self) -> JumpReader:
        from dtl.symbols.jumps import JumpReader

        return JumpReader(self._module, self._architecture)

    def _read_call(self, after: int) -> Iterator[Transfer]:
        segment = self._module.elf.segment_at(after - 1)
        if segment:
            start = max(segment.address, after - _LONGEST_CALL)
            call = self._architecture.call_before(self._module.read(start, after - start), after)
            if call is None:
                return
            if direct := _direct(after, call.target, call.slot):
                yield direct
                return
        for site in self._sites(after - 1, after):
            if not site.is_tail:
                yield _described(site)

    def _read_exits(self, function: Function) -> Iterator[Transfer]:
        if not self._module.is_code(function.address):
            yield from self._described_exits(function)
            return
        for jump, is_part in self._jumps.leaving(function):
            if is_part:
                yield Transfer(jump.end, Way.PART, jump.target or 0)
            elif direct := _direct(jump.end, jump.target, jump.slot):
                yield direct
            elif sites := self._sites(jump.address, jump.end):
                yield _described(sites[0])._replace(after=jump.end)
            else:
                yield Transfer(jump.end, Way.UNKNOWN)

    def _described_exits(self, function: Function) -> Iterator[Transfer]:
        outline = self._outline(function.address)
        if outline is None or not outline.lists_all_tail_calls(function.address):
            yield Transfer(0, Way.UNKNOWN)
        for start, size in ((function.address, function.size), *function.cold):
            yield from (_described(s) for s in self._sites(start, start + size) if s.is_tail)

    def _sites(self, start: int, end: int) -> list[CallSite]:
        outline = self._outline(start)
        return outline.call_sites(start, end) if outline else []


def _direct(after: int, target: int | None, slot: int | None) -> Transfer | None:
    for way, address in ((Way.ADDRESS, target), (Way.SLOT, slot)):
        if address is not None and 0 <= address < 1 << 64:
            return Transfer(after, way, address)
    return None


def _described(site: CallSite) -> Transfer:
    if site.target:
        return Transfer(site.after, Way.ADDRESS, site.target)
    return Transfer(site.after, Way.NAME if site.name else Way.UNKNOWN, name=site.name)
