from pathlib import Path

import pytest

from dtl.process.control import Processes

PROGRAMS = Path(__file__).with_name("programs")


class Host:
    """programs/host.c, running."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        assert self.read() == "ready"

    def read(self):
        return self.process.stdout.readline().strip()

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def ask(self, line):
        self.tell(line)
        while (answer := self.read()) == "constructor":
            pass
        return answer


@pytest.fixture
def host_program(build):
    return build(PROGRAMS / "host.c", "-O1")


@pytest.fixture
def host(host_program, spawn):
    return Host(spawn(host_program))


@pytest.fixture
def plugin(build):
    return build(PROGRAMS / "plugin.c", "-shared", "-fPIC", name="libplugin.so")


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def processes(warnings):
    processes = Processes(warnings.append)
    yield processes
    processes.close()
