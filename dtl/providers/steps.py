"""What a uprobe does when it is hit, as cookies and table rows for c/uprobe.h.

A site has a list of steps. A `depth` is how far the stack pointer is below where it was at the
function's entry, and a `skip` is a number of the steps that follow.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import (
    UPROBE_SESSION,
    Hook,
    Library,
    MapKind,
    MapSpec,
    ProgramKind,
    Site,
    Uprobes,
    header_unit,
)
from dtl.arch.base import Condition, Operand
from dtl.arch.machines import host
from dtl.base.tuples import NamedTuple

if TYPE_CHECKING:
    from dtl.binary.module import Module

_C = header("uprobe_steps.h")

ARGS = _C["DTL_ARGS"]
TYPED_ARGS = _C["DTL_TYPED_ARGS"]
TYPED_SLOT = _C["TYPED_SLOT"]
DESTINATION_SLOT = _C["DESTINATION_SLOT"]

_KINDS = _C.enum("step_kind")
_COOKIE = _C.enum("cookie_field")
_SIGNED, _MEMORY, _HIGH_BYTE, _NARROW_INDEX, _MISSING = (
    _C[f"FORM_{name}"] for name in ("SIGNED", "MEMORY", "HIGH_BYTE", "NARROW_INDEX", "MISSING")
)
_NO_REGISTER = _C["NO_REGISTER"]
_HAS_STEPS = 1 << _COOKIE["COOKIE_HAS_STEPS_AT"]
_WORD = (1 << 64) - 1
_STEP = _C.struct("step")
_KEY = struct.Struct("<Q")
_LINK_KEY = _C.struct("link_key").codec("chain", "number", "sp")
_MAPS = (
    MapSpec("uprobe_steps", MapKind.HASH, _KEY.size, _STEP.size, 1 << 20, transient=True),
    MapSpec("uprobe_followed", MapKind.HASH, _LINK_KEY.size, 1, 1 << 16, transient=True),
    MapSpec("uprobe_links", MapKind.HASH, _LINK_KEY.size, _C.struct("link").size, 1 << 18),
)
# The kinds that use another's member of struct step.
_SHARED_MEMBERS = {"MARKED": "mark", "ARRIVE": "mark", "GUARD": "mark"}


class Step(NamedTuple):
    kind: str  # of enum step_kind, less the STEP_
    fields: Mapping[str, int | tuple[int, ...]]  # by their names in struct step; the rest are 0


class Value(NamedTuple):
    """One argument. A base of the program counter stands for the probe's own address."""

    slot: int
    operand: Operand | None
    size: int = 8
    signed: bool = False


class Results(NamedTuple):
    """What a return gives beyond arg0 and arg1."""

    further: tuple[str, ...] = ()  # the registers for arg2 and on; a later argN is an error
    size: int = 0  # of args[1]; 0 if that is an error
    signed: bool = False
    typed: bool = False  # the script reads args[]


def arguments(from_stack: bool, depth: int = 0) -> Step:
    """Fills arg0 to arg9 by the calling convention."""
    return Step("ARGUMENTS", {"from_stack": from_stack, "depth": depth})


def value(slot: int, operand: Operand | None, size: int = 8, signed: bool = False) -> Step:
    """Fills one argument. With no operand, a clause that reads it gets an error."""
    form = _MISSING if operand is None else _SIGNED * signed
    operand = operand or Operand()
    base, scaled = (host().place(r) if r else _NO_REGISTER for r in (operand.base, operand.scaled))
    form |= _MEMORY * operand.memory | _NARROW_INDEX * operand.narrow
    form |= _HIGH_BYTE if operand.shift else 0
    address = {"base": base, "scaled": scaled, "scale": operand.scale}
    address["displacement"] = operand.displacement
    return Step("VALUE", {"slot": slot, "form": form, "size": size, **address})


def fire(probe: int, group: int, past: int = 0, depth: int = 0) -> Step:
    """Fires a probe, as if the trap had come `past` bytes earlier."""
    return Step("FIRE", {"probe": probe, "group": group, "past": past, "depth": depth})


def fire_return(probe: int, group: int, exit: int, known: bool, results: Results) -> Step:
    """Fires a return probe. Unless the result is `known`, arg1 is 0 and the rest are errors."""
    present = (1 << 2 + len(results.further)) - 1  # a bit for each slot
    if results.typed:
        present |= (0b11 if results.size else 0b01) << TYPED_SLOT
    fields = {"probe": probe, "group": group, "exit": exit, "known": known, "missing": ~present}
    fields |= {"size": results.size, "form": _SIGNED * results.signed}
    return Step("RESULT", {**fields, "places": _places(results.further)})


def ahead(values: Mapping[str, tuple[Operand, int]], distance: int) -> list[Step]:
    """Shows the steps that follow a later instruction, where these registers have these values."""
    found = [value(slot, *each) for slot, each in enumerate(values.values())]
    fields = {"count": len(values), "places": _places(list(values)), "distance": distance}
    return [*found, Step("AHEAD", fields)]


