"""What the providers that watch block I/O have in common. c/bio.h is the other half."""

from __future__ import annotations

import mmap

from dtl.abi.linkage import Library, header_unit

_PAGE_FLAGS = ("locked", "uptodate", "writeback", "swapbacked", "head")


def bio_library() -> Library:
    from dtl.binary.btf import enum_values
    from dtl.providers.kernel_builtins import UNSEEN

    bits = {f"page_{flag}": enum_values("pageflags")[f"PG_{flag}"] for flag in _PAGE_FLAGS}
    constants = bits | {"page_bytes": mmap.PAGESIZE}
    return UNSEEN.join(Library((header_unit("bio_support.h"),), (), constants))
