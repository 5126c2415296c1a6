"""The pid provider: the entry, the return and every instruction of any function of a process."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from dtl.abi.linkage import Hook
from dtl.abi.scope import Scope
from dtl.arch.machines import host
from dtl.base.errors import DtlError
from dtl.binary.module import Module
from dtl.providers.base import Argument, Context, Description, Enabled, Needs, Probe, Provider, Trap
from dtl.providers.by_file import explain_no_file, provider_of
from dtl.providers.pid.folding import warn_of_folding
from dtl.providers.pid.matching import Matcher
from dtl.providers.pid.names import MANGLED, is_glob, needs_quotes
from dtl.providers.pid.planner import Planner
from dtl.providers.pid.process import Process, Spot, described_processes
from dtl.providers.pid.target import ENTRY, INLINE, RETURN, Knowledge, Place, place_of
from dtl.providers.steps import StepTable, idle_hook

_LINE = "line"
_MANY_IN_LIBRARY = 10_000
_MOST_IN_LIBRARY = 50_000


class PidProvider(Provider):
    name = "pid"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._knowledge = Knowledge(context)
        self._table = StepTable(space=0)
        self._titles: dict[Place, str] = {}
        self._chains: dict[tuple[int, Module], int] = {}
        self._new_chains = itertools.count()
        self._traps: dict[Probe, Spot] = {}
        self._planners: dict[Module, Planner] = {}  # the latest, to ask only if a trap matters
        self._hinted: set[str] = set()

    def _processes(self, description: Description) -> list[Process]:
        return described_processes(description, self.context)

    def _match_lines(self, description: Description) -> Sequence[Probe]:
        from dtl.providers.line.matching import lines

        found: list[Probe] = []
        for process in self._processes(description):
            provider, scope = provider_of(_LINE, process.pid), Scope.of_process(process.pid)
            for module in process.modules(description.module):
                with self.context.modules.progress(f"matching {description}"):
                    found += (
                        Probe(provider, module.name, file, str(number), place, scope)
                        for place, file, number in lines(self._knowledge, module, description)
                    )
        self._knowledge.save()
        return found

    def match(self, description: Description) -> Sequence[Probe]:
        if self.context.options.uretprobes and not self.context.options.destructive:
            from dtl.providers.pid.uretprobes import RISKS

            raise DtlError(f"-x uretprobes needs -w, as it replaces return addresses: {RISKS}")
        if description.provider.startswith(_LINE):
            return self._match_lines(description)
        found: list[Probe] = []
        for process in self._processes(description):
            with self.context.modules.progress(f"matching {description}"):
                found += Matcher(self._knowledge, process, description, self._titles).probes()
        warn_of_folding(self._knowledge, found, by_name=not is_glob(description.function))
        if found and str(description) not in self._hinted and not self.context.options.quiet:
            self._hinted.add(str(description))
            self._hint(description, found)
        self._knowledge.save()
        return found

    def _hint(self, description: Description, found: Sequence[Probe]) -> None:
        counts = Counter(p.name if p.name in (ENTRY, RETURN) else "" for p in found)
        if is_glob(description.name) and counts[ENTRY] < len(found):
            self.context.hint(
                f"'{description}' matches {counts[ENTRY]} entry, {counts[RETURN]} return and "
                f"{counts['']} instruction probes; did you mean {description._replace(name=ENTRY)}?"
            )
        if description.name == ENTRY and not is_glob(description.function):
            for probe in found:
                self._hint_of_copies(description, probe)

    def _hint_of_copies(self, description: Description, probe: Probe) -> None:
        module, addresses, *_ = place_of(probe)
        name, count = self._knowledge.of(module).inlined_copies(addresses[0])
        if count:
            function = description.function if name.startswith(MANGLED) else name
            instead = description._replace(function=function, name=INLINE)
            instead = instead._replace(quoted=needs_quotes(function))
            self.context.hint(
                f"{probe.function} is also inlined in {count} place(s), where entry does not fire; "
                f"add {instead} for those"
            )

    def explain(self, description: Description) -> str:
        from dtl.providers.pid.advice import explain

        processes = self._processes(description)
        if processes and description.provider.startswith(_LINE):
            from dtl.providers.line import matching

            if modules := processes[0].modules(description.module):
                return matching.explain(self._knowledge, modules, description)
        return (
            explain(self._knowledge, processes[0], description)
            if processes
            else explain_no_file(description, self.context)
        )

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        if probe.name not in (ENTRY, RETURN, INLINE):
            return ()
        from dtl.providers.pid.prototypes import typed_parameters
        from dtl.providers.pid.results import typed_results

        place = place_of(probe)
        analysis = self._knowledge.of(place.module)
        if probe.name == RETURN:
            return typed_results(analysis, place.addresses[0])
        return typed_parameters(analysis, place)

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        found = self._knowledge.locals(probe)
        return {} if found is None else found

    def refuse(self, probe: Probe, needs: Needs) -> str:
        if place_of(probe).frames and needs & Needs.ARGS:
            return "a line has no arg0 to arg9; read a parameter by its name, as locals->name"
        if probe.name != INLINE or not needs & Needs.ARGS:
            return ""
        arguments = self.arguments(probe)
        for number in range(Needs.ARGS.bit_length()):
            if needs & Needs.ARG0 << number:
                if number >= len(arguments):
                    return f"there is no arg{number}: {probe.function} takes {len(arguments)}"
                if reason := arguments[number].unavailable:
                    return f"arg{number} cannot be read: {reason}"
                if arguments[number].located and arguments[number].native.size > 8:
                    return f"arg{number} is more than one word; read it as args[{number}]"
        return ""

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        by_process: dict[int, list[Enabled]] = {}
        for each in enabled:
            by_process.setdefault(each.probe.pid, []).append(each)
        processes = {pid: Process(pid, self.context) for pid in by_process}
        for pid, probes in by_process.items():
            self._check_burden(processes[pid], probes)
        hooks: list[Hook] = []
        for pid, probes in by_process.items():
            process = processes[pid]
            if process.loaded:
                planner = Planner(self._knowledge, process, self._table)
                with self.context.modules.progress(f"placing {len(probes)} probes"):
                    planner.plan(probes, needs, self._chain(probes))
                self._planners |= {place_of(each.probe).module: planner for each in probes}
                if self.context.options.stats:
                    self._traps |= {each.probe: planner.trap_of(each.probe) for each in probes}
                hooks += planner.completed(self._table.hooks())
        self._knowledge.save()
        return hooks

    def ready(self, awaited: Sequence[Description]) -> Sequence[Hook]:
        list(host().decode(bytes(4), 0))  # which loads the disassembler
        return [idle_hook(simple=all(each.name == ENTRY for each in awaited))]

    def _check_burden(self, process: Process, probes: Sequence[Enabled]) -> None:
        """The kernel keeps uprobes by file. It walks them all whenever any process maps the file,
        and to remove one it locks every such process, so each slows the other down."""
        for module, count in Counter(place_of(each.probe).module for each in probes).items():
            loaded = process.loaded.get(module)
            if count < _MANY_IN_LIBRARY or (loaded and loaded.is_program):
                continue
            if count > _MOST_IN_LIBRARY:
                raise DtlError(
                    f"{count} probes in {module.name} would slow the start of every program "
                    "that uses it, and could take minutes to remove; the limit for a shared "
                    f"library is {_MOST_IN_LIBRARY}, so narrow the description"
                )
            self.context.warn(
                f"with {count} probes in {module.name}, every program that uses it starts more "
                "slowly until tracing has ended"
            )

    def forget(self, pids: Collection[int], ids: Collection[int]) -> None:
        kept = set(self.context.modules)
        self._knowledge.forget(pids, kept)
        self._table.forget(ids)
        self._titles = {at: title for at, title in self._titles.items() if at.module in kept}
        self._chains = {key: chain for key, chain in self._chains.items() if key[0] not in pids}
        self._traps = {probe: spot for probe, spot in self._traps.items() if probe.pid not in pids}
        self._planners = {module: each for module, each in self._planners.items() if module in kept}

    def trap(self, probe: Probe) -> Trap:
        planner = self._planners.get(place_of(probe).module)
        spot = self._traps.get(probe) or (planner.trap_of(probe) if planner else None)
        if spot is None:
            return Trap.STEPPED
        code = self._knowledge.of(spot.module).code
        there = next(code.decode(spot.address, spot.address + 16), None)
        return self.context.trap_on(there) if there else Trap.STEPPED

    def _chain(self, probes: Sequence[Enabled]) -> int:
        """A number for the returns that wait on tail calls. A later plan for the same clauses is
        about other modules and gets another; one for changed clauses takes over the waiting."""
        first = next((each for each in probes if each.probe.name == RETURN), probes[0]).probe
        return self._chains.setdefault((first.pid, place_of(first).module), next(self._new_chains))
