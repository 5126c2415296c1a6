import re
import sys
from pathlib import Path

AS_BEFORE_6_16 = [sys.executable, str(Path(__file__).with_name("as_before_6_16.py"))]
"""Goes last in the prefix of dtl's command."""


def through(result, *functions):
    """The total of the printed stacks that have all these functions."""
    return sum(
        count
        for frames, count in result.stacks.items()
        if {re.split(r"[`+ ]", frame)[1] for frame in frames if "`" in frame} >= set(functions)
    )


def figures(text, label):
    """The lines that begin with the label: {(word, ...): the last word as a number}."""
    rows = (line.split()[1:] for line in text.splitlines() if line.startswith(f"{label} "))
    return {tuple(key): int(value) for *key, value in rows}
