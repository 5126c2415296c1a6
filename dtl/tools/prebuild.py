"""Compiles the C that most scripts need, and the grammar, so that a first run need not.

The package's build runs it: `python -m dtl.tools.prebuild FOLDER`. An entry is named by all that it
was made from, so one that is out of date is only passed over.
"""

from __future__ import annotations

import sys
from pathlib import Path

from dtl.abi.linkage import Unit, header_unit
from dtl.base import cache
from dtl.base.errors import DtlError
from dtl.config.options import Options
from dtl.kernel.compiler import objects
from dtl.lang.tables import packed_tables
from dtl.providers.steps import uprobe_library
from dtl.runtimes.registry import RUNTIMES
from dtl.unwind.library import library

_HEADERS = (
    *("copies.h", "dump.h", "fire_support.h", "forks.h", "gather.h", "hold.h"),
    "identify_file.h",
    *("kstack_store.h", "lifecycle.h", "loaded_copies.h", "locate.h", "process_support.h"),
    *("profile.h", "real_inode.h", "self_support.h", "stand_ins.h", "targeted.h", "text_support.h"),
)


def units() -> list[Unit]:
    common = library(Options(), RUNTIMES, interpreted=True).join(uprobe_library())
    return [*common.units, *map(header_unit, _HEADERS)]


def prebuild(folder: Path) -> None:
    """The folder is left with nothing else."""
    entries = dict([cache.entry("grammar", *packed_tables())])
    try:
        entries.update(cache.entry("bpf", *each) for each in objects(units()).items())
    except DtlError as error:
        print(f"dtl will compile its own C at its first run: {error}", file=sys.stderr)
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.dtl"):
        if path.name not in entries:
            path.unlink()
    for name, data in entries.items():
        if not (folder / name).exists() or (folder / name).read_bytes() != data:
            (folder / name).write_bytes(data)


if __name__ == "__main__":
    prebuild(Path(sys.argv[1]))
