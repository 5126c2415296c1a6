"""Gathers a module's rules from every source, the most trusted first."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from operator import itemgetter

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import SYMBOL, records, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.module import Module
from dtl.binary.symtab import is_part
from dtl.unwind import interpreter, rules
from dtl.unwind.cfi import FrameSection
from dtl.unwind.rules import Kind, Rule, Span, uniform
from dtl.unwind.sources import eh_frame
from dtl.unwind.text import Stretch, Text, total_size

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
_LAST_OFFSET = (1 << 32) - 1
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


class Rows(NamedTuple):
    """Each rule holds from its offset in the file until the next one's."""

    offsets: list[int]
    rules: list[Rule]
    summary: str  # where they came from
    postponed: list[Stretch]  # the functions that have rules.POSTPONED, for `disassemble`


def build_rows(module: Module, spared: range = range(0)) -> Rows:
    """The kernel needs no rules at the `spared` addresses, so their disassembly may be put off."""
    text = Text(module)
    go: list[Span] = module.attempt("Go functions", lambda: _go_spans(module), [])
    described = _without_overlaps(go, _cfi_spans(module, ".eh_frame", eh_frame(module)))
    gaps, size = text.gaps(described), total_size(text.stretches)
    sparse = total_size(gaps) * _FEW_GAPS > size
    if gaps and (sparse or module.section(".debug_frame")):
        section = FrameSection(module.debug_section_data(".debug_frame"), 0, debug=True)
        if more := _cfi_spans(module, ".debug_frame", section):
            described = _without_overlaps(described, more)
            gaps = text.gaps(described)

    readable, unread = _within_budget(gaps)
    entries: list[int] = (
        module.attempt("symbols", lambda: _entries(module, readable), []) if sparse else []
    )
    has_embedded = total_size(gaps) * _MOSTLY < size
    embedded = [gap for gap in readable if has_embedded and gap.size >= _EMBEDDED_GAP]
    inferred = _infer(module, [gap for gap in readable if gap not in embedded], entries)
    postponed = []
    for function in chain.from_iterable(_divided(gap, entries, spared) for gap in embedded):
        if function.start in spared and not module.thorough:
            postponed.append(function)
            inferred.append(uniform(function.start, function.end, rules.POSTPONED))
        else:
            inferred.append(disassemble(module, function))

    addresses, found = _flatten(sorted([*described, *inferred, *unread], key=_START))
    special = chain(_program_start(module, described), _known_code(module, text, described))
    for span in islice(special, _MOST_TRAMPOLINES):
        _overwrite(addresses, found, span)
    share = 100 - -(-100 * total_size(gaps) // max(size, 1))
    source = "Go's table" if go else "call-frame information"
    summary = f"{source} for {share}% of the code" if share else "disassembly only"
    return Rows(*_by_offset(module, addresses, found), summary, postponed)


def disassemble(module: Module, function: Stretch) -> Span:
    """The rules of one function of a runtime's own code."""
    return _infer(module, [function], [function.start])[0]


def _divided(gap: Stretch, entries: Sequence[int], spared: range) -> list[Stretch]:
    inner = entries[bisect_right(entries, gap.start) : bisect_left(entries, gap.end)]
    if not inner and spared:  # the file is stripped
        inner = [edge for edge in (spared.start, spared.stop) if gap.start < edge < gap.end]
    return [Stretch(*each) for each in pairwise((gap.start, *inner, gap.end))]


def _infer(module: Module, gaps: Sequence[Stretch], entries: Sequence[int]) -> list[Span]:
    from dtl.arch.machines import for_name
    from dtl.unwind.inference import infer
    from dtl.unwind.sweep import Code

    pieces = [Code(gap.start, module.read(gap.start, gap.size), gap.is_plt) for gap in gaps]
    machine = module.machine
    return list(infer(pieces, entries, module.entry, for_name(machine), rules.BY_MACHINE[machine]))


def _go_spans(module: Module) -> list[Span]:
    from dtl.binary.pclntab import find_pclntab
    from dtl.unwind import golang

    table = find_pclntab(module.elf)
    return list(golang.spans(table, rules.BY_MACHINE[module.machine])) if table else []


def _cfi_spans(module: Module, name: str, section: FrameSection) -> list[Span]:
    """The sound entries are kept, whatever is wrong with the others."""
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
        found += [
            address
            for name, kind, _, _, address, _ in records(SYMBOL, symbols)
            if kind & 0xF in _FUNCTION_KINDS
            and bisect_right(bounds, address) % 2
            and not is_part(text_at(names, name, _LONGEST_NAME))
        ]
    return sorted(set(found))


def _program_start(module: Module, described: Sequence[Span]) -> Iterator[Span]:
    """A program's entry has no caller, whatever its compiler thought."""
    if module.interpreter or not module.elf.position_independent:
        for span in described:
            if span.start == module.entry:
                yield uniform(span.start, span.end, rules.OUTERMOST)


def _known_code(module: Module, text: Text, described: Sequence[Span]) -> Iterator[Span]:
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
        ends = {span.start: span.end for span in described}
        for start in text.find(_CONTEXT_CODE):
            if start not in ends and text.before(start + 1, len(_ENDBR) + 1)[:-1] == _ENDBR:
                start -= len(_ENDBR)
            if start in ends:
                yield uniform(start - 1, ends[start], _CONTEXT_START)


def _flatten(spans: Sequence[Span]) -> tuple[list[int], list[Rule]]:
    """A span's last rule runs on through the padding after it."""
    addresses, found = [0], [rules.GUESS]
    last = uniform(1 << 65, 1 << 65, rules.GUESS)
    for (start, end, steps, own), following in pairwise((*spans, last)):
        room = min(end, following.start) - start
        if steps[-1] >= room:
            count = bisect_right(steps, room - 1)
            steps, own = steps[:count], own[:count]
        if len(steps) == 1:
            addresses.append(start)
        else:
            addresses += [start + step for step in steps]
        found += own
    return addresses, found


def _overwrite(addresses: list[int], found: list[Rule], span: Span) -> None:
    first, last = bisect_right(addresses, span.start - 1), bisect_right(addresses, span.end)
    addresses[first:last] = span.start, span.end
    found[first:last] = span.rules[0], found[last - 1]


def _by_offset(
    module: Module, addresses: list[int], found: list[Rule]
) -> tuple[list[int], list[Rule]]:
    """The kernel knows a mapping's offset in its file, and nothing of program headers."""
    offsets, placed = [0], [rules.GUESS]
    for segment in sorted(module.segments, key=lambda segment: segment.offset):
        end = segment.offset + segment.file_size
        if not segment.executable or segment.offset < offsets[-1] or end >= _LAST_OFFSET:
            continue
        first = bisect_right(addresses, segment.address)
        last = bisect_right(addresses, segment.address + segment.file_size - 1, first)
        shift = segment.offset - segment.address
        inside = addresses[first:last]
        offsets += [segment.offset, *([at + shift for at in inside] if shift else inside), end]
        placed += [*found[first - 1 : last], rules.GUESS]
    return offsets, placed
