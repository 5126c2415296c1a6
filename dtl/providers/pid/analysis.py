"""What is worked out from a module's code, kept on disk so that a warm start decodes nothing."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from dtl.arch.base import Instruction
from dtl.base import cache
from dtl.binary import columns
from dtl.binary.module import Module
from dtl.providers.pid.code import Code
from dtl.providers.pid.outline import Outline, Prologue

if TYPE_CHECKING:
    from dtl.providers.pid.compiled import Compiled
    from dtl.providers.pid.flow import Body

_FORMAT = 11


class FunctionCache:
    """Answers by address, a line of JSON each, so that only those asked for need be parsed."""

    def __init__(self, module: Module, kind: str) -> None:
        self._module, self._kind = module, kind
        self._key = f"{module.debug_key}-{_FORMAT}"
        lines = (cache.load(kind, self._key) or b"").decode().splitlines()
        self._lines = dict(zip(lines[::2], lines[1::2], strict=True))
        self._saved = len(self._lines)

    def get(self, address: int, work_out: Callable[[], object]) -> str:
        key = f"{address:x}"
        if key not in self._lines:
            self._lines[key] = json.dumps(work_out(), separators=(",", ":"))
        return self._lines[key]

    def save(self) -> None:
        if len(self._lines) > self._saved and self._module.intact():
            text = "\n".join(map("\n".join, self._lines.items()))
            cache.store(self._kind, self._key, text.encode())
            self._saved = len(self._lines)


@lru_cache(maxsize=4096)
def _prologue_from(line: str) -> Prologue:
    """Thousands of functions start in a few hundred ways."""
    return Prologue.revive(json.loads(line))


class Analysis:
    """Every `entry` is an address at which `code.function` finds a function."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.code = Code(module)
        self._caches: dict[str, FunctionCache] = {}
        self._outlines: dict[int, Outline] = {}
        self.compiled: dict[int, Compiled | None] = {}  # for compiled.compiled_at

    def recall(self, kind: str, address: int, work_out: Callable[[], object]) -> Any:
        """The result of `work_out`, as JSON gives it back."""
        return json.loads(self._line(kind, address, work_out))

    def _line(self, kind: str, address: int, work_out: Callable[[], object]) -> str:
        if kind not in self._caches:
            self._caches[kind] = FunctionCache(self.module, kind)
        return self._caches[kind].get(address, work_out)

    def save(self) -> None:
        for kept in self._caches.values():
            kept.save()

    def body(self, entry: int) -> Body:
        from dtl.providers.pid.flow import explore

        function = self.code.function(entry)
        assert function is not None
        return explore(self.code, function, entry)

    def outline(self, entry: int) -> Outline:
        if entry not in self._outlines:
            row = self.recall("outlines", entry, lambda: self.body(entry).outline())
            self._outlines[entry] = Outline.revive(row)
        return self._outlines[entry]

    def prologue(self, entry: int) -> Prologue:
        def work_out() -> Prologue:
            from dtl.providers.pid.prologue import read_prologue

            return read_prologue(self.code, entry, lambda: self.outline(entry))

        return _prologue_from(self._line("prologues", entry, work_out))

    def offsets(self, entry: int) -> tuple[list[int], list[int]]:
        """The instructions of a function that can be probed, and those that cannot."""

        def work_out() -> tuple[list[int], list[int]]:
            function = self.code.function(entry)
            assert function is not None
            # A cold part is entered at many places, which only its function shows.
            whole = (
                function.parent
                if function.parent and self.code.function(function.parent)
                else entry
            )
            body = self.body(whole)
            found = [i.address for i in body.instructions if entry <= i.address < function.end]
            return (
                [address - entry for address in found if address not in body.unprobeable],
                [address - entry for address in found if address in body.unprobeable],
            )

        good, bad = self.recall("offsets", entry, work_out)
        return good, bad

    def inlined_copies(self, entry: int) -> tuple[str, int]:
        """As inlined.count_copies, which a warm start need not import."""

        def work_out() -> tuple[str, int]:
            from dtl.providers.pid.inlined import count_copies

            return count_copies(self.module, entry)

        name, count = self.recall("inlined", entry, work_out) if self.module.dwarf_file else ("", 0)
        return name, count

    def misplaced(self, entry: int) -> list[int] | None:
        """As prototypes.misplaced."""

        def work_out() -> list[int] | None:
            from dtl.providers.pid.prototypes import misplaced

            return misplaced(self, entry)

        found = self.recall("misplaced", entry, work_out) if self.module.dwarf_file else None
        return None if found is None else list(found)

    def unused(self, entry: int) -> list[int]:
        """The numbers of the argument registers whose values a function certainly ignores."""

        def work_out() -> list[int]:
            from dtl.providers.pid.liveness import Fate, fate_at_entry

            fates = (fate_at_entry(self, entry, each) for each in self.code.arch.arguments)
            return [number for number, fate in enumerate(fates) if fate is Fate.UNUSED]

        return list(self.recall("unused", entry, work_out))

    def returned(self, entry: int) -> tuple[int, int, bool]:
        """The fields of results.Returned."""

        def work_out() -> tuple[int, int, bool]:
            from dtl.providers.pid.results import returned

            return returned(self, entry)

        registers, certain, dropped = self.recall("results", entry, work_out)
        return registers, certain, dropped

    @cached_property
    def tools(self) -> str:
        """The names that compilers and linkers have left in the module, or "" if stripped."""
        return self.module.debug_section_data(".comment").decode(errors="replace")

    def callers(self, entry: int) -> Iterator[tuple[Instruction, int]]:
        """Each direct call of a function, and tail jump to it, with the caller's own entry."""
        targets, sources = self._calls
        far = sources[bisect_left(targets, entry) : bisect_right(targets, entry)]
        for source in (*far, *self.code.near_jumps(entry, entry + 1)):
            caller = self.code.function(source)
            site = next(self.code.decode(source, source + 16), None)
            if caller and site and site.target == entry:
                yield site, caller.parent or caller.address

    @cached_property
    def _calls(self) -> tuple[Sequence[int], Sequence[int]]:
        """The targets of all far calls and jumps, in order, and the source of each."""
        module = self.module

        def scan() -> bytes:
            found: list[tuple[int, int]] = []
            for segment in module.segments:
                if segment.executable:
                    start, code = segment.address, module.read(segment.address, segment.file_size)
                    pairs = self.code.arch.far_transfers(code, start)
                    found += ((to, at) for at, to in pairs if start <= to < start + len(code))
            return columns.pack_rows(sorted(found), "nn")

        targets, sources = columns.unpack(module.cached("callers", module.key, scan))
        return columns.numbers(targets), columns.numbers(sources)

    def can_probe(self, address: int) -> bool:
        function = self.code.function(address)
        return bool(function and address - function.address in self.offsets(function.address)[0])

    def mentions(self, entry: int) -> list[int]:
        """The functions and GOT slots whose addresses a function, or else its callees, takes."""

        def taken(address: int) -> set[int]:
            found = (
                each.address for each in self.code.arch.references(self.body(address).instructions)
            )
            return {a for a in found if a in self.module.imports.slots or self.code.is_entry(a)}

        def work_out() -> list[int]:
            outline = self.outline(entry)
            callees = (each.target for each in (*outline.calls, *outline.exits) if each.target)
            found = taken(entry)
            if not any(map(self.code.is_entry, found)):
                found = found.union(*(taken(each) for each in callees if self.code.is_entry(each)))
            return sorted(found)

        return list(self.recall("mentions", entry, work_out))

    @cached_property
    def pointed_to(self) -> list[int]:
        """The functions that a pointer can lead to, if they are few enough to watch them all."""
        return list(self.recall("pointers", 0, self.code.few_pointed_to))
