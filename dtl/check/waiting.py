"""Under -Z, clauses whose types lie in a library that has yet to be loaded.

If the library's file can be found, the clause is checked against that. If not, a clause that never
runs keeps its place, and so do those that use what it would have declared. Either way the clause is
provisional, and compile/revision.py checks it again when the library comes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dtl.abi.scope import MACHINE
from dtl.check.checker import Checker
from dtl.ir.tree import Clause, Constant, Enabling, Provisional
from dtl.lang import syntax as s
from dtl.lang import types
from dtl.lang.diagnostics import CompileError, error
from dtl.providers.base import Needs, Probe

_TYPED = re.compile(r"\b(?:args|locals)\b")
_ON_AGGREGATIONS = ("printa", "clear", "trunc", "normalize", "denormalize")


class Waiting:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._left_out = False

    def check(
        self, written: s.Clause, enablings: Sequence[Enabling], contents: Callable[[], Clause]
    ) -> Clause:
        """`contents` checks the rest of the clause, for the checker's `probes`."""
        checker, world = self._checker, self._checker.world
        checker.probes = [probe for enabling in enablings for probe in enabling.probes]
        if not checker.options.zdefs:
            return contents()
        is_typed = bool(_TYPED.search(written.span.text))
        awaited = [
            e for e in enablings if is_typed and not e.probes and world.awaits(e.description)
        ]
        foreseen = [probe for each in awaited for probe in world.foresee(each.description)]
        checker.probes += foreseen
        checker.awaits_probes, checker.absent, self._left_out = bool(awaited), set(), False
        before, failed, errors = checker.namespace.draft(), checker.failed, len(checker.diagnostics)
        clause = contents()
        checker.awaits_probes = False
        is_blocked = checker.failed and not failed and len(checker.diagnostics) == errors
        waits = is_blocked and bool(awaited or checker.absent or checker.has_waiting)
        if not (waits or awaited or checker.absent or self._left_out):
            return clause
        if waits:
            declared = checker.namespace.names.keys() - before.names.keys()
            aggregations = checker.namespace.aggregations.keys() - before.aggregations.keys()
            checker.broken |= declared | {f"@{name}" for name in aggregations}
            checker.namespace.adopt(before)
            checker.failed, checker.has_waiting = False, True
            clause = inert(clause)._replace(id=checker.namespace.next_id("clause"))
            self._tell(written, checker.probes)
        known = frozenset(map(in_any_process, checker.probes)) if awaited else None
        state = Provisional(written, known, frozenset(checker.absent), waits or self._left_out)
        return clause._replace(provisional=state)

    def _tell(self, written: s.Clause, probes: Sequence[Probe]) -> None:
        if any((each.provider, each.name) == ("dtrace", "BEGIN") for each in probes):
            message = "BEGIN cannot wait for the types of a library that is not loaded"
            hint = "name the library's folder with -x debugdir"
            with self._checker.collecting(written.span):
                raise error("D_ARGS_NONE", written.patterns[0].span, message, hint)
        elif not self._checker.options.quiet:
            file, line, *_ = written.span.position
            self._checker.world.warn(
                f"{file}:{line}: this clause needs the types of a library whose file was not "
                "found, so it is checked, and starts to run, when that is loaded"
            )

    @contextmanager
    def excusing(self, statement: s.Statement) -> Iterator[None]:
        """Leaves out printa() and its kin on a waiting clause's aggregation, which is still empty.

        So `tick-5s { printa(@); exit(0); }` ends the trace though the library never comes.
        """
        try:
            yield
        except CompileError as problem:
            match statement:
                case s.Call(s.Name(name)) if name in _ON_AGGREGATIONS:
                    if self._checker.has_waiting and not problem.diagnostics:
                        self._left_out = True
                        return
            raise


def in_any_process(probe: Probe) -> Probe:
    """A child's probe has the types of its parent's."""
    return probe._replace(provider=probe.provider.rstrip("0123456789"), scope=MACHINE)


def inert(clause: Clause) -> Clause:
    """One that has the same place and probes, and never runs."""
    never = Constant(0, types.INT, clause.span)
    return Clause(clause.id, clause.span, clause.enablings, never, (), (), Needs.NOTHING)
