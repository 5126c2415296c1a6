"""Return probes, which stand on a function's exits and leave its return address alone.

A function that leaves by a tail jump has no result yet. Its return waits in a chain, and the
exits of all that the jump can lead to are watched for the one with the same stack pointer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from operator import or_

from dtl.arch.base import Operand
from dtl.arch.machines import host
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.providers import steps
from dtl.providers.base import Enabled, Needs
from dtl.providers.pid.outline import Outline, Stand, Transfer
from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.target import Knowledge
from dtl.providers.steps import Step, StepTable
from dtl.symbols.thunks import thunk_at

READS_RESULT = Needs.ARGS & ~Needs.ARG0 | Needs.TYPED
_WALKED = ("rbp", "rbx")  # with the stack pointer, all that a walk keeps of a frame's registers


class Return(NamedTuple):
    """A return probe on one function."""

    enabled: Enabled
    function: Spot
    results: steps.Results
    siblings: frozenset[int]  # other versions of the function, which report for it after a jump
    marks: int = 0  # if other code shares its exits: the chain in which its entry marks its calls

    @property
    def needs(self) -> Needs:
        """A value that a clause gets by itself can be in any register."""
        return self.enabled.needs | (Needs.REGISTERS if self.enabled.captures else Needs.NOTHING)

    def step(self, exit: Transfer, known: bool) -> Step:
        offset = exit.address - self.function.address
        return steps.fire_return(self.enabled.id, self.enabled.group, offset, known, self.results)

    def if_called(self, exit: Transfer, step: Step) -> list[Step]:
        return steps.if_marked(self.marks, exit.depth, [step]) if self.marks else [step]


class Route(NamedTuple):
    """Where a jump or call leads."""

    spots: tuple[Spot, ...]
    certain: bool  # nowhere else


class Router:
    def __init__(self, knowledge: Knowledge, process: Process) -> None:
        self._knowledge, self._process = knowledge, process
        self._bindings = knowledge.bindings(process)

    def outline(self, spot: Spot) -> Outline:
        return self._knowledge.of(spot.module).outline(spot.address)

    def route(self, module: Module, transfer: Transfer) -> Route:
        """Only to code whose every exit can be watched."""
        slot = module.imports.stub_slots.get(transfer.target or 0, transfer.slot)
        spots: Sequence[Spot]
        if slot is not None and slot in module.imports.slots:
            spots = self._bindings.of_slot(Spot(module, slot))
        elif transfer.target is not None:
            spots = [Spot(module, transfer.target)]
        else:
            return Route((), False)
        whole = bool(spots) and all(map(self._can_watch, spots))
        return Route(tuple(spots) if whole else (), whole)

    def guesses(self, module: Module, transfer: Transfer) -> tuple[Spot, ...]:
        """Where a jump through a pointer is likely to go."""
        spots = [Spot(module, each) for each in self._knowledge.of(module).pointed_to]
        if transfer.slot and (current := self._process.code_at(Spot(module, transfer.slot))):
            spots.append(current)
        return tuple(s for s in spots if s.module in self._process.loaded and self._can_watch(s))

    def is_passed_through(self, spot: Spot) -> bool:
        """Whether it is a stub or a thunk. Routes skip those, but waiting returns pass them."""
        module, address = spot
        between = address in module.imports.stub_slots or thunk_at(module, address)
        return bool(between) and self._can_watch(spot)

    def _can_watch(self, spot: Spot) -> bool:
        if not spot.module.open_path:
            return False
        code = self._knowledge.of(spot.module).code
        function = code.function(spot.address)
        # Go moves stacks, so a stack pointer does not identify a call there.
        if function is None or code.is_go(function):
            return False
        outline = self.outline(spot)
        return outline.complete and all(each.possible for each in outline.exits)


class _Exit:
    def __init__(self, outline: Outline, route: Route) -> None:
        self.outline, self.route = outline, route
        self.returns: list[Return] = []
        self.entries: set[int] = set()  # the places from which control was followed to it
        self.watched = False  # other functions' returns can be waiting when it is taken


class ExitPlan:
    """The steps at the exits of some probed functions of one process, and of their tail callees."""

    def __init__(self, router: Router, returns: Sequence[Return], chain: int) -> None:
        self._router, self.returns, self.chain = router, returns, chain
        self._exits: dict[tuple[Module, Transfer], _Exit] = {}
        self.callees: set[Spot] = set()
        self.guessed: set[Spot] = set()
        self._sites: dict[Spot, list[Spot]] = {}  # the traps of each exit that has moved
        self.incomplete: list[Return] = []  # some of their returns cannot be seen
        unexplored: list[Spot] = []
        for each in returns:
            outline = router.outline(each.function)
            if not outline.complete or not all(exit.possible for exit in outline.exits):
                self.incomplete.append(each)
            for transfer in outline.exits:
                if transfer.possible and transfer.target not in each.siblings:
                    exit = self._exit(each.function, transfer)
                    exit.returns.append(each)
                    unexplored += exit.route.spots
            if router.is_passed_through(each.function):
                unexplored.append(each.function)
        while unexplored:
            if (spot := unexplored.pop()) not in self.callees:
                self.callees.add(spot)
                for transfer in router.outline(spot).exits:
                    exit = self._exit(spot, transfer)
                    exit.watched = True
                    unexplored += exit.route.spots

    def _exit(self, function: Spot, transfer: Transfer) -> _Exit:
        key = (function.module, transfer)
        if key not in self._exits:
            route = Route((), True) if transfer.returns else self._router.route(*key)
            if not route.certain and transfer.destination:
                route = Route(self._router.guesses(*key), False)
                self.guessed.update(route.spots)
            self._exits[key] = _Exit(self._router.outline(function), route)
        self._exits[key].entries.add(function.address)
        return self._exits[key]

    def uncertain(self) -> list[Return]:
        """The returns that can come to a jump which is not followed."""
        jumpers: dict[Spot, list[Spot]] = {}
        lost = []
        for spot in self.callees:
            for transfer in self._router.outline(spot).exits:
                route = self._exits[spot.module, transfer].route
                lost += [] if route.certain else [spot]
                for each in route.spots:
                    jumpers.setdefault(each, []).append(spot)
        tainted = set()
        while lost:
            if (spot := lost.pop()) not in tainted:
                tainted.add(spot)
                lost += jumpers.get(spot, ())
        return [
            each
            for exit in self._exits.values()
            if not exit.route.certain or not tainted.isdisjoint(exit.route.spots)
            for each in exit.returns
        ]

    def steps(
        self, table: StepTable, is_free: Callable[[Spot], bool]
    ) -> Iterator[tuple[Spot, list[Step]]]:
        """A trap moves up from a `ret` only past instructions that are `is_free`."""
        for (module, transfer), exit in self._exits.items():
            spot, found = Spot(module, transfer.address), self._leaving(table, transfer, exit)
            if moved := self._moved(spot, exit, found, is_free):
                self._sites[spot] = [site for site, _ in moved]
                yield from moved
            else:
                yield spot, steps.when(transfer.condition, found)

    def traps(self, function: Spot) -> Iterator[Spot]:
        """All those by which a function's return can fire."""
        seen, work = {function}, [function]
        while work:
            spot = work.pop()
            for transfer in self._router.outline(spot).exits:
                if exit := self._exits.get((spot.module, transfer)):
                    site = spot._replace(address=transfer.address)
                    yield from self._sites.get(site, [site])
                    work += set(exit.route.spots) - seen
                    seen.update(exit.route.spots)

    def _moved(
        self, spot: Spot, exit: _Exit, found: list[Step], is_free: Callable[[Spot], bool]
    ) -> list[tuple[Spot, list[Step]]]:
        stands = next((a.stands for a in exit.outline.approaches if a.exit == spot.address), [])
        if not stands or len(exit.entries) > 1:
            return []
        needs = _needs_of(exit.returns) | (self._waiting_needs if exit.watched else Needs.NOTHING)
        moved = []
        for stand in stands:
            passed = (spot._replace(address=each) for each in (stand.address, *stand.stretch))
            first = _catching_up(stand, needs, exit.watched or any(r.marks for r in exit.returns))
            if first is None or not all(map(is_free, passed)):
                return []
            site = spot._replace(address=stand.address)
            moved.append((site, steps.when(stand.condition, [*first, *found])))
        return moved

    @cached_property
    def _waiting_needs(self) -> Needs:
        jumping = (e for (_, transfer), e in self._exits.items() if not transfer.returns)
        return _needs_of([each for exit in jumping for each in exit.returns])

    def _leaving(self, table: StepTable, transfer: Transfer, exit: _Exit) -> list[Step]:
        now = [
            step
            for each in exit.returns
            for step in each.if_called(transfer, each.step(transfer, transfer.returns))
        ]
        if exit.watched:
            now.append(steps.drain(self.chain, transfer.depth, transfer.returns))
        if transfer.returns:
            return now
        if exit.route.certain:
            return self._waiting(table, transfer, exit)
        if transfer.destination is None:
            return now
        if exit.route.spots:
            now = steps.if_followed(self.chain, self._waiting(table, transfer, exit), now)
        return _unless_inside(transfer.destination, transfer.address, exit.outline, now)

    def _waiting(self, table: StepTable, transfer: Transfer, exit: _Exit) -> list[Step]:
        found: list[Step] = []
        for each in exit.returns:
            key = table.store((each.enabled.id, transfer.address), each.step(transfer, True))
            # The stack is shown as at the jump, or as at the entry if the jump took a frame along.
            past = transfer.address - each.function.address if transfer.depth else 0
            first = not exit.watched and not found
            found += each.if_called(
                transfer, steps.defer(self.chain, transfer.depth, key, first, past)
            )
        return [*found, steps.arrive(self.chain, transfer.depth)] if exit.watched else found


