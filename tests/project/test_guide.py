"""The worked examples of docs/contributing.md, applied to a copy of dtl and run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import OWN_PID_NAMESPACE, PATIENCE

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/contributing.md").read_text()
FILE = re.compile(r"^`(dtl/\S+)`:\n\n```(\w+)\n(.*?)^```", re.M | re.S)
CONSOLE = re.compile(r"^```console\n\$ dtl ((?:[^\n]*\\\n)*[^\n]*)\n(.*?)^```", re.M | re.S)

pytestmark = pytest.mark.kernel


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """extended(*arguments) runs the copy."""
    root = tmp_path_factory.mktemp("guide")
    for folder in ("dtl", "grammar"):
        shutil.copytree(ROOT / folder, root / folder)
    for name, language, text in FILE.findall(GUIDE):
        if language == "diff":
            lines = text.splitlines(keepends=True)
            before = "".join(line[1:] for line in lines if line[0] == " ")
            original = (root / name).read_text()
            assert original.count(before) == 1
            text = original.replace(before, "".join(line[1:] for line in lines))
        (root / name).write_text(text)

    def run(*arguments):
        command = [*OWN_PID_NAMESPACE, sys.executable, "-m", "dtl", *arguments]
        return subprocess.run(
            command, cwd=root, capture_output=True, text=True, timeout=PATIENCE, check=False
        )

    return run


def test_the_examples_print_what_the_guide_says(extended):
    examples = CONSOLE.findall(GUIDE)
    assert len(examples) == GUIDE.count("```console") >= 2
    for arguments, expected in examples:
        done = extended(*shlex.split(arguments.replace("\\\n", "")))
        assert (done.stdout.strip(), done.stderr) == (expected.strip(), "")


def test_the_new_provider_is_listed_under_its_own_ids(extended):
    listed = extended("-l").stdout
    assert re.search(r"^ *1400 +thread +vmlinux +rename$", listed, re.M)


def test_a_misspelt_value_gets_a_hint(extended):
    done = extended("-n", "thread:::rename { trace(locals->nmae); }")
    assert done.returncode == 1
    assert "has no value named nmae" in done.stderr and "did you mean name?" in done.stderr


def test_the_new_providers_kernel_stack_starts_at_its_tracepoint(extended):
    script = "thread:::rename /pid == $target/ { stack(1); }"
    done = extended("-qn", script, "-c", 'sh -c "printf worker >/proc/self/comm"')
    assert "set_task_comm" in done.stdout
