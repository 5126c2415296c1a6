"""Finds the file that a process has mapped from an overlay, after the overlay has copied it up.

A write, or a mere chmod, copies a file to the upper layer. From then on its path and its link in
/proc/PID/map_files lead to the copy, with the same device and inode number, while the process
goes on running the lower file. A uprobe on the copy would never fire.
"""

from __future__ import annotations

import mmap
import os
import re
from array import array
from collections.abc import Iterator

from dtl.binary.files import File, Root, open_regular
from dtl.binary.mappings import Mapping, own_mapping

# An entry of /proc/PID/pagemap.
_PRESENT_FILE_PAGE = 1 << 63 | 1 << 61
_FRAME_NUMBER = (1 << 55) - 1  # reads as 0 without CAP_SYS_ADMIN
_MOST_PAGES = 1 << 14
_MOST_CANDIDATES = 4096


def is_mapped(directory: str, mapping: Mapping, file: File) -> bool | None:
    """Whether the mapping shows this very file's page cache. None if that cannot be told."""
    pages = min((mapping.end - mapping.start) // mmap.PAGESIZE, _MOST_PAGES)
    try:
        theirs = _frames(directory, mapping.start, pages)
        page = next((page for page, frame in enumerate(theirs) if frame), None)
        if page is None:
            return None
        offset = mapping.offset + page * mmap.PAGESIZE
        if offset >= file.size:
            return False
        with own_mapping(file.descriptor, offset, populate=True) as address:
            ours = _frames("/proc/self", address, 1)
        again = _frames(directory, mapping.start + page * mmap.PAGESIZE, 1)
    except OSError:
        return None
    # The kernel may have moved the page in between.
    return ours == again if any(ours) and again == [theirs[page]] else None


def _frames(directory: str, address: int, count: int) -> list[int]:
    """The physical frame of each page; 0 for one that is absent or has been written to."""
    with open(f"{directory}/pagemap", "rb", buffering=0) as file:
        entries = array("Q", os.pread(file.fileno(), 8 * count, 8 * (address // mmap.PAGESIZE)))
    return [
        e & _FRAME_NUMBER if e & _PRESENT_FILE_PAGE == _PRESENT_FILE_PAGE else 0 for e in entries
    ]


def lower_file(directory: str, root: Root | None, mapping: Mapping) -> File | None:
    """The mapped file, from a layer that the process or dtl can still reach."""
    names = mapping.file_path.split("/")
    # Where the overlay's top lies in the path is unknown, and a wrong guess fails the test.
    tails = ["/".join(names[n:]) for n in range(1, len(names))]
    paths = [f"{layer}/{tail}" for layer in _lower_layers(directory, mapping) for tail in tails]
    for path in paths[:_MOST_CANDIDATES]:
        for file in (open_regular(path), root.open(path) if root else None):
            if file and is_mapped(directory, mapping, file):
                return file
    return None


def _lower_layers(directory: str, mapping: Mapping) -> Iterator[str]:
    """As they were given to mount. A relative one is sought beside the mount point."""
    try:
        with open(f"{directory}/mountinfo", "rb") as file:
            lines = os.fsdecode(file.read()).split("\n")
    except OSError:
        return
    for fields in (line.split(" ") for line in lines if " - overlay " in line):
        mount_point = _unescaped(fields[4])
        if mount_point.rstrip("/") + "/" in mapping.path:
            for layers in re.findall(r"\blowerdir\+?=([^,]*)", fields[-1]):
                for layer in filter(None, _unescaped(layers).split(":")):
                    yield os.path.join(os.path.dirname(mount_point), layer)


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)
