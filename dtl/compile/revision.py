"""Checks provisional clauses again, once the libraries that they awaited are loaded."""

from __future__ import annotations

from collections.abc import Sequence

from dtl.check.program import check
from dtl.check.waiting import in_any_process, inert
from dtl.compile.world import LiveWorld
from dtl.config.options import Options
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Clause, Provisional
from dtl.lang.diagnostics import CompileError
from dtl.lang.syntax import Script
from dtl.providers.registry import Providers

_UNDEFINED = ("D_IDENT_UNDEF", "D_VAR_UNDEF")


def revised(
    clauses: Sequence[Clause],
    namespace: Namespace,
    providers: Providers,
    world: LiveWorld,
    options: Options,
) -> list[Clause]:
    """The clauses that are to replace those with the same ids. It adds to the namespace."""
    changed: list[Clause] = []
    others_wait = False
    for clause in clauses:
        if (state := clause.provisional) is None:
            continue
        now = _as_now(clause, state, providers, world)
        if now != state or (changed and state.is_incomplete):
            try:
                clause = _checked(clause, now, namespace, world, options)
            except CompileError as problem:
                if not (others_wait and all(d.tag in _UNDEFINED for d in problem.diagnostics)):
                    world.warn(f"a clause will not run, now that its types are known:\n{problem}")
                clause = inert(clause)._replace(provisional=now._replace(is_incomplete=True))
            changed.append(clause)
        others_wait |= bool(clause.provisional and clause.provisional.is_incomplete)
    if not changed and world.has_moved():  # the same code, linked with other addresses
        return list(clauses[:1])
    return changed


def _as_now(
    clause: Clause, state: Provisional, providers: Providers, world: LiveWorld
) -> Provisional:
    known = state.probes
    for each in clause.enablings:
        if known is not None:
            known = known.union(
                map(in_any_process, providers.rematch(each.description, each.probes))
            )
    return state._replace(probes=known, modules=frozenset(filter(world.lacks, state.modules)))


def _checked(
    clause: Clause, state: Provisional, namespace: Namespace, world: LiveWorld, options: Options
) -> Clause:
    """It stays provisional, since another build of the library can come after this one."""
    script = Script(clause.span.source, (), (state.written,), frozenset(), (), frozenset())
    [fresh] = check([script], namespace, world, options)
    del namespace.clauses[fresh.id]
    is_incomplete = bool(fresh.provisional and fresh.provisional.is_incomplete)
    state = state._replace(is_incomplete=is_incomplete)
    namespace.clauses[clause.id] = fresh._replace(id=clause.id, provisional=state)
    return namespace.clauses[clause.id]
