"""The D declarations that every script can use: the files in d/, and this machine's constants."""

from __future__ import annotations

import errno
import mmap
import os
import signal
import time
from functools import cache

_FOLDER = os.path.join(os.path.dirname(__file__), "d")
_CLOCK_MONOTONIC_COARSE = 6  # it steps once in each of the kernel's jiffies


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
def library_parts() -> tuple[str, ...]:
    """Each is parsed only if a script needs one of its names."""
    numbers = constants() | {"dtl_hz": round(1 / time.clock_getres(_CLOCK_MONOTONIC_COARSE))}
    parts = ["\n".join(f"inline int {name} = {value};" for name, value in numbers.items())]
    for name in sorted(os.listdir(_FOLDER)):
        with open(os.path.join(_FOLDER, name)) as file:
            parts.append(file.read())
    return tuple(parts)


def library_text() -> str:
    return "\n".join(library_parts())
