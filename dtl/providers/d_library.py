"""The D declarations that every script can use: the files in d/, and this machine's constants."""

from __future__ import annotations

import errno
import mmap
import os
import signal
from functools import cache

_FOLDER = os.path.join(os.path.dirname(__file__), "d")


def constants() -> dict[str, int]:
    """Some differ between architectures, so they are taken from Python's own modules."""
    prefixes = ((errno, ("E",)), (os, ("O_", "SEEK_", "CLD_")), (mmap, ("PROT_", "MAP_", "PAGE")))
    found = {
        name: getattr(module, name)
        for module, wanted in prefixes
        for name in dir(module)
        if name.startswith(wanted)
    }
    return found | {name: int(number) for name, number in signal.Signals.__members__.items()}


@cache
def library_text() -> str:
    parts = [f"inline int {name} = {value};" for name, value in constants().items()]
    for name in sorted(os.listdir(_FOLDER)):
        with open(os.path.join(_FOLDER, name)) as file:
            parts.append(file.read())
    return "\n".join(parts)
