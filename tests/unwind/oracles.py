"""What readelf makes of a file's call-frame information, and modules to compare with it."""

import re

from dtl.binary.modules import Modules
from dtl.config.options import Options
from tests.support.tools import run

NAMES = {
    "x86_64": "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15".split(),  # noqa: SIM905
    "aarch64": [*(f"x{n}" for n in range(31)), "sp"],
}


def open_module(path, warn=None):
    def refuse(warning):
        raise AssertionError(warning)

    return Modules(Options(), warn or refuse).of_path(str(path))


def readelf_rows(path):
    """{address: {column: rule}} for each row of each FDE that is not a signal frame's."""
    text = run("readelf", "--debug-dump=frames-interp,no-follow-links", path)
    signal_cies = re.findall(r'^(\w+) \w+ \w+ CIE "\w*S', text, re.MULTILINE)
    rows = {}
    for entry in text.split("\n\n"):
        found = re.search(r"FDE cie=(\w+) pc=\w+\.\.(\w+)\n(.*)\n((?s:.*))", entry)
        if not found or found[1] in signal_cies:
            continue
        for line in found[4].strip().splitlines():
            row = dict(zip(found[3].split(), re.sub(r" \(\w+\)", "", line).split(), strict=True))
            if int(row["LOC"], 16) < int(found[2], 16):
                rows[int(row["LOC"], 16)] = row
    return rows
