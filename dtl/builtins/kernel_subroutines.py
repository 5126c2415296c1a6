"""Subroutines over the kernel's own structures, on which the D library is built."""

from __future__ import annotations

from dtl.abi.linkage import Library, header_unit
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Expression
from dtl.lang.types import CHAR, Pointer

_PATH_BYTES = 4096
_WALK_BYTES = 24 + _PATH_BYTES + 256  # struct path_walk in d_path.h


def _pid_number(gen: Emitter, call: Call) -> str:
    gen.include("task.h")
    return gen.local(f"number_of_pid({gen.value(call.arguments[0])})")


def _as_string(checker: Checking, call: Call) -> Expression:
    return checker.convert(call._replace(type=Pointer(CHAR)), checker.string)


def _path(gen: Emitter, call: Call) -> str:
    gen.require(Library((header_unit("d_path.h", {"PATH_BYTES": _PATH_BYTES}),)))
    gen.declare("DTL_IMPORT(dtl_d_path, struct dtl_firing *f, u64 path, u64 offset);")
    path = gen.value(call.arguments[0])
    return gen.local(f"dtl_d_path(f, {path}, {gen.area('path_walk', _WALK_BYTES)})", "path")


BUILTINS = (
    Builtin(
        Kind.SUBROUTINE,
        "string d_path(void *)",
        "The path name of a kernel's struct path.",
        _path,
        _as_string,
    ),
    Builtin(
        Kind.SUBROUTINE,
        "pid_t pidnumber(void *)",
        "What a kernel's struct pid is called in dtl's pid namespace; 0 if it has no name there.",
        _pid_number,
    ),
)
