"""The encoding of BPF instructions, as far as dtl reads or writes them."""

from __future__ import annotations

import struct
from enum import IntEnum

from dtl.base.tuples import NamedTuple

INSTRUCTION = struct.Struct("BBhi")  # opcode; source << 4 | destination; offset; value

JUMP, CALL, EXIT = 0x05, 0x85, 0x95
ADD_CONSTANT, MOVE_CONSTANT, MOVE_REGISTER = 0x07, 0xB7, 0xBF
LOAD_64 = 0x18  # of a constant, whose upper half is the value of the next instruction
STORE_WORD = 0x7B
FRAME_POINTER = 10
SUBPROGRAM = 1  # in a call's source: the value is a distance, and not a helper's number


class Class(IntEnum):
    """The low three bits of an opcode."""

    LOAD_CONSTANT = 0
    LOAD = 1
    STORE_CONSTANT = 2
    STORE = 3
    ARITHMETIC_32 = 4
    JUMP = 5
    JUMP_32 = 6
    ARITHMETIC = 7


_CLASSES = tuple(Class)


class Instruction(NamedTuple):
    opcode: int
    destination: int = 0
    source: int = 0
    offset: int = 0
    value: int = 0

    @property
    def kind(self) -> Class:
        return _CLASSES[self.opcode & 7]


def decode(code: bytes) -> list[Instruction]:
    return [
        Instruction(opcode, registers & 0xF, registers >> 4, offset, value)
        for opcode, registers, offset, value in INSTRUCTION.iter_unpack(code)
    ]


def encode(*instructions: Instruction) -> bytes:
    return b"".join(
        INSTRUCTION.pack(opcode, source << 4 | destination, offset, value)
        for opcode, destination, source, offset, value in instructions
    )
