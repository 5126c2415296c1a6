"""Each action's text, as a function of its record's row once that is named."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dtl.abi import formats
from dtl.abi.formats import Conversion, Format
from dtl.abi.layout import Action, Field, Kind
from dtl.config.options import Options
from dtl.model.values import Aggregation, encode
from dtl.output.printf import Printer, conversion_printer, printer
from dtl.output.text import table_rows
from dtl.output.text_values import dump_text, safe, trace_text

_SILENT = frozenset({"exit", "raise", "stop"})
_ON_AGGREGATIONS = ("printa", "clear", "trunc", "normalize", "denormalize")
ACTIVE = frozenset({*_ON_AGGREGATIONS, "setopt", "system", "freopen", "ftruncate"})
"""These do more than print their own values. The consumer carries them out."""

_AGGREGATED = Field(Kind.INTEGER, signed=True)


def action_printer(action: Action, first: int, options: Options, terminal: bool) -> Printer:
    """The action's fields start at `first` in the row. For freopen(), it gives the path."""
    if action.name in ("printf", "freopen"):
        format = formats.parse(action.format or b"")
        return printer(format, action.fields, first, terminal and action.name == "printf")
    if action.name in _SILENT | ACTIVE:
        return lambda row: b""
    if action.name == "tracemem":
        return lambda row: dump_text(shown_bytes(row[first], row[first + 1]))
    (field,) = action.fields
    if field.kind is Kind.TYPED:
        return lambda row: (safe if terminal else bytes)(encode(row[first].text))
    return lambda row: trace_text(row[first], field, options, terminal)


def shown_bytes(data: bytes, count: int) -> bytes:
    """tracemem() shows all that it copied if the count is out of range."""
    return data[:count] if count >= 0 else data


def command_pieces(action: Action, values: Sequence[Any]) -> Iterator[tuple[bytes, bool]]:
    """system()'s text, piece by piece, each with whether the shell may read it as code."""
    for piece in formats.parse(action.format or b"").pieces:
        if isinstance(piece, bytes):
            yield piece, True
            continue
        field = action.fields[piece.argument]
        number = piece.letter in formats.INTEGER_LETTERS + formats.FLOAT_LETTERS + "p"
        yield conversion_printer(piece, field, 0, False)(values), number or field.trusted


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
