"""Holding an exec, which differs before Linux 6.8; and cgroups and files, which read the kernel."""

import shutil
from pathlib import Path

import pytest

from tests.support.containers import unique
from tests.support.running import Tracer
from tests.support.tools import run

pytestmark = pytest.mark.kernel

SOURCE = Path(__file__).parents[1] / "targets/programs/caller.c"


@pytest.fixture
def caller(build, tmp_path):
    return Path(shutil.copy(build(SOURCE, "-O2"), tmp_path / unique()))


def test_the_next_run_is_caught(caller):
    script = "pid$target:a.out:work:entry { @ = count(); }"
    with Tracer("-n", script, "--wait", caller, ready="waiting") as tracer:
        run(caller, 4)
        assert tracer.finish().lines == ["5"]


def test_a_new_file_gets_its_probes(caller, tmp_path):
    later = tmp_path / unique()
    script = f"pid*:{later.name}:work:return /targeted/ {{ @ = count(); }}"
    with Tracer("-Z", "-n", script) as tracer:
        run(shutil.copy(caller, later), "run", 2, later, 1)
        assert tracer.interrupt().lines == ["5"]


def test_a_newcomer_to_a_cgroup_is_counted(caller, tmp_path):
    script = f"pid$target:{caller.name}:work:entry, syscall::getppid:entry"
    script += "{ @[cgroup] = count(); }"
    (hierarchy := tmp_path / "cgroups").mkdir()
    run("mount", "-t", "cgroup2", "none", hierarchy)  # a guest has none mounted
    (cgroup := hierarchy / unique("dtl-test-")).mkdir()
    try:
        with Tracer("-n", script, "--cgroup", cgroup) as tracer:
            run(caller, 7, "move", cgroup, 3)
            assert tracer.interrupt().lines[0].split() == [f"/{cgroup.name}", "6"]
    finally:
        cgroup.rmdir()
        run("umount", hierarchy)
