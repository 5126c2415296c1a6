"""A program that was written for the first release's API still runs."""

import sys
from pathlib import Path

import pytest

from tests.support.tools import run

PROGRAM = Path(__file__).with_name("first_release.py")


@pytest.mark.kernel
def test_every_documented_name_works(build):
    out = run(sys.executable, PROGRAM, build(PROGRAM.with_suffix(".c"), "-O2", "-g"))
    assert out.split() == ["values", "losses", "warnings", "scripts", "editing"]
