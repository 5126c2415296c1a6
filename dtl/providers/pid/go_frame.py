"""Where Go's calling convention puts a function's parameters and results.

Debug information has no places for results, and few for parameters that go unused. The rules of
cmd/compile/abi-internal.md give them, but old releases leave unnamed parameters out of the list.
The runtime's table has the size of them all, which shows whether the list is whole.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

from dtl.binary.dwarf import terms
from dtl.binary.dwarf.terms import Piece, Pieces
from dtl.binary.module import Module
from dtl.binary.pclntab import GoTable, find_pclntab
from dtl.lang import types
from dtl.lang.types import Type
from dtl.providers.pid import spreading
from dtl.providers.pid.compilers import is_go_assembly, takes_go_dictionary
from dtl.providers.pid.go_convention import GoRegisters
from dtl.providers.pid.signature import Signature

_WORD = 8
_UNPLACED = "is returned on the stack, behind parameters that the debug information leaves out"

_tables: WeakKeyDictionary[Module, GoTable | None] = WeakKeyDictionary()

_Assigned = list[tuple[Type, tuple[str, ...] | None]]  # each with its registers, if it has any


class GoFrame:
    def __init__(self, signature: Signature) -> None:
        self._signature, self._arch = signature, signature.analysis.code.arch
        self._listed = [signature.info.types.of(each) for each, _ in signature.parameters]
        self._results = self._assign([signature.info.types.of(each) for each in signature.results])

    def results(self) -> list[tuple[Type, Pieces]]:
        """As they are at the exits."""
        stacked = _on_stack(self._results)
        offsets = iter(self._result_offsets() if stacked else ())
        found = []
        for kind, registers in self._results:
            if registers is not None:
                found.append((kind, spreading.by_go(kind, registers)))
            elif (offset := next(offsets, None)) is None:
                found.append((kind, terms.missing(kind.size, _UNPLACED)))
            else:
                found.append((kind, self._stack(kind, offset)))
        return found

    def parameter(self, n: int) -> Pieces:
        """As it is at the entry; () unless that is certain."""
        assigned = self._assign(self._listed)
        if takes_go_dictionary(self._signature.name) or not self._is_whole(assigned):
            return ()
        kind, registers = assigned[n]
        # A small parameter that is left out can hide in padding, where it changes no size.
        for area in (_on_stack(assigned[: n + 1]), _in_registers(assigned[: n + 1])):
            if _laid_out(area)[1] != sum(each.size for each in area):
                return ()
        if registers is not None:
            return spreading.by_go(kind, registers)
        offsets, _ = _laid_out(_on_stack(assigned[: n + 1]))
        return self._stack(kind, offsets[-1])

    def _assign(self, kinds: Sequence[Type]) -> _Assigned:
        registers, is_assembly = GoRegisters(self._arch), is_go_assembly(self._signature.name)
        return [(k, None if is_assembly or not k.size else registers.take(k)) for k in kinds]

    def _stack(self, kind: Type, offset: int) -> Pieces:
        """The word at the stack pointer is the return address, or is kept for the link register."""
        return (Piece(0, 8 * kind.size, terms.register(self._arch.sp, _WORD + offset), True),)

    def _result_offsets(self) -> list[int]:
        hidden: list[Type] = [types.UINTPTR] if takes_go_dictionary(self._signature.name) else []
        for assigned in map(self._assign, (self._listed, hidden + self._listed)):
            if self._is_whole(assigned):
                return _laid_out(_on_stack(self._results), _laid_out(_on_stack(assigned))[1])[0]
        return []

    def _is_whole(self, parameters: _Assigned) -> bool:
        """After those on the stack and the results comes room to spill those in registers."""
        areas = _on_stack(parameters), _on_stack(self._results), _in_registers(parameters)
        return sum(_laid_out(each)[1] for each in areas) == self._total

    @cached_property
    def _total(self) -> int | None:
        module = self._signature.analysis.module
        if module not in _tables:
            _tables[module] = module.attempt("Go lines", lambda: find_pclntab(module.elf), None)
        table = _tables[module]
        return table.argument_bytes(self._signature.address) if table else None


def _on_stack(assigned: _Assigned) -> list[Type]:
    return [kind for kind, registers in assigned if registers is None]


def _in_registers(assigned: _Assigned) -> list[Type]:
    return [kind for kind, registers in assigned if registers is not None]


def _laid_out(kinds: Iterable[Type], end: int = 0) -> tuple[list[int], int]:
    """Their offsets from `end` on, and the next word after them."""
    offsets = []
    for kind in kinds:
        offsets.append(end + -end % types.alignment(kind))
        end = offsets[-1] + kind.size
    return offsets, end + -end % _WORD
