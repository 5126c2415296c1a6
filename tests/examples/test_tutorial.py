"""The tutorial's commands, run as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.running import DTL, OWN_PID_NAMESPACE


@pytest.mark.kernel
def test_the_commands_print_what_the_tutorial_says(tmp_path):
    text = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    commands = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    done = subprocess.run(
        [*OWN_PID_NAMESPACE, "sh", "-ec", commands],
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{Path(DTL).parent}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    for shown in (
        "sqlite3_prepare_v3 entry",
        "select count(*) from t where upper(name)",
        "- Distribution -",
        "libsqlite3.so.0`sqlite3_step+0x",
        "returned 0: 50",
        "sum 100, discount 50",
        "0 -> 50",
        "shop.c:8",
        "item 4 of 4",
    ):
        assert shown in text
        assert shown in done.stdout
    assert "`sqlite3VdbeExec" in (tmp_path / "malloc.html").read_text()
