"""Where exceptions enter a function. No jump leads to a catch block, yet it can return."""

from __future__ import annotations

from collections.abc import Iterator

from dtl.binary.files import MALFORMED
from dtl.binary.leb128 import uleb
from dtl.binary.module import Module
from dtl.unwind import cfi
from dtl.unwind.sources import eh_frame

_OMITTED = 0xFF
_PC_RELATIVE = 0x10
_LARGEST_TABLE = 1 << 20


class LandingPads:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._tables = cfi.exception_tables(eh_frame(module))

    def of(self, start: int) -> list[tuple[int, int, int]]:
        """(start, end, pad): an exception from a call in that range goes on at the pad."""
        table = self._tables.get(start)
        try:
            return list(self._call_sites(start, table)) if table else []
        except MALFORMED:
            self._module.warn(f"cannot read the exception tables of {self._module.path}")
            return []

    def _call_sites(self, start: int, table: int) -> Iterator[tuple[int, int, int]]:
        header = self._module.read(table, 64)
        base, at = start, 1
        if header[0] != _OMITTED:
            base, at = cfi.encoded(header, 1, header[0])
            base += table + 1 if header[0] & _PC_RELATIVE else 0
        at = at + 1 if header[at] == _OMITTED else uleb(header, at + 1)[1]
        encoding = header[at]
        size, at = uleb(header, at + 1)
        rows, at = self._module.read(table + at, min(size, _LARGEST_TABLE)), 0
        while at < len(rows):
            offset, at = cfi.encoded(rows, at, encoding)
            length, at = cfi.encoded(rows, at, encoding)
            pad, at = cfi.encoded(rows, at, encoding)
            _, at = uleb(rows, at)
            if pad:
                yield start + offset, start + offset + length, base + pad
