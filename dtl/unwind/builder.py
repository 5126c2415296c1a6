"""Gathers a module's rules from every source, the most trusted first."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, compress, islice, pairwise, repeat
from operator import and_, itemgetter

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import SYMBOL, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.go_module import is_go
from dtl.binary.module import Module
from dtl.binary.symtab import is_part
from dtl.unwind import pages, rules
from dtl.unwind.cfi import FrameSection
from dtl.unwind.frame_index import frame_index
from dtl.unwind.layout import program_start, tree_of
from dtl.unwind.regions import cut_up, grouped, of_functions
from dtl.unwind.rules import Kind, Rule, Span, Stretch, total_size, uniform
from dtl.unwind.sources import eh_frame
from dtl.unwind.tables import Claims, Outline, Region, WholeClaim
from dtl.unwind.text import Text

_MOST_TRAMPOLINES = 64
_MOST_SYSTEM_CALLS = 1 << 16
_MOST_DISASSEMBLED = 4 << 20
# With this much undescribed, a module was built to be walked by its frame pointers, as Chromium is.
# The budget would cover an arbitrary sliver of it, so it goes only to what lies in short gaps.
_HOPELESS, _SHORT_GAP = 16 * _MOST_DISASSEMBLED, 64 << 10
# So long a gap in a module that is mostly described is a runtime's code, such as V8's built-ins.
_EMBEDDED_GAP, _MOSTLY = 512 << 10, 4
_FEW_GAPS = 100  # a module with less than one byte in so many uncovered needs no symbols read
_FUNCTION_KINDS = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
_LONGEST_NAME = 2048
_FUNCTION_ALIGNMENT = 16
_CONTEXT_START = Rule(Kind.OUTERMOST, flags=rules.TRAMPOLINE)
_START = itemgetter(0)


class _Machine(NamedTuple):
    system_call: bytes  # how all those that are sought end
    sigreturns: tuple[bytes, ...]  # the system call that a signal handler returns to


_MACHINES = {
    "x86_64": _Machine(
        bytes.fromhex("0000000f05"),
        (bytes.fromhex("48c7c00f0000000f05"), bytes.fromhex("b80f0000000f05")),
    ),
    "aarch64": _Machine(bytes.fromhex("681180d2010000d4"), (bytes.fromhex("681180d2010000d4"),)),
}
# How the function begins that glibc's makecontext returns to, on x86-64.
_CONTEXT_CODE, _ENDBR = bytes.fromhex("4889dc488b3c24"), bytes.fromhex("f30f1efa")
# glibc's clone and clone3 on x86-64, in the new thread: clear the frame pointer, call the thread's
# function through a register, and pass its result to the system call exit.
_THREAD_CODE = re.compile(
    rb"\x31\xed.{0,16}\xff[\xd0-\xd7]\x48\x89\xc7\xb8\x3c\0\0\0\x0f\x05\Z", re.DOTALL
)
_LONGEST_THREAD_CODE = 30


class _Described(NamedTuple):
    spans: list[Span]
    gaps: list[Stretch]
    function_at: Callable[[int], range]  # the one that starts at an address, or else none
    source: str
    is_indexed: bool = False


def build_outline(module: Module, claims: Claims) -> Outline:
    text = Text(module)
    size, described = total_size(text.stretches), _described(module, text)
    sparse = total_size(described.gaps) * _FEW_GAPS > size
    if described.gaps and (sparse or module.section(".debug_frame")):
        described = _with_debug_frame(module, text, described)
    gaps = described.gaps
    readable, unread = _within_budget(gaps)
    entries: list[int] = (
        module.attempt("symbols", lambda: _entries(module, readable), []) if sparse else []
    )
    has_embedded, spared = total_size(gaps) * _MOSTLY < size, _spared(claims)
    embedded = [gap for gap in readable if has_embedded and gap.size >= _EMBEDDED_GAP]
    scattered, regions = grouped(module, [gap for gap in readable if gap not in embedded])
    regions = [part for each in regions for part in cut_up(module, each, entries)]
    spans, postponed = [*described.spans, *unread, *_infer(module, scattered, entries)], []
    for gap in embedded:
        functions = _divided(gap, entries, spared)
        postponed += [each for each in functions if each.start in spared]
        regions += of_functions([each for each in functions if each.start not in spared])
    if module.thorough:
        for region in (*regions, Region(postponed, is_embedded=True)):
            spans += _spans_of(module, region, entries)
        regions, postponed = [], []
    spans += (uniform(each.start, each.end, rules.POSTPONED) for each in postponed)
    for tree, region in enumerate(regions, pages.FIRST_REGION):
        spans += (uniform(x.start, x.end, Rule(Kind.REGION, offset=tree)) for x in region.gaps)

    special = chain(
        program_start(module, described.function_at(module.entry)),
        _known_code(module, text, described.function_at),
    )
    share = 100 - -(-100 * total_size(gaps) // max(size, 1))
    return Outline(
        tree_of(module, spans, islice(special, _MOST_TRAMPOLINES), claims),
        f"{described.source} for {share}% of the code" if share else "disassembly only",
        described.is_indexed,
        regions,
        entries if regions else [],
        postponed,
    )


def build_region(module: Module, region: Region, entries: Sequence[int]) -> bytes:
    return tree_of(module, _spans_of(module, region, entries), (), {})


def _spans_of(module: Module, region: Region, entries: Sequence[int]) -> list[Span]:
    if region.is_embedded:
        return [disassemble(module, function) for function in region.gaps]
    first, last = region.gaps[0].start, region.gaps[-1].end
    own = entries[bisect_left(entries, first) : bisect_left(entries, last)]
    known = set(entries)

    def is_mid_function(address: int) -> bool:
        """Of other code that has been cut up, or that only an accident has kept apart."""
        return address % _FUNCTION_ALIGNMENT != 0 and address not in known

    return _infer(module, region.gaps, own, is_mid_function)


def _described(module: Module, text: Text) -> _Described:
    """With an index, one span stands for all the functions between two gaps."""
    index, source = frame_index(module), "call-frame information"
    if index is None or (extents := index.extents()) is None:
        go: list[Span] = module.attempt("Go functions", lambda: _go_spans(module), [])
        spans = _without_overlaps(go, _cfi_spans(module, ".eh_frame", eh_frame(module)))
        return _from_spans(text, spans, "Go's table" if go else source)

    def function_at(address: int) -> range:
        return extent if (extent := index.extent(address)).start == address else range(0)

    gaps = text.gaps(*extents)
    edges = [0, *(edge for gap in gaps for edge in (gap.start, gap.end)), 1 << 64]
    runs = zip(edges[::2], edges[1::2], strict=True)
    spans = [span for run in runs for span in index.pointers(*run)]
    return _Described(spans, gaps, function_at, source, is_indexed=True)


def _from_spans(text: Text, spans: list[Span], source: str) -> _Described:
    starts, ends = [span.start for span in spans], [span.end for span in spans]

    def function_at(address: int) -> range:
        row = bisect_right(starts, address) - 1
        return range(address, ends[row]) if row >= 0 and starts[row] == address else range(0)

    return _Described(spans, text.gaps(starts, [*accumulate(ends, max)]), function_at, source)


def _with_debug_frame(module: Module, text: Text, described: _Described) -> _Described:
    section = FrameSection(module.debug_section_data(".debug_frame"), 0, debug=True)
    if not (more := section.data and _cfi_spans(module, ".debug_frame", section)):
        return described
    spans = _cfi_spans(module, ".eh_frame", eh_frame(module)) if described.is_indexed else None
    return _from_spans(text, _without_overlaps(spans or described.spans, more), described.source)


def _spared(claims: Claims) -> range:
    """The addresses over which a hook unwinds by itself. Only padding lies between its claims."""
    own = [claim for each in claims.values() for claim in each if isinstance(claim, WholeClaim)]
    return range(min(own).start, max(own).end) if own else range(0)


def disassemble(module: Module, function: Stretch) -> Span:
    """The rules of one function of a runtime's own code."""
    return _infer(module, [function], [function.start])[0]


