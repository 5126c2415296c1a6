"""Go's function table, which stripping leaves in place: names, ranges and frame sizes."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from dtl.unwind import rules
from dtl.unwind.cfi import DAMAGE, uleb
from dtl.unwind.rules import SAME, Kind, Registers, Rule, Span, Where, uniform

_GO_1_16, _GO_1_18, _GO_1_20 = 0xFFFFFFFA, 0xFFFFFFF0, 0xFFFFFFF1
_FLAGS_AT = {_GO_1_16: 41, _GO_1_18: 37, _GO_1_20: 41}
_TOP_FRAME, _WRITES_SP = 1, 2
_LONGEST_NAME = 1024

# A goroutine or a thread starts in these, or leaves its stack for the scheduler's for good.
_OUTERMOST = frozenset(
    f"runtime.{name}" for name in ("goexit", "mstart", "rt0_go", "mcall", "morestack")
)
# The runtime makes it look as if interrupted code had called these.
_INJECTED = frozenset(f"runtime.{name}" for name in ("asyncPreempt", "sigpanic", "sigpanic0"))
# Marked as a top frame, though the kernel's signal frame lies beyond it.
_SIGNAL_HANDLER = "runtime.sigtramp"
_ON_ANOTHER_STACK = Rule(Kind.GUESS, flags=rules.SWITCHES)


class GoTableError(Exception):
    """The table is damaged, or is of a Go older than 1.16."""


class GoFunction(NamedTuple):
    start: int
    end: int
    name: str


class GoTable:
    """`text_address` is used where the table leaves that of `runtime.text` to a relocation."""

    def __init__(self, data: bytes, text_address: int) -> None:
        self._data = data
        try:
            self._magic, _, self._quantum, width = struct.unpack_from("<IHBB", data)
            if self._magic not in _FLAGS_AT or width != 8 or not self._quantum:
                raise GoTableError("Go's function table has an unknown format")
            if self._magic == _GO_1_16:
                count, _, names, _, _, values, table = struct.unpack_from("<7Q", data, 8)
                self._text, self._pair = 0, struct.Struct("<QQ")
            else:
                count, _, text, names, _, _, values, table = struct.unpack_from("<8Q", data, 8)
                self._text, self._pair = text or text_address, struct.Struct("<II")
        except struct.error:
            raise GoTableError("Go's function table is cut short") from None
        if max(names, values, table + (count + 1) * self._pair.size) > len(data):
            raise GoTableError("Go's function table is cut short")
        self._count, self._names, self._values, self._table = count, names, values, table

    def functions(self) -> list[GoFunction]:
        return [function for function, _, _ in self._records()]

    def spans(self, registers: Registers) -> list[Span]:
        spans = []
        budget = len(self._data)  # tables that all share one long run would take quadratic time
        known: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {}
        for (start, end, name), sizes_at, flags in self._records():
            if name in _OUTERMOST or (flags & _TOP_FRAME and not name.startswith(_SIGNAL_HANDLER)):
                spans.append(uniform(start, end, rules.OUTERMOST))
            elif flags & _WRITES_SP:
                spans.append(self._switching(start, end, name))
            elif sizes_at:
                if sizes_at not in known:
                    known[sizes_at] = self._frame_sizes(sizes_at)
                steps, sizes = known[sizes_at]
                if (budget := budget - len(steps)) < 0:
                    raise GoTableError("Go's function table is damaged")
                marks = rules.INTERRUPTS if name in _INJECTED else 0
                if steps:
                    found = tuple(_rule(size, registers, marks) for size in sizes)
                    spans.append(Span(start, end, steps, found))
        return spans

    @staticmethod
    def _switching(start: int, end: int, name: str) -> Span:
        """The frame sizes of a function that moves to another stack describe neither."""
        return uniform(
            start, end, rules.OUTERMOST if name == "runtime.clone" else _ON_ANOTHER_STACK
        )

    def _records(self) -> Iterator[tuple[GoFunction, int, int]]:
        """Each function, the place of its frame sizes, and its flags."""
        data, pair = self._data, self._pair
        entry_size = pair.size // 2
        try:
            for index in range(self._count):
                start, record = pair.unpack_from(data, self._table + index * pair.size)
                end, _ = pair.unpack_from(data, self._table + (index + 1) * pair.size)
                record += self._table
                name_at, _, _, sizes_at = struct.unpack_from("<4I", data, record + entry_size)
                name_at += self._names
                name = data[name_at : name_at + _LONGEST_NAME].partition(b"\0")[0]
                function = GoFunction(
                    self._text + start, self._text + end, name.decode(errors="replace")
                )
                if start < end:
                    yield function, sizes_at, data[record + _FLAGS_AT[self._magic]]
        except (*DAMAGE, OverflowError):
            raise GoTableError("Go's function table is damaged") from None

    def _frame_sizes(self, place: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Where the frame's size changes, and to what: pairs of a zigzag change and a length."""
        steps: list[int] = []
        sizes: list[int] = []
        position, step, size = self._values + place, 0, -1
        try:
            while True:
                change, position = uleb(self._data, position)
                if not change and steps:
                    return tuple(steps), tuple(sizes)
                size += ~(change >> 1) if change & 1 else change >> 1
                length, position = uleb(self._data, position)
                steps.append(step)
                sizes.append(size)
                step += length * self._quantum
        except DAMAGE:
            raise GoTableError("Go's function table is damaged") from None


def _rule(size: int, registers: Registers, flags: int) -> Rule:
    if registers is rules.X86_64:
        fp = (Where.AT_CFA, -16) if size else SAME
        return Rule(Kind.FRAME, registers.sp, size + 8, (Where.AT_CFA, -8), fp, flags=flags)
    if not size:
        return Rule(Kind.FRAME, registers.sp, 0, (Where.IN_REGISTER, registers.ra), flags=flags)
    # The link register is at the bottom of the frame, and the frame pointer just below it.
    ra, fp = (Where.AT_CFA, -size), (Where.AT_CFA, -size - 8)
    # A call that the runtime injects has 16 more bytes, which hold the old link register.
    if flags:
        size, ra, fp = size + 16, (Where.AT_CFA, -size - 16), (Where.AT_CFA, -size - 24)
    return Rule(Kind.FRAME, registers.sp, size, ra, fp, flags=flags)
