from pathlib import Path

import pytest

from tests.support.running import OWN_PID_NAMESPACE, dtl


@pytest.fixture(scope="session")
def program(build):
    folder = Path(__file__).with_name("programs")
    return lambda name, *flags: build(folder / f"{name}.c", "-O2", *flags)


@pytest.fixture(scope="session")
def trace():
    """Runs a script on a command, in a pid namespace where nothing else runs."""

    def run(script, command, **options):
        return dtl("-q", "-n", script, "-c", command, prefix=OWN_PID_NAMESPACE, **options)

    return run
