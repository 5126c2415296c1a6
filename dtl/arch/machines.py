"""The architectures that dtl knows. Each is imported when it is first wanted."""

from __future__ import annotations

import os
from functools import cache

from dtl.arch.base import Architecture
from dtl.errors import DtlError

_MACHINES = {62: "x86_64", 183: "aarch64"}


@cache
def for_name(name: str) -> Architecture:
    """The architecture that uname calls by this name."""
    if name == "x86_64":
        from dtl.arch.x86_64 import X86_64

        return X86_64()
    if name == "aarch64":
        from dtl.arch.aarch64 import Aarch64

        return Aarch64()
    raise DtlError(f"dtl runs on {' and '.join(_MACHINES.values())}, not on {name}")


def for_machine(machine: int) -> Architecture | None:
    """The architecture of an ELF file, by its e_machine."""
    return for_name(_MACHINES[machine]) if machine in _MACHINES else None


def host() -> Architecture:
    return for_name(os.uname().machine)
