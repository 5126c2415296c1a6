"""Every tracepoint that the BTF of the kernel or of a module describes.

A tracepoint has a typedef, `btf_trace_NAME`, with the types of its arguments. Their names are those
of the function `__probestub_NAME`, or of `__traceiter_NAME` in older kernels.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache

from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Tracepoint
from dtl.base.errors import did_you_mean
from dtl.binary import btf
from dtl.binary.btf import Btf, Kind
from dtl.providers.base import Description, Enabled, Needs, Probe, fits
from dtl.providers.fixed import KERNEL, tracing_code
from dtl.providers.sites import Signature, SiteProvider, is_glob, select

_TYPEDEF = "btf_trace_"
_CODE = MapSpec("rawtp_code", MapKind.HASH, 8, 1, 1 << 16)  # as TRACING_CODE, with room for all
_FROM_SOLARIS = {
    "interrupt-start": "irq_handler_entry",
    "interrupt-complete": "irq_handler_exit",
    "callout-start": "timer_expire_entry",
    "callout-end": "timer_expire_exit",
    "taskq-enqueue": "workqueue_queue_work",
    "taskq-exec-start": "workqueue_execute_start",
    "taskq-exec-end": "workqueue_execute_end",
}

_REACHED_BY_CLAUSES = re.compile(
    r"contention_|lock_|kmalloc|kfree$|kmem_cache_|mm_page_|percpu_|.*memcg_|mmap_lock_|rcu_|ipi_"
    r"|csd_|irq_(en|dis)able|preempt_(en|dis)able|page_fault_kernel|(read|write)_msr"
)
"""The tracepoints that the kernel can meet while it does a clause's work."""


@cache
def _tracepoints(module: str) -> Mapping[str, int]:
    """The typedef of each, by the tracepoint's name."""

    def search(types: Btf) -> Mapping[str, int]:
        found = types.named(Kind.TYPEDEF, _TYPEDEF)
        return {name.removeprefix(_TYPEDEF): found[name] for name in sorted(found)}

    if module == KERNEL:
        return btf.cached("tracepoints", search)
    return search(btf.of_module(module)) if btf.module_mentions(module, _TYPEDEF) else {}


@cache
def _positions() -> Mapping[str, int]:
    return {name: position for position, name in enumerate(_tracepoints(KERNEL))}


@cache
def _namers(module: str) -> Mapping[str, int]:
    """By tracepoint, a function that has names for its arguments."""

    def search(types: Btf) -> Mapping[str, int]:
        return {
            name.removeprefix(prefix): number
            for prefix in ("__traceiter_", "__probestub_")
            for name, number in types.named(Kind.FUNCTION, prefix).items()
        }

    return btf.cached("namers", search) if module == KERNEL else search(btf.of_module(module))


class RawtpProvider(SiteProvider):
    name = "rawtp"

    def match(self, description: Description) -> Sequence[Probe]:
        if not fits("", description.function):
            return ()
        wanted, modules = description.name, [KERNEL, *btf.module_names()]
        if not is_glob(wanted):
            # A name belongs to one module. Other tracers put its subsystem in that field, as in
            # rawtp:sched::sched_switch, which only tracefs could confirm.
            home = next((each for each in modules if wanted in _tracepoints(each)), None)
            return [Probe(self.name, home, "", wanted)] if home else []
        return [
            Probe(self.name, module, "", name)
            for module in select(modules, description.module)
            for name in select(_tracepoints(module), wanted)
        ]

    def position(self, probe: Probe) -> int | None:
        return _positions()[probe.name] if probe.module == KERNEL else None

    def explain(self, description: Description) -> str:
        provider, module, function, name, *_ = description
        if function:
            return f"a tracepoint's name comes last, as in {provider}:::{name or function}"
        modules = [KERNEL, *btf.module_names()]
        if is_glob(name) and not select(modules, module):
            example = f"{provider}:::{name or f'{module}_*'}"
            return f"no module '{module}' is loaded; for a subsystem, use a glob such as {example}"
        if name in _FROM_SOLARIS:
            return f"that probe is Solaris's; the nearest is {provider}:::{_FROM_SOLARIS[name]}"
        guess = did_you_mean(name, [known for each in modules for known in _tracepoints(each)])
        return f"this kernel and its loaded modules have no tracepoint '{name}'; " + (
            guess or f"dtl -l -P {provider} lists them"
        )

    def signature(self, probe: Probe) -> Signature:
        types = btf.of_module(probe.module)
        pointer = types.entry(types.resolve(_tracepoints(probe.module)[probe.name]))
        parameters = types.parameters(pointer.value)
        if namer := _namers(probe.module).get(probe.name):
            named = types.parameters(types.entry(namer).value)
            parameters = named if len(named) == len(parameters) else parameters
        return Signature(types, parameters[1:])  # the first is the tracer's own

    def is_reached_by_clauses(self, probe: Probe) -> bool:
        return bool(_REACHED_BY_CLAUSES.match(probe.name))

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        library, rows = self.tables(enabled)
        walked = [each.probe.name for each in enabled if each.needs & Needs.KERNEL_STACK]
        if walked:
            # The second kind is named after the event's class, which the BTF does not tell.
            pattern = rf"__traceiter_({'|'.join(walked)})|__bpf_trace_\w+"
            rows[_CODE.name] = tracing_code(pattern)
        code = _CODE if walked else _CODE._replace(entries=1)
        library = library.join(Library((), (code._replace(transient=True),)))
        points = tuple(Tracepoint(each.probe.name, row) for row, each in enumerate(enabled))
        return [Hook("dtl_rawtp", ProgramKind.ANY_TRACEPOINT, library, points, rows)]
