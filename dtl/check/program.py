"""The compiler's front: scripts to syntax trees, and those to checked clauses."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from dtl.base.source import Source, Span, tidy
from dtl.base.tuples import NamedTuple
from dtl.builtins.registry import RESERVED
from dtl.check.checker import Checker
from dtl.check.clauses import Clauses
from dtl.check.definitions import Definitions, defined_names
from dtl.check.expressions import Expressions
from dtl.check.library import Library
from dtl.config.options import Options
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Clause
from dtl.ir.world import Unattached, World
from dtl.lang import types as t
from dtl.lang.diagnostics import CompileError, Diagnostic, error
from dtl.lang.macros import Arguments
from dtl.lang.parser import MAX_NESTING, parse_script
from dtl.lang.pragmas import Pragmas
from dtl.lang.syntax import Script

MAX_DESCRIPTIONS = 2000
"""Probe descriptions in all the clauses of a command line."""

_MOST_PASSES = 8  # one more for each `x = 0` that takes its 64 bits from another such variable
_FRAMES_PER_LEVEL = 20  # of Python's stack, in the checker and the code generator


class Parsed(NamedTuple):
    scripts: tuple[Script, ...]
    options: Options  # after the pragmas


def parse(
    sources: Sequence[Source],
    arguments: Sequence[str] = (),
    options: Options = Options(),  # noqa: B008
    namespace: Namespace | None = None,
    field: str | Sequence[str] = "name",
) -> Parsed:
    """`arguments` are `$1` and on. `field` is the last field of a short probe description."""
    namespace = namespace or Namespace()
    pragmas = Pragmas(options, Arguments(arguments))
    type_names = {*t.TYPEDEFS, *namespace.types}
    fields = [field] * len(sources) if isinstance(field, str) else field
    scripts, diagnostics = [], []
    try:
        for source, last_field in zip(sources, fields, strict=True):
            source = _preprocessed(tidy(source), options)
            script, found = parse_script(source, pragmas, type_names, last_field)
            scripts.append(script)
            diagnostics += found or _emptiness(script, pragmas.options)
    except CompileError as problem:
        raise _failure([*diagnostics, *problem.diagnostics], pragmas.options) from None
    if diagnostics:
        diagnostics += _other_errors(scripts, namespace, pragmas.options)
    elif scripts and not pragmas.arguments.last_is_used and not pragmas.options.argref:
        message = f"extraneous argument '{arguments[-1]}': no script uses ${len(arguments)}"
        hint = "-x argref allows that; a script on the command line follows -n"
        diagnostics = [Diagnostic("D_MACRO_UNUSED", message, Span(scripts[0].source, 0, 0), hint)]
    if diagnostics:
        raise _failure(diagnostics, pragmas.options)
    return Parsed(tuple(scripts), pragmas.options)


def check(
    scripts: Sequence[Script], namespace: Namespace, world: World, options: Options
) -> tuple[Clause, ...]:
    """Adds the scripts' declarations and clauses to the namespace, or fails and adds nothing."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * MAX_NESTING))
    forward = namespace.incomplete_structs()

    def undefine() -> None:
        for struct in forward:
            struct.define(0, None)

    wide: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()
    try:
        for _ in range(_MOST_PASSES):
            undefine()
            checker = Checker(namespace.draft(), world, options, wide, hidden)
            clauses = _check_scripts(scripts, checker)
            if taken := checker.assumed & (checker.namespace.names.keys() | checker.broken):
                hidden |= taken  # as in `/!goid/ { goid = 1; }`
                continue
            if checker.failed:
                raise CompileError(checker.diagnostics)
            if not checker.outgrown:
                break
            wide |= checker.outgrown
    except CompileError as problem:
        undefine()
        raise _failure(problem.diagnostics, options) from None
    checker.namespace.clauses.update((clause.id, clause) for clause in clauses)
    namespace.adopt(checker.namespace)
    return clauses


def _check_scripts(scripts: Sequence[Script], checker: Checker) -> tuple[Clause, ...]:
    patterns = [each for script in scripts for one in script.clauses for each in one.patterns]
    if len(patterns) > MAX_DESCRIPTIONS:
        message = f"too many clauses: the limit is {MAX_DESCRIPTIONS} probe descriptions"
        raise error("D_LIMIT", patterns[MAX_DESCRIPTIONS].span, message)
    expressions = Expressions(checker)
    definitions = Definitions(expressions)
    checker.consult_library = Library(checker, definitions).consult
    clauses: list[Clause] = []
    for script in scripts:
        checker.own_tags = script.tags
        checker.broken |= script.skipped
        # As in DTrace, a declaration holds for the whole script, wherever it stands.
        for definition in script.definitions:
            errors = len(checker.diagnostics)
            with checker.collecting(definition.span):
                definitions.define(definition)
            if len(checker.diagnostics) > errors:
                checker.broken.update(defined_names(definition))
        clauses += map(Clauses(expressions).check, script.clauses)
        for _, name, span in script.annotated:
            with checker.collecting(span):
                _check_annotated(checker, name, span)
    return tuple(clauses)


def _check_annotated(checker: Checker, name: str, span: Span) -> None:
    if name in RESERVED:
        raise error("D_PRAGMA_SCOPE", span, f"{name} is not this script's to describe")
    if name not in checker.namespace.names and name[1:] not in checker.namespace.aggregations:
        raise error("D_PRAGMA_UNUSED", span, f"the script does not define {name}")


def _preprocessed(source: Source, options: Options) -> Source:
    if not options.cpp:
        return source
    from dtl.lang.preprocess import preprocess

    return preprocess(source, options)


def _emptiness(script: Script, options: Options) -> list[Diagnostic]:
    if script.clauses or script.definitions or options.empty:
        return []
    return [Diagnostic("D_EMPTY", "the script is empty", Span(script.source, 0, 0))]


def _other_errors(
    scripts: Sequence[Script], namespace: Namespace, options: Options
) -> list[Diagnostic]:
    """What else is wrong, in the parts that could be parsed."""
    try:
        check(scripts, namespace.draft(), Unattached(), options._replace(zdefs=True))
    except CompileError as problem:
        return [
            found
            for found in problem.diagnostics
            if not found.tag.startswith(("D_ARGS_", "D_SYM_"))
        ]
    return []


def _failure(diagnostics: Iterable[Diagnostic], options: Options) -> CompileError:
    """In the order of the text."""
    found = list(diagnostics)
    order = {source: n for n, source in enumerate(dict.fromkeys(d.span.source for d in found))}
    found.sort(key=lambda each: (order[each.span.source], each.span.start))
    return CompileError(found, tagged=options.errtags)
