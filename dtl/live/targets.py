"""The processes that the user named, as opposed to their descendants."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from dtl.abi.linkage import Hook
from dtl.base.errors import DtlError, Warn, did_you_mean
from dtl.process import names, procfs
from dtl.process.control import Processes
from dtl.process.family import OnChange
from dtl.process.target import Target


class Targets:
    def __init__(self, warn: Warn) -> None:
        self.processes = Processes(warn)
        self.holding = False
        self._warn = warn
        self._named: list[Target] = []
        self._by_name: set[Target] = set()  # one of these may go while others remain
        self._programs: dict[Target, bytes] = {}  # what exec gave each when it was attached

    @property
    def are_several(self) -> bool:
        return len(self.processes.pids()) > 1

    def attach(self, process: int | str) -> None:
        """By its pid, or all that have this name."""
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
        self._named.append(self.processes.launch(command, streams=streams))
        return self._named[-1].pid

    def first(self) -> int | None:
        """`$target`. It stays so after its exit, until another target is running."""
        running = (target for target in self._named if not target.exited)
        return next((target.pid for target in (*running, *self._named[-1:])), None)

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
        return bool(self._named) and not self.processes.pids()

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
        self.processes.close()
        self.holding = False
