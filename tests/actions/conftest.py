from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def calls(build):
    return build(PROGRAMS / "calls.c", "-O2", "-pthread")


@pytest.fixture(scope="session")
def paths(build):
    return build(PROGRAMS / "paths.c", "-O2")
