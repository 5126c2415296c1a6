"""What is known of a frame at one instruction, and how an instruction changes that."""

from __future__ import annotations

from dtl.arch.base import Architecture, StackEffect
from dtl.base.tuples import NamedTuple
from dtl.unwind import rules
from dtl.unwind.rules import LOST, SAME, Kind, Registers, Rule, Saved, Where
from dtl.unwind.sweep import Step

_PUSHED_RA: Saved = (Where.AT_CFA, -8)
_CALL_ALIGNMENT = 16


class State(NamedTuple):
    """In a realigned frame, all is measured from the aligned address in place of the CFA."""

    sp: int | None  # how far below the CFA it is
    fp: int | None
    saved_ra: Saved
    saved_fp: Saved = SAME
    saved_spare: Saved = SAME
    saved_anchor: Saved = SAME
    anchor: str = ""  # the register that was given the CFA, in a realigned frame


UNKNOWN = State(None, None, LOST, LOST, LOST)
OUTERMOST = State(None, None, (Where.LOST, 1), LOST, LOST)


def merge(a: State, b: State) -> State:
    """What two paths to one place agree on."""
    if a == b:
        return a
    if a.anchor != b.anchor:
        return UNKNOWN
    sp, fp = (x if x == y else None for x, y in ((a.sp, b.sp), (a.fp, b.fp)))
    ra, saved_fp, spare, anchor = (
        x if x == y else LOST for x, y in zip(a[2:6], b[2:6], strict=True)
    )
    return State(sp, fp, ra, saved_fp, spare, anchor, a.anchor)


def is_fit_to_call(state: State) -> bool:
    aligned = state.sp is not None and not state.sp % _CALL_ALIGNMENT
    return aligned and state.saved_ra[0] is Where.AT_CFA


class FrameModel:
    def __init__(self, architecture: Architecture, registers: Registers) -> None:
        self._architecture = architecture
        self._registers = registers
        self._kept = (architecture.link, architecture.fp, architecture.dwarf[registers.spare])
        self.at_entry = State(0, None, SAME) if architecture.link else State(8, None, _PUSHED_RA)

    def after(self, state: State, effect: StackEffect) -> State:
        sp, fp = state.sp, state.fp
        saved = list(state[2:6])
        stored = dict(effect.saves)
        written = {*effect.restores, *effect.clobbers}
        if effect.fp_from_sp is not None:
            written.add(self._architecture.fp)
        for place, register in enumerate((*self._kept, state.anchor)):
            if saved[place] != SAME:
                continue
            if register in stored:
                saved[place] = LOST if sp is None else (Where.AT_CFA, stored[register] - sp)
            elif register in written:
                saved[place] = LOST
        if effect.sp_from_fp is not None:
            sp = None if fp is None else fp - effect.sp_from_fp
        else:
            sp = None if sp is None or effect.sp is None else sp - effect.sp
        if self._architecture.fp in written:
            fp = None if sp is None or effect.fp_from_sp is None else sp - effect.fp_from_sp
        if sp is not None:  # a slot that has been popped has been restored
            saved = [SAME if s[0] is Where.AT_CFA and s[1] < -sp else s for s in saved]
        ra, saved_fp, spare, anchor = saved
        return State(sp, fp, ra, saved_fp, spare, anchor, state.anchor)

    def after_realignment(self, state: State, step: Step) -> State:
        assert step.anchor is not None
        register, height, restores = step.anchor
        if restores and register == state.anchor:
            return State(height, None, _PUSHED_RA, state.saved_fp, state.saved_spare)
        if not restores and state == self.at_entry._replace(sp=height):
            return State(0, None, LOST, anchor=register)
        return self.after(state, step.effect)

    def rule(self, state: State) -> Rule:
        if state == OUTERMOST:
            return rules.OUTERMOST
        if state.anchor:
            return self._realigned_rule(state)
        sp, fp, ra = state.sp, state.fp, state.saved_ra
        if ra == SAME and self._architecture.link:
            ra = (Where.IN_REGISTER, self._registers.ra)
        # With a frame record, FP is the safer base: a callee may pop its own arguments.
        if fp is not None and (sp is None or state.saved_fp == (Where.AT_CFA, -fp)):
            base, offset = self._registers.fp, fp
        elif sp is not None:
            base, offset = self._registers.sp, sp
        else:
            return rules.GUESS
        if ra in (SAME, LOST):
            return rules.GUESS
        return Rule(Kind.FRAME, base, offset, ra, state.saved_fp, state.saved_spare)

    def _realigned_rule(self, state: State) -> Rule:
        fp, spare, anchor = (
            (Where.AT_FP, offset + state.fp) if where is Where.AT_CFA and state.fp else SAME
            for where, offset in (state.saved_fp, state.saved_spare, state.saved_anchor)
        )
        if anchor != SAME:
            base, offset, flags = self._registers.fp, anchor[1], rules.INDIRECT
        elif state.saved_anchor == SAME:
            base, offset, flags = self._architecture.dwarf.index(state.anchor), 0, 0
        else:
            return rules.GUESS
        return Rule(Kind.FRAME, base, offset, _PUSHED_RA, fp, spare, flags)
