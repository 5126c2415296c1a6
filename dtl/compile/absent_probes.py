"""Says that a provider or a probe is missing, before all that follows from it.

A script for another system fails in many places at once: its types, its constants, its `args[]`.
The one thing that its user needs to know comes first, and under -Z too.
"""

from __future__ import annotations

from collections.abc import Sequence

from dtl.base.errors import DtlError
from dtl.ir.tree import Clause
from dtl.lang import hints
from dtl.lang import syntax as s
from dtl.lang.diagnostics import CompileError, Diagnostic
from dtl.providers.base import Description
from dtl.providers.registry import Providers, follows_code, provider_names, route

_NO_MATCH, _NO_TYPE = "D_PDESC_ZERO", "D_ARGS_NONE"
_MOST_WARNINGS = 5


def with_causes_first(
    problem: CompileError, scripts: Sequence[s.Script], providers: Providers
) -> CompileError:
    """Missing providers lead, and missing probes lead their clause's errors, also under -Z."""
    clauses = [clause for script in scripts for clause in script.clauses]
    patterns = [each for clause in clauses for each in clause.patterns if _lacks_provider(each)]
    firsts: dict[str, Diagnostic] = {}
    for pattern in patterns:
        if (name := pattern.fields[0]) not in firsts:
            firsts[name] = _missing_provider(pattern, providers)
    said = {pattern.span for pattern in patterns}
    rest: list[Diagnostic] = []
    for found in problem.diagnostics:
        if found.tag == _NO_MATCH:
            rest += [] if found.span in said else [found]
            said.add(found.span)
            continue
        clause = next((each for each in clauses if _holds(each, found)), None)
        is_orphan = clause and all(_is_hopeless(each, providers) for each in clause.patterns)
        if clause and is_orphan:
            rest += [
                _no_match(each, providers) for each in clause.patterns if each.span not in said
            ]
            said.update(each.span for each in clause.patterns)
        if not (is_orphan and found.tag == _NO_TYPE):
            rest.append(found)
    return CompileError([*firsts.values(), *rest], tagged=problem.tagged)


def warn_of_absences(clauses: Sequence[Clause], providers: Providers) -> None:
    """Of the descriptions that -Z let through, and that nothing can ever match."""
    context = providers.context
    empty = (each.description for clause in clauses for each in clause.enablings if not each.probes)
    hopeless = [each for each in dict.fromkeys(empty) if not follows_code(each)]
    for name in dict.fromkeys(each.provider for each in hopeless if _is_unknown(each)):
        context.warn(f"dtl has no provider '{name}', so its clauses will never run")
    served = {each.description.provider for c in clauses for each in c.enablings if each.probes}
    named = [each for each in hopeless if each.provider and not _is_unknown(each)]
    if context.options.quiet:  # a script for several kernels has spare descriptions, on purpose
        named = [each for each in named if each.provider not in served]
    for description in named[:_MOST_WARNINGS]:
        reason = providers.explain(description)
        context.warn(f"{description} will never fire{reason and ': '}{reason}")


def _description(pattern: s.Pattern) -> Description:
    return Description(*pattern.fields, pattern.quoted)


def _is_unknown(description: Description) -> bool:
    return not route(description) and description.provider not in provider_names()


def _lacks_provider(pattern: s.Pattern) -> bool:
    return _is_unknown(_description(pattern)) and not hints.for_probe(pattern.span.text)


def _is_hopeless(pattern: s.Pattern, providers: Providers) -> bool:
    description = _description(pattern)
    if pattern.span.text.isdigit() or follows_code(description):
        return False
    try:
        return not providers.match(description)
    except DtlError:
        return True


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
    message = f"probe description {description} does not match any probes"
    return Diagnostic(_NO_MATCH, message, pattern.span, providers.explain(description))
