"""Puts unwind tables into the kernel: what a trace needs at once, and the rest when it does."""

from __future__ import annotations

import threading
import time
from array import array
from collections.abc import Callable, Iterable, Set
from functools import lru_cache

from dtl.abi.headers import header
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.binary.moved_code import code_size
from dtl.kernel.maps import Maps
from dtl.unwind import pages, rules
from dtl.unwind.pages import PAGE_BYTES, TREE_PAGES
from dtl.unwind.rules import Kind, Rule, total_size
from dtl.unwind.tables import Table, Trees

_C = header("vma.h")
_SPAN = _C["MODULE_SPAN"]
_WANTED_AT = _C.struct("walk_totals").offset("wanted")
_WANTED = slice(_WANTED_AT, _WANTED_AT + 8 * _C["WANTED_SLOTS"])
_NONE_WANTED = bytes(8 * _C["WANTED_SLOTS"])
_KEPT_TABLES = 32
_MOSTLY = 4  # a module with less than one byte in so many in its regions is mostly described
# A library brings others, and a build would slow the threads that are held for those. So it waits
# until none has come for this many seconds, or else for this many in all.
_LULL, _LONGEST_DELAY = 0.1, 1.0


class Needs(NamedTuple):
    is_urgent: bool = False  # a thread waits, or walks are being deferred
    touched: Callable[[int, int], bool] | None = None  # whether code between two addresses has run
    is_program: bool = False


EVERYTHING = Needs()


class Chore(NamedTuple):
    number: int  # of the module
    tree: int


class _Loaded:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # held while a tree is built
        self.trees: set[int] = set()
        self.lacks: set[int] = {pages.WHOLE}
        self.is_usable = False


