"""The kernel's functions that both its BTF and its symbols name, through fentry and fexit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from dtl.abi.linkage import Hook, KernelFunction, ProgramKind
from dtl.base.errors import did_you_mean
from dtl.binary import btf
from dtl.binary.btf import Btf, Kind
from dtl.binary.kallsyms import kernel_symbols
from dtl.providers.base import Description, Enabled, Needs, Probe
from dtl.providers.fbt import refusals
from dtl.providers.fixed import KERNEL
from dtl.providers.sites import Signature, SiteProvider, is_glob, select

_SIDES = ("entry", "return")


@cache
def _described(module: str) -> Mapping[str, int]:
    """The number in the BTF of each function whose arguments fentry can pass on."""

    def search(types: Btf) -> Mapping[str, int]:
        @cache
        def is_passable(prototype: int) -> bool:
            return not refusals.by_prototype(types, prototype)

        functions = types.named(Kind.FUNCTION).items()
        return {name: n for name, n in functions if is_passable(types.entry(n).value)}

    if module == KERNEL:
        return btf.cached("fentry functions", search)
    return search(btf.of_module(module)) if module in btf.module_names() else {}


def _named(description: Description) -> Iterator[tuple[str, str]]:
    """The module and name of each symbol that fits."""
    modules = kernel_symbols().functions
    for module in select(modules, description.module):
        yield from ((module, name) for name in select(modules[module], description.function))


def _is_probeable(module: str, name: str) -> bool:
    return name in _described(module) and not _why_unsafe(module, name)


def _why_unsafe(module: str, name: str) -> str:
    symbols = kernel_symbols()
    address, *others = symbols.functions[module][name]
    if others:
        return f"{1 + len(others)} functions have that name, and fentry would see only one"
    if module == KERNEL and address in symbols.boot_code:
        return "it ran while the kernel booted, and its code is gone"
    return refusals.by_name(name)


def _why_not(module: str, name: str) -> str:
    if reason := _why_unsafe(module, name):
        return reason
    if name in _described(module):
        return "it never returns"
    if module != KERNEL and module not in btf.module_names():
        return f"the module {module} has no BTF"
    types = btf.of_module(module)
    if number := types.find(name, Kind.FUNCTION):
        return refusals.by_prototype(types, types.entry(number).value)
    return "the BTF does not describe it, as when it is assembly, or the compiler has changed it"


class FbtProvider(SiteProvider):
    name = "fbt"

    def match(self, description: Description) -> Sequence[Probe]:
        sides = select(_SIDES, description.name)
        return [
            Probe(self.name, module, name, side)
            for module, name in (_named(description) if sides else ())
            if _is_probeable(module, name)
            for side in sides
            if side == "entry" or not refusals.never_returns(name)
        ]

    def position(self, probe: Probe) -> int | None:
        if probe.module != KERNEL:
            return None
        return 2 * _described(KERNEL)[probe.function] + _SIDES.index(probe.name)

    def listed(self) -> Sequence[Probe]:
        return sorted(super().listed(), key=lambda p: (p.module != KERNEL, self.position(p) or 0))

    def explain(self, description: Description) -> str:
        _, module, function, name, *_ = description
        modules = kernel_symbols().functions
        if not select(_SIDES, name):
            return f"write fbt::{function or name}:entry or fbt::{function or name}:return"
        if found := next(_named(description), None):
            return f"{found[1]} cannot be probed: {_why_not(*found)}"
        elsewhere = next(_named(description._replace(module="")), None) if function else None
        if elsewhere:
            return f"{elsewhere[1]} is in {elsewhere[0]}; write fbt::{function}:{name}"
        if not select(modules, module):
            return f"no module '{module}' is loaded; all that is built in belongs to {KERNEL}"
        names = [known for each in select(modules, module) for known in modules[each]]
        if copy := next((known for known in names if known.startswith(f"{function}.")), None):
            return f"the compiler made {function} into {copy}, whose arguments may differ"
        if is_glob(function):
            return f"no function of this kernel matches '{function}'"
        near = [known for known in names if known[:2] == function[:2]]  # all would take seconds
        guess = did_you_mean(function, near)
        return f"this kernel has no function '{function}', or has inlined it; " + (
            guess or "dtl -l -P fbt lists those that it has"
        )

    def signature(self, probe: Probe) -> Signature:
        types = btf.of_module(probe.module)
        prototype = types.entry(_described(probe.module)[probe.function]).value
        result = types.entry(prototype).value if probe.name == "return" else None
        return Signature(types, types.parameters(prototype), result)

    def is_reached_by_clauses(self, probe: Probe) -> bool:
        return True

    def address(self, probe: Probe) -> int:
        return kernel_symbols().functions[probe.module][probe.function][0]

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        library, rows = self.tables(enabled)
        points = tuple(
            KernelFunction(module, name, _described(module)[name], side == "return", row)
            for row, (_, module, name, side, *_) in enumerate(each.probe for each in enabled)
        )
        return [Hook("dtl_fbt", ProgramKind.FENTRY, library, points, rows)]
