"""Takes the rows of closed epochs out of the aggregations' maps."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from threading import Lock

from dtl.abi.layout import (
    AGGREGATION_BITS,
    KEYLESS_SLOT_BYTES,
    ROW_WORDS,
    WORD,
    AggregationLayout,
    Kind,
)
from dtl.collect.decoding import NO_STACK, Places, code, converter
from dtl.kernel.maps import Map
from dtl.results.events import Change, Delta

_HEAD = struct.Struct("<Q")
_DELTA_ROWS = 2048
_SIGN = 1 << 63
# Python has no memory barrier, but a lock has one. Without it, aarch64 could let a program see a
# slot as free before it sees the zeros that were written there.
_FENCE = Lock()


def _wide(low: int, high: int) -> int:
    return high << 64 | low & (1 << 64) - 1


# From a row's words, as aggregate.h keeps them and read as signed, to the numbers of a Change.
_STATES: dict[str, Callable[..., tuple[int, ...]]] = {
    "max": lambda rank: (rank % (1 << 64) - _SIGN,),
    "min": lambda rank: (~(rank % (1 << 64) - _SIGN),),
    "avg": lambda count, *total: (count, _wide(*total)),
    "stddev": lambda count, *sums: (count, _wide(*sums[:2]), _wide(*sums[2:]) % (1 << 128)),
}


def drain(
    table: Map,
    slots: Map | None,
    closed: int,
    layouts: Mapping[int, AggregationLayout],
    places: Places,
) -> Iterator[Delta]:
    """No firing that began in an epoch up to `closed` may still be running."""
    groups: dict[int, list[tuple[bytes, bytes]]] = defaultdict(list)
    taken: list[bytes] = []
    for row in table.items():
        (head,) = _HEAD.unpack_from(row[0])
        if head >> AGGREGATION_BITS <= closed:
            groups[head].append(row)
            taken.append(row[0])
            if len(taken) == _DELTA_ROWS:  # so that the rows are never all in memory twice
                table.delete_many(taken)
                taken = []
    table.delete_many(taken)
    for head, value in _vacate(slots, closed) if slots else ():
        groups[head].append((_HEAD.pack(head), value))
    for head, rows in sorted(groups.items()):
        epoch, id = divmod(head, 1 << AGGREGATION_BITS)
        while rows:  # a part at a time, since decoded rows are far larger
            part, rows[-_DELTA_ROWS:] = rows[-_DELTA_ROWS:], []
            yield _delta(layouts[id], epoch, part, places)


def _vacate(slots: Map, closed: int) -> Iterator[tuple[int, bytes]]:
    """Frees the slots of closed epochs, and gives the head and the row that each held."""
    with memoryview(slots.memory) as memory, memory.cast("Q") as words:
        for start in range(0, slots.spec.value_size, KEYLESS_SLOT_BYTES):
            head, row = words[start // WORD] - 1, slice(start + WORD, start + KEYLESS_SLOT_BYTES)
            if head >= 0 and head >> AGGREGATION_BITS <= closed:
                value = bytes(memory[row])
                with _FENCE:
                    memory[row] = bytes(len(value))
                with _FENCE:
                    words[start // WORD] = 0
                yield head, value


def _delta(
    layout: AggregationLayout,
    epoch: int,
    rows: Sequence[tuple[bytes, bytes]],
    places: Places,
) -> Delta:
    shape, count = layout.shape, len(layout.shape.keys)
    extra = "Q" * len(layout.located) + "q" * (shape.scale is not None)
    unpack_key = struct.Struct(f"<8x{''.join(map(code, shape.keys))}{extra}").unpack_from
    unpack_value = struct.Struct(f"<{ROW_WORDS[shape.function]}q").unpack_from
    converters = [(n, c) for n, key in enumerate(shape.keys) if (c := converter(key, places))]
    keys = [unpack_key(key) for key, _ in rows]
    for place, (n, _) in enumerate(converters):
        if shape.keys[n].kind is Kind.USER_STACK and (ids := [*{x[n] for x in keys} - {0}]):
            stacks = dict(zip(ids, places.user_stacks(ids), strict=True))
            converters[place] = n, (stacks | {0: NO_STACK}).__getitem__
    state_of = _STATES.get(shape.function)
    changes: list[Change] = []
    user, kernel = {}, set()
    for key, (_, value) in zip(keys, rows, strict=True):
        words, state = list(key), unpack_value(value)
        for n, index in enumerate(layout.located, count):
            user[words[index]] = words[n]
        kernel.update([words[index] for index in layout.kernel_keys])
        for n, convert in converters:
            words[n] = convert(words[n])
        if shape.scale is not None:
            state = (words[-1], *state)
        changes.append((tuple(words[:count]), state_of(*state) if state_of else state))
    return Delta(
        shape,
        epoch,
        changes,
        [
            places.symbol(Kind.USER_ADDRESS, word)._replace(address=address % (1 << 64))
            for address, word in user.items()
        ],
        [places.symbol(Kind.KERNEL_ADDRESS, address % (1 << 64)) for address in kernel],
    )
