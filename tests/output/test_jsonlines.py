"""JSON Lines, and the schema that the manual gives for it."""

import json
from pathlib import Path

from dtl.model.frames import FrameKind
from dtl.model.values import Bucket, Drop, Fault, Histogram, Notice, Symbol
from tests.output.samples import (
    ALLOCATIONS,
    AWKWARD,
    AWKWARD_NAMES,
    MALLOC,
    PROBE,
    counts,
    record,
    written,
)

ORIGIN = {"cpu": 1, "probe": {"id": 9, **PROBE._asdict()}}
FAULT = Fault(1, 9, PROBE, 2, 1, "invalid address (0x0)", "a.d", 4)
HISTOGRAM = counts({(): Histogram((Bucket("< 0", None, -1, 2),))}, function="lquantize")
PRINTED = record("print", {"id": 2**64 - 1, "tags": [1, 2], "raw": b"\0\xff"}, Symbol("m", MALLOC))


def objects(*events):
    return [json.loads(line) for line in written("json", *events)[0].splitlines()]


def test_a_record():
    assert objects(record("printf", 5, "é", text="5 é\n")) == [
        {
            "type": "record",
            **ORIGIN,
            "items": [{"action": "printf", "values": [5, "é"]}],
            "text": "5 é\n",
        }
    ]


def test_frames():
    first, _, cut_short = (row["keys"][0]["stack"] for row in objects(ALLOCATIONS)[0]["rows"])
    assert [frame["kind"] for frame in first] == ["real", "tail-call", "inlined", "real", "real"]
    assert first[3] == {
        "module": "prog",
        "address": 0x1225,
        "function": "top",
        "offset": 0x25,
        "kind": "real",
        "file": "prog.c",
        "line": 21,
    }
    assert cut_short[0]["function"] is None
    assert (cut_short[1]["address"], cut_short[1]["reason"]) == (None, "no unwind table")


def test_printa_gives_the_same_object_as_the_end_of_a_run():
    printed, aggregation = objects(record("printa", ALLOCATIONS))
    assert printed["items"] == [{"action": "printa", "values": [{"aggregation": "@"}]}]
    assert [aggregation] == objects(ALLOCATIONS)


def test_structs_arrays_bytes_symbols_and_histograms():
    struct, symbol = objects(PRINTED)[0]["items"][0]["values"]
    assert struct == {"struct": {"id": 2**64 - 1, "tags": [1, 2], "raw": {"bytes": "00ff"}}}
    assert (symbol["symbol"], symbol["frame"]["function"]) == ("m", "malloc")
    assert objects(HISTOGRAM)[0]["rows"] == [
        {"keys": [], "value": {"buckets": [{"low": None, "high": -1, "count": 2}]}}
    ]


def test_errors_and_drops():
    error, drop = objects(FAULT, Drop("record", 12, "12 drops"))
    assert error.items() >= {"type": "error", "message": FAULT.message, "line": 4, **ORIGIN}.items()
    assert drop == {"type": "drop", "kind": "record", "count": 12, "message": "12 drops"}


def test_awkward_names_give_plain_ascii_and_well_formed_strings():
    assert written("json", AWKWARD)[0].decode("ascii").rstrip("\n").isprintable()
    names = [row["keys"][0]["stack"][0]["function"] for row in objects(AWKWARD)[0]["rows"]]
    assert names == [r"bad\xff\xfebytes" if "bytes" in name else name for name in AWKWARD_NAMES]


def field_names(value):
    if isinstance(value, list):
        return {name for element in value for name in field_names(element)}
    if isinstance(value, dict):
        return {*value, *field_names([v for name, v in value.items() if name != "struct"])}
    return set()


def test_the_manual_names_every_field_and_kind():
    manual = (Path(__file__).parents[2] / "docs/output.md").read_text()
    everything = objects(ALLOCATIONS, HISTOGRAM, PRINTED, FAULT, Drop("a", 1, "b"), Notice("c"))
    names = {*field_names(everything), *FrameKind, *(line["type"] for line in everything)}
    assert {
        name for name in names if f"`{name}`" not in manual and f'"{name}"' not in manual
    } == set()
