"""`targeted`."""

from __future__ import annotations

from dtl.abi.linkage import Library, MapKind, MapSpec, header_unit
from dtl.ir.builtin import Builtin, Emitter, Kind
from dtl.ir.tree import Call

TARGETS = MapSpec("targets", MapKind.HASH, 4, 8, 1 << 16)
"""By pid, the reasons for which a process is a target."""

LIBRARY = Library((header_unit("targeted.h"),), (TARGETS,))


def _targeted(gen: Emitter, call: Call) -> str:
    gen.require(LIBRARY)
    gen.declare("DTL_IMPORT(dtl_targeted, struct dtl_firing *f);")
    return gen.local("dtl_targeted(f)", "targeted")


TARGETED = Builtin(
    Kind.VARIABLE,
    "int targeted",
    "Whether the process is one of the targets, however they were chosen.",
    _targeted,
    yields=True,
)

BUILTINS = (TARGETED,)
