"""Which of a script's results a gap in its probes leaves partial, and the words that say so."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from dtl.base.tuples import NamedTuple
from dtl.ir.conversions import root
from dtl.ir.tree import Address, Assign, Call, Clause, Expression, If, Lifetime, Loop, Stored
from dtl.providers.base import Needs, Probe


class Coverage(NamedTuple):
    elapsed: int = 0  # nanoseconds
    missed: int = 0  # of those, in gaps
    gaps: int = 0  # that began

    def since(self, earlier: Coverage) -> Coverage:
        return Coverage(*(now - then for now, then in zip(self, earlier, strict=True)))


class Affected(NamedTuple):
    aggregations: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()  # global ones
    prints: bool = False
    has_thread_variables: bool = False

    def with_clauses(self, clauses: Sequence[Clause]) -> Affected:
        """A clause is affected if a gap silences it, or it uses a variable that such a one sets."""
        aggregations, variables = set(self.aggregations), set(self.variables)
        prints, has_thread_variables = self.prints, self.has_thread_variables
        waiting = [(clause, [*_nodes((clause.predicate, clause.body))]) for clause in clauses]
        while found := [each for each in waiting if _is_affected(*each, variables)]:
            taken = {clause.id for clause, _ in found}
            waiting = [each for each in waiting if each[0].id not in taken]
            for clause, nodes in found:
                aggregations.update(f"@{x.target.name}" for x in clause.calls if x.target)
                variables.update(_written(nodes))
                prints |= bool(clause.needs & Needs.OUTPUT)
                has_thread_variables |= bool(clause.needs & Needs.THREAD)
        return Affected(frozenset(aggregations), frozenset(variables), prints, has_thread_variables)

    def announcement(self, percent: float) -> str:
        return (
            f"the probes cost a process more than the budget of {percent:g}% of a CPU, so they now "
            f"run for only part of the time{self._results()}"
        )

    def summary(self, percent: float, coverage: Coverage) -> str:
        elapsed, missed, gaps = coverage
        ran = elapsed - missed
        text = (
            f"to keep to the budget of {percent:g}% of a CPU, the probes ran for {ran / 1e9:.3f} s "
            f"of {elapsed / 1e9:.3f} s ({100 * ran / elapsed:.1f}%), with {max(gaps, 1)} "
            f"gap{'s' * (gaps > 1)}{self._results()}. Nothing is scaled up, and a call that was "
            "under way at a gap has no return"
        )
        return text + "; each gap cleared the self-> variables" * self.has_thread_variables

    def _results(self) -> str:
        names = [*sorted(self.aggregations), *["the printed records"] * self.prints]
        if self.variables:
            plural = "s" * (len(self.variables) > 1)
            names.append(f"the variable{plural} {', '.join(sorted(self.variables))}")
        return f"; partial: {', '.join(names)}" if names else ""


def fires_in_dtl(probe: Probe) -> bool:
    """BEGIN, END and the ticks cost a target nothing, and have no gaps."""
    return probe.name.startswith("tick-") if probe.provider == "profile" else _is_dtrace(probe)


def _is_dtrace(probe: Probe) -> bool:
    return probe.provider == "dtrace" and probe.name != "ERROR"


def _is_affected(clause: Clause, nodes: Sequence[object], variables: Collection[str]) -> bool:
    """A description that has matched nothing yet may do so later."""
    if not all(each.probes and all(map(fires_in_dtl, each.probes)) for each in clause.enablings):
        return True
    return any(isinstance(node, Stored) and node.variable.name in variables for node in nodes)


def _written(nodes: Sequence[object]) -> Iterator[str]:
    """The global variables that are assigned to, or may be through a pointer."""
    for node in nodes:
        if isinstance(node, Assign | Address):
            whole = root(node[0])
            if isinstance(whole, Stored) and whole.variable.lifetime is Lifetime.GLOBAL:
                yield whole.variable.name


def _nodes(tree: object) -> Iterator[object]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, Call):
            pending += (node.arguments, node.target)
        elif isinstance(node, Expression | If | Loop) or type(node) is tuple:
            yield node
            pending += node
