"""Names one process's Python functions, from the objects that the hook has copied.

It never reads the process, so a name holds however soon its code is freed or the process exits.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from dtl.abi.headers import header
from dtl.binary.module import Module
from dtl.model.frames import RuntimeFrame
from dtl.runtimes.python.layouts import Layout
from dtl.runtimes.python.lines import Lines
from dtl.unwind.runtime import Code, Instance, Process

_C = header("python_layout.h")
_FUNCTION = _C.struct("python_function").codec("first_line", "digests", "sizes")
_PARTS = _C["PYTHON_PARTS"]
_MOST_KEPT_BYTES = 256 << 20  # of one process's objects

_CONTENT = 16  # after the PyObject: a length, a hash, and then the bytes, or a str's state
_KIND, _COMPACT, _ASCII = 7, 8, 16
_UNIT_CODES = {1: "B", 2: "H", 4: "I"}
# Those from DC80 to DCFF stand for bytes that are not UTF-8, in a file's name as in all of dtl.
_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class _Function:
    def __init__(self, name: str, file: str | None, minor: int, table: bytes | None, line: int):
        self._frame = RuntimeFrame("python", name, file)
        self._minor, self._table, self._first_line = minor, table, line

    def __call__(self, words: Sequence[int]) -> Sequence[RuntimeFrame]:
        line = self._lines.at(_signed(words[0])) if self._lines else None
        return [self._frame._replace(line=line)]

    @cached_property
    def _lines(self) -> Lines | None:
        return None if self._table is None else Lines(self._minor, self._table, self._first_line)


class Naming(Instance):
    forgets = True

    def __init__(self, module: Module, layout: Layout, process: Process) -> None:
        self._module, self._layout, self._process = module, layout, process
        self._pieces: dict[tuple[int, int], bytes] = {}  # by an object's digest, and offset
        self._kept_bytes = 0

    def describe(self, code: int, check: int, description: bytes) -> Code | None:
        if code:
            self._keep(check, code - 1, description)
            return None
        first_line, *rest = _FUNCTION.unpack(description)
        name, file, table = map(self._object, rest[:_PARTS], rest[_PARTS:], (False, False, True))
        if not (function := text_of(name, self._layout)):
            return None
        lines = bytes_of(table, self._layout)
        path = text_of(file, self._layout)
        return _Function(function, path, self._layout.minor, lines, _signed(first_line))

    def forget(self, code: int, check: int) -> None:
        self._kept_bytes -= len(self._pieces.pop((check, code - 1), b""))

    def _keep(self, digest: int, offset: int, piece: bytes) -> None:
        if self._kept_bytes > _MOST_KEPT_BYTES:
            size = f"{_MOST_KEPT_BYTES >> 20} MiB"
            self._module.warn(
                f"the names and line tables of a Python process exceed {size}, "
                "so its further functions are unknown"
            )
        elif (digest, offset) not in self._pieces:
            self._pieces[digest, offset] = piece
            self._kept_bytes += len(piece)

    def _object(self, digest: int, size: int, is_table: bool) -> bytes:
        """Empty if it is not to be had."""
        if size:
            offsets = range(0, size, _C["PYTHON_PIECE_BYTES"])
            pieces = [self._pieces.get((digest, offset), b"") for offset in offsets]
            return b"".join(pieces) if all(pieces) else b""
        if not digest:
            return b""
        address, head = digest - self._process.bias, self._layout.object_bytes
        length = int.from_bytes(self._module.read(address + head, 8), "little")
        content = length if is_table else 4 * length
        most = _C["PYTHON_MOST_TABLE_BYTES"]
        return self._module.read(address, self._layout.compact_bytes + min(content, most))


def bytes_of(memory: bytes, layout: Layout) -> bytes | None:
    """The content of a bytes object, from its memory. None if that is not all there."""
    start = layout.object_bytes + _CONTENT
    end = start + _number(memory, layout.object_bytes, 8)
    return memory[start:end] if end <= len(memory) else None


def text_of(memory: bytes, layout: Layout) -> str | None:
    """The same for a str."""
    state = _number(memory, layout.object_bytes + _CONTENT, 4) >> layout.kind_shift
    start = layout.ascii_bytes if state & _ASCII else layout.compact_bytes
    end = start + _number(memory, layout.object_bytes, 8) * (state & _KIND)
    if not state & _COMPACT or state & _KIND not in _UNIT_CODES or end > len(memory):
        return None
    units = memoryview(memory[start:end]).cast(_UNIT_CODES[state & _KIND])  # type: ignore[call-overload]
    if max(units, default=0) > (0x7F if state & _ASCII else 0x10FFFF):
        return None
    return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):x}", "".join(map(chr, units)))


def _number(memory: bytes, offset: int, size: int) -> int:
    return int.from_bytes(memory[offset : offset + size], "little")


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)
