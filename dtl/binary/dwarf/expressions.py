"""Runs DWARF's location expressions on terms instead of numbers, which gives a value's pieces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

from dtl.base import cache
from dtl.base.tuples import NamedTuple
from dtl.binary.address_cache import Note
from dtl.binary.dwarf import codes, forms, terms
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.terms import OPTIMIZED_AWAY, Piece, Pieces, Term, combined, constant
from dtl.binary.dwarf.units import Unit
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import sleb, uleb

_UNUSUAL = "has a location that dtl cannot follow"
_THREAD_LOCAL = "is thread-local; read it as MODULE`NAME"
_FLOATING = "is worked out in floating point, which a probe cannot do"
_MOST_STEPS = 2000  # of one expression, on all its paths
_MOST_BRANCHES = 8  # one within another
_HEAVIEST = 160  # terms in a term
_WORD = (1 << 64) - 1

_ADDR, _DEREF, _CONSTU, _CONSTS, _DUP, _DROP, _OVER, _PICK = 3, 6, 16, 17, 18, 19, 20, 21
_SWAP, _ROT, _ABS, _NEG, _NOT, _PLUS_UCONST, _BRA, _SKIP = 22, 23, 25, 31, 32, 35, 40, 47
_DIV, _MOD, _SHR, _SHRA, _EQ, _GE, _GT, _LE, _LT, _NE = 27, 29, 37, 38, 41, 42, 43, 44, 45, 46
_LIT0, _REG0, _BREG0, _REGX, _FBREG, _BREGX, _PIECE = 0x30, 0x50, 0x70, 0x90, 0x91, 0x92, 0x93
_DEREF_SIZE, _NOP, _CFA, _BIT_PIECE, _IMPLICIT, _STACK_VALUE = 0x94, 0x96, 0x9C, 0x9D, 0x9E, 0x9F
_ADDRX, _CONSTX, _ENTRY_VALUE, _CONST_TYPE, _REGVAL_TYPE = 0xA1, 0xA2, 0xA3, 0xA4, 0xA5
_TLS, _IMPLICIT_POINTER, _DEREF_TYPE, _CONVERT, _REINTERPRET = 0x9B, 0xA0, 0xA6, 0xA8, 0xA9
_UNINITIALIZED, _PARAMETER_REF, _VARIABLE_VALUE = 0xF0, 0xFA, 0xFD
# GNU's forerunners of DWARF 5's operations.
_STANDARD = {0xE0: _TLS, 0xF7: _CONVERT, 0xF9: _REINTERPRET, 0xFB: _ADDRX, 0xFC: _CONSTX}
_STANDARD |= {0xF2: _IMPLICIT_POINTER, 0xF3: _ENTRY_VALUE, 0xF4: _CONST_TYPE}
_STANDARD |= {0xF5: _REGVAL_TYPE, 0xF6: _DEREF_TYPE}
_PLAIN = {26: "and", 28: "subtract", 30: "multiply", 33: "or", 34: "add", 36: "left", 39: "xor"}
_BINARY = frozenset((*_PLAIN, _DIV, _MOD, _SHR, _SHRA, *range(_EQ, _NE + 1)))

# The operands of each operation: a size in bytes, negative if signed; "u" and "s" for LEB128;
# "o" for an offset into a section; and "U" or "B" for a block whose length is a "u" or a byte.
_OPERANDS: dict[int, Sequence[int | str]] = {
    **dict.fromkeys((*_BINARY, _DEREF, _DUP, _DROP, _OVER, _SWAP, _ROT, _ABS, _NEG, _NOT), ""),
    **dict.fromkeys((*range(_LIT0, _BREG0), _NOP, _CFA, _STACK_VALUE, _TLS, _UNINITIALIZED), ""),
    **{8 + n: (size,) for n, size in enumerate((1, -1, 2, -2, 4, -4, 8, -8))},
    **dict.fromkeys((_CONSTU, _PLUS_UCONST, _REGX, _PIECE, _ADDRX, _CONSTX), "u"),
    **dict.fromkeys((_CONSTS, _FBREG, *range(_BREG0, _REGX)), "s"),
    _ADDR: (8,),
    _PICK: (1,),
    _BRA: (-2,),
    _SKIP: (-2,),
    _DEREF_SIZE: (1,),
    _BREGX: "us",
    _BIT_PIECE: "uu",
    _IMPLICIT: "U",
    _ENTRY_VALUE: "U",
    _IMPLICIT_POINTER: "os",
    _CONST_TYPE: "uB",
    _REGVAL_TYPE: "uu",
    _DEREF_TYPE: (1, "u"),
    _CONVERT: "u",
    _REINTERPRET: "u",
    _PARAMETER_REF: (4,),
    _VARIABLE_VALUE: "o",
}
_BYTE_SIZE, _ENCODING, _FLOATS, _SIGNED = 0x0B, 0x3E, (3, 4), (5, 6)


class Unavailable(Exception):
    """Its message says why, as a sentence less its subject."""


class Frame(Protocol):
    """What an expression can refer to. Each method may raise Unavailable."""

    def register(self, number: int) -> Term: ...

    def entry_value(self, number: int) -> Term: ...

    def base(self) -> Term: ...

    def cfa(self) -> Term: ...

    def in_file(self, address: int) -> Term: ...


class _Operation(NamedTuple):
    code: int
    numbers: list[int]
    block: bytes
    end: int


class _Value(NamedTuple):
    """The term is extended to 64 bits as the type says."""

    term: Term
    size: int = 8
    signed: bool | None = None  # None for DWARF's generic type


def _decode(data: bytes, position: int, offset_size: int) -> _Operation:
    code, position = _STANDARD.get(data[position], data[position]), position + 1
    if code not in _OPERANDS:
        raise Unavailable(_UNUSUAL)
    numbers, block = [], b""
    for kind in _OPERANDS[code]:
        size = {"o": offset_size, "B": 1}.get(kind) if isinstance(kind, str) else kind
        if size:
            raw, position = data[position : position + abs(size)], position + abs(size)
            number = int.from_bytes(raw, "little", signed=size < 0)
        else:
            number, position = (sleb if kind == "s" else uleb)(data, position)
        if kind in ("U", "B"):
            block, position = data[position : position + number], position + number
        numbers.append(number)
    if position > len(data):
        raise CorruptFile("an expression is cut short")
    return _Operation(code, numbers, block, position)


def _register_of(operation: _Operation) -> int | None:
    if _REG0 <= operation.code < _BREG0:
        return operation.code - _REG0
    return operation.numbers[0] if operation.code in (_REGX, _REGVAL_TYPE) else None


def _fitted(term: Term, size: int, signed: bool | None) -> _Value:
    if size < 8:
        spare = constant(64 - 8 * size)
        term = combined("right_signed" if signed else "right", combined("left", term, spare), spare)
    return _Value(term, size, signed)


def _choice(condition: Term, then: Term, otherwise: Term) -> Term:
    mask = combined("subtract", combined("equal", condition, constant(0)), constant(1))
    return combined("xor", otherwise, combined("and", combined("xor", then, otherwise), mask))


def _arithmetic(code: int, left: _Value, right: _Value) -> _Value:
    first, second, is_signed = left.term, right.term, left.signed is not False
    if code >= _EQ:
        if code in (_GT, _LE):
            first, second = second, first
        kind = "equal" if code in (_EQ, _NE) else "less_signed" if is_signed else "less"
        holds = combined(kind, first, second)
        return _Value(combined("xor", holds, constant(1)) if code in (_GE, _LE, _NE) else holds)
    if code in (_SHR, _SHRA):
        first = _fitted(first, left.size, code == _SHRA).term
        kind = "right" if code == _SHR else "right_signed"
    elif code == _DIV:
        kind = "divide_signed" if is_signed else "divide"
    elif code == _MOD:
        if left.signed:  # DWARF does not say which way it rounds, and debuggers differ from C
            raise Unavailable(_UNUSUAL)
        kind = "remainder"
    else:
        kind = _PLAIN[code]
    if kind in ("add", "subtract") and second.kind == terms.CONSTANT:
        result = terms.offset(first, second.number if kind == "add" else -second.number)
    else:
        result = combined(kind, first, second)
    return _fitted(result, left.size, left.signed)


class _Machine:
    """Runs the expression of one piece. A branch is followed both ways."""

    def __init__(self, unit: Unit, data: bytes, frame: Frame) -> None:
        self._unit, self._data, self._frame = unit, data, frame
        self._steps = _MOST_STEPS

    def run(self, position: int, stack: list[_Value], depth: int = 0) -> tuple[Term, bool]:
        """Gives the term, and whether it is an address."""
        while position < len(self._data):
            operation = _decode(self._data, position, self._unit.offset_size)
            code, position = operation.code, operation.end
            self._steps -= 1
            if self._steps < 0 or (stack and stack[-1].term.weight > _HEAVIEST):
                raise Unavailable(_UNUSUAL)
            if code in (_SKIP, _BRA) and position + operation.numbers[0] < 0:
                raise CorruptFile("an expression jumps out of itself")
            if code == _SKIP:
                position += operation.numbers[0]
            elif code == _BRA:
                return self._fork(position, operation.numbers[0], stack, depth)
            elif code == _STACK_VALUE:
                return self._last(position, stack[-1].term), False
            elif code != _REGVAL_TYPE and (number := _register_of(operation)) is not None:
                return self._last(position, self._frame.register(number)), False
            else:
                self._step(operation, stack)
        if not stack:
            raise Unavailable(OPTIMIZED_AWAY)
        return self._last(position, stack[-1].term), True

    def _last(self, position: int, term: Term) -> Term:
        rest = self._data[position:]
        if rest == bytes([_UNINITIALIZED]):
            raise Unavailable("has no value yet")
        if rest or term.weight > _HEAVIEST:
            raise Unavailable(_UNUSUAL)
        return term

    def _fork(self, position: int, jump: int, stack: list[_Value], depth: int) -> tuple[Term, bool]:
        if depth == _MOST_BRANCHES:
            raise Unavailable(_UNUSUAL)
        condition = stack.pop().term
        then, otherwise = (self.run(at, [*stack], depth + 1) for at in (position + jump, position))
        if then[1] != otherwise[1]:
            raise Unavailable(_UNUSUAL)
        return self._last(len(self._data), _choice(condition, then[0], otherwise[0])), then[1]

    def _step(self, operation: _Operation, stack: list[_Value]) -> None:
        code, numbers = operation.code, operation.numbers
        if code in _BINARY:
            right = stack.pop()
            stack.append(_arithmetic(code, stack.pop(), right))
        elif code in (_DUP, _OVER, _PICK):
            stack.append(stack[-1 - (numbers[0] if code == _PICK else code == _OVER)])
        elif code == _DROP:
            stack.pop()
        elif code == _SWAP:
            stack[-2:] = stack[-1], stack[-2]
        elif code == _ROT:
            stack[-3:] = stack[-1], stack[-3], stack[-2]
        elif code in (_DEREF, _DEREF_SIZE, _DEREF_TYPE):
            size = numbers[0] if numbers else 8
            if not 0 < size <= 8:
                raise Unavailable(_UNUSUAL)
            loaded = terms.load(stack.pop().term, size)
            stack.append(self._typed(loaded, numbers[1] if code == _DEREF_TYPE else 0))
        elif code in (_CONVERT, _REINTERPRET):
            stack.append(self._typed(stack.pop().term, numbers[0]))
        elif code in (_NEG, _NOT, _ABS, _PLUS_UCONST):
            top = stack.pop()
            stack.append(_fitted(self._unary(operation, top), top.size, top.signed))
        elif code != _NOP:
            stack.append(self._pushed(operation))

    def _unary(self, operation: _Operation, top: _Value) -> Term:
        term, negated = top.term, combined("subtract", constant(0), top.term)
        if operation.code == _PLUS_UCONST:
            return terms.offset(term, operation.numbers[0])
        if operation.code == _NOT:
            return combined("xor", term, constant(-1))
        if operation.code == _NEG:
            return negated
        sign = combined("right_signed", term, constant(63))
        return (
            term if top.signed is False else combined("subtract", combined("xor", term, sign), sign)
        )

    def _pushed(self, operation: _Operation) -> _Value:
        code, numbers, frame = operation.code, operation.numbers, self._frame
        if code == _CONST_TYPE:
            return self._typed(constant(int.from_bytes(operation.block, "little")), numbers[0])
        if code == _REGVAL_TYPE:
            return self._typed(frame.register(numbers[0]), numbers[1])
        if code == _ENTRY_VALUE:
            inner = _decode(operation.block, 0, self._unit.offset_size)
            number = _register_of(inner)
            if number is None or inner.end < len(operation.block):
                raise Unavailable(OPTIMIZED_AWAY)  # it is what some memory held at the entry
            kind = inner.numbers[1] if inner.code == _REGVAL_TYPE else 0
            return self._typed(frame.entry_value(number), kind)
        if _LIT0 <= code < _REG0:
            term = constant(code - _LIT0)
        elif _DEREF < code <= _CONSTS:
            term = constant(numbers[0])
        elif _BREG0 <= code < _REGX or code == _BREGX:
            number = numbers[0] if code == _BREGX else code - _BREG0
            term = terms.offset(frame.register(number), numbers[-1])
        elif code in (_FBREG, _CFA):
            term = terms.offset(frame.base(), numbers[0]) if code == _FBREG else frame.cfa()
        elif code == _CONSTX:
            term = constant(self._unit.indexed_address(numbers[0]))
        elif code in (_ADDR, _ADDRX):
            term = frame.in_file(
                numbers[0] if code == _ADDR else self._unit.indexed_address(*numbers)
            )
        else:
            raise Unavailable(_THREAD_LOCAL if code == _TLS else OPTIMIZED_AWAY)
        return _Value(term)

    def _typed(self, term: Term, position: int) -> _Value:
        if not position:
            return _Value(term)
        entry = Die(self._unit, position)
        size, encoding = entry.number(_BYTE_SIZE) or 0, entry.number(_ENCODING)
        if encoding in _FLOATS or not 0 < size <= 8:
            raise Unavailable(_FLOATING if encoding in _FLOATS else _UNUSUAL)
        if entry.name.endswith("signed_1"):  # LLVM's type of one bit, which claims a whole byte
            term = combined("and", term, constant(1))
            term = combined("subtract", constant(0), term) if encoding in _SIGNED else term
        return _fitted(term, size, encoding in _SIGNED)


def of_bytes(data: bytes, start: int, bits: int) -> Iterator[Piece]:
    for at in range(0, bits, 64):
        word = data[at // 8 : at // 8 + 8]
        known = min(bits - at, 8 * len(word))
        if known:
            yield Piece(start + at, known, constant(int.from_bytes(word, "little")))
        if known < min(bits - at, 64):
            yield Piece(start + at + known, bits - at - known, lack=OPTIMIZED_AWAY)
            return


def _part(
    unit: Unit, data: bytes, frame: Frame, start: int, bits: int, skip: int
) -> Iterator[Piece]:
    """`skip` is the number of bits to drop from the low end of what the expression gives."""
    try:
        if data[:1] == bytes([_IMPLICIT]) and not skip:
            yield from of_bytes(_decode(data, 0, unit.offset_size).block, start, bits)
            return
        term, memory = _Machine(unit, data, frame).run(0, [])
    except Unavailable as reason:
        yield Piece(start, bits, lack=str(reason))
        return
    if memory and not (start | bits | skip) % 8:
        yield Piece(start, bits, terms.offset(term, skip // 8), memory=True)
        return
    known = max(min(bits, 64 - skip), 0)
    if known:
        term = terms.load(term, (skip + known + 7) // 8) if memory else term
        yield Piece(start, known, combined("right", term, constant(skip)) if skip else term)
    if known < bits:
        yield Piece(start + known, bits - known, lack=OPTIMIZED_AWAY)


def evaluate(unit: Unit, data: bytes, frame: Frame, size: int) -> Pieces:
    """The pieces of a value of `size` bytes. Raises one of files.MALFORMED on damage."""
    found: list[Piece] = []
    position = first = start = 0
    try:
        while position < len(data) and start < 8 * size:
            operation = _decode(data, position, unit.offset_size)
            if operation.code in (_PIECE, _BIT_PIECE):
                bits, skip = (*operation.numbers, 0)[:2]
                bits = min(bits * (8 if operation.code == _PIECE else 1), 8 * size - start)
                found += _part(unit, data[first:position], frame, start, bits, skip) if bits else ()
                first, start = operation.end, start + bits
            position = operation.end
    except Unavailable as reason:
        return terms.missing(size, str(reason))
    if not first:
        return tuple(_part(unit, data, frame, 0, 8 * size, 0))
    rest = [Piece(start, 8 * size - start, lack=OPTIMIZED_AWAY)] if start < 8 * size else []
    return (*found, *rest)


def locations(entry: Die, attribute: int) -> list[tuple[int, int, bytes]]:
    """The (start, end, expression) of each, from the cache if the list was decoded before."""
    if attribute not in entry.attributes:
        return []
    if (single := entry.block(attribute)) is not None:
        return [(0, _WORD, single)]
    unit, value = entry.unit, entry.attributes[attribute]

    def decode() -> Iterator[Note]:
        from dtl.binary.dwarf.decoding import location_list

        for start, end, expression in location_list(unit, value):
            if start <= end:
                yield min(start, _WORD), min(end, _WORD), 0, expression.hex()

    key = int(cache.digest(repr((unit.offset, value)).encode())[:16], 16)
    notes = unit.sections.module.address_cache("location-lists").at(key, decode)
    return [(start, end, bytes.fromhex(text)) for start, end, _, text in notes]


def expression_at(entry: Die, attribute: int, address: int, *, entering: bool) -> bytes:
    """gcc gives an empty range to what holds only until a statement with no instruction has run.
    That is the value that is wanted when the function is `entering`."""
    here = (
        expression
        for start, end, expression in locations(entry, attribute)
        if start <= address < end or (entering and start == address == end)
    )
    return next(here, b"")


def pieces_at(variable: Die, address: int, frame: Frame, size: int, *, entering: bool) -> Pieces:
    """Of a variable or a parameter, while the instruction at an address is about to run."""
    for entry in variable.lineage():
        if codes.CONST_VALUE in entry.attributes:
            return tuple(of_bytes(_constant_bytes(entry, size), 0, 8 * size))
        if codes.LOCATION in entry.attributes:
            data = expression_at(entry, codes.LOCATION, address, entering=entering)
            return evaluate(entry.unit, data, frame, size)
    return terms.missing(size, OPTIMIZED_AWAY)


def _constant_bytes(entry: Die, size: int) -> bytes:
    form, number = value = entry.attributes[codes.CONST_VALUE]
    if (block := entry.block(codes.CONST_VALUE)) is not None:
        return block
    if form in forms.STRING_INDEXES or form in (forms.STRING, *_STRING_OFFSETS):
        return entry.unit.string(value).encode("utf-8", "surrogateescape") + b"\0"
    size = min(size, 16)
    return (number & (1 << 8 * size) - 1).to_bytes(size, "little")


_STRING_OFFSETS = (0x0E, forms.LINE_STRP, *forms.SUPPLEMENT_STRINGS)
