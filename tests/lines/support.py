"""Programs whose lines are marked with comments, as `// name`."""

import re
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
LEDGER = PROGRAMS / "ledger.cc"


def line_of(source, mark):
    lines = source.read_text().split("\n")
    return next(number for number, text in enumerate(lines, 1) if text.endswith(f"// {mark}"))


def placed(script, source=LEDGER):
    """The script with a line probe for each `<mark>`."""
    probe = f"line$target:a.out:{source.name}"
    return re.sub(r"<(\w+)>", lambda found: f"{probe}:{line_of(source, found[1])}", script)


def ledger(build, compiler="g++", level="-O2"):
    return build(LEDGER, level, "-g", "-pthread", compiler=compiler)
