"""Gathers a module's rules from every source, the most trusted first."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

from dtl.arch.machines import for_name
from dtl.binary.elf import SYMBOL, records, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.module import Module
from dtl.binary.pclntab import find_pclntab
from dtl.binary.symtab import is_part
from dtl.unwind import golang, interpreter, rules
from dtl.unwind.cfi import FrameSection
from dtl.unwind.inference import infer
from dtl.unwind.rules import Kind, Rule, Span, uniform
from dtl.unwind.sources import eh_frame
from dtl.unwind.sweep import Code

_MOST_CODE = 512 << 20
_MOST_TRAMPOLINES = 64
_MOST_DISASSEMBLED = 4 << 20
_FEW_GAPS = 100  # a module with less than one byte in so many uncovered needs no symbols read
_FUNCTION_KINDS = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
_LONGEST_NAME = 2048
_PLT_SECTIONS = (".plt", ".iplt")
_LAST_OFFSET = (1 << 32) - 1
_CONTEXT_START = Rule(Kind.OUTERMOST, flags=rules.TRAMPOLINE)


class _Machine(NamedTuple):
    padding: re.Pattern[bytes]
    sigreturns: tuple[bytes, ...]  # the system call that a signal handler returns to
    context_starts: tuple[bytes, ...]  # how the function begins that makecontext returns to


_MACHINES = {
    "x86_64": _Machine(
        re.compile(rb"(?:[\0\xcc\x90\x66\x2e]|\x0f\x1f[\0\x40\x44\x80\x84])*+"),
        (bytes.fromhex("48c7c00f0000000f05"), bytes.fromhex("b80f0000000f05")),
        (bytes.fromhex("4889dc488b3c24"), bytes.fromhex("f30f1efa4889dc488b3c24")),
    ),
    "aarch64": _Machine(
        re.compile(rb"(?:\0{4}|\x1f\x20\x03\xd5)*+"), (bytes.fromhex("681180d2010000d4"),), ()
    ),
}
# glibc's clone and clone3 on x86-64, in the new thread: clear the frame pointer, call the thread's
# function through a register, and pass its result to the system call exit.
_THREAD_CALL = re.compile(rb"\x31\xed.{0,16}\xff[\xd0-\xd7]\Z", re.DOTALL)
_THREAD_EXIT = bytes.fromhex("4889c7b83c0000000f05")
_LONGEST_THREAD_CALL = 20


class Rows(NamedTuple):
    """Each rule holds from its offset in the file until the next one's."""

    offsets: list[int]
    rules: list[Rule]
    summary: str  # where they came from


