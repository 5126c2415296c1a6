"""Rules for code that has no call-frame information, from what its instructions do to the stack.

The state of the frame flows from each function's entry along every jump. Code that no such path
reaches (a switch's cases, a function with no symbol) is tried with each state that it could
have, and one is kept only if the code confirms it, by returning, calling or joining known
code with the stack where it should be. What stays unknown is left to the frame pointer.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from dtl.arch.base import Architecture, Flow
from dtl.unwind.frame_model import OUTERMOST, UNKNOWN, FrameModel, State, is_fit_to_call, merge
from dtl.unwind.rules import SAME, Registers, Rule, Span
from dtl.unwind.sweep import NO_EFFECT, Code, Step, stub_entries, sweep

_MOST_SUSPECTS = 32
_MOST_CANDIDATES = 3
_VISITS_PER_STEP = 24  # bounds the work that hostile code can cause


class _Trial:
    """What follows from one assumption, which is trusted if it is that of a known entry."""

    def __init__(self, trusted: bool, from_entry: bool) -> None:
        self.trusted, self.from_entry = trusted, from_entry
        self.states: dict[int, State] = {}
        self.confirmed = self.contradicted = False


def infer(
    pieces: Sequence[Code],
    entries: Collection[int],
    program_entry: int,
    architecture: Architecture,
    registers: Registers,
    is_mid_function: Callable[[int], bool] = lambda _: False,
) -> Iterator[Span]:
    """One span for each piece of code. `entries` are addresses where functions begin.

    A jump out of the pieces is taken for a tail call, unless it may lead into a function.
    """
    ordered = sorted(entries)
    swept = [list(sweep(piece, ordered, architecture)) for piece in pieces]
    model = FrameModel(architecture, registers)
    flow = _Flow([step for steps in swept for step in steps], model, is_mid_function)
    stubs = (
        address
        for piece, steps in zip(pieces, swept, strict=True)
        if piece.is_plt
        for address in stub_entries(steps, architecture)
    )
    found = iter(flow.solve([*entries, *stubs], program_entry))
    for piece, steps in zip(pieces, swept, strict=True):
        changes: dict[int, Rule] = {}
        last = None
        for step, rule in zip(steps, found, strict=False):
            if rule is not last and step.start < step.end:
                changes[step.start - piece.address] = last = rule
        end = piece.address + len(piece.data)
        yield Span(piece.address, end, tuple(changes), tuple(changes.values()))


class _Flow:
    def __init__(
        self, steps: list[Step], model: FrameModel, is_mid_function: Callable[[int], bool]
    ) -> None:
        self._steps, self._is_mid_function = steps, is_mid_function
        self._ends = [step.end for step in steps]
        self._model = model
        self._at_entry = model.at_entry
        self._after = lru_cache(maxsize=1 << 16)(model.after)
        self._targets = [self._index(step.target) for step in steps]
        self._states: dict[int, State] = {}
        self._entries: set[int | None] = set()
        self._never_return: set[int | None] = set()
        self._visits = _VISITS_PER_STEP * len(steps)

    def solve(self, entries: Iterable[int], program_entry: int) -> list[Rule]:
        """The rule of each step."""
        self._entries = {self._index(address) for address in entries} | {
            target
            for step, target in zip(self._steps, self._targets, strict=True)
            if step.flow is Flow.CALL and step.target != step.end
        }
        if (start := self._index(program_entry)) is not None:
            self._entries.add(start)
            self._states.update(self._start_of_program(start))
        # A compiler ends a function with a call only if it knows that the call never returns.
        self._never_return = {
            step.target
            for index, step in enumerate(self._steps)
            if step.flow is Flow.CALL and step.target is not None and index + 1 in self._entries
        }
        ordered = sorted(index for index in self._entries if index is not None)
        for entry in ordered:
            if entry not in self._states:
                self._follow_function(entry)
        for first, last in pairwise((0, *ordered, len(self._steps))):
            self._follow_the_rest(range(first, last))
        rule = lru_cache(maxsize=None)(self._model.rule)
        return [rule(self._states.get(index, UNKNOWN)) for index in range(len(self._steps))]

    def _index(self, address: int | None) -> int | None:
        if address is None:
            return None
        index = bisect_right(self._ends, address)
        return index if index < len(self._ends) and self._steps[index].start <= address else None

    def _start_of_program(self, start: int) -> dict[int, State]:
        """Nothing, if it returns: a library's entry address can be that of any function."""
        trial = self._explore(start, OUTERMOST, trusted=True)
        return {} if trial.contradicted else trial.states

    def _follow_function(self, entry: int) -> None:
        trial = self._explore(entry, self._at_entry, trusted=True)
        if trial.contradicted:
            # Perhaps a call never returns, and a function with no symbol comes after it.
            calls = [
                index
                for index, state in trial.states.items()
                if self._steps[index].flow is Flow.CALL and state is not OUTERMOST
            ]
            for call in sorted(calls, reverse=True)[:_MOST_SUSPECTS]:
                if self._try(call + 1, self._at_entry):
                    self._entries.add(call + 1)
            trial = self._explore(entry, self._at_entry, trusted=True)
        self._states.update(
            dict.fromkeys(trial.states, UNKNOWN) if trial.contradicted else trial.states
        )

    def _follow_the_rest(self, function: range) -> None:
        """Gives a state to what only an indirect jump or an indirect call reaches."""
        steps, states = self._steps, self._states
        jumps = [n for n in function if steps[n].flow is Flow.JUMP and steps[n].target is None]
        for index in function:
            if index in states or steps[index].flow is Flow.STOP:
                continue
            place = bisect_right(jumps, index)
            near = [*reversed(jumps[max(place - _MOST_CANDIDATES, 0) : place]), *jumps[place:][:1]]
            candidates = [states[n] for n in near if n in states]
            if steps[index].flow is not Flow.CALL:  # no function calls before it builds a frame
                candidates.append(self._at_entry)
            if not any(self._try(index, state) for state in dict.fromkeys(candidates)):
                self._give_up(index)

    def _give_up(self, index: int) -> None:
        """What follows would be confirmed by less of the code, as its last `ret` alone."""
        while index not in self._states and index not in self._entries:
            self._states[index] = UNKNOWN
            if self._steps[index].flow not in (Flow.NEXT, Flow.BRANCH):
                return
            index += 1

    def _try(self, index: int, state: State) -> bool:
        if index in self._states or state in (UNKNOWN, OUTERMOST):
            return False
        trial = self._explore(index, state, trusted=False)
        if trial.contradicted or not trial.confirmed:
            return False
        self._states.update(trial.states)
        return True

    def _explore(self, first: int, initial: State, trusted: bool) -> _Trial:
        """Follows every path. The way on from a call comes last, as the call may not return."""
        trial = _Trial(trusted, initial == self._at_entry)
        jumps: list[tuple[int | None, State]] = [(first, initial)]
        returns: deque[tuple[int | None, State]] = deque()
        while (jumps or returns) and (trusted or not trial.contradicted):
            self._visits -= 1
            if self._visits < 0:
                trial.contradicted = True
                break
            from_call = not jumps
            index, state = jumps.pop() if jumps else returns.pop()
            if (
                index is None
                or index in self._states
                or (index in self._entries and index != first)
            ):
                if not from_call:
                    self._judge_exit(trial, index, state)
                elif index in self._states and index not in self._entries and not trial.from_entry:
                    # A switch's last case can end with a call. One that never returns is no fault.
                    trial.confirmed |= state == self._states[index]
                continue
            if (known := trial.states.get(index)) is not None:
                state = merge(known, state)
                if from_call or state == known:
                    continue
            trial.states[index] = state
            step = self._steps[index]
            state = self._judge_step(trial, step, state)
            if step.flow in (Flow.JUMP, Flow.BRANCH) and step.target is not None:
                target = self._targets[index]
                if target is not None or not self._is_mid_function(step.target):
                    jumps.append((target, state))
            if step.flow in (Flow.NEXT, Flow.BRANCH):
                jumps.append((index + 1, state))
            elif step.flow is not Flow.CALL or step.target in self._never_return:
                continue
            elif known is not None and index + 1 in trial.states:
                jumps.append((index + 1, state))
            elif self._steps[index + 1].padded:
                returns.appendleft((index + 1, state))
            else:
                returns.append((index + 1, state))
        return trial

    def _judge_exit(self, trial: _Trial, index: int | None, state: State) -> None:
        """A path leads to another function, or to code whose state is settled."""
        is_entry = index in self._entries
        expected = self._at_entry if index is None or is_entry else self._states[index]
        if state.sp is None or expected.sp is None:
            return
        trial.confirmed |= state.sp == expected.sp
        if index is not None and (is_entry or not trial.trusted):
            trial.contradicted |= state.sp != expected.sp

    def _judge_step(self, trial: _Trial, step: Step, state: State) -> State:
        """Gives the state after the step."""
        if step.flow is Flow.RETURN:
            trial.confirmed |= state.sp == self._at_entry.sp
            trial.contradicted |= state is OUTERMOST or state.sp not in (None, self._at_entry.sp)
        elif step.flow is Flow.CALL:
            # Taken for an entry, the middle of a function would call with a misaligned stack.
            trial.confirmed |= trial.from_entry and is_fit_to_call(state)
        elif step.flow is Flow.JUMP:
            trial.confirmed |= step.through_got and state == self._at_entry
        if step.effect is NO_EFFECT or state is OUTERMOST:
            return state
        if state.saved_fp == SAME:
            if step.clears_fp:
                return OUTERMOST  # the ABI's mark of a thread's first frame
            # To leave a frame that it did not build, the code must have been jumped to.
            trial.contradicted |= step.effect.sp_from_fp is not None
        if step.anchor:
            return self._model.after_realignment(state, step)
        return self._after(state, step.effect)
