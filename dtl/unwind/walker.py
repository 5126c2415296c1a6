"""Finishes a walk that the kernel deferred, as unwind/c/walk_rules.h would have.

It works on the kernel's snapshot of the stack (unwind/c/walk_snapshot.h), where a value is a code
address as a word, a stack address as a small number, or absent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dtl.unwind import rules, words
from dtl.unwind.ends import End
from dtl.unwind.rules import LOST, Kind, Registers, Rule, Saved, Where

_REGISTER_POSITIONS = 64

_Values = dict[int, int | None]


class _Stop(Exception):
    def __init__(self, end: End) -> None:
        self.end = end


def finish(
    frames: Sequence[int],
    snapshot: Sequence[int],
    limit: int,
    registers: Registers,
    rule_of: Callable[[int], Rule],
) -> tuple[list[int], End]:
    """All the frames, as words. The snapshot's registers are those of the last frame given."""
    walker, found = _Walker(snapshot, registers), list(frames)
    try:
        while True:
            word = found[-1]
            rule = rule_of((word & words.PLACE) - (not word & words.EXACT))
            if rule.flags & rules.TRAMPOLINE and len(found) > 1:
                found[-1] |= words.EXACT
            if rule.kind is Kind.OUTERMOST:
                return found, End.COMPLETE
            if len(found) >= limit:
                return found, End.FRAME_LIMIT
            found.append(walker.step(rule, bool(word & words.GUESSED)))
    except _Stop as stop:
        return found, stop.end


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
