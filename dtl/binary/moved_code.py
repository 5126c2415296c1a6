"""Recognises a module's code in memory that is not mapped from the module's file.

Huge-page loaders and BOLT's -hugify put anonymous memory or a memfd in the place of a program's
code. V8 copies its built-ins to another address. Either way, the bytes must agree with the file's,
except where a breakpoint stands.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import Segment
from dtl.binary.mappings import Mapping
from dtl.binary.module import Module

Memory = Callable[[int, int], bytes]
"""Reads a process's memory, by address and size. It gives as many bytes as it can."""

_ADDRESS_MASK = (1 << 64) - 1
_PAGE = 4096
_WINDOW = 256  # bytes compared at a time; also the least that proves a copy by its length alone
_WINDOWS = 8  # places at which a mapping is sampled
_CHUNK = 1 << 20
_MOST_SEARCHED = 64 << 20  # bytes, for one sample
_SHORTEST_NEEDLE, _LONGEST_NEEDLE = 12, 64
_MOST_MATCHES = 16  # of one needle in one module
_FEWEST_VALUES = 6  # distinct bytes. Padding has fewer, and is the same everywhere.
_INT3, _BRK = b"\xcc", bytes.fromhex("a00020d4")  # the kernel's uprobe instruction on each machine
# The nops that Linux can turn into a call to its uprobe trampoline.
_OPTIMIZED_NOPS = (bytes.fromhex("0f1f440000"), bytes.fromhex("662e0f1f840000000000"))


