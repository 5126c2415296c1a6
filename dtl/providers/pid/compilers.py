"""What a function's symbol tells of the liberties that its compiler may have taken.

gcc renames a function whose parameters or result it changes. LLVM keeps the name, and changes only
functions whose callers it can all see; but its callers pass garbage for any unused parameter.
These tests are quick, and spare most functions a look at their debug information.
"""

from __future__ import annotations

from dtl.binary.symtab import LOCAL, Function
from dtl.providers.pid.analysis import Analysis


def is_local(function: Function) -> bool:
    return bool(function.symbols) and all(each.flags & LOCAL for each in function.symbols)


def may_be_llvm(analysis: Analysis, function: Function) -> bool:
    """A module can mix compilers, and only its debug information says which made what."""
    if analysis.code.is_go(function):
        return False
    if analysis.tools:
        return "clang" in analysis.tools or "rustc" in analysis.tools
    return analysis.module.dwarf_file is not None


def gcc_may_drop_result(name: str) -> bool:
    return ".isra." in name or ".part." in name


def may_lose_result(analysis: Analysis, function: Function) -> bool:
    return gcc_may_drop_result(function.name) or (
        is_local(function) and may_be_llvm(analysis, function)
    )


def is_go_assembly(name: str) -> bool:
    """Such a function takes its arguments, and leaves its results, on the stack."""
    return name.endswith(".abi0")


def takes_go_dictionary(name: str) -> bool:
    """Whether it is the body of a generic function, which gets its types in a hidden argument."""
    last = name.rpartition("]")[2].rpartition(".")[2]
    is_closure = last.rstrip("0123456789") in ("func", "gowrap", "deferwrap") or last.isdigit()
    return ("[go.shape." in name or "[...]" in name) and not is_closure
