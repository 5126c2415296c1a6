"""What it costs to read C++'s values by their types, beside reading them by known offsets."""

from __future__ import annotations

import functools
import subprocess
from pathlib import Path

from benchmark.hits import CALLS, OUTPUT, each_call
from benchmark.tools import DTL, SCRATCH, expect, sized

_CUSTOMER, _LAST_ITEM = "a customer with a long name", "a basket for all of the fruit"
_PRINTS = 20_000


@functools.cache
def _program() -> str:
    output, source = SCRATCH / "values", Path(__file__).with_suffix(".cc")
    subprocess.run(["g++", "-O2", "-g", "-fcf-protection=none", source, "-o", output], check=True)
    return str(output)


def _tracers(ours: str, theirs: str) -> dict[str, list[str]]:
    return {
        "dtl": [DTL, "-n", f"pid$target:a.out:ship:entry {{ {ours} }}"],
        "bpftrace": ["bpftrace", "-e", f"uprobe:{_program()}:ship {{ {theirs} }}"],
    }


def string_key() -> dict[str, float]:
    costs = {}
    tracers = _tracers("@[args[0].customer] = count();", "@[str(*(uint64 *)arg0)] = count();")
    for name, tracer in tracers.items():
        costs[name] = each_call(_program(), "ship", tracer)
        rows = [line for line in OUTPUT.read_text().splitlines() if _CUSTOMER in line]
        expect(f"{name}'s count", [int(row.split()[-1]) for row in rows], [sized(CALLS)])
    return costs


def printed() -> dict[str, float]:
    items = ", ".join(f"str(*(uint64 *)($items + {32 * n}))" for n in range(3))
    theirs = f"""$items = *(uint64 *)(arg0 + 32);
        printf("%s %s %s %s\\n", str(*(uint64 *)arg0), {items});"""
    costs = {}
    for name, tracer in _tracers("print(args[0]);", theirs).items():
        costs[name] = each_call(_program(), "ship", tracer, sized(_PRINTS))
        count = OUTPUT.read_text().count(_LAST_ITEM)
        # bpftrace's buffer is small, and it may lose some.
        expect(f"{name}'s records", count == sized(_PRINTS) if name == "dtl" else count > 0, True)
    return costs
