"""The io provider: transfers to and from block devices, and threads that wait for them."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, data_map
from dtl.binary.btf import Kind, kernel
from dtl.providers.base import Description
from dtl.providers.bio import bio_library
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import Event, EventProvider, Parameter, Source
from dtl.providers.sched import SWITCHED, runs_in_incoming_thread
from dtl.providers.statistics import MAJOR_FAULTS, MINOR_FAULTS

_MOST_IN_FLIGHT = 1 << 17
_MOST_THREADS = 1 << 16

_QUEUE = Source("dtl_io_queue", "block_bio_queue")
_TRANSFERS = (
    Source("dtl_io_request_complete", "block_rq_complete"),
    Source("dtl_io_bio_complete", "block_bio_complete"),
    _QUEUE,
)
_WAITS = (
    Source("dtl_io_thread_free", "sched_process_free"),
    Source("dtl_io_switch", "sched_switch"),
    *_TRANSFERS,
)
_RESUMED = (Source("dtl_io_resume", SWITCHED),)
_LEAVING_THE_KERNEL = (
    Source("dtl_io_resume", "sys_exit"),
    Source("dtl_io_fault_end", MAJOR_FAULTS),
    Source("dtl_io_fault_end", MINOR_FAULTS),
)

_PARAMETERS = tuple(
    Parameter("struct dtl_io_request *", f"{name}info_t *") for name in ("buf", "dev", "file")
)


class IoProvider(EventProvider):
    name = "io"
    skipped = ("block_", "sched_", "sys_")
    events = (
        Event("start", (_QUEUE,), _PARAMETERS, functions=("bdev_strategy",)),
        Event("done", _TRANSFERS, _PARAMETERS, functions=("biodone",)),
        Event("wait-start", _WAITS, _PARAMETERS, functions=("biowait",)),
        Event("wait-done", _WAITS, _PARAMETERS, functions=("biowait",)),
    )

    def sources(self, event: Event) -> Sequence[Source]:
        if event.name != "wait-done":
            return super().sources(event)
        resumed = _RESUMED if runs_in_incoming_thread() else _LEAVING_THE_KERNEL
        return (*resumed, *super().sources(event))

    def explain(self, description: Description) -> str:
        if description.provider == self.name and description.module == "nfs":
            return "io covers only block devices; NFS's own tracepoints are in rawtp:nfs::"
        return super().explain(description)

    def library_for(self, names: Collection[str]) -> Library:
        request, thread = map(header("io.h").struct, ("dtl_io_request", "io_thread"))
        follows = any(name != "start" for name in names)
        waits = any(name.startswith("wait-") for name in names)
        maps = (
            # It outlives a change of clauses, so that what is in flight then still has its `done`.
            MapSpec("io_requests", MapKind.HASH, 8, request.size, _MOST_IN_FLIGHT),
            MapSpec("io_threads", MapKind.HASH, 8, thread.size, _MOST_THREADS, transient=True),
            data_map("io_zeros", thread.size),
        )
        constants = {
            "io_follows_requests": follows,
            "io_follows_waits": waits,
            "io_ends_waits_late": "wait-done" in names and not runs_in_incoming_thread(),
            "iowait_bit": _iowait_bit() if waits else 0,
            "iomap_counts_after": _iomap_counts_after(),
        }
        return bio_library().join(Library((), maps, constants))


def _iowait_bit() -> int:
    """Within the byte that DTL_OFFSET gives."""
    members = kernel().members(kernel().find("task_struct", Kind.STRUCT) or 0)
    return next(each.bit_offset % 8 for each in members if each.name == "in_iowait")


def _iomap_counts_after() -> bool:
    """Whether a direct transfer's total leaves out the bio that is being submitted.

    That came in Linux 7.0, with the changes that added this function, and shows in no struct.
    """
    return kernel().find("bio_iov_iter_bounce", Kind.FUNCTION) is not None


DECLARATION = Declaration(("io",), IoProvider, by_name("io"), range(1750, 1770))
