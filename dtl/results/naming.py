"""Raw values to the values that people read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from dtl.abi.layout import STACKS, SYMBOLS, Field, Kind
from dtl.model.frames import RawStack, RawSymbol, Stack
from dtl.model.values import Key, Symbol, decode
from dtl.output.text_values import frame_line

Identity = tuple[Any, ...]
"""Stands for a row's keys. Keys that print the same have the same one, and it sorts as they do."""

_BITS = (1 << 64) - 1


class Names(Protocol):
    def stack(self, raw: RawStack, /) -> Stack: ...

    def symbol(self, raw: RawSymbol, /) -> str: ...


class Namer:
    def __init__(self, names: Names) -> None:
        self._names = names

    def name(self, value: Any) -> Any:
        """Anything but a stack or an address is left as it is."""
        if isinstance(value, RawStack):
            return self._names.stack(value)
        return Symbol(self._names.symbol(value)) if isinstance(value, RawSymbol) else value

    def key_namer(
        self, fields: Sequence[Field]
    ) -> Callable[[Sequence[Any]], tuple[Identity, tuple[Key, ...]]]:
        namers = [self._key_namer(field.kind) for field in fields]

        def name(raw: Sequence[Any]) -> tuple[Identity, tuple[Key, ...]]:
            pairs = [namer(key) for namer, key in zip(namers, raw, strict=True)]
            return tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])

        return name

    def _key_namer(self, kind: Kind) -> Callable[[Any], tuple[Any, Key]]:
        if kind is Kind.INTEGER:
            # DTrace sorts integer keys by their bits, so negative ones come last.
            return lambda number: (number & _BITS, number)
        if kind is Kind.STRING:
            return lambda text: (text, decode(text))
        if kind in STACKS:
            return lambda raw: (tuple(map(frame_line, stack := self._names.stack(raw))), stack)
        if kind in SYMBOLS:
            return lambda raw: (text := self._names.symbol(raw), Symbol(text))
        return lambda data: (data, data)
