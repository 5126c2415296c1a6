"""The order in which a function's statements can run."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property

from dtl.arch.base import Flow
from dtl.providers.pid.compiled import Compiled

_ENTRY, _SWITCH = -1, -2  # the nodes for the function's entry, and for every indirect jump


class Graph:
    """A node is the index of one of the function's statements, or else a block's start."""

    def __init__(self, function: Compiled) -> None:
        body = function.analysis.body(function.entry)
        self.instructions = {each.address: each for each in body.instructions}
        self.targets = {each.target for each in body.instructions if each.flow is not Flow.CALL}
        addresses = [row.address for row in function.statements]
        count = len(addresses)
        self._after: dict[int, list[int]] = {}
        self._loops: list[tuple[int, int]] = []  # the jumps that `_forward` leaves out

        def node(address: int) -> int:
            index = bisect_left(addresses, address)
            return index if addresses[index : index + 1] == [address] else count + address

        starts = {function.entry, *self.targets, *addresses}
        for index in range(count - 1):
            if addresses[index] == addresses[index + 1]:
                self._after[index] = [index + 1]
        following: list[int] | None = None
        for each in body.instructions:
            if following is None or each.address in starts:
                last = bisect_left(addresses, each.address + 1) - 1
                has_rows = last >= 0 and addresses[last] == each.address
                following = self._after.setdefault(last if has_rows else count + each.address, [])
            if each.flow in (Flow.JUMP, Flow.BRANCH) and each.target in self.instructions:
                following.append(node(each.target))
            elif each.flow is Flow.JUMP and each.indirect and each.slot is None:
                following.append(_SWITCH)
            if each.flow not in (Flow.NEXT, Flow.CALL, Flow.BRANCH):
                following = None
            elif each.end in starts and each.end in self.instructions:
                following.append(node(each.end))
            elif each.end not in self.instructions:
                following = None
        self._after[_ENTRY] = [node(function.entry)]
        led_to = {each for successors in self._after.values() for each in successors}
        self._after[_SWITCH] = [each for each in self._after if each not in led_to and each >= 0]

    @cached_property
    def _before(self) -> dict[int, list[int]]:
        return _reversed(self._after)

    def starts_run(self, row: int, is_same: Callable[[int], bool | None]) -> bool:
        """Whether a path comes to a statement from another line and not from its own.

        `is_same` says which a statement is, or gives None for one that is neither.
        """
        pending, seen = [row], set()
        while pending:
            for earlier in self._before.get(pending.pop(), ()):
                verdict = False if earlier < 0 else is_same(earlier)
                if verdict is False:
                    return True
                if verdict is None and earlier not in seen:
                    seen.add(earlier)
                    pending.append(earlier)
        return False

    def in_order(self, rows: Iterable[int]) -> list[int]:
        """A statement comes before those that can be reached only through it."""
        return sorted(rows, key=lambda row: self._ranks.get(row, len(self._ranks)))

    @cached_property
    def _ranks(self) -> dict[int, int]:
        return {node: rank for rank, node in enumerate(self._forward)}

    def apart(self, rows: Iterable[int]) -> list[int]:
        """The first of the statements, and each later one that is on a path of its own."""
        chosen: list[int] = []
        covered: set[int] = set()
        for row in rows:
            if not chosen or (row in self._forward and row not in covered):
                chosen.append(row)
                covered |= _reached(self._after_loops, row) | _reached(self._backward, row)
        return chosen

    @cached_property
    def _forward(self) -> dict[int, list[int]]:
        """What the entry leads to, less the jumps back to the start of a loop."""
        found: dict[int, list[int]] = {_ENTRY: []}
        path, active = [(_ENTRY, iter(self._after[_ENTRY]))], {_ENTRY}
        while path:
            node, successors = path[-1]
            successor = next(successors, None)
            if successor is None:
                active.discard(path.pop()[0])
            elif successor in active:
                self._loops.append((node, successor))
            else:
                found[node].append(successor)
                if successor not in found:
                    found[successor] = []
                    active.add(successor)
                    path.append((successor, iter(self._after.get(successor, ()))))
        return found

    @cached_property
    def _backward(self) -> dict[int, list[int]]:
        return _reversed(self._after_loops)

    @cached_property
    def _after_loops(self) -> dict[int, list[int]]:
        """As `_forward`, but the end of a loop's body leads on to what follows the loop."""
        found = {node: list(successors) for node, successors in self._forward.items()}
        for end, head in self._loops:
            inside = _reached(self._before, end, head)
            found[end] += {out for node in inside for out in self._after[node] if out not in inside}
        return found


def _reversed(edges: dict[int, list[int]]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for node, successors in edges.items():
        for successor in successors:
            found.setdefault(successor, []).append(node)
    return found


def _reached(edges: dict[int, list[int]], start: int, barrier: int | None = None) -> set[int]:
    pending, seen = [start], {start}
    while pending:
        node = pending.pop()
        fresh = {each for each in edges.get(node, ()) if each not in seen and node != barrier}
        seen |= fresh
        pending += fresh
    return seen
