"""One session's processes: attaching, launching, holding and letting go."""

from __future__ import annotations

import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from dtl.abi.linkage import Hook
from dtl.base.errors import DtlError, Warn
from dtl.process import hooks, procfs, ptrace, startup
from dtl.process.family import Change, Family, OnChange
from dtl.process.holds import Guard, Holds, Refused, refusal
from dtl.process.spawn import Child, Streams, execs_to_run, inheritance, split_command
from dtl.process.target import Target, open_target
from dtl.process.tracer import Tracer
from dtl.process.watcher import Watcher

if TYPE_CHECKING:
    from dtl.process.cgroups import Cgroup

_SECONDS_TO_DIE = 5
_SECONDS_TO_LOAD = 0.05  # allowed to a launched program that cannot be held


class Processes:
    """A target that is only attached is never stopped, or touched by ptrace, until `hold` or
    `keep`."""

    def __init__(self, warn: Warn) -> None:
        inheritance()
        self._warn = warn
        self.cgroups: tuple[Cgroup, ...] = ()  # whose processes are targets
        self._family = Family(lambda pid: self._follows or self.is_in_cgroups(pid))
        self._follows = False  # every descendant is a target, wherever it is
        self._named: set[Target | None] = set()  # as opposed to descendants, and cgroups' members
        self._caught: list[Target] = []
        self._launched: list[Target] = []
        self._refused: dict[int, str] = {}  # by pid: why it is not held
        self._at_start: set[Target] = set()
        self._tracer: Tracer | None = None
        self._holds = Holds(self._family)
        self._watcher: Watcher | None = None
        self._on_change: OnChange = lambda pid, change: None
        self._one_change, self._one_tracer = threading.Lock(), threading.Lock()
        self._failure: Exception | None = None
        self.for_probes = True  # or else the targets will only be looked at

    def attach(self, pid: int) -> Target:
        if (known := self._family.get(pid)) and not known.exited:
            self._named.add(known)
            return known
        self._named.add(target := open_target(pid, for_probes=self.for_probes))
        self._family.add(target)
        if self._holds.on_change:
            self._traced().run(partial(self._seize, self._holds, [target]))
        return target

    def launch(self, command: str | Sequence[str], *, streams: Streams | None = None) -> Target:
        """Starts a program, which waits for `release` with its libraries loaded.

        Given `streams`, it has those in place of dtl's, and a session of its own.
        """
        child = Child(split_command(command) if isinstance(command, str) else command, streams)
        target = child.target
        self._launched.append(target)
        self._named.add(target)
        self._family.add(target)
        try:
            self._traced().run(partial(self._start, child))
        except startup.Ended:
            child.check_exec()
            target.wait(_SECONDS_TO_DIE)
            raise DtlError(
                f"{child.name} {target.describe_end()} while it was being loaded"
            ) from None
        finally:
            child.close()
        return target

    def catch(self, pid: int, tid: int, allow: Callable[[], None], execs: int) -> Target | None:
        """Takes a process whose thread waits in exec for `allow`. It then waits for `release`.

        None if the exec fails.
        """
        from dtl.process.catching import Outcome, catch

        def job() -> None:
            try:
                if not (outcome := catch(tracer, pid, tid, allow, execs)):
                    return
                self._at_start.add(target)
                problem = "" if outcome is Outcome.AT_START else "it got ahead of dtl"
            except Refused as reason:
                time.sleep(_SECONDS_TO_LOAD)
                problem = str(reason)
            if problem:
                self._warn(
                    f"cannot hold pid {pid} at its start: {problem}; first calls may be missed"
                )
            self._caught.append(target)
            self._named.add(target)
            self._family.add(target)

        try:
            target, tracer = Target(pid), self._traced()
        except ProcessLookupError:
            return None
        try:
            tracer.run(job)
        finally:
            if target not in self._caught:
                target.close()
        return target if target in self._caught else None

    def add_cgroups(self, cgroups: Sequence[Cgroup]) -> None:
        """Their present processes become targets. Later ones take `adopt` or `admit`."""
        _allow_descriptors()
        self.cgroups += tuple(cgroups)
        self._holds.follow |= self.is_holding
        for pid in sorted(self.cgroup_members(), key=procfs.started):
            if (target := self._family.adopt(pid)) and self.is_holding:
                self._traced().run(partial(self._seize, self._holds, [target]))

    def cgroup_members(self) -> set[int]:
        return {pid for cgroup in self.cgroups for pid in cgroup.members()}

    def is_in_cgroups(self, pid: int) -> bool:
        """If dtl is in one itself, so are the compilers that it runs, which do not count."""

        def is_inside(pid: int) -> bool:
            return any(cgroup.holds(pid) for cgroup in self.cgroups)

        own = os.getpid()
        return is_inside(pid) and not (
            procfs.status(pid).get("PPid") == str(own) and is_inside(own)
        )

    def adopt(self, pid: int) -> bool:
        """For a newcomer to a cgroup, while nothing is held. Gives whether it is new."""
        return self._family.adopt(pid) is not None

    def admit(self, pid: int, *, stopped: bool) -> list[int]:
        """Likewise, on the tracer's thread, while targets are held. Gives the pids it announced.

        One that dtl has `stopped` has new code, and is spared the SIGCONT that is about to come.
        """
        target = self._family.adopt(pid) or (self._family.get(pid) if stopped else None)
        seized = [each.pid for each in self._seize(self._holds, [target] if target else [])]
        if stopped and target and pid not in self._refused:
            self._holds.continued.add(pid)
        for each in seized:
            self._announce(each, Change.FORK)
        return seized

    def dismiss(self, pid: int) -> None:
        """Lets go of a process that has left the cgroups, if that was all that made it a target."""
        target = self._family.get(pid)
        if target and not (
            self._follows or self.is_named(pid) or self.is_in_cgroups(pid) or target.exited
        ):
            self._family.remove(pid)
            if self.is_holding:
                self._traced().run(self._holds.reconsider)

    def hold(self, on_change: OnChange, *, follow: bool) -> Hook:
        """From now on, a thread that changes its process waits until `on_change` returns.

        That is called on another thread, one call at a time, and `release` and `close` wait for
        it. Mappings are noticed once the returned hook is attached. With `follow`, the present
        descendants have become targets on return, and later ones are announced.
        """
        tracer = self._traced()
        if not self._holds.on_change:
            self._on_change = on_change
            if follow:
                _allow_descriptors()
            self._follows = follow
            self._holds.follow, self._holds.on_change = follow or bool(self.cgroups), self._announce
            running = [target for target in self._family.living() if target not in self._at_start]
            tracer.run(partial(self._seize, self._holds, running))
        return hooks.hold_hook(tracer.tid)

    def let_go(self) -> None:
        """Undoes `hold`. It is for `on_change` to call."""
        self._holds.let_go()

    @property
    def is_holding(self) -> bool:
        return self._holds.on_change is not None

    def set_guard(self, guard: Guard) -> None:
        """It is asked about the processes that are held, as well as those that are kept."""
        self._holds.guard = guard

    def keep(self, target: Target, *, stopped: bool = False) -> str:
        """Traces a process for the guard, until it calls exec. Gives why it cannot, or "".

        If the guard has `stopped` it, the program is spared the SIGCONT that is about to come.
        """
        holds, pid = self._holds, target.pid
        refusals = [self._refused[pid]] if holds.announces(pid) and pid in self._refused else []

        def seize() -> None:
            try:
                self._attend(holds)
                holds.seize(target)
            except Refused as reason:
                holds.guarded.discard(pid)
                refusals.append(str(reason))

        is_settled = holds.wants(pid) or self.is_at_start(pid)
        holds.guarded.add(pid)
        if not is_settled:
            self._traced().run(seize)
        if stopped and not refusals:
            holds.continued.add(pid)
        return "".join(refusals)

    def as_tracer(self, job: Callable[[], None]) -> None:
        """Does a job on the tracer's thread, which may first finish a call of `on_change`."""
        self._traced().run(job)

    def is_traced(self, pid: int) -> bool:
        return self._holds.wants(pid)

    def is_launched(self, pid: int) -> bool:
        return any(target.pid == pid and not target.exited for target in tuple(self._launched))

    def is_at_start(self, pid: int) -> bool:
        """Whether it still waits for `release`."""
        return any(target.pid == pid for target in tuple(self._at_start))

    def saw_start(self, pid: int) -> bool:
        """Whether it was launched or caught."""
        return self.is_launched(pid) or self._family.get(pid) in self._caught

    def is_named(self, pid: int) -> bool:
        return self._family.get(pid) in self._named

    def has(self, pid: int) -> bool:
        return self._family.get(pid) is not None

    def release(self) -> None:
        """Lets the launched programs run."""
        if self._at_start:
            self._traced().run(self._release)

    def pids(self) -> list[int]:
        """The targets that are running, in the order in which they became targets."""
        return [target.pid for target in self._family.living()]

    def fileno(self) -> int:
        """Readable when `collect` has something to return."""
        return self._family.fileno()

    def collect(self) -> list[Target]:
        """The targets that have exited since the last call. Raises what `on_change` raised."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        return self._family.collect()

    def close(self) -> None:
        """Lets go of every process, and kills those that were launched. All can start anew."""
        self.cgroups = ()
        for target in self._launched:
            target.send_signal(signal.SIGKILL)
        if self._tracer:
            self._tracer.close()
        if self._watcher:
            self._watcher.close()
        self._tracer = self._watcher = None
        guard, self._holds = self._holds.guard, Holds(self._family)
        self._holds.guard = guard
        self._at_start.clear()
        self._named.clear()
        self._caught.clear()
        self._follows = False
        while self._launched:
            self._launched.pop().wait(_SECONDS_TO_DIE)
        self._family.close()

    def _traced(self) -> Tracer:
        with self._one_tracer:
            self._tracer = self._tracer or Tracer()
            return self._tracer

    def _announce(self, pid: int, change: Change) -> None:
        with self._one_change:
            try:
                self._on_change(pid, change)
            except Exception as failure:  # the target must go on, whatever went wrong
                self._failure = self._failure or failure

    # The rest runs on the tracer's thread.

    def _start(self, child: Child) -> None:
        target = child.target
        try:
            ptrace.seize(target.pid, startup.OPTIONS)
        except OSError:
            self._warn(f"cannot hold {child.name}: {refusal(target.pid)}; it starts untraced")
            child.proceed()
            child.check_exec()
            time.sleep(_SECONDS_TO_LOAD)
            return
        child.proceed()
        startup.run_to_start(self._traced(), target.pid, execs_to_run(child.path))
        self._at_start.add(target)

    def _release(self) -> None:
        while self._at_start:
            target = self._at_start.pop()
            with suppress(ProcessLookupError):
                if self._holds.wants(target.pid):
                    self._attend(self._holds)
                    self._holds.take_over(target)
                else:
                    ptrace.detach(target.pid)

    def _seize(self, holds: Holds, targets: list[Target]) -> list[Target]:
        """A parent is seized before its children are listed, so that none is born unseen."""
        for target in targets:  # which grows meanwhile
            try:
                self._attend(holds)
                holds.seize(target)
                self._refused.pop(target.pid, None)
            except Refused as reason:
                self._refused[target.pid] = str(reason)
                self._warn(
                    f"cannot hold pid {target.pid}: {reason}; carrying on without, so the first"
                    " calls of a new library or process may be missed"
                )
                self._watcher = self._watcher or Watcher(self._family, self._announce, holds.follow)
                self._watcher.add(target)
            if holds.follow:
                targets += self._family.adopt_children(target)
        return targets

    def _attend(self, holds: Holds) -> None:
        self._traced().attend(partial(self._on_report, holds))

    def _on_stop(self, holds: Holds, report: ptrace.Report) -> None:
        try:
            holds.on_stop(report)
        except (ProcessLookupError, ChildProcessError):  # killed while it was stopped
            raise
        except OSError as failure:  # as when descriptors run out; the thread must go on
            self._failure = self._failure or failure
            ptrace.detach(report.tid, report.signal)

    def _on_report(self, holds: Holds, report: ptrace.Report) -> None:
        if not report.ended:
            return self._on_stop(holds, report)
        holds.forget(report.tid)
        # Taking the report of dtl's own child reaps it, so its target must be the one to take it.
        target = self._family.get(report.tid)
        if target is None or target.status is None:
            ptrace.discard_report(report.tid)
        return None


def _allow_descriptors() -> None:
    """Each target takes a few."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
