"""Dumps and wall probes reach every target, however it was chosen, and nothing else."""

import json
import shutil

import pytest

from tests.support.containers import inside, own_cgroup, unique
from tests.support.running import Tracer, dtl
from tests.threads.support import settle, started, switches

pytestmark = pytest.mark.kernel

SEEN = 'wall-97 /!self->seen++/ { printf("saw %d %s\\n", pid, curlwpsinfo->pr_name); jstack(); }'


def dumped(*flags):
    objects = map(json.loads, dtl("stacks", "--format", "json", *flags).lines)
    return {each["pid"] for each in objects if each["type"] == "process"}


def test_a_cgroup_with_a_process_that_comes_later_and_a_twin_outside(crowd_program):
    command = crowd_program, "sleepers"
    with (
        own_cgroup() as cgroup,
        started(*inside(cgroup), *command) as first,
        started(*command) as twin,
    ):
        settle(first.pid)
        before = switches(first.pid)
        with (
            Tracer("-qn", SEEN, "--cgroup", cgroup, ready=f"saw {first.pid} awaiter") as tracer,
            started(*inside(cgroup), *command) as later,
        ):
            tracer.wait_for(f"saw {later.pid} ")
            out = tracer.interrupt().out
            assert dumped("--cgroup", cgroup) == {first.pid, later.pid}
        assert switches(first.pid) == before
    assert f"saw {twin.pid} " not in out
    assert "crowd`poller+" in out


def test_all_the_processes_of_a_name(crowd_program, tmp_path):
    program = shutil.copy(crowd_program, tmp_path / (name := unique()))
    with started(program) as one, started(program) as another:
        assert dumped("-p", name) == {one.pid, another.pid}


def test_the_next_run_of_a_program(crowd_program, tmp_path):
    program = shutil.copy(crowd_program, tmp_path / unique())
    with (
        Tracer("-qn", SEEN, "--wait", program, ready="waiting") as tracer,
        started(program) as process,
    ):
        tracer.wait_for(f"saw {process.pid} ")
