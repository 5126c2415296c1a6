"""pprof files, as Go's own reader sees them."""

import re

import pytest

from dtl.model.values import Bucket, Drop, Histogram
from tests.output.samples import ALLOCATIONS, AWKWARD, DIRECT, LIBC, PROG, counts, written
from tests.support.tools import run


@pytest.fixture
def pprof(tmp_path):
    def pprof(report, *events):
        path = tmp_path / "profile.pb.gz"
        path.write_bytes(written("pprof", *events)[0])
        return run("go", "tool", "pprof", *report.split(), path)

    return pprof


def test_flat_and_cumulative_counts(pprof):
    rows = re.findall(r"(?m)^ +(\d+) +\S+% +\S+% +(\d+) +\S+%  (.*)$", pprof("-top", ALLOCATIONS))
    assert {name: (int(flat), int(total)) for flat, total, name in rows} == {
        "malloc": (90, 90),
        "libc.so.6`sub_1a500": (10, 10),
        "[stack ends: no unwind table]": (0, 10),
        "main": (0, 90),
        "parse_item (inline)": (0, 60),
        "tailer": (0, 60),
        "top": (0, 60),
    }


def test_mappings_build_ids_and_inlined_lines(pprof):
    raw = pprof("-raw", ALLOCATIONS)
    assert re.search(r"0x1225 M=\d parse_item parse\.h:7\b.*\n +top prog\.c:21\b", raw)
    mappings = re.findall(r"(?m)^\d+: \S+ (\S+) ([0-9a-f]+) \[FN\]\[FL\]\[LN\]\[IN\]", raw)
    assert mappings == [(PROG.path, PROG.build_id), (LIBC.path, LIBC.build_id)]


def test_each_aggregation_is_a_sample_type_and_other_keys_are_tags(pprof):
    events = ALLOCATIONS, counts({("redis", DIRECT): 4096, ("cli", DIRECT): -1}, "@bytes", "sum")
    raw = pprof("-raw", *events, Drop("stack", 2, "2 stack drops"))
    assert "count/count[dflt] bytes/bytes" in raw
    assert re.search(r"0 +4096: .*\n +key0:\[redis\]", raw)
    assert re.search(r"0 +-1: .*\n +key0:\[cli\]", raw)
    assert "stack drops: 2" in raw


def test_a_name_gives_the_unit_only_of_what_was_measured(pprof):
    three = Histogram((Bucket("4096", 4096, 8191, 3),))
    cases = {
        **{(f"@{f}_bytes", f, 7): "bytes" for f in ("sum", "min", "max", "avg", "stddev")},
        **{(f"@{f}_bytes", f, three): "count" for f in ("quantize", "lquantize", "llquantize")},
        ("@bytes", "count", 7): "count",
        ("@wait_ns", "quantize", three): "count",
        ("@ns", "sum", 7): "nanoseconds",
        ("@wait_us", "max", 7): "microseconds",
        ("@cpu_ms", "avg", 7): "milliseconds",
        ("@kbytes", "sum", 7): "kilobytes",
        ("@diskbytes", "sum", 7): "bytes",
        ("@items", "sum", 7): "count",
    }
    raw = pprof("-raw", *(counts({DIRECT: value}, name, f) for name, f, value in cases))
    units = dict(re.findall(r"(\w+)/(\w+)", raw.split("Samples:\n")[1].splitlines()[0]))
    assert units == {name[1:]: unit for (name, _, _), unit in cases.items()}


def test_keys_stand_in_for_a_missing_stack(pprof):
    assert re.search(r"7 +write\n +redis\n", pprof("-traces", counts({("redis", "write"): 7})))


def test_awkward_names_are_valid_text(pprof):
    traces = pprof("-traces", AWKWARD)
    assert r"bad\xff\xfebytes" in traces
    assert all(line.isprintable() for line in traces.split("\n"))


def test_an_empty_run_is_a_valid_profile(pprof):
    assert "Samples:" in pprof("-raw")
