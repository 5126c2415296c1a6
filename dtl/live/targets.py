"""What the user chose to trace, as opposed to the processes that came of it."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from dtl.abi.linkage import Hook
from dtl.abi.scope import Extent
from dtl.base.errors import DtlError, Warn, did_you_mean
from dtl.process import names, procfs
from dtl.process.control import Processes
from dtl.process.family import OnChange
from dtl.process.target import Target

if TYPE_CHECKING:
    from dtl.process.cgroups import Cgroup
    from dtl.process.waiting import NextRun

_LOOK_SECONDS = 0.05


class Targets:
    def __init__(self, warn: Warn) -> None:
        self.processes = Processes(warn)
        self.holding = False
        self._warn = warn
        self._named: list[Target] = []
        self._by_name: set[Target] = set()  # one of these may go while others remain
        self._programs: dict[Target, bytes] = {}  # what exec gave each when it was attached
        self._removed: set[Cgroup] = set()
        self._has_chosen = self._is_editable = False
        self._next_run: NextRun | None = None
        self._waiter: threading.Thread | None = None
        self._failure: Exception | None = None

    def reach(self) -> Extent:
        """A session that has never been given a target traces by file."""
        if self.processes.cgroups:
            return Extent.CGROUP
        return Extent.PROCESS if self._named or self._has_chosen else Extent.FILE

    @property
    def are_several(self) -> bool:
        return bool(self.processes.cgroups) or len(self.processes.pids()) > 1

    def first(self) -> int | None:
        """`$target`. It stays so after its exit, until another target is running."""
        running = (target for target in self._named if not target.exited)
        if self.processes.cgroups:
            return [*(each.pid for each in running), *self.processes.pids(), 0][0]
        return next((target.pid for target in (*running, *self._named[-1:])), None)

    # Processes

    def attach(self, process: int | str) -> None:
        """By its pid, or all that have this name."""
        self._require_not_waiting()
        if isinstance(process, int):
            self._attach(process)
            return
        found, refusals = [], []
        for pid in names.named(process):
            try:
                found.append(self._attach(pid))
            except DtlError as refusal:
                refusals += [refusal] if procfs.program(pid) else []  # else it has just exited
        if refusals and not found:
            raise refusals[0]
        if not found:
            guess = did_you_mean(process, names.running_names())
            advice = guess or "--wait traces the next run of a program"
            raise DtlError(f"no process is named '{process}'; {advice}")
        self._by_name.update(found)
        pids = ", ".join(str(target.pid) for target in found)
        self._warn(f"'{process}' is pid{'s' * (len(found) > 1)} {pids}")
        for left_out in refusals:
            self._warn(str(left_out))

    def _attach(self, pid: int) -> Target:
        self._named.append(target := self.processes.attach(pid))
        self._programs[target] = procfs.program(pid)
        return target

    def launch(self, command: str | Sequence[str], streams: tuple[int, int, int] | None) -> int:
        self._require_not_waiting()
        self._named.append(self.processes.launch(command, streams=streams))
        return self._named[-1].pid

    # Cgroups

    def attach_cgroups(self, kind: str, name: str, hint: Warn) -> None:
        """By the name of a "cgroup", a "unit" or a "container"."""
        from dtl.process import cgroups

        self._require_not_waiting()
        finders = {"cgroup": cgroups.by_path, "unit": cgroups.by_unit}
        found = finders.get(kind, cgroups.by_container)(name)
        self._has_chosen = True
        self.processes.add_cgroups(found)
        if kind != "cgroup":
            hint(f"the {kind} '{name}' is the cgroup {', '.join(each.path for each in found)}")

    def note_removed_cgroups(self) -> None:
        for cgroup in self.processes.cgroups:
            if cgroup not in self._removed and cgroup.is_gone:
                self._warn(f"the cgroup {cgroup.path} has been removed")
                self._removed.add(cgroup)

    # The next run of a program

    @property
    def awaited(self) -> str | None:
        """The program's path, until its run is being traced."""
        return run.path if (run := self._next_run) else None

    def wait_for(self, program: str, *, compiles: bool) -> None:
        """If dtl `compiles` meanwhile, the Python that it runs for that is not the one."""
        from dtl.process.waiting import NextRun

        self._require_not_waiting()
        if self.processes.pids() or self.processes.cgroups:
            raise DtlError("dtl cannot wait for a program while it has other targets")
        self._is_editable = compiles
        self._next_run, self._has_chosen = NextRun(program, self.processes, compiles), True

    def await_run(self, is_stopping: Callable[[], bool], then: Callable[[], None]) -> None:
        """Once the run has become a target, and is held at its start, it calls `then`."""
        run, target = self._next_run, None
        try:
            while run and run is self._next_run and not (target or is_stopping()):
                target = run.caught(_LOOK_SECONDS)
            if target and not is_stopping():
                self._named.append(target)
                then()
        finally:
            if run:
                run.cancel()
            if run is self._next_run and not is_stopping():
                self._next_run = None

    def await_run_elsewhere(
        self, is_stopping: Callable[[], bool], then: Callable[[], None]
    ) -> None:
        """Likewise, on a thread of its own. `check` raises what goes wrong there.

        An editable session only warns, as it has other clauses and their values to lose.
        """

        def serve() -> None:
            try:
                self.await_run(is_stopping, then)
            except Exception as failure:
                if self._is_editable and isinstance(failure, DtlError):
                    self._warn(str(failure))
                else:
                    self._failure = failure
                self.processes.release()

        self._waiter = threading.Thread(target=serve, name="dtl start", daemon=True)
        self._waiter.start()

    def check(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def stop_waiting(self) -> None:
        """On return, nothing more is caught or started."""
        run, self._next_run = self._next_run, None
        if self._waiter:
            self._waiter.join()
        if run:
            run.cancel()
            self.processes.close()
            run.join()

    def _require_not_waiting(self) -> None:
        if self.awaited:
            raise DtlError(f"dtl is waiting for {self.awaited}, and can take no other target")

    # Holding, and the end

    def hold(self, on_change: OnChange, *, follow: bool) -> Hook:
        self.holding = True
        return self.processes.hold(on_change, follow=follow)

    def let_go(self) -> None:
        self.holding = False
        self.processes.let_go()

    def require_running(self, *, same_program: bool = False) -> None:
        """A link names a process by its pid, so it is the right one only if that is still there.

        An exec since the attach is a warning, or an error if `same_program` is asked for.
        """
        programs, self._programs = self._programs, {}
        changed = [t for t, was in programs.items() if procfs.program(t.pid) != was]
        for target in self._named:
            if target not in self._by_name or not self.processes.pids():
                target.check()
        for pid in [target.pid for target in changed if not target.exited]:
            message = f"process {pid} called exec while dtl was attaching to it"
            if same_program:
                raise DtlError(f"{message}; try again")
            self._warn(f"{message}; only -x follow probes what is new in the new program")

    def all_gone(self) -> bool:
        """A cgroup that is empty can fill again."""
        cgroups = self.processes.cgroups
        is_left = not self._removed.issuperset(cgroups) or self.processes.pids()
        return bool(self._named or cgroups) and not is_left

    def exit_notice(self, target: Target, quiet: bool) -> str:
        """What to say of an exit. Death by a signal is worth a line even under -q."""
        if target in self._named and (not quiet or (target.status or 0) < 0):
            return f"pid {target.pid} {target.describe_end()}"
        return ""

    def kill_launched(self) -> None:
        for target in self._named:
            if target.launched:
                target.send_signal(signal.SIGKILL)

    def close(self) -> None:
        self.stop_waiting()
        self.processes.close()
        self.holding = False
