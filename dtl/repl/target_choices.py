"""What completion offers to the commands that choose a target."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from dtl.process import cgroups, names, procfs
from dtl.repl.catalog import Choice

TARGET_KINDS = ("PID", "PROGRAM", "CGROUP", "UNIT", "CONTAINER")


def target_choices(kind: str) -> Iterator[Choice]:
    if kind == "PID":
        yield from (
            Choice(name, "every process of this name") for name in sorted(names.running_names())
        )
        for pid in procfs.everyone():
            yield Choice(str(pid), os.fsdecode(procfs.read(pid, "comm")).rstrip("\n"))
    elif kind == "PROGRAM":
        for folder in reversed(os.get_exec_path()):  # of two equal names, the last is kept
            with suppress(OSError):
                yield from (Choice(name, folder) for name in sorted(os.listdir(folder)))
    else:
        yield from map(Choice, cgroups.choices(kind.lower()))
