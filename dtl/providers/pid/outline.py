"""What probes need to know of one function's code, in a form that can be cached."""

from __future__ import annotations

from typing import Any

from dtl.arch.base import Condition, Operand
from dtl.base.tuples import NamedTuple


class Transfer(NamedTuple):
    """An instruction by which control leaves a function, or goes back to its entry."""

    address: int
    possible: bool  # it can carry a probe
    returns: bool = False
    depth: int = 0  # how far the stack pointer is below where it was at the entry
    target: int | None = None
    slot: int | None = None
    condition: Condition | None = None
    destination: Operand | None = None  # of an indirect jump, which may yet stay in the function

    @classmethod
    def revive(cls, row: list[Any]) -> Transfer:
        *plain, condition, destination = row
        operand = destination and Operand._make(destination)
        return cls._make((*plain, _condition(condition), operand))


def _condition(row: list[Any] | None) -> Condition | None:
    return Condition(row[0], tuple(row[1]), row[2]) if row else None


class Stand(NamedTuple):
    """An instruction on the way to a `ret`, after which nothing can keep control from it."""

    address: int
    cheap: bool  # the kernel need not step it
    condition: Condition | None  # under which a branch goes that way
    stretch: list[int]  # the instructions that follow, with the `ret`
    # The registers that will have changed, each as some bytes of an operand, if that can be said.
    changed: dict[str, tuple[Operand, int] | None]

    @classmethod
    def revive(cls, row: list[Any]) -> Stand:
        address, cheap, condition, stretch, terms = row
        changed = {name: t and (Operand._make(t[0]), t[1]) for name, t in terms.items()}
        return cls(address, cheap, _condition(condition), stretch, changed)


class Approach(NamedTuple):
    """Stands that can take the place of a `ret`. Each way there passes just one of them."""

    exit: int
    stands: list[Stand]


class Outline(NamedTuple):
    ranges: list[list[int]]  # the start and end of the function, and then of each cold part
    exits: list[Transfer]
    loops: list[Transfer]  # back to the entry
    calls: list[Transfer]
    approaches: list[Approach]
    complete: bool  # no code can have been missed
    discreet: bool  # it neither looks at return addresses nor switches stacks
    system: bool  # it calls the kernel
    switches: bool  # it has indirect jumps within itself
    shared: bool  # other code may jump into its middle, and so leave by its exits

    @classmethod
    def revive(cls, row: list[Any]) -> Outline:
        exits, loops, calls = ([Transfer.revive(each) for each in rows] for rows in row[1:4])
        approaches = [Approach(exit, list(map(Stand.revive, stands))) for exit, stands in row[4]]
        return cls(row[0], exits, loops, calls, approaches, *row[5:])

    def holds(self, address: int) -> bool:
        return any(start <= address < end for start, end in self.ranges)


class Stop(NamedTuple):
    """An instruction near an entry, and what has changed by the time it is reached."""

    past: int  # bytes from the entry
    emulated: bool
    depth: int
    written: tuple[str, ...]
    access: int  # the most that was done to memory: an arch.base.Access


class Prologue(NamedTuple):
    stops: list[Stop]  # where an entry probe could stand, in order
    loops: bool  # some jump of the function leads back to the entry

    @classmethod
    def revive(cls, row: list[Any]) -> Prologue:
        stops = map(Stop._make, row[0])
        return cls([stop._replace(written=tuple(stop.written)) for stop in stops], row[1])
