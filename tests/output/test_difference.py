"""`dtl report --diff`."""

import json
import re
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.abi import scales
from dtl.model.frames import FrameKind, Stack
from dtl.model.values import Symbol
from tests.output.samples import AWKWARD, MAIN, PROG, compared, counts, frame
from tests.support.running import dtl

VERSION_1 = next((Path(__file__).parents[1] / "recordings/version1").glob("*.dtl"))
PROGRAM = r"""
#include <stdlib.h>
static volatile int sink;
__attribute__((noinline)) void leaf(void) { sink++; }
static void parse(void) { leaf(); sink++; }
__attribute__((noinline)) void idle(void) { leaf(); sink++; }
int main(int count, char **words)
{
    for (int n = atoi(words[1]); n--;) parse();
    for (int n = atoi(words[2]); n--;) idle();
}
"""


def rows(before, after, scale=1):
    (line,) = compared("json", [before], [after], scale).splitlines()
    return [
        (row["keys"], row["before"], row["after"], row["change"])
        for row in json.loads(line)["rows"]
    ]


@given(*[st.dictionaries(st.integers(0, 20), st.integers(1, 10**12), min_size=1)] * 2)
def test_every_key_has_its_change_and_the_largest_come_first(before, after):
    found = rows(counts(before), counts(after))
    wanted = {key: after.get(key, 0) - before.get(key, 0) for key in before | after}
    assert {keys[0]: change for keys, _, _, change in found} == wanted
    sizes = [abs(change) for *_, change in found]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize(
    "name",
    ["parse", "parse.isra.0", "parse.constprop.0.cold", "parse [clone .part.3]", "parse.llvm.77"],
)
def test_a_function_matches_across_builds(name):
    other = PROG._replace(name="prog-2", build_id="cc")
    earlier = Stack((frame("parse", 0x1234, kind=FrameKind.INLINED), MAIN))
    later = Stack((frame(name, 0x9876, other), frame("main", 0x5555, other)))
    assert [row[1:] for row in rows(counts({earlier: 100}), counts({later: 350}))] == [
        (100, 350, 250)
    ]
    symbols = counts({Symbol("prog`parse+0x4"): 1}), counts({Symbol(f"prog-2`{name}+0x9"): 3})
    assert [row[1:] for row in rows(*symbols)] == [(1, 3, 2)]


def test_only_what_adds_up_is_scaled_or_taken_for_zero():
    assert rows(counts({1: 10}), counts({1: 25}), Fraction(2)) == [([1], 20, 25, 5)]
    assert rows(counts({1: 1, 2: 3}), counts({1: 20, 2: 20}), None)[0] == ([1], 10, 20, 10)
    least = counts({1: 10, 2: 70}, function="min"), counts({1: 25}, function="min")
    assert rows(*least, Fraction(2)) == [([2], 70, None, None), ([1], 10, 25, 15)]


def test_histograms_compare_by_bucket():
    before, after = (
        counts({"f": scales.histogram(scales.Powers(), hits)}, function="quantize")
        for hits in ({2: 9}, {2: 8, 64: 5})
    )
    assert rows(before, after) == [(["f", "64"], 0, 5, 5), (["f", "2"], 9, 8, -1)]


def test_names_stay_text():
    text = compared("text", [], [AWKWARD]).decode()
    assert "\x1b" not in text and r"two\nlines" in text


def test_a_released_recording_compares_but_has_no_duration():
    assert "CHANGE" in dtl("report", "--diff", VERSION_1, VERSION_1).out
    assert "--normalize" in dtl("report", "--diff", "--scale", VERSION_1, VERSION_1, status=1).err
    assert "two recordings" in dtl("report", "--diff", VERSION_1, status=2).err


@pytest.mark.kernel
def test_two_real_builds_compare(build, tmp_path):
    script = "pid$target:a.out:leaf:entry { @[ustack()] = count(); }"
    files = tmp_path / "before.dtl", tmp_path / "after.dtl"
    for file, level, calls in zip(files, ("-O0", "-O2"), ("100 40", "350 10"), strict=True):
        program = build(PROGRAM, level, "-g", name=f"shop{level}")
        dtl("-n", script, "-c", f"{program} {calls}", "--record", file)
    out = dtl("report", "--diff", *files).out
    found = re.findall(r"([-+]\d+) +(\d+) +(\d+)\n.*`leaf\n.*`(\w+)", out)
    assert found == [("+250", "100", "350", "parse"), ("-30", "40", "10", "idle")]
    assert "parse;shop-O2`leaf 100 350" in dtl("report", "--diff", *files, "--format", "folded").out
    lengths = [
        [json.loads(line) for line in file.read_text().splitlines() if line.startswith('["run"')][
            -1
        ][1]["nanoseconds"]
        for file in files
    ]
    scaled = json.loads(dtl("report", "--diff", "--scale", *files, "--format", "json").out)
    earlier = {row["after"]: row["before"] for row in scaled["rows"]}
    assert earlier[350] == round(100 * lengths[1] / lengths[0])
