"""Keeps uprobe programs off the per-CPU "private" stacks of Linux 6.13 and later.

Those kernels move a function's frame from the thread's stack to per-CPU memory once it reaches 64
bytes, rounded up to 16. A uprobe's program can be preempted or sleep, so two threads on one CPU
would then overwrite each other's pointers. dtl's functions stay within 48 bytes. A deeper one is
loaded only if the JIT is seen to keep a sample of that depth on the thread's stack. The sample is
never attached or run.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable, Iterator

from dtl.base.errors import DtlError
from dtl.binary import btf
from dtl.kernel import bytecode
from dtl.kernel.bytecode import FRAME_POINTER, Instruction, encode
from dtl.kernel.compiler import Function
from dtl.kernel.linker import Linked
from dtl.kernel.syscalls import MACHINE, Command, address, bpf

MOST_STACK_BYTES = 48

_FIRST_RELEASE = (6, 13)
_IMAGE_BYTES = 4096  # a sample's machine code takes about a hundred
_INFO = struct.Struct("16xI4xQ")  # of struct bpf_prog_info: jited_prog_len and jited_prog_insns
_INFO_REQUEST = struct.Struct("IIQ")
_JIT_EXTRA_BYTES = 64  # the most that a JIT adds to a frame, for alignment and words of its own

_X86_SUB_RSP = re.compile(rb"\x48\x83\xec(.)|\x48\x81\xec(.{4})", re.DOTALL)
_ARM_SUB_SP, _ARM_IMMEDIATE_SHIFT, _ARM_IMMEDIATE_MASK = 0xD10003FF, 10, 0xFFF  # sub sp, sp, #N


def require_safe(linked: Linked, load: Callable[[Linked], int]) -> None:
    """Raises DtlError unless the program is safe in a uprobe. `load` gives a program's fd."""
    for start, function in linked.functions:
        if function.stack_bytes <= MOST_STACK_BYTES:
            continue
        descriptor = load(_sample(function, is_entry=start == 0))
        try:
            danger = _danger(descriptor, function.stack_bytes)
        finally:
            os.close(descriptor)
        if danger:
            raise DtlError(_refusal(function, danger))


def keeps_frame_on_stack(image: bytes, depth: int, machine: str = MACHINE) -> bool:
    """Whether this machine code lowers the stack pointer by a frame of that depth."""
    return any(0 <= size - depth <= _JIT_EXTRA_BYTES for size in _frames(image, machine))


def _frames(image: bytes, machine: str) -> Iterator[int]:
    if machine == "x86_64":
        for short, long in _X86_SUB_RSP.findall(image):
            yield int.from_bytes(short or long, "little", signed=True)
        return
    for (word,) in struct.iter_unpack("<I", image[: len(image) & ~3]):
        size = word >> _ARM_IMMEDIATE_SHIFT & _ARM_IMMEDIATE_MASK
        if word == _ARM_SUB_SP | size << _ARM_IMMEDIATE_SHIFT:
            yield size


def _sample(like: Function, *, is_entry: bool) -> Linked:
    """A program with one function of the same depth and linkage, which does nothing else."""
    leave = Instruction(bytecode.EXIT)
    code = encode(
        Instruction(bytecode.MOVE_CONSTANT),
        Instruction(bytecode.STORE_WORD, FRAME_POINTER, offset=-like.stack_bytes),
        leave,
    )
    deep = Function("dtl_sample", code, like.is_global, 0, False, ())
    if is_entry:
        return Linked(code, ((0, deep),))
    call = encode(Instruction(bytecode.CALL, source=bytecode.SUBPROGRAM, value=1), leave)
    return Linked(call + code, ((0, Function("dtl_caller", call, False, 0, False, ())), (2, deep)))


def _danger(descriptor: int, depth: int) -> str:
    """Why the loaded sample does not show the kernel to be safe, or "" if it does."""
    with open(f"/proc/self/fdinfo/{descriptor}") as file:
        if re.search(r"^prog_jited:\s*0$", file.read(), re.MULTILINE):
            return ""  # the interpreter has no private stacks
    image = _machine_code(descriptor)
    if image is None and _predates_private_stacks():
        return ""
    if image is None:
        return (
            "dtl cannot tell whether this kernel would share it between threads, as the JIT's "
            "code is hidden (by kernel.kptr_restrict, or for lack of CAP_SYSLOG)"
        )
    if keeps_frame_on_stack(image, depth):
        return ""
    return "this kernel would share it between threads, which can corrupt the kernel's memory"


def _machine_code(descriptor: int) -> bytes | None:
    image = bytearray(_IMAGE_BYTES)
    info = bytearray(_INFO.pack(len(image), address(image)))
    bpf(
        Command.OBJ_GET_INFO_BY_FD,
        bytearray(_INFO_REQUEST.pack(descriptor, len(info), address(info))),
    )
    length, shown = _INFO.unpack(info)
    return bytes(image[:length]) if length and shown else None


def _predates_private_stacks() -> bool:
    """Vendors backport features, so the kernel's own types must agree with its version."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return (
        release < _FIRST_RELEASE
        and btf.member_offset("bpf_prog_aux", "stack_depth") is not None
        and btf.member_offset("bpf_prog_aux", "priv_stack_ptr") is None
    )


def _refusal(function: Function, danger: str) -> str:
    clause = re.match(r"clause(s_from)?_(\d+)", function.name)
    if clause is None:
        subject, advice = f"dtl's function {function.name}", "this is a bug in dtl"
    else:
        subject = f"clause {clause[2]}{', or one just after it,' if clause[1] else ''}"
        advice = "split its longest statement into several"
    return (
        f"{subject} needs {function.stack_bytes} bytes of BPF stack in a pid or USDT probe, where "
        f"only {MOST_STACK_BYTES} are safe: {danger}; {advice}"
    )
