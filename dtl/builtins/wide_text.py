"""The wide string behind a `wchar_t *`, which printf's %ws takes as %s takes a `char *`."""

from __future__ import annotations

from dtl.abi.layout import FaultKind
from dtl.builtins.support import scratch_room
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Expression
from dtl.lang.types import Array, Integer, Pointer, Space, Type, slot_size
from dtl.providers.base import Needs

_CHARACTER_BYTES = 4
_PAGE = 4096  # the smallest; a string of at most this size lies in one page or two
_REPLACEMENT_CHARACTER = 0xFFFD


def is_wide_character(type: Type) -> bool:
    return isinstance(type, Integer) and type.size == _CHARACTER_BYTES


def as_wide_array(checker: Checking, value: Expression) -> Expression:
    """For a pointer to wide characters, up to `strsize` of them. Anything else stays as it is."""
    if not (isinstance(value.type, Pointer) and is_wide_character(value.type.target)):
        return value
    if value.type.space is Space.USER:
        checker.needs |= Needs.USER_MEMORY
    length = min(checker.options.strsize, _PAGE // _CHARACTER_BYTES)
    return Call(_READ, (value,), Array(value.type.target, length), value.span)


def _read(gen: Emitter, call: Call) -> str:
    """The kernel has no helper that stops at a wide NUL, so this copies all that it can."""
    (pointer,) = call.arguments
    assert isinstance(pointer.type, Pointer)
    address, size, space = gen.value(pointer), call.type.size, pointer.type.space
    room = slot_size(call.type) + 8  # with a word to spare for the mark below
    result = gen.temporary(room)
    gen.line(f"dtl_zero(DTL_AT({result}), {room});")
    if space is Space.OWN:
        taken = gen.local(f"dtl_bound({scratch_room(gen, address)}, {size})", "size")
        gen.read(result, taken, address, space)
        return str(result)
    helper = "DTL_READ_USER" if space is Space.USER else "bpf_probe_read_kernel"
    if space is Space.USER:
        gen.fault("dtl_is_stand_in(f)", FaultKind.BAD_ADDRESS, address)
    with gen.block(f"if ({helper}(DTL_AT({result}), {size}, {address}))"):
        # The next page cannot be read. The mark shows only if the string has not ended by then.
        rest = gen.local(f"dtl_bound({_PAGE} - ({address} & {_PAGE - 1}), {size})", "size")
        gen.read(result, rest, address, space)
        gen.line(f"*(u32 *)DTL_AT({result} + {rest}) = {_REPLACEMENT_CHARACTER};")
    return str(result)


# It is in no registry, so a script cannot call it by name.
_READ = Builtin(Kind.SUBROUTINE, "any wide_text(any)", "The wide string at a pointer.", _read)
