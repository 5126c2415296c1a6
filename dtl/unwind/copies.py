"""What a program is linked with in order to look up the running thread's mappings."""

import mmap

from dtl.abi.linkage import Library, header_unit

MAPPINGS = Library((header_unit("loaded_copies.h"),), constants={"page_bytes": mmap.PAGESIZE})
