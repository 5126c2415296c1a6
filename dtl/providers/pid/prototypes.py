"""The types and places of a function's parameters, from its debug information.

The location that DWARF gives decides. It often holds only once the prologue has run; the calling
convention then stands in for it, if the compiler has left the parameters as they were declared.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from dtl.arch.base import Flow, Operand, Shape
from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import codes, expressions, locations, terms
from dtl.binary.dwarf.locations import FILE_ADDRESS, Surroundings
from dtl.binary.dwarf.terms import IN_VECTOR_REGISTER as IN_VECTOR_REGISTER
from dtl.binary.dwarf.terms import OPTIMIZED_AWAY, Piece, Pieces
from dtl.lang import types
from dtl.lang.types import Floating, Integer, Struct, Type
from dtl.providers import steps
from dtl.providers.base import Argument
from dtl.providers.located import Located
from dtl.providers.pid import spreading
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.code import is_clone
from dtl.providers.pid.compilers import takes_go_dictionary
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.go_convention import GoRegisters
from dtl.providers.pid.liveness import Fate, fate_at_entry
from dtl.providers.pid.signature import Signature, has_location, is_aggregate, is_in_frame, shape
from dtl.providers.pid.target import Place
from dtl.providers.steps import Value
from dtl.unwind.rules import Kind
from dtl.unwind.tables import unwind_table

_BY_VALUE = "is passed by value, and dtl cannot tell in which registers; read those as arg0 to arg9"
_NOT_YET = "has a location only once the prologue has run; read its register as arg0 to arg9"
_CONSTANT = (
    "was optimized away, and the constant that stands for it is either what every caller passes "
    "or what the function assigns to it"
)
_UNLISTED = "is left out of the debug information; read it as arg0 to arg9"
_UNNUMBERED = (
    "follows unnamed parameters that the debug information leaves out, so its number is not "
    "known; read it as arg0 to arg9"
)
_LONGEST_PROLOGUE = 256  # bytes


class Parameter(NamedTuple):
    name: str
    type: Type
    operand: Operand | None  # gives the value, or the address of a struct
    lack: str = ""  # why there is no operand, as a sentence less its subject
    pieces: Pieces = ()  # for a value that no one operand gives

    @property
    def location(self) -> Pieces:
        if self.operand:
            return terms.of_operand(
                self.operand, self.type.size, is_address=is_aggregate(self.type)
            )
        return self.pieces or terms.missing(self.type.size, self.lack)

    def value(self, slot: int) -> Value:
        size = 8 if is_aggregate(self.type) else min(self.type.size, 8) or 8
        return Value(slot, self.operand, size, isinstance(self.type, Integer) and self.type.signed)


def typed_parameters(analysis: Analysis, place: Place) -> Sequence[Argument]:
    """The args[] of an entry or inline probe."""
    sites = [parameters(analysis, address, place.origin) for address in place.addresses]
    same = (each for each in sites if len(each) == len(sites[0]))
    columns = list(zip(*same, strict=True))[: steps.TYPED_ARGS]
    return [argument(each)._replace(doubt="" if place.origin else _doubt(each)) for each in columns]


def _doubt(sites: Sequence[Parameter]) -> str:
    """`f(p) { p = 9; ... }` gets the same DWARF as a function that is only ever called with 9."""
    is_constant = any(each.operand and not each.operand.base for each in sites)
    return f"{sites[0].name} {_CONSTANT}" if is_constant else ""


def argument(sites: Sequence[Parameter]) -> Argument:
    """It is unavailable if no site has it. Where some do, the others fault when they fire."""
    if any(each.pieces for each in sites):
        return located(sites)
    first, is_there = sites[0], any(each.operand for each in sites)
    return Argument(first.type, unavailable="" if is_there else f"{first.name} {first.lack}")


def located(sites: Sequence[Parameter], advice: Callable[[], str] = str) -> Argument:
    """The same, for a value that a clause is to get by itself."""
    first, had = sites[0], [each.location for each in sites if not terms.lack_of(each.location)]
    holes = tuple(tuple((p.start, p.end, p.lack) for p in each if not p.term) for each in had)
    return Argument(
        first.type,
        unavailable="" if had else f"{first.name} {terms.lack_of(first.location)}",
        located=Located(all(map(terms.address_of, had)), holes, advice, len(had) == len(sites)),
    )


def parameters(analysis: Analysis, address: int, origin: str = "") -> list[Parameter]:
    """Those of the function at an address; with `origin`, of that function's copy there."""

    def read(info: DebugInfo) -> list[Parameter]:
        if origin:
            row = next(row for row in info.catalogue.copies[origin] if row.address == address)
            return _Reader(Signature(analysis, info, info.catalogue.entry(row), address)).inlined()
        signature = Signature.at(analysis, info, address)
        if signature is None:
            return []
        return _Reader(signature).of_go() if signature.is_go else _Reader(signature).at_entry

    info = debug_info(analysis.module)
    return info.attempt(lambda: read(info), []) if info else []


