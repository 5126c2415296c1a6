"""Telling, by disassembly, which of a function's jumps are calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from dtl.arch.base import Architecture, Flow, Instruction
from dtl.binary.module import Module
from dtl.binary.symtab import Function
from dtl.symbols.functions import function_at
from dtl.symbols.thunks import thunk_at, without_thunks
from dtl.unwind.rules import Kind
from dtl.unwind.tables import Table, unwind_table

_JUMPS = (Flow.JUMP, Flow.BRANCH)
_MAX_CODE = 256 << 10  # of one function
_MAX_PARTS = 16
_LOOK_BACK = 8  # instructions that prepare an indirect jump
_BRANCHING_COMPILERS = (b"clang", b"rustc")  # which make conditional tail calls, as gcc does not


class JumpReader:
    def __init__(self, module: Module, architecture: Architecture) -> None:
        self._module, self._architecture = module, architecture

    def leaving(self, function: Function) -> Iterator[tuple[Instruction, bool]]:
        """Each jump that leaves a function's code, and whether it only goes to a nameless part."""
        parts = [(function.address, function.size), *function.cold[:_MAX_PARTS]]
        for start, size in parts:  # grows as parts are found
            code = self._decode(start, size)
            for index, jump in enumerate(code):
                if jump.flow not in _JUMPS:
                    continue
                if jump.target is None or self._is_indirect_within(jump):
                    run = code[max(0, index - _LOOK_BACK) : index + 1]
                    if not self.has_frame(jump.address) and not self._is_switch(run, parts):
                        yield jump, False
                elif not _within(jump.target, parts):
                    part = self._part(jump, function)
                    if part and len(parts) < 2 * _MAX_PARTS:
                        parts.append((part.address, part.size))
                    yield jump, part is not None
            if size > _MAX_CODE:  # what was not read could jump anywhere
                yield Instruction(0, b"", "", "", Flow.JUMP), False

    def _is_indirect_within(self, jump: Instruction) -> bool:
        """Whether it is a computed goto by way of a thunk."""
        return bool(thunk_at(self._module, jump.target or 0) and self.has_frame(jump.address))

    def has_frame(self, address: int) -> bool:
        """Whether the stack is known to be deeper than at a function's entry."""
        rule = self._table.rule_at(self._module.offset_of(address) or 0)
        architecture = self._architecture
        at_entry = (architecture.dwarf.index(architecture.sp), 0 if architecture.link else 8)
        return rule.kind is Kind.FRAME and (rule.base, rule.offset) != at_entry

    def pointers(self, function: Function) -> set[int]:
        """The code whose addresses a function takes."""
        references = self._architecture.references(self._decode(function.address, function.size))
        return {each.address for each in references if self._module.is_code(each.address)}

    @cached_property
    def _table(self) -> Table:
        return unwind_table(self._module)

    def _decode(self, start: int, size: int) -> list[Instruction]:
        code = self._module.read(start, min(size, _MAX_CODE))
        # Jumps to a thunk outside the function are kept: a sample can land in the thunk.
        run = self._architecture.decode(code, start)
        return list(without_thunks(self._module, run, lambda _: True))

    def _is_switch(self, run: Sequence[Instruction], parts: Sequence[tuple[int, int]]) -> bool:
        if run[-1].slot is not None:
            return False
        if self._architecture.is_switch(run):
            return True
        # Code that is not position-independent has a table of the cases' own addresses.
        for table in self._architecture.references(run):
            first = int.from_bytes(self._module.read(table.address, 8), "little")
            if first != parts[0][0] and _within(first, parts):
                return True
        return False

    def _part(self, jump: Instruction, source: Function) -> Function | None:
        """The `.cold` part that a jump leads to, in a file that has lost its name."""
        assert jump.target is not None
        target = function_at(self._module, jump.target)
        if target is None or target.symbols or thunk_at(self._module, jump.target):
            return None
        if self.has_frame(jump.address):
            return target
        # Linkers put cold code first.
        if target.address > source.address:
            return None
        code = self._decode(target.address, target.size)
        onward = [each for each in code if each.flow in _JUMPS]
        if any(source.address < (each.target or 0) < source.end for each in onward):
            return target
        if jump.flow is Flow.BRANCH:
            return None if self._makes_conditional_tail_calls else target
        # Compilers make no tail call to what never returns.
        inside = [(target.address, target.size)]
        ends = all(_within(each.target or 0, inside) for each in onward)
        return target if ends and all(each.flow is not Flow.RETURN for each in code) else None

    @cached_property
    def _makes_conditional_tail_calls(self) -> bool:
        comment = self._module.section_data(".comment")
        return any(name in comment for name in _BRANCHING_COMPILERS)


def _within(address: int, parts: Sequence[tuple[int, int]]) -> bool:
    return any(0 <= address - start < size for start, size in parts)
