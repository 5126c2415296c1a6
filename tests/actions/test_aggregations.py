"""Aggregations' values against Python's own arithmetic, and their text and order."""

import math
import random
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.abi.scales import Linear, LogLinear, Powers, histogram
from dtl.session import Session
from tests.support.running import dtl

HEADING = "\n           value  ------------- Distribution ------------- count    \n"
SCALES = {
    "quantize(x)": Powers(),
    "lquantize(x, -70, 1000, 30)": Linear(-70, 30, 35),
    "llquantize(x, 10, 0, 17, 20)": LogLinear(10, 0, 17, 20),
    "llquantize(x, 6, 2, 5, 3)": LogLinear(6, 2, 5, 3),
    "llquantize(x, 2, 0, 61, 4)": LogLinear(2, 0, 61, 4),
}


@given(st.sampled_from(list(SCALES.values())), st.integers(-(1 << 63), (1 << 63) - 1))
def test_buckets_cover_the_integers_without_overlap(scale, value):
    found = scale.range_of(value)
    for end, step in ((found.low, -1), (found.high, 1)):
        if end is not None:
            assert (end - value) * step >= 0
            assert scale.range_of(end) == found != scale.range_of(end + step)
    assert scale.range_of(found.mark) == found


@pytest.mark.kernel
def test_every_function_agrees_with_python():
    rng = random.Random(4)
    edges = [0, 1, -1, -70, -71, 979, 980, 35, 36, 46655, 46656, (1 << 63) - 1, -(1 << 63)]
    values = edges + [rng.choice((1, -1)) * rng.getrandbits(rng.randrange(62)) for _ in range(150)]
    groups = [0] * len(edges) + [1 + n % 3 for n in range(150)]
    fill = "".join(
        f"v[{n}] = {value % (1 << 64)}ull; g[{n}] = {group};"
        for n, (value, group) in enumerate(zip(values, groups, strict=True))
    )
    plain = "".join(
        f"@{name}[g[i]] = {name}(x);" for name in ("sum", "min", "max", "avg", "stddev")
    )
    histograms = "".join(f"@h{n} = {call};" for n, call in enumerate(SCALES))
    script = f"""
        int64_t v[200], x; int g[200], i;
        BEGIN {{ {fill} }}
        tick-1ms {{ x = v[i]; {plain} {histograms} @count[g[i]] = count(); i++; }}
        tick-1ms /i % 40 == 0/ {{ denormalize(@min); denormalize(@stddev); denormalize(@h0); }}
        tick-1ms /i == {len(values)}/ {{ exit(0); }}
    """
    with Session(script) as session:
        session.wait()
        found = session.aggregations()
    for group in range(4):
        mine = [value for value, g in zip(values, groups, strict=True) if g == group]
        mean = Fraction(sum(mine), len(mine))
        expected = {
            "@count": len(mine),
            "@sum": (sum(mine) + (1 << 63)) % (1 << 64) - (1 << 63),
            "@min": min(mine),
            "@max": max(mine),
            "@avg": math.trunc(mean),
            "@stddev": math.isqrt(int(sum((value - mean) ** 2 for value in mine) / len(mine))),
        }
        assert {name: dict(found[name].rows)[(group,)] for name in expected} == expected
    for n, scale in enumerate(SCALES.values()):
        ((_, histogram),) = found[f"@h{n}"].rows
        shown = {bucket.label: bucket.hits for bucket in histogram.buckets if bucket.hits}
        assert shown == Counter(scale.range_of(value).label for value in values)


