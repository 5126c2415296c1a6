"""Every built-in of D, by name."""

from __future__ import annotations

from dtl.abi.layout import STAMP
from dtl.base.errors import DtlError
from dtl.builtins import (
    actions,
    goroutines,
    kernel_subroutines,
    named_values,
    probe_variables,
    stand_ins,
    string_subroutines,
    subroutines,
    targets,
)
from dtl.ir.builtin import Builtin, Kind
from dtl.ir.playback import Playback

BUILTINS: dict[str, Builtin] = {
    builtin.name: builtin
    for module in (
        probe_variables,
        named_values,
        goroutines,
        targets,
        string_subroutines,
        subroutines,
        stand_ins,
        kernel_subroutines,
        actions,
    )
    for builtin in module.BUILTINS
}

RESERVED = frozenset(name for name, builtin in BUILTINS.items() if not builtin.yields)
"""The names that a script cannot give to anything of its own."""


class UnknownActionError(DtlError):
    """A recording names an action that this version does not have."""


def playback_of(action: str) -> Playback:
    """By the name that a record, or a recording, gives the action."""
    if action == STAMP.name:
        return Playback()
    builtin = BUILTINS.get(action)
    if builtin is None or builtin.kind is not Kind.ACTION:
        raise UnknownActionError(f"this version of dtl has no action named {action!r}")
    return builtin.playback
