"""The architectures that dtl knows."""

from __future__ import annotations

import os

from dtl.arch.aarch64 import Aarch64
from dtl.arch.base import Architecture
from dtl.arch.x86_64 import X86_64
from dtl.errors import DtlError

ARCHITECTURES: tuple[Architecture, ...] = (X86_64(), Aarch64())


def for_machine(machine: int) -> Architecture | None:
    """The architecture of an ELF file, by its e_machine."""
    return next((each for each in ARCHITECTURES if each.machine == machine), None)


def host() -> Architecture:
    name = os.uname().machine
    for each in ARCHITECTURES:
        if each.name == name:
            return each
    known = " and ".join(each.name for each in ARCHITECTURES)
    raise DtlError(f"dtl runs on {known}, and this machine is {name}")
