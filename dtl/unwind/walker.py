"""Finishes a walk that the kernel deferred, as unwind/c/walk_rules.h would have.

It works on the kernel's snapshot of the stack (unwind/c/walk_snapshot.h), where a value is a code
address as a word, a stack address as a small number, or absent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from dtl.abi.headers import header
from dtl.unwind import rules, words
from dtl.unwind.ends import End
from dtl.unwind.rules import LOST, Kind, Registers, Rule, Saved, Where
from dtl.unwind.words import Stored

_C = header("walk_state.h")
_REGISTER_POSITIONS = _C["REG_SLOTS"]
_WRAPPER = -1  # as the part of a rule: jstack() leaves the frame out
_ANCHOR_SLACK = 16  # what generated code can push between leaving an anchor and making its call

_Values = dict[int, int | None]


class _Stop(Exception):
    def __init__(self, end: End) -> None:
        self.end = end


def finish(
    stored: Sequence[int],
    limit: int,
    end: End,
    registers: Registers,
    rule_of: Callable[[int], Rule],
) -> tuple[list[Stored], End]:
    """All the frames of a walk that was deferred. `end` is why the kernel stopped."""
    rest = iter(stored)
    found: list[Stored] = []
    for frame in words.frames(rest):
        if not isinstance(frame, int) or words.module_of(frame):
            found.append(frame)
            continue
        purpose, groups = frame, _drained(found)
        word = found.pop()
        assert isinstance(word, int)  # it is the native frame that had no table
        walker = _Walker(rest, registers)
        native, stop = walker.frames(word, len(found), limit, rule_of)
        if purpose == _C["WALK_ALL_FRAMES"]:
            found += _interleaved(native, groups, limit, stop or End.NO_TABLE)
        else:
            found += [word for word, _ in native]
        if stop and (stop is End.FRAME_LIMIT or not walker.anchor_runtime):
            end = stop
            break
        if stop:
            found.append(words.gap(walker.anchor_runtime))
    return (found, end) if len(found) <= limit else (found[:limit], End.FRAME_LIMIT)


def _drained(found: list[Stored]) -> list[list[Stored]]:
    """Takes off the end of a list the groups of frames that the kernel drained from a runtime."""
    start = 1 + max(n for n, frame in enumerate(found) if isinstance(frame, int))
    groups: list[list[Stored]] = [[]]
    for frame in found[start:]:
        if not isinstance(frame, int) and frame[0] & words.BOUNDARY:
            groups.append([])
        else:
            groups[-1].append(frame)
    del found[start:]
    return groups[:-1]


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
        if rule.part == _WRAPPER:
            continue
        if rule.runtime and rule.part == _C["PART_INTERPRETER"]:
            yield words.gap(rule.runtime)
        yield word


def _is_stack(value: int | None) -> bool:
    return value is not None and not words.module_of(value)


class _Walker:
    def __init__(self, stored: Iterator[int], registers: Registers) -> None:
        """It takes the words of one snapshot."""
        values = {}
        self.anchor_runtime = self._anchor = 0  # if the kernel's walk went on: whose, and where
        for word in stored:
            position, value = word >> words.PLACE_BITS, word & words.PLACE
            if _is_stack(value) and value % 2:
                self.anchor_runtime, self._anchor = value // 2, 8 * (position - _REGISTER_POSITIONS)
                break
            values[position] = value
        self._registers = registers
        self._values: _Values = {n: v for n, v in values.items() if n < _REGISTER_POSITIONS}
        self._stack = {
            8 * (n - _REGISTER_POSITIONS): v for n, v in values.items() if n >= _REGISTER_POSITIONS
        }
        self._last = max(self._stack, default=0)
        self._visited: set[tuple[int | None, int]] = set()

    def frames(
        self, word: int, depth: int, limit: int, rule_of: Callable[[int], Rule]
    ) -> tuple[list[tuple[int, Rule]], End | None]:
        """From this one on, and why they end; None if they lead up to the anchor."""
        native: list[tuple[int, Rule]] = []
        try:
            while True:
                rule = rule_of((word & words.PLACE) - (not word & words.EXACT))
                is_generated = rule.kind is Kind.GUESS or rule.runtime == self.anchor_runtime
                if is_generated and self._is_at_anchor():
                    return native, None
                if rule.flags & rules.TRAMPOLINE and (depth or native):
                    word |= words.EXACT
                if rule.kind is Kind.GUESS and native and native[-1][1].flags & rules.WRAPPED:
                    rule = self._rule_of_wrapper()
                native.append((word, rule))
                if rule.flags & rules.NEEDS_HOOK:
                    return native, End.NO_TABLE
                if rule.kind is Kind.OUTERMOST:
                    return native, End.COMPLETE
                if depth + len(native) >= limit:
                    return native, End.FRAME_LIMIT
                word = self._step(rule, bool(word & words.GUESSED))
        except _Stop as stop:
            return native, stop.end

    def _rule_of_wrapper(self) -> Rule:
        sp, fp = self._registers.sp, self._registers.fp
        saved_fp = (Where.AT_CFA, -16) if self._values.get(fp) == self._values[sp] else rules.SAME
        return Rule(Kind.FRAME, sp, 16, (Where.AT_CFA, -8), saved_fp, part=_WRAPPER)

    def _is_at_anchor(self) -> bool:
        sp = self._values.get(self._registers.sp)
        return bool(self.anchor_runtime and sp and 0 <= self._anchor - sp <= _ANCHOR_SLACK)

    def _step(self, rule: Rule, after_guess: bool) -> int:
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