def returned(exit: int) -> Step:
    """At a uretprobe, puts the function back on top of the stack, at this run-time address."""
    return Step("RETURNED", {"exit": exit})


def _places(registers: Sequence[str]) -> int:
    """Their indexes in struct pt_regs, a byte each, the first lowest."""
    return sum(host().place(name) << 8 * n for n, name in enumerate(registers))


def when(condition: Condition | None, steps: Sequence[Step]) -> list[Step]:
    """The steps, to be run only if a branch is taken."""
    if condition is None or not steps:
        return list(steps)
    fields = {"place": host().place(condition.register), "table": condition.table}
    return [Step("WHEN", {"skip": len(steps), "masks": condition.masks, **fields}), *steps]


def unless_within(start: int, size: int, steps: Sequence[Step]) -> list[Step]:
    """The steps, unless a jump's destination is in a range that is counted from the site."""
    return [Step("WITHIN", {"skip": len(steps), "start": start, "size": size}), *steps]


def if_followed(chain: int, then: Sequence[Step], otherwise: Sequence[Step]) -> list[Step]:
    """Chooses by whether a jump's destination is one of those that the chain follows."""
    test = Step("FOLLOWED", {"skip": len(then) + 1, "chain": chain})
    return [test, *then, _skip(len(otherwise)), *otherwise]


def mark(chain: int, depth: int = 0) -> Step:
    """Marks the current call. The next test for the mark removes it."""
    return Step("MARK", {"chain": chain, "depth": depth})


def unless_marked(chain: int, depth: int, steps: Sequence[Step]) -> list[Step]:
    return [Step("MARKED", {"chain": chain, "depth": depth, "skip": len(steps)}), *steps]


def if_marked(chain: int, depth: int, steps: Sequence[Step]) -> list[Step]:
    return [*unless_marked(chain, depth, [_skip(len(steps))]), *steps]


def _skip(count: int) -> Step:
    return Step("WHEN", {"skip": count})  # with an empty table, the condition never holds


def defer(chain: int, depth: int, result: int, first: bool, past: int) -> Step:
    """Makes the `fire_return` whose key is `result` wait. If `first`, none waits before it."""
    fields = {"chain": chain, "depth": depth, "result": result, "first": first, "past": past}
    return Step("DEFER", fields)


def arrive(chain: int, depth: int) -> Step:
    """Notes that the waiting returns, if any, go along with this tail jump."""
    return Step("ARRIVE", {"chain": chain, "depth": depth})


def guard(chain: int, depth: int) -> Step:
    """At an entry that no tail jump led to, drops returns left waiting by a throw or a longjmp."""
    return Step("GUARD", {"chain": chain, "depth": depth})


def drain(chain: int, depth: int, known: bool) -> Step:
    """Fires the waiting returns, innermost first."""
    return Step("DRAIN", {"chain": chain, "depth": depth, "known": known})


class Breakpoint(NamedTuple):
    """One instruction to probe."""

    address: int
    steps: Sequence[Step]
    semaphore: int = 0  # an address too


@cache
def _offsets(kind: str) -> dict[str, int]:
    """Where in struct step each field of a kind is."""
    start, member = _STEP.members[_SHARED_MEMBERS.get(kind, kind.lower())]
    return {name: start + offset for name, (offset, _) in member.members.items()}


def _row(step: Step) -> bytes:
    row, offsets = bytearray(_STEP.size), _offsets(step.kind)
    _KEY.pack_into(row, _STEP.members["kind"][0], _KINDS[f"STEP_{step.kind}"])
    for name, field in step.fields.items():
        for n, word in enumerate(field if isinstance(field, tuple) else (field,)):
            _KEY.pack_into(row, offsets[name] + n * _KEY.size, word & _WORD)
    return bytes(row)


_COOKIE_FIELDS = {
    name.removeprefix("COOKIE_").removesuffix("_AT").lower(): (at, _COOKIE[f"{name[:-2]}BITS"])
    for name, at in _COOKIE.items()
    if name.endswith("_AT")
}


def _cookie(**fields: object) -> int | None:
    """None if a value does not fit its field."""
    cookie = 0
    for name, number in fields.items():
        at, bits = _COOKIE_FIELDS[name]
        if not isinstance(number, int) or number >> bits:
            return None
        cookie |= number << at
    return cookie


def _whole_cookie(steps: Sequence[Step]) -> int | None:
    """The cookie that stands for these steps with no table, if there is one."""
    kinds, first, last = [step.kind for step in steps], steps[0].fields, steps[-1].fields
    if kinds == ["RESULT"] and last["known"] and last["missing"] == ~0b11:
        return _cookie(probe=last["probe"], group=last["group"], exit=last["exit"], returns=True)
    if kinds == ["ARGUMENTS", "FIRE"]:
        return _cookie(
            probe=last["probe"],
            group=last["group"],
            past_entry=last["past"],
            below_entry=first["depth"],
            rewinds=bool(last["past"]),
            reads_stack=first["from_stack"],
        )
    return None


