import secrets
import shutil
from pathlib import Path

import pytest

from tests.support import worker as workers


@pytest.fixture
def private_copy(tmp_path):
    """private_copy(path) copies a program under a name that no other process has."""

    def copy(path, name=""):
        return Path(shutil.copy(path, tmp_path / (name or f"t{secrets.token_hex(5)}")))

    return copy


@pytest.fixture
def program(build, private_copy):
    """A private copy of tests/support/worker.c."""
    return private_copy(build(workers.SOURCE, "-O2"))


@pytest.fixture
def start(spawn):
    """start(command...) gives the Worker that it runs."""
    return lambda *command, **options: workers.Worker(spawn(*command, **options))
