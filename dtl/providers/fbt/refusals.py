"""The kernel functions that fbt does not probe, and why."""

from __future__ import annotations

import re

from dtl.binary.btf import Btf, Kind
from dtl.providers.sites import MOST_WORDS, words_of

_DANGERS = {
    "every probe runs it, so a probe on it would recurse": (
        r"_*bpf_.*|.*htab_.*|(__)?migrate_(en|dis)able|(__)?ftrace_.*|(__)?(traceiter|probestub)_.*"
        r"|(copy|strncpy)_from_(kernel|user)_nofault.*|update_prog_stats|inc_misses_counter"
        r"|preempt_count_(add|sub)|(dynamic_)?preempt_schedule.*|(debug_)?smp_processor_id"
        r"|check_preemption_disabled|(__)?this_cpu_preempt_check|fixup_exception|ex_handler_.*"
        r"|search_.*(extables?|exception_tables?)|cmp_ex_search|kernelmode_fixup_or_oops"
    ),
    "it is part of a spin lock, so a clause that takes a lock there could deadlock": (
        r"(_|do_)raw_.*lock.*|.*queued_(spin|read|write)_.*|(__)?pv_.*|kvm_(wait|kick_cpu)"
        r"|rt_(spin|read|write)_.*lock.*|lock_(acquired?|release|contended|is_held.*)|lockdep_.*"
    ),
    "it is part of RCU, which protects every probe, so a probe on it could deadlock": (
        r"_*s?rcu_.*|.*call_s?rcu.*|ct_(idle|irq|nmi|kernel|user)_.*"
    ),
    "it runs under an allocator's lock, so a clause that needs memory there could deadlock": (
        r"_+slab_(alloc|free)|get_(any_)?partial.*|deactivate_slab|_*rmqueue.*|__free_one_page"
        r"|free_pcppages_bulk|free_one_page|get_page_from_freelist|__(put|unfreeze)_partials"
    ),
    "it runs as a CPU goes idle, where the kernel does not protect a probe's memory": (
        r".*cpu_idle.*|default_idle.*|cpuidle_.*|(do|poll|mwait|intel|acpi|amd_e400)_idle.*"
        r"|.*safe_halt|acpi_processor_ffh_cstate_enter|psci_.*(idle|suspend).*"
    ),
    "it runs as the kernel takes a trap or patches its own code, as attaching a probe does": (
        r"(asm_)?exc_.*|irqentry_.*|(.*_)?nmi(_.*)?|.*text_poke.*|.*int3.*|do_sync_core"
        r"|aarch64_insn_.*|el[01][ht]?_.*"
    ),
}
_DANGER = re.compile("|".join(f"(?P<n{n}>{each})" for n, each in enumerate(_DANGERS.values())))

_NEVER_RETURNS = re.compile(
    r"do_(group_)?exit|__\w+_sys_exit(_group)?|(make|do)_task_dead|\w*kthread_\w*exit|v?panic"
    r"|cpu_startup_entry|rest_init"
)


def by_name(function: str) -> str:
    """Why a probe there could harm the machine, or ""."""
    found = _DANGER.fullmatch(function)
    return list(_DANGERS)[int(found.lastgroup[1:])] if found and found.lastgroup else ""


def never_returns(function: str) -> bool:
    """A return probe's code would stay on the thread's stack for ever."""
    return bool(_NEVER_RETURNS.fullmatch(function))


def by_prototype(types: Btf, prototype: int) -> str:
    """Why fentry cannot call a probe with these arguments, or ""."""
    parameters = [type_ for _, type_ in types.parameters(prototype)]
    if 0 in parameters:
        return "it takes a variable number of arguments, which fentry cannot pass on"
    result = types.entry(types.resolve(types.entry(prototype).value))
    if result.kind in (Kind.STRUCT, Kind.UNION):
        return "it returns a struct, which fentry cannot pass on"
    words = [words_of(types, each) for each in parameters]
    if sum(words) > MOST_WORDS or any(not 0 < each <= 2 for each in words):
        return "its arguments are too many or too large for fentry"
    return ""
