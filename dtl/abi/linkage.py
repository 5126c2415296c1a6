"""What the compiler and the providers ask of the kernel, as plain data.

C names its maps, constants and subprograms (see abi/c/dtl.h), and the linker fills them in
at load. Bytecode therefore depends on no descriptor, pid or kernel layout, and can be cached.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, IntEnum, auto
from types import MappingProxyType

from dtl.abi.scope import MACHINE, Scope
from dtl.base.tuples import NamedTuple

EMPTY: Mapping[str, int] = MappingProxyType({})


class MapKind(IntEnum):
    """The kernel's own numbers."""

    HASH = 1
    ARRAY = 2
    PROG_ARRAY = 3
    LRU_HASH = 9
    RINGBUF = 27
    TASK_STORAGE = 29


class MapSpec(NamedTuple):
    """A map. It is made when a program or Python first uses it, and lasts for the session."""

    name: str
    kind: MapKind
    key_size: int = 0
    value_size: int = 0
    entries: int = 0  # bytes, for a ring buffer
    preallocated: bool = False  # of a hash
    transient: bool = False  # made anew whenever the set of clauses changes


def data_map(name: str, size: int, *, transient: bool = False) -> MapSpec:
    """One block of memory: DTL_DATA(name) in C, and `maps[name].memory` in Python."""
    return MapSpec(name, MapKind.ARRAY, 4, size, 1, transient=transient)


class Unit(NamedTuple):
    """One C translation unit. `#include "x.h"` searches each package's c/ folder."""

    name: str
    text: str


def header_unit(header: str, defines: Mapping[str, int] = EMPTY) -> Unit:
    """The unit that consists of one of dtl's own C files."""
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    return Unit(header, "\n".join([*lines, f'#include "{header}"', ""]))


class Library(NamedTuple):
    """C with the maps and constants that it names. Only what a program reaches is loaded."""

    units: tuple[Unit, ...] = ()
    maps: tuple[MapSpec, ...] = ()
    constants: Mapping[str, int] = EMPTY

    def join(self, *others: Library) -> Library:
        parts = (self, *others)
        return Library(
            tuple(dict.fromkeys(unit for part in parts for unit in part.units)),
            tuple(dict.fromkeys(spec for part in parts for spec in part.maps)),
            {name: value for part in parts for name, value in part.constants.items()},
        )


class ProgramKind(Enum):
    UPROBE = auto()  # may sleep, so DTL_READ_USER faults pages in
    TRACEPOINT = auto()  # raw; the context is an array of the tracepoint's arguments
    SYSCALL = auto()  # a TRACEPOINT of system calls, which may sleep where the kernel allows
    ANY_TRACEPOINT = auto()  # a TRACEPOINT program that serves many; see providers/c/sites.h
    FENTRY = auto()  # the same for the kernel's functions, at their entries and returns
    SAMPLE = auto()  # runs in a timer interrupt; the context starts with the registers
    DIRECT = auto()  # run by dtl in its own thread; the context is an array of u64
    VISIT = auto()  # run by dtl for each thread of a target; see providers/c/visit.h


UPROBE_SESSION = "dtl_uprobe_session"
"""The one UPROBE program that runs at both entries and returns; see providers/c/uprobe.h."""


class Site(NamedTuple):
    offset: int  # in the file, not an address
    cookie: int  # what bpf_get_attach_cookie gives the program
    semaphore: int = 0  # file offset of a USDT semaphore, which the kernel counts up and down


class Uprobes(NamedTuple):
    """Instructions of one file, in one process."""

    path: str  # opens the very file that is mapped, as /proc/self/fd/N does
    label: str  # the module, for messages
    pid: int
    sites: tuple[Site, ...]
    on_return: bool = False  # the kernel's uretprobe


class Tracepoint(NamedTuple):
    name: str  # as in sched_switch
    cookie: int = 0


class KernelFunction(NamedTuple):
    module: str
    name: str
    btf_id: int
    on_return: bool
    cookie: int


class Counter(NamedTuple):
    """Something that perf_event_open(2) counts."""

    label: str  # for messages
    kind: int  # PERF_TYPE_
    config: int
    in_user: bool = True
    in_kernel: bool = True


PERF_SOFTWARE = 1
CPU_CLOCK = Counter("the CPU clock", PERF_SOFTWARE, 0)  # it counts nanoseconds


class Sampling(NamedTuple):
    """On every CPU, each time that a counter has gone up by `period`."""

    period: int
    cookie: int
    counter: Counter = CPU_CLOCK


class Watch(NamedTuple):
    """A few bytes of a process's memory."""

    key: int  # by which its program knows it, for the whole session
    label: str  # for messages
    address: int
    size: int
    reads: bool  # it traps on reads as well as on writes
    initial: int | None = None  # their value, if it cannot be read from the process yet
    loader: tuple[int, int] = (0, 0)  # the start and size of code that is still setting them up


class Watches(NamedTuple):
    """Debug registers in every thread of one process."""

    pid: int
    trap: str  # the program that they run, which calls the hook's
    watches: tuple[Watch, ...]


class Timer(NamedTuple):
    """A DIRECT program, run once each period with these as its context."""

    period: int  # nanoseconds
    arguments: tuple[int, ...]


class Once(NamedTuple):
    """A DIRECT program, run when tracing starts or when it has stopped."""

    at_end: bool
    arguments: tuple[int, ...]


class Visits(NamedTuple):
    """A VISIT program, run each period; or else once, when the probes have started or stopped."""

    period: int  # nanoseconds, or 0
    at_end: bool
    probe: bytes  # a struct enabling


Point = Uprobes | Watches | Tracepoint | KernelFunction | Sampling | Timer | Once | Visits


def scope_of(point: Point) -> Scope:
    return Scope.of_process(point.pid) if isinstance(point, Uprobes | Watches) else MACHINE


class Hook(NamedTuple):
    """One BPF program, the places where it runs, and the table rows that it needs there.

    A second hook with the same entry reuses the loaded program, and adds rows and points. A hook's
    points all have one scope, and its rows are deleted when that scope ends.
    """

    entry: str  # a DTL_PROGRAM of the library
    kind: ProgramKind
    library: Library
    points: tuple[Point, ...]
    rows: Mapping[str, Mapping[bytes, bytes]] = MappingProxyType({})
