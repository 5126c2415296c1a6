"""Locks as the C library's functions take them.

The pid provider's planner puts probes on those functions. They run no clauses themselves:
c/plockstat.h works out from each call and its result which of the lock probes to fire.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from dtl.abi.headers import header
from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Tracepoint, header_unit
from dtl.abi.scope import Scope
from dtl.base.errors import did_you_mean
from dtl.binary.module import Module
from dtl.lang.types import INT, VOID, Pointer, Space
from dtl.providers.base import (
    Argument,
    Context,
    Description,
    Enabled,
    Needs,
    Probe,
    Provider,
    Trap,
    described,
)
from dtl.providers.pid.planner import Planner
from dtl.providers.pid.process import Process, split_provider
from dtl.providers.pid.returns import ExitPlan
from dtl.providers.pid.target import ENTRY, RETURN, Knowledge, Place, label, some
from dtl.providers.plockstat import NAME
from dtl.providers.steps import StepTable

_C = header("plockstat.h")
_ROW = struct.Struct("=I")
_ENABLING = _C.struct("lock_enabling").codec("probe", "group")
LOCK_CALLS = MapSpec(
    "lock_calls", MapKind.TASK_STORAGE, 4, _C.struct("lock_calls").size, transient=True
)
_MAPS = (
    MapSpec("plockstat_probes", MapKind.HASH, _ROW.size, _ENABLING.size, 1 << 16, transient=True),
    LOCK_CALLS,
)

_LOCK, _FLAG = Argument(Pointer(VOID, Space.USER)), Argument(INT)
_SPINS = Argument(INT, unavailable="the C library keeps no count of its spins")
_DEPTH = Argument(INT, unavailable="dtl knows only how glibc lays out its locks")

_FUNCTIONS = {
    "MUTEX_LOCK": ("mutex_lock", "mutex_trylock", "mutex_timedlock", "mutex_clocklock"),
    "MUTEX_UNLOCK": ("mutex_unlock",),
    "COND_WAIT": ("cond_wait", "cond_timedwait", "cond_clockwait"),
    "READ_LOCK": tuple(f"rwlock_{how}rdlock" for how in ("", "try", "timed", "clock")),
    "WRITE_LOCK": tuple(f"rwlock_{how}wrlock" for how in ("", "try", "timed", "clock")),
    "RW_UNLOCK": ("rwlock_unlock",),
}
_TAKING_MUTEX, _TAKING_RW = ("MUTEX_LOCK", "COND_WAIT"), ("READ_LOCK", "WRITE_LOCK")

# Each probe's arguments, and the kinds of call that it follows from entry to return.
_PROBES = {
    "mutex-acquire": ((_LOCK, _FLAG, _SPINS), _TAKING_MUTEX),
    "mutex-release": ((_LOCK, _FLAG), ("COND_WAIT",)),
    "mutex-block": ((_LOCK,), _TAKING_MUTEX),
    "mutex-blocked": ((_LOCK, _FLAG), _TAKING_MUTEX),
    "mutex-error": ((_LOCK, _FLAG), ("MUTEX_LOCK", "MUTEX_UNLOCK")),
    "rw-acquire": ((_LOCK, _FLAG), _TAKING_RW),
    "rw-release": ((_LOCK, _FLAG), ()),
    "rw-block": ((_LOCK, _FLAG), _TAKING_RW),
    "rw-blocked": ((_LOCK, _FLAG, _FLAG), _TAKING_RW),
    "rw-error": ((_LOCK, _FLAG, _FLAG), _TAKING_RW),
}
_AT_ENTRY = {"mutex-release": "MUTEX_UNLOCK", "rw-release": "RW_UNLOCK"}
_READ_THE_LOCK = ("mutex-acquire", "mutex-release", "rw-release")  # for their arg1
_LEFT_OUT = ("mutex-spin", "mutex-spun")
_LIBRARIES = ("libpthread", "libc", "ld-musl*", "a.out")  # an older glibc's libc only forwards

# The pid provider's chains count up from 0, and its marks have a probe's id.
_FIRST_CHAIN = 1 << 30
_ROLE = 1 << 29


def _defines(module: Module, name: str) -> bool:
    return bool(module.open_path) and name in module.functions.names


def _is_glibc(module: Module) -> bool:
    names = ("gnu_get_libc_version", "__libc_setup_tls", "__pthread_get_minstack")
    return any(_defines(module, name) for name in names)


def _module(probe: Probe) -> Module:
    assert isinstance(probe.site, Module)
    return probe.site


class _Planner(Planner):
    shortens_returns = False  # its program looks at the registers of the exits themselves

    def _report(self, plan: ExitPlan) -> None:
        if unseen := plan.incomplete + plan.uncertain():
            self._context.warn(
                f"{NAME} cannot follow every way out of"
                f" {some([label(each.enabled.probe) for each in unseen])}, and fires nothing for a"
                " call that takes one; in musl, only mutexes with attributes do"
            )


class PlockstatProvider(Provider):
    name = NAME

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._knowledge = Knowledge(context)
        self._steps = StepTable(space=8, entry="dtl_plockstat")
        self._tables = count(1)  # one for each process and set of clauses

    def _pids(self, description: Description) -> list[int]:
        field = description.provider.replace("*", "$target")
        return description.narrow(split_provider(field, self.context)[1])

    def _library(self, pid: int) -> Module | None:
        process = Process(pid, self.context)
        modules = (module for pattern in _LIBRARIES for module in process.modules(pattern))
        return next((each for each in modules if _defines(each, "pthread_mutex_lock")), None)

    def match(self, description: Description) -> Sequence[Probe]:
        found = []
        for pid in self._pids(description):
            module = self._library(pid)
            if module and module in Process(pid, self.context).modules(description.module):
                scope = Scope.of_process(pid)
                found += [Probe(f"{NAME}{pid}", module.name, "", n, module, scope) for n in _PROBES]
        return described(found, description._replace(provider="", module=""))

    def explain(self, description: Description) -> str:
        if description.name in _LEFT_OUT:
            return (
                f"{NAME}:::{description.name} is left out on Linux: an ordinary mutex does not"
                " spin, and nothing marks the spinning of an adaptive one"
            )
        for pid in self._pids(description):
            if not (process := Process(pid, self.context)).loaded:
                return process.why_empty()
            if not self._library(pid):
                return f"process {pid} has no pthread_mutex_lock, or no symbol for it"
        listing = f"{NAME}$target:::NAME takes {', '.join(_PROBES)}"
        guess = did_you_mean(description.name or description.function, _PROBES)
        return f"{listing}; {guess}" if guess else listing

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        found = list(_PROBES[probe.name][0])
        if probe.name in _READ_THE_LOCK and not _is_glibc(_module(probe)):
            found[1] = _DEPTH
        return found

    def refuse(self, probe: Probe, needs: Needs) -> str:
        for number, argument in enumerate(self.arguments(probe)):
            if argument.unavailable and needs & Needs.ARG0 << number:
                return f"arg{number} cannot be read: {argument.unavailable}"
        return ""

    def trap(self, probe: Probe) -> Trap:
        return Trap.NONE if probe.name.endswith("-block") else Trap.STEPPED

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        library = Library((header_unit("plockstat.h"),), _MAPS)
        by_process: dict[int, list[Enabled]] = {}
        for each in enabled:
            by_process.setdefault(each.probe.pid, []).append(each)
        hooks = [
            hook._replace(library=hook.library.join(library))
            for pid, probes in by_process.items()
            for hook in self._plan_process(Process(pid, self.context), probes, needs)
        ]
        self._knowledge.save()
        if hooks and any("-block" in each.probe.name for each in enabled):
            waits = (Tracepoint("sys_enter"),)
            hooks.append(Hook("dtl_plockstat_wait", ProgramKind.SYSCALL, hooks[0].library, waits))
        return hooks

    def _plan_process(
        self, process: Process, probes: Sequence[Enabled], needs: Needs
    ) -> list[Hook]:
        module, names = _module(probes[0].probe), [each.probe.name for each in probes]
        if module not in process.loaded:
            return []
        table = next(self._tables)
        calls = list(_calls(process.pid, module, names, table, needs))
        planner = _Planner(self._knowledge, process, self._steps)
        planner.plan(calls, needs, _FIRST_CHAIN + table)
        rows = {
            _ROW.pack(table * _C["LOCK_ROWS"] + _row(each.probe.name)): _ENABLING.pack(
                each.id, each.group
            )
            for each in probes
        }
        return [
            hook._replace(rows={**hook.rows, "plockstat_probes": rows})
            for hook in self._steps.hooks()
        ]


def _row(name: str) -> int:
    return _C[f"ROW_{name.upper().replace('-', '_')}"]


def _calls(
    pid: int, module: Module, names: Iterable[str], table: int, needs: Needs
) -> Iterator[Enabled]:
    """The pid probes behind these. Each has its role for an id, and `table` for a group."""
    followed = {kind for name in names for kind in _PROBES[name][1]}
    entered = followed | {_AT_ENTRY[name] for name in names if name in _AT_ENTRY}
    shown = needs & (Needs.USER_STACK | Needs.REGISTERS)
    functions = {
        symbol.address: (kind, symbol.name)
        for kind in sorted(entered)
        for name in _FUNCTIONS[kind]
        for symbol in module.functions.named(f"pthread_{name}")
    }
    for serial, (address, (kind, name)) in enumerate(functions.items()):
        role = _ROLE | serial << _C["ROLE_SERIAL_AT"] | _C[f"CALL_{kind}"]
        role |= _C["ROLE_GLIBC"] * _is_glibc(module) | _C["ROLE_FOLLOWED"] * (kind in followed)
        place, scope = Place(module, (address,)), Scope.of_process(pid)
        probe = Probe(f"pid{pid}", module.name, name, ENTRY, place, scope)
        yield Enabled(probe, role, table, Needs.ARG0 | Needs.ARG1 | Needs.USER_STACK | shown)
        if kind in followed:
            returning = role | _C["ROLE_RETURNS"]
            yield Enabled(probe._replace(name=RETURN), returning, table, Needs.ARG1 | shown)
