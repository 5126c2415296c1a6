"""The types and places of a function's parameters, from its debug information."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtl.arch.base import Operand, Shape
from dtl.binary.dwarf import codes, locations
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.locations import FILE_ADDRESS, Surroundings
from dtl.binary.dwarf.types import is_passed_by_reference
from dtl.lang import types
from dtl.lang.types import Array, Floating, Integer, Struct, Type
from dtl.providers import steps
from dtl.providers.base import Argument, Probe
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.code import is_clone
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.target import RETURN, place_of
from dtl.providers.steps import Value
from dtl.unwind.rules import Kind
from dtl.unwind.tables import unwind_table

_PARAMETER_PACK = 0x4108
_NOT_CALLABLE = 3  # a calling convention
_GO, _RUST = 0x16, 0x1C
_MOST_PARTS = 4096
_MOST_ELEMENTS = 16


class Parameter(NamedTuple):
    name: str
    type: Type
    operand: Operand | None  # gives the value, or the address of a struct

    def value(self, slot: int) -> Value:
        size = 8 if _is_aggregate(self.type) else min(self.type.size, 8) or 8
        return Value(slot, self.operand, size, isinstance(self.type, Integer) and self.type.signed)

    def why_not(self) -> str:
        if isinstance(self.type, Floating):
            return f"{self.name} is in a floating-point register, which a probe cannot read"
        if _is_aggregate(self.type):
            return f"{self.name} is passed by value in registers; read those as arg0 to arg9"
        return f"the debug information does not say where {self.name} is here"


def _is_aggregate(kind: Type) -> bool:
    return isinstance(kind, Struct | Array)


def typed_arguments(analysis: Analysis, probe: Probe) -> Sequence[Argument]:
    """A parameter is unavailable if no site of the probe has it. Where some do, the others give
    an error when they fire."""
    place = place_of(probe)
    if probe.name == RETURN:
        found = result(analysis, place.addresses[0])
        if found is None:
            return ()
        offset = Argument(types.INT64)
        return (offset,) if isinstance(found.type, types.Void) else (offset, _argument([found]))
    sites = [parameters(analysis, address, place.origin) for address in place.addresses]
    same = (each for each in sites if len(each) == len(sites[0]))
    return [_argument(column) for column in zip(*same, strict=True)][: steps.TYPED_ARGS]


def _argument(sites: Sequence[Parameter]) -> Argument:
    located = any(each.operand for each in sites)
    return Argument(sites[0].type, unavailable="" if located else sites[0].why_not())


def result(analysis: Analysis, entry: int) -> Parameter | None:
    info = debug_info(analysis.module)

    def read(info: DebugInfo) -> Parameter | None:
        function = info.catalogue.function(entry)
        if function is None:
            return None
        kind, arch = info.types.of(function), analysis.code.arch
        standard = not _is_remade(analysis, function, entry)
        held = standard and arch.is_result_in_register(_shape(kind, function))
        return Parameter("the result", kind, Operand(arch.results[0]) if held else None)

    return info.attempt(lambda: read(info), None) if info else None


def parameters(analysis: Analysis, address: int, origin: str = "") -> list[Parameter]:
    """Those of the function at an address; with `origin`, of that function's copy there."""
    info = debug_info(analysis.module)
    if info is None:
        return []
    return info.attempt(lambda: _Reader(analysis, info, address).parameters(origin), [])


def _formal_parameters(function: Die) -> Iterator[Die]:
    for each in function.children():
        packed = each.children() if each.tag == _PARAMETER_PACK else (each,)
        yield from (inner for inner in packed if inner.tag == codes.PARAMETER)


def _is_remade(analysis: Analysis, function: Die, entry: int) -> bool:
    """Whether the compiler may have changed what the function takes and gives."""
    symbol = analysis.code.function(entry)
    return function.number(codes.CONVENTION) == _NOT_CALLABLE or bool(
        symbol and is_clone(symbol.name)
    )


