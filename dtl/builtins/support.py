"""The fixed C that built-ins and the code generator share, and the memory that alloca hands out."""

from __future__ import annotations

from dtl.abi.layout import WORD, FaultKind
from dtl.abi.linkage import Library, header_unit
from dtl.ir.builtin import Checking, Emitter
from dtl.lang.types import String, slot_size

SCRATCH_USED = "DTL_SCRIPT->scratch_used"

_TEXT = Library((header_unit("text_support.h"),))
_PROCESS = Library((header_unit("process_support.h"),))


def string_bytes(gen: Emitter) -> int:
    """Of a string in a temporary or a variable: its text, and then its state."""
    return slot_size(String(gen.options.strsize)) + WORD


def state(gen: Emitter, text: int | str) -> str:
    return f"DTL_WORD({text} + {string_bytes(gen) - WORD})"


def text_call(gen: Emitter, function: str, *arguments: int | str) -> str:
    """C that calls one of text.h's routines."""
    gen.include("text.h")
    gen.require(_TEXT)
    return f"dtl_{function}(f, {', '.join(map(str, arguments))})"


def new_text(gen: Emitter, function: str, *arguments: int | str) -> str:
    """The string that a routine makes."""
    result = gen.temporary(string_bytes(gen))
    gen.line(text_call(gen, function, result, *arguments) + ";")
    return str(result)


def empty_text(gen: Emitter) -> str:
    result = gen.temporary(string_bytes(gen))
    gen.line(f"dtl_zero(DTL_AT({result}), {string_bytes(gen)});")
    return str(result)


def read_text(gen: Emitter, address: str, most: int | str, *, user: bool) -> str:
    result = gen.temporary(string_bytes(gen))
    read = text_call(gen, "read_text", result, address, most, int(user))
    gen.fault(read, FaultKind.BAD_ADDRESS, address)
    return str(result)


def process_call(gen: Emitter, function: str, *arguments: int | str) -> str:
    """C that calls one of process_support.h's routines."""
    gen.include("process.h")
    gen.require(_PROCESS)
    return f"dtl_{function}({', '.join(map(str, arguments))})"


def scratch_share(gen: Emitter | Checking) -> int:
    """What one clause may take."""
    return -(-gen.options.scratchsize // WORD) * WORD


def scratch_bytes(gen: Emitter) -> int:
    """What a firing's clauses may hold at once; see dtl_begin_clause."""
    return 2 * scratch_share(gen)


def scratch(gen: Emitter) -> str:
    """The area is one share longer than is used: the verifier checks the greatest offset plus the
    greatest size, not knowing that they cannot occur together."""
    return f"DTL_AT({gen.area('scratch', scratch_bytes(gen) + scratch_share(gen))})"


def scratch_room(gen: Emitter, address: str) -> str:
    """The bytes that alloca has handed out from the address on. Faults if it lies elsewhere."""
    room = gen.local(f"dtl_room(f, {scratch(gen)}, {SCRATCH_USED}, {address})", "room")
    gen.fault(f"(s64){room} < 0", FaultKind.BAD_ADDRESS, address)
    return room
