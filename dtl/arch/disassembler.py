"""The one use of capstone. Its operand details are thirty times slower than its text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

_FIRST_CHUNK = 64
_LARGEST_CHUNK = 16384


@cache
def _engine(architecture: str, mode: str) -> Any:
    import capstone

    return capstone.Cs(getattr(capstone, architecture), getattr(capstone, mode))


def disassemble(
    architecture: str, mode: str, code: bytes, start: int, address: int
) -> Iterator[tuple[int, int, str, str]]:
    """(address, size, mnemonic, operands) from `code[start]` on, until capstone knows no more.

    `address` is that of `code[0]`. Chunks grow, so a caller that wants little pays little.
    """
    engine = _engine(architecture, mode)
    chunk = _FIRST_CHUNK
    while start < len(code):
        rows = list(engine.disasm_lite(code[start : start + chunk], address + start))
        if len(rows) > 1 and start + chunk < len(code):
            rows.pop()  # it may have been cut short, and so read as another instruction
        if not rows:
            return
        yield from rows
        start += sum(row[1] for row in rows)
        chunk = min(chunk * 4, _LARGEST_CHUNK)
