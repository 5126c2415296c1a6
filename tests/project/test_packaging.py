"""An installed copy works with no checkout beside it."""

import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.tools import run

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("dtl-*.whl"))


def test_the_wheel_has_every_file_of_the_package_and_the_grammar(wheel):
    files = [p for top in ("dtl", "grammar") for p in (ROOT / top).rglob("*") if p.is_file()]
    names = {str(p.relative_to(ROOT)) for p in files if "__pycache__" not in p.parts}
    wanted = {name if name.startswith("dtl/") else f"dtl/{name}" for name in names}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("dtl/")} == wanted


@pytest.mark.kernel
def test_the_wheel_traces_from_a_new_environment_with_no_compiler_on_the_path(wheel, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", "install", "--quiet", wheel)
    script = "pid$target:libc:exit:entry { ustack(); }"
    bare = {"PATH": "/nonexistent", "DTL_CACHE_DIR": str(tmp_path / "cache")}
    out = run(tmp_path / "env/bin/dtl", "-qn", script, "-c", "/bin/true", cwd=tmp_path, env=bare)
    assert out.split()[0] == "libc.so.6`exit"
    assert "stack ends" not in out


@pytest.mark.kernel
def test_a_python_built_without_pidfds_and_memfds_traces(tmp_path):
    like_condas = (
        "import os, runpy, signal\n"
        "for name in ('memfd_create', 'pidfd_open', 'P_PIDFD', 'pidfd_send_signal'):\n"
        "    vars(os).pop(name, None), vars(signal).pop(name, None)\n"
        "runpy.run_module('dtl', run_name='__main__')"
    )
    script = 'pid$target:libc:clock_nanosleep:entry { system("echo asleep"); exit(0); }'
    arguments = ["-qwn", script, "-c", "/bin/sleep 600"]
    environment = {"DTL_CACHE_DIR": str(tmp_path / "cache")}
    out = run(sys.executable, "-c", like_condas, *arguments, env=environment)
    assert out.split() == ["asleep"]
