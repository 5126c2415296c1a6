"""Finds copies of dtl's breakpoints in a process's memory.

A byte that looks like a breakpoint proves nothing: compilers pad with it, and JIT compilers plant
their own. It is dtl's only where the bytes around it are those of the probed function.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum

from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.binary.moved_code import Memory, mismatch

BREAKPOINTS = {"x86_64": b"\xcc", "aarch64": bytes.fromhex("a00020d4")}

# After the first hit on one of these nops, Linux writes a call to its trampoline over it. Putting
# back the first five bytes makes either a nop again.
_NOP5, _CALL = bytes.fromhex("0f1f440000"), b"\xe8"
NOP10, _LEA_AND_CALL = bytes.fromhex("662e0f1f840000000000"), bytes.fromhex("488d642480e8")

_CANDIDATES = re.compile(
    b"|".join([b"\xcc+", *map(re.escape, (BREAKPOINTS["aarch64"], _LEA_AND_CALL))])
)
_REACH = 48  # bytes compared on each side of a breakpoint
_KEY_SIZES = (16, 8, 4)
_CHUNK = 1 << 20
_FEW_KEYS = 32  # up to here, a pass for each key is quicker than a look at each candidate
_MOST_MISSES = 8  # in a row, after which a copy is taken to have ended


class Proof(Enum):
    """How many telling bytes must agree: of a part of the function, or of all of it."""

    DATA = (32, 12)
    CODE = (32, 4)
    TRAP = (12, 2)  # a thread ran into it
    PLACED = (12, 0)  # the copy's distance from the original is already known


class Site(NamedTuple):
    module: Module
    address: int  # as the file has it


class Copy(NamedTuple):
    site: Site
    at: int  # in the process
    original: bytes  # what belongs there
    evidence: int


class Region(NamedTuple):
    """A part of a process's memory. Nothing outside it is read."""

    memory: Memory
    start: int
    end: int


class Breakpoints:
    """All the places where a session has had a breakpoint, in any process."""

    def __init__(self) -> None:
        self._addresses: dict[Module, list[int]] = {}  # in order
        self._sets: dict[Module, set[int]] = {}
        self._keys: dict[Module, dict[bytes, list[int]]] = {}  # made when first searched for

    def add(self, module: Module, addresses: Iterable[int]) -> None:
        known = self._sets.setdefault(module, set())
        if fresh := set(addresses) - known:
            known |= fresh
            self._addresses[module] = sorted(known)
            self._keys.pop(module, None)

    def addresses(self, module: Module) -> Sequence[int]:
        return self._addresses.get(module, ())

    def between(self, module: Module, start: int, end: int) -> Sequence[int]:
        addresses = self.addresses(module)
        return addresses[bisect_left(addresses, start) : bisect_left(addresses, end)]

    def in_place(self, region: Region, module: Module, bias: int) -> Iterator[Copy]:
        """In memory that has replaced the module's own."""
        for address in self.between(module, region.start - bias, region.end - bias):
            copy = self._judge(region, Site(module, address), address + bias, Proof.PLACED)
            if copy and not _is_call(copy):  # from its own place, the call reaches the trampoline
                yield copy

    def search(self, region: Region, start: int, end: int, proof: Proof) -> Iterator[Copy]:
        """At any address. Each is read afresh just before it is yielded."""
        indexes = [(module, self._index(module)) for module in self._addresses]
        is_few = sum(len(index) for _, index in indexes) <= _FEW_KEYS
        margin = _KEY_SIZES[0]
        for first in range(start, end, _CHUNK):
            base = max(first - margin, region.start)
            data = region.memory(base, min(first + _CHUNK + margin, end, region.end) - base)
            if is_few and not any(key in data for _, index in indexes for key in index):
                continue
            for match in _CANDIDATES.finditer(data):
                for place, keys in _keys_around(data, match):
                    sites = [
                        Site(module, address)
                        for module, index in indexes
                        for key in keys
                        for address in index.get(key, ())
                    ]
                    if sites and (copy := self._best(region, sites, base + place, proof)):
                        yield copy
                        yield from self.beside(region, copy)

    def trapped(self, region: Region, at: int) -> Copy | None:
        """The copy that a thread has run into, if the breakpoint there is one."""
        sites = [Site(module, a) for module, each in self._addresses.items() for a in each]
        return self._best(region, sites, at, Proof.TRAP)

    def beside(self, region: Region, anchor: Copy) -> Iterator[Copy]:
        """Those that were copied in one piece with another."""
        module, distance = anchor.site.module, anchor.at - anchor.site.address
        addresses = self.addresses(module)
        middle = bisect_left(addresses, anchor.site.address)
        for side in (range(middle + 1, len(addresses)), range(middle - 1, -1, -1)):
            misses = 0
            for address in map(addresses.__getitem__, side):
                copy = self._judge(region, Site(module, address), address + distance, Proof.PLACED)
                if copy and not (copy.evidence or _continues(region, copy, side.step)):
                    copy = None
                misses = 0 if copy else misses + 1
                if copy:
                    yield copy
                elif misses == _MOST_MISSES:
                    break

    def _best(self, region: Region, sites: Sequence[Site], at: int, proof: Proof) -> Copy | None:
        """None also if two functions fit equally well, and differ in the hidden instruction."""
        if not _CANDIDATES.match(region.memory(at, min(len(_LEA_AND_CALL), region.end - at))):
            return None
        copies = list(filter(None, (self._judge(region, site, at, proof) for site in sites)))
        most = max((copy.evidence for copy in copies), default=0)
        best = {copy.original: copy for copy in copies if copy.evidence == most}
        if len(best) != 1:
            return None
        (copy,) = best.values()
        return self._judge(region, copy.site, at, proof)

    def _judge(self, region: Region, site: Site, at: int, proof: Proof) -> Copy | None:
        if not region.start <= at < region.end:
            return None
        module, address = site
        first, last = _extent(site)
        whole = region.start - at <= first - address and last - address <= region.end - at
        before = min(address - first, at - region.start)
        copy = region.memory(at - before, before + min(last - address, region.end - at))
        file = module.read(address - before, len(copy))
        size = _planted(copy[before:], file[before:], module.machine)
        if not size or len(file) != len(copy):
            return None
        behind = mismatch(copy[:before], file[:before], module.machine, at - before)
        ahead = mismatch(copy[before:], file[before:], module.machine, at)
        agreed = range(behind.stop, before + ahead.start if ahead else len(copy))
        evidence = sum(copy[n] == file[n] and _is_telling(copy[n]) for n in agreed)
        # Any breakpoint passes for a match, as another tracer may have put it there. But a
        # stretch with many of those is padding, or other code.
        own, width = self._sets[module], len(BREAKPOINTS[module.machine])
        strays = sum(
            copy[n] != file[n] and (address - before + n) // width * width not in own
            for n in agreed
            if not before <= n < before + (width if size == width else len(NOP10))
        )
        of_part, of_whole = proof.value
        is_all = whole and len(agreed) == len(copy) and 2 * strays <= evidence
        needed = of_whole if is_all else of_part
        return (
            Copy(site, at, file[before : before + size], evidence) if evidence >= needed else None
        )

    def _index(self, module: Module) -> dict[bytes, list[int]]:
        if module not in self._keys:
            index: dict[bytes, list[int]] = {}
            for address in self.addresses(module):
                for key in self._keys_of(Site(module, address)):
                    index.setdefault(key, []).append(address)
            self._keys[module] = index
        return self._keys[module]

    def _keys_of(self, site: Site) -> set[bytes]:
        """Bytes of the function that begin or end with the breakpoint, as a copy would have them:
        with the breakpoints beside it, and without."""
        module, address = site
        breakpoint_, (first, last) = BREAKPOINTS[module.machine], _extent(site)
        code, after = module.read(first, last - first), address + len(breakpoint_)
        keys = {_LEA_AND_CALL} if code.startswith(NOP10, address - first) else set()
        for other in self.between(module, first, last):
            if other != address and code.startswith((_NOP5, NOP10), other - first):
                last = min(last, other) if other > address else last  # it may be a call by now
        spans = [s for n in _KEY_SIZES for s in ((address, address + n), (after - n, after))]
        if span := next(((a, b) for a, b in spans if first <= a and b <= last), None):
            key = bytearray(code[span[0] - first : span[1] - first])
            for planted in ([address], self.between(module, *span)):
                for each in planted:
                    key[each - span[0] : each - span[0] + len(breakpoint_)] = breakpoint_
                if sum(map(_is_telling, key.replace(breakpoint_, b""))) > len(key) // 3:
                    keys.add(bytes(key))
        return keys


