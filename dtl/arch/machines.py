"""The architectures that dtl knows. Each is imported when it is first wanted."""

from __future__ import annotations

import os
from functools import cache

from dtl.arch.base import Architecture
from dtl.base.errors import DtlError


@cache
def for_name(name: str) -> Architecture:
    """The architecture that uname, or a Module's `machine`, calls by this name."""
    if name == "x86_64":
        from dtl.arch.x86_64 import X86_64

        return X86_64()
    if name == "aarch64":
        from dtl.arch.aarch64 import Aarch64

        return Aarch64()
    raise DtlError(f"dtl runs on x86_64 and aarch64, not on {name}")


def host() -> Architecture:
    return for_name(os.uname().machine)
