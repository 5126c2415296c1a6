"""Says that a provider or a probe is missing, before all that follows from it.

A script for another system fails in many places at once: its types, its constants, its `args[]`.
The one thing that its user needs to know comes first, and under -Z too.
"""

from __future__ import annotations

from collections.abc import Sequence

from dtl.ir.tree import Clause
from dtl.lang import hints
from dtl.lang import syntax as s
from dtl.lang.diagnostics import CompileError, Diagnostic
from dtl.providers.base import Description
from dtl.providers.registry import Providers, follows_code, provider_names, route

_NO_MATCH, _NO_TYPE = "D_PDESC_ZERO", "D_ARGS_NONE"
_MOST_HINTS = 5


def with_causes_first(
    problem: CompileError, scripts: Sequence[s.Script], providers: Providers
) -> CompileError:
    """Missing providers lead, and a missing probe stands for its `args[]` that have no type."""
    clauses = [clause for script in scripts for clause in script.clauses]
    patterns = [each for clause in clauses for each in clause.patterns if _lacks_provider(each)]
    firsts: dict[str, Diagnostic] = {}
    for pattern in patterns:
        if (name := pattern.fields[0]) not in firsts:
            firsts[name] = _missing_provider(pattern, providers)
    said = {pattern.span for pattern in patterns}
    rest: list[Diagnostic] = []
    for found in problem.diagnostics:
        clause = next((each for each in clauses if _holds(each, found)), None)
        if found.tag == _NO_TYPE and clause and not any(map(_may_come, clause.patterns)):
            rest += [
                _no_match(each, providers) for each in clause.patterns if each.span not in said
            ]
            said.update(each.span for each in clause.patterns)
        elif found.tag != _NO_MATCH or found.span not in said:
            rest.append(found)
            said.update([found.span] if found.tag == _NO_MATCH else ())
    return CompileError([*firsts.values(), *rest], tagged=problem.tagged)


def warn_of_absences(clauses: Sequence[Clause], providers: Providers) -> None:
    """Of the descriptions that -Z let through, and that nothing can ever match."""
    context = providers.context
    empty = (each.description for clause in clauses for each in clause.enablings if not each.probes)
    hopeless = [each for each in dict.fromkeys(empty) if not follows_code(each)]
    for name in dict.fromkeys(each.provider for each in hopeless if _is_unknown(each)):
        context.warn(f"dtl has no provider '{name}', so its clauses will never run")
    named = [each for each in hopeless if each.provider and not _is_unknown(each)]
    for description in () if context.options.quiet else named[:_MOST_HINTS]:
        if reason := providers.explain(description):
            context.hint(f"{description} will never fire: {reason}")


def _description(pattern: s.Pattern) -> Description:
    return Description(*pattern.fields, pattern.quoted)


def _is_unknown(description: Description) -> bool:
    return not route(description) and description.provider not in provider_names()


def _lacks_provider(pattern: s.Pattern) -> bool:
    return _is_unknown(_description(pattern)) and not hints.for_probe(pattern.span.text)


def _may_come(pattern: s.Pattern) -> bool:
    return follows_code(_description(pattern))


def _holds(clause: s.Clause, found: Diagnostic) -> bool:
    span = clause.span
    return span.source == found.span.source and span.start <= found.span.start < span.end


def _missing_provider(pattern: s.Pattern, providers: Providers) -> Diagnostic:
    description = _description(pattern)
    cause, _, hint = providers.explain(description).partition("; ")
    message = f"{cause}, so probe description {description} does not match any probes"
    return Diagnostic(_NO_MATCH, message, pattern.span, hint)


def _no_match(pattern: s.Pattern, providers: Providers) -> Diagnostic:
    description = _description(pattern)
    message = f"probe description {description} does not match any probes, so args[] has no types"
    return Diagnostic(_NO_MATCH, message, pattern.span, providers.explain(description))
