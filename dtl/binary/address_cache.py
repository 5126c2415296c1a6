"""Facts about a module's addresses, gathered one at a time and kept from run to run."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from dtl.binary import columns

Note = tuple[int, int, int, str]
"""Three numbers and a name, which mean what the cache's user says."""

_MAX_ADDRESSES = 30_000  # all are loaded at once, so a cache that outgrows this starts afresh


class AddressCache:
    def __init__(self, packed: bytes | None) -> None:
        self.changed = False
        self._notes: dict[int, list[Note]] = {}
        if packed:
            addresses, rows = columns.unpack(packed)
            self._notes = {address: [] for address in columns.numbers(addresses)}
            for row in columns.unpack_rows(rows, "nnnns"):
                self._notes[row[0]].append(row[1:])

    def at(self, address: int, derive: Callable[[], Iterable[Note]]) -> list[Note]:
        if address not in self._notes:
            self._notes[address] = list(derive())
            self.changed = True
        return self._notes[address]

    def pack(self) -> bytes:
        kept = self._notes if len(self._notes) <= _MAX_ADDRESSES else {}
        rows = [(address, *note) for address, notes in kept.items() for note in notes]
        return columns.pack([columns.pack_numbers(kept), columns.pack_rows(rows, "nnnns")])
