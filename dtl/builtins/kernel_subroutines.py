"""Subroutines over the kernel's own structures, on which the D library is built."""

from __future__ import annotations

from dtl.abi.headers import header
from dtl.abi.linkage import Library, header_unit
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Expression
from dtl.lang.types import CHAR, Pointer


def _pid_number(gen: Emitter, call: Call) -> str:
    gen.include("task.h")
    return gen.local(f"number_of_pid({gen.value(call.arguments[0])})")


def as_string(checker: Checking, call: Call) -> Expression:
    return checker.convert(call._replace(type=Pointer(CHAR)), checker.string)


def _path(gen: Emitter, call: Call) -> str:
    gen.require(Library((header_unit("d_path.h"),)))
    gen.declare("DTL_IMPORT(dtl_d_path, struct dtl_firing *f, u64 path, u64 offset, u64);")
    path = gen.value(call.arguments[0])
    walk = gen.area("path_walk", header("d_path.h").struct("path_walk").size)
    only_mount = int(call.builtin.name == "d_mount")
    return gen.local(f"dtl_d_path(f, {path}, {walk}, {only_mount})", "path")


BUILTINS = (
    Builtin(
        Kind.SUBROUTINE,
        "string d_path(void *)",
        "The path name of a kernel's struct path.",
        _path,
        as_string,
    ),
    Builtin(
        Kind.SUBROUTINE,
        "string d_mount(void *)",
        "The mount point under which a kernel's struct path lies.",
        _path,
        as_string,
        yields=True,
    ),
    Builtin(
        Kind.SUBROUTINE,
        "pid_t pidnumber(void *)",
        "What a kernel's struct pid is called in dtl's pid namespace; 0 if it has no name there.",
        _pid_number,
    ),
)
