"""Inlined frames and lines for addresses all over libjvm, with an empty cache."""

from __future__ import annotations

import glob
import json
import os
import random
import subprocess
import sys
import tempfile
import time

from benchmark.tools import SCRATCH, expect, sized

ADDRESSES = 2300

_Places = list[list[tuple[str, int]]]  # of each address: the file and line of each of its frames


def libjvm() -> dict[str, float]:
    from elftools.elf.elffile import ELFFile

    [path, *_] = glob.glob("/usr/lib/jvm/java-17-openjdk-*/lib/server/libjvm.so")
    with open(path, "rb") as file:
        code = ELFFile(file).get_section_by_name(".text").header
    chooser = random.Random(1)
    addresses = [code.sh_addr + chooser.randrange(code.sh_size) for _ in range(sized(ADDRESSES))]
    text = "\n".join(map(hex, addresses))
    environment = {**os.environ, "DTL_CACHE_DIR": tempfile.mkdtemp(dir=SCRATCH)}
    ours, found = _timed([sys.executable, "-m", "benchmark.inlined", path], text, environment)
    command = ["llvm-symbolizer", "--output-style=JSON", f"--obj={path}"]
    theirs, answers = _timed(command, text, dict(os.environ))
    known = [
        [
            [os.path.basename(x["FileName"]), x["Line"]]
            for x in json.loads(line)["Symbol"]
            if x["Line"]
        ]
        for line in answers.splitlines()
    ]
    expect("libjvm has its debug file", any(len(frames) > 1 for frames in known), True)
    pairs = zip(addresses, json.loads(found), known, strict=True)
    expect("addresses whose lines differ", [hex(at) for at, a, b in pairs if a != b], [])
    return {"dtl": ours, "llvm-symbolizer": theirs}


def _timed(command: list[str], text: str, environment: dict[str, str]) -> tuple[float, str]:
    started = time.perf_counter()
    output = subprocess.check_output(command, input=text, env=environment, text=True)
    return time.perf_counter() - started, output


def _name(path: str) -> _Places:
    """As the consumer names the stacks of an aggregation. These are return addresses."""
    from dtl.binary.modules import Modules
    from dtl.config.options import Options
    from dtl.model.frames import Location, RawStack
    from dtl.symbols.symbolizer import Symbolizer

    options = Options(lines=True)
    modules = Modules(options, print)
    module = modules.of_path(path)
    assert module
    symbolizer = Symbolizer(modules, options, print)
    stacks = [RawStack((Location(module.image, int(x, 16) + 1, False),)) for x in sys.stdin]
    symbolizer.prepare(stacks)
    places = [
        [(os.path.basename(x.file), x.line) for x in symbolizer.stack(stack) if x.file and x.line]
        for stack in stacks
    ]
    symbolizer.close()
    return places


if __name__ == "__main__":
    print(json.dumps(_name(sys.argv[1])))
