"""From spans of rules to a tree: by offsets in the file, and marked for the hooks of runtimes."""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import itemgetter

from dtl.abi.headers import header
from dtl.binary.module import Module
from dtl.unwind import rules
from dtl.unwind.frame_index import FrameIndex
from dtl.unwind.pages import pack_tree
from dtl.unwind.rules import Rule, Span, uniform
from dtl.unwind.runtime import Claim
from dtl.unwind.tables import Claims

_LAST_OFFSET = header("walk_words.h")["MODULE_SPAN"] - 1
_BEYOND = 1 << 65


def tree_of(
    module: Module, spans: Iterable[Span], special: Iterable[Span], claims: Claims
) -> bytes:
    """Each of the `special` spans has one rule, which overrides the others'."""
    addresses, found = _flatten(sorted(spans, key=itemgetter(0)))
    for span in special:
        _overwrite(addresses, found, span)
    offsets, found = _by_offset(module, addresses, found)
    for runtime, own in claims.items():
        starts = ((module.offset_of(claim.start), claim) for claim in own)
        placed = sorted((start, claim) for start, claim in starts if start is not None)
        offsets, found = _marked(offsets, found, placed, runtime)
    return pack_tree(offsets, found)


def provisional_tree(module: Module, index: FrameIndex, claims: Claims) -> bytes:
    special = program_start(module, index.extent(module.entry))
    return tree_of(module, index.pointers(0, _BEYOND), special, claims)


def program_start(module: Module, function: range) -> list[Span]:
    """A program's entry has no caller, whatever its compiler thought."""
    is_program = module.interpreter or not module.elf.position_independent
    if is_program and function and function.start == module.entry:
        return [uniform(function.start, function.stop, rules.OUTERMOST)]
    return []


def _flatten(spans: Sequence[Span]) -> tuple[list[int], list[Rule]]:
    """A span's last rule runs on through the padding after it."""
    addresses, found = [0], [rules.GUESS]
    last = uniform(_BEYOND, _BEYOND, rules.GUESS)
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


def _marked(
    offsets: list[int], found: list[Rule], claims: Iterable[tuple[int, Claim]], runtime: int
) -> tuple[list[int], list[Rule]]:
    """The rows, with the rules of each claim made to call the runtime's hook.

    The claims come in order, each with the offset at which it begins.
    """

    @functools.cache
    def mark(rule: Rule, part: int, steps: bool, wrapped: bool) -> Rule:
        flags = rule.flags | steps * rules.NEEDS_HOOK | wrapped * rules.WRAPPED
        return rule._replace(runtime=runtime, part=part, flags=flags)

    new_offsets: list[int] = []
    new_rules: list[Rule] = []
    copied = 0
    for start, claim in claims:
        end = min(start + claim.end - claim.start, _LAST_OFFSET)
        if end <= start:
            continue
        first, last = bisect_right(offsets, start), bisect_right(offsets, end - 1)
        how = (claim.part, claim.steps, claim.wrapped)
        marked = [mark(rule, *how) for rule in found[first - 1 : last]]
        # Of two rows with the same offset, the later one counts.
        new_offsets += *offsets[copied:first], start, *offsets[first:last], end
        new_rules += *found[copied:first], *marked, found[last - 1]
        copied = last
    return new_offsets + offsets[copied:], new_rules + found[copied:]
