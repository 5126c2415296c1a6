from contextlib import contextmanager

import pytest

from tests.threads.support import PROGRAMS, settle, started


@pytest.fixture(scope="session")
def crowd_program(build):
    return build(PROGRAMS / "crowd.c", "-O2", "-g", "-w", "-no-pie", "-pthread")


@pytest.fixture(scope="session")
def crowd(crowd_program):
    """`with crowd(*scenes) as process`"""

    @contextmanager
    def start(*scenes):
        with started(crowd_program, *scenes) as process:
            settle(process.pid)
            yield process

    return start
