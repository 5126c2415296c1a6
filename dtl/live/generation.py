"""One set of clauses in the kernel: which of them each probe runs, and the programs that do it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from dtl.abi.linkage import Hook, Library, MapKind, MapSpec, ProgramKind, Uprobes
from dtl.abi.scope import Scope
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.compile.probe_ids import ProbeIds
from dtl.ir.gates import gates
from dtl.ir.tree import Clause
from dtl.kernel.control import HITS, MOST_PROBES
from dtl.kernel.maps import Maps
from dtl.live.attachments import Attachments, UprobeCare
from dtl.live.late_semaphores import LateSemaphores
from dtl.live.probe_names import ProbeNames
from dtl.live.watchpoints import Watchpoints
from dtl.providers.base import Description, Enabled, Needs, Probe
from dtl.providers.declaration import Declaration
from dtl.providers.lifecycle import BEGIN, END, ERROR
from dtl.providers.registry import Providers, route
from dtl.providers.wall import START as WALL_START

if TYPE_CHECKING:
    from dtl.codegen.generate import Generated

_MOST_GROUPS = 8192
_NO_CLAUSES, _ERROR_GROUP = 0, 1
_STACKS = Needs.USER_STACK | Needs.KERNEL_STACK  # a provider prepares them before any clause runs
_FIRST = (BEGIN, WALL_START)  # these fire once for each clause


class Surroundings(NamedTuple):
    """What outlives a generation."""

    maps: Maps
    providers: Providers
    ids: ProbeIds
    names: ProbeNames
    counting: bool  # each probe's hits are counted
    multi: bool  # uprobe_multi may be used
    announce: Callable[[int, Sequence[Uprobes]], None]  # before they are placed in that pid
    watchpoints: Watchpoints
    planned: Callable[[Mapping[Probe, int]], None]  # with their ids, before they are attached


class _Group(NamedTuple):
    id: int
    needs: Needs  # of its clauses
    captures: Mapping[str, int]
    gated: bool = False


class Generation:
    """A probe's group is a bitmap with one bit for each description of each clause, in order."""

    def __init__(
        self,
        clauses: Sequence[Clause],
        generated: Generated,
        support: Library,
        around: Surroundings,
    ) -> None:
        self.clauses = clauses
        self.needs = needs_of(clauses)
        self.live: dict[Probe, int] = {}  # each with its id
        self.walks_own_stack = False  # BEGIN, END or a tick may need dtl's own unwind tables
        self._generated = generated
        self._around = around
        self._gates = gates(clauses)
        self._enablings = [(clause, each) for clause in clauses for each in clause.enablings]
        self._groups: dict[int, _Group] = {0: _Group(_NO_CLAUSES, Needs.NOTHING, {})}
        groups = MapSpec(
            "groups", MapKind.ARRAY, 4, generated.group_bytes or 8, _MOST_GROUPS, transient=True
        )
        on_error = self._bitmaps([each.probes for _, each in self._enablings]).get(ERROR, 0)
        end, error = (around.providers.match(Description(*each[:4]))[0] for each in (END, ERROR))
        constants = {
            "takes_user_stacks": Needs.USER_STACK in self.needs,
            "end_probe": around.ids.id(end),
            "error_probe": around.ids.id(error),
            "error_group": _ERROR_GROUP if on_error else _NO_CLAUSES,
        }
        library = generated.library.join(support, Library((), (groups,), constants))
        around.maps.declare(library.maps)
        self._stacks_on_error = Needs.NOTHING
        self._stacks_on_error = self._group(on_error).needs & _STACKS
        context = around.providers.context
        self.late = LateSemaphores(context, around.maps)
        care = UprobeCare(around.announce, self.late)
        self.attachments = Attachments(
            library,
            around.maps,
            context.warn,
            multi=around.multi,
            care=care,
            watchpoints=around.watchpoints,
        )

    def enable_checked(self, begun: Collection[int]) -> None:
        """Enable the clauses' probes. BEGIN has already run for those whose ids are in `begun`."""
        matches = [
            [probe for probe in each.probes if probe not in _FIRST or clause.id not in begun]
            for clause, each in self._enablings
        ]
        self._enable(matches)

    def enable_new(self, pids: Sequence[int]) -> None:
        """Enable the probes that have come to exist since in these processes."""
        self.attachments.review(pids)
        rematch, scopes = self._around.providers.rematch, tuple(map(Scope.of_process, pids))
        self._enable(
            [
                rematch(each.description._replace(within=scopes), each.probes)
                for _, each in self._enablings
            ]
        )

    def get_ready(self) -> bool:
        """Loads what the descriptions that match nothing yet will need. False if none will."""
        awaited: dict[Declaration, list[Description]] = {}
        for description in (each.description for _, each in self._enablings if not each.probes):
            if len(routed := route(description)) == 1 and routed[0].follows_code:
                awaited.setdefault(routed[0], []).append(description)
        has_hooks = False
        for owner, descriptions in awaited.items():
            for hook in self._around.providers[owner].ready(descriptions):
                self.attachments.add([hook], {hook.entry: self._unreachable(owner)})
                has_hooks = True
        return has_hooks

    def forget(self, pid: int) -> None:
        ended = Scope.of_process(pid)
        self.attachments.forget(ended)
        self.late.forget(pid)
        if self.needs & Needs.NAMES:
            self._around.names.retract([(n, p) for p, n in self.live.items() if p.scope == ended])
        self.live = {probe: number for probe, number in self.live.items() if probe.scope != ended}

    def _bitmaps(self, matches: Sequence[Sequence[Probe]]) -> dict[Probe, int]:
        bitmaps: dict[Probe, int] = {}
        for position, probes in enumerate(matches):
            for probe in probes:
                if probe not in self.live:
                    bitmaps[probe] = bitmaps.get(probe, 0) | 1 << position
        return bitmaps

    def _enable(self, matches: Sequence[Sequence[Probe]]) -> None:
        maps, providers, ids, names, counting, *_ = self._around
        bitmaps = self._bitmaps(matches)
        if len(self.live) + len(bitmaps) > MOST_PROBES:
            raise DtlError(f"more than {MOST_PROBES} probes match; narrow the descriptions")
        by_owner: dict[Declaration, list[Enabled]] = {}
        for probe, bitmap in bitmaps.items():
            enabled = Enabled(probe, ids.id(probe), *self._group(bitmap))
            by_owner.setdefault(providers.owner(probe), []).append(enabled)
        fresh = {each.probe: each.id for share in by_owner.values() for each in share}
        self.live |= fresh
        if self.needs & Needs.NAMES:
            names.publish((number, probe) for probe, number in fresh.items())
        if counting:
            for number in fresh.values():
                maps["hits"].update(struct.pack("I", number), bytes(HITS.size), only_new=True)
        hooks: list[Hook] = []
        omit: dict[str, frozenset[str]] = {}
        for owner, share in by_owner.items():
            planned = providers[owner].plan(share, self.needs | self._walks_besides(owner))
            hooks += planned
            if any(hook.kind is ProgramKind.DIRECT for hook in planned):
                self.walks_own_stack |= any(each.needs & Needs.WHOLE_WALK for each in share)
            omit |= dict.fromkeys((hook.entry for hook in planned), self._unreachable(owner))
        self._around.planned(fresh)
        self.attachments.add(hooks, omit)

    def _group(self, bitmap: int) -> _Group:
        if bitmap not in self._groups:
            number = len(self._groups)
            if number == _MOST_GROUPS:
                raise DtlError("the descriptions overlap in too many ways; use fewer of them")
            table = self._around.maps["groups"]
            table.update(struct.pack("I", number), bitmap.to_bytes(table.spec.value_size, "little"))
            chosen = [clause for n, (clause, _) in enumerate(self._enablings) if bitmap >> n & 1]
            captures = {name: slot for each in chosen for name, slot in each.captures.items()}
            needs = needs_of(chosen) | self._stacks_on_error
            gated = all(each.id in self._gates for each in chosen)
            self._groups[bitmap] = _Group(number, needs, captures, gated)
        return self._groups[bitmap]

    def _walks_besides(self, owner: Declaration) -> Needs:
        """OTHERS_WALK, if a user stack can be taken at a probe that is not this provider's."""
        walking = (each for clause, each in self._enablings if Needs.USER_STACK in clause.needs)
        others = any(other != owner for each in walking for other in route(each.description))
        return Needs.OTHERS_WALK if others else Needs.NOTHING

    def _unreachable(self, owner: Declaration) -> frozenset[str]:
        """The functions of clauses that this provider never runs, so need not be verified."""

        def shares(other: Declaration) -> bool:
            word = owner.shares_programs
            return other == owner or bool(word and word == other.shares_programs)

        wanted = {
            clause.id
            for clause, enabling in self._enablings
            if ERROR in enabling.probes or any(map(shares, route(enabling.description)))
        }
        functions = self._generated.functions.items()
        return frozenset(name for name, served in functions if wanted.isdisjoint(served))


def needs_of(clauses: Sequence[Clause]) -> Needs:
    return reduce(or_, (clause.needs for clause in clauses), Needs.NOTHING)
