"""Checked clauses to one unit of C.

Each clause is a function, which the kernel verifies by itself. A long clause is cut into parts,
and many small ones share a function, to stay within the kernel's limits on both. The dispatcher
runs those whose bits are set for the probe, so the C does not depend on what matched.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle

from dtl.abi.headers import header
from dtl.abi.layout import WORD
from dtl.abi.linkage import Library, Unit, data_map
from dtl.base.ctext import CText
from dtl.base.errors import DtlError
from dtl.base.source import Span
from dtl.base.tuples import NamedTuple
from dtl.builtins import aggregating, support
from dtl.codegen import records
from dtl.codegen.arithmetic import negated
from dtl.codegen.dispatch import FIRING, Dispatcher, function
from dtl.codegen.emitter import ClauseEmitter
from dtl.codegen.loops import write_callback
from dtl.config.options import KIB, Options
from dtl.ir.allocation import Allocation, Allocator
from dtl.ir.gates import gates
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Clause, loops_in
from dtl.lang.diagnostics import CompileError, Diagnostic

MAX_MEMORY_BYTES = 3584 * KIB

_SHARED = data_map("shared", header("script.h").struct("dtl_shared").size)
_NOTHING = Allocation()
_FUNCTION_LINES = 600  # at which a function is full
_MOST_LINES = 6000  # beyond which it would have more instructions than a jump can span
_SHORT_LINES = 24  # a function this short cannot need more stack than BPF has
_LARGE_LINES = 2500  # about a second of the compiler's time
_SHARDS = (1, 2, 3)  # in turn; shard 0 has the dispatcher, which takes as long as one of these
_FEW_FUNCTIONS = 64
_MOST_FUNCTIONS = 160  # of the 256 that a program may have, with all that they call


class Generated(NamedTuple):
    library: Library  # its first unit is the script's
    functions: Mapping[str, tuple[int, ...]]  # the ids of the clauses that each function serves
    group_bytes: int  # of a value of the map `groups`: a bit for each enabling, in order
    allocation: Allocation  # what was there before, and what this code adds


class _Part(NamedTuple):
    """The statements of a clause, or some of them."""

    clause: Clause
    number: int  # from 1
    code: CText
    can_fault: bool
    loops: int
    passes_keys: bool


def generate(
    clauses: Sequence[Clause], namespace: Namespace, options: Options, before: Allocation = _NOTHING
) -> Generated:
    """It changes none of its arguments."""
    gen = ClauseEmitter(namespace, options, Allocator(before))
    functions = _pack([part for clause in clauses for part in _parts(gen, clause)])
    if len(functions) > _MOST_FUNCTIONS:
        raise DtlError("the script is too large for the kernel; use fewer or shorter clauses")
    opened = _test_gates(gen, clauses)
    body, calls = CText(), {clause.id: list[str]() for clause in clauses}
    gen.places.owners.define(body)
    if gen.places.writes_through_pointers:
        _write_pointer_checks(body, gen)
    is_large = sum(map(_lines, functions.values())) > _LARGE_LINES
    for (name, parts), shard in zip(functions.items(), cycle(_SHARDS)):
        with _compiled_in(body, 0 if parts[0].loops else shard, is_large) as out:
            for part, call in zip(parts, _write_function(out, name, parts), strict=True):
                calls[part.clause.id].append(call)
    faulting = {part.clause.id for parts in functions.values() for part in parts if part.can_fault}
    with _compiled_in(body, 0, is_large) as out:
        Dispatcher(out, gen, clauses, calls, faulting).write()
        if opened:
            with function(out, "dtl_awaits_return", called=False):
                out.extend(opened)
    aggregating.finish(gen)
    head, memory_bytes = _head(gen)
    constants = {
        "memory_bytes": memory_bytes,
        "scratch_share": support.scratch_share(gen) if "scratch" in gen.areas else 0,
        "strsize": options.strsize,
        "string_slot": support.string_bytes(gen) - WORD,
    }
    units = [Unit("script", f"{head}\n{body}")]
    if is_large:
        text = "#define DTL_WITHOUT_SCRATCH\n" * ("scratch" not in gen.areas) + units[0].text
        units = [Unit("script", f"#define DTL_SHARD {n}\n{text}") for n in (0, *_SHARDS)]
    script = Library(tuple(units), (_SHARED, *gen.storage.finish()), constants)
    return Generated(
        script.join(records.output_library(clauses, options), *gen.libraries),
        {name: tuple(part.clause.id for part in parts) for name, parts in functions.items()},
        WORD * (sum(len(clause.enablings) for clause in clauses) // 64 + 1),
        gen.allocator.result(),
    )


@contextmanager
def _compiled_in(body: CText, shard: int, is_large: bool) -> Iterator[CText]:
    """A large script is compiled several times at once, each time for a share of its functions."""
    if not is_large:
        yield body
        return
    yield (out := CText())
    body.lines += [line for line in out.lines if line.startswith("DTL_IMPORT(")]
    definitions = [line for line in out.lines if not line.startswith("DTL_IMPORT(")]
    body.lines += [f"#if DTL_SHARD == {shard}", *definitions, "#endif"]


def _parts(gen: ClauseEmitter, clause: Clause) -> Iterator[_Part]:
    gen.clause, gen.can_fault, number = clause, False, 1
    gen.start_function()
    gen.line("dtl_begin_clause(f);")
    if loops_in(clause.body):
        gen.line("DTL_SCRIPT->turns = 0;")
    if clause.predicate:
        gen.locate(0, clause.predicate.span)
        gen.code.comment(f"/{clause.predicate.span.text}/")
        with gen.temporaries():
            gen.line(f"if ({negated(gen.value(clause.predicate))})")
        gen.line("\treturn 0;")
        _require_short(gen, clause.predicate.span)
    records.begin_clause(gen)
    for action, statement in enumerate(clause.body, 1):
        if len(gen.code.lines) > _FUNCTION_LINES:
            gen.line(f"return {'DTL_SCRIPT->outcome = ' * bool(gen.loops.count)}DTL_MORE;")
            yield _finish_part(gen, number)
            gen.start_function()
            number += 1
        elif len(gen.code.lines) > _SHORT_LINES:
            gen.line("DTL_FORGET();")
        gen.line("")
        gen.statement(statement, action)
        _require_short(gen, statement.span)
    gen.line("")
    with gen.temporaries():
        records.end_clause(gen)
    gen.line("return 0;")
    yield _finish_part(gen, number)


def _test_gates(gen: ClauseEmitter, clauses: Sequence[Clause]) -> CText | None:
    """The code that gives 1 if any gate is open."""
    found = {each.variable.id: each for each in gates(clauses).values()}
    if not found:
        return None
    gen.start_function()
    for gate in found.values():
        with gen.temporaries():
            gen.line(f"if ({gen.value(gate)})")
        gen.line("\treturn 1;")
    gen.line("return 0;")
    return gen.finish_function()


def _finish_part(gen: ClauseEmitter, number: int) -> _Part:
    loops, gen.loops.count = gen.loops.count, 0
    code = gen.code if loops else gen.finish_function()
    return _Part(gen.clause, number, code, gen.can_fault, loops, gen.passes_keys)


def _require_short(gen: ClauseEmitter, span: Span) -> None:
    if len(gen.code.lines) > _MOST_LINES:
        message = "this is too long for the kernel to take as one statement"
        found = Diagnostic("D_LIMIT", message, span, "split it into several")
        raise CompileError([found], tagged=gen.options.errtags)


def _pack(parts: Sequence[_Part]) -> dict[str, list[_Part]]:
    share = -(-len(parts) // _FEW_FUNCTIONS)
    groups: list[list[_Part]] = []
    for part in parts:
        is_alone = not groups or part.loops or groups[-1][0].loops
        if is_alone or len(groups[-1]) == share or _lines(groups[-1]) > _FUNCTION_LINES:
            groups.append([])
        groups[-1].append(part)
    return {_name(group): group for group in groups}


def _lines(parts: Sequence[_Part]) -> int:
    return sum(len(part.code.lines) for part in parts)


def _name(parts: Sequence[_Part]) -> str:
    first = parts[0]
    name = f"{'clauses_from' if parts[1:] else 'clause'}_{first.clause.id + 1}"
    return name if first.number == 1 else f"{name}_part_{first.number}"


def _write_function(out: CText, name: str, parts: Sequence[_Part]) -> list[str]:
    """Gives the C that runs each part."""
    is_shared = len(parts) > 1
    if not is_shared:
        _introduce(out, parts[0])
    if (first := parts[0]).loops:
        return [write_callback(out, name, first.code, first.loops, first.passes_keys)]
    with function(out, name, ", u64 which" * is_shared):
        if not is_shared:
            out.extend(parts[0].code)
            return [f"{name}(f)"]
        for which, part in enumerate(parts):
            _introduce(out, part)
            with out.block(f"if (which == {which})"):
                out.line("DTL_FORGET();")
                out.extend(part.code)
    return [f"{name}(f, {which})" for which in range(len(parts))]


def _introduce(out: CText, part: _Part) -> None:
    descriptions = ", ".join(enabling.span.text for enabling in part.clause.enablings)
    out.comment(f"line {part.clause.span.position.line}: {descriptions}")


def _write_pointer_checks(out: CText, gen: ClauseEmitter) -> None:
    """A store through a pointer must land in what alloca gave, or in a variable."""
    signature = f"({FIRING}, u64 address, u64 size)"
    scratch = f"{support.scratch(gen)}, {support.scratch_bytes(gen)}, {support.SCRATCH_USED}"
    blocks = {f"DTL_DATA({name})": size for name, size in gen.storage.global_blocks().items()}
    if size := gen.storage.local_bytes:
        blocks[f"DTL_AT({gen.area('locals', size)})"] = size
    out.line(f"DTL_INLINE u8 *in_scratch{signature}")
    with out.block():
        out.line(f"return dtl_within(f, {scratch}, address, size);")
    out.line()
    out.line(f"DTL_INLINE u8 *in_own_memory{signature}")
    with out.block():
        out.line("u8 *found = in_scratch(f, address, size);")
        for block, size in blocks.items():
            out.line(f"found = found ?: dtl_within(f, {block}, {size}, {size}, address, size);")
        out.line("return found;")
    out.line()


def _head(gen: ClauseEmitter) -> tuple[CText, int]:
    """What goes above the functions, and how much memory a firing needs."""
    out = CText()
    for name in gen.headers:
        out.line(f'#include "{name}"')
    for declaration in gen.declarations:
        out.line(declaration)
    end = gen.temporaries_end
    for name, size in gen.areas.items():
        out.line(f"#define {gen.area(name, size)} {end}")
        end += size
    if end > MAX_MEMORY_BYTES:
        raise DtlError(
            f"one firing would need {end} bytes of memory, and the limit is {MAX_MEMORY_BYTES}; "
            "use fewer strings in one statement, or lower -x strsize or -x scratchsize"
        )
    return out, end + 2 * support.string_bytes(gen)
