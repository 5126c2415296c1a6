"""Frees the ids and unwind tables of code that no process maps and no stack has.

An id goes in two steps, with a search for handles between them. It is first retired: the kernel can
no longer find it, and announces the mapping afresh if it meets it again. If the next search shows
it in no stack and no variable, then nothing can hold it, and it is free for another mapping.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Set
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.kernel.maps import Maps
from dtl.model.frames import Image
from dtl.process import procfs

if TYPE_CHECKING:
    from dtl.collect.stack_modules import Holding, ModuleIds

_C = header("mapping_keys.h")
_KNOWN_MAPPING = _C.struct("known_mapping").codec("id")
_TURN = _C.struct("spare_ids").codec("turn")
_SLOTS, _SLOTS_AT = _C["SPARE_IDS"], _C.struct("spare_ids").offset("ids")
_KEPT_MODULES = 32  # a program that is run again and again need not be read each time
_IDS_A_MODULE = 8  # a file gets another whenever its inode changes, as by a new link


class IdleModules:
    """Knows which modules were in use last."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._by_use: dict[Module, None] = {}

    def find(self, busy: Set[Module], images: Collection[Image]) -> set[Module]:
        """Those that can go. `images` are those with frames that have yet to be named."""
        present = dict.fromkeys(self._modules)
        busy = self._modules.in_use() | busy
        order = {each: None for each in (*self._by_use, *present) if each in present}
        idle = [each for each in order if each not in busy]
        self._by_use = dict.fromkeys([*idle, *(each for each in order if each in busy)])
        return {each for each in idle[:-_KEPT_MODULES] if not (images and each.image in images)}


class Recycler:
    def __init__(self, maps: Maps, ids: ModuleIds) -> None:
        self._maps, self._ids = maps, ids
        self._spare: list[int] = []

    def busy(self, seen: Set[int]) -> set[Module]:
        """The modules that stacks have, and those of which a live process has copies."""
        alive = set(procfs.everyone())
        return {
            module
            for number, holding in self._ids.holdings().items()
            if number in seen or holding.pid in alive
            for module in holding.modules
        }

    def recycle(self, seen: Set[int], idle: Set[Module]) -> Mapping[int, Holding]:
        """`seen` has the ids that a search has just found. Gives the ones that are now free."""
        table = self._maps["mapping_ids"]
        published = [(key, _KNOWN_MAPPING.unpack_from(value)[0]) for key, value in table.items()]
        self._ids.poll()
        findable = {number for _, number in published}
        needed = {
            number
            for number, holding in self._ids.holdings().items()
            if number >= _C["FIRST_OWN_ID"] and idle.isdisjoint(holding.modules)
        }
        freed = self._ids.release(self._ids.retired - seen - findable - needed)
        self._spare += (number for number in freed if number < _C["FIRST_OWN_ID"])
        self._offer_spare_ids()
        holdings = self._ids.holdings()
        # The id that announces a program whose code was replaced stands for nothing.
        unused = {each for each in findable - holdings.keys() if each < _C["FIRST_OWN_ID"]}
        unused |= _unused(holdings, idle) - seen
        table.delete_many([key for key, number in published if number in unused])
        self._ids.retire(unused)
        return freed

    def _offer_spare_ids(self) -> None:
        """The kernel only empties slots, and this fills only empty ones."""
        memory = self._maps["spare_ids"].memory
        (turn,) = _TURN.unpack_from(memory)
        with memoryview(memory) as whole, whole[_SLOTS_AT:].cast("Q") as slots:
            for slot in itertools.chain(range(turn % _SLOTS, _SLOTS), range(turn % _SLOTS)):
                if self._spare and not slots[slot]:
                    slots[slot] = self._spare.pop()


def _unused(holdings: Mapping[int, Holding], idle: Set[Module]) -> set[int]:
    alive, found = set(procfs.everyone()), set()
    newer: Counter[tuple[Module, ...]] = Counter()
    for number, (modules, pid, _) in reversed(list(holdings.items())):
        if pid:
            is_used = pid in alive
        elif number >= _C["FIRST_OWN_ID"]:
            is_used = idle.isdisjoint(modules)
        else:
            newer[modules] += 1
            is_used = bool(modules) and idle.isdisjoint(modules) and newer[modules] <= _IDS_A_MODULE
        if not is_used:
            found.add(number)
    return found
