"""One process as it is linked: which code its names, GOT slots and IFUNCs really lead to."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from dtl.abi.scope import Extent
from dtl.base.tuples import NamedTuple
from dtl.binary.imports import PLT_SECTIONS
from dtl.binary.mappings import live_thread, proc_directory, read_word, shortenings
from dtl.binary.module import Module
from dtl.binary.modules import Loaded
from dtl.process import procfs
from dtl.providers.base import Context, Description
from dtl.providers.by_file import stand_ins

_WORD = (1 << 64) - 1
_COMM_LENGTH = 15  # the kernel keeps this much of a program's name
_ELF_32 = "\x7fELF\x01"  # the magic number, and then the class


class Spot(NamedTuple):
    """An address as a module's file has it."""

    module: Module
    address: int


def split_provider(field: str, context: Context) -> tuple[str, list[int]]:
    """("python", [123]) for `python123`, and likewise for `python$target`."""
    if field.endswith("$target") or field in ("pid*", "line*"):
        return field.removesuffix("$target").removesuffix("*"), list(context.targets())
    stem = field.rstrip("0123456789")
    return stem, [int(field[len(stem) :][:20])] if stem != field else []


def described_processes(description: Description, context: Context) -> list[Process]:
    """Those that a description of pid or line probes is about, or the files that stand for them."""
    pids = stand_ins(description, context)
    if pids is None:
        stem, pids = split_provider(description.provider, context)
        pids = description.narrow(pids) if stem in ("pid", "line") else []
    return [Process(pid, context) for pid in pids]


class Process:
    """A view at one moment. Make a new one after the process has loaded a library."""

    def __init__(self, pid: int, context: Context) -> None:
        self.pid = pid
        self.loaded: dict[Module, Loaded] = {}
        self.copies: Counter[Module] = Counter()  # dlmopen can load a library again
        for each in context.modules.loaded(pid):
            self.copies[each.module] += 1
            self.loaded.setdefault(each.module, each)
        for module in context.expected:
            self.loaded.setdefault(module, Loaded(module, 0, ()))
        if not self.loaded and _is_tolerant(context) and self._is_32_bit():
            context.warn(self.why_empty())

    def why_empty(self) -> str:
        """Why the process has no modules."""
        if self._is_32_bit():
            return (
                f"process {self.pid} ({self._comm}) is a 32-bit program, and pid and USDT probes "
                "need a 64-bit one; the syscall, proc, sched and profile providers still work"
            )
        return f"there is no process {self.pid}, or it has no code of its own"

    def _is_32_bit(self) -> bool:
        return self._proc("exe").startswith(_ELF_32)

    def modules(self, pattern: str) -> list[Module]:
        """Those that a description's module field stands for, in the loader's order."""
        return [
            each.module
            for each in self.loaded.values()
            if not pattern
            or self.pid < 0  # the file was found by this pattern
            or fits(each.module.name, each.module.path, pattern)
            or (each.is_program and self._is_started_as(pattern))
        ]

    def _is_started_as(self, pattern: str) -> bool:
        """A program is often started through a link, as redis-server is."""
        command = self._proc("cmdline").partition("\0")[0].partition(" ")[0]
        names = ("a.out", *shortenings(os.path.basename(command)))
        return _any_fits(names, pattern) or self._comm == pattern[:_COMM_LENGTH]

    @cached_property
    def _comm(self) -> str:
        return self._proc("comm").rstrip("\n")

    def _proc(self, name: str) -> str:
        try:
            with open(f"{proc_directory(self.pid)}/{name}", "rb", buffering=0) as file:
                return os.fsdecode(file.read(8192))
        except OSError:
            return ""

    def status(self, field: str) -> str:
        """A line of /proc/PID/status."""
        return procfs.status(live_thread(self.pid)).get(field, "")

    @cached_property
    def debugged(self) -> bool:
        """Whether something other than dtl has ptrace's hold on it."""
        tracer = self.status("TracerPid")
        return tracer not in ("", "0") and not os.path.exists(f"/proc/self/task/{tracer}")

    def address(self, spot: Spot) -> int:
        return self.loaded[spot.module].bias + spot.address & _WORD

    def code_at(self, slot: Spot) -> Spot | None:
        """The code that a word of memory points to now, unless that is only a PLT stub."""
        try:
            value = read_word(proc_directory(self.pid), self.address(slot))
        except (OSError, KeyError):  # the process or the module is gone
            return None
        for module, loaded in self.loaded.items():
            if any(mapping.start <= value < mapping.end for mapping in loaded.mappings):
                address = value - loaded.bias & _WORD
                stubs = filter(None, map(module.section, PLT_SECTIONS))
                return None if any(s.holds(address) for s in stubs) else Spot(module, address)
        return None

    def exporter(self, name: str) -> Module | None:
        """The module to whose function the loader binds a name. For a file, any could be."""
        for module in self.loaded if self.pid > 0 else ():
            if module.open_path and any(each.exported for each in module.maybe_exported(name)):
                return module
        return None


