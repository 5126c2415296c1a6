import math
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dtl.abi import scales
from dtl.model.values import add_histograms
from dtl.output.text_values import percentiles_text

SCALES = st.sampled_from(
    [scales.Powers(), scales.Linear(0, 10, 20), scales.LogLinear(10, 1, 3, 10)]
)
VALUES = st.lists(st.integers(-500, 50_000), min_size=1, max_size=300)


def histogram(scale, values, normal=1):
    return scales.histogram(scale, Counter(scale.range_of(v).mark for v in values), normal)


@given(SCALES, VALUES, st.integers(1, 1000))
def test_the_true_percentile_lies_within_the_bounds_however_it_is_normalized(scale, values, normal):
    for percent, bucket in histogram(scale, values, normal).percentiles().items():
        exact = sorted(values)[math.ceil(len(values) * percent / 100) - 1]
        assert (bucket.low, bucket.high) == scale.range_of(exact)[1:3]


@given(SCALES, VALUES, VALUES)
def test_two_intervals_add_up_to_the_whole(scale, first, second):
    def used(each):
        return [(bucket.low, bucket.hits) for bucket in each.buckets if bucket.hits]

    added = add_histograms(histogram(scale, first), histogram(scale, second))
    assert used(added) == used(histogram(scale, first + second))


def test_open_ends_say_so_and_negative_counts_have_no_percentile():
    values = [-5] * 50 + [10] * 40 + [900] * 10
    text = percentiles_text(histogram(scales.Linear(0, 1, 20), values))
    assert text == "p50 <= -1   p90 = 10   p99 >= 20"
    assert percentiles_text(scales.histogram(scales.Powers(), {1: 5, 2: -1})) == ""
    assert percentiles_text(scales.histogram(scales.Powers(), {})) == ""
