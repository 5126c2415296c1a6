"""The functions of a large file, decoded only as they are asked for.

Two sorted columns lead from an address or a name to the file's own records. Names are grouped in
families: a function, its namesakes, its versions and its `.cold` parts have the same stem. A family
is read as elf_symbols.py reads a whole file, so the answers are those of the full index. The first
few families are found by a search of the records, so that one probe need not wait for the columns.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, compress, count, repeat
from operator import add, lshift, or_
from typing import TypeVar, cast
from zlib import crc32

from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.elf import MAX_NAME, SYMBOL, ElfFile
from dtl.binary.elf_symbols import (
    FILE,
    FUNC,
    GNU_IFUNC,
    NOTYPE,
    OBJECT,
    TLS,
    Found,
    Records,
    dynamic_records,
    merge,
    static_records,
)
from dtl.binary.files import MALFORMED, CorruptFile
from dtl.binary.symtab import Function, Symbol, SymbolTable, pack_symbols, preference

A = TypeVar("A")
R = TypeVar("R")

_STEM_ENDS = (b".cold", b".__part.", b"@")
_ROW_BITS = 32
_ROW = (1 << _ROW_BITS) - 1
_LAST_ADDRESS = (1 << 64) - 1
_MOST_NESTED = 256  # records that are tried for one address, before the full index is asked
_INFO_AT, _ADDRESS_AT = 4, 8
_FEW_SEARCHES = 4
_FUNCTION_KINDS = (FUNC, GNU_IFUNC, NOTYPE)
_SHORTEST_WORD = 4  # a shorter one is in too many names


def _stems(names: bytes) -> bytes:
    """The names, at the same offsets, each cut short after its stem."""
    for end in _STEM_ENDS:
        names = names.replace(end, b"\0" + end[1:])
    return names


def _stem(name: bytes) -> bytes:
    return _stems(name).partition(b"\0")[0]


class RawSymbols:
    """The records of .dynsym and then those of .symtab, as one row of numbered records."""

    def __init__(self, elf: ElfFile, version_names: dict[int, str]) -> None:
        self._tables = dynamic_records(elf, version_names), static_records(elf)
        self._second = self._tables[0].count
        for table in self._tables:
            if max(_name_offsets(table), default=0) >= len(table.names) and table.count:
                raise CorruptFile("a symbol's name lies outside the table of names")

    @cached_property
    def _files(self) -> list[int]:
        return _of_kinds(self._tables[1], (FILE,))

    def read(self, rows: Iterable[int]) -> Found:
        ordered = sorted(rows)
        split = bisect_left(ordered, self._second)
        static = {row - self._second for row in ordered[split:]}
        # A static function belongs to the source file that is named last before it.
        places = {bisect_right(self._files, row) for row in static} - {0}
        static.update(self._files[place - 1] for place in places)
        tables = self._tables[0].read(ordered[:split]), self._tables[1].read(sorted(static))
        return Found(*(merge(kind) if any(kind) else [] for kind in zip(*tables, strict=True)))

    def stem_of(self, row: int) -> bytes:
        is_static = row >= self._second
        table, row = self._tables[is_static], row - self._second * is_static
        start = SYMBOL.unpack_from(table.data, row * SYMBOL.size)[0]
        return _stem(table.names[start : table.names.find(0, start)])

    def at(self, address: int) -> Iterator[int]:
        """The rows that have an address."""
        wanted = (address & _LAST_ADDRESS).to_bytes(8, "little")
        for table, first in zip(self._tables, (0, self._second), strict=True):
            place = -1
            while (place := table.data.find(wanted, place + 1)) >= 0:
                if place % SYMBOL.size == _ADDRESS_AT:
                    yield first + place // SYMBOL.size

    def holding(self, word: bytes) -> Iterator[int]:
        """The rows whose names hold a word. A name can be the tail of another's string."""
        for table, first in zip(self._tables, (0, self._second), strict=True):
            starts: set[int] = set()
            at = table.names.find(word)
            while at >= 0:
                end = table.names.find(0, at) % (len(table.names) + 1)
                last = table.names.rfind(word, at, end)
                starts.update(range(max(table.names.rfind(0, 0, at), last - MAX_NAME), last + 1))
                at = table.names.find(word, end + 1)
            if starts:
                yield from compress(count(first), map(starts.__contains__, _name_offsets(table)))

    def pack_variables(self) -> bytes:
        return pack_symbols(self.read(self._rows((OBJECT, TLS))).variables)

    def pack_labels(self) -> bytes:
        return pack_symbols(self.read(self._rows((NOTYPE,))).labels)

    def _rows(self, kinds: Sequence[int]) -> list[int]:
        dynamic, static = (_of_kinds(table, kinds) for table in self._tables)
        return [*dynamic, *map(add, static, repeat(self._second))]

    def pack_index(self) -> bytes:
        """What LazyFunctions takes. No step here is a loop in Python."""
        keys: list[int] = []
        for table in self._tables:
            starts = map(_name_offsets(table).__getitem__, _of_kinds(table, _FUNCTION_KINDS))
            keys += _keys(_stems(table.names), [*starts])
        rows = self._rows(_FUNCTION_KINDS)
        by_name = sorted(map(or_, map(lshift, keys, repeat(_ROW_BITS)), rows))
        words = array("Q", b"".join(table.data for table in self._tables))
        addresses, sizes = words[1::3], words[2::3]
        rows.sort(key=addresses.__getitem__)
        ordered = [*map(addresses.__getitem__, rows)]
        reach = accumulate(map(add, ordered, map(sizes.__getitem__, rows)), max)
        return columns.pack([*map(columns.pack_numbers, (by_name, rows, ordered, reach))])


