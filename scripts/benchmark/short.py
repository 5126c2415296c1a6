"""What it costs a short process to be traced by its file, and by its cgroup."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from benchmark.tools import DTL, ENVIRONMENT, build, expect, sized, total
from dtl.process.cgroups import mounts

_PROCESSES = 300


def lifetimes() -> dict[str, float]:
    """One round: milliseconds from one fork to the next."""
    program, count = build("short"), sized(_PROCESSES)
    cgroup = Path(mounts()[0].folder, f"dtl-benchmark-{os.getpid()}")
    script = f'pid*:"{program}":work:entry {{ @ = count(); }}'

    def lifetime() -> float:
        words = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$1"', str(cgroup), program]
        return int(subprocess.check_output(words, input=f"{count}\n", text=True)) / count / 1e6

    def traced(*flags: str) -> float:
        command = [DTL, "-q", "--ready-fd", "1", "-n", script, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as dtl:
            assert dtl.stdout
            try:
                expect("the first line", dtl.stdout.readline(), "ready\n")
                milliseconds = lifetime()
            finally:
                dtl.terminate()
            expect("the calls", total(dtl.stdout.read()), count)
        return milliseconds

    cgroup.mkdir()
    try:
        by_cgroup = traced("--cgroup", str(cgroup))
        return {"no tracer": lifetime(), "dtl, by file": traced(), "dtl, by cgroup": by_cgroup}
    finally:
        cgroup.rmdir()
