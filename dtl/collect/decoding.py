"""Bytes from the kernel to raw values, by the layouts."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from dtl.abi.layout import (
    LOCATED,
    RECORD_HEADER,
    STYLES,
    SYMBOLS,
    USER_SYMBOLS,
    WORD,
    Field,
    Kind,
    RecordLayout,
)
from dtl.base.tuples import NamedTuple
from dtl.model.frames import Location, RawStack, RawSymbol
from dtl.results.events import VALUES, RawRow

Converter = Callable[[Any], Any]

NO_STACK = RawStack(())
_RECENT = 4096  # a flood of records has few distinct stacks, and each costs a system call to read
_PACKED_AS_BYTES = (Kind.STRING, Kind.CHARACTERS, Kind.BYTES, Kind.TYPED, Kind.FLOAT)


class Places(NamedTuple):
    """What the words for stacks and addresses stand for."""

    user_stack: Callable[[int], RawStack]
    user_location: Callable[[int], Location | None]
    kernel_stack: Callable[[int], RawStack]
    kernel_location: Callable[[int], Location | None]
    user_stacks: Callable[[Sequence[int]], list[RawStack]]  # quicker than one by one

    def symbol(self, kind: Kind, word: int) -> RawSymbol:
        if kind not in USER_SYMBOLS:
            return RawSymbol(STYLES[kind], self.kernel_location(word), word)
        location = self.user_location(word) if word & LOCATED else None
        return RawSymbol(STYLES[kind], location, location.address if location else word)


def code(field: Field) -> str:
    """For the struct module."""
    if field.kind in _PACKED_AS_BYTES:
        return f"{field.size}s{field.slot_size - field.size}x"
    return "q" if field.kind is Kind.INTEGER and (field.signed or field.size < WORD) else "Q"


def converter(field: Field, places: Places) -> Converter | None:
    """From what `code` unpacks to the raw value, where those differ."""
    kind = field.kind
    if kind is Kind.STRING:
        return lambda data: data.partition(b"\0")[0]
    if kind is Kind.FLOAT:
        from dtl.output.typed import read_float

        return read_float
    if kind in (Kind.USER_STACK, Kind.KERNEL_STACK):
        stack = places.user_stack if kind is Kind.USER_STACK else places.kernel_stack
        # A variable that was never assigned holds 0.
        return lru_cache(_RECENT)(lambda id: stack(id) if id else NO_STACK)
    if kind in SYMBOLS:
        return lru_cache(_RECENT)(partial(places.symbol, kind))
    return None


def record_decoder(layout: RecordLayout, places: Places) -> Callable[[bytes], RawRow]:
    fixed = [slot for slot in layout.slots if slot is not layout.tail]
    unpack = struct.Struct(
        RECORD_HEADER.format + "".join(code(slot.field) for slot in fixed)
    ).unpack_from
    steps = _steps(layout, places)
    if layout.tail is None:
        return unpack if not steps else lambda data: _converted(list(unpack(data)), data, steps)
    index, start = VALUES + layout.slots.index(layout.tail), layout.tail.offset
    is_text = layout.tail.field.kind is Kind.STRING

    def decode(data: bytes) -> RawRow:
        row = list(unpack(data))
        row.insert(index, data[start:].partition(b"\0")[0] if is_text else data[start:])
        return _converted(row, data, steps) if steps else row

    return decode


_Step = tuple[int, int, Converter | None]


def _steps(layout: RecordLayout, places: Places) -> list[_Step]:
    steps: list[_Step] = []
    for index, slot in enumerate(layout.slots, VALUES):
        convert = None if slot is layout.tail else converter(slot.field, places)
        if slot.field.kind is Kind.TYPED and slot.type is not None:
            from dtl.output.typed import read_typed

            convert = partial(read_typed, slot.type)
        if convert or slot.guard:
            steps.append((index, slot.guard, convert))
    return steps


def _converted(row: list[Any], data: bytes, steps: Sequence[_Step]) -> RawRow:
    for index, guard, convert in steps:
        if guard and not data[guard]:
            row[index] = None
        elif convert:
            row[index] = convert(row[index])
    return row
