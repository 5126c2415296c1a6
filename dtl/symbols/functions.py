"""A module's functions, with those that only its call-frame information reveals."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from dtl.binary import columns
from dtl.binary.imports import PLT_SECTIONS
from dtl.binary.module import Module
from dtl.binary.symtab import Function

_LONGEST_ENTRY_CODE = 256
_START_UP_SECTIONS = (".init", ".fini")  # each is one function, whose symbol has no size


class _Extents:
    """The ranges that the call-frame information says are functions."""

    def __init__(self, module: Module) -> None:
        packed = module.cached("extents", module.debug_key, lambda: _pack_extents(module))
        self.starts, self.ends = map(columns.numbers, columns.unpack(packed))
        self.divided: dict[int, list[Function]] = {}  # by index, as they are asked for

    def holding(self, address: int) -> int | None:
        index = bisect_right(self.starts, address) - 1
        return index if index >= 0 and address < self.ends[index] else None


def _pack_extents(module: Module) -> bytes:
    from dtl.unwind.sources import function_ranges

    ranges = [each for each in function_ranges(module) if each[1] < 1 << 64]
    for stubs in filter(None, map(module.section, PLT_SECTIONS)):
        first, last = (bisect_left(ranges, (stubs.address + n,)) for n in (0, stubs.size))
        del ranges[first:last]
    for section in filter(None, map(module.section, _START_UP_SECTIONS)):
        if module.functions.at(section.address) and section.address + section.size < 1 << 64:
            ranges.append((section.address, section.address + section.size))
    if not any(start <= module.entry < end for start, end in ranges):
        ranges += _entry_code(module, [start for start, _ in ranges])
    return columns.pack_rows(sorted(dict.fromkeys(ranges)), "nn")


def _entry_code(module: Module, starts: list[int]) -> Iterator[tuple[int, int]]:
    """Every stack ends in `_start`, to which musl and the loader give no size or call-frame
    information. It is short, and runs up to whatever comes next."""
    position = module.entry
    starts = [start for start in starts if start > position]
    while module.labels.at(position) or (
        position == module.entry and module.functions.at(position)
    ):
        following = (module.labels.next_start(position), module.functions.next_start(position))
        end = min(filter(None, (*following, *starts)), default=0)
        if not position < end <= module.entry + _LONGEST_ENTRY_CODE:
            return
        yield position, end
        position = end


_extents: WeakKeyDictionary[Module, _Extents] = WeakKeyDictionary()


def _extents_of(module: Module) -> _Extents:
    extents = _extents.get(module)
    if extents is None:
        extents = _extents[module] = _Extents(module)
    return extents


def function_at(module: Module, address: int) -> Function | None:
    """The symbol, PLT stub or `sub_` function that holds an address.

    A `sub_` function is told by its having no `symbols`.
    """
    function = module.functions.covering(address)
    if function and function.size:
        return function
    extents = _extents_of(module)
    index = extents.holding(address)
    if index is None:
        return _stub_at(module, address) or function or module.labels.at(address)
    if index not in extents.divided:
        extents.divided[index] = list(_divide(module, extents.starts[index], extents.ends[index]))
    for piece in extents.divided[index]:
        if 0 <= address - piece.address < piece.size:
            return piece
    return function


def frame_ranges(module: Module) -> Iterator[tuple[int, int]]:
    """The start and end of each function, as the call-frame information has them."""
    extents = _extents_of(module)
    return zip(extents.starts, extents.ends, strict=True)


def starts_frame(module: Module, address: int) -> bool:
    """Whether the call-frame information has a function that starts there."""
    extents = _extents_of(module)
    index = extents.holding(address)
    return index is not None and extents.starts[index] == address


def unnamed_functions(module: Module) -> Sequence[Function]:
    """The `sub_` functions, in order of address."""
    return [
        function
        for start, end in frame_ranges(module)
        for function in _divide(module, start, end)
        if not function.symbols and function.address == start and not _is_lead_in(function)
    ]


def _is_lead_in(function: Function) -> bool:
    """A signal trampoline's range starts a byte early, for unwinders that subtract one."""
    return function.size == 1 and function.end % 16 == 0


def _stub_at(module: Module, address: int) -> Function | None:
    for name in PLT_SECTIONS:
        if (section := module.section(name)) and section.holds(address):
            return module.imports.stubs.covering(address)
    return None


def _divide(module: Module, start: int, end: int) -> Iterator[Function]:
    """A range's functions. A symbol that has no size of its own reaches to the next, or the end."""
    position = start
    while position < end:
        following = min(module.functions.next_start(position) or end, end)
        function = module.functions.covering(position)
        if function is None and position == start:
            function = module.labels.at(start) or Function(
                start, following - start, f"sub_{start:x}"
            )
        if function:
            yield function if function.size else function._replace(size=following - position)
        position = following
