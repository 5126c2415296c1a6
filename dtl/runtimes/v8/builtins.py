"""V8's built-in code: where it is in a file, and where each instruction has its return address.

It has no call-frame information, and in a stripped file no symbols, so it is found by its content.
Nor does it keep C's conventions: it pops its return address to push or drop arguments, and one
built-in builds its caller's frame, which another takes down. But every caller has a frame pointer,
so only the return address has to be followed, and never the stack pointer.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from operator import itemgetter

from dtl.abi.headers import header
from dtl.arch.base import Flow, Instruction
from dtl.arch.machines import for_name
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.runtimes.v8.layouts import Version
from dtl.unwind.runtime import PART_INTERPRETER, Claim
from dtl.unwind.text import Text

_C = header("v8_layout.h")
_FRAMED, _LOST, _HANDLER = _C["V8_FRAMED"], _C["V8_LOST"], _C["V8_HANDLER"]
_IN_REGISTER, _ON_STACK = _C["V8_IN_REGISTER"], _C["V8_ON_STACK"]
_X86 = for_name("x86_64")
_REGISTERS = {name: number for number, name in enumerate(_X86.dwarf[:16])}

_ALIGNMENT = 32
_MOST_BYTES = 8 << 20
_FEWEST_BUILTINS = 1000
_MOST_CANDIDATES = 1 << 16
_MOST_NESTED = 4
_ROW = struct.Struct("<II")  # the start of a row in V8's table of built-ins: offset, and length

# The first two built-ins are the entries of the deoptimizer, which save all the vector registers.
_DEOPTIMIZER = tuple(
    map(bytes.fromhex, ("4881ec80000000f20f110424f20f114c2408", "4881ec00010000f3480f7f0424f3480f"))
)
_CALL_OF_HANDLER = bytes.fromhex("4b8b0cd7ffd1")  # mov rcx, [r15 + r10*8]; call rcx
_LONGEST_PREFIX_HANDLER = 32

# The sizes of the first bytecodes, four prefixes and seven breakpoints, at the first two scales.
_SIZES = bytes([1, 1, 1, 1, 1, 2, 3, 4, 5, 5, 6]), bytes([1, 1, 1, 1, 1, 3, 5, 7])

_SLOT = re.compile(r"qword ptr \[rsp(?: \+ (0x[0-9a-f]+|\d+))?\]")
_CHANGE_OF_SP = re.compile(r"rsp, (?:\[rsp \+ )?(0x[0-9a-f]+|\d+)\]?")


def bytecode_sizes(module: Module) -> bytes:
    """Three rows, one for each scale of operands, with the size of each bytecode."""
    data = module.section_data(".rodata")
    first = data.find(_SIZES[0])
    second = data.find(_SIZES[1], first, first + 256 + len(_SIZES[1]))
    return data[first : first + 3 * (second - first)] if 0 <= first < second else b""


def claims(module: Module, version: Version) -> Iterator[Claim]:
    handler, last_end = 0, math.inf
    for start, end in _builtins(module, version):
        text = module.read(start, end - start)
        if text.startswith(_DEOPTIMIZER):  # it takes its caller's frame apart
            yield Claim(start, end, _LOST)
            continue
        code = {each.address: each for each in _X86.decode(text, start)}
        if len(text.rstrip(b"\xcc\x90")) <= _LONGEST_PREFIX_HANDLER and _dispatches(code):
            handler = _HANDLER  # that of the first bytecode, and the others follow it to the end
        # The deoptimizer makes interpreted frames that return to the very start of a built-in.
        if start > last_end and not handler:
            yield Claim(start - 1, start, PART_INTERPRETER)
        is_interpreter = _CALL_OF_HANDLER in text and not handler
        for part, group in groupby(sorted(_parts(code, start).items()), itemgetter(1)):
            run = [address for address, _ in group]
            is_running = is_interpreter and part == _FRAMED
            yield Claim(
                run[0], code[run[-1]].end, PART_INTERPRETER if is_running else part + handler
            )
        last_end = end


def _dispatches(code: Mapping[int, Instruction]) -> bool:
    """The interpreter keeps the bytecode in r12, and the table of handlers in r15."""
    operands = " ".join(each.operands for each in code.values())
    return "r12" in operands and "[r15 + " in operands


def _builtins(module: Module, version: Version) -> list[tuple[int, int]]:
    """The start and end of each, from the table whose second row leads to the second of them."""
    text = Text(module)
    entries = next(filter(None, ([*islice(text.find(each), 2)] for each in _DEOPTIMIZER)), [])
    if len(entries) < 2:
        return []
    base, second = entries[0], entries[1] - entries[0]
    data, at = module.section_data(".rodata"), 0
    for _ in range(_MOST_CANDIDATES):
        if (at := data.find(struct.pack("<I", second), at + 1)) < 0:
            break
        bounds = list(_bounds(data, at - version.builtin_bytes, version.builtin_bytes))
        if len(bounds) >= _FEWEST_BUILTINS:
            return [(base + start, base + end) for start, end in bounds]
    return []


def _bounds(data: bytes, table: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    """The rows, for as long as each built-in begins where the padding of the one before ends."""
    end = 0
    for at in range(max(table, 0), len(data) - _ROW.size, row_bytes):
        start, length = _ROW.unpack_from(data, at)
        if (
            not length
            or start % _ALIGNMENT
            or not 0 <= start - end <= (2 * _ALIGNMENT if end else 0)
        ):
            return
        if (end := start + length) > _MOST_BYTES:
            return
        yield start, end


class _State(NamedTuple):
    frames: int = 0  # how many are built, one inside the other
    place: int = _ON_STACK  # a v8_part; it counts only while there is no frame


_BARE, _UNKNOWN = _State(), _State(0, _LOST)
_FRAMING = ("mov", "leave", "pop")  # in a frame, nothing else changes the state
_JUMPING, _GOING_ON = (Flow.JUMP, Flow.BRANCH), (Flow.NEXT, Flow.CALL, Flow.BRANCH)


class _SharesFrame(Exception):
    """The built-in is jumped to with a frame in place, and takes that down."""


def _parts(code: Mapping[int, Instruction], entry: int) -> dict[int, int]:
    try:
        states = _follow(code, entry, _State())
    except _SharesFrame:
        states = _follow(code, entry, _State(1))
    # If it builds a frame with the return address popped, that frame is its caller's. The caller
    # cannot be unwound until then, so it is left out, and its own return address is followed.
    if any(
        not frames and _IN_REGISTER <= place < _ON_STACK and code[at].text == "push rbp"
        for at, (frames, place) in states.items()
    ):
        states = _follow(code, entry, _State(0, _ON_STACK + 1))
    parts = {at: _FRAMED if state.frames else state.place for at, state in states.items()}
    # Where the return address was lost, it is still on top when the built-in ends, and can be
    # followed backwards from there.
    for at in sorted((at for at, part in parts.items() if part == _LOST), reverse=True):
        each = code[at]
        if each.flow is Flow.RETURN or (each.flow is Flow.JUMP and each.target not in code):
            parts[at] = _ON_STACK
        elif each.flow in (Flow.NEXT, Flow.BRANCH, Flow.JUMP):
            after = parts.get(each.target or 0 if each.flow is Flow.JUMP else each.end, _LOST)
            parts[at] = _place_before(each, after)
    return parts


def _place_before(each: Instruction, after: int) -> int:
    words = _words_pushed(each.mnemonic, each.operands)
    if after < _ON_STACK or words is None or each.operands.startswith("rbp"):
        return _LOST
    if words == 1 and after == _ON_STACK and (slot := _SLOT.fullmatch(each.operands)):
        before = _ON_STACK + int(slot[1] or "0", 0) // 8
    elif _may_overwrite(each, after):
        return _LOST
    else:
        before = after - words
    return before if _ON_STACK <= before < _HANDLER else _LOST


def _may_overwrite(each: Instruction, place: int) -> bool:
    """To make room for arguments, or drop them, a built-in moves its return address."""
    if each.mnemonic != "mov" or not each.operands.startswith("qword ptr [rsp"):
        return False
    slot = _SLOT.match(each.operands)
    return not slot or _ON_STACK + int(slot[1] or "0", 0) // 8 == place


def _follow(code: Mapping[int, Instruction], entry: int, initial: _State) -> dict[int, _State]:
    """What no jump leads to is a case of a switch, or else catches an exception, in the frame."""
    states: dict[int, _State] = {}
    unreached, last, jump = initial, None, Flow.JUMP
    for root, instruction in code.items():
        pending = [] if root in states else [(root, unreached)]
        may_share = root == entry and initial == _BARE
        while pending:
            address, state = pending.pop()
            each, known = code.get(address), states.get(address)
            if each is None:
                continue
            if known is not None:
                if known in (state, _UNKNOWN) or (known.frames and state.frames):
                    continue
                if root != entry:  # what is only assumed does not overrule what is known
                    continue
                state = _UNKNOWN
            states[address] = state
            _, raw, mnemonic, _, flow, target, _ = each
            if not state.frames or mnemonic in _FRAMING:
                state = _after(each, state, may_share)
            if target is not None and flow in _JUMPING:
                pending.append((target, state))
            if flow in _GOING_ON:
                pending.append((address + len(raw), state))
        if root == entry:
            unreached = _State(1)
        if instruction.target is None and instruction.flow is jump and last and _adds_base(last):
            unreached = states[root]
        last = instruction
    return states


def _adds_base(before_jump: Instruction) -> bool:
    """A switch's table holds offsets from its own start."""
    return before_jump.mnemonic == "add" and "0x" not in before_jump.operands


