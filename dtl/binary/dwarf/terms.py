"""Where a value is at one instruction: pieces, each a term over registers and memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dtl.arch.base import Operand
from dtl.base.tuples import NamedTuple

OPTIMIZED_AWAY = "was optimized away"
IN_VECTOR_REGISTER = "is in a floating-point register, which a probe cannot read"

CONSTANT, REGISTER, ENTRY, LOAD = "constant", "register", "entry", "load"

_WORD = (1 << 64) - 1


class Term(NamedTuple):
    """A number of 64 bits. It is one of:

    CONSTANT    `number`
    REGISTER    the register `name`, plus `number`
    ENTRY       what the register `name` held at the function's entry. The operands are the
                address at which it was recorded, and the frame's CFA
    LOAD        `number` bytes at the address that the operand gives
    or else a member of enum operation_code, in lower case, on two operands.
    """

    kind: str
    number: int = 0
    name: str = ""
    operands: tuple[Term, ...] = ()
    weight: int = 1  # how many terms it is made of

    def walk(self) -> Iterator[Term]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


def constant(number: int) -> Term:
    return Term(CONSTANT, number & _WORD)


def register(name: str, offset: int = 0) -> Term:
    return Term(REGISTER, offset & _WORD, name)


def combined(kind: str, *operands: Term, number: int = 0, name: str = "") -> Term:
    return Term(kind, number, name, operands, 1 + sum(each.weight for each in operands))


def load(address: Term, size: int = 8) -> Term:
    return combined(LOAD, address, number=size)


def offset(term: Term, amount: int) -> Term:
    if term.kind in (CONSTANT, REGISTER):
        return term._replace(number=term.number + amount & _WORD)
    return combined("add", term, constant(amount)) if amount else term


def signed(number: int) -> int:
    return number - (number >> 63 << 64)


class Piece(NamedTuple):
    """Some bits of a value. Those that no piece covers are padding."""

    start: int
    bits: int
    term: Term | None = None
    memory: bool = False  # the term is the address of the bits, and not the bits themselves
    lack: str = ""  # why there is no term, as a sentence less its subject

    @property
    def end(self) -> int:
        return self.start + self.bits


Pieces = tuple[Piece, ...]


def missing(size: int, lack: str) -> Pieces:
    return (Piece(0, 8 * size, lack=lack),)


def in_registers(parts: Iterable[tuple[int, int, str]]) -> Pieces:
    """Each part is an offset, a size and a general register; "" stands for a vector register."""
    return tuple(
        Piece(8 * at, 8 * size, register(name))
        if name
        else Piece(8 * at, 8 * size, lack=IN_VECTOR_REGISTER)
        for at, size, name in parts
    )


def of_operand(operand: Operand, size: int, *, is_address: bool) -> Pieces:
    term = register(operand.base, operand.displacement) if operand.base else None
    term = term or constant(operand.displacement)
    if operand.scaled:
        index = combined("multiply", register(operand.scaled), constant(operand.scale))
        term = combined("add", term, index)
    if is_address and operand.memory:
        term = load(term)
    return (Piece(0, 8 * size, term, is_address or operand.memory),)


def address_of(pieces: Pieces) -> Term | None:
    """Of a value that lies whole in memory."""
    return pieces[0].term if len(pieces) == 1 and pieces[0].memory else None


def lack_of(pieces: Pieces) -> str:
    """Why nothing of a value can be read, or ""."""
    if any(each.term for each in pieces):
        return ""
    reasons = [each.lack for each in pieces if each.lack != OPTIMIZED_AWAY]
    return reasons[0] if reasons else OPTIMIZED_AWAY


def terms_of(pieces: Pieces) -> Iterator[Term]:
    return (inner for each in pieces if each.term for inner in each.term.walk())