def uprobe_library() -> Library:
    arch = host()
    defines = {
        "ARG_REGISTERS": len(arch.arguments),
        "ARG_PLACES": _places(arch.arguments),
        "RESULT_PLACE": arch.place(arch.results[0]),
        "STACK_ARGS": arch.stack_arguments,
    }
    return Library((header_unit("uprobe.h", defines),), _MAPS)


def idle_hook(*, simple: bool) -> Hook:
    """The program that sites will need, if each has only one step or if not."""
    entry = "dtl_uprobe" if simple else "dtl_uprobe_steps"
    return Hook(entry, ProgramKind.UPROBE, uprobe_library(), ())


class StepTable:
    """Turns one provider's traps into hooks. No key is ever given a second meaning."""

    def __init__(self, space: int, entry: str = "") -> None:
        """Providers share the map, so each has a `space` of keys to itself.

        `entry` is a program of the provider's own, which runs every site's steps.
        """
        self._entry = entry
        self._next = (space << 48) + 1  # a space is the top bits of a key
        self._named: dict[tuple[int, int], int] = {}
        self._rows: dict[bytes, bytes] = {}
        self._followed: dict[bytes, bytes] = {}
        self._points: dict[str, list[Uprobes]] = {}

    def store(self, name: tuple[int, int], step: Step) -> int:
        """The key of a lone step, by its probe's id and an address. It outlasts the clauses."""
        if name not in self._named:
            self._named[name] = self._allocate(1)
        self._write(self._named[name], [step])
        return self._named[name]

    def forget(self, ids: Collection[int]) -> None:
        self._named = {name: key for name, key in self._named.items() if name[0] not in ids}

    def follow(self, chain: int, destinations: Iterable[int]) -> None:
        """Lists run-time addresses for `if_followed`."""
        self._followed |= {_LINK_KEY.pack(chain, 0, each & _WORD): b"\1" for each in destinations}

    def add(
        self, pid: int, module: Module, traps: Iterable[Breakpoint], on_return: bool = False
    ) -> None:
        sites = []
        for address, steps, semaphore in traps:
            offset = module.probe_offset(address)
            if offset is None or not steps:
                continue
            cookie = self._cookie_of(steps)
            sites.append(Site(offset, cookie, semaphore and (module.probe_offset(semaphore) or 0)))
        if sites:
            simple = all(site.cookie < _HAS_STEPS for site in sites)
            point = Uprobes(module.open_path, module.name, pid, tuple(sites), on_return)
            self._points.setdefault("dtl_uprobe" if simple else "dtl_uprobe_steps", []).append(
                point
            )

    def add_pairs(
        self, pid: int, module: Module, pairs: Iterable[tuple[Breakpoint, Sequence[Step]]]
    ) -> None:
        """Entries, each with the steps of a uretprobe that is set only while a gate is open."""
        sites = []
        for (address, on_entry, _), on_return in pairs:
            if (offset := module.probe_offset(address)) is not None:
                halves = {"on_entry": on_entry, "on_return": on_return}
                pair = Step("PAIR", {name: self._cookie_of(s) for name, s in halves.items()})
                sites.append(Site(offset, self._write(self._allocate(1), [pair])))
        point = Uprobes(module.open_path, module.name, pid, tuple(sites))
        self._points.setdefault(UPROBE_SESSION, []).append(point)

    def _cookie_of(self, steps: Sequence[Step]) -> int:
        cookie = None if self._entry else _whole_cookie(steps)
        if cookie is None:
            cookie = _HAS_STEPS | self._write(self._allocate(len(steps)), steps)
        return cookie

    def hooks(self) -> list[Hook]:
        """All that was added since the last call, which must be for one process."""
        rows: Mapping[str, Mapping[bytes, bytes]] = {
            name: table
            for name, table in (("uprobe_steps", self._rows), ("uprobe_followed", self._followed))
            if table
        }
        points, self._points, self._rows, self._followed = self._points, {}, {}, {}
        if "dtl_uprobe_steps" in points:  # it can do the other's work too, so only it is loaded
            points["dtl_uprobe_steps"] += points.pop("dtl_uprobe", ())
        return [
            Hook(self._entry or entry, ProgramKind.UPROBE, uprobe_library(), tuple(each), rows)
            for entry, each in points.items()
        ]

    def _allocate(self, count: int) -> int:
        key = self._next
        self._next += count + 1  # the missing key ends the list
        return key

    def _write(self, key: int, steps: Sequence[Step]) -> int:
        for n, step in enumerate(steps):
            self._rows[_KEY.pack(key + n)] = _row(step)
        return key
