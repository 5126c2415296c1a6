"""Runs call-frame instructions, keeping only the registers that a walk needs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dtl.binary.files import MALFORMED, CorruptFile, describe
from dtl.binary.leb128 import sleb, uleb
from dtl.unwind import rules
from dtl.unwind.cfi import Cie, Fde, FrameSection, fdes
from dtl.unwind.rules import LOST, SAME, Kind, Registers, Rule, Saved, Span, Where, uniform

# A row is a list: the CFA's base, its offset and its form, then the saved registers.
_BASE, _OFFSET, _FORM, _RA, _FP, _SPARE, _SP, _IGNORED = range(8)
_Row = list[object]
_Form = tuple[str, int]
_DIRECT: _Form = ("direct", 0)
_UNKNOWN: _Form = ("unknown", 0)
_UNDEFINED: Saved = (Where.LOST, 1)
_IN_RED_ZONE = "red zone"  # follows a Saved whose slot was below the stack pointer from the start

_ADVANCE_WIDTHS = {0x02: 1, 0x03: 2, 0x04: 4}
_NO_EFFECT = (0x00, 0x2C, 0x2D)  # nop, and aarch64's notes that the return address is signed
_MOST_REMEMBERED = 256

_DW_OP_DEREF, _DW_OP_PLUS_UCONST, _DW_OP_LIT0, _DW_OP_BREG0 = 0x06, 0x23, 0x30, 0x70
# SP + 8, and 8 more if (PC & 15) >= N. The byte for N lies between these two.
_PLT_HEAD, _PLT_TAIL = bytes.fromhex("770880003f1a"), bytes.fromhex("2a332422")
_PLT_ENTRY = 16
_LONGEST_PLT = 1 << 22

_Steps = tuple[tuple[int, ...], tuple[Rule, ...]]
_Key = tuple[tuple[object, ...], tuple[tuple[object, ...], ...]]  # a row, and those remembered
_State = tuple[dict[bytes, "_Phrase"], tuple[object, ...], tuple[tuple[object, ...], ...]]
# The first rule, the steps and rules after it, the distance covered, and the state at the end.
_Phrase = tuple[Rule, list[int], list[Rule], int, _State]

# A run of common instructions and short advances; then a longer advance, or whatever else is left.
_PHRASES = re.compile(
    rb"((?:[\x41-\x44\xc0-\xff\0\x0a\x0b\x2d]|[\x0e\x80-\xbf\x0d\x2e][\x80-\xff]*+."
    rb"|\x0c[\0-\x7f][\x80-\xff]*+.)*+)([\x45-\x7f]|\x02.|\x03..|\x04....|.*)",
    re.DOTALL,
).findall
_DISTANCES = {b"": 0} | {bytes([0x40 + n]): n for n in range(0x40)}
_DISTANCES |= {bytes([0x02, n]): n for n in range(0x100)}


def _distance(advance: bytes) -> int:
    """0 if it is no advance."""
    is_advance = _ADVANCE_WIDTHS.get(advance[0]) == len(advance) - 1
    return int.from_bytes(advance[1:], "little") if is_advance else 0


def spans(
    section: FrameSection, registers: Registers, complain: Callable[[str], None]
) -> Iterator[Span]:
    """The rules of each function that has sound call-frame information."""
    return spans_of(fdes(section, complain), registers, complain)


def spans_of(
    entries: Iterable[Fde], registers: Registers, complain: Callable[[str], None]
) -> Iterator[Span]:
    machines: dict[Cie, _Machine] = {}
    plt_budget, guess = _LONGEST_PLT, Kind.GUESS
    last_cie = None
    for start, end, cie, instructions, _ in entries:
        if cie.signal:
            yield uniform(start, end, rules.SIGNAL)
            continue
        try:
            if cie is not last_cie:
                machine = machines.get(cie) or machines.setdefault(cie, _Machine(cie, registers))
                last_cie = cie
            steps, found = machine.steps(instructions)
        except MALFORMED as error:
            complain(describe(error))
            continue
        span = Span(start, end, steps, found)
        if found[-1].kind is guess and found[-1].addend:
            plt_budget -= end - start
            if plt_budget < 0:
                continue
            span = _with_plt_entries(span, registers)
        yield span


def span_of(fde: Fde, registers: Registers) -> Span:
    """The rules of one ordinary function. Raises one of files.MALFORMED on damage."""
    start, end, cie, instructions, _ = fde
    return Span(start, end, *_Machine(cie, registers).one_by_one(instructions))


def _with_plt_entries(span: Span, registers: Registers) -> Span:
    """Spells out the last rule, which says at which byte each entry has pushed a word."""
    pushed_at = span.rules[-1].addend
    before, after = (Rule(Kind.FRAME, registers.sp, size, (Where.AT_CFA, -8)) for size in (8, 16))
    entries = range(span.steps[-1], span.end - span.start, _PLT_ENTRY)
    if not entries:
        return span
    steps = tuple(entry + byte for entry in entries for byte in (0, pushed_at))
    return span._replace(
        steps=span.steps[:-1] + steps, rules=span.rules[:-1] + (before, after) * len(entries)
    )


class _Machine:
    """The functions of one CIE. Most share their instructions with another, so those are kept."""

    def __init__(self, cie: Cie, registers: Registers) -> None:
        self._cie = cie
        self._registers = registers
        self._columns = {
            registers.fp: _FP,
            registers.spare: _SPARE,
            registers.sp: _SP,
            cie.ra: _RA,
        }
        self._rules: dict[tuple[object, ...], Rule] = {}
        self._known: dict[bytes, _Steps] = {}
        self._initial: _Row = [0, 0, _UNKNOWN, SAME, SAME, SAME, SAME, SAME]
        self._initial = self._run(cie.instructions, [], [], self._initial.copy(), [])[0]
        self._states: dict[_Key, _State] = {}
        self._first = self._state(self._initial, [])

    def steps(self, instructions: bytes) -> _Steps:
        known = self._known.get(instructions)
        if known is None:
            known = self._by_phrases(instructions) or self.one_by_one(instructions)
            self._known[instructions] = known
        return known

    def one_by_one(self, instructions: bytes) -> _Steps:
        steps: list[int] = []
        found: list[Rule] = []
        self._run(instructions, steps, found, self._initial.copy(), [])
        return tuple(steps), tuple(found)

    def _by_phrases(self, instructions: bytes) -> _Steps | None:
        """Functions differ in the distances between their prologues and epilogues, and hardly in
        those. So each is run once for each state that it meets. None if anything is unusual."""
        steps: list[int] = []
        found: list[Rule] = []
        state, here, last, factor = self._first, 0, None, self._cie.code_factor
        for phrase, advance in _PHRASES(instructions):
            distance = _DISTANCES.get(advance)
            if distance is None:
                distance = _distance(advance)
            if advance and not distance:
                return None
            known = state[0].get(phrase) or self._learn(state, phrase)
            first, inner_steps, inner_rules, length, state = known
            if first is not last:
                steps.append(here)
                found.append(first)
            if inner_steps:
                steps += map(here.__add__, inner_steps)
                found += inner_rules
            if not advance:
                break
            here, last = here + length + distance * factor, found[-1]
        return tuple(steps), tuple(found)

    def _learn(self, state: _State, phrase: bytes) -> _Phrase:
        known, row, remembered = state
        steps: list[int] = []
        found: list[Rule] = []
        stack = [list(each) for each in remembered]
        after, end = self._run(phrase, steps, found, [*row, SAME], stack)
        length, following = end - self._cie.code_factor, self._state(after, stack)
        learnt = known[phrase] = found[0], steps[1:], found[1:], length, following
        return learnt

    def _state(self, row: _Row, remembered: list[_Row]) -> _State:
        key = tuple(row[:_IGNORED]), tuple((*each[:_IGNORED], SAME) for each in remembered)
        return self._states.get(key) or self._states.setdefault(key, ({}, *key))

    def _run(
        self, code: bytes, steps: list[int], found: list[Rule], row: _Row, remembered: list[_Row]
    ) -> tuple[_Row, int]:
        """Appends each change of rule. Gives the last row, and the place after an advance more."""
        column, known_rules = self._columns.get, self._rules
        code_factor, data_factor = self._cie.code_factor, self._cie.data_factor
        position = here = 0
        last = None
        code += b"\x41"  # an advance, which writes out the last row
        size = len(code)
        while position < size:
            op = code[position]
            position += 1
            if 0x40 <= op < 0x80:
                advance = op - 0x40
            elif op == 0x0E and code[position] < 0x80:  # def_cfa_offset
                row[_OFFSET] = code[position]
                position += 1
                continue
            elif 0x80 <= op < 0xC0:  # offset
                offset, position = uleb(code, position)
                if (place := column(op - 0x80)) is not None:
                    row[place] = self._slot(row, offset * data_factor)
                continue
            elif op in _NO_EFFECT:
                continue
            elif op >= 0xC0:  # restore
                place = column(op - 0xC0, _IGNORED)
                row[place] = self._initial[place]
                continue
            elif op == 0x0A:  # remember_state
                if len(remembered) == _MOST_REMEMBERED:
                    raise CorruptFile("too many states are remembered")
                remembered.append(row.copy())
                continue
            elif op == 0x0B:  # restore_state
                row = remembered.pop()
                continue
            elif op in _ADVANCE_WIDTHS:
                after = position + _ADVANCE_WIDTHS[op]
                advance, position = int.from_bytes(code[position:after], "little"), after
            else:
                position = self._run_rare(op, code, position, row)
                continue
            if not advance:
                continue
            key = tuple(row[:_IGNORED])
            rule = known_rules.get(key) or known_rules.setdefault(key, self._rule(key))
            if rule is not last:
                steps.append(here)
                found.append(rule)
                last = rule
            here += advance * code_factor
        if position != size or not 0x40 <= op < 0x80:
            raise CorruptFile("an entry is cut short")
        return row, here

    def _run_rare(self, op: int, code: bytes, position: int, row: _Row) -> int:
        factor = self._cie.data_factor
        if op == 0x13:  # def_cfa_offset_sf
            offset, position = sleb(code, position)
            row[_OFFSET] = offset * factor
            return position
        if op == 0x0F:  # def_cfa_expression
            size, position = uleb(code, position)
            row[_BASE], row[_OFFSET], row[_FORM] = _cfa(code[position : position + size])
            return position + size
        number, position = uleb(code, position)
        place = self._columns.get(number, _IGNORED)
        match op:
            case 0x0E:  # def_cfa_offset
                row[_OFFSET] = number
            case 0x0C | 0x12:  # def_cfa, def_cfa_sf
                offset, position = uleb(code, position) if op == 0x0C else sleb(code, position)
                row[:_RA] = number, offset if op == 0x0C else offset * factor, _DIRECT
            case 0x0D:  # def_cfa_register
                row[_BASE], row[_FORM] = number, _DIRECT
            case 0x05 | 0x11 | 0x2F:  # offset_extended, its signed and its negative form
                offset, position = sleb(code, position) if op == 0x11 else uleb(code, position)
                row[place] = self._slot(row, (-offset if op == 0x2F else offset) * factor)
            case 0x06:  # restore_extended
                row[place] = self._initial[place]
            case 0x07:  # undefined
                row[place] = _UNDEFINED
            case 0x08:  # same_value
                row[place] = SAME
            case 0x09:  # register
                other, position = uleb(code, position)
                row[place] = (Where.IN_REGISTER, other) if other <= self._registers.pc else LOST
            case 0x10 | 0x16:  # expression, val_expression
                size, position = uleb(code, position)
                base, offset, form = _cfa(code[position : position + size])
                at_fp = op == 0x10 and base == self._registers.fp and form == _DIRECT
                row[place] = (Where.AT_FP, offset) if at_fp else LOST
                position += size
            case 0x14 | 0x15:  # val_offset, val_offset_sf
                offset, position = uleb(code, position)
                row[place] = SAME if place == _SP and not offset else LOST
            case 0x2E:  # GNU_args_size matters only to landing pads
                pass
            case _:
                raise CorruptFile(f"unknown instruction {op:#x}")
        return position

    def _slot(self, row: list[Any], offset: int) -> tuple[object, ...]:
        below = row[_BASE] == self._registers.sp and offset < -row[_OFFSET]
        return (Where.AT_CFA, offset, _IN_RED_ZONE) if below else (Where.AT_CFA, offset)

    def _rule(self, row: tuple[Any, ...]) -> Rule:
        base, offset, (form, addend), ra, fp, spare, sp = row
        registers = self._registers
        if base == registers.sp and form == "direct":
            fp, spare = _unless_popped(fp, offset), _unless_popped(spare, offset)
        ra, fp, spare = ra[:2], fp[:2], spare[:2]
        if ra == _UNDEFINED:
            return rules.OUTERMOST
        if form == "plt":
            return Rule(Kind.GUESS, addend=addend)
        if ra == SAME and self._cie.ra < registers.pc:
            ra = (Where.IN_REGISTER, self._cie.ra)
        if sp[0] is Where.IN_REGISTER:
            # longjmp: the CFA is the jump buffer, and the registers to go to are at hand.
            base, offset, form, sp = sp[1], 0, "direct", SAME
            ra, fp, spare = (LOST if s[0] is Where.AT_CFA else s for s in (ra, fp, spare))
        if form == "unknown" or base >= registers.pc or sp != SAME or ra in (SAME, LOST):
            return rules.GUESS
        flags = rules.INDIRECT if form == "indirect" else 0
        return Rule(Kind.FRAME, base, offset, ra, fp, spare, flags, addend)


def _unless_popped(saved: tuple[Any, ...], height: int) -> tuple[Any, ...]:
    """Compilers do not say that a `pop` restores a register, and go on naming the old slot.

    That slot is free memory. A tail callee has overwritten it when its caller's return is reported.
    """
    popped = saved[0] is Where.AT_CFA and saved[1] < -height and _IN_RED_ZONE not in saved
    return SAME if popped else saved


def _cfa(expression: bytes) -> tuple[int, int, _Form]:
    """The base, offset and form of the expressions that compilers and linkers write."""
    if expression[:6] == _PLT_HEAD and expression[7:] == _PLT_TAIL:
        pushed_at = expression[6] - _DW_OP_LIT0
        return 0, 0, ("plt", pushed_at) if 0 < pushed_at < _PLT_ENTRY else _UNKNOWN
    if not expression or not _DW_OP_BREG0 <= expression[0] < _DW_OP_BREG0 + 32:
        return 0, 0, _UNKNOWN
    offset, position = sleb(expression, 1)
    rest = expression[position:]
    form = _UNKNOWN
    if not rest:
        form = _DIRECT
    elif rest == bytes([_DW_OP_DEREF]):
        form = ("indirect", 0)
    elif rest[:2] == bytes([_DW_OP_DEREF, _DW_OP_PLUS_UCONST]):
        addend, position = uleb(rest, 2)
        form = ("indirect", addend) if position == len(rest) else _UNKNOWN
    return expression[0] - _DW_OP_BREG0, offset, form
