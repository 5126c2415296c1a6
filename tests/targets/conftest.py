import shutil
from pathlib import Path

import pytest

from tests.support import worker as workers
from tests.support.containers import own_cgroup, unique


@pytest.fixture
def private_copy(tmp_path):
    """private_copy(path) copies a program under a name that no other process has."""

    def copy(path, name=""):
        (tmp_path / (name := name or unique())).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(path, tmp_path / name))

    return copy


@pytest.fixture
def program(build, private_copy):
    """A private copy of tests/support/worker.c."""
    return private_copy(build(workers.SOURCE, "-O2"))


@pytest.fixture
def start(spawn):
    """start(command...) gives the Worker that it runs."""
    return lambda *command, **options: workers.Worker(spawn(*command, **options))


@pytest.fixture
def build_caller(build, private_copy):
    source = Path(__file__).parent / "programs/caller.c"
    return lambda *flags, **how: private_copy(build(source, "-O2", *flags, **how))


@pytest.fixture
def caller(build_caller):
    """A private copy of programs/caller.c."""
    return build_caller()


@pytest.fixture
def library(build):
    """Its constructor calls greet() too."""
    source = """
        __attribute__((noipa)) void greet(void) { asm(""); }
        __attribute__((constructor)) static void early(void) { greet(); }
    """
    return build(source, "-shared", "-fPIC", "-O1", name="libgreet.so")


@pytest.fixture
def paused(spawn):
    """paused(command...) starts a caller, and gives it once it has reached its first pause."""

    def begin(*command):
        process = spawn(*command)
        assert process.stdout.readline() == "paused\n"
        return process

    return begin


@pytest.fixture
def cgroup():
    with own_cgroup() as folder:
        yield folder
