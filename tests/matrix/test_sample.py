"""A sample of the matrix. scripts/test-matrix runs all of it."""

import pytest

from tests.matrix import builds, checks

SAMPLE = [
    "gcc-c-O2-mold-staticpie-stripped-plain-bolt",
    "gcc-c-O2-lld-nopie-stripped-hardened-oldtext",
    "clang-cpp-lto-gold-pie-dwarf-thunks-asis",
    "rust-v0-O3-bfd-dwarf",
]


@pytest.mark.kernel
@pytest.mark.parametrize("name", SAMPLE)
def test_each_answer_is_right_or_refused_with_a_reason(name, tmp_path):
    verdict = checks.judge(builds.make(builds.named(name), tmp_path))

    assert not verdict.wrong
    for check in ("unharmed", "allocations", "counts", "arguments", "results", "stacks"):
        assert verdict.right[check] > verdict.refused[check].total(), check
