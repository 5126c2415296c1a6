"""Recognises, from bytes alone, the code that stands in for a return or an indirect jump.

Compilers emit these thunks against speculative execution. On x86-64 the usual one is a retpoline:
it calls a landing that drops or replaces the address just pushed, and then runs `ret`.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from dtl.arch.base import Flow, Instruction
from dtl.base.tuples import NamedTuple

Read = Callable[[int, int], bytes]  # an address and a size

_X86_REGISTERS = (  # by their numbers in an instruction
    *("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"),
    *(f"r{n}" for n in range(8, 16)),
)
_X86_SCRATCH = frozenset(("rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"))
_ENDBR = b"\xf3\x0f\x1e\xfa"
_CALL, _CALL_SIZE = b"\xe8", 5
_LFENCE = b"\x0f\xae\xe8"
_SPECULATION_TRAP = b"\xf3\x90" + _LFENCE  # pause; lfence
_LONGEST_RETPOLINE = 48
# lea 8(%rsp), %rsp; ret   or   add $8, %rsp; ret
_DROPS_ADDRESS = re.compile(rb"(?:\x48\x8d\x64\x24\x08|\x48\x83\xc4\x08)\xc3")
# mov %REGISTER, (%rsp); ret
_REPLACES_ADDRESS = re.compile(rb"([\x48\x4c])\x89([\x04\x0c\x14\x1c\x2c\x34\x3c\x24])\x24\xc3")
_JUMPS_TO_REGISTER = re.compile(rb"(\x41?)\xff([\xe0-\xe7])")
_ARM_BTI, _ARM_BR_X16 = b"\x5f\x24\x03\xd5", b"\x00\x02\x1f\xd6"
_ARM_MOV_TO_X16, _ARM_SOURCE_FIELD = 0xAA0003F0, 31 << 16
_MNEMONICS = {
    "x86_64": {Flow.RETURN: "ret", Flow.JUMP: "jmp", Flow.CALL: "call"},
    "aarch64": {Flow.RETURN: "ret", Flow.JUMP: "br", Flow.CALL: "blr"},
}


class Thunk(NamedTuple):
    register: str  # that holds the destination; "" for a return
    end: int = 0  # of a retpoline whose landing lies just after its call; else 0

    def instruction(self, machine: str, original: Instruction, *, call: bool) -> Instruction:
        """What an instruction that leads into the thunk amounts to."""
        flow = Flow.CALL if call else Flow.JUMP if self.register else Flow.RETURN
        mnemonic = _MNEMONICS[machine][flow]
        return Instruction(original.address, original.code, mnemonic, self.register, flow)


def landing(read: Read, address: int) -> Thunk | None:
    """What a call to this address does, if the address is a retpoline's landing."""
    code = read(address, 8)
    if found := _DROPS_ADDRESS.match(code):
        return Thunk("", address + found.end())
    if found := _REPLACES_ADDRESS.match(code):
        number = (found[1] == b"\x4c") << 3 | found[2][0] >> 3
        return Thunk(_X86_REGISTERS[number], address + found.end())
    return None


def retpoline(read: Read, address: int) -> Thunk | None:
    """The retpoline whose call is at this address."""
    code = read(address, _CALL_SIZE + len(_SPECULATION_TRAP))
    if not code.startswith(_CALL):
        return None
    distance = int.from_bytes(code[1:_CALL_SIZE], "little", signed=True)
    found = landing(read, address + _CALL_SIZE + distance)
    whole = 0 < distance < _LONGEST_RETPOLINE and code.endswith(_SPECULATION_TRAP)
    return found._replace(end=0) if found and not whole else found


def popped_return(read: Read, pop: Instruction) -> Instruction | None:
    """clang's -mlvi-cfi returns by `pop %rcx; lfence; jmp *%rcx`. Gives that as one `ret`."""
    if pop.operands not in _X86_SCRATCH:
        return None
    code = read(pop.end, len(_LFENCE) + 3)
    jump = _JUMPS_TO_REGISTER.match(code, len(_LFENCE))
    if not code.startswith(_LFENCE) or not jump or _register_of(jump) != pop.operands:
        return None
    return Instruction(pop.address, pop.code + code[: jump.end()], "ret", "", Flow.RETURN)


def _register_of(jump: re.Match[bytes]) -> str:
    return _X86_REGISTERS[len(jump[1]) << 3 | jump[2][0] & 7]


def is_called_after(read: Read, start: int, end: int) -> bool:
    """gcc inlines an indirect call as a retpoline, and then a call back to its start."""
    back = (start - end - _CALL_SIZE).to_bytes(4, "little", signed=True)
    return read(end, _CALL_SIZE) == _CALL + back


def thunk(machine: str, read: Read, address: int, *, named: bool) -> Thunk | None:
    """The thunk that starts at an address. A bare `ret` or `jmp *%rdi` could as well be a small
    function, so it counts only if its symbol has `named` it a thunk."""
    code = read(address, 16)
    if machine == "aarch64":
        code = code.removeprefix(_ARM_BTI)
        move = int.from_bytes(code[:4], "little")
        if named and move & ~_ARM_SOURCE_FIELD == _ARM_MOV_TO_X16 and code[4:8] == _ARM_BR_X16:
            return Thunk(f"x{move >> 16 & 31}")
        return None
    if code.startswith(_ENDBR):
        code, address = code[len(_ENDBR) :], address + len(_ENDBR)
    if named or code.startswith(_LFENCE):
        code = code.removeprefix(_LFENCE)
        if found := _JUMPS_TO_REGISTER.match(code):
            return Thunk(_register_of(found))
        if named and code.startswith(b"\xc3"):
            return Thunk("")
    return retpoline(read, address)
