"""A session's scripts, from text to C. Nothing here needs the kernel, or any privilege."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from dtl.abi.linkage import Library
from dtl.abi.scope import Extent
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.check.names import NO_TARGET
from dtl.check.program import Parsed, check, parse
from dtl.codegen.generate import Generated, generate
from dtl.codegen.records import busy_ring_bytes
from dtl.compile.probe_ids import ProbeIds
from dtl.compile.target_uses import comparison_with_target, use_of_targeted
from dtl.compile.world import LiveWorld
from dtl.config.options import Options
from dtl.config.scripts import Script
from dtl.ir.allocation import Allocation
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Clause
from dtl.lang import syntax
from dtl.lang.diagnostics import CompileError, error
from dtl.lang.types import Member, Struct
from dtl.providers.base import Context, Probe
from dtl.providers.by_file import wanted_files
from dtl.providers.registry import Providers, follows_code

if TYPE_CHECKING:
    from dtl.binary.stand_ins import Wanted


class _Definition(NamedTuple):
    """The body of a struct that an earlier script only declared, and which its types point to."""

    struct: Struct
    size: int
    members: Sequence[Member]


class Change(NamedTuple):
    """Clauses that have been checked, and are not live yet."""

    clauses: tuple[Clause, ...]
    replacing: frozenset[int]
    namespace: Namespace
    options: Options
    edition: int  # of the session, when they were checked
    completed: tuple[_Definition, ...] = ()

    @property
    def probe_count(self) -> int:
        return _probe_count(self.clauses)


Installer = Callable[[Sequence[Clause], Generated], None]


def parse_scripts(
    scripts: Sequence[Script],
    arguments: Sequence[str],
    options: Options,
    namespace: Namespace | None = None,
) -> Parsed:
    sources, fields = [each.source for each in scripts], [each.last_field for each in scripts]
    return parse(sources, arguments, options, namespace, fields)


class Compilation:
    def __init__(
        self,
        parsed: Parsed,
        arguments: Sequence[str],
        context: Context,
        target: Callable[[], int | None],
    ) -> None:
        self.options = context.options
        self.namespace = Namespace()
        self.allocation = Allocation()
        self.clauses: tuple[Clause, ...] = ()
        self.providers = Providers(context._replace(provisional=lambda: self.is_provisional))
        self.ids = ProbeIds(self.providers)
        self.world = LiveWorld(self.providers, target)
        self._scripts = parsed.scripts
        self._arguments = arguments
        self._checked = False
        self._edition = 0
        self._compared: Sequence[Clause] = ()  # those that have been searched for `== $target`

    def check(self) -> tuple[Clause, ...]:
        """Check the first scripts, once. That needs the targets, which parsing did not."""
        if not self._checked:
            self.clauses = self._check(self._scripts, self.namespace, self.options)
            if self.options.zdefs:
                from dtl.compile.absent_probes import warn_of_absences

                warn_of_absences(self.clauses, self.providers)
            self._require_targets(self.clauses)
            self._checked = True
            if (
                self.is_provisional and not self.options.bufsize
            ):  # it cannot be sized by its clauses
                self.options = self.options._replace(bufsize=busy_ring_bytes())
        return self.clauses

    def _check(
        self, scripts: Sequence[syntax.Script], namespace: Namespace, options: Options
    ) -> tuple[Clause, ...]:
        opened = self._opened(options)
        try:
            clauses = check(scripts, namespace, self.world, opened)
        except CompileError as problem:
            from dtl.compile.absent_probes import with_causes_first

            raise with_causes_first(problem, scripts, self.providers) from None
        if opened != options:
            self._report_unmatched(clauses)
        return clauses

    def matches(self) -> list[int]:
        """How many probes each of the first scripts matched."""
        clauses = iter(self.check())
        return [_probe_count(islice(clauses, len(each.clauses))) for each in self._scripts]

    def probes_of(self, clauses: Sequence[Clause]) -> list[tuple[int, Probe]]:
        matched = (p for clause in clauses for each in clause.enablings for p in each.probes)
        return [(self.ids.id(probe), probe) for probe in dict.fromkeys(matched)]

    @property
    def is_provisional(self) -> bool:
        """Whether a library that loads can cause some clause to be checked again."""
        return any(clause.provisional for clause in self.clauses)

    def awaits_code(self) -> bool:
        """Whether a library that is yet to be loaded could have probes for these clauses."""
        descriptions = (each.description for clause in self.clauses for each in clause.enablings)
        is_open = self._opened(self.options).zdefs
        return self.is_provisional or (is_open and any(map(follows_code, descriptions)))

    def prepare(self, script: Script, replacing: Collection[int], options: Options) -> Change:
        draft = self.namespace.draft()
        parsed = parse_scripts([script], self._arguments, options, draft)
        forward = draft.incomplete_structs()
        clauses = self._check(parsed.scripts, draft, parsed.options)
        bodies = tuple(_Definition(s, s.size, s.members) for s in forward if s.complete)
        _undefine(bodies)
        self._require_targets(clauses)
        return Change(clauses, frozenset(replacing), draft, parsed.options, self._edition, bodies)

    def revision(self) -> Change | None:
        """What is to change, now that the targets have loaded more of their libraries."""
        if not self.is_provisional:
            return None
        from dtl.compile.revision import revised

        draft = self.namespace.draft()
        options = self._opened(self.options)
        changed = {
            c.id: c for c in revised(self.clauses, draft, self.providers, self.world, options)
        }
        clauses = tuple(changed.get(clause.id, clause) for clause in self.clauses)
        everything = frozenset(clause.id for clause in clauses)
        return Change(clauses, everything, draft, self.options, self._edition) if changed else None

    def removal(self, ids: Collection[int]) -> Change:
        return Change((), frozenset(ids), self.namespace.draft(), self.options, self._edition)

    def install(self, install: Installer) -> None:
        """Generate the clauses' code, and keep what it allocated if it goes live."""
        enablings = (each for clause in self.clauses for each in clause.enablings)
        wall = next((x for x in enablings if x.probes and x.probes[0].provider == "wall"), None)
        if wall and self.world.target() is None and not self.wanted_files(self.clauses):
            raise error("D_PDESC_ZERO", wall.span, "a wall probe needs a target", NO_TARGET)
        generated = self.generate()
        install(self.clauses, generated)
        self.allocation = generated.allocation

    def apply(self, change: Change, install: Installer) -> None:
        """If `install` fails, nothing has changed."""
        if change.edition != self._edition:
            raise DtlError("the clauses have changed since this was checked; prepare it again")
        kept = [clause for clause in self.clauses if clause.id not in change.replacing]
        replaced = (n for n, clause in enumerate(self.clauses) if clause.id in change.replacing)
        place = next(replaced, len(kept))
        saved = (self.namespace.draft(), self.options, self.clauses)
        try:
            self.namespace.adopt(change.namespace)
            for struct, size, members in change.completed:
                struct.define(size, members)
            self.options = change.options
            self.clauses = (*kept[:place], *change.clauses, *kept[place:])
            self.rematch()
            self.install(install)
        except BaseException:
            _undefine(change.completed)
            namespace, self.options, self.clauses = saved
            self.namespace.adopt(namespace)
            raise
        self._edition += 1

    def forget(self, aggregation: str) -> None:
        self.namespace.aggregations.pop(aggregation.removeprefix("@"), None)
        self._edition += 1

    def rematch(self) -> None:
        """Give each description the probes that it has in the targets as they are now."""

        def renewed(clause: Clause) -> Clause:
            enablings = tuple(
                each._replace(probes=tuple(self.providers.rematch(each.description, each.probes)))
                for each in clause.enablings
            )
            return clause._replace(enablings=enablings)

        self.clauses = tuple(map(renewed, self.clauses))

    def warn_of_several_targets(self) -> None:
        if self._compared is not self.clauses and (span := comparison_with_target(self.clauses)):
            file, line, *_ = span.position
            self.world.warn(
                f"{file}:{line}: $target is only one of several targets; `targeted` is true in"
                " all of them"
            )
        self._compared = self.clauses

    def _opened(self, options: Options) -> Options:
        """What a cgroup's processes lack now, a later one may have."""
        by_cgroup = self.providers.context.reach() is Extent.CGROUP
        return options._replace(zdefs=True) if by_cgroup else options

    def _report_unmatched(self, clauses: Sequence[Clause]) -> None:
        context = self.providers.context
        for description, probes, span in (x for clause in clauses for x in clause.enablings):
            if not probes:
                message = f"probe description {description} does not match any probes"
                if not follows_code(description):
                    raise error("D_PDESC_ZERO", span, message, self.world.explain(description))
                say = context.warn if context.targets() else context.hint
                say(f"{message} in the cgroup so far; it is tried on each new process and library")

    def _require_targets(self, clauses: Sequence[Clause]) -> None:
        has_any = self.world.target() is not None or self.wanted_files([*self.clauses, *clauses])
        if not has_any and (span := use_of_targeted(clauses)):
            raise error("D_MACRO_UNDEF", span, "targeted is true of no process", NO_TARGET)

    def wanted_files(self, clauses: Sequence[Clause]) -> set[Wanted]:
        """Those that these clauses probe in every process."""
        descriptions = (each.description for clause in clauses for each in clause.enablings)
        return {x for each in descriptions if (x := wanted_files(each, self.providers.context))}

    def generate(self) -> Generated:
        generated = generate(self.clauses, self.namespace, self.options, self.allocation)
        present = Library(constants=self.world.constants())
        return generated._replace(library=generated.library.join(present))


def _undefine(bodies: Iterable[_Definition]) -> None:
    for body in bodies:
        body.struct.define(0, None)


def _probe_count(clauses: Iterable[Clause]) -> int:
    return sum(len(each.probes) for clause in clauses for each in clause.enablings)
