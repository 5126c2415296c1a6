"""Runs Python programs that note their own stacks with witness.py, and compares dtl's."""

import json
import shlex
import shutil
from pathlib import Path

from tests.support.running import dtl
from tests.support.tools import run

HERE = Path(__file__).parent
BODY = "{ trace(arg1); jstack(1000); }"
AT_SYSCALL = f"syscall::lseek:entry /arg0 == 99 && progenyof($target)/ {BODY}"
AT_FUNCTION = f"pid$target:libc:lseek64:entry /arg0 == 99/ {BODY}"


class Python:
    def __init__(self, path):
        self.path = path
        code = "import json, sysconfig; print(json.dumps(sysconfig.get_config_vars()))"
        self.config = json.loads(run(path, "-c", code))
        self.minor = int(self.config["VERSION"].split(".")[1])
        self.free_threaded = bool(self.config.get("Py_GIL_DISABLED"))

    def command(self, *arguments):
        return shlex.join(map(str, (self.path, *arguments)))


def program(folder, text, name="app.py"):
    shutil.copy(HERE / "witness.py", folder)
    (folder / name).write_text(text)
    return folder / name


def trace(folder, command, script=AT_SYSCALL, *flags, prefix=()):
    """dtl's stacks and the program's own, each by the number of the hit."""
    output = folder / "out.json"
    arguments = ("-qn", script, "--format", "json", "-o", output, "-x", "rawstacks", *flags)
    result = dtl(*arguments, "-c", command, prefix=prefix, cwd=folder)
    assert result.err == ""
    return stacks_in(output), noted(folder)


def stacks_in(output):
    records = [json.loads(line)["items"] for line in output.read_text().splitlines()]
    return {number["values"][0]: stack["values"][0]["stack"] for number, stack in records}


def noted(folder):
    return dict(map(json.loads, (folder / "stacks.json").read_text().splitlines()))


def python_frames(stack):
    return [[each["function"], each["file"], each["line"]] for each in stack if "runtime" in each]


def functions(stack):
    return [frame["function"] for frame in stack]


def is_whole(stack):
    return not any(frame["kind"] in ("end", "unknown", "guessed") for frame in stack)


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys() and ours
    for number, stack in ours.items():
        assert python_frames(stack) == theirs[number]
        assert is_whole(stack), stack
