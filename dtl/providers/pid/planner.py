"""Lays out the traps of one process: where each probe stands, and in what order they fire."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING

from dtl.abi.linkage import Hook, Uprobes
from dtl.arch.base import Access, Probing
from dtl.arch.machines import host
from dtl.binary.module import Module
from dtl.providers import steps
from dtl.providers.base import Enabled, Feature, Needs, Probe
from dtl.providers.pid.arguments import Gathering, gather, gather_results
from dtl.providers.pid.cautions import caution
from dtl.providers.pid.outline import Stop
from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.target import ENTRY, RETURN, Knowledge, label, place_of, some
from dtl.providers.steps import Breakpoint, Step, StepTable

if TYPE_CHECKING:
    from dtl.providers.pid.returns import ExitPlan, Return, Router
    from dtl.providers.pid.uretprobes import Choice

_MARKS = 1 << 31  # a probe's marks have a chain to themselves
_NOTHING = Gathering()


class _Order(IntEnum):
    GUARD = 0
    ENTRY = 1
    INSTRUCTION = 2
    EXIT = 3


def _spots(enabled: Enabled) -> list[Spot]:
    place = place_of(enabled.probe)
    return [Spot(place.module, address) for address in place.addresses]


def _line_of(enabled: Enabled) -> int:
    """Lines that share an instruction fire in the order of the source."""
    return int(enabled.probe.name) if place_of(enabled.probe).frames else 0


def _siblings(probes: Sequence[Enabled]) -> Iterator[tuple[Enabled, Spot, frozenset[int]]]:
    """Each function, with the other versions of it at which the same clauses run."""
    families: dict[object, list[int]] = {}
    keys = [(place_of(each.probe).module, each.probe.function, each.group) for each in probes]
    for key, each in zip(keys, probes, strict=True):
        families.setdefault(key, []).extend(place_of(each.probe).addresses)
    for key, each in zip(keys, probes, strict=True):
        for spot in _spots(each):
            yield each, spot, frozenset(families[key]) - {spot.address}


class Planner:
    shortens_returns = True

    def __init__(self, knowledge: Knowledge, process: Process, table: StepTable) -> None:
        self._knowledge, self._process, self._table = knowledge, process, table
        self._context = knowledge.context
        self._traps: dict[Spot, list[tuple[_Order, list[Step]]]] = {}
        self._entries: dict[Spot, Stop] = {}  # where each function's entry is trapped
        self._uretprobes: dict[Spot, Choice] = {}
        self._exits: ExitPlan | None = None
        self._notes: dict[Module, set[int]] = {}  # the addresses of USDT probes
        self._asking: list[Enabled] = []  # the probes whose clauses get values by themselves

    def plan(self, enabled: Sequence[Enabled], needs: Needs, chain: int) -> None:
        """Entries come last, since they may only move where no other probe is in the way."""
        entries = [each for each in enabled if each.probe.name == ENTRY]
        returns = [each for each in enabled if each.probe.name == RETURN]
        for each in sorted(enabled, key=_line_of):
            spots = _spots(each) if each.probe.name not in (ENTRY, RETURN) else ()
            for copy, spot in enumerate(spots):
                gathering = gather(self._knowledge, each, spot)
                self._add(spot, _Order.INSTRUCTION, gathering.steps(each, copy))
        self._exits = self._plan_returns(returns, enabled, needs, chain) if returns else None
        self._plan_entries(entries)
        if self._exits:
            self._watch_entries(self._exits)
        self._emit()
        self._asking += (each for each in enabled if each.captures)
        caution(self._knowledge, enabled)

    def completed(self, hooks: list[Hook]) -> list[Hook]:
        """The table's hooks, with what clauses need to find the values that they ask for."""
        if not self._asking or not hooks:
            return hooks
        from dtl.providers.pid.requests import Requests

        pid, requests = self._process.pid, Requests(self._knowledge, self._asking)
        return requests.added_to(hooks, lambda m, sites: Uprobes(m.open_path, m.name, pid, sites))

    def trap_of(self, probe: Probe) -> Spot:
        """An instruction that carries a probe which has been planned; the costliest of several."""
        module, (address, *_), *_ = place_of(probe)
        spot = Spot(module, address)
        if probe.name == RETURN and self._exits and spot not in self._uretprobes:
            return max(self._exits.traps(spot), key=self._cost, default=spot)
        moved = self._entries.get(spot) if probe.name in (ENTRY, RETURN) else None
        return Spot(module, address + moved.past) if moved else spot

    def _cost(self, spot: Spot) -> tuple[bool, bool]:
        code = self._knowledge.of(spot.module).code
        there = next(code.decode(spot.address, spot.address + 16))
        return code.arch.probing(there) is not Probing.EMULATED, there.mnemonic != "nop"

    def _add(self, spot: Spot, order: _Order, found: list[Step]) -> None:
        self._traps.setdefault(spot, []).append((order, found))

    def _emit(self) -> None:
        traps: dict[tuple[Module, bool], list[Breakpoint]] = {}
        pairs: dict[Module, list[tuple[Breakpoint, list[Step]]]] = {}
        gated: dict[Spot, list[Step]] = {}
        for spot, choice in self._uretprobes.items():
            site = spot._replace(address=spot.address + self._entries[spot].past)
            if choice.gated and site in self._traps and self._context.has(Feature.SESSIONS):
                gated[site] = choice.steps
            else:
                trap = Breakpoint(site.address, choice.steps)
                traps.setdefault((spot.module, True), []).append(trap)
        for site, parts in self._traps.items():
            parts.sort(key=itemgetter(0))
            trap = Breakpoint(site.address, [step for _, part in parts for step in part])
            if site in gated:
                pairs.setdefault(site.module, []).append((trap, gated[site]))
            else:
                traps.setdefault((site.module, False), []).append(trap)
        for module, paired in pairs.items():
            self._table.add_pairs(self._process.pid, module, paired)
        for (module, on_return), found in traps.items():
            self._table.add(self._process.pid, module, found, on_return)

    # Entries

    @cached_property
    def _may_move(self) -> bool:
        """A debugger puts its breakpoints just where a moved probe would go."""
        return not (
            self._context.options.noslide or self._context.may_change or self._process.debugged
        )

    def _stop(self, spot: Spot, gathering: Gathering, *, level: bool = False) -> Stop | None:
        """Where to trap an entry. With `level`, only where the stack is as it was."""
        stops = self._knowledge.of(spot.module).prologue(spot.address).stops
        stops = [s for s in stops if gathering.tolerates(s) and not (level and s.depth)]
        if len(stops) < 2:
            return stops[0] if stops else None
        first, last = stops
        passed = (Spot(spot.module, spot.address + n) for n in range(last.past))
        exact = Needs.REGISTERS in gathering.needs or last.access > Access.NONE
        return (
            first if exact or not self._may_move or any(s in self._traps for s in passed) else last
        )

    def _plan_entries(self, entries: Sequence[Enabled]) -> None:
        skipped = []
        for each, spot, siblings in _siblings(entries):
            gathering = gather(self._knowledge, each, spot)
            stop = self._entries.get(spot) if spot in self._uretprobes else None
            stop = stop or self._stop(spot, gathering)
            if stop is None:
                skipped.append(label(each.probe))
                continue
            self._entries[spot] = stop
            copy = place_of(each.probe).addresses.index(spot.address)
            found = gathering.steps(each, copy, stop.past, stop.depth)
            if self._mark_reentries(spot, siblings, _MARKS | each.id):
                found = steps.unless_marked(_MARKS | each.id, stop.depth, found)
            self._add(spot._replace(address=spot.address + stop.past), _Order.ENTRY, found)
        if skipped:
            self._context.warn(
                f"skipped the entry of {some(skipped)}: the kernel cannot probe the first "
                "instruction, and at no later one would the script see the same"
            )

    def _mark_reentries(self, spot: Spot, siblings: frozenset[int], chain: int) -> bool:
        """A loop back to the entry, or a jump from another version, is not another call."""
        analysis = self._knowledge.of(spot.module)
        if not siblings and not analysis.prologue(spot.address).loops:
            return False
        jumps = [j for s in siblings for j in analysis.outline(s).exits if j.target == spot.address]
        if analysis.prologue(spot.address).loops:
            jumps += analysis.outline(spot.address).loops
        jumps = [jump for jump in jumps if jump.possible]
        for jump in jumps:
            marking = steps.when(jump.condition, [steps.mark(chain)])
            self._add(spot._replace(address=jump.address), _Order.EXIT, marking)
        return bool(jumps)

    # Returns

    def _plan_returns(
        self, probes: Sequence[Enabled], enabled: Sequence[Enabled], needs: Needs, chain: int
    ) -> ExitPlan:
        from dtl.providers.pid.returns import ExitPlan, Return, Router

        router = Router(self._knowledge, self._process)
        returns = [
            Return(
                each,
                spot,
                gather_results(self._knowledge, each, spot),
                siblings,
                self._marks(each, spot),
            )
            for each, spot, siblings in _siblings(probes)
        ]
        chosen = self._choose_uretprobes(router, returns, enabled, needs)
        while True:
            plan = ExitPlan(router, [r for r in returns if r.function not in chosen], chain)
            # A uretprobe fires after the exit, and so after the returns that wait for it.
            if plan.callees.isdisjoint(chosen):
                break
            chosen = {spot: each for spot, each in chosen.items() if spot not in plan.callees}
        for spot, (stop, choice) in chosen.items():
            self._entries[spot], self._uretprobes[spot] = stop, choice
        if risked := some([each.label for each in self._uretprobes.values() if not each.proved]):
            from dtl.providers.pid.uretprobes import RISKS

            self._context.warn(f"-x uretprobes replaces the return address of {risked}: {RISKS}")
        for spot, found in list(plan.steps(self._table, self._may_pass)):
            self._add(spot, _Order.EXIT, found)
        self._table.follow(chain, map(self._process.address, plan.guessed))
        self._report(plan)
        return plan

    def _marks(self, probe: Enabled, spot: Spot) -> int:
        """mempcpy runs on in the middle of memcpy, and its calls are not memcpy's to report."""
        analysis = self._knowledge.of(spot.module)
        markable = analysis.outline(spot.address).shared and analysis.code.is_entry(spot.address)
        return _MARKS | probe.id if markable and self._stop(spot, _NOTHING) else 0

    def _may_pass(self, spot: Spot) -> bool:
        """Whether a return may fire before this instruction has run: no other probe is on it."""
        if not (self.shortens_returns and self._may_move) or spot in self._traps:
            return False
        if spot.module not in self._notes:
            from dtl.binary.usdt import read_notes

            self._notes[spot.module] = {note.address for note in read_notes(spot.module)}
        return spot.address not in self._notes[spot.module]

    def _choose_uretprobes(
        self, router: Router, returns: Sequence[Return], enabled: Sequence[Enabled], needs: Needs
    ) -> dict[Spot, tuple[Stop, Choice]]:
        """Each with the place where it is set."""
        from dtl.providers.pid.uretprobes import Chooser

        # Where the kernel emulates `ret`, the exits cost less.
        if host().link or self._context.may_change or not self.shortens_returns:
            return {}
        chooser = Chooser(self._knowledge, self._process, router, enabled, needs)
        entered = {s: each for each in enabled if each.probe.name == ENTRY for s in _spots(each)}
        probed = Counter(each.function for each in returns)
        chosen = {}
        for each in returns:
            spot = each.function
            if probed[spot] > 1 or (choice := chooser.choose(each)) is None:
                continue
            entry = entered.get(spot)
            gathering = gather(self._knowledge, entry, spot) if entry else _NOTHING
            stop = self._stop(spot, gathering, level=True)
            if stop and (entry or stop.emulated):
                chosen[spot] = stop, choice
        return chosen

    def _watch_entries(self, plan: ExitPlan) -> None:
        for spot in plan.callees:
            analysis = self._knowledge.of(spot.module)
            if analysis.code.is_entry(spot.address) and not analysis.prologue(spot.address).loops:
                self._at_entry(spot, steps.guard, plan.chain)
        for each in plan.returns:
            if each.marks:
                self._at_entry(each.function, steps.mark, each.marks)

    def _at_entry(self, spot: Spot, step: Callable[[int, int], Step], chain: int) -> None:
        if stop := self._entries.get(spot) or self._stop(spot, _NOTHING):
            self._entries[spot] = stop
            trap = spot._replace(address=spot.address + stop.past)
            self._add(trap, _Order.GUARD, [step(chain, stop.depth)])

    def _report(self, plan: ExitPlan) -> None:
        if plan.incomplete:
            names = some([label(each.enabled.probe) for each in plan.incomplete])
            self._context.warn(
                f"some returns of {names} will be missed: not every exit can be found and probed"
            )
        if uncertain := plan.uncertain():
            from dtl.providers.pid.returns import READS_RESULT

            reading = [r for r in uncertain if r.enabled.needs & READS_RESULT]
            names = some([label(each.enabled.probe) for each in reading or uncertain])
            (self._context.warn if reading else self._context.hint)(
                f"{names} can leave by a tail jump, as through a pointer, that dtl cannot always "
                "follow; return then fires at the jump, where the value is unknown and arg1 is 0"
            )
