"""Finds the instructions to which an entry probe can move."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dtl.arch.base import NEAR, Access, Probing
from dtl.binary.symtab import Function
from dtl.providers.pid.code import Code
from dtl.providers.pid.outline import Outline, Prologue, Stop

_FARTHEST = 64


def read_prologue(code: Code, entry: int, outline: Callable[[], Outline]) -> Prologue:
    """Most functions start with a push, and are settled without following their code."""
    function = code.function(entry)
    assert function is not None and function.address == entry
    stops = list(_stops(code, function))
    while stops and stops[-1].past and _has_other_way_in(code, entry, stops[-1].past):
        stops.pop()
    # A table of case labels could lead into the stretch too.
    if len(stops) > 1 and not stops[0].past and outline().switches:
        del stops[1:]
    return Prologue(stops, _may_loop(code, function) and bool(outline().loops))


def _stops(code: Code, function: Function) -> Iterator[Stop]:
    """The first instruction that can be probed, and the first that the kernel emulates."""
    depth, access, probed = 0, Access.NONE, False
    written: set[str] = set()
    for each in code.decode(function.address, min(function.end, function.address + _FARTHEST)):
        past, probing = each.address - function.address, code.arch.probing(each)
        emulated = probing is Probing.EMULATED
        # A nop can be a USDT probe, whose place in the order of firing is not ours to set.
        if probed and emulated and code.arch.is_padding(each):
            return
        if probing.possible and (not probed or (emulated and not access)):
            probed = True
            yield Stop(past, emulated, depth, tuple(sorted(written)), access)
        effect = code.arch.effect(each)
        if emulated or effect is None or depth < effect.sp:
            return
        depth, access = depth - effect.sp, max(access, effect.access)
        written.update(effect.writes)


def _has_other_way_in(code: Code, entry: int, past: int) -> bool:
    tables = (code.module.functions, code.module.labels)
    named = any((table.next_start(entry) or 1 << 64) <= entry + past for table in tables)
    return named or code.is_jumped_into(entry + 1, entry + past + 1)


def _may_loop(code: Code, function: Function) -> bool:
    entry, arch = function.address, code.arch
    for start, size in ((entry, function.size), *function.cold):
        if entry in arch.far_jumps(code.module.read(start, size), start):
            return True
    head = code.module.read(entry, min(function.size, NEAR))
    return any(target == entry for _, target in arch.near_jumps(head, entry))
