"""The sched provider: threads waiting for a CPU, getting one, leaving it, and being woken."""

from __future__ import annotations

import time
from collections.abc import Collection

from dtl.abi.linkage import Library, MapKind, MapSpec
from dtl.binary.btf import member_offset, tracepoint_arguments
from dtl.providers.base import Needs, Probe
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import PROCESS, THREAD, Event, EventProvider, Parameter, Source

SWITCHED = "sched_exit_tp"
"""Since Linux 6.16: the end of the scheduler, in the thread that runs next."""

_MOST_QUEUED = 1 << 14

_SWITCH = Source("dtl_sched_switch", "sched_switch")
_SWITCHED = Source("dtl_sched_exit", SWITCHED)
_QUEUES = (
    _SWITCH,
    Source("dtl_sched_migrate", "sched_migrate_task"),
    Source("dtl_sched_wakeup", "sched_wakeup"),
    Source("dtl_sched_wakeup_new", "sched_wakeup_new"),
)

_SUBJECT = (THREAD, PROCESS)
_QUEUED = (*_SUBJECT, Parameter("int", "cpuinfo_t *"))
_AT_FRONT = Parameter("int", unavailable="Linux's run queues have no front and back")

_OF_THE_RUNNING_THREAD = {
    Needs.THREAD: "self-> variables",
    Needs.USER_STACK: "ustack()",
    Needs.KERNEL_STACK: "stack()",
    Needs.REGISTERS: "uregs[]",
    Needs.USER_MEMORY: "the process's memory",
}


def runs_in_incoming_thread() -> bool:
    return tracepoint_arguments(SWITCHED) is not None


class SchedProvider(EventProvider):
    name = "sched"
    skipped = ("sched_", "hrtimer_")
    events = (
        Event("on-cpu", (_SWITCH, _SWITCHED), functions=("resume",)),
        Event("off-cpu", (_SWITCH,), _SUBJECT, functions=("resume",)),
        Event("wakeup", (Source("dtl_sched_waking", "sched_waking"),), _SUBJECT),
        Event("sleep", (_SWITCH,)),
        Event("preempt", (_SWITCH,), functions=("preempt",)),
        Event("enqueue", _QUEUES, (*_QUEUED, _AT_FRONT)),
        Event("dequeue", _QUEUES, _QUEUED),
        Event("remain-cpu", (_SWITCHED,), functions=("swtch",)),
        Event("surrender", (Source("dtl_sched_surrender", "sched_set_need_resched_tp"),), _SUBJECT),
        Event("tick", (Source("dtl_sched_timer", "hrtimer_expire_entry"),), _SUBJECT),
    )
    left_out = {  # noqa: RUF012
        "change-pri": "no tracepoint reports a new priority; trace the system calls that set one",
        **dict.fromkeys(
            ("schedctl-nopreempt", "schedctl-preempt", "schedctl-yield"), "it has no schedctl"
        ),
        **dict.fromkeys(
            ("cpucaps-sleep", "cpucaps-wakeup"), "the throttling of a cgroup has no tracepoint"
        ),
    }

    def library(self) -> Library:
        return Library(constants={"has_sched_exit": runs_in_incoming_thread()})

    def library_for(self, names: Collection[str]) -> Library:
        from dtl.providers.kernel_builtins import UNSEEN

        follows = "enqueue" in names or "dequeue" in names
        # The scheduler's locks are held when it is written, so nothing may be allocated then.
        rows = _MOST_QUEUED if follows else 1
        queued = MapSpec("queued", MapKind.HASH, 8, 1, rows, preallocated=True, transient=True)
        return UNSEEN.join(Library((), (queued,), {"follows_queues": follows}))

    def lacks(self, event: Event) -> str:
        if event.name == "tick" and not _ticks_by_timer():
            return "a tick that a high-resolution timer drives"
        return super().lacks(event)

    def refuse(self, probe: Probe, needs: Needs) -> str:
        if probe.name == "enqueue" and needs & Needs.ARG0 << 3:
            return f"arg3 is left out: {_AT_FRONT.unavailable}"
        wrong = [what for need, what in _OF_THE_RUNNING_THREAD.items() if needs & need]
        if probe.name != "on-cpu" or not wrong or runs_in_incoming_thread():
            return ""
        return (
            f"before Linux 6.16, on-cpu cannot reach {wrong[0]} of the incoming thread;"
            " save what you need at off-cpu, in an array keyed by tid"
        )


def _ticks_by_timer() -> bool:
    """c/sched.h knows the tick's timer by its address, which it finds from the run queue's."""
    needed = (("per_cpu", "tick_cpu_sched"), ("per_cpu", "runqueues"), ("sched_entity", "cfs_rq"))
    precise = time.clock_getres(time.CLOCK_MONOTONIC) < 1e-6
    return precise and all(member_offset(*each) is not None for each in needed)


DECLARATION = Declaration(("sched",), SchedProvider, by_name("sched"), range(1200, 1300))
