"""What a uprobe does when it is hit, as cookies and table rows for c/uprobe.h.

A site has a list of steps. A `depth` is how far the stack pointer is below where it was at the
function's entry, and a `skip` is a number of the steps that follow.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Site, Uprobes, header_unit
from dtl.arch.base import Condition, Operand
from dtl.arch.machines import host

if TYPE_CHECKING:
    from dtl.binary.module import Module

ARGS = 10
TYPED_ARGS = 12
TYPED_SLOT = 16
DESTINATION_SLOT = ARGS - 1
SIGNED, _MEMORY, _HIGH_BYTE, _NARROW_INDEX, _MISSING = (1 << bit for bit in range(5))

_NO_REGISTER = 255
_WORD = (1 << 64) - 1
_ROW = struct.Struct("<9Q")
_KEY = struct.Struct("<Q")
_LINK_KEY = struct.Struct("<IIQ")
_HAS_STEPS = 1 << 63
_MAPS = (
    MapSpec("uprobe_steps", MapKind.HASH, _KEY.size, _ROW.size, 1 << 20, transient=True),
    MapSpec("uprobe_followed", MapKind.HASH, _LINK_KEY.size, 1, 1 << 16, transient=True),
    MapSpec("uprobe_links", MapKind.HASH, _LINK_KEY.size, 16, 1 << 18),
)


class Step(NamedTuple):
    kind: int
    words: tuple[int, ...]


class Value(NamedTuple):
    """One argument. A base of the program counter stands for the probe's own address."""

    slot: int
    operand: Operand | None
    size: int = 8
    signed: bool = False


(_ARGUMENTS, _VALUE, _FIRE, _RETURN, _WHEN, _WITHIN, _FOLLOWED) = range(7)
(_MARK, _MARKED, _DEFER, _ARRIVE, _GUARD, _DRAIN) = range(7, 13)


def arguments(from_stack: bool, depth: int = 0) -> Step:
    """Fills arg0 to arg9 by the calling convention."""
    return Step(_ARGUMENTS, (from_stack, depth))


def value(slot: int, operand: Operand | None, size: int = 8, signed: bool = False) -> Step:
    """Fills one argument. With no operand, a clause that reads it gets an error."""
    if operand is None:
        return Step(_VALUE, (slot, _NO_REGISTER, _NO_REGISTER, 0, 0, _MISSING, 8))
    base, scaled = (host().place(r) if r else _NO_REGISTER for r in (operand.base, operand.scaled))
    form = SIGNED * signed | _MEMORY * operand.memory | _NARROW_INDEX * operand.narrow
    form |= _HIGH_BYTE if operand.shift else 0
    return Step(_VALUE, (slot, base, scaled, operand.scale, operand.displacement, form, size))


def fire(probe: int, group: int, past: int = 0, depth: int = 0) -> Step:
    """Fires a probe, as if the trap had come `past` bytes earlier."""
    return Step(_FIRE, (probe, group, past, depth))


def fire_return(
    probe: int, group: int, exit: int, known: bool, typed: tuple[int, bool] | None = None
) -> Step:
    """Fires a return probe. `typed` is the size and signedness of args[1], if that is read."""
    size, signed = typed or (0, False)
    return Step(_RETURN, (probe, group, exit, known, size, SIGNED * signed))


def when(condition: Condition | None, steps: Sequence[Step]) -> list[Step]:
    """The steps, to be run only if a branch is taken."""
    if condition is None or not steps:
        return list(steps)
    place = host().place(condition.register)
    return [Step(_WHEN, (len(steps), place, condition.table, *condition.masks)), *steps]


def unless_within(start: int, size: int, steps: Sequence[Step]) -> list[Step]:
    """The steps, unless a jump's destination is in a range that is counted from the site."""
    return [Step(_WITHIN, (len(steps), start, size)), *steps]


def if_followed(chain: int, then: Sequence[Step], otherwise: Sequence[Step]) -> list[Step]:
    """Chooses by whether a jump's destination is one of those that the chain follows."""
    return [Step(_FOLLOWED, (len(then) + 1, chain)), *then, _leap(len(otherwise)), *otherwise]


def mark(chain: int, depth: int = 0) -> Step:
    """Leaves a note on the current call, which the next test for it removes."""
    return Step(_MARK, (chain, depth))


def unless_marked(chain: int, depth: int, steps: Sequence[Step]) -> list[Step]:
    return [Step(_MARKED, (chain, depth, len(steps))), *steps]


def if_marked(chain: int, depth: int, steps: Sequence[Step]) -> list[Step]:
    return [*unless_marked(chain, depth, [_leap(len(steps))]), *steps]


def _leap(skip: int) -> Step:
    return Step(_WHEN, (skip,))  # a condition that never holds