def _after(each: Instruction, state: _State, may_share: bool) -> _State:
    mnemonic, operands = each.mnemonic, each.operands
    frames, place = state
    if mnemonic == "mov" and operands == "rbp, rsp":
        return _State(min(frames + 1, _MOST_NESTED))
    leaves = mnemonic == "leave" or (mnemonic == "mov" and operands == "rsp, rbp")
    if leaves and not frames and may_share:
        raise _SharesFrame
    if frames:
        if mnemonic == "leave" or (mnemonic == "pop" and operands == "rbp"):
            return _State(frames - 1)
        return _UNKNOWN if mnemonic == "mov" and operands.startswith("rbp, ") else state
    if place == _LOST or operands.startswith("rbp, "):
        return _UNKNOWN
    if place < _ON_STACK:
        if mnemonic == "push" and _REGISTERS.get(operands) == place - _IN_REGISTER:
            return _State()
        return _UNKNOWN if each.flow is Flow.CALL else state
    if mnemonic == "pop" and place == _ON_STACK and operands in _REGISTERS:
        return _State(0, _IN_REGISTER + _REGISTERS[operands])
    words = _words_pushed(mnemonic, operands)
    if words is None or not _ON_STACK <= place + words < _HANDLER or _may_overwrite(each, place):
        return _UNKNOWN
    return _State(0, place + words)


def _words_pushed(mnemonic: str, operands: str) -> int | None:
    if mnemonic.startswith(("push", "pop")) and mnemonic != "popcnt":
        return 1 if mnemonic.startswith("push") else -1
    if not operands.startswith("rsp, ") or mnemonic in ("cmp", "test"):
        return 0
    if mnemonic not in ("add", "sub", "lea") or not (change := _CHANGE_OF_SP.fullmatch(operands)):
        return None
    words, odd = divmod(int(change[1], 0), 8)
    return None if odd else words if mnemonic == "sub" else -words