def _shape(kind: Type, holder: Die) -> Shape:
    scalars = list(_scalars(kind))
    alignment = max((size for _, size, _ in scalars), default=1)
    by_reference = isinstance(kind, Struct) and is_passed_by_reference(holder)
    return Shape(kind.size, alignment, _is_aggregate(kind), tuple(scalars), by_reference)


def _scalars(whole: Type) -> Iterator[tuple[int, int, bool]]:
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


class _Reader:
    def __init__(self, analysis: Analysis, info: DebugInfo, address: int) -> None:
        self._analysis, self._info, self._address = analysis, info, address
        self._arch = analysis.code.arch
        self._around = Surroundings(self._arch.dwarf, self._frame_base, self._cfa)

    def parameters(self, origin: str) -> list[Parameter]:
        catalogue = self._info.catalogue
        if origin:
            rows = (row for row in catalogue.copies[origin] if row.address == self._address)
            function: Die | None = catalogue.entry(next(rows))
        else:
            function = catalogue.function(self._address)
        if function is None:
            return []
        declared = list(_formal_parameters(function.abstract()))
        compiled = {each.abstract().key: each for each in _formal_parameters(function)}
        kinds = [self._info.types.of(each) for each in declared]
        passed = None if origin else self._by_convention(function, declared, kinds)
        found = []
        for number, (each, kind) in enumerate(zip(declared, kinds, strict=True)):
            concrete = compiled.get(each.key)
            operand = passed[number] if passed else None
            # A single location holds only once the prologue has run, so it is the last resort.
            if concrete and (not passed or locations.is_listed(concrete)):
                operand = self._locate(concrete, kind, at_entry=not origin) or operand
            found.append(Parameter(each.name or f"parameter {number}", kind, operand))
        return found

    def _by_convention(
        self, function: Die, declared: Sequence[Die], kinds: Sequence[Type]
    ) -> list[Operand | None] | None:
        language, returned = function.unit.number(codes.LANGUAGE), self._info.types.of(function)
        own_rules = language == _GO or (
            language == _RUST and any(map(_is_aggregate, (returned, *kinds)))
        )
        if own_rules or _is_remade(self._analysis, function, self._address):
            return None
        shapes = []
        for kind, holder in zip((*kinds, returned), (*declared, function), strict=True):
            shapes.append(_shape(kind, holder))
            if isinstance(kind, Struct) and not kind.complete and not shapes[-1].by_reference:
                return None
        return self._arch.place_arguments(shapes[:-1], shapes[-1])

    def _locate(self, entry: Die, kind: Type, at_entry: bool) -> Operand | None:
        found = locations.locate(entry, codes.LOCATION, self._address, self._around)
        if found is None:
            return None
        if at_entry and found.memory and found.base != FILE_ADDRESS:
            above = found.base == self._arch.sp and found.displacement >= self._arch.stack_arguments
            if not above and found.base not in self._arch.arguments:
                return None  # in a frame that has yet to be made
        if found.base == FILE_ADDRESS:
            found = found._replace(
                base=self._arch.pc, displacement=found.displacement - self._address
            )
        if _is_aggregate(kind):
            return found._replace(memory=False) if found.memory else None
        return found if kind.size <= 8 else None

    def _frame_base(self) -> Operand | None:
        holder = self._analysis.code.function(self._address)
        function = holder and self._info.catalogue.function(holder.parent or holder.address)
        if not function:
            return None
        around = self._around._replace(frame_base=lambda: None)
        found = locations.locate(function, codes.FRAME_BASE, self._address, around)
        # A register other than the CFA is the frame's base only once the prologue has set it.
        if found and not found.memory and holder and holder.address == self._address:
            return None
        return found._replace(memory=False) if found else None

    def _cfa(self) -> Operand | None:
        arch, module = self._arch, self._analysis.module
        if self._analysis.code.is_entry(self._address):
            return Operand(arch.sp, arch.stack_arguments)
        rule = unwind_table(module).rule_at(module.offset_of(self._address) or 0)
        plain = rule.kind is Kind.FRAME and not rule.flags and rule.base < len(arch.dwarf)
        return Operand(arch.dwarf[rule.base], rule.offset) if plain else None
