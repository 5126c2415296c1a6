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

from dtl.abi.linkage import Hook
from dtl.base.errors import DtlError, Warn
from dtl.process import hooks, ptrace, startup
from dtl.process.family import Change, Family, OnChange
from dtl.process.holds import Guard, Holds, Refused, refusal
from dtl.process.spawn import Child, Streams, inheritance, interpreter, split_command
from dtl.process.target import Target, open_target
from dtl.process.tracer import Tracer
from dtl.process.watcher import Watcher

_SECONDS_TO_DIE = 5
_SECONDS_TO_LOAD = 0.05  # allowed to a launched program that cannot be held


class Processes:
    """A target that is only attached is never stopped, or touched by ptrace, until `hold` or
    `keep`."""

    def __init__(self, warn: Warn) -> None:
        inheritance()
        self._warn = warn
        self._family = Family()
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
            return known
        target = open_target(pid, for_probes=self.for_probes)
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

    def hold(self, on_change: OnChange, *, follow: bool) -> Hook:
        """From now on, a thread that changes its process waits until `on_change` returns.

        That is called on another thread, one call at a time, and `release` and `close` wait for
        it. Mappings are noticed once the returned hook is attached. With `follow`, the present
        descendants have become targets on return, and later ones are announced.
        """
        tracer = self._traced()
        if not self._holds.on_change:
            self._on_change = on_change
            if follow:  # each descendant takes a few descriptors
                _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            self._holds.follow, self._holds.on_change = follow, self._announce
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

        is_settled = holds.wants(pid) or any(each.pid == pid for each in tuple(self._at_start))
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
        # The program that `#!/usr/bin/env NAME` means is NAME, not env.
        through_env = os.path.basename(interpreter(child.path)) == "env"
        startup.run_to_start(self._traced(), target.pid, execs=2 if through_env else 1)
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

    def _seize(self, holds: Holds, targets: list[Target]) -> None:
        """A parent is seized before its children are listed, so that none is born unseen."""
        while targets:
            target = targets.pop()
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
