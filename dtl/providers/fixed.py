"""What the providers with a fixed list of probes have in common. c/events.h is the other half."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Tracepoint, header_unit
from dtl.base.errors import did_you_mean
from dtl.providers.base import Argument, Description, Enabled, Needs, Probe, Provider, described

KERNEL = "vmlinux"

_ROW = struct.Struct("=I")
_ENABLING = struct.Struct("=III")

TRACING_CODE = MapSpec("tracing_code", MapKind.HASH, 8, 1, 1 << 14)
"""The blocks of 16 bytes that hold the kernel's code between a tracepoint and its programs."""


def enabling_table(name: str, rows: int) -> MapSpec:
    return MapSpec(name, MapKind.ARRAY, _ROW.size, _ENABLING.size, rows, transient=True)


def enabling_rows(table: MapSpec, enabled: Mapping[int, Enabled]) -> dict[str, dict[bytes, bytes]]:
    """A hook's rows, for the probes in these rows of a table."""
    rows = {
        _ROW.pack(row): _ENABLING.pack(each.id, each.group, each.needs)
        for row, each in enabled.items()
    }
    if any(each.needs & Needs.KERNEL_STACK for each in enabled.values()):
        return {table.name: rows, TRACING_CODE.name: _tracing_code()}
    return {table.name: rows}


def _tracing_code() -> dict[bytes, bytes]:
    from dtl.binary.kallsyms import kernel_symbols

    return {
        struct.pack("=Q", block): b"\1"
        for function in kernel_symbols().matching(r"__(traceiter|bpf_trace)_(sched|signal|sys)_\w+")
        for block in range(function.address // 16, (function.end + 15) // 16)
    }


class Parameter(NamedTuple):
    """One of `args[]`, by the names of its types."""

    native: str
    translated: str = ""


THREAD = Parameter("struct task_struct *", "lwpsinfo_t *")
PROCESS = Parameter("struct task_struct *", "psinfo_t *")
INT = Parameter("int")


class Source(NamedTuple):
    """A program, and the tracepoint at which it runs."""

    entry: str
    tracepoint: str


class Event(NamedTuple):
    name: str
    sources: tuple[Source, ...]  # those whose tracepoint this kernel lacks are left out
    parameters: tuple[Parameter, ...] = ()


class EventProvider(Provider):
    """A provider that is a list of events. Its C is in the header that has its name."""

    events: Sequence[Event]

    def library(self) -> Library:
        """The maps and constants that the C needs, besides the table of enabled probes."""
        return Library()

    def defines(self) -> dict[str, int]:
        names = (event.name.upper().replace("-", "_") for event in self.events)
        return {f"ROW_{name}": row for row, name in enumerate(names)}

    def match(self, description: Description) -> Sequence[Probe]:
        probes = (Probe(self.name, KERNEL, "", e.name, row) for row, e in enumerate(self.events))
        return described(probes, description)

    def explain(self, description: Description) -> str:
        if description.provider != self.name:
            return ""
        names = [event.name for event in self.events]
        guess = did_you_mean(description.name or description.function or description.module, names)
        listing = f"{self.name}:::NAME takes {', '.join(names)}"
        return f"{listing}; {guess}" if guess else listing

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        from dtl.providers.kernel_types import parse_type

        parameters = self.events[_row(probe)].parameters
        return [Argument(parse_type(native), translated) for native, translated in parameters]

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        from dtl.binary.btf import tracepoint_arguments

        table = enabling_table(f"{self.name}_probes", len(self.events))
        unit = header_unit(f"{self.name}.h", self.defines())
        library = Library((unit,), (table, TRACING_CODE)).join(self.library())
        by_row = {_row(each.probe): each for each in enabled}
        rows = enabling_rows(table, by_row)
        sources = dict.fromkeys(source for row in by_row for source in self.events[row].sources)
        return [
            Hook(entry, ProgramKind.TRACEPOINT, library, (Tracepoint(tracepoint),), rows)
            for entry, tracepoint in sources
            if tracepoint_arguments(tracepoint) is not None
        ]


def _row(probe: Probe) -> int:
    assert isinstance(probe.site, int)
    return probe.site
