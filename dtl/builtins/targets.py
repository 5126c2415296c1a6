"""`targeted` and `cgroup`."""

from __future__ import annotations

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, header_unit
from dtl.builtins.kernel_subroutines import as_string
from dtl.ir.builtin import Builtin, Emitter, Kind
from dtl.ir.tree import Call

TARGETS = MapSpec("targets", MapKind.HASH, 4, 8, 1 << 16)
"""By pid, the reasons for which a process is a target."""

TARGET_CGROUPS = MapSpec("target_cgroups", MapKind.HASH, 8, 1, 256)
"""By id, the cgroups in and below which every process is one."""

LIBRARY = Library(
    (header_unit("targeted.h"),),
    (TARGETS, TARGET_CGROUPS),
    {"has_cgroups": 0, "own_pid": 0},  # until the session says otherwise
)


def _targeted(gen: Emitter, call: Call) -> str:
    gen.require(LIBRARY)
    gen.declare("DTL_IMPORT(dtl_targeted, struct dtl_firing *f);")
    return gen.local("dtl_targeted(f)", "targeted")


def _cgroup(gen: Emitter, call: Call) -> str:
    from dtl.process.cgroups import root_id

    gen.require(Library((header_unit("cgroup_path.h"),), constants={"cgroup_root": root_id()}))
    gen.declare("DTL_IMPORT(dtl_cgroup_path, struct dtl_firing *f, u64 offset);")
    walk = gen.area("path_walk", header("path_walk.h").struct("path_walk").size)
    return gen.local(f"dtl_cgroup_path(f, {walk})", "cgroup")


TARGETED = Builtin(
    Kind.VARIABLE,
    "int targeted",
    "Whether the process is one of the targets, however they were chosen.",
    _targeted,
    yields=True,
)

BUILTINS = (
    TARGETED,
    Builtin(
        Kind.VARIABLE,
        "string cgroup",
        "The path of the thread's cgroup, of version 2.",
        _cgroup,
        as_string,
        yields=True,
    ),
)