class Sample(NamedTuple):
    """The page around an address, as it was when a stack had a frame there."""

    address: int
    page: bytes  # empty if it was not taken

    def read(self, address: int, size: int) -> bytes:
        """As a Memory that has nothing else."""
        at = address - (self.address & -_PAGE)
        return self.page[at : at + size] if at >= 0 else b""

    def is_current(self, memory: Memory) -> bool:
        start = self.address & -_PAGE
        now = memory(start, _PAGE)
        return bool(now) and not mismatch(self.page, now, os.uname().machine, start)

    def places(self, mapping: Mapping, modules: Iterable[Module]) -> list[int]:
        """Where to look for a copy. Each place costs a search of all the modules' code."""
        page = range(self.address & -_PAGE, (self.address & -_PAGE) + _PAGE, _WINDOW)
        places = (self.address, page[0], *_spread(mapping.start, mapping.end), *page)
        searched = sum(map(code_size, modules))
        return list(dict.fromkeys(places))[: max(2, _MOST_SEARCHED // (searched + 1))]


class Home(NamedTuple):
    """Where a module may have been loaded."""

    module: Module
    bias: int


class MovedCode(NamedTuple):
    """A stretch of a process's memory that holds a copy of a module's code."""

    start: int
    end: int
    module: Module
    bias: int  # add it to the file's addresses, modulo 2**64, to get the copy's
    in_place: bool  # it has replaced the file's mapping, so the original is gone
    mapping: Mapping  # that holds it

    @property
    def address(self) -> int:
        """Of `start`, in the module's file."""
        return self.start - self.bias & _ADDRESS_MASK


def code_size(module: Module) -> int:
    return sum(each.file_size for each in module.segments if each.executable)


def home_of_program(program: Module, start_of_code: int) -> list[Home]:
    """From the address that exec gave its lowest executable segment; none if that cannot be."""
    lowest = min((each.address for each in program.segments if each.executable), default=None)
    if lowest is None or not start_of_code or (start_of_code - lowest) % _PAGE:
        return []
    return [Home(program, start_of_code - lowest & _ADDRESS_MASK)]


def mismatch(copy: bytes, original: bytes, machine: str, address: int) -> range:
    """From the first byte to the last that differ other than by a breakpoint; empty if none do.

    `address` is that of the first byte, and is needed for its alignment.
    """
    size = min(len(copy), len(original))
    if copy[:size] == original[:size]:
        return range(0)
    changes = int.from_bytes(copy[:size], "big") ^ int.from_bytes(original[:size], "big")
    places = [match.start() for match in re.finditer(rb"[^\0]", changes.to_bytes(size, "big"))]

    def differs(at: int) -> bool:
        return not _is_breakpoint(copy, original, at, machine, address)

    first = next(filter(differs, places), None)
    return range(0) if first is None else range(first, next(filter(differs, places[::-1])) + 1)


def _is_breakpoint(copy: bytes, original: bytes, at: int, machine: str, address: int) -> bool:
    if machine == "aarch64":
        return copy.startswith(_BRK, max(at - (address + at) % 4, 0))
    return copy.startswith(_INT3, at) or any(
        nop in original[max(at + 1 - len(nop), 0) : at + len(nop)] for nop in _OPTIMIZED_NOPS
    )


def _is_telling(code: bytes) -> bool:
    return len(set(code)) >= _FEWEST_VALUES


def _spread(start: int, end: int) -> list[int]:
    """The first address, and some page boundaries after it."""
    return sorted(
        {max(start + (end - start) * n // _WINDOWS & -_PAGE, start) for n in range(_WINDOWS)}
    )


def _overlap(mapping: Mapping, segment: Segment, bias: int) -> tuple[int, int]:
    start = segment.address + bias & _ADDRESS_MASK
    return max(start, mapping.start), min(start + segment.file_size, mapping.end)


def replaced_code(mapping: Mapping, homes: Iterable[Home], memory: Memory) -> list[MovedCode]:
    """The code whose place the mapping has taken.

    The address is strong evidence already, so the bytes are only sampled, and a few samples may
    differ: some programs patch their code.
    """
    found = []
    for module, bias in dict.fromkeys(homes):
        for segment in module.segments:
            start, end = _overlap(mapping, segment, bias)
            if not segment.executable or start >= end:
                continue
            same = different = 0
            for at in _spread(start, end):
                copy = memory(at, min(_WINDOW, end - at))
                original = module.read(at - bias & _ADDRESS_MASK, len(copy))
                if _is_telling(original):
                    differs = bool(mismatch(copy, original, module.machine, at))
                    same, different = same + (not differs), different + differs
            if same > 2 * different:
                found.append(MovedCode(start, end, module, bias, True, mapping))
    return found


def copied_code(
    mapping: Mapping, modules: Iterable[Module], memory: Memory, places: Sequence[int] = ()
) -> list[MovedCode]:
    """Copies at other addresses than the original's, which takes a search of each module's code.

    A copy is found if it covers one of the places: by default a few, the first byte among them.
    """
    needles = {}
    for at in places or _spread(mapping.start, mapping.end):
        if needle := _needle(memory(at, min(_WINDOW, mapping.end - at))):
            needles[at + needle[0]] = needle[1]
    matches: dict[int, list[tuple[Module, Segment, int]]] = {at: [] for at in needles}
    for module in dict.fromkeys(modules) if needles else ():
        for at, segment, address in _search(module, needles):
            matches[at].append((module, segment, at - address & _ADDRESS_MASK))
    found: list[MovedCode] = []
    for at, candidates in matches.items():
        if any(each.start <= at < each.end for each in found):
            continue
        copies = [_extend(mapping, *candidate, at, memory) for candidate in candidates]
        best, *others = [*sorted(copies, key=lambda each: each.start - each.end), None]
        # Code that is the same in two places has no one name.
        tied = best and others[0] and others[0].end - others[0].start == best.end - best.start
        if best and not tied and _is_proof(best, at):
            found.append(best)
    return sorted(found, key=lambda each: each.start)


def _needle(code: bytes) -> tuple[int, bytes] | None:
    """Bytes to search for, in which there can be no breakpoint, and their offset."""
    for match in re.finditer(
        rb"(?:(?!\xcc|\xa0\0\x20\xd4|\0{8}).){1,%d}" % _LONGEST_NEEDLE, code, re.DOTALL
    ):
        if len(match[0]) >= _SHORTEST_NEEDLE and _is_telling(match[0]):
            skip = len(_BRK) - 1 if match.start() else 0  # what is left of the breakpoint before it
            return match.start() + skip, match[0][skip:]
    return None


def _search(module: Module, needles: dict[int, bytes]) -> Iterator[tuple[int, Segment, int]]:
    """For each place that holds a needle: the needle's key, the segment, and the address."""
    left = dict.fromkeys(needles, _MOST_MATCHES)
    for segment in module.segments:
        size = min(segment.file_size, module.elf.blob.size) if segment.executable else 0
        for address in range(segment.address, segment.address + size, _CHUNK):
            code = module.read(address, _CHUNK + _LONGEST_NEEDLE)
            for key, needle in needles.items():
                at = -1
                while left[key] and 0 <= (at := code.find(needle, at + 1)) < _CHUNK:
                    left[key] -= 1
                    yield key, segment, address + at


def _extend(
    mapping: Mapping, module: Module, segment: Segment, bias: int, at: int, memory: Memory
) -> MovedCode:
    """The longest stretch around an address that agrees with the file."""
    lowest, highest = _overlap(mapping, segment, bias)
    start = end = at

    def differences(first: int, size: int) -> range | None:
        copy = memory(first, size)
        original = module.read(first - bias & _ADDRESS_MASK, size)
        return mismatch(copy, original, module.machine, first) if len(copy) == size else None

    # Memory that cannot be read, as the process is gone, ends the stretch unless the mapping is
    # read-only. Then it was filled all at once, which a JIT compiler's memory is not.
    sealed = mapping.permissions[1] != "w"
    while end < highest:
        size = min(_PAGE - end % _PAGE, highest - end)
        different = differences(end, size)
        if different is None:
            end = highest if sealed else end
            break
        end += different.start if different else size
        if different:
            break
    while start > lowest:
        size = min(start % _PAGE or _PAGE, start - lowest)
        different = differences(start - size, size)
        if different is None:
            start = lowest if sealed else start
            break
        start -= size - different.stop
        if different:
            break
    return MovedCode(start, end, module, bias, False, mapping)


def _is_proof(copy: MovedCode, at: int) -> bool:
    """Whether it is too long to be chance: a few hundred bytes, or else a whole function.

    It was found by the bytes `at` one address. The rest can be padding, as in a huge page.
    """
    size = copy.end - copy.start
    sections = [each for each in copy.module.elf.sections if each.executable]
    if sections and not any(each.holds(copy.address + at - copy.start) for each in sections):
        return False  # a template for a JIT compiler, among constants that share the segment
    if size >= _WINDOW:
        return True
    functions = filter(
        None, map(copy.module.functions.at, range(copy.address, copy.address + size))
    )
    return any(f.size >= _SHORTEST_NEEDLE and f.end <= copy.address + size for f in functions)