def _divided(gap: Stretch, entries: Sequence[int], spared: range) -> list[Stretch]:
    inner = entries[bisect_right(entries, gap.start) : bisect_left(entries, gap.end)]
    if not inner and spared:  # the file is stripped
        inner = [edge for edge in (spared.start, spared.stop) if gap.start < edge < gap.end]
    return [Stretch(*each) for each in pairwise((gap.start, *inner, gap.end))]


def _infer(
    module: Module,
    gaps: Sequence[Stretch],
    entries: Sequence[int],
    is_mid_function: Callable[[int], bool] = lambda _: False,
) -> list[Span]:
    if not gaps:
        return []
    from dtl.arch.machines import for_name
    from dtl.unwind.inference import infer
    from dtl.unwind.sweep import Code

    pieces = [Code(gap.start, module.read(gap.start, gap.size), gap.is_plt) for gap in gaps]
    architecture, registers = for_name(module.machine), rules.BY_MACHINE[module.machine]
    return list(infer(pieces, entries, module.entry, architecture, registers, is_mid_function))


def _go_spans(module: Module) -> list[Span]:
    if not is_go(module.elf):
        return []
    from dtl.binary.pclntab import find_pclntab
    from dtl.unwind import golang

    table = find_pclntab(module.elf)
    return list(golang.spans(table, rules.BY_MACHINE[module.machine])) if table else []


