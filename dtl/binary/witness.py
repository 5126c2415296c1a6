"""Holds a table of functions or probes against the machine code that it claims to describe.

The linker's own symbols are taken as they are. Every other table reaches dtl through a base
address, an encoding or a second file, and a mistake there would put breakpoints inside
instructions. The code is a witness that depends on none of those.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from itertools import takewhile

from dtl.arch.base import Flow, Instruction
from dtl.arch.machines import for_name
from dtl.binary.elf import ElfFile
from dtl.binary.files import CorruptFile

INSTRUCTION_STEP = {"x86_64": 1, "aarch64": 4}
_LONGEST_INSTRUCTION = {"x86_64": 15, "aarch64": 4}
_LOOK_BACK = 96  # bytes, in which sweeps that start out of step fall into step

_SAMPLED_FUNCTIONS = 48
_SAMPLED_BYTES = 384
# Assembly has entry points that no table lists, so a few calls may land inside a function.
_FEWEST_ENTERED_PER_MISSED = 2


def require_agreement(elf: ElfFile, functions: Iterable[tuple[int, int]]) -> None:
    """Raises CorruptFile unless the code's calls land where these (start, end) ranges start."""
    ranges = sorted({(start, end) for start, end in functions if start < end})
    starts = [start for start, _ in ranges]
    arch, entered, missed = for_name(elf.machine), set[int](), set[int]()
    for start, end in ranges[:: len(ranges) // _SAMPLED_FUNCTIONS + 1]:
        for each in arch.decode(elf.read(start, min(end - start, _SAMPLED_BYTES)), start):
            if each.flow is Flow.INVALID:
                break
            # Code also calls into itself, to learn its own address or as a retpoline.
            if each.flow is not Flow.CALL or not each.target or start < each.target < end:
                continue
            index = bisect_right(starts, each.target) - 1
            if index >= 0 and each.target < ranges[index][1]:
                (entered if each.target == starts[index] else missed).add(index)
    missed -= entered
    if len(missed) > 1 and len(entered) < _FEWEST_ENTERED_PER_MISSED * len(missed):
        raise CorruptFile(
            f"the table does not fit the code, whose calls land inside {len(missed)} of its "
            f"functions and at the start of {len(entered)}"
        )


def starts_instruction(elf: ElfFile, address: int) -> bool:
    """Whether the code before an address shows that an instruction starts there."""
    return _predecessors(elf, address) is not None


def starts_function(elf: ElfFile, address: int) -> bool:
    """Whether it also shows that nothing but padding runs on into that instruction."""
    found = _predecessors(elf, address)
    return found is not None and all(_can_be_last(elf, each) for each in found)


def is_in_step(elf: ElfFile, earlier: int, address: int) -> bool:
    """Whether the code from `earlier` on decodes, and has an instruction at the address."""
    code = elf.read(earlier, address - earlier + _LONGEST_INSTRUCTION[elf.machine])
    sweep = for_name(elf.machine).decode(code, earlier)
    return any(i.address == address for i in takewhile(lambda i: i.flow != Flow.INVALID, sweep))


def follows_function(elf: ElfFile, earlier: int, address: int) -> bool:
    """Whether the code from `earlier` on decodes, and ends at the address or in zeros up to it."""
    code = elf.read(earlier, address - earlier)
    end = earlier + len(code.rstrip(b"\0"))
    for each in for_name(elf.machine).decode(code, earlier):
        if each.flow is Flow.INVALID:
            break
        if each.end >= end:
            return _can_be_last(elf, each)
    return False


def _can_be_last(elf: ElfFile, each: Instruction) -> bool:
    """In a function, or in the space after it. A call can be, as it need not return."""
    return each.flow not in (Flow.NEXT, Flow.BRANCH) or for_name(elf.machine).is_padding(each)


def _predecessors(elf: ElfFile, address: int) -> list[Instruction] | None:
    """What can end at an address; None if an instruction can lie across it, or nothing decodes.

    An instruction starts within any stretch that is as long as the longest one. So of the sweeps
    from each byte of such a stretch, one is right, and what they all agree on is certain.
    """
    step, segment = INSTRUCTION_STEP[elf.machine], elf.segment_at(address)
    if address % step or segment is None or not segment.executable:
        return None
    holder = next((s for s in elf.sections if s.executable and s.holds(address)), segment)
    if address == holder.address:
        return []
    first = address - _LOOK_BACK
    origins = range(first, first + _LONGEST_INSTRUCTION[elf.machine], step)
    if first <= holder.address:
        first, origins = holder.address, range(holder.address, holder.address + 1)
    code = elf.read(first, address - first + _LONGEST_INSTRUCTION[elf.machine])
    arch, seen, found = for_name(elf.machine), set(), []
    for origin in origins:
        for each in arch.decode(code[origin - first :], origin) if origin not in seen else ():
            # Where every instruction has one size, data between functions misleads no sweep.
            if each.address in seen or (each.flow is Flow.INVALID and step == 1):
                break
            seen.add(each.address)
            if each.end > address:
                return None
            if each.end == address:
                found.append(each)
                break
    return found or None
