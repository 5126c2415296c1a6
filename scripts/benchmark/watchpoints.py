"""What a watchpoint's hit costs."""

from __future__ import annotations

import subprocess

from benchmark.hits import counted
from benchmark.tools import DTL, build


def writes() -> dict[str, float]:
    """The target stores each call's result in `sink`. bpftrace takes only an address."""
    program = build("calls", "-no-pie")
    symbols = subprocess.check_output(["nm", program], text=True).splitlines()
    address = next(line.split()[0] for line in symbols if line.endswith(" sink"))
    ours = [DTL, "-n", "watch$target:a.out:sink:write { @ = count(); }"]
    theirs = ["bpftrace", "-e", f"watchpoint:0x{address}:8:w {{ @ = count(); }}"]
    return {"dtl": counted(program, "pushes", ours), "bpftrace": counted(program, "pushes", theirs)}
