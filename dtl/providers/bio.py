"""What the providers that watch block I/O have in common. c/bio.h is the other half."""

from __future__ import annotations

import mmap

from dtl.abi.linkage import Library, header_unit

_PAGE_FLAGS = ("locked", "uptodate", "writeback", "swapbacked", "head")


def bio_library() -> Library:
    from dtl.binary.btf import enum_values

    bits = {f"page_{flag}": enum_values("pageflags")[f"PG_{flag}"] for flag in _PAGE_FLAGS}
    return Library((header_unit("bio_support.h"),), (), bits | {"page_bytes": mmap.PAGESIZE})
