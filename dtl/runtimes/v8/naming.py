"""Names one process's JavaScript frames, from the pieces that the hook has sent."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from dtl.abi.headers import header
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.model.frames import RuntimeFrame
from dtl.runtimes.v8.codes import KINDS, Function, Script
from dtl.runtimes.v8.layouts import Version
from dtl.runtimes.v8.positions import Lines
from dtl.unwind.runtime import Code, Instance, Process

_C = header("v8_layout.h")
_PIECE = _C.struct("v8_piece").codec(
    "owner", "address", "field", "width", "offset", "length", "total", "is_left"
)
_SCRIPT = _C.struct("v8_script").codec("address", "id", "source", "line_offset")
_MOST_KEPT_BYTES = 256 << 20  # of one process's tables
_MOST_SOURCE_BYTES = 256 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")

_REGEXP = RuntimeFrame("javascript", "<regexp>")


class _Piece(NamedTuple):
    address: int
    width: int
    length: int
    total: int
    content: bytes | None


class Naming(Instance):
    def __init__(self, module: Module, version: Version, sizes: bytes, process: Process) -> None:
        """`sizes` are those of the bytecodes."""
        self._module, self._version, self._sizes, self._process = module, version, sizes, process
        self._pieces: dict[int, dict[int, dict[int, _Piece]]] = {}  # by owner, field and offset
        self._scripts: dict[int, Script] = {}
        self._kept_bytes = 0

    def describe(self, code: int, check: int, description: bytes) -> Code | None:
        if code == _C["V8_PIECE"]:
            self._keep(description)
            return None
        if code == _C["V8_REGEXP"]:
            return lambda _: [_REGEXP]
        fields = self._pieces.pop(check, {})
        self._kept_bytes -= sum(_size(p) for pieces in fields.values() for p in pieces.values())
        if code == _C["V8_SCRIPT"]:
            self._add_script(check, fields, *_SCRIPT.unpack(description))
            return None
        count = int.from_bytes(description, "little")
        functions = [self._function(fields, number) for number in range(count)]
        joined = {n: self._joined(fields[n]) for n in fields if n < _C["V8_FUNCTIONS"]}
        tables = {n: _content(pieces) for n, pieces in joined.items() if pieces}
        self._kept_bytes += sum(map(len, (*tables.values(), *(f.positions for f in functions))))
        return KINDS[code](functions, tables, self._version, self._sizes)

    def _keep(self, description: bytes) -> None:
        owner, address, field, width, offset, *lengths, is_left = _PIECE.unpack_from(description)
        if self._kept_bytes > _MOST_KEPT_BYTES:
            self._module.warn(
                f"the tables of a JavaScript process exceed {_MOST_KEPT_BYTES >> 20} MiB, "
                "so its further functions are unknown"
            )
            return
        length, total = lengths
        piece = _Piece(
            address, width, length, total, None if is_left else description[_PIECE.size :]
        )
        pieces = self._pieces.setdefault(owner, {}).setdefault(field, {})
        self._kept_bytes += _size(piece) - (_size(pieces[offset]) if offset in pieces else 0)
        pieces[offset] = piece

    def _add_script(
        self, key: int, fields: Mapping[int, Mapping[int, _Piece]], *members: int
    ) -> None:
        address, id, source, line_offset = members

        def is_alive() -> bool:
            """So long as the script has that source, nothing else can be in the source's place."""
            return all(
                self._process.read(address - 1 + _C[offset], 8) == word.to_bytes(8, "little")
                for offset, word in (("V8_SCRIPT_ID", id), ("V8_SCRIPT_SOURCE", source))
            )

        file, url = (self._name(fields.get(_C[field], {})) for field in ("V8_FILE", "V8_URL"))
        lines, reads = None, self._process.reads
        with contextlib.suppress(ValueError):
            pieces = self._joined(fields.get(_C["V8_SOURCE"], {}), may_read=True)
            if pieces and (self._process.reads == reads or is_alive()):
                lines = Lines(_text(pieces))
                self._kept_bytes += 4 * len(lines)
        # V8 counts the lines of a script that names itself from that script's own start.
        script = Script(_path(url or file), lines, 0 if url else _small_integer(line_offset))
        if lines or key not in self._scripts:
            self._scripts[key] = script

    def _function(self, fields: Mapping[int, Mapping[int, _Piece]], number: int) -> Function:
        first = _C["V8_FUNCTIONS"] + _C["V8_FUNCTION_FIELDS"] * number
        key, name, positions = (
            fields.get(first + _C[field], {})
            for field in ("V8_SCRIPT_KEY", "V8_NAME", "V8_OWN_POSITIONS")
        )
        if not key:
            return Function()
        script = self._scripts.get(int.from_bytes(_content(self._joined(key)), "little"), Script())
        text = self._name(name) if name else "<anonymous>"
        return Function(text, script, _content(self._joined(positions)))

    def _name(self, pieces: Mapping[int, _Piece]) -> str | None:
        text = _text(self._joined(pieces))
        return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):x}", text) or None

    def _joined(self, pieces: Mapping[int, _Piece], may_read: bool = False) -> list[_Piece]:
        """A field's pieces in order, each with its content; none unless the field is whole."""
        found, offset = [], 0
        while (piece := pieces.get(offset)) and piece.length:
            if piece.content is None:
                size = piece.length * piece.width
                if (offset + piece.length) * piece.width > _MOST_SOURCE_BYTES:
                    break
                content = self._module.read(piece.address - self._process.bias, size)
                if len(content) < size and not may_read:
                    break
                if len(content) < size:
                    content = self._process.read(piece.address, size)
                piece = piece._replace(content=content)
            found.append(piece)
            offset += piece.length
            if offset == piece.total:
                return found
        return []


def _size(piece: _Piece) -> int:
    return _PIECE.size + len(piece.content or b"")


def _content(pieces: Sequence[_Piece]) -> bytes:
    return b"".join(piece.content or b"" for piece in pieces)


def _text(pieces: Sequence[_Piece]) -> str:
    """A surrogate pair can be split between two pieces."""
    if all(piece.width == 1 for piece in pieces):
        return _content(pieces).decode("latin-1")
    wide = (
        _content([piece]) if piece.width == 2 else _text([piece]).encode("utf-16-le")
        for piece in pieces
    )
    return b"".join(wide).decode("utf-16-le", "surrogatepass")


def _path(name: str | None) -> str | None:
    """Node names an ECMAScript module by its URL."""
    if name and name.startswith("file:///"):
        return unquote(name.removeprefix("file://"), errors="surrogateescape")
    return name


def _small_integer(word: int) -> int:
    return (word >> 32) - (word >> 63 << 32)
