"""Folded stacks, and the rules that all the profile formats share."""

import re
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from dtl.model.frames import Stack
from dtl.model.values import Bucket, Histogram, Symbol, decode
from tests.output.samples import (
    ALLOCATIONS,
    AWKWARD,
    DIRECT,
    KERNEL,
    MAIN,
    MALLOC,
    counts,
    frame,
    record,
    written,
)

TO_MALLOC = "prog`main;libc.so.6`malloc"


def folded(*events):
    return written("folded", *events)[0].decode().splitlines()


def test_stacks_run_from_the_root_and_keep_their_markers():
    assert folded(ALLOCATIONS) == [
        "[stack ends: no unwind table];libc.so.6`sub_1a500 10",
        f"{TO_MALLOC} 30",
        "prog`main;prog`top;prog`parse_item [inlined];prog`tailer [tail call];libc.so.6`malloc 60",
    ]


def test_call_sites_of_one_function_merge():
    assert folded(counts({DIRECT: 2, Stack((MALLOC, MAIN)): 3})) == [f"{TO_MALLOC} 5"]


def test_other_keys_come_first_and_the_kernel_stack_last():
    keys = (Stack((frame("schedule", 0x10, KERNEL),)), DIRECT, "redis", 7, Symbol("a`b"))
    assert folded(counts({keys: 1})) == [f"redis;7;a`b;{TO_MALLOC};vmlinux`schedule 1"]


def test_several_aggregations_are_told_apart():
    events = counts({DIRECT: 1}, "@a"), counts({(): 9}, "@total"), counts({DIRECT: 2}, "@b")
    data, warnings = written("folded", *events)
    assert data.decode().splitlines() == [f"@a;{TO_MALLOC} 1", f"@b;{TO_MALLOC} 2"]
    assert warnings == ["@total has no stack among its keys, so it was left out"]


def test_printing_twice_counts_once_and_cleared_intervals_add_up():
    snapshots = [(0, 2), (0, 5), (1, 1), (1, 3), (2, 0), (3, 10)]
    printed = [record("printa", counts({DIRECT: n}, period=period)) for period, n in snapshots]
    assert folded(*printed) == [f"{TO_MALLOC} 18"]


def test_the_maximum_of_intervals_is_not_their_sum():
    printed = [counts({DIRECT: n}, function="max", period=p) for p, n in enumerate((4, 9, 2))]
    assert folded(*printed) == [f"{TO_MALLOC} 9"]


def test_traced_stacks_are_counted_and_other_records_are_reported():
    events = record("ustack", DIRECT), record("ustack", DIRECT), record("printf", 1, text="1\n")
    data, warnings = written("folded", *events)
    assert data.decode() == f"{TO_MALLOC} 2\n"
    assert "1 printed record was left out" in warnings[0]


def test_a_histogram_weighs_its_number_of_values():
    histogram = Histogram((Bucket("1", 1, 1, 4), Bucket("2", 2, 3, 6)))
    assert folded(counts({DIRECT: histogram}, function="quantize")) == [f"{TO_MALLOC} 10"]


def test_negative_values_are_left_out_with_a_warning():
    data, warnings = written("folded", counts({"a": -5, "b": 0, "c": 5}, function="sum"))
    assert data == b"c 5\n"
    assert "negative" in warnings[0]


def test_awkward_names_neither_split_a_frame_nor_a_line():
    lines = folded(AWKWARD)
    assert len(lines) == len(AWKWARD.rows)
    assert all(line.count(";") == 1 and line.isprintable() for line in lines)
    assert r"prog`main;prog`a\x3bb\x2012 1" in lines


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(st.lists(st.binary(max_size=4), min_size=1).map(tuple), st.integers(1, 99)))
def test_no_name_changes_the_weight_at_any_depth(rows):
    stacks, expected = Counter(), Counter()
    for names, weight in rows.items():
        stacks[Stack(frame(decode(name), 0x100) for name in names)] += weight
        expected[len(names)] += weight
    found = Counter()
    for line in folded(counts(stacks)):
        path, weight = re.fullmatch(r"(.*) (\d+)", line).groups()
        found[path.count(";") + 1] += int(weight)
    assert found == expected
