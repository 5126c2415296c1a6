"""A module's symbols, sorted by address and grouped into functions."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.ranges import Ranges, pack_ranges

WEAK, LOCAL, IFUNC, EXPORTED, OLD_VERSION, THREAD_LOCAL = (1 << bit for bit in range(6))
DERIVED = 1 << 6  # no symbol table of the file's own has that address; see witness.py
_LAST_ADDRESS = (1 << 64) - 1


def is_part(name: str) -> bool:
    """Whether it names a stretch of a function that the compiler has placed apart from the rest."""
    return ".cold." in name or ".__part." in name or name.endswith(".cold")


class Symbol(NamedTuple):
    address: int
    size: int  # 0 if the file does not say
    name: str  # as in the file, without its version
    version: str = ""
    flags: int = 0
    parent: int = 0  # of a `.cold` part: the address of the function that it belongs to

    @property
    def ifunc(self) -> bool:
        """The address is that of a resolver, which returns the function to use."""
        return bool(self.flags & IFUNC)

    @property
    def exported(self) -> bool:
        """Other modules can bind to it."""
        return bool(self.flags & EXPORTED)

    @property
    def default_version(self) -> bool:
        return not self.flags & OLD_VERSION

    @property
    def thread_local(self) -> bool:
        return bool(self.flags & THREAD_LOCAL)


class Function(NamedTuple):
    """All the symbols at one address. Also stands for a variable in a table of data."""

    address: int
    size: int
    name: str  # the one that people write; still mangled
    symbols: tuple[Symbol, ...] = ()
    cold: tuple[tuple[int, int], ...] = ()  # the (address, size) of each `.cold` part
    parent: int = 0  # if this is itself a `.cold` part: the address of its function

    @property
    def end(self) -> int:
        return self.address + self.size


def preference(symbol: Symbol) -> tuple[object, ...]:
    """Orders by address, and there puts first the name that people write."""
    name, flags = symbol.name, symbol.flags
    underscores = 0 if name.startswith(("_Z", "_R")) else len(name) - len(name.lstrip("_"))
    return (
        symbol.address,
        name.startswith("__GI_") or name.endswith(".localalias"),
        flags & OLD_VERSION,
        underscores,
        not flags & EXPORTED,
        name.endswith("64"),
        flags & (LOCAL | WEAK),
        len(name),
        name,
    )


def pack_symbols(symbols: Iterable[Symbol]) -> bytes:
    """What SymbolTable takes."""
    ordered = sorted(symbols, key=preference)
    starts: list[int] = []
    ends: list[int] = []
    firsts: list[int] = []
    for index, symbol in enumerate(ordered):
        end = min(symbol.address + symbol.size, _LAST_ADDRESS)
        if starts and starts[-1] == symbol.address:
            ends[-1] = max(ends[-1], end)
        else:
            starts.append(symbol.address)
            ends.append(end)
            firsts.append(index)
    firsts.append(len(ordered))
    cold = [index for index, symbol in enumerate(ordered) if symbol.parent]
    by_name = sorted(range(len(ordered)), key=[symbol.name for symbol in ordered].__getitem__)
    rows = columns.pack_rows(ordered, "nnssnn")
    return columns.pack(
        [rows, pack_ranges(starts, ends), *map(columns.pack_numbers, (firsts, cold, by_name))]
    )


class SymbolTable:
    """Iterating gives each Function, in order of address."""

    def __init__(self, packed: bytes) -> None:
        symbols, ranges, *indexes = columns.unpack(packed)
        self._ranges = Ranges(ranges)
        self._starts = self._ranges.starts
        self._firsts, self._cold_symbols, self._by_name = map(columns.numbers, indexes)
        addresses, sizes, self._names, self._versions, flags, parents = columns.unpack(symbols)
        self._addresses, self._sizes, self._flags, self._parents = map(
            columns.numbers, (addresses, sizes, flags, parents)
        )
        self._made: dict[int, Function] = {}

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Function]:
        return map(self._function, range(len(self)))

    @cached_property
    def names(self) -> Sequence[str]:
        """Every name, with repeats."""
        return columns.strings(self._names)

    def names_with(self, word: str) -> Iterable[str]:
        """The names that hold a word, with repeats."""
        return (name for name in self.names if word in name)

    def named(self, name: str) -> list[Symbol]:
        """The symbols of exactly that name: each version, and each static namesake."""
        order, key = self._by_name, self.names.__getitem__
        first, last = bisect_left(order, name, key=key), bisect_right(order, name, key=key)
        return [self._symbol(index) for index in order[first:last]]

    def at(self, address: int) -> Function | None:
        """The function that starts at an address."""
        index = bisect_left(self._starts, address)
        if index < len(self._starts) and self._starts[index] == address:
            return self._function(index)
        return None

    def covering(self, address: int) -> Function | None:
        """The innermost function that holds an address. One of no size holds only its start."""
        index = self._ranges.innermost(address)
        return None if index is None else self._function(index)

    def last_before(self, address: int) -> Function | None:
        """The last function that starts before an address."""
        index = bisect_left(self._starts, address)
        return self._function(index - 1) if index else None

    def next_start(self, address: int) -> int | None:
        """Where the first function beyond an address starts."""
        index = bisect_right(self._starts, address)
        return self._starts[index] if index < len(self._starts) else None

    @cached_property
    def _version_names(self) -> Sequence[str]:
        return columns.strings(self._versions)

    @cached_property
    def _cold(self) -> dict[int, dict[int, int]]:
        parts: dict[int, dict[int, int]] = {}
        for index in self._cold_symbols:
            parts.setdefault(self._parents[index], {})[self._addresses[index]] = self._sizes[index]
        return parts

    def _symbol(self, index: int) -> Symbol:
        return Symbol(
            self._addresses[index],
            self._sizes[index],
            self.names[index],
            self._version_names[index],
            self._flags[index],
            self._parents[index],
        )

    def _function(self, index: int) -> Function:
        function = self._made.get(index)
        if function is None:
            start = self._starts[index]
            symbols = tuple(map(self._symbol, range(self._firsts[index], self._firsts[index + 1])))
            cold = tuple(self._cold[start].items()) if start in self._cold else ()
            function = self._made[index] = Function(
                start,
                self._ranges.ends[index] - start,
                symbols[0].name,
                symbols,
                cold,
                symbols[0].parent,
            )
        return function
