"""What probes need to know of one function's code, in a form that can be cached."""

from __future__ import annotations

from typing import Any, NamedTuple

from dtl.arch.base import Condition, Operand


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
        return cls._make(
            (
                *plain,
                condition and Condition(condition[0], tuple(condition[1]), condition[2]),
                destination and Operand._make(destination),
            )
        )


class Outline(NamedTuple):
    ranges: list[list[int]]  # the start and end of the function, and then of each cold part
    exits: list[Transfer]
    loops: list[Transfer]  # back to the entry
    calls: list[Transfer]
    complete: bool  # no code can have been missed
    sealed: bool  # it neither looks at return addresses nor switches stacks, nor calls the kernel
    switches: bool  # it has indirect jumps within itself
    shared: bool  # other code may jump into its middle, and so leave by its exits

    @classmethod
    def revive(cls, row: list[Any]) -> Outline:
        ranges, *lists, complete, sealed, switches, shared = row
        exits, loops, calls = ([Transfer.revive(each) for each in rows] for rows in lists)
        return cls(ranges, exits, loops, calls, complete, sealed, switches, shared)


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