def misplaced(analysis: Analysis, entry: int) -> list[int] | None:
    """Each N for which argN may not hold what the declaration suggests; None without types."""

    def read(info: DebugInfo) -> list[int] | None:
        signature = Signature.at(analysis, info, entry)
        return _Reader(signature).misplaced() if signature and signature.has_types else None

    info = debug_info(analysis.module)
    return info.attempt(lambda: read(info), None) if info else None


class _Reader:
    def __init__(self, signature: Signature) -> None:
        self._signature, self._address = signature, signature.address
        self._analysis, self._info = signature.analysis, signature.info
        self._arch = self._analysis.code.arch
        self._around = Surroundings(self._arch.dwarf, self._frame_base, self._cfa)
        self._compiled = [compiled for _, compiled in signature.parameters]
        self._declared = [
            Parameter(each.name or f"parameter {number}", self._info.types.of(each), None)
            for number, (each, _) in enumerate(signature.parameters)
        ]

    def inlined(self) -> list[Parameter]:
        return [
            self._placed(n, self._locate(n), OPTIMIZED_AWAY, partial(self._pieces, n))
            for n in range(len(self._declared))
        ]

    def _placed(
        self, n: int, operand: Operand | None, lack: str, spread: Callable[[], Pieces]
    ) -> Parameter:
        """`lack` is the reason for an integer or a pointer that has no operand."""
        declared = self._declared[n]
        if operand:
            return declared._replace(operand=operand)
        pieces = spread()
        if not terms.lack_of(pieces):
            return declared._replace(pieces=pieces)
        is_floating = (
            isinstance(declared.type, Floating) or terms.lack_of(pieces) == IN_VECTOR_REGISTER
        )
        is_gone = self._signature.is_optimized_by_llvm and not has_location(self._compiled[n])
        if not is_gone and is_floating:
            lack = IN_VECTOR_REGISTER
        elif not is_gone and is_aggregate(declared.type) and lack != OPTIMIZED_AWAY:
            lack = _BY_VALUE
        return declared._replace(lack=lack)

    # C, C++ and Rust

    @cached_property
    def at_entry(self) -> list[Parameter]:
        found = []
        for n, operand in enumerate(self._located):
            passed = self._passed[n] if self._keeps_places else None
            if passed and not (operand and self._is_incoming(operand)):
                operand = passed if self._is_delivered(n) else None
            lack = _NOT_YET if is_in_frame(self._compiled[n]) else OPTIMIZED_AWAY
            found.append(self._placed(n, operand, lack, partial(self._spread, n)))
        return found

    def _spread(self, n: int) -> Pieces:
        """Where a parameter is at the entry, if no one operand says that."""
        signature, kind = self._signature, self._declared[n].type
        is_optimized = signature.is_optimized_by_llvm
        if signature.is_rust and not self._is_conventional and not is_optimized:
            kinds = [each.type for each in self._declared]
            return spreading.by_rust(signature, kinds, n)
        if not is_aggregate(kind):
            return ()
        is_spilled = is_in_frame(self._compiled[n]) and not signature.is_open_to_llvm
        if self._keeps_places and not self._passed[n]:
            pieces = spreading.by_c(self._arch, *self._shapes, n)
            if is_spilled or not is_optimized:
                return pieces
            # LLVM's callers leave out a part that goes unused.
            filled = tuple(map(self._if_read, pieces))
            if not signature.is_open_to_llvm and not terms.lack_of(filled):
                return filled
        pieces = tuple(spreading.incoming(self._arch, self._pieces(n)))
        return self._pointed_to_later(n) or pieces if terms.lack_of(pieces) else pieces

    def _pointed_to_later(self, n: int) -> Pieces:
        """A list may start only after the prologue, with an address that came in a register."""
        compiled = self._compiled[n]
        listed = expressions.locations(compiled, codes.LOCATION) if compiled else []
        first = min((start for start, _, _ in listed), default=0)
        if not self._address < first < self._address + _LONGEST_PROLOGUE:
            return ()
        pieces = self._pieces(n, first)
        address = terms.address_of(pieces)
        if address is None or address not in map(terms.register, self._arch.arguments):
            return ()
        run = self._analysis.code.decode(self._address, first)
        is_kept = all(
            i.flow is Flow.NEXT and not self._arch.use(i, address.name).writes for i in run
        )
        return pieces if is_kept else ()

    def _if_read(self, piece: Piece) -> Piece:
        if (
            piece.term
            and fate_at_entry(self._analysis, self._address, piece.term.name) != Fate.READ
        ):
            return Piece(piece.start, piece.bits, lack=OPTIMIZED_AWAY)
        return piece

    def misplaced(self) -> list[int]:
        signature, found = self._signature, [each.operand for each in self.at_entry]
        pairs = [(self._number(p), p == f) for p, f in zip(self._passed, found, strict=True) if p]
        if self._keeps_places:
            return [number for number, is_there in pairs if not is_there and number is not None]
        if not self._is_conventional and not signature.is_marked_changed and not self._lacks_any:
            return []
        confirmed = {number for number, is_there in pairs if is_there}
        return [number for number in range(steps.ARGS) if number not in confirmed]

    def _number(self, passed: Operand) -> int | None:
        """The N of the argN that reads a place of the calling convention."""
        registers = self._arch.arguments
        if passed.base in registers:
            return registers.index(passed.base)
        word = (passed.displacement - self._arch.stack_arguments) // 8
        return len(registers) + word if passed.memory else None

    @cached_property
    def _passed(self) -> list[Operand | None]:
        """Where C's convention has each parameter."""
        return self._arch.place_arguments(*self._shapes)

    @cached_property
    def _shapes(self) -> tuple[list[Shape], Shape]:
        """Of the parameters, and of the result."""
        signature = self._signature
        pairs = zip(self._declared, signature.parameters, strict=True)
        shapes = [shape(each.type, entry) for each, (entry, _) in pairs]
        return shapes, shape(self._info.types.of(signature.function), signature.function)

    @cached_property
    def _is_conventional(self) -> bool:
        """Whether `_passed` applies. Rust has no fixed rules for anything but scalars."""
        signature = self._signature
        if signature.has_own_convention:
            return False
        holders = [*(entry for entry, _ in signature.parameters), signature.function]
        for holder in holders:
            kind = self._info.types.of(holder)
            # A result moves the parameters only if it goes by address, as one in between may.
            may_go_by_address = 8 < kind.size <= 16 and not spreading.is_rust_pair(kind)
            moves_others = holder is not signature.function or may_go_by_address
            if signature.is_rust and is_aggregate(kind) and moves_others:
                return False
            is_opaque = isinstance(kind, Struct) and not kind.complete
            if is_opaque and not shape(kind, holder).by_reference:
                return False
        return True

    @property
    def _lacks_any(self) -> bool:
        pairs = zip(self._declared, self._compiled, strict=True)
        return any(each.type.size and not has_location(compiled) for each, compiled in pairs)

    @cached_property
    def _keeps_places(self) -> bool:
        """Whether every parameter has the place that the convention gives it."""
        signature = self._signature
        if not self._is_conventional or is_clone(signature.name):
            return False
        if not signature.is_open_to_llvm:
            return not signature.is_marked_changed
        # One dropped or split parameter moves all that follow, so each needs a witness.
        return not self._lacks_any and all(
            located == passed if located else self._is_delivered(n)
            for n, (located, passed) in enumerate(zip(self._located, self._passed, strict=True))
            if passed
        )

    def _is_delivered(self, n: int) -> bool:
        """Whether callers fill a parameter's conventional place. LLVM's do not, if it is unused."""
        signature, passed, compiled = self._signature, self._passed[n], self._compiled[n]
        if not signature.is_optimized_by_llvm or passed is None:
            return True
        if passed.base == self._arch.sp:
            if is_in_frame(compiled) or (has_location(compiled) and not passed.memory):
                return True
            return self._analysis.body(self._address).reads_stack(passed.displacement)
        if is_in_frame(compiled) and not signature.is_open_to_llvm:
            return True
        return fate_at_entry(self._analysis, self._address, passed.base) is Fate.READ

    def _is_incoming(self, operand: Operand) -> bool:
        """Whether it is a place that a caller fills, and not a constant or a sum."""
        return operand.base == self._arch.sp or operand in map(Operand, self._arch.arguments)

    @cached_property
    def _located(self) -> list[Operand | None]:
        """What DWARF says of each parameter, where that can be true at the entry."""
        found = []
        for n in range(len(self._declared)):
            operand = self._locate(n)
            if operand and operand.base == self._arch.sp:
                # The frame has yet to be made, and LLVM's lone locations assume that it has been.
                compiled, by_llvm = self._compiled[n], self._signature.is_optimized_by_llvm
                is_early = by_llvm and not (compiled and locations.is_listed(compiled))
                if is_early or operand.displacement < self._arch.stack_arguments:
                    operand = None
            elif operand and operand.base not in ("", self._arch.pc):
                # For `n += 1` as the first statement, LLVM gives only the sum, even at the entry.
                is_sum = not operand.memory and not self._is_incoming(operand)
                is_stale = is_sum and self._signature.is_optimized_by_llvm
                operand = None if is_stale or operand.base not in self._arch.arguments else operand
            found.append(operand)
        return found

    # Go

    def of_go(self) -> list[Parameter]:
        """Old releases do not list unnamed parameters. A gap in the registers gives them away."""
        registers, found = GoRegisters(self._arch), []
        hidden = int(takes_go_dictionary(self._signature.name))
        is_numbered = True
        for n, declared in enumerate(self._declared):
            operand, first = self._locate(n), registers.used
            listed = spreading.registers_of(self._pieces(n)) if is_aggregate(declared.type) else []
            leading = Operand(listed[0]) if listed else operand
            if leading and leading in map(Operand, registers.names[first:]):
                registers.used = registers.names.index(leading.base)
                if gap := registers.used - first:
                    gap, hidden = gap - hidden, 0
                if gap:
                    found.append(Parameter("an unnamed parameter", types.INT64, None, _UNLISTED))
                    is_numbered &= gap == 1
            taken = registers.take(declared.type)
            if taken is None:
                operand = operand if operand and operand.base == self._arch.sp else None
            elif operand not in [Operand(name) for name in taken]:
                operand = None  # the slot to which a register is spilled is not filled yet
            is_confirmed = bool(listed) and taken == tuple(listed)
            spread = partial(spreading.by_go, declared.type, listed)
            if not is_confirmed:
                spread = partial(self._by_go_convention, n if len(found) == n else None)
            each = self._placed(n, operand, OPTIMIZED_AWAY, spread)
            found.append(each if is_numbered else declared._replace(lack=_UNNUMBERED))
        return found

    def _by_go_convention(self, n: int | None) -> Pieces:
        """None is for a parameter that follows a gap."""
        from dtl.providers.pid.go_frame import GoFrame

        return () if n is None else GoFrame(self._signature).parameter(n)

    # DWARF

    def _locate(self, n: int) -> Operand | None:
        compiled, kind = self._compiled[n], self._declared[n].type
        if compiled is None:
            return None
        found = locations.locate(compiled, codes.LOCATION, self._address, self._around)
        if found is None:
            return None
        if found.base == FILE_ADDRESS:
            found = found._replace(
                base=self._arch.pc, displacement=found.displacement - self._address
            )
        if is_aggregate(kind):
            return found._replace(memory=False) if found.memory else None
        return found if kind.size <= 8 else None

    def _pieces(self, n: int, address: int = 0) -> Pieces:
        from dtl.providers.pid import frames
        from dtl.providers.pid.compiled import compiled_at

        compiled, kind = self._compiled[n], self._declared[n].type
        function = compiled_at(self._analysis, self._info, self._address) if compiled else None
        if compiled is None or function is None:
            return ()
        return frames.locate(function, compiled, kind, address or self._address, entering=True)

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