@pytest.mark.kernel
def test_tables_and_histograms_print_as_dtraces():
    script = """
        BEGIN {
            @keys["name", (char)1, (short)2, 3, 4ll] = sum(-5);
            @q = quantize(5, 3); @q = quantize(9);
            @both["k"] = lquantize(-1, 0, 2, 1, -1); @both["k"] = lquantize(7, 0, 2, 1, 3);
            @ll = llquantize(3, 10, 1, 1, 5); @ll = llquantize(19, 10, 1, 1, 5);
            exit(0);
        }
        END /0/ { @never = count(); }
    """
    assert dtl("-qn", script).out == (
        f"\n  {'name':50}   1     2        3{4:17}{-5:17}\n"
        f"{HEADING}"
        "               2 |                                         0        \n"
        "               4 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@           3        \n"
        "               8 |@@@@@@@@@@                               1        \n"
        "              16 |                                         0        \n\n"
        f"  {'k':50}{HEADING}"
        "             < 0                @@@@@|                     -1       \n"
        "               0                     |                     0        \n"
        "               1                     |                     0        \n"
        "            >= 2                     |@@@@@@@@@@@@@@@      3        \n\n"
        f"{HEADING}"
        "             -10 |                                         0        \n"
        "      abs() < 10 |@@@@@@@@@@@@@@@@@@@@                     1        \n"
        "              10 |@@@@@@@@@@@@@@@@@@@@                     1        \n"
        "              20 |                                         0        \n\n"
    )


@pytest.mark.kernel
def test_order_and_the_actions_on_whole_aggregations():
    show = r'printa("%s%d:%@d,%@d ", @a, @b); printf("\n");'
    steps = {
        "": "d0:0,4 b1:1,8 c0:1,9 a2:30,0",
        'setopt("aggsortpos", "1");': "a2:30,0 d0:0,4 b1:1,8 c0:1,9",
        'setopt("aggsortkey");': "a2:30,0 b1:1,8 c0:1,9 d0:0,4",
        'setopt("aggsortkeypos", "1");': "c0:1,9 d0:0,4 b1:1,8 a2:30,0",
        'setopt("aggsortrev");': "a2:30,0 b1:1,8 d0:0,4 c0:1,9",
        "normalize(@a, 4);": "a2:7,0 b1:0,8 d0:0,4 c0:0,9",
        "denormalize(@a); trunc(@a, 2); trunc(@b, -1);": "a2:30,0 d0:0,4 c0:1,0",
        "clear(@a); clear(@b);": "a2:0,0 d0:0,0 c0:0,0",
        '@b["d", 0] = min(6);': "a2:0,0 d0:0,6 c0:0,0",
        'setopt("aggskipzero");': "d0:0,6",
        'trunc(@b); @a["e", 5] = sum(2);': "e5:2,0",
    }
    script = """BEGIN {
        @a["a", 2] = sum(30); @a["b", 1] = sum(1); @a["c", 0] = sum(1);
        @b["b", 1] = min(8); @b["c", 0] = min(9); @b["d", 0] = min(4);
    }"""
    script += "".join(f"BEGIN {{ {step} {show} }}" for step in steps) + "BEGIN { exit(0); }"
    assert dtl("-qn", script).lines == list(steps.values())


@pytest.mark.kernel
def test_one_clause_sees_its_own_updates_in_order():
    script = r"""BEGIN {
        @ = sum(1); printa("%@d\n", @); @ = sum(2); printa("%@d\n", @);
        clear(@); @ = sum(4); printa("%@d\n", @); exit(0);
    }"""
    assert dtl("-qn", script).lines == ["1", "3", "4"]


@pytest.mark.kernel
def test_more_aggregations_than_a_program_can_have_maps():
    keys = ["1", '"s"', "1, 2", '1, "s", "t"']
    body = "".join(
        f"@a{n}[{keys[n % 4]}] = {('sum', 'avg', 'max')[n % 3]}({n});" for n in range(90)
    )
    lines = dtl("-qn", f"BEGIN {{ {body} exit(0); }}").lines
    assert [line.split() for line in lines] == [
        [*keys[n % 4].replace('"', "").split(", "), str(n)] for n in range(90)
    ]


@pytest.mark.kernel
def test_keys_that_print_the_same_merge_before_trunc(paths):
    # main() calls from two places, five times each, so one unmerged row would show 5.
    script = """
        pid$target:a.out:left:entry, pid$target:a.out:right:entry { @[ufunc(ucaller)] = count(); }
        END { trunc(@, -1); }
    """
    assert dtl("-qn", script, "-c", f"{paths} 10").out.split() == ["paths`main", "10"]


def test_llquantize_says_abs_only_where_it_shows_negative_buckets():
    def labels(mark):
        return [bucket.label for bucket in histogram(LogLinear(10, 1, 2, 10), {mark: 1}).buckets]

    assert labels(10) == ["< 10", "10", "20"]
    assert labels(0) == ["-10", "abs() < 10", "10"]
