"""The BPF stack that each function of the fixed C for uprobes uses.

`python -m tests.support.stack_depths` lists them, deepest first.
"""

from dtl.abi.linkage import header_unit
from dtl.config.options import Options
from dtl.kernel.compiler import compile_units
from dtl.kernel.control import base_library
from dtl.providers import steps
from dtl.runtimes.registry import RUNTIMES
from dtl.unwind.library import library as unwinder

BUILTIN_UNITS = (
    header_unit("text_support.h"),
    header_unit("capture_support.h"),
    header_unit("process_support.h"),
    header_unit("self_support.h"),
    header_unit("speculate_support.h"),
    header_unit("kstack_store.h"),
    header_unit("vtimestamp.h"),
    header_unit("loaded_copies.h"),
    header_unit("thread_locals.h"),
    header_unit("plockstat.h"),
    header_unit("targeted.h"),
    header_unit("outside.h"),
    header_unit("cgroup_path.h"),
    header_unit("d_path.h", {"PATH_BYTES": 4096}),
)


def fixed_functions():
    walk = unwinder(Options(), RUNTIMES, interpreted=True)
    library = base_library().join(steps.uprobe_library(), walk)
    return compile_units([*library.units, *BUILTIN_UNITS])


def fixed_depths():
    return {name: function.stack_bytes for name, function in fixed_functions().items()}


if __name__ == "__main__":
    for name, depth in sorted(fixed_depths().items(), key=lambda each: -each[1]):
        print(f"{depth:4} {name}")
