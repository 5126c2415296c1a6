"""`goid`, and the C by which self-> variables find their owner."""

from __future__ import annotations

from dtl.abi.headers import header
from dtl.abi.layout import FaultKind
from dtl.abi.linkage import Library, MapKind, MapSpec, header_unit
from dtl.ir.builtin import Builtin, Emitter, Kind
from dtl.ir.tree import Call
from dtl.providers.base import Needs

OWNER = header("firing.h").struct("dtl_owner")
GO_PROCESS = header("self.h").struct("dtl_go_process")
BLOCK_KEY_BYTES = header("self.h")["DTL_BLOCK_KEY_BYTES"]

GO_PROCESSES = MapSpec("go_processes", MapKind.HASH, 4, GO_PROCESS.size, 1 << 12)

OWNERS = Library(
    (header_unit("self_support.h"),),
    (
        GO_PROCESSES,
        MapSpec("goroutine_heirs", MapKind.TASK_STORAGE, 4, OWNER.size),
        MapSpec("thread_numbers", MapKind.TASK_STORAGE, 4, 8),
    ),
    {"meets_go": 0},  # until the session says otherwise
)


def use_owners(gen: Emitter) -> None:
    """Makes self.h available."""
    gen.include("self.h")
    gen.require(OWNERS)


def _goid(gen: Emitter, call: Call) -> str:
    use_owners(gen)
    gen.fault("f->task || !(dtl_goroutine_state(f) & DTL_HAS_GOID)", FaultKind.NO_GOROUTINE)
    return gen.local("f->goroutine.goid", "goid")


BUILTINS = (
    Builtin(
        Kind.VARIABLE,
        "int64_t goid",
        "The id of the running goroutine; an error where there is none.",
        _goid,
        needs=Needs.THREAD,
        yields=True,
    ),
)