def _cfi_spans(module: Module, name: str, section: FrameSection) -> list[Span]:
    """The sound entries are kept, whatever is wrong with the others."""
    from dtl.unwind import interpreter

    spans: list[Span] = []

    def read() -> None:
        complaints: set[str] = set()
        spans.extend(interpreter.spans(section, rules.BY_MACHINE[module.machine], complaints.add))
        if not all(module.is_code(span.start) for span in _extremes(spans)):
            spans[:] = [span for span in spans if module.is_code(span.start)]
            if not section.debug:  # there, a linker may leave discarded functions anywhere
                complaints.add("an entry describes no code")
        if complaints:
            raise CorruptFile(min(complaints))

    module.attempt(f"call-frame information ({name})", read, None)
    return spans


def _extremes(spans: Sequence[Span]) -> tuple[Span, ...]:
    return (min(spans), max(spans)) if spans else ()


def _without_overlaps(trusted: list[Span], others: list[Span]) -> list[Span]:
    """All of `trusted`, and those others that begin in none of them, sorted."""
    if trusted:
        trusted = sorted(trusted)
        starts = [span.start for span in trusted]
        others = [
            span
            for span in others
            if span.start < starts[0]
            or trusted[bisect_right(starts, span.start) - 1].end <= span.start
        ]
    return sorted([*trusted, *others], key=_START)


def _within_budget(gaps: Sequence[Stretch]) -> tuple[list[Stretch], list[Span]]:
    """The gaps to disassemble, and guesses for those that would take too long."""
    readable, unread = [], []
    budget, is_hopeless = _MOST_DISASSEMBLED, total_size(gaps) > _HOPELESS
    for gap in sorted(gaps, key=lambda gap: gap.size):
        if is_hopeless and gap.size > _SHORT_GAP:
            budget = 0
        if budget:
            readable.append(gap._replace(end=min(gap.end, gap.start + budget)))
        if gap.size > budget:
            unread.append(uniform(gap.start + budget, gap.end, rules.GUESS))
        budget = max(budget - gap.size, 0)
    return sorted(readable), unread


def _entries(module: Module, gaps: Sequence[Stretch]) -> list[int]:
    """Where functions begin in the gaps. To index every name first would take ten times as long."""
    bounds = [edge for gap in gaps for edge in (gap.start, gap.end)]
    found = []
    for table, strings in ((".dynsym", ".dynstr"), (".symtab", ".strtab")):
        symbols, names = module.debug_section_data(table), module.debug_section_data(strings)
        words = memoryview(symbols)[: len(symbols) - len(symbols) % SYMBOL.size].cast("Q")
        inside = map(and_, map(bisect_right, repeat(bounds), words[1::3]), repeat(1))
        for at in compress(range(0, len(symbols), SYMBOL.size), inside):
            name, kind, _, _, address, _ = SYMBOL.unpack_from(symbols, at)
            if kind & 0xF in _FUNCTION_KINDS and not is_part(text_at(names, name, _LONGEST_NAME)):
                found.append(address)
    return sorted(set(found))


def _known_code(module: Module, text: Text, function_at: Callable[[int], range]) -> Iterator[Span]:
    """Code that is returned to with no call has a rule that starts a byte early, to be found.

    A thread's first code has no caller. BOLT drops the call-frame information that says so.
    """
    last, sigreturns = _MACHINES[module.machine]
    calls = [address + len(last) for address in islice(text.find(last), _MOST_SYSTEM_CALLS)]
    for end in calls:
        code = text.before(end, _LONGEST_THREAD_CODE)
        for pattern in filter(code.endswith, sigreturns):
            yield uniform(end - len(pattern) - 1, end, rules.SIGNAL)
        if module.machine == "x86_64" and (thread := _THREAD_CODE.search(code)):
            yield uniform(end - len(thread[0]), end, rules.OUTERMOST)
    if calls and module.machine == "x86_64":  # else the C library is not in it
        for start in text.find(_CONTEXT_CODE):
            if not function_at(start) and text.before(start + 1, len(_ENDBR) + 1)[:-1] == _ENDBR:
                start -= len(_ENDBR)
            if function := function_at(start):
                yield uniform(start - 1, function.stop, _CONTEXT_START)
