"""The syscall provider. Two tracepoints serve every call; a table says which are wanted."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cache

from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Tracepoint, header_unit
from dtl.base.errors import did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.lang import types
from dtl.providers.base import (
    Argument,
    Description,
    Enabled,
    Needs,
    Probe,
    Provider,
    described,
    fits,
)
from dtl.providers.declaration import Declaration, Routing, by_name
from dtl.providers.fixed import KERNEL, TRACING_CODE, enabling_rows, enabling_table

UNKNOWN = "unknown"
"""Stands for the 32-bit calls, and for numbers that have no name here."""

_OTHER_CALLS = 512  # the row for 32-bit calls and for all higher numbers
_MACHINES = ("x86_64", "aarch64")  # the columns of syscalls.txt
_MADE_BY_PROBES = ("uretprobe", "uprobe")  # the kernel's own trampolines call these
_EXECS = ("execve", "execveat")

_TYPES: dict[str, types.Type] = {
    "i": types.INT,
    "u": types.UINT,
    "l": types.LONG,
    "x": types.ULONG,
    "z": types.SIZE,
    "s": types.Pointer(types.CHAR, types.Space.USER),
    "p": types.Pointer(types.VOID, types.Space.USER),
}

_TABLES = {
    "entry": enabling_table("syscall_entries", _OTHER_CALLS + 1),
    "return": enabling_table("syscall_returns", _OTHER_CALLS + 1),
}
_LIBRARY = Library(
    (header_unit("syscall.h", {"OTHER_CALLS": _OTHER_CALLS}),),
    (*_TABLES.values(), TRACING_CODE, MapSpec("exec_calls", MapKind.TASK_STORAGE, 4, 8)),
)


class Call(NamedTuple):
    number: int
    parameters: str  # a key of _TYPES for each


@cache
def system_calls(machine: str) -> dict[str, Call]:
    column = _MACHINES.index(machine)
    with open(os.path.join(os.path.dirname(__file__), "syscalls.txt")) as file:
        rows = [line.split() for line in file if not line.startswith("#")]
    return {
        name: Call(int(numbers[column]), parameters.strip("-"))
        for name, *numbers, parameters in rows
        if numbers[column] != "-"
    }


class SyscallProvider(Provider):
    name = "syscall"

    @property
    def _calls(self) -> dict[str, Call]:
        return system_calls(os.uname().machine)

    def match(self, description: Description) -> Sequence[Probe]:
        sides = [side for side in _TABLES if fits(side, description.name)]
        if not sides:
            return ()
        names = [name for name in (*self._calls, UNKNOWN) if name not in _MADE_BY_PROBES]
        probes = (Probe(self.name, KERNEL, name, side) for name in names for side in sides)
        return described(probes, description)

    def explain(self, description: Description) -> str:
        if description.provider != self.name:
            return ""
        named = any(fits(name, description.function) for name in self._calls)
        if named:
            return "write syscall::NAME:entry or syscall::NAME:return"
        guess = did_you_mean(description.function.removeprefix("sys_"), self._calls)
        return f"this machine has no system call '{description.function}'; " + (
            guess or "dtl -l -P syscall lists them"
        )

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        if probe.name == "return":
            letters = "ll"
        else:
            letters = "x" * 6 if probe.function == UNKNOWN else self._calls[probe.function][1]
        return [Argument(_TYPES[letter]) for letter in letters]

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        wanted: dict[str, dict[int, Enabled]] = {}
        for each in enabled:
            rows = wanted.setdefault(each.probe.name, {})
            rows.update(dict.fromkeys(self._rows(each.probe.function), each))
            if each.probe.function in _EXECS:  # only the entry can tell the two apart
                wanted.setdefault("entry", {})
        return [
            Hook(
                f"dtl_syscall_{side}",
                _kind(rows.values()),
                _LIBRARY,
                (Tracepoint("sys_enter" if side == "entry" else "sys_exit"),),
                enabling_rows(_TABLES[side], rows, skipped=("sys_",)),
            )
            for side, rows in wanted.items()
        ]

    def _rows(self, function: str) -> set[int]:
        if function != UNKNOWN:
            return {self._calls[function].number}
        return set(range(_OTHER_CALLS + 1)) - {call.number for call in self._calls.values()}


def _kind(enabled: Iterable[Enabled]) -> ProgramKind:
    """While a program sleeps, the kernel skips it for other calls on that CPU. So it is allowed to
    sleep only if a clause reads the process's memory, which can take a page fault."""
    reads = any(each.needs & Needs.USER_MEMORY for each in enabled)
    return ProgramKind.SYSCALL if reads else ProgramKind.TRACEPOINT


def _route(description: Description) -> Routing:
    """When it is named in full, the later providers need not even be imported."""
    if description.provider == SyscallProvider.name:
        return Routing.SOLE
    return by_name(SyscallProvider.name)(description)


DECLARATION = Declaration(
    ("syscall",), SyscallProvider, _route, range(10, 1100), fired_by_code=True
)
