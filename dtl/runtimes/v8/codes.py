"""From a position in each kind of V8's code to the frames there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from dtl.abi.headers import header
from dtl.base.tuples import NamedTuple
from dtl.model.frames import RuntimeFrame
from dtl.runtimes.v8 import deopts, positions
from dtl.runtimes.v8.layouts import Version
from dtl.runtimes.v8.positions import Lines, Position, Positions, Spans

_C = header("v8_layout.h")
_NO_OFFSET = -1


class Script(NamedTuple):
    file: str | None = None
    lines: Lines | None = None
    line_offset: int = 0


class Function(NamedTuple):
    name: str | None = None
    script: Script = Script()
    positions: bytes = b""

    def frame(self, offset: int = _NO_OFFSET, *, inlined: bool = False) -> RuntimeFrame:
        file, lines, line_offset = self.script
        line = lines.at(offset) if lines else None
        return RuntimeFrame("javascript", self.name, file, line and line + line_offset, inlined)


class Plain:
    """A function with no position. Subclasses decode their tables when a stack first needs them."""

    def __init__(
        self,
        functions: Sequence[Function],
        tables: Mapping[int, bytes],
        version: Version,
        bytecode_sizes: bytes,
    ) -> None:
        self._own, *self._inlined = functions
        self._tables, self._version, self._bytecode_sizes = tables, version, bytecode_sizes

    def __call__(self, words: Sequence[int]) -> Sequence[RuntimeFrame]:
        return self._frames(words[0] - (words[0] >> 63 << 64))

    def _frames(self, offset: int) -> list[RuntimeFrame]:
        """For a return address, the offset is that of the call's last byte."""
        return [self._own.frame()]

    def _table(self, name: str) -> bytes:
        return self._tables.get(_C[name], b"")

    @cached_property
    def _positions(self) -> Positions:
        return Positions(self._table("V8_POSITIONS"), self._version.has_flag_bits)

    @cached_property
    def _calls(self) -> dict[int, deopts.Call]:
        table, is_maglev = self._table("V8_SAFEPOINTS"), isinstance(self, _Maglev)
        return deopts.calls(table, self._version.safepoint_count, is_maglev)

    def _literal(self, number: int) -> Function:
        return self._inlined[number] if 0 <= number < len(self._inlined) else Function()


class _Interpreted(Plain):
    def _frames(self, offset: int) -> list[RuntimeFrame]:
        return [self._own.frame(self._positions.at(offset).offset)]


class _Baseline(_Interpreted):
    def _frames(self, offset: int) -> list[RuntimeFrame]:
        if not self._spans:
            return [self._own.frame()]
        return super()._frames(self._spans.bytecode_at(offset))

    @cached_property
    def _spans(self) -> Spans | None:
        table, bytecode = self._table("V8_SPANS"), self._table("V8_BYTECODE")
        return Spans(table, bytecode, self._bytecode_sizes) if table and bytecode else None


class _Maglev(Plain):
    """It has no table of positions, so only at a call is anything known."""

    def _frames(self, offset: int) -> list[RuntimeFrame]:
        call = self._calls.get(offset + 1)
        if not call or not self._version.deopt:
            return [self._own.frame()]
        data, translations = self._table("V8_DEOPT"), self._table("V8_TRANSLATIONS")
        (_, own), *inlined = deopts.frames(data, translations, call.entry, self._version.deopt)
        found = [self._frame(self._literal(literal), at, True) for literal, at in reversed(inlined)]
        return [*found, self._frame(self._own, own, False)]

    def _frame(self, function: Function, offset: int, inlined: bool) -> RuntimeFrame:
        table = function.positions
        if table not in self._decoded:
            self._decoded[table] = Positions(table, self._version.has_flag_bits)
        return function.frame(self._decoded[table].at(offset).offset, inlined=inlined)

    @cached_property
    def _decoded(self) -> dict[bytes, Positions]:
        return {}


class _TurboFan(Plain):
    def _frames(self, offset: int) -> list[RuntimeFrame]:
        if call := self._calls.get(offset + 1):
            offset = call.end - 1
        position, found = self._positions.at(offset), []
        if position.inlining >= len(self._inlinings):
            return [self._own.frame()]
        while position.inlining >= 0:
            site, literal = self._inlinings[position.inlining]
            if site.inlining >= position.inlining:
                raise ValueError("a call is inlined into itself")
            function = self._own if literal < 0 else self._literal(literal)
            found.append(function.frame(position.offset, inlined=True))
            position = site
        return [*found, self._own.frame(position.offset)]

    @cached_property
    def _inlinings(self) -> list[tuple[Position, int]]:
        return positions.inlinings(self._table("V8_INLININGS"))


KINDS = {
    _C["V8_PLAIN"]: Plain,
    _C["V8_INTERPRETED"]: _Interpreted,
    _C["V8_BASELINE"]: _Baseline,
    _C["V8_MAGLEV"]: _Maglev,
    _C["V8_TURBOFAN"]: _TurboFan,
}
