"""What printa() prints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dtl.abi import formats
from dtl.abi.formats import Conversion, Format
from dtl.abi.layout import Action, Field, Kind
from dtl.config.options import Options
from dtl.model.values import Aggregation, encode
from dtl.output.printf import printer
from dtl.output.text import table_rows

_AGGREGATED = Field(Kind.INTEGER, signed=True)


def printa_text(
    action: Action,
    group: Sequence[Aggregation],
    address: Callable[[str, int], Any],
    options: Options,
    terminal: bool,
) -> bytes:
    """`address` names an integer key for the conversion %a or %A."""
    if action.format is None:
        return b"\n" + b"".join(table_rows(group, options, terminal))
    keys = action.aggregations[0].keys
    format = _flattened(formats.parse(action.format), len(keys), len(group))
    print_row = printer(format, (*keys, *[_AGGREGATED] * len(group)), 0, terminal)
    strings = [n for n, key in enumerate(keys) if key.kind is Kind.STRING]
    addresses = [
        (each.argument, each.letter)
        for each in format.conversions
        if each.letter in "aA" and not each.aggregated and keys[each.argument].kind is Kind.INTEGER
    ]
    lines = []
    for rows in zip(*(aggregation.rows for aggregation in group), strict=True):
        values: list[Any] = [*rows[0].keys, *(row.value for row in rows)]
        for n in strings:
            values[n] = encode(values[n])
        for n, letter in addresses:
            values[n] = address(letter, values[n])
        lines.append(print_row(values))
    return b"".join(lines)


def _flattened(format: Format, keys: int, aggregations: int) -> Format:
    """With the values numbered after the keys. The last aggregation serves any %@ left over."""
    pieces = tuple(
        piece._replace(argument=keys + min(piece.argument, aggregations - 1))
        if isinstance(piece, Conversion) and piece.aggregated
        else piece
        for piece in format.pieces
    )
    return format._replace(pieces=pieces)
