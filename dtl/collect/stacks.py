"""Reads back the stacks and code addresses that the unwinder has stored."""

from __future__ import annotations

import os
import select
import struct
import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from enum import Enum, auto
from functools import cached_property, partial
from itertools import compress, count
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import Uprobes
from dtl.base.errors import Warn
from dtl.binary.link_map import Loaded
from dtl.binary.mappings import has_touched
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.collect.runtime_frames import RuntimeFrames
from dtl.collect.stack_modules import ModuleIds
from dtl.collect.stack_table import RowOf, StackTable
from dtl.collect.table_loader import EVERYTHING, Needs
from dtl.config.options import Options
from dtl.kernel.maps import Maps
from dtl.model.frames import Image, Location, RawStack, RuntimeFrame
from dtl.runtimes.registry import RUNTIMES
from dtl.unwind import rules, words
from dtl.unwind.ends import End
from dtl.unwind.library import library
from dtl.unwind.rules import Rule
from dtl.unwind.runtime import Runtime

if TYPE_CHECKING:
    from dtl.collect.gathering import Gatherer
    from dtl.collect.idle_modules import Recycler

_C = header("walk_state.h")
_CHUNK = _C.struct("chunk").codec("previous", "count", "end", "depth", "limit", "words")
_TOTALS = _C.struct("walk_totals")
_DROPS, _PASSED, _ENDS = map(_TOTALS.codec, ("drops", "runtimes_passed", "ends"))
_STORED = _TOTALS.codec("stacks", "freed_stacks")
_FREED_STACKS, _FREED_SNAPSHOTS = (
    _TOTALS.offset(name) // 8 for name in ("freed_stacks", "freed_snapshot_chunks")
)
_KIND_OF_CHUNK = _C.struct("chunk").codec("end", "limit")
_WORTH_GATHERING = 1024  # stacks
_ADDRESS = (1 << 64) - 1
_CHUNK_WORDS = _C.struct("chunk").size // 8


_END_OF = {0: End.DROPPED} | {int(end): end for end in End}
_REASON_OF = {end: "" if end is End.COMPLETE else end.text for end in End}


class State(Enum):
    """Of a process whose tables are loaded. It decides how much of them can be left for later."""

    NEW = auto()  # it waits at its start, and any of its code may come to run
    RUNNING = auto()
    HELD = auto()  # a thread of it waits, in the middle of its work


def _has_touched(pid: int, bias: int, start: int, end: int) -> bool:
    return has_touched(pid, start + bias & _ADDRESS, end + bias & _ADDRESS)


class Sighted:
    """The ids of modules and of runtimes' functions that a search has come across."""

    def __init__(self) -> None:
        self.modules: set[int] = set()
        self.functions: set[int] = set()

    def in_chunks(self, chunks: bytes) -> None:
        """In a snapshot a place can seem to have a tag, so such a word is taken both ways."""
        found = array("Q", chunks)
        del found[::_CHUNK_WORDS]
        del found[:: _CHUNK_WORDS - 1]
        distinct = set(found)
        self.modules.update(map(words.module_of, distinct))
        self.functions.update(word & words.ID for word in distinct if word & words.TAG)

    def in_handles(self, handles: Iterable[int]) -> None:
        located = words.EXACT >> words.PLACE_BITS
        self.modules.update(words.module_of(x) for x in handles if x >> words.PLACE_BITS == located)

    def in_marks(self, marks: bytes) -> None:
        self.modules.update(compress(count(), marks))


