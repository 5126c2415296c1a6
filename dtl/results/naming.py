"""Raw values to the values that people read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import call
from typing import Any, Protocol

from dtl.abi.layout import STACKS, SYMBOLS, Field, Kind
from dtl.model.frames import RawStack, RawSymbol, Stack
from dtl.model.values import Key, Symbol, decode
from dtl.results.frame_table import FrameTable

Packed = tuple[Any, ...]
"""A row's keys, named but compact: a string is bytes, and a symbol or a stack is a string."""

_BITS = (1 << 64) - 1
_Step = Callable[[Any], Any]


class Names(Protocol):
    def prepare(self, stacks: Iterable[RawStack], /) -> None:
        """They are about to be named."""

    def stack(self, raw: RawStack, /) -> Stack: ...

    def packed(self, raw: RawStack, packer: FrameTable, /) -> str: ...

    def symbol(self, raw: RawSymbol, /) -> str: ...


class Namer:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.frames = FrameTable()

    def prepare(self, values: Iterable[Any]) -> None:
        """For raw values that are about to be named."""
        self.names.prepare(value for value in values if isinstance(value, RawStack))

    def name(self, value: Any) -> Any:
        """Anything but a stack or an address is left as it is."""
        if isinstance(value, RawStack):
            return self.names.stack(value)
        return Symbol(self.names.symbol(value)) if isinstance(value, RawSymbol) else value


def _same(value: Any) -> Any:
    return value


def _steps(kind: Kind, names: Names, frames: FrameTable) -> tuple[_Step, _Step, _Step, _Step]:
    """For one key, each of a KeyCodec's four functions."""
    if kind is Kind.INTEGER:
        # DTrace sorts integer keys by their bits, so negative ones come last.
        return _same, _BITS.__and__, _same, _same
    if kind in STACKS:
        return (
            lambda raw: names.packed(raw, frames),
            frames.as_printed,
            frames.in_order,
            frames.unpack,
        )
    if kind in SYMBOLS:
        return names.symbol, _same, _same, Symbol
    return _same, _same, _same, decode if kind is Kind.STRING else _same


class KeyCodec:
    """The forms of one aggregation's keys."""

    def __init__(self, fields: Sequence[Field], namer: Namer) -> None:
        self._frames = namer.frames
        self._is_stack = [field.kind in STACKS for field in fields]
        steps = [_steps(field.kind, namer.names, namer.frames) for field in fields]
        self._pack, self._identify, self._order, self._unpack = (
            [s[n] for s in steps] for n in range(4)
        )

    def pack(self, raw: Sequence[Any]) -> Packed:
        return tuple(map(call, self._pack, raw))

    def identity(self, packed: Packed) -> Packed:
        """Keys that print the same have the same one."""
        return tuple(map(call, self._identify, packed))

    def order(self, identity: Packed) -> Packed:
        return tuple(map(call, self._order, identity))

    def unpack(self, packed: Packed) -> tuple[Key, ...]:
        return tuple(map(call, self._unpack, packed))

    def adopt(self, packed: Packed, other: KeyCodec) -> Packed:
        """Keys that were packed with another table of frames."""
        return tuple(
            self._frames.pack(other._frames.unpack(key)) if is_stack else key
            for key, is_stack in zip(packed, self._is_stack, strict=True)
        )
