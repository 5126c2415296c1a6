"""Profiles a process with jstack(), and sorts its samples by what is wrong with them."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.running import Tracer

SCRIPT = "profile-997 /pid == $target/ { @[jstack(1024)] = count(); }"
WHOLE = "whole"


def profile(*target, work=None):
    """Of `-c COMMAND` to its end, or of `-p PID` while work() runs."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.json")
        flags = ("--format", "json", "-o", output, "-x", "rawstacks")
        with Tracer("-n", SCRIPT, *flags, *target) as tracer:
            if work:
                work()
            result = tracer.interrupt() if work else tracer.finish()
        rows = json.loads(output.read_text().splitlines()[-1])["rows"]
    for line in result.err.splitlines()[1:]:
        print(f"  {line}")
    samples = Counter()
    for row in rows:
        samples[verdict(row["keys"][0]["stack"])] += row["value"]
    return samples


def verdict(stack):
    """A stack is whole if it reaches its thread's start with no unknown and no guessed frame."""
    if not stack:
        return "no frames"
    for frame in stack:
        if frame["kind"] == "end":
            return frame["reason"]
        if frame["kind"] in ("unknown", "guessed"):
            return f"{frame['kind']} frame"
    return WHOLE
