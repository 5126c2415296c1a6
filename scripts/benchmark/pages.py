"""Puts a run's figures into the manual's table, and into the README's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[2]
HEADING = "| work | against | ratio | range | dtl | the other | rounds |\n" + "|---" * 7 + "|\n"
_TABLE = re.compile(rf"^Measured on .*\n\n{re.escape(HEADING)}((?:\|.*\n)*)", re.M)

Key = tuple[str, str]
"""A row's first two cells: the work, and what it is set against."""

HEADLINES: Mapping[str, Key] = {
    "`count()` at an entry that the kernel emulates": (
        "`count()` at an emulated entry",
        "bpftrace",
    ),
    "`count()` at an `endbr64` entry": ("`count()` at an `endbr64` entry", "bpftrace"),
    "a 20-frame stack": ("`@[ustack()] = count()`, 20 frames", "bpftrace"),
    "whole stacks of `malloc` in sqlite3": ("stacks of `malloc` in sqlite3", "bpftrace"),
    "`printf` of a million hits": ("`printf`, a million hits, to a file", "bpftrace"),
    "start to exit, caches warm": ("start to exit, caches warm", "bpftrace"),
}
"""By the first words of a row in the README."""


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def update(
    root: Path, machine: str, order: Sequence[Key], rows: Mapping[Key, Sequence[str]]
) -> None:
    """A row that this run did not measure stays as it is."""
    manual, readme = root / "docs/performance.md", root / "README.md"
    page, front = manual.read_text(), readme.read_text()
    if not (table := _TABLE.search(page)):
        raise ValueError(f"{manual} has no table of figures under a line 'Measured on ...'")
    old = (text[2:-2].split(" | ") for text in table[1].splitlines())
    merged = {(cells[0], cells[1]): cells for cells in old} | dict(rows)
    body = "".join(line(merged[key]) for key in order if key in merged)
    for words, key in HEADLINES.items():
        pattern = rf"(?m)^(\| {re.escape(words)}[^|]*\| )[\d.]+"
        front, found = re.subn(pattern, rf"\g<1>{float(merged[key][2]):.2f}", front)
        if not found:
            raise ValueError(f"{readme} has no row that starts with {words!r}")
    new = f"Measured on {machine}.\n\n{HEADING}{body}"
    manual.write_text(page[: table.start()] + new + page[table.end() :])
    readme.write_text(front)