def build_rows(module: Module) -> Rows:
    registers, machine = rules.BY_MACHINE[module.machine], _MACHINES[module.machine]
    code = _code_of(module)
    go: list[Span] = module.attempt("Go functions", lambda: _go_spans(module), [])
    described = _without_overlaps(go, _cfi_spans(module, ".eh_frame", eh_frame(module)))
    gaps = _gaps(code, described, machine)
    sparse = _size(gaps) * _FEW_GAPS > _size(code)
    if gaps and (sparse or module.section(".debug_frame")):
        section = FrameSection(module.debug_section_data(".debug_frame"), 0, debug=True)
        described = _without_overlaps(described, _cfi_spans(module, ".debug_frame", section))
        gaps = _gaps(code, described, machine)

    readable, unread = _within_budget(gaps)
    entries: list[int] = (
        module.attempt("symbols", lambda: _entries(module, readable), []) if sparse else []
    )
    architecture = for_name(module.machine)
    inferred = list(infer(readable, entries, module.entry, architecture, registers))
    spans = sorted([*described, *inferred, *unread], key=lambda span: span.start)

    addresses, found = _flatten(spans)
    special = chain(
        _program_start(module, described),
        _trampolines(code, described, machine),
        _thread_starts(code) if module.machine == "x86_64" else (),
    )
    for span in islice(special, _MOST_TRAMPOLINES):
        _overwrite(addresses, found, span)
    share = 100 - -(-100 * _size(gaps) // max(_size(code), 1))
    source = "Go's table" if go else "call-frame information"
    summary = f"{source} for {share}% of the code" if share else "disassembly only"
    return Rows(*_by_offset(module, addresses, found), summary)


def _go_spans(module: Module) -> list[Span]:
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
    return sorted([*trusted, *others], key=lambda span: span.start)


def _code_of(module: Module) -> list[Code]:
    sections = [each for each in module.elf.sections if each.executable]
    places = [(s.address, s.size, s.name.startswith(_PLT_SECTIONS)) for s in sections] or [
        (s.address, s.file_size, False) for s in module.segments if s.executable
    ]
    code, end, budget = [], 0, _MOST_CODE
    for address, size, is_plt in sorted(places):
        if address >= end and (data := module.read(address, min(size, budget))):
            code.append(Code(address, data, is_plt))
            end, budget = address + len(data), budget - len(data)
    return code


def _size(pieces: Iterable[Code]) -> int:
    return sum(len(piece.data) for piece in pieces)


def _gaps(code: Sequence[Code], spans: Sequence[Span], machine: _Machine) -> list[Code]:
    """The code that no span covers, padding aside."""
    gaps = []
    starts = [span.start for span in spans]
    for address, data, is_plt in code:
        end = address + len(data)
        inside = spans[max(bisect_right(starts, address) - 1, 0) : bisect_right(starts, end)]
        covered = address
        for span in (*inside, uniform(end, end, rules.GUESS)):
            if span.start > covered and not machine.padding.fullmatch(
                data, covered - address, span.start - address
            ):
                gaps.append(Code(covered, data[covered - address : span.start - address], is_plt))
            covered = max(covered, span.end)
    return gaps


def _within_budget(gaps: Sequence[Code]) -> tuple[list[Code], list[Span]]:
    """The gaps to disassemble, and guesses for those that would take too long."""
    readable, unread = [], []
    budget = _MOST_DISASSEMBLED
    for gap in sorted(gaps, key=lambda gap: len(gap.data)):
        if budget:
            readable.append(gap._replace(data=gap.data[:budget]))
        if len(gap.data) > budget:
            unread.append(uniform(gap.address + budget, gap.address + len(gap.data), rules.GUESS))
        budget = max(budget - len(gap.data), 0)
    return sorted(readable), unread


def _entries(module: Module, gaps: Sequence[Code]) -> list[int]:
    """Where functions begin in the gaps. To index every name first would take ten times as long."""
    bounds = [edge for gap in gaps for edge in (gap.address, gap.address + len(gap.data))]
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


def _thread_starts(code: Sequence[Code]) -> Iterator[Span]:
    """A thread's first code has no caller. BOLT drops the call-frame information that says so."""
    for address, data, _ in code:
        for after in _occurrences(_THREAD_EXIT, data):
            if call := _THREAD_CALL.search(data, max(after - _LONGEST_THREAD_CALL, 0), after):
                end = address + after + len(_THREAD_EXIT)
                yield uniform(address + call.start(), end, rules.OUTERMOST)


def _trampolines(
    code: Sequence[Code], described: Sequence[Span], machine: _Machine
) -> Iterator[Span]:
    """Code that is returned to with no call. Its rule starts a byte early, to be found."""
    starts = {span.start: span.end for span in described}
    for address, data, _ in code:
        for pattern in machine.sigreturns:
            for found in _occurrences(pattern, data):
                yield uniform(address + found - 1, address + found + len(pattern), rules.SIGNAL)
        for pattern in machine.context_starts:
            for found in _occurrences(pattern, data):
                if end := starts.get(address + found):
                    yield uniform(address + found - 1, end, _CONTEXT_START)


def _occurrences(pattern: bytes, data: bytes) -> Iterator[int]:
    found = -1
    while (found := data.find(pattern, found + 1)) >= 0:
        yield found


def _flatten(spans: Sequence[Span]) -> tuple[list[int], list[Rule]]:
    """A span's last rule runs on through the padding after it."""
    addresses, found = [0], [rules.GUESS]
    last = uniform(1 << 65, 1 << 65, rules.GUESS)
    for (start, end, steps, own), following in pairwise((*spans, last)):
        room = min(end, following.start) - start
        if steps[-1] >= room:
            count = bisect_right(steps, room - 1)
            steps, own = steps[:count], own[:count]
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
        offsets += [segment.offset, *[address + shift for address in addresses[first:last]], end]
        placed += [*found[first - 1 : last], rules.GUESS]
    return offsets, placed
