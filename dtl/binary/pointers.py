"""The pointers in an ELF file's data, as they would be if it were loaded at its own addresses.

Some linkers write a relocated word's value into the file. Others, lld among them, leave zeros
there, and only the relocation has the value.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property

from dtl.binary.elf import DT_RELA, DT_RELASZ, DT_SYMTAB, SYMBOL, ElfFile, Segment, records

WORD = struct.Struct("<Q")

_RELOCATION = struct.Struct("<QIIQ")  # place, type, symbol, addend
# R_X86_64_RELATIVE and R_AARCH64_RELATIVE; R_X86_64_64 and R_AARCH64_ABS64.
_RELATIVE = {"x86_64": 8, "aarch64": 1027}
_TO_SYMBOL = {"x86_64": 1, "aarch64": 257}


class Pointers:
    """Raises one of files.MALFORMED for an address that the file does not hold."""

    def __init__(self, elf: ElfFile) -> None:
        self.elf = elf
        self._contents: dict[Segment, bytes] = {}

    def word(self, address: int) -> int:
        if address in self._relocated:
            return self._relocated[address]
        return int(WORD.unpack(self.elf.read(address, WORD.size))[0])

    def words(self, address: int, count: int) -> list[int]:
        return [self.word(address + WORD.size * n) for n in range(count)]

    def pointing_to(self, address: int, *, writable: bool = False) -> Iterator[int]:
        """The words that hold this address; if asked, only those in writable segments."""
        yield from (place for place, value in self._relocated.items() if value == address)
        for place in self.search(WORD.pack(address), writable=writable):
            if place % WORD.size == 0 and place not in self._relocated:
                yield place

    def search(self, wanted: bytes, *, writable: bool = False) -> Iterator[int]:
        """The addresses at which the file has these bytes. Segments of code come last."""
        for segment in sorted(self.elf.loads, key=lambda each: each.executable):
            if writable and not segment.writable:
                continue
            if segment not in self._contents:
                self._contents[segment] = self.elf.read(segment.address, segment.file_size)
            position = -1
            while (position := self._contents[segment].find(wanted, position + 1)) >= 0:
                yield segment.address + position

    @cached_property
    def _relocated(self) -> dict[int, int]:
        elf, tags = self.elf, dict(self.elf.dynamic)
        relative, to_symbol = _RELATIVE[elf.machine], _TO_SYMBOL[elf.machine]
        table = elf.read(tags[DT_RELA], tags.get(DT_RELASZ, 0)) if DT_RELA in tags else b""
        symbols = elf.data(".dynsym") if DT_SYMTAB in tags else b""
        values = {}
        for place, kind, symbol, addend in records(_RELOCATION, table):
            if kind == relative:
                values[place] = addend
            elif kind == to_symbol:
                *_, section, address, _ = SYMBOL.unpack_from(symbols, symbol * SYMBOL.size)
                if section:  # this file defines it, as a plug-in does all of its own
                    values[place] = (address + addend) % (1 << 64)
        return values
