"""Tables on disk as columns of numbers and of strings, which load with no loop in Python."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any


def pack(parts: Sequence[bytes]) -> bytes:
    return b"".join([pack_numbers([len(parts), *map(len, parts)]), *parts])


def unpack(data: bytes) -> list[bytes]:
    header = 8 + 8 * numbers(data[:8])[0]
    bounds = accumulate(numbers(data[8:header]), initial=header)
    return [data[start:end] for start, end in pairwise(bounds)]


def pack_numbers(values: Iterable[int]) -> bytes:
    return array("Q", values).tobytes()


def numbers(data: bytes) -> Sequence[int]:
    return array("Q", data)


def pack_strings(values: Iterable[str]) -> bytes:
    """None of them may hold a NUL."""
    return "\0".join([*values, ""]).encode("utf-8", "surrogateescape")


def strings(data: bytes) -> list[str]:
    return data.decode("utf-8", "surrogateescape").split("\0")[:-1]


def pack_rows(rows: Sequence[Sequence[int | str]], layout: str) -> bytes:
    """`layout` has an `n` for each column of numbers and an `s` for each column of strings."""
    columns = zip(*rows, strict=True) if rows else [()] * len(layout)
    return pack(
        [
            pack_numbers(column) if kind == "n" else pack_strings(column)
            for kind, column in zip(layout, columns, strict=True)
        ]
    )


def unpack_rows(data: bytes, layout: str) -> Iterator[tuple[Any, ...]]:
    columns = zip(layout, unpack(data), strict=True)
    return zip(*(numbers(x) if kind == "n" else strings(x) for kind, x in columns), strict=True)
