"""The lockstat provider: waits for the kernel's own locks."""

from __future__ import annotations

import os

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec
from dtl.binary import btf
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import INT, Event, EventProvider, Parameter, Source
from dtl.providers.kernel_builtins import NESTING

_SOURCES = (
    Source("dtl_lockstat_begin", "contention_begin"),
    Source("dtl_lockstat_end", "contention_end"),
)
_MUTEX, _TIME = Parameter("struct mutex *"), Parameter("uint64_t")
_SPINNING = ("spin-spin", "rw-spin")
_UNCONTENDED = (
    "adaptive-acquire adaptive-release spin-acquire spin-release rw-acquire rw-release rw-upgrade"
    " rw-downgrade"
)


class LockstatProvider(EventProvider):
    name = "lockstat"
    skipped = ("contention_",)
    events = (
        Event("adaptive-block", _SOURCES, (_MUTEX, _TIME), functions=("mutex_enter",)),
        Event("adaptive-spin", _SOURCES, (_MUTEX, _TIME), functions=("mutex_enter",)),
        Event("adaptive-acquire-error", _SOURCES, (_MUTEX, INT)),
        Event("rw-block", _SOURCES, (Parameter("void *"), _TIME, INT), functions=("rw_enter",)),
        Event("rw-spin", _SOURCES, (Parameter("void *"), _TIME, INT)),
        Event("spin-spin", _SOURCES, (Parameter("void *"), _TIME), functions=("lock_set",)),
    )
    left_out = {  # noqa: RUF012
        **dict.fromkeys(_UNCONTENDED.split(), "the kernel reports only the waits for its locks"),
        "thread-spin": "a thread's lock is an ordinary spin lock; use spin-spin",
    }

    def lacks(self, event: Event) -> str:
        """A spin ends with the lock held. It may be one that a clause needs, such as the
        allocator's, and BPF in older kernels would wait for it for ever."""
        if event.name in _SPINNING and btf.struct_size("bpf_res_spin_lock") is None:
            return "locks in BPF that cannot deadlock, as from Linux 6.15"
        return super().lacks(event)

    def library(self) -> Library:
        c, cpus = header("lockstat.h"), os.sysconf("SC_NPROCESSORS_CONF")
        maps = (
            MapSpec("lock_spins", MapKind.ARRAY, 4, c.struct("spins").size, cpus),
            MapSpec("lock_waits", MapKind.TASK_STORAGE, 4, c.struct("lock_wait").size),
        )
        return Library((), tuple(each._replace(transient=True) for each in maps)).join(NESTING)


DECLARATION = Declaration(("lockstat",), LockstatProvider, by_name("lockstat"), range(1600, 1650))
