"""Reads back the stacks and code addresses that the unwinder has stored."""

from __future__ import annotations

import os
import select
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from dtl.abi.headers import header
from dtl.base.errors import Warn
from dtl.binary.link_map import Loaded
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.collect.runtime_frames import RuntimeFrames
from dtl.collect.stack_modules import ModuleIds
from dtl.config.options import Options
from dtl.kernel.maps import Maps
from dtl.model.frames import Location, RawStack, RuntimeFrame
from dtl.runtimes.registry import RUNTIMES
from dtl.unwind import rules, words
from dtl.unwind.ends import End
from dtl.unwind.library import library
from dtl.unwind.rules import Rule
from dtl.unwind.runtime import Runtime

_C = header("walk_state.h")
_ID = struct.Struct("Q")
_CHUNK = _C.struct("chunk").codec("previous", "count", "end", "depth", "limit", "words")
_TOTALS = _C.struct("walk_totals")
_DROPS, _PASSED, _ENDS = map(_TOTALS.codec, ("drops", "runtimes_passed", "ends"))


def _reason(end: End) -> str:
    return "" if end is End.COMPLETE else end.text


class StackStore:
    """One session's user stacks. Any thread may call it."""

    def __init__(self, maps: Maps, modules: Modules, options: Options, warn: Warn) -> None:
        maps.declare(library(options, RUNTIMES).maps)
        self._maps, self._modules, self._warn = maps, modules, warn
        self._may_hint = not options.quiet
        self._runtimes = RuntimeFrames(RUNTIMES, maps, modules, warn, self._prepare)
        self._ids: ModuleIds = ModuleIds(maps, modules, warn, self._runtimes.table)
        self._locations: dict[int, Location] = {}
        self._work = select.epoll()
        for source in (self._ids, self._runtimes):
            self._work.register(source.fileno(), select.EPOLLIN)

    def prepare(self, pid: int, known: Sequence[Loaded] = ()) -> None:
        """Loads the tables of all that a process has mapped, so that no walk has to wait."""
        for loaded in known or self._modules.loaded(pid):
            self._prepare(loaded.module)
        self._runtimes.attach(pid)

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
        return any(runtime.name == name for runtime in self._runtimes.of_module(module))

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

    def stack(self, number: int) -> RawStack:
        """The stack with an id. 0, as in a variable that was never set, is an empty one."""
        if not number:
            return RawStack(())
        self._hint_of_jstack()
        frames, end = self._read(number)
        try:  # most stacks have only native frames, which others have had
            found = tuple(map(self._locations.__getitem__, cast("Sequence[int]", frames)))
        except KeyError:
            return RawStack(tuple(self._locate_each(frames)), _reason(end))
        return RawStack(found, _reason(end))

    def _locate_each(self, frames: Iterable[words.Stored]) -> Iterator[Location | RuntimeFrame]:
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

    def close(self) -> None:
        self._work.close()
        self._runtimes.close()
        self._ids.close()

    def _total(self, codec: struct.Struct) -> tuple[int, ...]:
        return codec.unpack_from(self._maps["walk_totals"].memory)

    def _hint_of_jstack(self) -> None:
        if self._may_hint and (passed := self._total(_PASSED)[0]):
            self._may_hint = False
            name = next(each.name for n, each in enumerate(RUNTIMES, 1) if passed >> n & 1)
            self._warn(f"ustack() shows machine frames; jstack() adds those of the {name} runtime")

    def _read(self, number: int) -> tuple[Sequence[words.Stored], End]:
        chunks = self._maps["stack_chunks"]
        found: list[int] = []
        last = None
        while number:
            chunk = chunks.lookup(_ID.pack(number))
            if chunk is None:
                return [], End.DROPPED
            number, count, *fields = _CHUNK.unpack(chunk)
            last = last or fields[:3]
            found[:0] = fields[3 : 3 + count]
        assert last is not None
        end, _, limit = last
        if not limit:
            return words.all_frames(found), End(end or End.DROPPED)
        from dtl.unwind.walker import finish

        registers = rules.BY_MACHINE[os.uname().machine]
        return finish(found, limit, End(end), registers, self._rule)

    def _prepare(self, module: Module) -> None:
        self._ids.prepare(module, self._runtimes.remapped(module))

    def _rule(self, word: int) -> Rule:
        word = self._ids.placed(word, exact=True)
        return self._ids.table(words.module_of(word)).rule_at(words.offset_of(word))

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
