"""The sched provider: threads leaving a CPU, getting one, and being woken."""

from __future__ import annotations

from dtl.abi.linkage import Library
from dtl.binary.btf import tracepoint_arguments
from dtl.providers.base import Needs, Probe
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import PROCESS, THREAD, Event, EventProvider, Source

_SWITCH = Source("dtl_sched_switch", "sched_switch")
_SWITCHED = Source("dtl_sched_exit", "sched_exit_tp")

_OF_THE_RUNNING_THREAD = {
    Needs.THREAD: "self-> variables",
    Needs.USER_STACK: "ustack()",
    Needs.KERNEL_STACK: "stack()",
    Needs.REGISTERS: "uregs[]",
    Needs.USER_MEMORY: "the process's memory",
}


def _runs_in_incoming_thread() -> bool:
    return tracepoint_arguments(_SWITCHED.tracepoint) is not None


class SchedProvider(EventProvider):
    name = "sched"
    skipped = ("sched_",)
    events = (
        Event("on-cpu", (_SWITCH, _SWITCHED)),
        Event("off-cpu", (_SWITCH,), (THREAD, PROCESS)),
        Event("wakeup", (Source("dtl_sched_waking", "sched_waking"),), (THREAD, PROCESS)),
    )

    def library(self) -> Library:
        return Library(constants={"has_sched_exit": _runs_in_incoming_thread()})

    def refuse(self, probe: Probe, needs: Needs) -> str:
        wrong = [what for need, what in _OF_THE_RUNNING_THREAD.items() if needs & need]
        if probe.name != "on-cpu" or not wrong or _runs_in_incoming_thread():
            return ""
        return (
            f"before Linux 6.16, on-cpu cannot reach {wrong[0]} of the incoming thread;"
            " save what you need at off-cpu, in an array keyed by tid"
        )


DECLARATION = Declaration(("sched",), SchedProvider, by_name("sched"), range(1200, 1300))
