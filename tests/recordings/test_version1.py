"""A recording that release 0.1.0 made of shop.d, and the reports that that release gave of it."""

import os
from pathlib import Path

import pytest

from tests.support.running import dtl

KEPT = Path(__file__).parent / "version1"
LINKING = ("-nostdlib", "-static", "-Wl,--build-id=0x" + "5b09" * 10, "-Wl,-Ttext=0x401000")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="shop.s is x86-64 assembly")
@pytest.mark.parametrize(("format", "name"), [("text", "report.txt"), ("json", "report.jsonl")])
def test_it_reports_as_it_did(build, format, name):
    shop = build(KEPT / "shop.s", *LINKING, compiler="gcc")
    result = dtl("report", KEPT / "shop.dtl", "--debug-dir", shop.parent, "--format", format)

    assert result.out == (KEPT / name).read_text(errors="surrogateescape")
    if format == "text":
        assert result.err == (KEPT / "errors.txt").read_text()
