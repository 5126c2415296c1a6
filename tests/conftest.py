"""Fixtures for all the tests. With DTL_REQUIRE_KERNEL=1, a skipped test is a failure."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from dtl.base.errors import DtlError
from dtl.kernel.requirements import require_tracing
from tests.support import worker as workers

settings.register_profile("dtl", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("dtl")

COMPILERS = {".c": "gcc", ".S": "gcc", ".s": "gcc", ".cc": "g++", ".cpp": "g++", ".rs": "rustc"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("kernel"):
        try:
            require_tracing()
        except DtlError as error:
            pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("DTL_REQUIRE_KERNEL"):
        report.outcome = "failed"
        report.longrepr = f"skipped, but DTL_REQUIRE_KERNEL is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """build(source, *flags, compiler=None, name=None) compiles once, and gives the file's path.

    `source` is a Path, or the text of a C program. Flags follow it, so they may be libraries.
    """
    root = tmp_path_factory.mktemp("programs")

    def compile_once(source, *flags, compiler=None, name=None):
        folder = (
            root / hashlib.sha1(repr((source, flags, compiler, name)).encode()).hexdigest()[:12]
        )
        folder.mkdir(exist_ok=True)
        if not isinstance(source, Path):
            text, source = source, folder / "prog.c"
            source.write_text(text)
        output = folder / (name or source.stem)
        if not output.exists():
            command = [compiler or COMPILERS[source.suffix], source, "-o", output, *flags]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
        return output

    return compile_once


@pytest.fixture
def spawn():
    """spawn(*command) starts a process with text pipes, and kills it when the test ends."""
    started = []

    def start(*command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([str(word) for word in command], **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        for stream in filter(None, (process.stdout, process.stderr)):
            stream.close()


@pytest.fixture
def worker(build, spawn):
    """worker(threads) starts tests/support/worker.c."""
    path = build(workers.SOURCE, "-O2")
    return lambda threads=1: workers.Worker(spawn(path, threads))