def _is_telling(byte: int) -> bool:
    return byte not in (0, 0xCC)


def _continues(region: Region, copy: Copy, direction: int) -> bool:
    """Whether a copy that is being restored in this direction reaches right up to a breakpoint.

    Nothing else tells a function of one instruction from the padding beyond the copy's end.
    """
    size = _KEY_SIZES[0]
    step = -size if direction > 0 else len(copy.original)
    module, address = copy.site
    return region.memory(copy.at + step, size) == module.read(address + step, size)


def _is_call(copy: Copy) -> bool:
    return len(copy.original) == len(_NOP5)


def _extent(site: Site) -> tuple[int, int]:
    """The part of the site's function that is compared. Its neighbours say nothing about it."""
    module, address = site
    function = module.functions.covering(address)
    if function and function.size:
        return max(function.address, address - _REACH), min(function.end, address + _REACH)
    return address, address + len(module.read(address, _REACH))


def _planted(copy: bytes, file: bytes, machine: str) -> int:
    """How many bytes must be put back, if the copy starts with what the kernel plants; else 0."""
    breakpoint_ = BREAKPOINTS[machine]
    for nop, call in ((_NOP5, _CALL), (NOP10, _LEA_AND_CALL)):
        if file.startswith(nop) and copy.startswith(call):
            return len(_NOP5)
    is_planted = copy.startswith(breakpoint_) and not file.startswith(breakpoint_)
    return len(breakpoint_) if is_planted else 0


def _keys_around(data: bytes, match: re.Match[bytes]) -> Iterator[tuple[int, list[bytes]]]:
    """Where in a match a breakpoint could stand, and the keys that it would have there."""
    start, end = match.span()
    if match[0] == _LEA_AND_CALL:
        yield start, [_LEA_AND_CALL]
        return
    width = 1 if data[start] == 0xCC else end - start
    after = start + width
    yield start, [data[after - size : after] for size in _KEY_SIZES if size <= after]
    # A breakpoint on an instruction of one byte can be followed at once by another.
    for place in {start, end - width, max(start, end - 2 * width)}:
        yield place, [data[place : place + size] for size in _KEY_SIZES]
