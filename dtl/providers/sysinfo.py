"""The sysinfo provider: the events behind Solaris's statistics of system activity."""

from __future__ import annotations

from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import Source
from dtl.providers.statistics import MIGRATIONS, StatisticsProvider, statistic

_CALL = Source("dtl_sysinfo_call", "sys_enter")
_RETURN = Source("dtl_sysinfo_return", "sys_exit")
_NEW_TASK = Source("dtl_sysinfo_new_task", "task_newtask")
_SWITCH = Source("dtl_sysinfo_switch", "sched_switch")
_CONTENTION = Source("dtl_sysinfo_contention", "contention_begin")
_TRANSFER = Source("dtl_sysinfo_transfer", "block_bio_queue")


class SysinfoProvider(StatisticsProvider):
    name = "sysinfo"
    skipped = ("sys_", "task_", "sched_", "contention_", "block_", "cpu", "csd_", "module_")
    events = (
        *(statistic(n, _RETURN) for n in ("readch", "writech", "sysread", "syswrite", "procovf")),
        *(statistic(name, _CALL) for name in ("sysexec", "msg", "sema")),
        *(statistic(name, _NEW_TASK) for name in ("sysfork", "sysvfork", "nthreads")),
        *(statistic(name, _SWITCH) for name in ("pswitch", "inv_swtch")),
        statistic("cpumigrate", Source("dtl_sysinfo_migration", MIGRATIONS)),
        statistic("idlethread", Source("dtl_sysinfo_idle", "cpu_idle"), functions=("idle_enter",)),
        *(statistic(n, _TRANSFER) for n in ("phread", "phwrite", "bread", "bwrite", "bawrite")),
        *(statistic(n, _CONTENTION) for n in ("mutex_adenters", "rw_rdfails", "rw_wrfails")),
        statistic("xcalls", Source("dtl_sysinfo_cross_call", "csd_queue_cpu")),
        statistic("modload", Source("dtl_sysinfo_module_load", "module_load")),
        statistic("modunload", Source("dtl_sysinfo_module_free", "module_free")),
    )
    left_out = {  # noqa: RUF012
        **dict.fromkeys(
            ("lread", "lwrite"),
            "no tracepoint sees each use of a cached block; see bread and bwrite",
        ),
        **dict.fromkeys(
            ("ufsdirblk", "ufsiget", "ufsinopage", "ufsipage"),
            "these count the work of Solaris's UFS",
        ),
        **dict.fromkeys(
            ("rawch", "canch", "outch", "rcvint", "xmtint", "mdmint"),
            "terminals have no tracepoints",
        ),
        **dict.fromkeys(("intrblk", "intrunpin"), "an interrupt neither blocks nor pins a thread"),
        "namei": "the lookup of a path has no tracepoint",
        "trap": "of the processor's traps, only page faults have a tracepoint; see vminfo",
        "syscall": "write syscall:::entry",
    }


DECLARATION = Declaration(("sysinfo",), SysinfoProvider, by_name("sysinfo"), range(1850, 1930))
