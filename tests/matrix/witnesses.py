"""What other tools say of the things that a program's journal does not hold."""

import re
from collections import Counter
from functools import cache

from tests.matrix.tracing import Symbols
from tests.support.tools import run

# Counts stop at this function, which runs before the first thread, while each run is still alike.
LAST_COUNTED = "own_mark"

_COUNT_ENTRIES = """\
import gdb
for setting in ("startup-with-shell off", "breakpoint always-inserted on", "language c"):
    gdb.execute("set " + setting)
gdb.execute("unset environment LINES")
gdb.execute("unset environment COLUMNS")
gdb.execute("starti", to_string=True)
vector = gdb.execute("info auxv", to_string=True)
base = int(vector.split("AT_ENTRY")[1].splitlines()[0].split()[-1], 16) - {entry}
points = {{at: gdb.Breakpoint(f"*{{base + at}}", internal=True) for at in {addresses}}}
for address, point in points.items():
    point.ignore_count = 0 if address == {last} else 1 << 30
first = int(gdb.parse_and_eval("$pc")) - base
gdb.execute("handle all nostop noprint pass", to_string=True)
gdb.execute("continue", to_string=True)
for address, point in points.items():
    print("entered", address, point.hit_count + (address == first))
"""


@cache
def entries_by_gdb(program):
    """{address: how often it ran before LAST_COUNTED}, for the start of each function."""
    symbols = Symbols(program)
    script = program.path.with_name("entries.py")
    with program.path.open("rb") as file:
        entry = int.from_bytes(file.read(32)[24:], "little")
    script.write_text(
        _COUNT_ENTRIES.format(
            entry=entry,
            addresses=sorted({each.address for each in symbols.all if not each.is_part}),
            last=next(each.address for each in symbols.all if LAST_COUNTED in each.name),
        )
    )
    command = ["gdb", "-nx", "-batch", "-readnever", "-iex", "set auto-load off"]
    said = run(*command, "-x", script, program.path)
    return Counter({int(a): int(n) for a, n in re.findall(r"(?m)^entered (\d+) (\d+)", said)})


@cache
def inlined_calls(path, address):
    """How many calls the debug information has inlined at an address, by llvm-symbolizer."""
    return len(run("llvm-symbolizer", "-e", path, hex(address)).strip().splitlines()) // 2 - 1