class StackStore:
    """One session's user stacks. Any thread may call it."""

    def __init__(self, maps: Maps, modules: Modules, options: Options, warn: Warn) -> None:
        maps.declare(library(options, RUNTIMES).maps)
        self._maps, self._modules, self._warn = maps, modules, warn
        self._may_hint, self._may_gather = not options.quiet, not options.nolazy
        self._gathering = threading.Lock()
        self._runtimes = RuntimeFrames(RUNTIMES, maps, modules, warn, self._prepare)
        self._ids: ModuleIds = ModuleIds(maps, modules, warn, self._runtimes.table)
        self._locations: dict[int, Location] = {}
        self.table = StackTable(maps["stack_chunks"], lambda _, row: row, chained=True)
        self._work = select.epoll()
        for source in (self._ids, self._runtimes):
            self._work.register(source.fileno(), select.EPOLLIN)

    def prepare(
        self, pid: int, known: Sequence[Loaded] = (), *, state: State = State.RUNNING
    ) -> None:
        """Loads the tables of all that a process has mapped, so that no walk has to wait."""
        for module, bias, _, is_program in known or self._modules.loaded(pid):
            touched = partial(_has_touched, pid, bias) if state is State.RUNNING else None
            self._prepare(module, Needs(state is State.HELD, touched, is_program))
        self._runtimes.attach(pid)

    def expect(self, points: Iterable[Uprobes]) -> None:
        """Walks are about to begin at these."""
        for point in points:
            self._ids.cover(point.path, (site.offset for site in point.sites))

    def awaits_runtime(self, pid: int) -> bool:
        """Whether a process is about to start a runtime, whose first frames would be missed."""
        names = {loaded.module.name for loaded in self._modules.loaded(pid)}
        return any(runtime.is_starting(names) for runtime in RUNTIMES)

    def forgo_compilers(self, pids: Iterable[int]) -> list[str]:
        """Gives the hooks of the just-in-time compilers that these prepared processes lack.

        To verify them would be a large part of a warm start.
        """
        return [] if any(map(self.awaits_runtime, pids)) else self._runtimes.forgo_compilers()

    def has_runtime(self, module: Module, name: str) -> bool:
        return any(runtime.name == name for runtime in self.runtimes_of(module))

    def runtimes_of(self, module: Module) -> list[Runtime]:
        return self._runtimes.of_module(module)

    def is_prepared(self, module: Module) -> bool:
        """Whether a walk will find its table in any process that loads it."""
        return self._ids.is_prepared(module)

    def absent_runtimes(self) -> list[Runtime]:
        """Those that none of the prepared processes has."""
        return self._runtimes.absent()

    def fileno(self) -> int:
        """Readable when `poll` has work."""
        return self._work.fileno()

    def poll(self) -> None:
        """Takes up the modules and functions that walks have met. It waits for no table."""
        self._ids.poll()
        self._runtimes.poll()
        self._hint_of_jstack()

    def stack(self, number: int, row_of: RowOf | None = None) -> RawStack:
        """The stack with an id. 0, as in a variable that was never set, is an empty one."""
        if not number:
            return RawStack(())
        stored, end, limit = self._read(number, row_of or self.table.row)
        if not limit:
            try:  # most stacks have only native frames, which others have had
                return RawStack(tuple(map(self._locations.__getitem__, stored)), _REASON_OF[end])
            except KeyError:
                frames = words.all_frames(stored)
        else:
            from dtl.unwind.walker import finish

            registers = rules.BY_MACHINE[os.uname().machine]
            frames, end = finish(stored, limit, end, registers, self._rule)
        return RawStack(tuple(self._locate_each(frames)), _REASON_OF[end])

    def stacks(self, numbers: Sequence[int]) -> list[RawStack]:
        """As `stack`, for each."""
        if len(numbers) < _WORTH_GATHERING or not self._may_gather:
            return [*map(self.stack, numbers)]
        with self._gathering:
            rows = self._gatherer.chains(numbers)
        row_of = self.table.rows_among(rows)
        return [self.stack(number, row_of) for number in numbers]

    @cached_property
    def _gatherer(self) -> Gatherer:
        from dtl.collect.gathering import Gatherer

        return Gatherer(self._maps)

    def finished(self, seen: set[int]) -> list[RawStack]:
        """Some of the stacks that the kernel has walked whole. Their ids are added to `seen`."""
        keys, chunks = next(self._maps["stack_chunks"].batches(), (b"", b""))
        size, found = _CHUNK.size, []
        for n, number in enumerate(array("Q", keys)):
            end, limit = _KIND_OF_CHUNK.unpack_from(chunks, n * size)
            if end and not limit and number not in seen:
                seen.add(number)
                found.append(self.stack(number))
        return found

    def _locate_each(self, frames: Iterable[words.Stored]) -> Iterator[Location | RuntimeFrame]:
        self._hint_of_jstack()
        for frame in frames:
            if isinstance(frame, int):
                yield self._locations.get(frame) or self._locate(frame)
            else:
                yield from self._runtimes.frames(frame)

    def location(self, word: int) -> Location | None:
        """What dtl_locate found."""
        return self._locations.get(word) or self._locate(word) if word else None

    def drops(self) -> int:
        """Firings whose stack was not kept, for lack of room."""
        return self._total(_DROPS)[0]

    def ends(self) -> dict[str, int]:
        """How many walks ended for each reason. They are counted only under -x stats."""
        counts = self._total(_ENDS)
        return {end.text: counts[end] for end in End if counts[end]}

    # Freeing, for live/reclaimer.py

    def stored(self) -> int:
        """How many stacks take room now."""
        stored, freed = self._total(_STORED)
        return stored - freed

    def sizes(self) -> tuple[int, int]:
        """How many ids there are of mappings and modules, and of functions."""
        return len(self._ids), self._runtimes.size()

    def has_retired(self) -> bool:
        return bool(self._ids.retired) or self._runtimes.has_retired()

    def sweep(self, links: dict[int, int], held: Iterable[int]) -> None:
        kinds = [*map(_KIND_OF_CHUNK.unpack_from, self.table.sweep(links, held))]
        with memoryview(self._maps["walk_totals"].memory) as memory, memory.cast("Q") as totals:
            totals[_FREED_STACKS] += sum(1 for end, _ in kinds if end)
            totals[_FREED_SNAPSHOTS] += sum(1 for _, limit in kinds if limit)

    def busy_modules(self, sighted: Sighted) -> set[Module]:
        return self._recycler.busy(sighted.modules) | self._runtimes.busy_modules()

    def recycle(self, sighted: Sighted, idle: Set[Module]) -> None:
        self._runtimes.forget_functions(sighted.functions)
        with self._ids.lock:  # no id is given out again before the runtimes have let go of it
            freed = self._recycler.recycle(sighted.modules, idle)
            self._runtimes.forget_files(freed.keys(), idle)
        if freed:
            known = list(self._locations.items())
            self._locations = {x: at for x, at in known if words.module_of(x) not in freed}

    @contextmanager
    def holding(self) -> Iterator[tuple[set[Module], set[Image]]]:
        """What the ids stand for. Nothing is added to that meanwhile."""
        with self._ids.lock:
            held = self._ids.holdings().values()
            yield {x for each in held for x in each.modules}, {x.image for x in held if x.image}

    @cached_property
    def _recycler(self) -> Recycler:
        from dtl.collect.idle_modules import Recycler

        return Recycler(self._maps, self._ids)

    def close(self) -> None:
        self._work.close()
        if "_gatherer" in vars(self):
            self._gatherer.close()
        self._runtimes.close()
        self._ids.close()

    def _total(self, codec: struct.Struct) -> tuple[int, ...]:
        return codec.unpack_from(self._maps["walk_totals"].memory)

    def _hint_of_jstack(self) -> None:
        if self._may_hint and (passed := self._total(_PASSED)[0]):
            self._may_hint = False
            name = next(each.name for n, each in enumerate(RUNTIMES, 1) if passed >> n & 1)
            self._warn(f"ustack() shows machine frames; jstack() adds those of the {name} runtime")

    def _read(self, number: int, row_of: RowOf) -> tuple[tuple[int, ...], End, int]:
        """The words, why the kernel stopped, and the limit of frames if it deferred the walk."""
        found: tuple[int, ...] = ()
        last = None
        while number:
            chunk = row_of(number)
            if chunk is None:
                return (), End.DROPPED, 0
            fields = _CHUNK.unpack(chunk)
            number, last = fields[0], last or fields
            found = fields[5 : 5 + fields[1]] + found
        assert last is not None
        return found, _END_OF[last[2]], last[4]

    def _prepare(self, module: Module, needs: Needs = EVERYTHING) -> None:
        self._ids.prepare(module, self._runtimes.remapped(module), needs)

    def _rule(self, word: int) -> Rule:
        word = self._ids.placed(word, exact=True)
        return self._ids.tables.rule_at(words.module_of(word), words.offset_of(word))

    def _locate(self, word: int) -> Location:
        exact = bool(word & words.EXACT)
        placed = self._ids.placed(word, exact=exact)
        module, image, base = self._ids.origin(words.module_of(placed))
        offset = words.offset_of(placed)
        address = base + offset
        if module:
            # A return address can be the first byte past its segment.
            found = module.address_of(offset - (not exact))
            image, address = module.image, offset if found is None else found + (not exact)
        assert image is not None
        location = self._locations[word] = Location(
            image, address, exact, bool(word & words.GUESSED)
        )
        return location
