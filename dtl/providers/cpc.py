"""The cpc provider: `cpc:::EVENT-MODE-COUNT` fires each time that a CPU has seen so many events."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Sequence
from functools import cache

from dtl.abi.headers import header
from dtl.abi.linkage import (
    PERF_SOFTWARE,
    Counter,
    Hook,
    Library,
    MapKind,
    MapSpec,
    ProgramKind,
    Sampling,
    header_unit,
)
from dtl.base.errors import did_you_mean
from dtl.lang.types import UINTPTR
from dtl.providers.base import Argument, Description, Enabled, Needs, Probe, Provider, described
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.kernel_builtins import UNSEEN

_HARDWARE, _CACHE, _RAW = 0, 3, 4  # PERF_TYPE_
_CLOCKS = (0, 1)  # among the software events
_SOURCES = "/sys/bus/event_source/devices"

# Each list is in the order of the kernel's numbers.
_SOFTWARE_EVENTS = (
    "cpu_clock task_clock page_faults context_switches cpu_migrations page_faults_min"
    " page_faults_maj alignment_faults emulation_faults"
)
_HARDWARE_EVENTS = (
    "cpu_cycles instructions cache_references cache_misses branch_instructions branch_misses"
    " bus_cycles stalled_cycles_frontend stalled_cycles_backend ref_cpu_cycles"
)
_CACHES = "l1_dcache l1_icache llc dtlb itlb branch node"
_ACCESSES = (("loads", "load"), ("stores", "store"), ("prefetches", "prefetch"))

# The names that perf has, and those of illumos's generic events that mean just the same.
_ALIASES = {
    "faults": "page_faults",
    "minor_faults": "page_faults_min",
    "major_faults": "page_faults_maj",
    "cs": "context_switches",
    "migrations": "cpu_migrations",
    "cycles": "cpu_cycles",
    "branches": "branch_instructions",
    "ref_cycles": "ref_cpu_cycles",
    "papi_tot_cyc": "cpu_cycles",
    "papi_tot_ins": "instructions",
    "papi_br_ins": "branch_instructions",
    "papi_br_msp": "branch_misses",
    "papi_l1_dcr": "l1_dcache_loads",
    "papi_l1_dcw": "l1_dcache_stores",
    "papi_l1_ldm": "l1_dcache_load_misses",
    "papi_l1_stm": "l1_dcache_store_misses",
    "papi_l1_icm": "l1_icache_load_misses",
    "papi_tlb_im": "itlb_load_misses",
}

_MODES = {"user": (True, False), "kernel": (False, True), "all": (True, True)}
_NAME = re.compile(r"(\w+)-([a-z]+)-(?:(0x[0-9a-fA-F]{1,2})-)?([0-9]{1,30})", re.ASCII)
_USAGE = "a cpc probe is EVENT-MODE-COUNT, as in cpc:::page_faults-user-100"
_SHORTEST_CLOCK = 200_000  # nanoseconds, as for profile-N
_FEWEST_HARDWARE = 5000  # more interrupts than this could leave a CPU no time for anything else
_LISTED_COUNT = {PERF_SOFTWARE: 1000, _HARDWARE: 10_000_000}
_LISTED_CLOCK = 1_000_000_000


class _Refusal(Exception):
    """Why a name is no probe."""


@cache
def _events() -> dict[str, tuple[int, int]]:
    """By name, the type and the config of perf_event_open(2)."""
    found = {name: (PERF_SOFTWARE, n) for n, name in enumerate(_SOFTWARE_EVENTS.split())}
    found |= {name: (_HARDWARE, n) for n, name in enumerate(_HARDWARE_EVENTS.split())}
    for which, cache_name in enumerate(_CACHES.split()):
        for access, (every, one) in enumerate(_ACCESSES):
            found[f"{cache_name}_{every}"] = (_CACHE, which | access << 8)
            found[f"{cache_name}_{one}_misses"] = (_CACHE, which | access << 8 | 1 << 16)
    return found


def has_hardware_counters() -> bool:
    """A CPU's own counters are a source named cpu on x86-64, and list their CPUs elsewhere."""
    names = os.listdir(_SOURCES) if os.path.isdir(_SOURCES) else []
    return "cpu" in names or any(os.path.exists(f"{_SOURCES}/{name}/cpus") for name in names)