def defer(chain: int, depth: int, result: int, first: bool, past: int) -> Step:
    """Makes the `fire_return` whose key is `result` wait. If `first`, none waits before it."""
    return Step(_DEFER, (chain, depth, result, first, past))


def arrive(chain: int, depth: int) -> Step:
    """Notes that the waiting returns, if any, go along with this tail jump."""
    return Step(_ARRIVE, (chain, depth))


def guard(chain: int, depth: int) -> Step:
    """At an entry that no tail jump led to, drops returns left waiting by a throw or a longjmp."""
    return Step(_GUARD, (chain, depth))


def drain(chain: int, depth: int, known: bool) -> Step:
    """Fires the waiting returns, innermost first."""
    return Step(_DRAIN, (chain, depth, known))


class Breakpoint(NamedTuple):
    """One instruction to probe."""

    address: int
    steps: Sequence[Step]
    semaphore: int = 0  # an address too


def _whole_cookie(steps: Sequence[Step]) -> int | None:
    """The cookie that stands for these steps with no table, if there is one."""
    kinds = [step.kind for step in steps]
    if kinds == [_RETURN]:
        probe, group, exit, known, size, _ = steps[0].words
        if known and not (size or probe >> 21 or group >> 16 or exit >> 24):
            return probe | group << 21 | exit << 37 | 1 << 62
    elif kinds == [_ARGUMENTS, _FIRE]:
        (from_stack, depth), (probe, group, past, _) = steps[0].words, steps[1].words
        if not (probe >> 21 or group >> 16 or past >> 8 or depth >> 15):
            flags = bool(past) << 60 | from_stack << 61
            return probe | group << 21 | past << 37 | depth << 45 | flags
    return None


def _library() -> Library:
    arch = host()
    places = sum(arch.place(name) << 8 * n for n, name in enumerate(arch.arguments))
    defines = {
        "ARG_REGISTERS": len(arch.arguments),
        "ARG_PLACES": places,
        "RESULT_PLACE": arch.place(arch.result),
        "STACK_ARGS": arch.stack_arguments,
    }
    return Library((header_unit("uprobe.h", defines),), _MAPS)


class StepTable:
    """Turns one provider's traps into hooks. No key is ever given a second meaning."""

    def __init__(self, space: int) -> None:
        """Providers share the map, so each has a `space` of keys to itself."""
        self._next = (space << 48) + 1
        self._named: dict[Hashable, int] = {}
        self._rows: dict[bytes, bytes] = {}
        self._followed: dict[bytes, bytes] = {}
        self._points: dict[str, list[Uprobes]] = {}

    def store(self, name: Hashable, step: Step) -> int:
        """The key of a lone step. It is the same for that name when the clauses have changed."""
        if name not in self._named:
            self._named[name] = self._allocate(1)
        self._write(self._named[name], [step])
        return self._named[name]

    def follow(self, chain: int, destinations: Iterable[int]) -> None:
        """Lists run-time addresses for `if_followed`."""
        self._followed |= {_LINK_KEY.pack(chain, 0, each & _WORD): b"\1" for each in destinations}

    def add(
        self, pid: int, module: Module, traps: Iterable[Breakpoint], on_return: bool = False
    ) -> None:
        sites = []
        for address, steps, semaphore in traps:
            offset = module.offset_of(address)
            if offset is None or not steps:
                continue
            cookie = _whole_cookie(steps)
            if cookie is None:
                cookie = _HAS_STEPS | self._write(self._allocate(len(steps)), steps)
            sites.append(Site(offset, cookie, semaphore and (module.offset_of(semaphore) or 0)))
        if sites:
            simple = all(site.cookie < _HAS_STEPS for site in sites)
            point = Uprobes(module.open_path, module.name, pid, tuple(sites), on_return)
            self._points.setdefault("dtl_uprobe" if simple else "dtl_uprobe_steps", []).append(
                point
            )

    def hooks(self) -> list[Hook]:
        """All that was added since the last call, which must be for one process."""
        rows: Mapping[str, Mapping[bytes, bytes]] = {
            name: table
            for name, table in (("uprobe_steps", self._rows), ("uprobe_followed", self._followed))
            if table
        }
        points, self._points, self._rows, self._followed = self._points, {}, {}, {}
        if "dtl_uprobe_steps" in points:  # it can do the other's work too, so only it is loaded
            points = {"dtl_uprobe_steps": [point for each in points.values() for point in each]}
        return [
            Hook(entry, ProgramKind.UPROBE, _library(), tuple(each), rows)
            for entry, each in points.items()
        ]

    def _allocate(self, count: int) -> int:
        key = self._next
        self._next += count + 1  # the missing key ends the list
        return key

    def _write(self, key: int, steps: Sequence[Step]) -> int:
        for n, (kind, words) in enumerate(steps):
            padded = [word & _WORD for word in words] + [0] * (8 - len(words))
            self._rows[_KEY.pack(key + n)] = _ROW.pack(kind, *padded)
        return key
