"""The reading end of a BPF ring buffer."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property

from dtl.kernel.maps import Map

HEADER_BYTES = 8
BUSY = 1 << 31
DISCARDED = 1 << 30

_LENGTH = struct.Struct("I")
_PART_BYTES = 1 << 20


class Ring:
    """The data is mapped twice in a row, so a record that wraps around is still in one piece."""

    def __init__(self, ring: Map) -> None:
        self._map = ring
        self._size = ring.spec.entries
        self._consumer_page = ring.map_range(0, mmap.PAGESIZE)
        self._producer_page = ring.map_range(mmap.PAGESIZE, mmap.PAGESIZE, writable=False)
        # An item of a typed view is read or written by one aligned access, which cannot tear.
        self._consumer = memoryview(self._consumer_page).cast("Q")
        self._producer = memoryview(self._producer_page).cast("Q")

    @cached_property
    def _pages(self) -> mmap.mmap:
        """All of it counts in dtl's memory, so a ring that stays empty is never mapped."""
        return self._map.map_range(mmap.PAGESIZE, mmap.PAGESIZE + 2 * self._size, writable=False)

    def fileno(self) -> int:
        """Readable while a record waits."""
        return self._map.fd

    def waiting(self) -> int:
        """Bytes not yet taken."""
        return self._producer[0] - self._consumer[0]

    def peek(self) -> Iterator[bytes]:
        """All that is waiting, with its headers and in parts. It stays in the ring."""
        first = mmap.PAGESIZE + self._consumer[0] % self._size
        end = first + self.waiting()
        for start in range(first, end, _PART_BYTES):
            yield self._pages[start : min(start + _PART_BYTES, end)]

    def take(self, limit: int = 1 << 20) -> list[bytes]:
        """The finished records, oldest first, up to about `limit` bytes of them."""
        if not self.waiting():
            return []
        pages, length_at = self._pages, _LENGTH.unpack_from
        position = self._consumer[0]
        first = at = mmap.PAGESIZE + position % self._size
        end = first + min(self._producer[0] - position, limit)
        records = []
        while at < end:
            (length,) = length_at(pages, at)
            at += HEADER_BYTES
            if length < DISCARDED:
                records.append(pages[at : at + length])
            elif length & BUSY:
                at -= HEADER_BYTES
                break
            at += (length + 7) & (DISCARDED - 8)
        self._consumer[0] = position + at - first
        return records

    def close(self) -> None:
        self._consumer.release()
        self._producer.release()
        self._consumer_page.close()
        self._producer_page.close()
        if "_pages" in vars(self):
            self._pages.close()
