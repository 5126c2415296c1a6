"""Names one process's Java frames, from what the hook has copied.

It reads the process only for a page of the class archive that was not in memory, and for the rest
of a piece that was too long to copy.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from dtl.abi.headers import header
from dtl.binary.module import Module
from dtl.model.frames import RuntimeFrame
from dtl.model.values import decode
from dtl.runtimes.hotspot.formats import Lines, text_of
from dtl.unwind.runtime import Code, Process

_C = header("java_layout.h")
_METHOD = _C.struct("java_method")
_HEAD = _METHOD.codec("const_method", "method_flags", "const_flags", "code_size", "has_pieces")
_PIECE = _C.struct("java_piece").codec("address", "size", "copied")
_PIECES_AT = _METHOD.offset("pieces")
_KEY_BITS, _NO_INDEX = _C["JAVA_KEY_BITS"], _C["JAVA_NO_INDEX"]
_FIXED_NAMES = {_C["JAVA_INTERPRETER"]: "Interpreter", _C["JAVA_CALL_STUB"]: "call_stub"}

_HIDDEN_METHOD = 1 << 3  # of a Method's flags, in 17
_HIDDEN_CONST_METHOD = 1 << 12  # of a ConstMethod's, from 21
_MOST_LINES_BYTES = 1 << 19  # 65,535 rows of seven bytes
_MOST_KEPT_BYTES = 256 << 20  # of one process's methods


class _Method:
    def __init__(self, frame: RuntimeFrame, is_hidden: bool, table: bytes, version: int) -> None:
        self.is_hidden = is_hidden  # from stack traces, as the glue of lambdas is
        self._frame, self._table, self._version = frame, table, version

    def __call__(self, words: Sequence[int]) -> Sequence[RuntimeFrame]:
        return [] if self.is_hidden else [self.frame(words[0])]

    def frame(self, index: int) -> RuntimeFrame:
        """At a bytecode index plus one. With 0 it is taking its lock, before the first bytecode."""
        line = None if index == _NO_INDEX else self._lines.at(max(index - 1, 0))
        return self._frame._replace(line=line)

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self._table, self._version)


class _Address:
    """In compiled code."""

    def __init__(self, methods: Mapping[int, _Method], scopes: bytes) -> None:
        self._methods, self._scopes = methods, scopes
        self._frames: dict[int, Sequence[RuntimeFrame]] = {}

    def __call__(self, words: Sequence[int]) -> Sequence[RuntimeFrame]:
        if words[0] not in self._frames:
            frames = list(self._decoded(hides=bool(words[0] & _C["JAVA_HIDES"])))
            if words[0] & _C["JAVA_BETWEEN_RECORDS"]:
                is_placed = len(frames) > 1 or any(each.line is not None for each in frames)
                frames = [each._replace(approximate=is_placed) for each in frames]
            self._frames[words[0]] = [f._replace(inlined=True) for f in frames[:-1]] + frames[-1:]
        return self._frames[words[0]]

    def _decoded(self, hides: bool) -> Iterator[RuntimeFrame]:
        for (scope,) in struct.iter_unpack("<Q", self._scopes):
            index, key = divmod(scope, 1 << _KEY_BITS)
            if not (method := self._methods.get(key)):
                yield RuntimeFrame("java")
            elif not (hides and method.is_hidden):
                yield method.frame(index)


class Naming:
    def __init__(self, module: Module, version: int, process: Process) -> None:
        self.vm: Mapping[str, int] = {}  # a short-lived child of fork may never have been read
        self._module, self._version, self._process = module, version, process
        self._methods: dict[int, _Method] = {}  # by key
        self._kept_bytes = 0

    def describe(self, code: int, check: int, description: bytes) -> Code | None:
        if code == _C["JAVA_METHOD"]:
            if method := self._method(description):
                self._methods[check] = method
            return method
        if code == _C["JAVA_STUB"] or code in _FIXED_NAMES:
            frames = [RuntimeFrame("java", _FIXED_NAMES.get(code) or self._stub_name(description))]
            return lambda _: frames
        return _Address(self._methods, description)

    def _stub_name(self, description: bytes) -> str:
        address = int.from_bytes(description[:8], "little") - self._process.bias
        name = description[8:] if description[8] else self._module.read(address, len(description))
        return decode(name.partition(b"\0")[0])

    def _method(self, description: bytes) -> _Method | None:
        if self._kept_bytes > _MOST_KEPT_BYTES:
            self._module.warn(
                f"the names and line tables of a Java process exceed {_MOST_KEPT_BYTES >> 20} MiB, "
                "so its further methods are unknown"
            )
            return None
        const_method, flags, const_flags, _, has_pieces = _HEAD.unpack_from(description)
        pieces = list(_PIECE.iter_unpack(description[_PIECES_AT : _METHOD.size]))
        if not has_pieces:
            symbols = self._symbols(const_method)
            pieces = [*((each, 0, 0) for each in symbols), (*pieces[-1][:2], 0)]
        copies, at = [], _METHOD.size
        for _, _, copied in pieces:
            copies.append(description[at : at + copied])
            at += copied + 7 & -8
        holder, name, source = *map(self._text, pieces[:2], copies), ""
        with contextlib.suppress(ValueError):
            source = self._text(pieces[2], copies[2])
        table = self._table(pieces[-1], copies[-1])
        self._kept_bytes += len(holder) + len(name) + len(source) + len(table)
        is_hidden = flags & _HIDDEN_METHOD or const_flags & _HIDDEN_CONST_METHOD
        frame = RuntimeFrame("java", f"{holder.replace('/', '.')}.{name}", source or None)
        return _Method(frame, bool(is_hidden), table, self._version) if holder and name else None

    def _symbols(self, const_method: int) -> tuple[int, int, int]:
        """As dtl_java_find_pieces() would have found them, for a method in the archive."""
        pool = self._member(const_method, "const_pool", 8)

        def entry(index: int) -> int:
            is_there = 0 < index < self._member(pool, "pool_length", 4)
            return self._member(pool + 8 * index, "pool_bytes", 8) if is_there else 0

        return (
            self._member(self._member(pool, "pool_holder", 8), "class_name", 8),
            entry(self._member(const_method, "const_name", 2)),
            entry(self._member(pool, "pool_source", 2)),
        )

    def _text(self, piece: Sequence[int], copy: bytes) -> str:
        address, size, _ = piece
        if address and not (copy and len(copy) == size):
            size = self._member(address, "symbol_length", 2)
            copy = self._whole(address + self.vm["layout.symbol_body"], size, copy)
        return text_of(copy)

    def _table(self, piece: Sequence[int], copy: bytes) -> bytes:
        address, size, _ = piece
        try:
            if address and len(copy) < size <= _MOST_LINES_BYTES:
                return self._whole(address, size, copy)
        except ValueError:  # what was copied may well hold all of the table
            pass
        return copy

    def _whole(self, address: int, size: int, copy: bytes) -> bytes:
        data = self._process.read(address, size)
        if not data.startswith(copy):
            raise ValueError("its class has been unloaded")
        return data

    def _member(self, address: int, name: str, size: int) -> int:
        offset = self.vm[f"layout.{name}"]
        return int.from_bytes(self._process.read(address + offset, size), "little")
