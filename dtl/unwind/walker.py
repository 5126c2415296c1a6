"""Finishes a walk that the kernel deferred, as unwind/c/walk_rules.h would have.

It works on the kernel's snapshot of the stack (unwind/c/walk_snapshot.h), where a value is a code
address as a word, a stack address as a small number, or absent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from dtl.abi.headers import header
from dtl.unwind import rules, words
from dtl.unwind.ends import End
from dtl.unwind.rules import LOST, Kind, Registers, Rule, Saved, Where
from dtl.unwind.words import Stored

_C = header("walk_state.h")
_REGISTER_POSITIONS = _C["REG_SLOTS"]

_Values = dict[int, int | None]


class _Stop(Exception):
    def __init__(self, end: End) -> None:
        self.end = end


def finish(
    stored: Sequence[int],
    depth: int,
    limit: int,
    registers: Registers,
    rule_of: Callable[[int], Rule],
) -> tuple[list[Stored], End]:
    """All the frames, from the words of a walk that was deferred after `depth` frames."""
    rest = iter(stored)
    *found, word = islice(words.frames(rest), depth)
    assert isinstance(word, int)  # it is the native frame that had no table
    groups, purpose = _drained(rest)
    walker = _Walker(list(rest), registers)
    native: list[tuple[int, Rule]] = []
    try:
        while True:
            rule = rule_of((word & words.PLACE) - (not word & words.EXACT))
            if rule.flags & rules.TRAMPOLINE and (found or native):
                word |= words.EXACT
            native.append((word, rule))
            if rule.flags & rules.NEEDS_HOOK:
                raise _Stop(End.NO_TABLE)
            if rule.kind is Kind.OUTERMOST:
                raise _Stop(End.COMPLETE)
            if len(found) + len(native) >= limit:
                raise _Stop(End.FRAME_LIMIT)
            word = walker.step(rule, bool(word & words.GUESSED))
    except _Stop as stop:
        end = stop.end
    if purpose == _C["WALK_ALL_FRAMES"]:
        found += _interleaved(native, groups, limit, end)
    else:
        found += [word for word, _ in native]
    return (found, end) if len(found) <= limit else (found[:limit], End.FRAME_LIMIT)


def _drained(rest: Iterator[int]) -> tuple[list[list[Stored]], int]:
    """The groups of frames that the kernel took from a runtime, and the word that follows them."""
    groups: list[list[Stored]] = [[]]
    for frame in words.frames(rest):
        if isinstance(frame, int):
            return groups[:-1], frame
        if frame[0] & words.BOUNDARY:
            groups.append([])
        else:
            groups[-1].append(frame)
    raise AssertionError("the kernel stores the purpose of every deferred walk")


def _interleaved(
    native: Sequence[tuple[int, Rule]], groups: Sequence[list[Stored]], limit: int, end: End
) -> Iterator[Stored]:
    """Each native frame of an interpreter gives way to a group, or else follows a gap."""
    first = groups[0][0] if groups else 0
    runtime = words.runtime_of(first if isinstance(first, int) else first[0])
    places = [
        n
        for n, (_, rule) in enumerate(native)
        if (rule.runtime, rule.part) == (runtime, _C["PART_INTERPRETER"])
    ]
    # If both lists are whole and they differ in length, no group's place is certain.
    if end is End.COMPLETE and sum(map(len, groups)) < limit and len(places) != len(groups):
        places = []
    placed = dict(zip(places, groups, strict=False))
    for n, (word, rule) in enumerate(native):
        if n in placed:
            yield from placed[n]
            continue
        if rule.runtime and rule.part == _C["PART_INTERPRETER"]:
            yield words.gap(rule.runtime)
        yield word


def _is_stack(value: int | None) -> bool:
    return value is not None and not words.module_of(value)


class _Walker:
    def __init__(self, snapshot: Sequence[int], registers: Registers) -> None:
        values = {word >> words.PLACE_BITS: word & words.PLACE for word in snapshot}
        self._registers = registers
        self._values: _Values = {n: v for n, v in values.items() if n < _REGISTER_POSITIONS}
        self._stack = {
            8 * (n - _REGISTER_POSITIONS): v for n, v in values.items() if n >= _REGISTER_POSITIONS
        }
        self._last = max(self._stack, default=0)
        self._visited: set[tuple[int | None, int]] = set()

    def step(self, rule: Rule, after_guess: bool) -> int:
        """Moves to the caller, and gives its word."""
        if rule.kind is Kind.SIGNAL:
            pc, marks = self._leave_signal(), words.EXACT
            if pc is None or _is_stack(pc):
                pc, marks = self._leave_bad_call(), words.GUESSED
        elif rule.kind is Kind.GUESS:
            pc, marks = self._guess(), words.GUESSED
        else:
            pc = self._run(rule, after_guess)
            marks = words.EXACT if rule.flags & rules.INTERRUPTS else 0
        if pc is None or _is_stack(pc):
            raise _Stop(End.NO_FRAME_POINTER if rule.kind is Kind.GUESS else End.NOT_CODE)
        place = (self._values.get(self._registers.sp), pc)
        if place in self._visited:
            raise _Stop(End.CYCLE)
        self._visited.add(place)
        return pc | marks

    def _leave_signal(self) -> int | None:
        sp = self._address(self._values.get(self._registers.sp))
        saved = enumerate(self._registers.saved_context)
        self._values = {number: self._stack.get(sp + offset) for number, offset in saved}
        return self._values[self._registers.pc]

    def _leave_bad_call(self) -> int | None:
        registers = self._registers
        sp = self._address(self._values[registers.sp])
        if registers is rules.AARCH64:
            return self._values[registers.ra]
        self._values[registers.sp] = sp + 8
        return self._read(sp)

    def _guess(self) -> int | None:
        fp = self._registers.fp
        if not _is_stack(self._values.get(fp)):
            raise _Stop(End.NO_FRAME_POINTER)
        record = Rule(Kind.FRAME, fp, 16, (Where.AT_CFA, -8), (Where.AT_CFA, -16), LOST)
        return self._run(record, after_guess=False)

    def _run(self, rule: Rule, after_guess: bool) -> int | None:
        registers, values = self._registers, self._values
        cfa = self._address(values.get(rule.base)) + rule.offset
        only_fp_is_sure = after_guess and registers is rules.AARCH64
        if only_fp_is_sure and rule.base == registers.sp and rule.fp[0] is Where.AT_CFA:
            cfa = self._address(values.get(registers.fp)) - rule.fp[1]
        if rule.flags & rules.INDIRECT:
            cfa = self._address(self._read(cfa)) + rule.addend
        pc = self._saved(rule.ra, cfa, None)
        self._values = {
            registers.sp: cfa,
            registers.fp: self._saved(rule.fp, cfa, values.get(registers.fp)),
            registers.spare: self._saved(rule.spare, cfa, values.get(registers.spare)),
        }
        return pc

    def _saved(self, saved: Saved, cfa: int, same: int | None) -> int | None:
        match saved:
            case Where.SAME, _:
                return same
            case Where.AT_CFA, offset:
                return self._read(cfa + offset)
            case Where.AT_FP, offset:
                fp = self._values.get(self._registers.fp)
                return same if fp is None or fp >= cfa else self._read(fp + offset)
            case Where.IN_REGISTER, number:
                return self._values.get(number)
        return None

    def _read(self, address: int) -> int | None:
        if address > self._last:
            raise _Stop(End.NO_TABLE)  # the kernel, with the table, would have read on
        return self._stack.get(address)

    @staticmethod
    def _address(value: int | None) -> int:
        if value is None or not _is_stack(value):
            raise _Stop(End.NO_TABLE)  # it may be on another stack, which was not captured
        return value
