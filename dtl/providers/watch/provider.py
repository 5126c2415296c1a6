"""Watchpoints, on the processor's debug registers."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import (
    Hook,
    Library,
    MapKind,
    MapSpec,
    ProgramKind,
    Watch,
    Watches,
    header_unit,
)
from dtl.abi.scope import Scope
from dtl.base.errors import DtlError, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.lang.types import UINTPTR
from dtl.process import procfs
from dtl.providers.base import Argument, Context, Description, Enabled, Needs, Probe, Provider, fits
from dtl.providers.pid.names import spellings
from dtl.providers.pid.process import Process, split_provider
from dtl.providers.pid.variables import is_being_loaded
from dtl.providers.watch import ACCESS, WRITE
from dtl.providers.watch.subjects import Subject, find_subjects
from dtl.unwind.copies import MAPPINGS

_C = header("watch.h")
_PROBE = _C.struct("watch_probe").codec(
    "probe", "group", "left", "right", "is_signed", "data", "file_size"
)
_MOST_SET = 4096  # at one time, in all processes
_LIBRARY = Library(
    (header_unit("watch.h"),),
    (
        MapSpec("watched", MapKind.HASH, 4, _C.struct("watched").size, _MOST_SET),
        MapSpec("watch_probes", MapKind.HASH, 4, _PROBE.size, _MOST_SET, transient=True),
        MapSpec("watch_programs", MapKind.PROG_ARRAY, 4, 4, _C["WATCH_PROGRAMS"]),
        MapSpec("watching_threads", MapKind.TASK_STORAGE, 4, _C.struct("watching_thread").size),
    ),
).join(MAPPINGS)
_TRAP = Hook("dtl_watch_trap", ProgramKind.SAMPLE, _LIBRARY, ())
_TRAPS_BEFORE = os.uname().machine == "aarch64"
_NOT_YET = "aarch64 traps before the access is made; args[1] is the value that it finds"


class _Site(NamedTuple):
    address: int
    program: bytes  # an exec ends a watchpoint, though the new program may have the same addresses


class WatchProvider(Provider):
    name = "watch"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._subjects: dict[Probe, Subject] = {}
        self._keys: dict[Probe, int] = {}

    def _processes(self, description: Description) -> list[Process]:
        pids = description.narrow(split_provider(description.provider, self.context)[1])
        if any(pid < 0 for pid in pids):
            raise DtlError("a watchpoint needs a process, as in watch$target or watch1234")
        return [Process(pid, self.context) for pid in pids]

    def match(self, description: Description) -> Sequence[Probe]:
        names = [name for name in (WRITE, ACCESS) if fits(name, description.name)]
        if not names:
            hint = "; x86-64 cannot trap on reads alone" * description.name.startswith("r")
            raise DtlError(f"a watch probe is {WRITE} or {ACCESS}, not {description.name}{hint}")
        found: dict[Probe, Subject] = {}
        for process in self._processes(description):
            provider, scope = f"{self.name}{process.pid}", Scope.of_process(process.pid)
            program = procfs.program(process.pid)
            for each in find_subjects(process, description.module, description.function):
                module, site = each.module.name if each.module else "", _Site(each.address, program)
                found |= {Probe(provider, module, each.name, n, site, scope): each for n in names}
        self._subjects |= found
        return list(found)

    def explain(self, description: Description) -> str:
        for process in self._processes(description):
            if not process.loaded:
                return process.why_empty()
            modules = process.modules(description.module)
            if not modules:
                loaded = (module.name for module in process.loaded)
                hint = did_you_mean(description.module, loaded) or "-Z waits for it to be loaded"
                return f"process {process.pid} has no module {description.module}; {hint}"
            known = (spellings(name)[-1] for module in modules for name in module.variables.names)
            hint = did_you_mean(description.function, known) or "only globals and statics have one"
            return f"there is no symbol for a variable {description.function}; {hint}"
        return ""

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        value = Argument(self._subjects[probe].find_type(), in_word=True)
        return value._replace(unavailable=_NOT_YET * _TRAPS_BEFORE), value, Argument(UINTPTR)

    def refuse(self, probe: Probe, needs: Needs) -> str:
        return f"arg0 cannot be read: {_NOT_YET}" if _TRAPS_BEFORE and needs & Needs.ARG0 else ""

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        hooks = [_TRAP]
        for pid in dict.fromkeys(each.probe.pid for each in enabled):
            process, watches, rows = Process(pid, self.context), [], {}
            for each in (each for each in enabled if each.probe.pid == pid):
                key = self._keys.setdefault(each.probe, len(self._keys) + 1)
                subject = self._subjects[each.probe]
                watches.append(self._watch(process, subject, key, each.probe.name == ACCESS))
                rows[struct.pack("I", key)] = _row(process, subject, each)
            point = Watches(pid, _TRAP.entry, tuple(watches))
            hooks.append(Hook("dtl_watch", _TRAP.kind, _LIBRARY, (point,), {"watch_probes": rows}))
        return hooks

    def _watch(self, process: Process, subject: Subject, key: int, reads: bool) -> Watch:
        if subject.bits[1] and (subject.bits[0] or subject.bits[1] % 8):
            self.context.warn(
                f"{subject.name} is a bit-field, so its probe also fires for its neighbours; "
                "add /args[0] != args[1]/ to see only its changes"
            )
        watch = Watch(key, subject.name, subject.address, subject.size, reads)
        module = subject.module
        if module is None or module not in process.loaded or not is_being_loaded(process, module):
            return watch
        # The process is held in the middle of dlopen. Zeroing and relocating are no hits.
        start = module.read(subject.address - process.loaded[module].bias, subject.size)
        return watch._replace(initial=int.from_bytes(start, "little"), loader=_loader(process))


def _row(process: Process, subject: Subject, enabled: Enabled) -> bytes:
    first, width = subject.bits if subject.bits[1] else (0, 8 * subject.size)
    is_read = enabled.needs & (Needs.ARGS | Needs.TYPED)  # else the type is not worth finding
    data = size = 0
    if (module := subject.module) in process.loaded and not process.loaded[module].is_program:
        data = _data(process, module)
        size = os.fstat(module.elf.blob.descriptor).st_size if module.open_path else 0
    shifts = (64 - first - width, 64 - width)
    is_signed = bool(is_read) and subject.is_signed()
    return _PROBE.pack(enabled.id, enabled.group, *shifts, is_signed, data if size else 0, size)


def _data(process: Process, module: Module) -> int:
    """The address of the last writable byte that comes from the module's file, or 0."""
    ends = (
        each.address + each.file_size
        for each in module.segments
        if each.writable and each.file_size
    )
    end = max(ends, default=0)
    return end and process.loaded[module].bias + end - 1


def _loader(process: Process) -> tuple[int, int]:
    """The start and size of glibc's dynamic loader. musl's is the C library too."""
    for module, loaded in process.loaded.items():
        if module.name.startswith("ld-linux") and loaded.mappings:
            return loaded.mappings[0].start, loaded.mappings[-1].end - loaded.mappings[0].start
    return 0, 0