class Bindings:
    """Follows slots and IFUNCs. `mentions` gives the code and slots that a resolver names."""

    def __init__(
        self,
        process: Process,
        mentions: Callable[[Spot], list[int]],
        chosen: dict[tuple[int, Spot], tuple[Spot, ...]],
    ) -> None:
        """`chosen` lasts for the session, so that a probe stays the same once it is found."""
        self._process, self._mentions, self._chosen = process, mentions, chosen

    def of_slot(self, place: Spot) -> tuple[Spot, ...]:
        """Where a call through a GOT slot leads, or will once it is bound."""
        slot = place.module.imports.slots[place.address]
        if slot.ifunc:
            return self.of_ifunc(Spot(place.module, slot.address))
        if not slot.name:
            return (Spot(place.module, slot.address),)
        if bound := self._process.code_at(place):
            return (bound,)
        module = self._process.exporter(slot.name)
        found: list[Spot] = []
        for symbol in module.functions.named(slot.name) if module else ():
            if module and symbol.exported:
                spot = Spot(module, symbol.address)
                found += self.of_ifunc(spot) if symbol.ifunc else (spot,)
        return tuple(found)

    def of_ifunc(self, resolver: Spot) -> tuple[Spot, ...]:
        """What the resolver chose; if it has yet to run, all that it can choose."""
        key = (self._process.pid, resolver)
        if key not in self._chosen:
            self._chosen[key] = ()  # a resolver can mention its own slot
            held = filter(None, map(self._process.code_at, self._slots(resolver)))
            # Until it is relocated, a slot that mold wrote holds the resolver's own address.
            bound = next((each for each in held if each != resolver), None)
            self._chosen[key] = (bound,) if bound else self._choices(resolver)
        return self._chosen[key]

    def _slots(self, resolver: Spot) -> Iterator[Spot]:
        """The slots that hold a resolver's choice once they are bound."""
        home = resolver.module
        for place, slot in home.imports.slots.items():
            if slot.ifunc and slot.address == resolver.address:
                yield Spot(home, place)
        names = {
            name
            for name in _names_at(resolver)
            if self._process.exporter(name) is home and len(home.functions.named(name)) == 1
        }
        for module in self._process.loaded if names else ():
            for place, slot in module.imports.slots.items():
                if slot.name in names:
                    yield Spot(module, place)

    def _choices(self, resolver: Spot) -> tuple[Spot, ...]:
        home = resolver.module
        for module in self._process.loaded:
            for name in () if module.open_path else _names_at(resolver):
                for symbol in module.functions.named(f"__vdso_{name}"):
                    return (Spot(module, symbol.address),)
        found: list[Spot] = []
        for address in self._mentions(resolver):
            spot = Spot(home, address)
            found += self.of_slot(spot) if address in home.imports.slots else (spot,)
        return tuple(dict.fromkeys(each for each in found if each.module.is_code(each.address)))


@lru_cache(maxsize=1024)
def fits(name: str, path: str, pattern: str) -> bool:
    """Whether a description's module field stands for a library."""
    names = (*shortenings(name), *shortenings(os.path.basename(path)), *[path] * ("/" in path))
    return _any_fits(names, pattern)


def _any_fits(names: Iterable[str], pattern: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _names_at(spot: Spot) -> list[str]:
    function = spot.module.functions.at(spot.address)
    return [symbol.name for symbol in function.symbols if symbol.ifunc] if function else []


def _is_tolerant(context: Context) -> bool:
    """Whether a description may match nothing, or match elsewhere, so that no error would tell."""
    is_open = context.options.zdefs or context.options.follow or context.reach() is Extent.CGROUP
    return is_open or len(context.targets()) > 1
