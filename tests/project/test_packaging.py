"""An installed copy works with no checkout beside it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dtl.config.flags import COMMANDS, TRACE
from dtl.tools import prebuild
from tests.support.tools import run

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("dtl-*.whl"))


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", wheel)
    return folder


def test_man_finds_the_installed_page_and_shows_every_flag(environment):
    variables = {"PATH": f"{environment}/bin:{os.defpath}", "MANWIDTH": "80", "LC_ALL": "C.UTF-8"}
    command = ["man", "--warnings=w", "dtl"]
    shown = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert shown.stderr == ""
    text = " ".join(shown.stdout.split())
    for flag in (flag for command in (TRACE, *COMMANDS) for flag in command.flags):
        assert " ".join(f"{', '.join(flag.spellings)} {flag.metavar} {flag.help}".split()) in text
    assert "70 a bug in dtl" in text
    assert "DTL_CACHE_DIR the cache" in text


def test_the_wheel_has_every_file_of_the_package_the_scripts_and_the_grammar(wheel):
    files = [
        p for top in ("dtl", "examples", "grammar") for p in (ROOT / top).rglob("*") if p.is_file()
    ]
    built = {"__pycache__", "prebuilt"}
    names = {str(p.relative_to(ROOT)) for p in files if not built.intersection(p.parts)}
    wanted = {name if name.startswith("dtl/") else f"dtl/{name}" for name in names}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if name.startswith("dtl/")}
    prebuilt = {name for name in held if name.startswith("dtl/prebuilt/")}
    assert held - prebuilt == wanted
    assert len(prebuilt) == len(prebuild.units()) + 1


@pytest.mark.kernel
def test_the_wheel_traces_with_no_compiler_on_the_path(environment, tmp_path):
    script = "pid$target:libc:exit:entry { ustack(); }"
    bare = {"PATH": "/nonexistent", "DTL_CACHE_DIR": str(tmp_path / "cache")}
    out = run(environment / "bin/dtl", "-qn", script, "-c", "/bin/true", cwd=tmp_path, env=bare)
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
