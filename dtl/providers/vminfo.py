"""The vminfo provider: page faults, paging, and the reclaiming of memory."""

from __future__ import annotations

from collections.abc import Collection

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec
from dtl.binary.btf import tracepoint_arguments
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import Event, Parameter, Source
from dtl.providers.statistics import MAJOR_FAULTS, MINOR_FAULTS, StatisticsProvider, statistic

_FAULT_START = "page_fault_user"  # only x86 has it

_MINOR = Source("dtl_vminfo_minor", MINOR_FAULTS)
_MAJOR = Source("dtl_vminfo_major", MAJOR_FAULTS)
_USER_FAULT = Source("dtl_vminfo_user_fault", _FAULT_START)
_WHOLE_FAULT = (
    Source("dtl_vminfo_allocate", "mm_page_alloc"),
    Source("dtl_vminfo_kernel_fault", "page_fault_kernel"),
    _USER_FAULT,
    _MINOR,
    _MAJOR,
)
_TRANSFER = Source("dtl_vminfo_transfer", "block_bio_queue")
_SHRINK = Source("dtl_vminfo_shrink", "mm_vmscan_lru_shrink_inactive")
_PAGE_OUT = Source("dtl_vminfo_page_out", "mm_vmscan_reclaim_pages")
_EVICT = Source("dtl_vminfo_evict", "mm_filemap_delete_from_page_cache")

_OUTCOMES = ("zfod", "cow_fault", "pgrec")
_ADDRESS = {"address": Parameter("uintptr_t")}
_PAGING = [f"{kind}pg{way}" for kind in ("", "pg", "fs", "exec", "anon") for way in ("in", "out")]


class VminfoProvider(StatisticsProvider):
    name = "vminfo"
    skipped = ("block_", "mm_", "page_fault_", "x86_exceptions", "exceptions")
    events = (
        statistic("as_fault", _MINOR, values=_ADDRESS, functions=("as_fault",)),
        statistic("maj_fault", _MAJOR, values=_ADDRESS),
        statistic("prot_fault", _USER_FAULT, values=_ADDRESS),
        *(statistic(name, *_WHOLE_FAULT, values=_ADDRESS) for name in _OUTCOMES),
        *(statistic(name, _TRANSFER) for name in _PAGING),
        statistic("scan", _SHRINK, _PAGE_OUT),
        statistic("dfree", _SHRINK, _PAGE_OUT),
        statistic("anonfree", _SHRINK),
        statistic("fsfree", _EVICT),
        statistic("execfree", _EVICT),
        statistic("pgrrun", Source("dtl_vminfo_kswapd", "mm_vmscan_kswapd_wake")),
    )
    left_out = {  # noqa: RUF012
        **dict.fromkeys(
            ("swapin", "swapout", "pgswapin", "pgswapout"),
            "it never swaps a whole process; anonpgin and anonpgout count the pages",
        ),
        "pgfrec": "a free page belongs to no file, so none is taken back; see pgrec",
        "rev": "its reclaim has no clock hand; see scan",
        "hat_fault": "all minor faults are as_fault",
        "kernel_asflt": "the kernel's own memory is not paged",
        "softlock": "no tracepoint reports the faults that pin pages",
    }

    def lacks(self, event: Event) -> str:
        if event.name in _OUTCOMES and tracepoint_arguments(_FAULT_START) is None:
            return f"the tracepoint {_FAULT_START}"
        return super().lacks(event)

    def library_for(self, names: Collection[str]) -> Library:
        faults = MapSpec("faults", MapKind.TASK_STORAGE, 4, header("vminfo.h").struct("fault").size)
        return Library((), (faults,), {"follows_faults": any(each in names for each in _OUTCOMES)})


DECLARATION = Declaration(("vminfo",), VminfoProvider, by_name("vminfo"), range(1770, 1850))
