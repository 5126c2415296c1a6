"""A process's memory, opened to take copies of breakpoints out of it.

Nothing else in dtl writes into a running target. The descriptors belong to the address space, so
they never reach a later program or a later owner of the pid.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Self

from dtl.binary.link_map import map_file
from dtl.binary.mappings import Mapping, proc_directory

_PAGE = mmap.PAGESIZE
_ENTRY = 8  # bytes of pagemap for a page. The top two bits say "present" and "swapped".
_IN_USE = re.compile(rb"[\x40-\xff]+")
_PAGES_AT_A_TIME = 1 << 16
_LONGEST = 1 << 34  # of one mapping; the rest of a vast reservation is not looked at


class ProcessMemory:
    def __init__(self, pid: int) -> None:
        """Raises OSError."""
        self._directory = proc_directory(pid)
        with ExitStack() as opened:
            self._memory = opened.enter_context(open(f"{self._directory}/mem", "r+b", 0)).fileno()
            self._pages = opened.enter_context(open(f"{self._directory}/pagemap", "rb", 0)).fileno()
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def read(self, address: int, size: int) -> bytes:
        """As many bytes as there are."""
        try:
            return os.pread(self._memory, max(size, 0), address)
        except OSError:
            return b""

    def filled(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, int]]:
        """The stretches of a mapping that hold anything. To read the rest would allocate it."""
        start, end = max(start, mapping.start), min(end, mapping.end, mapping.start + _LONGEST)
        stretches = list(self._in_use(start, end))
        if mapping.inode and mapping.executable:
            with suppress(OSError):  # which is also how the kernel says that no data follows
                for first, last in self._file_data(mapping):
                    stretches.append((max(first, start), min(last, end)))
        merged: list[tuple[int, int]] = []
        for first, last in sorted(stretches):
            if merged and first <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            elif first < last:
                merged.append((first, last))
        return merged

    def write(self, mapping: Mapping, address: int, data: bytes) -> None:
        """Raises OSError."""
        if mapping.permissions[3] == "p" or mapping.permissions[1] == "w":
            os.pwrite(self._memory, data, address)
            return
        # The kernel forces no write into shared memory, and hugetlbfs takes none but by a mapping.
        # Going through dtl's own `mem` turns the SIGBUS of a file that has shrunk into an error.
        with ExitStack() as opened:
            file = opened.enter_context(open(map_file(self._directory, mapping), "r+b", 0))
            own = opened.enter_context(open("/proc/self/mem", "r+b", 0))
            status, offset = os.fstat(file.fileno()), address - mapping.start + mapping.offset
            base = offset - offset % max(status.st_blksize, _PAGE)
            if offset + len(data) > status.st_size:
                return
            view = opened.enter_context(mmap.mmap(file.fileno(), 0, offset=base))
            there = ctypes.addressof(ctypes.c_char.from_buffer(view, offset - base))
            os.pwrite(own.fileno(), data, there)

    def _in_use(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        pages = range(start // _PAGE, -(-end // _PAGE))
        for first in pages[::_PAGES_AT_A_TIME]:
            count = min(pages.stop - first, _PAGES_AT_A_TIME)
            tops = os.pread(self._pages, count * _ENTRY, first * _ENTRY)[_ENTRY - 1 :: _ENTRY]
            for run in _IN_USE.finditer(tops):
                yield (first + run.start()) * _PAGE, (first + run.end()) * _PAGE

    def _file_data(self, mapping: Mapping) -> Iterator[tuple[int, int]]:
        """A page of a file is in no page table until the process touches it."""
        path, shift = map_file(self._directory, mapping), mapping.start - mapping.offset
        if not os.path.isfile(path):
            return
        with open(path, "rb", 0) as file:
            offset = mapping.offset
            while offset + shift < mapping.end:
                first = os.lseek(file.fileno(), offset, os.SEEK_DATA)
                offset = os.lseek(file.fileno(), first, os.SEEK_HOLE)
                yield first + shift, offset + shift