def _name_offsets(table: Records) -> Sequence[int]:
    return memoryview(table.data).cast("I")[:: SYMBOL.size // 4]


def _of_kinds(table: Records, kinds: Sequence[int]) -> list[int]:
    wanted = bytes(info & 15 in kinds for info in range(256))
    return [*compress(range(table.count), table.data[_INFO_AT :: SYMBOL.size].translate(wanted))]


def _keys(stems: bytes, starts: list[int]) -> Iterator[int]:
    ends = [*map(stems.find, repeat(0), starts, map(add, starts, repeat(MAX_NAME)))]
    if -1 in ends or sum(ends) - sum(starts) > (1 << 20) + 16 * len(stems):
        raise CorruptFile("its symbols' names overlap implausibly")
    return map(crc32, map(stems.__getitem__, map(slice, starts, ends)))


class _Family(NamedTuple):
    by_address: dict[int, list[Symbol]]
    by_parent: dict[int, list[Symbol]]


class _Index(NamedTuple):
    keyed: Sequence[int]
    rows: Sequence[int]
    ordered: Sequence[int]
    reach: Sequence[int]


def _or_whole(method: Callable[[LazyFunctions, A], R]) -> Callable[[LazyFunctions, A], R]:
    """The full index says what is wrong with a damaged file, and keeps what is sound."""

    def answer(self: LazyFunctions, question: A) -> R:
        try:
            if not self._is_damaged:
                return method(self, question)
        except MALFORMED:
            self._is_damaged = True
        return cast("R", getattr(self._whole, method.__name__)(question))

    return answer


class LazyFunctions(SymbolTable):
    """`index` gives what `pack_index` does. `whole` gives the full index, for the questions that
    are about every function, and for a file that proves to be damaged."""

    def __init__(
        self, raw: RawSymbols, index: Callable[[], bytes], whole: Callable[[], SymbolTable]
    ) -> None:
        self._raw, self._build_index, self._build_whole = raw, index, whole
        self._families: dict[bytes, _Family] = {}
        self._functions: dict[int, Function | None] = {}
        self._searches = _FEW_SEARCHES
        self._is_damaged = False

    @cached_property
    def _index(self) -> _Index:
        self._searches = 0
        return _Index._make(memoryview(x).cast("Q") for x in columns.unpack(self._build_index()))

    @cached_property
    def _whole(self) -> SymbolTable:
        return self._build_whole()

    def __len__(self) -> int:
        return len(self._whole)

    def __iter__(self) -> Iterator[Function]:
        return iter(self._whole)

    @cached_property
    def names(self) -> Sequence[str]:
        return self._whole.names

    @_or_whole
    def names_with(self, word: str) -> Iterable[str]:
        if len(word) < _SHORTEST_WORD:
            return self._whole.names_with(word)
        found = self._raw.read(self._raw.holding(word.encode("utf-8", "surrogateescape")))
        return (each.name for each in found.functions if word in each.name)

    @_or_whole
    def named(self, name: str) -> list[Symbol]:
        family = self._family(_stem(name.encode("utf-8", "surrogateescape")))
        found = (each for group in family.by_address.values() for each in group)
        return sorted((each for each in found if each.name == name), key=preference)

    @_or_whole
    def at(self, address: int) -> Function | None:
        if address not in self._functions:
            self._functions[address] = self._make(address)
        return self._functions[address]

    @_or_whole
    def covering(self, address: int) -> Function | None:
        if function := self._functions.get(address):
            return function
        _, _, ordered, reach = self._index
        last = bisect_right(ordered, address)
        for index in range(last - 1, max(last - _MOST_NESTED, 0) - 1, -1):
            start = ordered[index]
            if start < address and reach[index] <= address:
                return None
            function = self.at(start)
            if function and (address < function.end or address == start):
                return function
        return self._whole.covering(address) if last > _MOST_NESTED else None

    @_or_whole
    def last_before(self, address: int) -> Function | None:
        earlier = self._index.ordered[: bisect_left(self._index.ordered, address)]
        return next(filter(None, map(self.at, earlier[::-1])), None)

    @_or_whole
    def next_start(self, address: int) -> int | None:
        ordered = self._index.ordered
        return next(filter(self.at, ordered[bisect_right(ordered, address) :]), None)

    def _family(self, stem: bytes) -> _Family:
        if stem not in self._families:
            family = _Family({}, {})
            for each in self._raw.read(self._rows_of(stem)).functions:
                family.by_address.setdefault(each.address, []).append(each)
                if each.parent:
                    family.by_parent.setdefault(each.parent, []).append(each)
            self._families[stem] = family
        return self._families[stem]

    def _rows_of(self, stem: bytes) -> Iterable[int]:
        if self._searches > 0 and len(stem) >= _SHORTEST_WORD:
            self._searches -= 1
            rows = self._raw.holding(stem)
        else:
            keyed, key = self._index.keyed, crc32(stem)
            first, last = (bisect_left(keyed, each << _ROW_BITS) for each in (key, key + 1))
            rows = (row & _ROW for row in keyed[first:last])
        return (row for row in rows if self._raw.stem_of(row) == stem)

    def _rows_at(self, address: int) -> Iterable[int]:
        if self._searches > 0 and len(self._functions) < _FEW_SEARCHES**2:
            return self._raw.at(address)
        _, rows, ordered, _ = self._index
        return rows[bisect_left(ordered, address) : bisect_right(ordered, address)]

    def _make(self, address: int) -> Function | None:
        families = [*map(self._family, set(map(self._raw.stem_of, self._rows_at(address))))]
        symbols = [each for family in families for each in family.by_address.get(address, ())]
        if not symbols:
            return None
        symbols.sort(key=preference)
        parts = [each for family in families for each in family.by_parent.get(address, ())]
        cold = {each.address: each.size for each in sorted(parts, key=preference)}
        size = min(max(each.size for each in symbols), _LAST_ADDRESS - address)
        name, parent = symbols[0].name, symbols[0].parent
        return Function(address, size, name, tuple(symbols), tuple(cold.items()), parent)
