"""Reads back the stacks and code addresses that the unwinder has stored."""

from __future__ import annotations

import os
import struct

from dtl.base.errors import Warn
from dtl.binary.modules import Modules
from dtl.collect.stack_modules import ModuleIds
from dtl.config.options import Options
from dtl.kernel.maps import Maps
from dtl.model.frames import Location, RawStack
from dtl.unwind import rules, words
from dtl.unwind.ends import End
from dtl.unwind.library import library
from dtl.unwind.rules import Rule

_ID = struct.Struct("Q")
_CHUNK = struct.Struct("Q4H22Q")
_TOTALS = struct.Struct("24xQ16Q")  # the drops, and then how walks ended


class StackStore:
    """One session's user stacks. Any thread may call it."""

    def __init__(self, maps: Maps, modules: Modules, options: Options, warn: Warn) -> None:
        maps.declare(library(options).maps)
        self._maps, self._modules = maps, modules
        self._ids = ModuleIds(maps, modules, warn)
        self._locations: dict[int, Location] = {}

    def prepare(self, pid: int) -> None:
        """Loads the tables of all that a process has mapped, so that no walk has to wait."""
        for loaded in self._modules.loaded(pid):
            self._ids.prepare(loaded.module)

    def fileno(self) -> int:
        """Readable when `poll` has work."""
        return self._ids.fileno()

    def poll(self) -> None:
        """Takes up the modules that walks have met. It does not wait for their tables."""
        self._ids.poll()

    def stack(self, number: int) -> RawStack:
        """The stack with an id. 0, as in a variable that was never set, is an empty one."""
        if not number:
            return RawStack(())
        frames, end = self._read(number)
        known = self._locations
        locations = tuple([known.get(word) or self._locate(word) for word in frames])
        return RawStack(locations, "" if end is End.COMPLETE else end.text)

    def location(self, word: int) -> Location | None:
        """What dtl_locate found."""
        return self._locations.get(word) or self._locate(word) if word else None

    def drops(self) -> int:
        """Firings whose stack was not kept, for lack of room."""
        return self._totals()[0]

    def ends(self) -> dict[str, int]:
        """How many walks ended for each reason. They are counted only under -x stats."""
        counts = self._totals()[1:]
        return {end.text: counts[end] for end in End if counts[end]}

    def close(self) -> None:
        self._ids.close()

    def _totals(self) -> tuple[int, ...]:
        return _TOTALS.unpack_from(self._maps["walk_totals"].memory)

    def _read(self, number: int) -> tuple[list[int], End]:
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
        end, depth, limit = last
        if end != End.DEFERRED:
            return found, End(end or End.DROPPED)
        from dtl.unwind.walker import finish

        registers = rules.BY_MACHINE[os.uname().machine]
        return finish(found[:depth], found[depth:], limit, registers, self._rule)

    def _rule(self, word: int) -> Rule:
        return self._ids.table(words.module_of(word)).rule_at(words.offset_of(word))

    def _locate(self, word: int) -> Location:
        module, image, base = self._ids.origin(words.module_of(word))
        offset, exact = words.offset_of(word), bool(word & words.EXACT)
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
