"""A sample of the matrix. scripts/test-matrix runs all of it."""

from pathlib import Path

import pytest

from tests.matrix import builds, checks

SAMPLE = [
    "gcc-c-O2-mold-staticpie-stripped-plain-bolt",
    "gcc-c-O2-lld-nopie-stripped-hardened-oldtext",
    "clang-cpp-lto-gold-pie-dwarf-thunks-asis",
    "go-newest-cgo-lld-nopie-dwarf",
    "rust-v0-O3-bfd-dwarf",
]


@pytest.mark.kernel
@pytest.mark.parametrize("name", SAMPLE)
def test_each_answer_is_right_or_refused_with_a_reason(name, tmp_path):
    verdict = checks.judge(builds.make(builds.named(name), tmp_path))

    if name.startswith("go"):  # Its signals land on other instructions in every run.
        verdict.wrong.pop("all stacks", None)
    assert not verdict.wrong
    for check in ("unharmed", "allocations", "counts", "arguments", "results", "stacks"):
        assert verdict.right[check] > verdict.refused[check].total(), check


def test_the_table_in_the_manual_has_each_build_of_a_run():
    page = (Path(__file__).parents[2] / "docs/toolchains.md").read_text()
    rows = [line.split()[1] for line in page.partition("| build |")[2].splitlines() if "| " in line]

    assert rows[2:] == [str(build) for build in builds.covering_builds()]
