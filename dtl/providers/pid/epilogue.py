"""Finds the instructions to which a return probe can move from a `ret`, which the kernel steps.

Between such a stand and the `ret` the code is straight, stores nothing and cannot fault. Every way
to the `ret` passes exactly one of its stands.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from dtl.arch.base import Condition, Flow, Instruction, Operand, Probing
from dtl.arch.x86_epilogue import Registers, is_quiet
from dtl.providers.pid.code import Code
from dtl.providers.pid.outline import Approach, Stand

_CARRIED = ("rax", "rdx", "rbp", "rbx", "rsp")  # the results, and what a walk needs of a caller
_LONGEST_STRETCH = 24
_MOST_STANDS = 16  # of one exit
_MOST_TRAPS = 3  # in one call; more would cost as much as the step
_SMALL_FUNCTION = 2048
_CALL_SIZE = 5  # some kernels turn a nop of this size into a call, which writes to the stack


class Epilogues:
    """Of one function, all of whose jumps are known."""

    def __init__(
        self,
        code: Code,
        instructions: Sequence[Instruction],
        ways_in: Collection[int],
        framed: Collection[int],
        unprobeable: Collection[int],
    ) -> None:
        """Control can come to `ways_in` from elsewhere too. At `framed`, RBP is a frame pointer."""
        self._code, self._arch = code, code.arch
        self._ways_in, self._framed, self._unprobeable = ways_in, framed, unprobeable
        self._at = {each.address: each for each in instructions}
        self._sources: dict[int, list[tuple[Instruction, bool]]] = {}  # and whether by a jump
        for each in instructions:
            if each.flow in (Flow.NEXT, Flow.CALL, Flow.BRANCH):
                self._sources.setdefault(each.end, []).append((each, False))
            if each.flow in (Flow.JUMP, Flow.BRANCH) and each.target is not None:
                self._sources.setdefault(each.target, []).append((each, True))
        self._later: dict[int, set[int]] = {}
        self._next: dict[int, list[int]] = {}

    def approaches(self) -> list[Approach]:
        found = []
        for each in self._at.values():
            if each.flow is Flow.RETURN and self._arch.probing(each) is Probing.STEPPED:
                stands = self._cover([each])
                if stands and any(stand.cheap for stand in stands):
                    found.append(Approach(each.address, stands))
        traps = self._traps_from({s.address for a in found for s in a.stands if s.condition})
        return [a for a in found if all(traps.get(s.address, 1) <= _MOST_TRAPS for s in a.stands)]

    def _cover(self, stretch: Sequence[Instruction]) -> list[Stand] | None:
        """Stands on all the ways to the first instruction of a stretch that ends with the `ret`."""
        address = stretch[0].address
        if address in self._ways_in or len(stretch) > _LONGEST_STRETCH:
            return None
        stands: list[Stand] = []
        for source, jumps in self._sources.get(address, ()):
            if source.flow is Flow.CALL and self._code.never_returns(source.target, source.slot):
                continue
            found = self._through(source, jumps, stretch)
            if found is None or len(stands := stands + found) > _MOST_STANDS:
                return None
        return stands or None

    def _through(
        self, source: Instruction, jumps: bool, stretch: Sequence[Instruction]
    ) -> list[Stand] | None:
        if source.flow is Flow.JUMP:
            return self._stand(source, None, stretch)
        if source.flow is Flow.BRANCH:
            condition = self._arch.condition(source)
            # The end of a loop would trap at each turn.
            if condition is None or source.address in self._reached(source.address):
                return None
            return self._stand(source, condition if jumps else condition.inverse(), stretch)
        if not is_quiet(self._arch, source, source.address in self._framed):
            return None
        if self._arch.probing(source) is not Probing.EMULATED:
            earlier = self._cover([source, *stretch])
            if earlier and any(stand.cheap for stand in earlier):
                return earlier
        return self._stand(source, None, stretch)

    def _stand(
        self, each: Instruction, condition: Condition | None, stretch: Sequence[Instruction]
    ) -> list[Stand] | None:
        is_nop = each.mnemonic == "nop"
        if each.address in self._unprobeable or (is_nop and len(each.code) == _CALL_SIZE):
            return None
        run = [each, *stretch[:-1]] if each.flow is Flow.NEXT else stretch[:-1]
        terms = Registers(self._arch, run).changed
        changed: dict[str, tuple[Operand, int] | None] = {
            name: terms[name] for name in _CARRIED if name in terms
        }
        # Where the kernel steps a long nop, that costs no more than the `ret`.
        cheap = is_nop or self._arch.probing(each) is Probing.EMULATED
        return [Stand(each.address, cheap, condition, [i.address for i in stretch], changed)]

    # Only the cost depends on the rest.

    def _traps_from(self, branches: Collection[int]) -> Mapping[int, int]:
        """For each, the most of them that a call can pass from there on. None is in a loop."""
        later = {each: self._reached(each).intersection(branches) for each in branches}
        traps: dict[int, int] = {}
        for each in sorted(branches, key=lambda branch: len(later[branch])):
            traps[each] = 1 + max((traps[other] for other in later[each]), default=0)
        return traps

    def _reached(self, start: int) -> set[int]:
        """What can run after an instruction."""
        if start not in self._later:
            seen, work = self._later.setdefault(start, set()), [start]
            while work:
                if (at := work.pop()) not in self._next:
                    self._next[at] = [a for a in self._successors(self._at[at]) if a in self._at]
                for address in self._next[at]:
                    if address not in seen:
                        seen.add(address)
                        work.append(address)
        return self._later[start]

    def _successors(self, each: Instruction) -> Iterator[int]:
        if each.flow in (Flow.JUMP, Flow.BRANCH) and each.target is not None:
            yield each.target
        if each.flow in (Flow.NEXT, Flow.BRANCH):
            yield each.end
        elif each.flow is Flow.CALL and (following := self._at.get(each.end)):
            may_be_last = self._arch.is_padding(following) or len(self._sources[each.end]) > 1
            if not may_be_last or self._may_return(each):
                yield each.end

    def _may_return(self, call: Instruction) -> bool:
        if self._code.never_returns(call.target, call.slot):
            return False
        callee = self._code.module.functions.at(call.target or 0)
        if callee is None or not 0 < callee.size <= _SMALL_FUNCTION:
            return True
        return any(
            each.flow is Flow.RETURN
            or (each.flow is Flow.JUMP and not callee.address <= (each.target or 0) < callee.end)
            for each in self._code.decode(callee.address, callee.end)
        )
