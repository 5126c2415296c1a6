"""The JSON of many records of one clause and probe at once, as jsonlines.py gives it for each.

It works a column at a time, so that no Python runs for each integer or string.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from json.encoder import encode_basestring_ascii
from operator import itemgetter
from typing import Any

from dtl.abi.layout import Action, Kind
from dtl.base.tuples import NamedTuple
from dtl.model.values import ProbeName
from dtl.output.jsonlines import json_value, probe_object, to_json


class Recorded(NamedTuple):
    action: Action
    first: int  # the index in a row of its first field


def _strings(texts: Iterable[bytes]) -> Iterator[str]:
    decoded = map(bytes.decode, texts, repeat("utf-8"), repeat("backslashreplace"))
    return map(encode_basestring_ascii, decoded)


def _objects(values: Iterable[Any], kind: Kind) -> Iterator[str]:
    """Most records share a few stacks. The rows keep them alive, so their ids stay their own."""
    known: dict[int, str] = {}
    for value in values:
        if id(value) not in known:
            known[id(value)] = to_json(json_value(value.value if kind is Kind.TYPED else value))
        yield known[id(value)]


def record_lines(
    recorded: Sequence[Recorded],
    probe_id: int,
    probe: ProbeName,
    cpus: Iterable[int],
    rows: Sequence[Sequence[Any]],
    texts: Iterable[bytes],
) -> Iterator[str]:
    """The stacks and addresses in the rows have been named."""
    columns: list[Iterable[object]] = [cpus]
    items = []
    for action, first in recorded:
        for index, (kind, *_) in enumerate(action.fields, first):
            column = map(itemgetter(index), rows)
            if kind is not Kind.INTEGER:
                columns.append(_strings(column) if kind is Kind.STRING else _objects(column, kind))
            else:
                columns.append(column)
        slots = ",".join(["%s"] * len(action.fields))
        items.append(f'{{"action":"{action.name}","values":[{slots}]}}')
    origin = to_json(probe_object(probe_id, probe)).replace("%", "%%")
    head = f'{{"type":"record","cpu":%d,"probe":{origin},"items":[{",".join(items)}],"text":%s}}\n'
    return map(head.__mod__, zip(*columns, _strings(texts), strict=True))
