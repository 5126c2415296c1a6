"""The proc provider: processes and threads being made and ending, exec, and signals."""

from __future__ import annotations

import os
from collections.abc import Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec
from dtl.binary.btf import tracepoint_arguments
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import INT, PROCESS, THREAD, Event, EventProvider, Parameter, Source
from dtl.providers.sched import SWITCHED, runs_in_incoming_thread

_FORK = Source("dtl_proc_fork", "sched_process_fork")
_EXIT = Source("dtl_proc_exit", "sched_process_exit")
_EXEC_ENTRY = Source("dtl_proc_exec", "sys_enter")
_EXEC_PREPARE = Source("dtl_proc_exec_prepare", "sched_prepare_exec")
_EXEC_SUCCESS = Source("dtl_proc_exec_success", "sched_process_exec")
_EXEC_FAILURE = Source("dtl_proc_exec_failure", "sys_exit")
_SIGNAL_SEND = Source("dtl_proc_signal_send", "signal_generate")
_SIGNAL_HANDLE = Source("dtl_proc_signal_handle", "signal_deliver")
_SIGNAL_CLEAR = Source("dtl_proc_signal_clear", "sys_exit")
_FIRST_RUN = Source("dtl_proc_first_run", SWITCHED)
_CLONE_RETURN = Source("dtl_proc_clone_return", "sys_exit")

_PATH = Parameter("char *", "string")
_SIGINFO = Parameter("struct kernel_siginfo *", "siginfo_t *")


class ProcProvider(EventProvider):
    name = "proc"
    skipped = ("sched_", "signal_", "sys_")
    events = (
        Event("create", (_FORK,), (PROCESS,)),
        Event("exec", (_EXEC_ENTRY, _EXEC_PREPARE, _EXEC_SUCCESS, _EXEC_FAILURE), (_PATH,)),
        Event("exec-success", (_EXEC_SUCCESS,)),
        Event("exec-failure", (_EXEC_FAILURE,), (INT,)),
        Event("exit", (_EXIT,), (INT,), functions=("proc_exit",)),
        Event("lwp-create", (_FORK,), (THREAD, PROCESS)),
        Event("lwp-exit", (_EXIT,)),
        Event("signal-send", (_SIGNAL_SEND,), (THREAD, PROCESS, INT)),
        Event("signal-handle", (_SIGNAL_HANDLE,), (INT, _SIGINFO, Parameter("void *"))),
        Event("start", (_FIRST_RUN,)),
        Event("lwp-start", (_FIRST_RUN,)),
        Event("signal-discard", (_SIGNAL_SEND, _SIGNAL_HANDLE), (THREAD, PROCESS, INT)),
        Event("signal-clear", (_SIGNAL_CLEAR,), (INT,)),
        Event("fault", (_SIGNAL_SEND,), (INT, _SIGINFO)),
    )

    def sources(self, event: Event) -> Sequence[Source]:
        """Only on x86 does a new thread pass the tracepoint at the end of a system call."""
        if _FIRST_RUN in event.sources and not runs_in_incoming_thread():
            return (_CLONE_RETURN,) if os.uname().machine == "x86_64" else ()
        return super().sources(event)

    def library(self) -> Library:
        attempt = header("proc.h").struct("exec_attempt")
        process = header("proc.h").struct("process_key")
        maps = (
            MapSpec("exec_attempts", MapKind.TASK_STORAGE, 4, attempt.size),
            MapSpec("exited_processes", MapKind.LRU_HASH, process.size, 1, 4096),
        )
        tells_last = tracepoint_arguments(_EXIT.tracepoint) == 2
        return Library((), maps, {"exit_tells_last": tells_last})


DECLARATION = Declaration(("proc",), ProcProvider, by_name("proc"), range(1100, 1200))
