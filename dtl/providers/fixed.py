"""What the providers with a fixed list of probes have in common. c/events.h is the other half."""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping, Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import (
    Counter,
    Hook,
    Library,
    MapKind,
    MapSpec,
    ProgramKind,
    Sampling,
    Tracepoint,
    Unit,
    header_unit,
)
from dtl.base.errors import did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.providers.base import Argument, Description, Enabled, Needs, Probe, Provider, described

KERNEL = "vmlinux"
_SOLARIS_KERNEL = ("genunix", "unix")

_ROW = struct.Struct("=I")
_C = header("events.h")
_ENABLING = _C.struct("enabling").codec("probe", "group", "needs", "slots")

TRACING_CODE = MapSpec("tracing_code", MapKind.HASH, 8, 1, 1 << 14)
"""The blocks of 16 bytes that hold the kernel's code between a tracepoint and its programs."""


def enabling_table(name: str, rows: int) -> MapSpec:
    return MapSpec(name, MapKind.ARRAY, _ROW.size, _ENABLING.size, rows, transient=True)


def enabling_rows(
    table: MapSpec,
    enabled: Mapping[int, Enabled],
    skipped: Sequence[str],
    offered: Sequence[str] = (),
) -> dict[str, dict[bytes, bytes]]:
    """A hook's rows, for the probes in these rows of a table.

    `skipped` is as in EventProvider. `offered` has the names of the values in the order that the C
    numbers them.
    """

    def enabling(each: Enabled) -> bytes:
        slots = [1 + each.captures.get(name, -1) for name in offered]
        unused = [0] * (_C["MOST_OFFERED"] - len(slots))
        return _ENABLING.pack(each.id, each.group, each.needs, *slots, *unused)

    rows = {_ROW.pack(row): enabling(each) for row, each in enabled.items()}
    if any(each.needs & Needs.KERNEL_STACK for each in enabled.values()):
        pattern = rf"__(traceiter|bpf_trace)_({'|'.join(skipped)})\w*"
        return {table.name: rows, TRACING_CODE.name: tracing_code(pattern)}
    return {table.name: rows}


def tracing_code(pattern: str) -> dict[bytes, bytes]:
    """The rows of TRACING_CODE, for the functions whose names match a regular expression."""
    from dtl.binary.kallsyms import kernel_symbols

    return {
        struct.pack("=Q", block): b"\1"
        for function in kernel_symbols().matching(pattern)
        for block in range(function.address // 16, (function.end + 15) // 16)
    }


class Parameter(NamedTuple):
    """One of `args[]`, by the names of its types."""

    native: str
    translated: str = ""
    unavailable: str = ""  # why it has no honest meaning on Linux; reading it is then an error


THREAD = Parameter("struct task_struct *", "lwpsinfo_t *")
PROCESS = Parameter("struct task_struct *", "psinfo_t *")
INT = Parameter("int")


class Source(NamedTuple):
    """A program, and the tracepoint at which it runs, or the counter at each step of which."""

    entry: str
    tracepoint: str | Counter


class Event(NamedTuple):
    name: str
    sources: tuple[Source, ...]  # those whose tracepoint this kernel lacks are left out
    parameters: tuple[Parameter, ...] = ()
    values: Mapping[str, Parameter] = {}  # by name; the C gives each with `offer`
    functions: tuple[str, ...] = ()  # where it lies in Solaris, by which scripts may describe it


class EventProvider(Provider):
    """A provider that is a list of events. Its C is in the header that has its name."""

    events: Sequence[Event]

    left_out: Mapping[str, str] = {}
    """The probes of DTrace's that have no honest meaning on Linux, each with the reason."""

    skipped: Sequence[str]
    """How the names of its tracepoints, and of their event classes, begin. stack() leaves out the
    kernel's functions that lead from those to a BPF program."""

    def unit(self) -> Unit:
        return header_unit(f"{self.name}.h", self.defines())

    def library(self) -> Library:
        """The maps and constants that the C needs, besides the table of enabled probes."""
        return Library()

    def library_for(self, names: Collection[str]) -> Library:
        """What the C needs besides, given that just these events are enabled."""
        return Library()

    def sources(self, event: Event) -> Sequence[Source]:
        """Those that serve the event on this kernel."""
        return [source for source in event.sources if _exists(source)]

    def lacks(self, event: Event) -> str:
        """What the event needs and this kernel has not, or ""."""
        if self.sources(event):
            return ""
        return "the tracepoint " + " or ".join(str(each.tracepoint) for each in event.sources)

    def defines(self) -> dict[str, int]:
        names = (event.name.upper().replace("-", "_") for event in self.events)
        rows = {f"ROW_{name}": row for row, name in enumerate(names)}
        return rows | {f"VALUE_{name.upper()}": n for n, name in enumerate(self._offered())}

    def _offered(self) -> list[str]:
        return list(dict.fromkeys(name for event in self.events for name in event.values))

    def match(self, description: Description) -> Sequence[Probe]:
        probes = (Probe(self.name, KERNEL, "", e.name, row) for row, e in enumerate(self.events))
        found = described(probes, self._on_linux(description))
        return [probe for probe in found if not self.lacks(self.events[_row(probe)])]

    def _on_linux(self, description: Description) -> Description:
        """Scripts name Solaris's modules and functions, as in io:genunix::start."""
        if description.provider != self.name:
            return description
        if description.module in _SOLARIS_KERNEL:
            description = description._replace(module=KERNEL)
        if any(
            e.name == description.name and description.function in e.functions for e in self.events
        ):
            description = description._replace(function="")
        return description

    def position(self, probe: Probe) -> int:
        return _row(probe)

    def explain(self, description: Description) -> str:
        if description.provider != self.name:
            return ""
        wanted = description.name or description.function or description.module
        if reason := self.left_out.get(wanted):
            return f"{self.name}:::{wanted} is left out on Linux: {reason}"
        for event in self.events:
            if event.name == wanted and (lacking := self.lacks(event)):
                return f"{self.name}:::{wanted} needs {lacking}; this kernel has none"
        names = [event.name for event in self.events]
        guess = did_you_mean(wanted, names)
        listing = f"{self.name}:::NAME takes {', '.join(names)}"
        return f"{listing}; {guess}" if guess else listing

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        return [*map(_typed, self.events[_row(probe)].parameters)]

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        return {name: _typed(each) for name, each in self.events[_row(probe)].values.items()}

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        table = enabling_table(f"{self.name}_probes", len(self.events))
        library = Library((self.unit(),), (table, TRACING_CODE)).join(
            self.library(), self.library_for({each.probe.name for each in enabled})
        )
        by_row = {_row(each.probe): each for each in enabled}
        rows = enabling_rows(table, by_row, self.skipped, self._offered())
        sources = dict.fromkeys(each for row in by_row for each in self.sources(self.events[row]))
        return [
            Hook(entry, ProgramKind.SAMPLE, library, (Sampling(1, 0, where),), rows)
            if isinstance(where, Counter)
            else Hook(entry, ProgramKind.TRACEPOINT, library, (Tracepoint(where),), rows)
            for entry, where in sources
        ]


def _exists(source: Source) -> bool:
    from dtl.binary.btf import tracepoint_arguments

    where = source.tracepoint
    return isinstance(where, Counter) or tracepoint_arguments(where) is not None


def _typed(parameter: Parameter) -> Argument:
    from dtl.providers.kernel_types import parse_type

    return Argument(parse_type(parameter.native), parameter.translated, parameter.unavailable)


def _row(probe: Probe) -> int:
    assert isinstance(probe.site, int)
    return probe.site
