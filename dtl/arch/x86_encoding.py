"""x86-64 instructions as bytes: what the kernel's uprobes make of them, and some lengths.

The kernel judges an instruction by its prefixes and its opcode byte. For VEX and EVEX it takes
the byte after the prefix as if it were a one-byte opcode, which is why `vmovdqa` (6f) is refused
as `outs`, and why `vpcmpeqb` (74) can be mistaken for `je`.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from dtl.arch.base import Probing

EVEX = 0x62
_VECTOR_PREFIX_SIZES = {0xC5: 2, 0xC4: 3, EVEX: 4}
_REFUSED_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\xf0")
_PREFIXES = _REFUSED_PREFIXES | frozenset(b"\x64\x65\x66\x67\xf2\xf3") | set(range(0x40, 0x50))
_REFUSED = frozenset(
    bytes.fromhex(
        "06 07 0e 16 17 1e 1f 27 2f 37 3f 60 61 62 6c 6d 6e 6f 82 9a cc cd ce cf d4 d5 d6"
        "e4 e5 e6 e7 ea ec ed ee ef f1 f4 fa fb"
    )
)
_BRANCHES = frozenset((*range(0x70, 0x80), 0xE8, 0xE9, 0xEB))
_NOP, _TWO_BYTE, _PUSHF, _MOV_TO_SEGMENT = 0x90, 0x0F, 0x9C, 0x8E
# One-byte opcodes that the kernel emulates, or after whose step it treats the registers specially.
_SPECIAL = _BRANCHES | {_NOP, _TWO_BYTE, 0x9D, 0xC2, 0xC3, 0xCA, 0xCB, 0xFF}
_STRING_OPERATIONS = frozenset((*range(0xA4, 0xA8), *range(0xAA, 0xB0)))
# syscall and sysenter would run with the wrong return address; the rest are privileged or traps.
_UNSAFE_TWO_BYTE = frozenset(b"\x00\x05\x07\x0b\x34\x35\x78\x79\xb9\xff")
# `mov rax, 15`: unwinders in the target know a signal frame by finding these very bytes.
_SIGNAL_RETURN = b"\x48\xc7\xc0\x0f\x00\x00\x00"


def _opcode_at(code: bytes, at: int) -> int:
    while at < len(code) - 1 and code[at] in _PREFIXES:
        at += 1
    return at


@lru_cache(maxsize=16384)
def probing(code: bytes) -> Probing:
    at = _opcode_at(code, 0)
    prefixes, opcode = code[:at], code[at]
    if code == _SIGNAL_RETURN:
        return Probing.UNSAFE
    if not _REFUSED_PREFIXES.isdisjoint(prefixes):
        return Probing.REFUSED
    if opcode in _VECTOR_PREFIX_SIZES:
        opcode = code[at + _VECTOR_PREFIX_SIZES[opcode]]
        if opcode in _REFUSED or opcode == _MOV_TO_SEGMENT:
            return Probing.REFUSED
        return Probing.UNSAFE if opcode in _SPECIAL else Probing.STEPPED
    if opcode in _REFUSED or opcode == _MOV_TO_SEGMENT:
        return Probing.REFUSED
    if opcode in _BRANCHES or (opcode == _TWO_BYTE and code[at + 1] & 0xF0 == 0x80):
        return Probing.REFUSED if 0x66 in prefixes else Probing.EMULATED
    if opcode == _NOP:
        exchanges_r8 = any(prefix & 0xF1 == 0x41 for prefix in prefixes)
        if exchanges_r8:
            return Probing.UNSAFE
        return Probing.REFUSED if 0x66 in prefixes else Probing.EMULATED
    if 0x50 <= opcode <= 0x57 and prefixes in (b"", b"\x41"):
        return Probing.EMULATED
    return Probing.UNSAFE if _steps_badly(prefixes, code[at:]) else Probing.STEPPED


def _steps_badly(prefixes: bytes, body: bytes) -> bool:
    if body[0] in _STRING_OPERATIONS:
        return 0xF2 in prefixes or 0xF3 in prefixes  # each repetition would fire the probe
    if body[0] == _TWO_BYTE:
        return body[1] in _UNSAFE_TWO_BYTE
    # pushf would show the trap flag, and a step aborts the transaction that xbegin starts.
    return body[0] == _PUSHF or body[:2] == b"\xc7\xf8"


def condition_code(code: bytes) -> int | None:
    """The low four bits of a jcc's opcode."""
    at = _opcode_at(code, 0)
    if code[at] == _TWO_BYTE:
        return code[at + 1] & 15
    return code[at] & 15 if code[at] & 0xF0 == 0x70 else None


def far_transfers(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    read = struct.Struct("<i").unpack_from
    # No module spans 512 MiB, so a displacement's top byte is near zero.
    for found in re.finditer(
        rb"(?s)(?:\xe8|\xe9|\x0f[\x80-\x8f])(?=...[\x00-\x1f\xe0-\xff])", code
    ):
        start, at = found.span()
        yield address + start, address + at + 4 + read(code, at)[0]


def near_jumps(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    for found in re.finditer(rb"[\x70-\x7f\xe0-\xe3\xeb]", code[:-1]):
        at = found.start()
        yield address + at, address + at + 2 + (code[at + 1] ^ 0x80) - 0x80


def length(code: bytes, start: int) -> int:
    """The length of a VEX, EVEX or three-byte-opcode instruction, or a system one; else 0."""
    try:
        at = _opcode_at(code, start)
        if code[at] in _VECTOR_PREFIX_SIZES:
            table = 1 if code[at] == 0xC5 else code[at + 1] & (7 if code[at] == EVEX else 31)
            if table not in (1, 2, 3, 5, 6):
                return 0
            at += _VECTOR_PREFIX_SIZES[code[at]]
            immediate = table == 3 or (
                table == 1 and code[at] in b"\x70\x71\x72\x73\xc2\xc4\xc5\xc6"
            )
        elif code[at] == _TWO_BYTE and code[at + 1] in b"\x38\x3a":
            at, immediate = at + 2, code[at + 1] == 0x3A
        elif code[at] == _TWO_BYTE and code[at + 1] in b"\x01\x1c\x1e\xae\xc7":
            at, immediate = at + 1, False
        else:
            return 0
        end = at + 1 + _operand_bytes(code, at + 1) + immediate
    except IndexError:
        return 0
    return end - start if end <= len(code) else 0


def _operand_bytes(code: bytes, at: int) -> int:
    """The size of the ModRM byte at `at`, with its SIB byte and displacement."""
    mode, base = code[at] >> 6, code[at] & 7
    if mode == 3:
        return 1
    scaled = base == 4
    if scaled:
        base = code[at + 1] & 7
    return 1 + scaled + (4 if mode == 2 or (mode == 0 and base == 5) else mode)