class TableLoader:
    """Any thread may call it. Modules are known by their ids."""

    def __init__(
        self,
        maps: Maps,
        module_of: Callable[[int], Module | None],
        table_of: Callable[[int, Module], Table],
    ) -> None:
        self._maps, self._module_of = maps, module_of
        self._table = lru_cache(maxsize=_KEPT_TABLES)(table_of)
        self._loaded: dict[int, _Loaded] = {}
        self._lock = threading.Lock()  # for the chores
        self._missed: dict[Chore, None] = {}
        self._later: dict[Chore, float] = {}  # with the time at which each is due
        self._last_load = 0.0

    def rule_at(self, number: int, offset: int) -> Rule:
        module = self._module_of(number)
        return self._table(number, module).rule_at(offset) if module else rules.GUESS

    def load(self, number: int, needs: Needs = EVERYTHING) -> None:
        """On return, walks can go through the module."""
        loaded = self._loaded.setdefault(number, _Loaded())
        if loaded.is_usable and (needs.is_urgent or not loaded.lacks):
            return
        module = self._module_of(number)
        with loaded.lock:
            if module is None:
                self._put(number, {pages.WHOLE: pages.pack_tree([0], [rules.GUESS])})
            elif not (needs.is_urgent and self._load_provisional(number, module)):
                self._load_whole(number, module, needs)
            loaded.is_usable, self._last_load = True, time.monotonic()

    def cover(self, number: int, offsets: Iterable[int]) -> None:
        """Loads the trees that these offsets in the file need."""
        loaded, module = self._loaded.get(number), self._module_of(number)
        if not (loaded and module and loaded.lacks):
            return
        table = self._table(number, module)
        for offset in offsets:
            if pages.WHOLE in loaded.lacks and table.describes(offset):
                continue
            self.do(Chore(number, pages.WHOLE))
            if (rule := pages.rule_in(table.outline.tree, offset)).kind is Kind.REGION:
                self.do(Chore(number, rule.offset))

    def poll(self) -> bool:
        """Notes the trees that walks have missed. Gives whether a chore is due."""
        totals = self._maps["walk_totals"].memory
        with self._lock:
            if (keys := totals[_WANTED]) != _NONE_WANTED:
                totals[_WANTED] = _NONE_WANTED
                for number, page in (divmod(key, _SPAN) for key in array("Q", keys)):
                    tree = page // TREE_PAGES
                    chore = Chore(number, pages.WHOLE if tree == pages.PROVISIONAL else tree)
                    if number in self._loaded and chore.tree in self._loaded[number].lacks:
                        self._missed[chore] = None
            return self._due() is not None

    def next_chore(self) -> Chore | None:
        with self._lock:
            if chore := self._due():
                self._missed.pop(chore, None)
                self._later.pop(chore, None)
            return chore

    def do(self, chore: Chore) -> None:
        number, tree = chore
        loaded = self._loaded.get(number)
        if not (loaded and tree in loaded.lacks and (module := self._module_of(number))):
            return
        with loaded.lock:
            if tree == pages.WHOLE:
                self._load_whole(number, module, Needs(is_urgent=True))
            else:
                self._put(number, {tree: self._table(number, module).region(tree)})

    def abandon(self) -> None:
        """Drops the chores."""
        with self._lock:
            self._missed.clear()
            self._later.clear()

    def unload(self, numbers: Set[int]) -> None:
        if not (gone := {number for number in numbers if self._loaded.pop(number, None)}):
            return
        with self._lock:
            self._missed = {each: None for each in self._missed if each.number not in gone}
            self._later = {each: at for each, at in self._later.items() if each.number not in gone}
        self._table.cache_clear()
        tables = self._maps["unwind_tables"]
        keys = [key for packed, _ in tables.batches() for key in array("Q", packed)]
        tables.delete_many([_packed([key]) for key in keys if key // _SPAN in gone])
        cached = self._maps["rule_cache"]
        cached.update(bytes(cached.spec.key_size), bytes(cached.spec.value_size))

    def _due(self) -> Chore | None:
        now = time.monotonic()
        is_quiet = now - self._last_load > _LULL
        due = (chore for chore, at in self._later.items() if is_quiet or at <= now)
        return next(iter(self._missed), None) or next(due, None)

    def _put_off(self, chore: Chore) -> None:
        with self._lock:
            self._later.setdefault(chore, time.monotonic() + _LONGEST_DELAY)

    def _load_provisional(self, number: int, module: Module) -> bool:
        if self._loaded[number].is_usable:  # another thread was first
            return True
        if trees := self._table(number, module).provisional():
            self._put(number, trees)
            self._put_off(Chore(number, pages.WHOLE))
        return bool(trees)

    def _load_whole(self, number: int, module: Module, needs: Needs) -> None:
        loaded, table = self._loaded[number], self._table(number, module)
        regions = dict(enumerate(table.outline.regions, pages.FIRST_REGION))
        loaded.lacks |= regions.keys() - loaded.trees
        size = code_size(module)
        is_needed = _MOSTLY * sum(total_size(each.gaps) for each in regions.values()) > size
        # A child of fork has not touched the code of its outer frames.
        touched = None if is_needed and needs.is_program else needs.touched
        for tree, (gaps, _) in regions.items():
            if tree in loaded.trees:
                continue
            if not table.has_built(tree):
                if needs.is_urgent and not is_needed:
                    self._put_off(Chore(number, tree))
                    continue
                if touched and not any(touched(x.start, x.end) for x in gaps):
                    continue
            self._put(number, {tree: table.region(tree)})
        if pages.WHOLE not in loaded.trees:
            self._put(number, table.whole())

    def _put(self, number: int, trees: Trees) -> None:
        loaded, tables = self._loaded[number], self._maps["unwind_tables"]
        for tree, data in trees.items():
            if tree in loaded.trees:
                continue
            root = number * _SPAN + tree * TREE_PAGES
            try:
                if others := range(root + 1, root + len(data) // PAGE_BYTES):
                    tables.update_packed(_packed(others), data[PAGE_BYTES:])
                if data:  # a file that was overwritten has no sections
                    tables.update(_packed([root]), data[:PAGE_BYTES])
            finally:  # if the map is full, that is said once
                loaded.trees.add(tree)
                loaded.lacks.discard(tree)


def _packed(keys: Iterable[int]) -> bytes:
    return array("Q", keys).tobytes()