def _needs_of(returns: Sequence[Return]) -> Needs:
    return reduce(or_, (each.needs for each in returns), Needs.NOTHING)


def _catching_up(stand: Stand, needs: Needs, uses_sp: bool) -> list[Step] | None:
    """The steps after which a stand looks like its `ret`. None if some value is not certain."""
    arch, walks = host(), Needs.USER_STACK in needs
    wanted = [arch.sp] * (uses_sp or walks) + [*_WALKED] * walks
    if needs & READS_RESULT:
        wanted += arch.results[: 2 if needs & Needs.ARGS & READS_RESULT & ~Needs.ARG1 else 1]
    values = {name: term for name in wanted if (term := stand.changed.get(name))}
    if Needs.REGISTERS in needs or any(n in stand.changed and n not in values for n in wanted):
        return None
    return steps.ahead(values, stand.stretch[-1] - stand.address) if values or walks else []


def _unless_inside(
    destination: Operand, site: int, outline: Outline, then: list[Step]
) -> list[Step]:
    """An indirect jump that turns out to stay in its function is no exit."""
    (entry, end), *parts = outline.ranges
    for low, high in ([entry + 1, end], *parts):
        then = steps.unless_within(low - site, high - low, then)
    return [steps.value(steps.DESTINATION_SLOT, destination), *then]
