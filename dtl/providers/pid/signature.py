"""What a function's debug information says of how it is called."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from dtl.arch.base import Shape
from dtl.binary.dwarf import codes, locations
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.types import is_passed_by_reference
from dtl.lang import types
from dtl.lang.types import Array, Floating, Struct, Type
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.code import is_clone
from dtl.providers.pid.compilers import gcc_may_drop_result, is_local
from dtl.providers.pid.debug_info import DebugInfo

_PARAMETER_PACK, _BASE_TYPE = 0x4108, 0x24  # tags
_PRODUCER, _PROTOTYPED, _IS_RESULT = 0x25, 0x27, 0x4B  # attributes; the last as Go uses it
_NORMAL, _NOT_CALLABLE = 1, 3  # conventions; LLVM marks a function that it changed with the second
_GO, _RUST = 0x16, 0x1C
_FRAME_SLOT = b"\x91"  # DW_OP_fbreg
# The first releases that always have LLVM 15, which began to use that mark.
_MARKS_CHANGES = {"clang version ": 15, "rustc version 1.": 73}
_MOST_PARTS = 4096
_MOST_ELEMENTS = 16


def is_aggregate(kind: Type) -> bool:
    return isinstance(kind, Struct | Array)


def shape(kind: Type, holder: Die) -> Shape:
    """`holder` is the parameter that has the type, or the function that returns it."""
    scalars = list(scalars_of(kind))
    alignment = max((size for _, size, _ in scalars), default=1)
    by_reference = isinstance(kind, Struct) and is_passed_by_reference(holder)
    return Shape(kind.size, alignment, is_aggregate(kind), tuple(scalars), by_reference)


def scalars_of(whole: Type) -> Iterator[tuple[int, int, bool]]:
    """All of them in a type that is small enough for registers; in another, enough to align it."""
    pending = [(whole, 0)]
    for _ in range(_MOST_PARTS):
        if not pending:
            return
        kind, offset = pending.pop()
        if isinstance(kind, Struct):
            pending += [(types.CHAR if m.bits else m.type, offset + m.offset) for m in kind.members]
        elif isinstance(kind, Array):
            length = min(kind.length, _MOST_ELEMENTS)
            pending += [(kind.element, offset + n * kind.element.size) for n in range(length)]
        elif kind.size:
            yield offset, kind.size, isinstance(kind, Floating)


def _formal_parameters(function: Die) -> Iterator[Die]:
    for each in function.children():
        packed = each.children() if each.tag == _PARAMETER_PACK else (each,)
        yield from (inner for inner in packed if inner.tag == codes.PARAMETER)


def declared_parameters(function: Die) -> list[Die]:
    """In the order of the source. Go lists its results as parameters, and those are left out."""
    return [each for each in _formal_parameters(function.abstract()) if not each.number(_IS_RESULT)]


class Signature:
    """Of the function, or the inlined copy, that starts at `address`.

    Raises one of files.MALFORMED where the debug information is damaged.
    """

    def __init__(self, analysis: Analysis, info: DebugInfo, function: Die, address: int) -> None:
        self.analysis, self.info, self.function, self.address = analysis, info, function, address
        self.symbol = analysis.code.function(address)
        self.name = self.symbol.name if self.symbol else ""
        language = function.unit.number(codes.LANGUAGE)
        self.is_go, self.is_rust = language == _GO, language == _RUST

    @classmethod
    def at(cls, analysis: Analysis, info: DebugInfo, entry: int) -> Signature | None:
        function = info.catalogue.function(entry)
        return cls(analysis, info, function, entry) if function else None

    @cached_property
    def parameters(self) -> list[tuple[Die, Die | None]]:
        """Each as it is declared, and as it was compiled here, which is what has a location."""
        compiled = {each.abstract().key: each for each in _formal_parameters(self.function)}
        return [(each, compiled.get(each.key)) for each in declared_parameters(self.function)]

    @cached_property
    def results(self) -> list[Die]:
        """The entries whose types are those of the results. Only Go can have several."""
        if not self.is_go:
            return (
                [] if isinstance(self.info.types.of(self.function), types.Void) else [self.function]
            )
        # Go can list a result twice, and gives an inlinable function only its named ones.
        listed = (each for each in _formal_parameters(self.function) if each.number(_IS_RESULT))
        return list({each.name: each for each in listed}.values())

    @cached_property
    def has_types(self) -> bool:
        """False under -g1 and its kin, where every function looks like `void f(void)`."""
        if self.is_go or self.results or self.parameters or self.function.number(_PROTOTYPED):
            return True
        unit = self.function.abstract().unit
        return any(tag == _BASE_TYPE for _, _, tag in unit.walk(frozenset((_BASE_TYPE,))))

    @cached_property
    def producer(self) -> str:
        unit = self.function.unit
        return unit.string(unit.top[_PRODUCER]) if _PRODUCER in unit.top else ""

    @cached_property
    def is_optimized_by_llvm(self) -> bool:
        if "clang" not in self.producer:  # rustc calls itself "clang LLVM (rustc ...)"
            return False
        if not codes.ALL_TAIL_CALLS_LISTED.isdisjoint(self.function.attributes):
            return True  # clang lists the calls of optimized functions only
        if not self.parameters:
            return self.is_rust or self.function.unit.version < 4
        unspilled = [each for each, compiled in self.parameters if not is_in_frame(compiled)]
        if self.is_rust and len(unspilled) < len(self.parameters):  # it copies no large struct
            return any(self.info.types.of(each).size <= 16 for each in unspilled)
        return bool(unspilled)

    @property
    def is_marked_changed(self) -> bool:
        """Whether the compiler says that it has changed the parameters or the result."""
        return self.function.number(codes.CONVENTION) == _NOT_CALLABLE or is_clone(self.name)

    @property
    def has_own_convention(self) -> bool:
        """As with `ms_abi` or `regcall`."""
        return self.function.number(codes.CONVENTION) not in (None, _NORMAL, _NOT_CALLABLE)

    @property
    def is_open_to_llvm(self) -> bool:
        """Whether LLVM was free to change the parameters and the result, and keep the name."""
        return bool(self.symbol and is_local(self.symbol)) and self.is_optimized_by_llvm

    @property
    def may_lack_result(self) -> bool:
        if is_clone(self.name):
            return gcc_may_drop_result(self.name)
        return self.is_marked_changed or (self.is_open_to_llvm and not self._marks_changes)

    @property
    def _marks_changes(self) -> bool:
        found = re.search(r"(clang version |rustc version 1\.)(\d{1,4})", self.producer)
        return found is not None and int(found[2]) >= _MARKS_CHANGES[found[1]]


def has_location(compiled: Die | None) -> bool:
    """Whether a parameter is anywhere, at any point of its function."""
    return compiled is not None and codes.LOCATION in compiled.attributes


def is_in_frame(compiled: Die | None) -> bool:
    """Whether its one location is a slot of the frame, which holds once the prologue has run."""
    if compiled is None or locations.is_listed(compiled):
        return False
    return (compiled.block(codes.LOCATION) or b"").startswith(_FRAME_SLOT)
