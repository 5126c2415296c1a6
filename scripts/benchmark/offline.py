"""Work on files alone. Each measurement is made in a new process, after its imports."""

from __future__ import annotations

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time

from benchmark.tools import SCRATCH, build, expect, library, sized

ADDRESSES = 100_000


def _in_child(function: str, path: str, cache: str, text: str = "") -> tuple[float, int]:
    command = [sys.executable, "-m", "benchmark.offline", function, path]
    environment = {**os.environ, "DTL_CACHE_DIR": cache}
    seconds, count = subprocess.check_output(
        command, input=text, env=environment, text=True
    ).split()
    return float(seconds), int(count)


def unwind_tables(name: str) -> dict[str, float]:
    path = os.path.realpath(shutil.which(name) or library(name))
    if name == "node" and os.path.getsize(path) < 1 << 20:
        path = library("libnode")  # Debian's node is a stub in front of it
    cache = tempfile.mkdtemp(dir=SCRATCH)
    (cold, size), (cached, again) = (_in_child("table", path, cache) for _ in range(2))
    expect("the cached table's size", (again, size > 0), (size, True))
    return {"dtl": cold, "dtl, cached": cached, "pyelftools": _in_child("decode", path, cache)[0]}


def naming() -> dict[str, float]:
    from elftools.elf.elffile import ELFFile

    path = library("libLLVM")
    with open(path, "rb") as file:
        code = ELFFile(file).get_section_by_name(".text").header
    chooser = random.Random(1)
    addresses = (code.sh_addr + chooser.randrange(code.sh_size) for _ in range(sized(ADDRESSES)))
    text = " ".join(map(str, addresses))
    ours, named = _in_child("name", path, tempfile.mkdtemp(dir=SCRATCH), text)
    theirs, known = subprocess.check_output([build("dladdr"), path], input=text, text=True).split()
    expect("dtl names as many addresses as dladdr", named >= int(known) > 0, True)
    return {"dtl": ours, "dladdr": float(theirs)}


def _measure(function: str, path: str) -> tuple[float, int]:
    from elftools.dwarf.callframe import FDE
    from elftools.elf.elffile import ELFFile

    from dtl.binary.modules import Modules
    from dtl.config.options import Options
    from dtl.model.frames import Location, RawStack
    from dtl.symbols.symbolizer import Symbolizer
    from dtl.unwind.tables import unwind_table

    addresses = list(map(int, sys.stdin.read().split()))
    # dladdr does not demangle either, and pyelftools decodes every rule.
    options, count = Options(nodemangle=True, nolazy=function == "table"), 0
    started = time.perf_counter()
    if function == "decode":
        with open(path, "rb") as file:
            for entry in ELFFile(file).get_dwarf_info(False, follow_links=False).EH_CFI_entries():
                try:
                    count += len(entry.get_decoded().table) if isinstance(entry, FDE) else 0
                except Exception:  # it does not know every instruction
                    continue
    else:
        modules = Modules(options, print)
        module = modules.of_path(path)
        assert module
        if function == "table":
            count = len(unwind_table(module).outline.tree)
        else:
            symbolizer = Symbolizer(modules, options, print)
            stacks = (RawStack((Location(module.image, address),)) for address in addresses)
            count = sum(bool(symbolizer.stack(stack)[-1].function) for stack in stacks)
    return time.perf_counter() - started, count


if __name__ == "__main__":
    print(*_measure(*sys.argv[1:]))
