"""Every built-in of D, by name."""

from __future__ import annotations

from dtl.builtins import (
    actions,
    kernel_subroutines,
    probe_variables,
    string_subroutines,
    subroutines,
)
from dtl.ir.builtin import Builtin

BUILTINS: dict[str, Builtin] = {
    builtin.name: builtin
    for module in (probe_variables, string_subroutines, subroutines, kernel_subroutines, actions)
    for builtin in module.BUILTINS
}
