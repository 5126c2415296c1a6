"""How much BPF stack a function uses, worked out from its bytecode as the verifier does.

The verifier's figure is the lowest address in a function's frame that anything touches, be it the
function itself, a helper or a callee. The last two can reach only what the function passes them,
so this counts the lowest address that the function touches or computes. The verifier's figure is
smaller where it finds that code is dead, and never larger.
"""

from __future__ import annotations

from collections.abc import Sequence

from dtl.kernel.bytecode import (
    ADD_CONSTANT,
    CALL,
    EXIT,
    FRAME_POINTER,
    JUMP,
    LOAD_64,
    MOVE_REGISTER,
    Class,
    Instruction,
    decode,
)

_WORD = 8
_WHOLE_STACK = 512
_BPF_LOOP = 181
_INLINED_LOOP_BYTES = 3 * _WORD  # the verifier inlines bpf_loop, and saves r6 to r8 around it
_CALLER_SAVED = range(6)
_ADD_REGISTER, _SUBTRACT_REGISTER = 0x0F, 0x1F

_Pointers = dict[int, int]
"""What may point into the frame, with its lowest offset from the frame pointer.

A key is a register's number, or the negative offset of a slot to which a register was spilled.
"""


def stack_depth(code: bytes) -> int:
    """In bytes, for one function whose calls have not been linked yet."""
    instructions = decode(code)
    depth = -(_lowest_offset(instructions) // _WORD) * _WORD
    loops = any(
        each.opcode == CALL and not each.source and each.value == _BPF_LOOP for each in instructions
    )
    return depth + _INLINED_LOOP_BYTES * loops


def _lowest_offset(instructions: Sequence[Instruction]) -> int:
    before: dict[int, _Pointers] = {0: {FRAME_POINTER: 0}}
    pending, lowest = [0], 0
    while pending and lowest > -_WHOLE_STACK:  # a loop may lower a pointer for ever
        position = pending.pop()
        pointers = dict(before[position])
        lowest = min(lowest, _step(instructions[position], pointers))
        for successor in _successors(instructions[position], position):
            known = before.get(successor)
            merged = pointers | {
                key: min(offset, pointers.get(key, offset)) for key, offset in (known or {}).items()
            }
            if merged != known:
                before[successor] = merged
                pending.append(successor)
    return lowest


def _step(instruction: Instruction, pointers: _Pointers) -> int:
    """Applies the instruction to `pointers`; gives the offset that it touches or computes, or 0."""
    opcode, destination, source, offset, value = instruction
    kind = instruction.kind
    if kind in (Class.STORE_CONSTANT, Class.STORE):
        if destination not in pointers:
            return 0
        slot = min(pointers[destination] + offset, -1)
        if kind is Class.STORE and source in pointers:
            pointers[slot] = pointers[source]
        elif destination == FRAME_POINTER:
            pointers.pop(slot, None)
        return slot
    if kind is Class.LOAD and source in pointers:
        slot = min(pointers[source] + offset, -1)
        _copy(pointers, destination, slot)
        return slot
    if opcode == CALL:
        for register in _CALLER_SAVED:
            pointers.pop(register, None)
    elif opcode == MOVE_REGISTER or (opcode == _ADD_REGISTER and source in pointers):
        _copy(pointers, destination, source)
    elif opcode == ADD_CONSTANT and destination in pointers:
        pointers[destination] += value
        return pointers[destination]
    elif opcode in (_ADD_REGISTER, _SUBTRACT_REGISTER):
        pass  # an index stays within its array, whose start has been counted
    elif kind not in (Class.JUMP, Class.JUMP_32):
        pointers.pop(destination, None)
    return 0


def _copy(pointers: _Pointers, destination: int, source: int) -> None:
    if source in pointers:
        pointers[destination] = pointers[source]
    else:
        pointers.pop(destination, None)


def _successors(instruction: Instruction, position: int) -> tuple[int, ...]:
    following = position + 1 + (instruction.opcode == LOAD_64)
    if instruction.kind not in (Class.JUMP, Class.JUMP_32) or instruction.opcode == CALL:
        return (following,)
    if instruction.opcode == EXIT:
        return ()
    target = following + instruction.offset
    return (target,) if instruction.opcode == JUMP else (target, following)