def _event(written: str, mask: str | None) -> tuple[int, int]:
    name = re.sub(r"^perf_count_[sh]w_", "", written.lower())
    if raw := re.fullmatch(r"r([0-9a-f]{1,16})", name):
        return _RAW, int(raw[1], 16) | int(mask or "0", 16) << 8
    if mask:
        raise _Refusal("only a raw event takes a mask, as in cpc:::r2e-user-0x41-10000")
    if found := _events().get(_ALIASES.get(name, name)):
        return found
    guess = did_you_mean(name, [*_events(), *_ALIASES]) or "dtl -l -P cpc lists the usual ones"
    raise _Refusal(f"there is no event {written}; {guess}")


def sampling_of(name: str) -> Sampling:
    """What a probe's name asks for, with no cookie yet."""
    if not (parts := _NAME.fullmatch(name)):
        raise _Refusal(_USAGE)
    event, mode, mask, count = parts[1], parts[2], parts[3], int(parts[4])
    kind, config = _event(event, mask)
    if mode not in _MODES:
        raise _Refusal(f"the mode is user, kernel or all; {_USAGE}")
    if kind != PERF_SOFTWARE and not has_hardware_counters():
        raise _Refusal(
            f"{event} needs a hardware counter, and this machine has none, as is usual in a virtual"
            " one; cpu_clock and page_faults need none"
        )
    least = (
        _FEWEST_HARDWARE if kind != PERF_SOFTWARE else _SHORTEST_CLOCK if config in _CLOCKS else 1
    )
    if not least <= count < 1 << 63:
        raise _Refusal(f"the count for {event} is from {least} to 2^63 - 1")
    return Sampling(count, 0, Counter(f"the event {event}", kind, config, *_MODES[mode]))


def _problem(name: str) -> str:
    try:
        sampling_of(name)
    except _Refusal as refusal:
        return str(refusal)
    return ""


def _listed() -> list[str]:
    kinds = (PERF_SOFTWARE, _HARDWARE) if has_hardware_counters() else (PERF_SOFTWARE,)
    return [
        f"{name}-all-{_LISTED_CLOCK if name.endswith('_clock') else _LISTED_COUNT[kind]}"
        for name, (kind, _) in _events().items()
        if kind in kinds
    ]


class CpcProvider(Provider):
    name = "cpc"

    def match(self, description: Description) -> Sequence[Probe]:
        is_one = _NAME.fullmatch(description.name) and not _problem(description.name)
        names = [description.name] if is_one else _listed()
        return described((Probe(self.name, "", "", name) for name in names), description)

    def explain(self, description: Description) -> str:
        return (_problem(description.name) or _USAGE) if description.provider == self.name else ""

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        return (Argument(UINTPTR), Argument(UINTPTR))

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        stacks = any(each.needs & Needs.KERNEL_STACK for each in enabled)
        points = [sampling_of(e.probe.name)._replace(cookie=e.id << 32 | e.group) for e in enabled]
        count = header("cpc.h").struct("cpc_count").codec("period")
        rows = {
            struct.pack("=II", cpu, point.cookie >> 32): count.pack(point.period)
            for point in points
            if point.counter.kind == PERF_SOFTWARE and point.counter.config not in _CLOCKS
            for cpu in range(os.sysconf("SC_NPROCESSORS_CONF"))
        }
        counts = MapSpec("cpc_counts", MapKind.HASH, 8, count.size, len(rows) + 1, transient=True)
        library = Library((header_unit("cpc.h"),), (counts,), {"cpc_kernel_stacks": stacks})
        tables = {counts.name: rows} if rows else {}
        return (Hook("dtl_cpc", ProgramKind.SAMPLE, library.join(UNSEEN), tuple(points), tables),)


DECLARATION = Declaration(("cpc",), CpcProvider, by_name("cpc"), range(1650, 1750))
