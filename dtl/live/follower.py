"""Keeps the live probes up with the targets, as they load code, fork, exec, come and go."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from dtl.compile.compilation import Compilation
from dtl.live.targets import Targets
from dtl.live.tracing import Tracing
from dtl.process import procfs
from dtl.process.family import Change

if TYPE_CHECKING:
    from dtl.live.arrivals import Listener
    from dtl.live.cgroup_watch import CgroupWatch


class Follower:
    """`lock` guards the clauses and their probes. No method may be called with it held."""

    def __init__(
        self,
        tracing: Tracing,
        compilation: Compilation,
        targets: Targets,
        lock: AbstractContextManager[object],
        is_stopping: Callable[[], bool],
    ) -> None:
        self._tracing, self._compilation, self._targets = tracing, compilation, targets
        self._processes, self._context = targets.processes, compilation.providers.context
        self._lock, self._is_stopping = lock, is_stopping
        self._holds_to_end = False  # and not only until a runtime has started
        self._cgroups: CgroupWatch | None = None
        self._hinted: set[int] = set()

    def refresh(self) -> None:
        """Starts whatever the clauses, the options and the targets now call for."""
        targets, processes, tracing = self._targets, self._processes, self._tracing
        if (processes.pids() or processes.cgroups) and not targets.holding and self._needs_hold():
            hook = targets.hold(self._catch_up, follow=self._compilation.options.follow)
            with self._lock:
                tracing.hold(hook)
                if self._may_pass_libraries() and not tracing.files:
                    tracing.preparer.start_passing(tracing.maps, self._compilation.clauses)
                # Whatever was loaded or forked since the check has had no hold.
                tracing.follow(processes.pids())
        if processes.cgroups:
            self._watch_cgroups()
        if tracing.files:
            tracing.files.lock, tracing.files.is_stopping = self._lock, self._is_stopping
            tracing.files.start()
        with self._lock:
            self._note_several()
            self._hint_of_children()

    def check(self) -> None:
        """Raises what went wrong on another thread."""
        for listener in self._listeners():
            failure, listener.failure = listener.failure, None
            if failure:
                raise failure

    def close(self) -> None:
        for listener in self._listeners():
            listener.close()

    def _listeners(self) -> list[Listener]:
        return [each for each in (self._cgroups, self._tracing.files) if each]

    def _watch_cgroups(self) -> None:
        from dtl.live.cgroup_watch import CgroupWatch

        watch = self._cgroups = self._cgroups or CgroupWatch(
            self._targets, self._catch_up, self._is_probed, self._context.warn
        )
        if self._targets.holding:
            with self._lock:
                watch.catch_arrivals(self._tracing)
        watch.start(review=True)

    def _is_probed(self, pid: int) -> bool:
        with self._lock:
            return pid in self._tracing.uprobes

    def _needs_hold(self) -> bool:
        compilation, tracing = self._compilation, self._tracing
        if compilation.options.follow or compilation.awaits_code() or tracing.awaits_relocation:
            self._holds_to_end = True
        stacks, pids = tracing.stacks, self._processes.pids()
        if self._holds_to_end or not (stacks and all(map(self._processes.saw_start, pids))):
            return self._holds_to_end
        return any(map(stacks.awaits_runtime, pids))

    def _catch_up(self, pid: int, change: Change) -> None:
        with self._lock:
            if not self._is_stopping():
                if change is Change.THREAD_EXEC:  # the links were the old main thread's
                    self._tracing.forget(pid, wait=True)
                with self._context.modules.at_one_moment():
                    self._tracing.follow([pid])
                    self._pass_libraries(pid)
                self._note_several()
                if self._targets.holding:
                    # Just after an exec, nothing shows yet what the program will load.
                    self._holds_to_end |= change is not Change.LIBRARY
                    if not (self._holds_to_end or self._needs_hold()):
                        self._targets.let_go()

    def _pass_libraries(self, pid: int) -> None:
        if passing := self._tracing.preparer.passing:
            passing.note(self._context.modules.loaded(pid), self._tracing.stacks)

    def _may_pass_libraries(self) -> bool:
        """Only where programs come and go, and the clauses cannot change."""
        compilation = self._compilation
        is_fixed = not (self._context.may_change or compilation.is_provisional)
        return is_fixed and compilation.options.follow and not compilation.options.nolazy

    def _note_several(self) -> None:
        if self._targets.are_several:
            self._compilation.warn_of_several_targets()

    def _hint_of_children(self) -> None:
        """A server's first process often does none of the work, so it is said under -q too."""
        if self._compilation.options.follow or self._processes.cgroups:
            return
        pids = set(self._processes.pids())
        for pid, points in self._tracing.uprobes.items():
            if pid in pids - self._hinted and (others := set(procfs.children(pid)) - pids):
                self._hinted.add(pid)
                probed = {point.path: point.label for point in points}
                sharing = {child: label for child in others for label in self._among(child, probed)}
                if sharing:
                    who = f"{len(sharing)} children" if len(sharing) > 1 else "a child"
                    self._context.warn(
                        f"pid {pid} has {who} with {min(sharing.values())} too, where these probes"
                        " do not fire; -x follow traces children as well"
                    )

    def _among(self, pid: int, probed: dict[str, str]) -> list[str]:
        """The labels of those probed files that the process maps."""
        from dtl.binary.stand_ins import code_mappings

        inodes = {}
        for path, label in probed.items():
            with suppress(OSError):
                inodes[os.stat(path).st_ino] = label
        return [inodes[each.inode] for each in code_mappings(pid) if each.inode in inodes]
