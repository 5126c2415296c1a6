"""The code of _PyEval_EvalFrameDefault in which a native frame stands for Python frames.

That is the function with all the parts that a compiler has moved out of it, less the instructions
that run before it has linked its frame into the thread's chain or after it has unlinked it. There
the chain's first frame is still the caller's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from dtl.arch.base import Access, Architecture, Flow, Instruction
from dtl.arch.machines import for_name
from dtl.binary.module import Module
from dtl.runtimes.python.layouts import Layout
from dtl.symbols.functions import function_at
from dtl.symbols.jumps import JumpReader

_MOST_CODE = 1 << 20  # of one part
_MOST_PARTS = 16
_LONGEST_WAY = 400  # instructions; a search that finds more has gone past the store that it sought


def linked_ranges(module: Module, entry: int, layout: Layout) -> Iterator[tuple[int, int]]:
    architecture = for_name(module.machine)
    code = _instructions(module, architecture, entry)
    unlinked = _Unlinked(architecture, code, layout).find(entry)
    start = end = 0
    for address in sorted(code.keys() - unlinked):
        if address != end:
            if end:
                yield start, end
            start = address
        end = code[address].end
    if end:
        yield start, end


def _instructions(module: Module, architecture: Architecture, entry: int) -> dict[int, Instruction]:
    """A jump that leaves the code while its frame is in place can only lead to another part."""
    has_frame = JumpReader(module, architecture).has_frame
    code: dict[int, Instruction] = {}
    pending, parts = [entry], 0
    while pending and parts < _MOST_PARTS:
        address = pending.pop()
        if address in code or (part := function_at(module, address)) is None:
            continue
        parts += 1
        text = module.read(part.address, min(part.size, _MOST_CODE))
        found = list(architecture.decode(text, part.address))
        code |= {each.address: each for each in found}
        pending += [start for start, _ in part.cold]
        pending += [
            each.target
            for each in found
            if each.flow in (Flow.JUMP, Flow.BRANCH)
            and each.target is not None
            and each.target not in code
            and has_frame(each.address)
        ]
    return code


class _Unlinked:
    """Linking and unlinking are stores to one member of the thread's state."""

    def __init__(
        self, architecture: Architecture, code: Mapping[int, Instruction], layout: Layout
    ) -> None:
        self._architecture, self._code = architecture, code
        self._member = re.compile(rf"\[(?!r?sp)\w+(?: \+ |, #){layout.thread_frame:#x}\]")
        # From 3.11 the hook can tell by itself, but for the moment between two stores of the link.
        self._has_anchors = layout.minor >= 11

    def find(self, entry: int) -> set[int]:
        before = self._reach([entry], self._successors)
        if self._has_anchors:
            return self._to_ends_of_runs(before)
        leading: dict[int, list[int]] = {}
        for each in self._code.values():
            for address in self._successors(each):
                leading.setdefault(address, []).append(each.address)
        returns = [each.address for each in self._code.values() if each.flow is Flow.RETURN]
        exits = self._reach(returns, lambda each: leading.get(each.address, ()))
        # A store has not run yet while the thread is stopped at it.
        starts = [self._code[address].end for address in self._links(exits)]
        after = self._reach(starts, self._successors)
        return self._past_calls(before) | self._past_calls(after - self._links(after))

    def _reach(
        self,
        starts: Iterable[int],
        onward: Callable[[Instruction], Iterable[int]],
        known: Container[int] = (),
    ) -> set[int]:
        """All on the ways from the starts up to a link, with it; nothing if those lead too far."""
        seen: set[int] = set()
        pending = list(starts)
        while pending:
            each = self._code.get(pending.pop())
            if each is None or each.address in seen or each.address in known:
                continue
            if self._has_anchors and each.flow is Flow.CALL:
                continue
            if len(seen) == _LONGEST_WAY or (each.indirect and each.flow is Flow.JUMP):
                return set()
            seen.add(each.address)
            if not self._is_link(each):
                pending += onward(each)
        return seen

    def _past_calls(self, addresses: set[int]) -> set[int]:
        """A call that never returns is followed by unrelated code, which soon shows itself."""

        def onward(each: Instruction) -> Iterable[int]:
            return [each.end] if each.flow is Flow.CALL else self._successors(each)

        found = set(addresses)
        for each in map(self._code.__getitem__, sorted(addresses)):
            if each.flow is Flow.CALL and not self._links(
                more := self._reach([each.end], onward, found)
            ):
                found |= more
        return found

    def _links(self, addresses: set[int]) -> set[int]:
        return {address for address in addresses if self._is_link(self._code[address])}

    def _to_ends_of_runs(self, addresses: set[int]) -> set[int]:
        """With what follows each link, up to the next jump or call."""
        found = set(addresses)
        for link in self._links(addresses):
            each = self._code.get(self._code[link].end)
            while each and each.flow is Flow.NEXT:
                found.add(each.address)
                each = self._code.get(each.end)
        return found

    def _is_link(self, instruction: Instruction) -> bool:
        if not self._member.search(instruction.operands):
            return False
        effect = self._architecture.effect(instruction)
        return effect is not None and effect.access is Access.STORE

    @staticmethod
    def _successors(instruction: Instruction) -> Iterator[int]:
        """Those that are certain, which a call has none of."""
        if instruction.flow in (Flow.NEXT, Flow.BRANCH):
            yield instruction.end
        if instruction.flow in (Flow.JUMP, Flow.BRANCH) and instruction.target is not None:
            yield instruction.target
