"""Where a Go function leaves each of its results.

Debug information gives their types but no places, so these follow cmd/compile/abi-internal.md.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dtl.arch.base import Architecture
from dtl.binary.dwarf import terms
from dtl.binary.dwarf.terms import Piece
from dtl.binary.pclntab import find_pclntab
from dtl.lang import types
from dtl.lang.types import Type
from dtl.providers.pid import spreading
from dtl.providers.pid.compilers import is_go_assembly, takes_go_dictionary
from dtl.providers.pid.go_convention import GoRegisters
from dtl.providers.pid.prototypes import Parameter
from dtl.providers.pid.signature import Signature

_WORD = 8
_UNPLACED = "is returned on the stack, behind parameters that the debug information leaves out"


def go_results(signature: Signature) -> list[Parameter]:
    arch, kinds = signature.analysis.code.arch, [*map(signature.info.types.of, signature.results)]
    taken = _assign(arch, kinds, signature)
    stacked = [kind for kind, registers in zip(kinds, taken, strict=True) if registers is None]
    offsets = iter(_on_stack(signature, stacked) if stacked else ())
    found = []
    for number, (kind, registers) in enumerate(zip(kinds, taken, strict=True), 1):
        if registers is not None:
            pieces = spreading.by_go(kind, registers)
        elif (offset := next(offsets, None)) is None:
            pieces = terms.missing(kind.size, _UNPLACED)
        else:
            # With a link register, the word at the stack pointer is kept for that.
            pieces = (Piece(0, 8 * kind.size, terms.register(arch.sp, _WORD + offset), True),)
        name = "the result" if len(kinds) == 1 else f"result {number}"
        found.append(Parameter(name, kind, None, terms.lack_of(pieces), pieces))
    return found


def _assign(
    arch: Architecture, kinds: Sequence[Type], signature: Signature
) -> list[tuple[str, ...] | None]:
    registers, is_assembly = GoRegisters(arch), is_go_assembly(signature.name)
    return [None if is_assembly or not kind.size else registers.take(kind) for kind in kinds]


def _on_stack(signature: Signature, results: Sequence[Type]) -> list[int]:
    """Their offsets among the arguments; none, unless the runtime's table has the same total."""
    module = signature.analysis.module
    table = module.attempt("Go lines", lambda: find_pclntab(module.elf), None)
    total = table and table.argument_bytes(signature.address)
    listed = [signature.info.types.of(each) for each, _ in signature.parameters]
    hidden = [types.UINTPTR] if takes_go_dictionary(signature.name) else []
    for kinds in (listed, hidden + listed):
        pairs = [*zip(kinds, _assign(signature.analysis.code.arch, kinds, signature), strict=True)]
        _, end = _laid_out((kind for kind, taken in pairs if taken is None), 0)
        offsets, end = _laid_out(results, end)
        if _laid_out((kind for kind, taken in pairs if taken is not None), end)[1] == total:
            return offsets
    return []


def _laid_out(kinds: Iterable[Type], end: int) -> tuple[list[int], int]:
    """Their offsets from `end` on, and the next word after them."""
    offsets = []
    for kind in kinds:
        offsets.append(end + -end % types.alignment(kind))
        end = offsets[-1] + kind.size
    return offsets, end + -end % _WORD
