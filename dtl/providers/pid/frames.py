"""Where a variable is at one instruction, as far as its debug information can be true there.

A lone location, as opposed to a list, is stated for the whole function but assumes that the frame
is whole. So do LLVM's lists in an epilogue.
"""

from __future__ import annotations

from collections.abc import Iterator

from dtl.binary.dwarf import codes, expressions, locations, terms
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.expressions import Unavailable
from dtl.binary.dwarf.terms import Piece, Pieces, Term
from dtl.binary.dwarf.units import is_live
from dtl.lang.types import Array, Struct, Type
from dtl.providers.operations import ENTRY_REGISTERS
from dtl.providers.pid.compiled import Compiled

NOT_YET = "has a location only once the prologue has run"
_NO_FRAME = "lies in the stack frame, which is not whole there"
_NO_CFA = "lies in the stack frame, and no call-frame information says where that is"
_RED_ZONE = {"x86_64": 128}  # bytes below the stack pointer that a signal leaves alone
_MOST_PARTS = 4096


def locate(
    function: Compiled, variable: Die, kind: Type, address: int, *, entering: bool
) -> Pieces:
    """`entering` says that the function, or an inlined copy, is just being entered."""
    frame = _Frame(function, address, is_lone=not locations.is_listed(variable))
    found = expressions.pieces_at(variable, address, frame, kind.size, entering=entering)
    return tuple(frame.checked(each) for each in without_padding(found, kind))


def entry_value(function: Compiled, address: int, register: str) -> Term | None:
    """What a register held at the function's entry, as it can be had at a later address."""
    try:
        return _Frame(function, address, is_lone=False).entry_value(
            function.arch.dwarf.index(register)
        )
    except Unavailable:
        return None


def without_padding(pieces: Pieces, kind: Type) -> Iterator[Piece]:
    for each in pieces:
        if each.term or len(pieces) == 1 or _holds_data(kind, each.start, each.end):
            yield each


def _holds_data(whole: Type, start: int, end: int) -> bool:
    pending = [(whole, 0, 8 * whole.size)]
    for _ in range(_MOST_PARTS):
        if not pending:
            return False
        kind, at, bits = pending.pop()
        if at >= end or at + bits <= start:
            continue
        if isinstance(kind, Struct) and kind.members:
            pending += [
                (m.type, at + m.bit_offset, m.bits or 8 * m.type.size) for m in kind.members
            ]
        elif isinstance(kind, Array) and (step := 8 * kind.element.size) > end - start:
            first = at + max(start - at, 0) // step * step
            pending += [(kind.element, first + n * step, step) for n in (0, 1)]
        else:
            break
    return True


class _Frame:
    def __init__(self, function: Compiled, address: int, *, is_lone: bool) -> None:
        self._function, self._address, self._is_lone = function, address, is_lone
        self._arch = function.arch
        self._in_base = False

    def _name(self, number: int) -> str:
        if number >= len(self._arch.dwarf):
            raise Unavailable(terms.IN_VECTOR_REGISTER)
        return self._arch.dwarf[number]

    @property
    def _is_early(self) -> bool:
        entry = self._function.entry
        return self._address == entry or entry <= self._address < self._function.prologue_end

    @property
    def _is_whole(self) -> bool:
        return self._function.cfa(self._address) in (self._function.body_cfa, None)

    def register(self, number: int) -> Term:
        name, arch, function = self._name(number), self._arch, self._function
        is_exact = not self._is_lone and not function.is_by_llvm
        if is_exact or name in (*arch.arguments, *arch.results, *arch.scratch):
            return terms.register(name)
        body = function.body_cfa
        is_of_frame = name == arch.sp or (body is not None and name == body.base)
        if not self._is_lone and (not is_of_frame or (name == arch.sp and self._is_early)):
            return terms.register(name)
        if self._is_early and (self._is_lone or not self._is_whole):
            raise Unavailable(NOT_YET)
        if self._is_whole or not (is_of_frame or self._is_leaving):
            return terms.register(name)
        if (
            self._is_lone
            and self._is_leaving
            and body
            and body.base == name
            and body.addend is None
        ):
            return terms.offset(self.cfa(), -body.offset)
        raise Unavailable(_NO_FRAME)

    @property
    def _is_leaving(self) -> bool:
        code = self._function.analysis.code
        exits = self._function.analysis.outline(self._function.entry).exits
        return code.is_entry(self._function.entry) and any(
            each.address == self._address for each in exits
        )

    def base(self) -> Term:
        function = self._function
        if self._in_base:
            raise Unavailable(terms.OPTIMIZED_AWAY)
        data = expressions.expression_at(
            function.die, codes.FRAME_BASE, self._address, entering=False
        )
        self._in_base = True
        first = expressions.evaluate(function.die.unit, data, self, 8)[0]
        self._in_base = False
        if first.term is None:
            raise Unavailable(first.lack)
        return first.term

    def cfa(self) -> Term:
        rule = self._function.cfa(self._address)
        if rule is None:
            raise Unavailable(_NO_CFA)
        found = terms.register(rule.base, rule.offset)
        return found if rule.addend is None else terms.offset(terms.load(found), rule.addend)

    def in_file(self, address: int) -> Term:
        if not is_live(address):
            raise Unavailable(terms.OPTIMIZED_AWAY)
        return terms.register(self._arch.pc, address - self._address)

    def entry_value(self, number: int) -> Term:
        """It is recorded by a probe at the entry, which a loop back to there would mislead."""
        name, function = self._name(number), self._function
        analysis, entry = function.analysis, function.entry
        if not analysis.code.is_entry(entry) or self._arch.place(name) >= ENTRY_REGISTERS:
            raise Unavailable(terms.OPTIMIZED_AWAY)
        stops, loops = analysis.prologue(entry)
        if loops or not stops or name in stops[0].written:
            raise Unavailable(terms.OPTIMIZED_AWAY)
        if entry <= self._address <= entry + stops[0].past:
            return terms.register(name)
        return terms.combined(
            terms.ENTRY, self.cfa(), self.in_file(entry + stops[0].past), name=name
        )

    def checked(self, piece: Piece) -> Piece:
        """A slot of the frame holds nothing before the prologue, and is free after the epilogue."""
        for address in _addresses(piece):
            cfa = self._function.cfa(self._address) if address.name != self._arch.pc else None
            if cfa is None or address.kind != terms.REGISTER or address.name != cfa.base:
                continue
            offset = terms.signed(address.number)
            is_passed = offset >= cfa.offset and not self._function.signature.is_go
            if self._is_lone and not is_passed and self._is_early:
                return Piece(piece.start, piece.bits, lack=NOT_YET)
            if address.name == self._arch.sp and offset < -_RED_ZONE.get(self._arch.name, 0):
                return Piece(piece.start, piece.bits, lack=_NO_FRAME)
        return piece


def _addresses(piece: Piece) -> Iterator[Term]:
    if piece.term and piece.memory:
        yield piece.term
    yield from (each.operands[0] for each in terms.terms_of((piece,)) if each.kind == terms.LOAD)
