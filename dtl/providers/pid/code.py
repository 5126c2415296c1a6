"""A module's machine code: where its functions lie, and what can jump where."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.arch.base import NEAR, Instruction
from dtl.arch.machines import for_name
from dtl.binary import columns
from dtl.binary.module import Module
from dtl.binary.symtab import Function, is_part
from dtl.providers.pid.confirmation import Confirmation

if TYPE_CHECKING:
    from dtl.providers.pid.landing_pads import LandingPads

_LARGEST_FUNCTION = 4 << 20
_LONGEST_GAP = 512
_SMALL_MODULE = 256 << 10
_FEW_FUNCTIONS = 32
_POINTER_SECTIONS = (".data", ".data.rel.ro", ".rodata", ".rela.dyn")
_NEVER_RETURN = frozenset(
    """abort exit _exit _Exit quick_exit pthread_exit longjmp siglongjmp __longjmp_chk
    __assert_fail __stack_chk_fail __chk_fail __cxa_throw __cxa_rethrow
    _Unwind_Resume""".split()  # noqa: SIM905
)


class Code:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.arch = for_name(module.machine)
        self.confirmation = Confirmation(module, lambda at: bool(self.far_targets(at, at + 1)))

    def function(self, address: int) -> Function | None:
        """The function that holds an address, if it is certain enough to carry breakpoints."""
        found = self._listed(address)
        if found is None or not self.confirmation.holds(found):
            return None
        if found.cold:
            return found._replace(cold=tuple(p for p in found.cold if not self.is_doubtful(p[0])))
        return found

    def is_doubtful(self, address: int) -> bool:
        """Whether a table has a function there, and no witness confirms it."""
        found = self._listed(address)
        return found is not None and not self.confirmation.holds(found)

    def _listed(self, address: int) -> Function | None:
        """One whose symbol has no size runs up to the next."""
        module = self.module
        found = module.functions.covering(address)
        if found is None or not found.size:
            from dtl.symbols.functions import function_at

            found = function_at(module, address)
        if found is None or not module.is_code(found.address):
            return None
        if 0 < found.size <= _LARGEST_FUNCTION:
            return found
        spans = [(s.address, s.size) for s in module.elf.sections if s.executable]
        spans = spans or [(s.address, s.file_size) for s in module.segments if s.executable]
        ends = [start + size for start, size in spans if start <= address < start + size]
        if not ends:
            return None  # it only marks the end of the code, as Go's runtime.etext does
        ends += filter(None, [module.functions.next_start(address)])
        return found._replace(size=min([found.address + _LARGEST_FUNCTION, *ends]) - found.address)

    def is_entry(self, address: int) -> bool:
        function = self.function(address)
        return function is not None and function.address == address

    def callee(self, target: int | None, slot: int | None) -> str:
        """The name of what a call of an address, or through a slot, leads to."""
        imports = self.module.imports
        found = imports.slots.get(slot or 0) or imports.of_stub(target or 0)
        callee = found or self.module.functions.at(target or 0)
        return callee.name if callee else ""

    def never_returns(self, target: int | None, slot: int | None) -> bool:
        return self.callee(target, slot) in _NEVER_RETURN

    def few_pointed_to(self) -> list[int]:
        """In a small module, the functions whose addresses its code or its data holds."""
        module = self.module
        text = module.section(".text")
        tables = [table for table in map(module.section, _POINTER_SECTIONS) if table]
        if text is None or text.size + sum(table.size for table in tables) > _SMALL_MODULE:
            return []
        run = list(self.decode(text.address, text.address + text.size))
        taken = {each.address for each in self.arch.references(run)}
        for table in tables:
            data = module.read(table.address + -table.address % 8, table.size)
            taken.update(columns.numbers(data[: len(data) & ~7]))
        found = sorted(a for a in taken if text.holds(a) and self.is_entry(a))
        return found if len(found) <= _FEW_FUNCTIONS else []

    def decode(self, start: int, end: int) -> Iterator[Instruction]:
        return self.arch.decode(self.module.read(start, end - start), start)

    def word(self, address: int) -> int:
        return int.from_bytes(self.module.read(address, 8), "little")

    def is_go(self, function: Function) -> bool:
        """Go's names all have a package, and the C that cgo links in has none."""
        return self.has_go and "." in function.name and not is_clone(function.name)

    @cached_property
    def has_go(self) -> bool:
        return any(map(self.module.section, (".gopclntab", ".go.buildinfo")))

    def is_jumped_into(self, start: int, end: int) -> bool:
        """Whether any direct jump or call of the module can land from `start` up to `end`."""
        return bool(self.far_targets(start, end)) or any(self.near_jumps(start, end))

    def far_targets(self, start: int, end: int) -> Sequence[int]:
        targets = self._far_targets
        return targets[bisect_left(targets, start) : bisect_left(targets, end)]

    def near_jumps(self, start: int, end: int, *, outside: bool = False) -> Iterator[int]:
        """The short jumps that land from `start` up to `end`; or only those from `outside` that."""
        segment = self.module.elf.segment_at(start)
        first = max(start - NEAR, segment.address if segment else start)
        code = self.module.read(first, end + NEAR - first)
        for source, target in self.arch.near_jumps(code, first):
            wanted = start <= target < end and not (outside and start - 1 <= source < end)
            if wanted and self._may_be_jump(source, target):
                yield source

    def _may_be_jump(self, source: int, target: int) -> bool:
        # Padding and start-up code are in no function, so the sweep starts at the one before.
        earlier = (source, *range(source & -16, source - _LONGEST_GAP, -16))
        function = next(filter(None, map(self.function, earlier)), None)
        for each in self.decode(function.address, source + 16) if function else ():
            if each.end > source:
                return each.target == target or each.mnemonic.startswith(".")
        return True

    @cached_property
    def _far_targets(self) -> Sequence[int]:
        def scan() -> bytes:
            found: set[int] = set()
            for segment in self.module.segments:
                if segment.executable:
                    code = self.module.read(segment.address, segment.file_size)
                    found.update(self.arch.far_jumps(code, segment.address))
            return columns.pack_numbers(sorted(t for t in found if 0 <= t < 1 << 64))

        return columns.numbers(self.module.cached("jump-targets", self.module.key, scan))

    @cached_property
    def landing_pads(self) -> LandingPads:
        from dtl.providers.pid.landing_pads import LandingPads

        return LandingPads(self.module)


def is_clone(name: str) -> bool:
    """Whether a compiler made this function out of another, perhaps with other parameters."""
    return is_part(name) or any(kind in name for kind in (".isra.", ".constprop.", ".part."))
