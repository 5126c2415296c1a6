"""The little BTF that the kernel asks for: subprograms' signatures, and task storage's types."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from dtl.kernel.syscalls import Command, address, bpf

_INT, _POINTER, _STRUCT, _FUNCTION, _PROTOTYPE = 1, 2, 4, 12, 13
_MAGIC = 0xEB9F
_HEADER = struct.Struct("HBBIIIII")


class BtfWriter:
    """Each method adds a type and returns its id."""

    def __init__(self) -> None:
        self._types: list[bytes] = []
        self._strings = bytearray(1)

    def integer(self, size: int) -> int:
        return self._add(f"u{8 * size}", _INT, 0, size, struct.pack("I", 8 * size))

    def block(self, size: int) -> int:
        """A structure of which only the size matters."""
        return self._add(f"dtl_block_{size}", _STRUCT, 0, size)

    def pointer(self, target: int) -> int:
        return self._add("", _POINTER, 0, target)

    def function(self, name: str, result: int, parameters: Sequence[int], is_global: bool) -> int:
        listed = b"".join(
            struct.pack("II", self._string(f"p{n}"), kind) for n, kind in enumerate(parameters)
        )
        prototype = self._add("", _PROTOTYPE, len(parameters), result, listed)
        return self._add(name, _FUNCTION, is_global, prototype)

    def load(self) -> int:
        """Hand the types to the kernel; the caller closes the descriptor."""
        types = b"".join(self._types)
        sizes = (_HEADER.size, 0, len(types), len(types), len(self._strings))
        blob = _HEADER.pack(_MAGIC, 1, 0, *sizes) + types + self._strings
        return bpf(Command.BTF_LOAD, bytearray(struct.pack("QQI12x", address(blob), 0, len(blob))))

    def _string(self, text: str) -> int:
        if not text:
            return 0
        offset = len(self._strings)
        self._strings += text.encode() + b"\0"
        return offset

    def _add(self, name: str, kind: int, count: int, size_or_type: int, rest: bytes = b"") -> int:
        head = struct.pack("III", self._string(name), kind << 24 | count, size_or_type)
        self._types.append(head + rest)
        return len(self._types)
