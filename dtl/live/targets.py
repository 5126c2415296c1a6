"""The processes that the user named, as opposed to their descendants."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from dtl.abi.linkage import Hook
from dtl.base.errors import DtlError, Warn
from dtl.process import procfs
from dtl.process.control import Processes
from dtl.process.family import OnChange
from dtl.process.target import Target


class Targets:
    def __init__(self, warn: Warn) -> None:
        self.processes = Processes(warn)
        self.holding = False
        self._warn = warn
        self._named: list[Target] = []
        self._programs: dict[Target, bytes] = {}  # what exec gave each when it was attached

    def attach(self, pid: int) -> int:
        self._named.append(target := self.processes.attach(pid))
        self._programs[target] = procfs.program(pid)
        return pid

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
        changed = [t.pid for t, was in programs.items() if procfs.program(t.pid) != was]
        for target in self._named:
            target.check()
        for pid in changed:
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
