"""Frees what a long trace no longer needs: stacks, modules, and the names of runtimes' functions.

docs/all-day.md says what is freed and when. A short or a small trace never pays for a search.
"""

from __future__ import annotations

import contextlib
import gc
import time
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.collect.delivery import Results
from dtl.live.departed import KEPT_PROCESSES
from dtl.live.tracing import Tracing

if TYPE_CHECKING:
    from dtl.collect.idle_modules import IdleModules
    from dtl.collect.stacks import Sighted

_FEW_STACKS = 8192
_FEW_MODULES, _FEW_PROCESSES, _FEW_IDS, _FEW_FUNCTIONS = 64, 512, 256, 2048
_REST = 2, 20  # times a search's CPU time: after one that freed every stack, and that freed none
_CODE_PERIOD, _CODE_REST = 1.0, 25  # the same for a search for code, and the least in seconds


class Reclaimer:
    """For the thread that reads the results, between two reads."""

    def __init__(self, tracing: Tracing, results: Results, modules: Modules) -> None:
        self._tracing, self._results, self._modules = tracing, results, modules
        # Where memory is short, the maps have fewer rows than maxstacks asks for.
        tables = filter(None, map(tracing.maps.get, ("stack_chunks", "kernel_stacks")))
        self._most = min([tracing.options.maxstacks, *(each.spec.entries for each in tables)])
        self._stacks_at, self._code_at = 0.0, time.monotonic() + _CODE_PERIOD
        self._probes_at = 0.0
        self._kept = self._drains = self._drops = 0  # at the last search
        self._code_sizes: tuple[int, ...] = ()
        self._idle: IdleModules | None = None

    def poll(self, probing: AbstractContextManager[object]) -> None:
        """`probing` keeps other threads from taking up modules."""
        now = time.monotonic()
        if now >= self._probes_at and len(self._tracing.departed) > 2 * KEPT_PROCESSES:
            self._free_probes(probing)
        with_code = now >= self._code_at and self._code_is_due()
        if not (with_code or self._stacks_are_due(now)):
            return
        from dtl.collect.handles import Unsettled

        started, before = time.thread_time(), self._tracing.stored_stacks()
        self._drains, self._drops = self._tracing.reader.drains, self._tracing.stack_drops()
        with contextlib.suppress(Unsettled):
            sighted = self._free_stacks(with_code)
            if with_code:
                with probing:
                    self._free_code(sighted)
        now, cost = time.monotonic(), time.thread_time() - started
        self._kept = self._tracing.stored_stacks()
        kept_share = min(self._kept / max(before, 1), 1)
        self._stacks_at = now + cost * (_REST[0] + (_REST[1] - _REST[0]) * kept_share)
        if with_code:
            self._code_at = now + max(_CODE_PERIOD, _CODE_REST * cost)

    def _free_probes(self, probing: AbstractContextManager[object]) -> None:
        from dtl.collect.handles import Search, Unsettled

        tracing, started = self._tracing, time.thread_time()
        with probing, contextlib.suppress(Unsettled):
            search = Search(tracing.maps, tracing.control, tracing.allocation, tracing.options)
            tracing.free_probes(search.probes(tracing.reader.unread))
        cost = time.thread_time() - started
        self._probes_at = time.monotonic() + max(_CODE_PERIOD, _CODE_REST * cost)

    def _stacks_are_due(self, now: float) -> bool:
        tracing = self._tracing
        stored, has_dropped = tracing.stored_stacks(), tracing.stack_drops() > self._drops
        if stored < max(min(_FEW_STACKS, self._most // 4), 1) and not has_dropped:
            return False
        is_filling = stored - self._kept > (self._most - self._kept) // 4
        if now < self._stacks_at and (tracing.reader.pending or not is_filling):
            return False
        if tracing.reader.drains != self._drains:
            return True
        from dtl.collect.handles import in_records

        if not (tracing.allocation.holders or in_records(tracing.allocation.layouts)):
            return False  # every stack is a key of a row that is still there
        return has_dropped or stored > self._kept * 9 // 8 or 2 * stored > self._most

    def _code_is_due(self) -> bool:
        stacks = self._tracing.stacks
        sizes = (*self._modules.sizes(), *(stacks.sizes() if stacks else (0, 0)))
        limits = _FEW_MODULES, _FEW_PROCESSES, _FEW_IDS, _FEW_FUNCTIONS
        is_large = any(size > limit for size, limit in zip(sizes, limits, strict=True))
        has_changed, self._code_sizes = sizes != self._code_sizes, sizes
        self._code_at = time.monotonic() + _CODE_PERIOD
        return (is_large and has_changed) or bool(stacks and stacks.has_retired())

    def _free_stacks(self, with_code: bool) -> Sighted | None:
        """Gives the code that the stacks and the handles have, if that is wanted."""
        from dtl.collect.handles import Search
        from dtl.collect.stacks import Sighted

        tracing = self._tracing
        user, kernel = tracing.stacks, tracing.kernel_stacks
        if not (user or kernel):
            return None
        search = Search(tracing.maps, tracing.control, tracing.allocation, tracing.options)
        sighted = Sighted() if user and with_code else None
        user_links = user.table.links(sighted.in_chunks if sighted else None) if user else {}
        kernel_links = kernel.table.links() if kernel else {}
        held: set[int] = set()
        for words in search.words(tracing.reader.unread):
            held.update(user_links.keys() & words, kernel_links.keys() & words)
            if sighted:
                sighted.in_handles(words)
        if tracing.allocation.holders:
            held.update(search.marked(user_links), search.marked(kernel_links))
        if user:
            user.sweep(user_links, held)
        if kernel:
            kernel.sweep(kernel_links, held)
        if user and sighted:
            sighted.in_chunks(b"".join(user.table.aside.values()))
            sighted.in_marks(search.marks)
        tracing.reader.forget_handles()
        return sighted

    def _free_code(self, sighted: Sighted | None) -> None:
        from dtl.collect.idle_modules import IdleModules

        self._idle = self._idle or IdleModules(self._modules)
        stacks, images = self._tracing.stacks, self._results.unnamed_images()
        busy: set[Module] = stacks.busy_modules(sighted) if stacks and sighted else set()
        idle = self._idle.find(busy, images)
        if idle and (passing := self._tracing.preparer.passing):
            passing.clear()
        if stacks and sighted:
            stacks.recycle(sighted, idle)
            with stacks.holding() as (modules, anonymous):
                idle -= modules
                self._modules.forget(idle, images | anonymous)
        else:
            self._modules.forget(idle, images)
        self._results.forget(idle)
        if idle:
            self._tracing.forget_modules()
            del idle
            gc.collect()  # a module and its indexes refer to each other
