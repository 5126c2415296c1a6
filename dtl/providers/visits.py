"""What every program that visits threads is linked with. c/visit.h explains a visit."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, data_map, header_unit
from dtl.binary import btf

KERNEL_FUNCTIONS = ("bpf_task_from_pid", "bpf_task_release", "bpf_rdonly_cast")


@cache
def kernel_ids() -> Mapping[str, int]:
    """The numbers in the kernel's BTF of all that visits name; 0 for what it lacks."""

    def find(types: btf.Btf) -> Mapping[str, int]:
        kinds = dict.fromkeys((*KERNEL_FUNCTIONS, "bpf_iter_task"), btf.Kind.FUNCTION)
        kinds["task_struct"] = btf.Kind.STRUCT
        return {name: types.find(name, kind) or 0 for name, kind in kinds.items()}

    return btf.cached("ids of visits", find)


def problem() -> str:
    """Why this kernel cannot visit threads, or ""."""
    if all(kernel_ids().values()):
        return ""
    return "dtl needs Linux 6.2 or later to look at a thread that is not running"


def library() -> Library:
    c = header("stand_ins.h")
    maps = (
        data_map("visit", c.struct("visit").size),
        data_map("visited_text", c.struct("visited_text").size),
        data_map("lock_search", header("lock_waits.h").struct("lock_search").size),
        MapSpec("visited", MapKind.TASK_STORAGE, 4, c.struct("visited").size),
    )
    return Library((header_unit("stand_ins.h"),), maps)
