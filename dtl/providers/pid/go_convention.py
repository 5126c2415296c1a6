"""Which general registers Go's calling convention gives to arguments, or to results.

The rules are those of cmd/compile/abi-internal.md in Go's source.
"""

from __future__ import annotations

from dtl.arch.base import Architecture
from dtl.lang.types import Array, Floating, Struct, Type

_MOST_PARTS = 256


class GoRegisters:
    """Hands out registers to values in order."""

    def __init__(self, arch: Architecture) -> None:
        self.names = arch.go_arguments
        self.used = 0
        self._floating = arch.go_floating

    def take(self, kind: Type) -> tuple[str, ...] | None:
        """None for a value that goes on the stack, as all of it does if any part must."""
        needed = _registers(kind)
        if needed is None:
            return None
        general, floating = needed
        if self.used + general > len(self.names) or floating > self._floating:
            return None
        self.used += general
        self._floating -= floating
        return self.names[self.used - general : self.used]


def _registers(whole: Type) -> tuple[int, int] | None:
    """The general and floating-point registers that a value needs: one for each scalar in it."""
    general = floating = 0
    pending = [whole]
    for _ in range(_MOST_PARTS):
        if not pending:
            return general, floating
        kind = pending.pop()
        if isinstance(kind, Struct):
            pending += (member.type for member in kind.members)
        elif isinstance(kind, Array):
            # D has no complex numbers, so one comes as an array of its two parts.
            if kind.length > 1 and not kind.element.name.startswith("complex"):
                return None
            pending += [kind.element] * kind.length
        elif isinstance(kind, Floating):
            floating += 1
        else:
            general += 1
    return None
