"""What the unwinder may use of BPF's stack and of its levels of calls."""

import re

from dtl.abi.headers import header
from dtl.config.options import Options
from dtl.kernel.compiler import compile_units
from dtl.kernel.control import base_library
from dtl.runtimes.registry import RUNTIMES
from dtl.unwind.ends import End
from dtl.unwind.library import library
from tests.runtimes.toy import TOY
from tests.unwind.support import PROGRAMS

ENTRIES = ("dtl_walk", "dtl_jstack", "dtl_locate")


def unwinder(runtimes):
    return compile_units(base_library().join(library(Options(), runtimes, interpreted=True)).units)


def levels(functions, name, without=()):
    called = {r.name for r in functions[name].references if r.kind in ("CALL", "CALLBACK")}
    return 1 + max((levels(functions, each, without) for each in called - {*without}), default=0)


def test_no_function_has_a_stack_that_the_kernel_would_make_private():
    for runtimes in (RUNTIMES, [*RUNTIMES, TOY]):
        depths = {name: function.stack_bytes for name, function in unwinder(runtimes).items()}
        assert {name: depth for name, depth in depths.items() if depth > 48} == {}
        assert depths["dtl_walk"] > 0


def test_a_hook_can_call_functions_even_under_error():
    """A program, the dispatcher, ERROR's handler and the clause take four of the eight levels."""
    runtimes = [*RUNTIMES, TOY]
    functions, hooks = unwinder(runtimes), [f"dtl_{each.name}_hook" for each in runtimes]

    assert max(levels(functions, entry) for entry in ENTRIES) == 4
    assert levels(functions, "dtl_toy_hook") == 2
    assert levels(functions, "dtl_look_up") == 2
    assert max(levels(unwinder([]), entry, [*hooks, "dtl_look_up"]) for entry in ENTRIES) == 3


def test_python_and_the_manual_have_every_reason_for_a_walk_to_end():
    manual = (PROGRAMS.parents[2] / "docs/unwinding.md").read_text()
    reasons = header("walk_state.h").enum("walk_end")

    assert {re.sub("^END_", "", name) for name in reasons} == {end.name for end in End}
    assert [end.text for end in End if f"`{end.text}`" not in manual] == []
