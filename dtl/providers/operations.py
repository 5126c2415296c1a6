"""The pieces of a value as rows for c/operations.h, and the hook that records entry values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import (
    Hook,
    Library,
    MapKind,
    MapSpec,
    ProgramKind,
    Uprobes,
    data_map,
    header_unit,
)
from dtl.arch.machines import host
from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import terms
from dtl.binary.dwarf.terms import Piece, Term

_C = header("operations.h")

AFTER_TAIL_CALL = _C["COPY_AFTER_TAIL_CALL"]
LONGEST_COPY = _C["LONGEST_COPY"]
ENTRY_REGISTERS = _C["ENTRY_REGISTERS"]

_CODES = _C.enum("operation_code")
_ZERO, _FIRST_CELL = _C["OPERAND_ZERO"], _C["FIRST_CELL"]
_KEY = _C.struct("operation_key").codec("probe", "copy", "request", "number")
_ROW = _C.struct("operation").codec(
    "constant", "start", "bits", "flag", "code", "to", "left", "right", "is_last"
)
_ENTRY_KEY, _ENTRY = _C.struct("entry_key"), _C.struct("entry_values")

TABLE = MapSpec("operations", MapKind.HASH, _KEY.size, _ROW.size, 1 << 20, transient=True)
# A later set of clauses starts with none, as it may not have seen the latest call in a frame.
ENTRIES = MapSpec(
    "entry_values", MapKind.HASH, _ENTRY_KEY.size, _ENTRY.size, 1 << 17, transient=True
)


class _Operation(NamedTuple):
    code: str
    right: int = _ZERO
    constant: int = 0
    left: int = _ZERO
    to: int = 0
    start: int = 0
    bits: int = 0
    flag: int = 0


def _operand(term: Term, cell: int, out: list[_Operation]) -> tuple[int, int]:
    """An operand and a constant to add to it. The cells from `cell` on are free."""
    if term.kind == terms.CONSTANT:
        return _ZERO, term.number
    if term.kind == terms.REGISTER:
        return host().place(term.name), term.number
    if term.kind == terms.LOAD:
        address = _operand(term.operands[0], cell, out)
        out.append(_Operation("load", *address, to=cell, bits=8 * term.number))
        return _FIRST_CELL + cell, 0
    # The heavier operand goes first, so that a term of n parts takes only log(n) cells.
    found = {}
    for free, side in enumerate(sorted((0, 1), key=lambda n: -term.operands[n].weight), cell):
        found[side] = _operand(term.operands[side], free, out)
        if side == 0 and found[0][1]:
            out.append(_Operation("add", *found[0], to=free))
            found[0] = _FIRST_CELL + free, 0
    place = host().place(term.name) if term.kind == terms.ENTRY else 0
    out.append(_Operation(term.kind, *found[1], found[0][0], cell, place))
    return _FIRST_CELL + cell, 0


def _parts(piece: Piece) -> Iterator[Piece]:
    """Pieces that are small enough for one operation."""
    start, bits, term, memory, _ = piece
    most = 8 * LONGEST_COPY if memory else 64 - start % 8
    if term is None or bits <= most:
        yield piece
        return
    for at in range(0, bits, most):
        rest = terms.combined("right", term, terms.constant(at))
        rest = terms.offset(term, at // 8) if memory else rest
        yield Piece(start + at, min(most, bits - at), rest, memory)


def rows(
    probe: int, copy: int, request: int, pieces: Iterable[tuple[Piece, int]]
) -> dict[bytes, bytes]:
    """Each piece comes with the byte to set if it fails, or 0. Too many give no rows at all."""
    out: list[_Operation] = []
    for whole, flag in pieces:
        for start, bits, term, memory, _ in _parts(whole):
            code = "lack" if term is None else "copy" if memory else "put"
            source = _operand(term, 0, out) if term else (_ZERO, 0)
            out.append(_Operation(code, *source, start=start, bits=bits, flag=flag))
            if len(out) > _C["MOST_OPERATIONS"]:
                return {}
    out = out or [_Operation("lack")]
    return {
        _KEY.pack(probe, copy & 0xFFFFFFFF, request, number): _ROW.pack(
            *(each.constant, each.start, each.bits, each.flag, _CODES[f"OP_{each.code.upper()}"]),
            *(each.to, each.left, each.right, number == len(out) - 1),
        )
        for number, each in enumerate(out)
    }


def recorder(points: Sequence[Uprobes]) -> Hook:
    """The cookie of a site is how far the CFA is above the stack pointer there."""
    maps = (ENTRIES, data_map("no_entry_values", _ENTRY.size))
    library = Library((header_unit("entry_values.h"),), maps)
    return Hook("dtl_record_entry", ProgramKind.UPROBE, library, tuple(points))
