"""Asks the kernel which inode lies behind a file; see c/real_inode.h."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import closing, suppress

from dtl.abi.headers import header
from dtl.abi.linkage import Hook, Library, Once, ProgramKind, data_map, header_unit
from dtl.base.errors import DtlError
from dtl.binary.files import File
from dtl.binary.mappings import own_mapping
from dtl.kernel.maps import Maps
from dtl.live.attachments import Attachments


def real_inode(file: File) -> Hashable:
    """Its address, which no other has while the file is open.

    Without the privilege to ask, nothing is traced either, and files are as they seem.
    """
    search = data_map("inode_search", header("real_inode.h").struct("inode_search").size)
    library = Library((header_unit("real_inode.h"),), (search,))
    with (
        suppress(DtlError, OSError),
        own_mapping(file.descriptor) as address,
        closing(Maps()) as maps,
        closing(Attachments(library, maps, lambda _: None)) as attachments,
    ):
        once = Once(False, (address,))
        attachments.add([Hook("dtl_real_inode", ProgramKind.DIRECT, Library(), (once,))])
        attachments.run_once(at_end=False)
        if any(inode := maps[search.name].memory[:8]):
            return inode
    return file.identity
