"""A module's functions, with those that only its call-frame information reveals."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary, proxy

from dtl.binary import columns
from dtl.binary.imports import PLT_SECTIONS
from dtl.binary.module import Module
from dtl.binary.symtab import LOCAL, Function

_LONGEST_ENTRY_CODE = 256
_START_UP_SECTIONS = (".init", ".fini")  # each is one function, whose symbol has no size


class _Extents:
    """The ranges that the call-frame information says are functions."""

    def __init__(self, module: Module) -> None:
        from dtl.unwind.frame_index import frame_index

        self._module, self._index = proxy(module), frame_index(module)
        self._stubs = [*filter(None, map(module.section, PLT_SECTIONS))]
        self._found: dict[int, range] = {}  # in the index, by their start
        self._undescribed: list[range] | None = None
        self.divided: dict[range, list[Function]] = {}  # as they are asked for

    @cached_property
    def every(self) -> list[Sequence[int]]:
        """The starts, and the ends."""
        module, self._index = self._module, None  # in a damaged file, the two can disagree
        packed = module.cached("extents", module.debug_key, self._pack)
        return [*map(columns.numbers, columns.unpack(packed))]

    def holding(self, address: int) -> range | None:
        if (index := self._index) is None:
            starts, ends = self.every
            row = bisect_right(starts, address) - 1
            return range(starts[row], ends[row]) if row >= 0 and address < ends[row] else None
        if (start := index.start(address)) not in self._found:
            extent = index.extent(address)
            if start and not extent:
                self._index = None
                return self.holding(address)
            is_stub = any(each.holds(start) for each in self._stubs)
            self._found[start] = range(0) if is_stub else extent
        if address in self._found[start]:
            return self._found[start]
        if self._undescribed is None:
            module, entry = self._module, self._module.entry
            found = _start_up_code(module, entry in index.extent(entry), index.next_start(entry))
            self._undescribed = [range(*each) for each in found]
        return next((each for each in self._undescribed if address in each), None)

    def next_start(self, address: int) -> int | None:
        if (index := self._index) is not None:
            return index.next_start(address)
        starts = self.every[0]
        row = bisect_right(starts, address)
        return starts[row] if row < len(starts) else None

    def _pack(self) -> bytes:
        from dtl.unwind.sources import function_ranges

        ranges = [each for each in function_ranges(self._module) if each[1] < 1 << 64]
        for stubs in self._stubs:
            first, last = (bisect_left(ranges, (stubs.address + n,)) for n in (0, stubs.size))
            del ranges[first:last]
        entry = self._module.entry
        following = min((start for start, _ in ranges if start > entry), default=None)
        is_described = any(start <= entry < end for start, end in ranges)
        ranges += _start_up_code(self._module, is_described, following)
        return columns.pack_rows(sorted(dict.fromkeys(ranges)), "nn")


def _start_up_code(module: Module, has_entry: bool, following: int | None) -> list[tuple[int, int]]:
    """`following` is the first described function after the program's entry."""
    ranges = [
        (section.address, section.address + section.size)
        for section in filter(None, map(module.section, _START_UP_SECTIONS))
        if module.functions.at(section.address) and section.address + section.size < 1 << 64
    ]
    if not (has_entry or any(start <= module.entry < end for start, end in ranges)):
        ranges += _entry_code(module, [following or 0, *(start for start, _ in ranges)])
    return ranges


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
    extent = extents.holding(address)
    if extent is None:
        return _stub_at(module, address) or function or module.labels.at(address)
    if extent not in extents.divided:
        extents.divided[extent] = list(_divide(module, extent.start, extent.stop))
    for piece in extents.divided[extent]:
        if 0 <= address - piece.address < piece.size:
            return piece
    return function


def function_to_name(module: Module, address: int) -> Function | None:
    """Also one whose end is not known, which is good enough for a frame but not for a probe.

    gcc's start-up code has neither sizes nor call-frame information. Where a local symbol has been
    kept they all have, so its function reaches to the next.
    """
    if function := function_at(module, address):
        return function
    function = module.functions.last_before(address)
    if function is None or function.size or not any(x.flags & LOCAL for x in function.symbols):
        return None
    start = function.address
    following = (_extents_of(module).next_start(start - 1), module.labels.next_start(start))
    ends = [x.address + x.size for x in module.elf.sections if x.executable and x.holds(start)]
    return function if ends and address < min(filter(None, (*following, *ends))) else None


def frame_ranges(module: Module) -> Iterator[tuple[int, int]]:
    """The start and end of each function, as the call-frame information has them."""
    starts, ends = _extents_of(module).every
    return zip(starts, ends, strict=True)


def starts_frame(module: Module, address: int) -> bool:
    """Whether the call-frame information has a function that starts there."""
    extent = _extents_of(module).holding(address)
    return extent is not None and extent.start == address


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
