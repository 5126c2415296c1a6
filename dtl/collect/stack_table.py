"""A map of stacks in the kernel, from which rows can be taken while the probes use it.

A walk may find a row an instant before it is deleted, and go on to keep its id. So a row that seems
unused is only set aside here, where it can still be read. The next search for handles sees all that
such a walk has done, and only then is the row let go. An id is a hash of the row, so a walk that
misses a row which has been set aside stores it again under the same id, and never has to wait.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from dtl.kernel.maps import Map

_ID = struct.Struct("Q")

RowOf = Callable[[int], bytes | None]


class StackTable:
    def __init__(self, table: Map, content: Callable[[int, bytes], bytes], chained: bool) -> None:
        """`content` gives the part of a row that counts. A `chained` row starts with an id."""
        self._table, self._content, self._chained = table, content, chained
        self.aside: dict[int, bytes] = {}

    def row(self, id: int) -> bytes | None:
        """None too if two different rows have had the id, since either may be the one meant."""
        stored, aside = self._table.lookup(_ID.pack(id)), self.aside.get(id)
        if stored is None:
            return aside
        stored = self._content(id, stored)
        return stored if aside in (None, stored) else None

    def rows_among(self, fetched: Mapping[int, bytes]) -> RowOf:
        """As `row`, given some whole rows that have just been read from the map."""
        rows = {id: row for id, row in fetched.items() if id not in self.aside}
        return lambda id: rows.get(id) or self.row(id)

    def links(self, visit: Callable[[bytes], None] | None = None) -> dict[int, int]:
        """Every row's id, with the id that it leads to or 0. `visit` is shown the map's rows."""
        found = {id: _ID.unpack_from(row)[0] * self._chained for id, row in self.aside.items()}
        step = self._table.spec.value_size // _ID.size
        for keys, values in self._table.batches():
            ids, firsts = memoryview(keys).cast("Q"), memoryview(values).cast("Q")[::step]
            found.update(zip(ids, firsts, strict=True) if self._chained else dict.fromkeys(ids, 0))
            if visit:
                visit(values)
        return found

    def sweep(self, links: dict[int, int], held: Iterable[int]) -> Collection[bytes]:
        """Keeps what the `held` ids lead to. Gives the rows that it took out of the map.

        It uses up `links`, which must be from after the search for those ids began.
        """
        for id in held:
            while id in links:
                id = links.pop(id)
        self.aside = {id: row for id, row in self.aside.items() if id not in links}
        taken = dict(self._rows(links)) if links else {}
        self.aside |= taken
        self._table.delete_many([*map(_ID.pack, taken)])
        return taken.values()

    def _rows(self, wanted: Collection[int]) -> Iterator[tuple[int, bytes]]:
        size = self._table.spec.value_size
        for keys, values in self._table.batches():
            for n, id in enumerate(memoryview(keys).cast("Q")):
                if id in wanted:
                    yield id, self._content(id, values[n * size : (n + 1) * size])
