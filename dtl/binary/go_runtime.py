"""What a probe must know of a Go file's runtime to find the running goroutine.

A `g` is a goroutine, or one of a thread's own two stacks: `g0` for the scheduler, and `gsignal`.
An `m` is a thread. Each thread keeps its current `g`, whose `m.curg` is the goroutine being served.
"""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Mapping

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import ElfFile, records
from dtl.binary.files import CorruptFile
from dtl.binary.go_module import find_go_module, is_go
from dtl.binary.go_types import runtime_offsets
from dtl.binary.module import Module
from dtl.binary.pclntab import GoTable
from dtl.binary.pointers import Pointers

_FORMAT = 1
_ACCESSOR_BYTES = 64

# How runtime.setg stores %rbx in thread-local memory on x86-64.
_STORE_AT_RCX = rb"\x64\x48\x89\x19"  # mov %rbx, %fs:(%rcx)
_X86_FIXED = re.compile(
    rb"\x64\x48\x89\x1c\x25(.{4})|\x48\xc7\xc1(.{4})" + _STORE_AT_RCX, re.DOTALL
)  # mov %rbx, %fs:N, or mov $N, %rcx
_X86_FROM_SLOT = re.compile(rb"\x48\x8b\x0d(.{4})" + _STORE_AT_RCX, re.DOTALL)  # mov N(%rip), %rcx

# How runtime.load_g reads it on aarch64: it puts the offset in x27 between these two.
_ARM_THREAD_POINTER = 0xD53BD040  # mrs x0, tpidr_el0
_ARM_LOAD_G = 0xF87B681C  # ldr x28, [x0, x27]
_ARM_NOP = 0xD503201F
_ARM_MOVE_MASK, _ARM_MOVZ, _ARM_MOVK = 0xFF80001F, 0xD280001B, 0xF280001B
_ARM_PAGE_MASK, _ARM_ADRP = 0x9F00001F, 0x9000001B
_ARM_LOAD_MASK, _ARM_LDR = 0xFFC003FF, 0xF940037B  # ldr x27, [x27, #N]


class GoTls(NamedTuple):
    """The current `g` is the word at `offset` from the thread pointer.

    In a library the loader chooses that offset, and writes it to the word at the address `slot`.
    """

    offset: int = 0
    slot: int = 0


class GoRuntime(NamedTuple):
    text: tuple[int, int]  # where Go's code starts and ends
    tls: GoTls | None  # None on aarch64 without cgo, where `g` is always in x28
    offsets: Mapping[str, int]

    def offset(self, member: str) -> int:
        """Of a member such as "m.curg" or "g.sched.sp". KeyError if this release lacks it."""
        return self.offsets[member]


def find_go_runtime(module: Module) -> GoRuntime | None:
    """None for a file that is not Go's, and with a warning for one that dtl cannot follow."""
    if not module.attempt("headers", lambda: is_go(module.elf), False):
        return None

    def build() -> bytes:
        return json.dumps(module.attempt("Go runtime", lambda: _derive(module.elf), None)).encode()

    found = json.loads(module.cached("go-runtime", f"{module.key}-{_FORMAT}", build))
    if found is None:
        return None
    (start, end), tls, offsets = found
    return GoRuntime((start, end), GoTls(*tls) if tls else None, offsets)


def _derive(elf: ElfFile) -> GoRuntime:
    pointers = Pointers(elf)
    module = find_go_module(pointers)
    if module is None:
        raise CorruptFile("it is older than Go 1.18")
    return GoRuntime(module.text, _find_tls(elf, GoTable(elf, module)), runtime_offsets(pointers))


def _find_tls(elf: ElfFile, table: GoTable) -> GoTls | None:
    """Taken from the runtime's own accessor, since each linker and build mode has its own way."""
    if elf.machine == "x86_64":
        accessor, read = "runtime.setg", _x86_tls
    elif any(table.starts_of("crosscall2")):  # which only cgo brings in
        accessor, read = "runtime.load_g", _arm_tls
    else:
        return None
    for start in table.starts_of(accessor):
        if found := read(elf.read(start, _ACCESSOR_BYTES), start):
            return found
    raise CorruptFile("it keeps the current goroutine in a way that dtl does not know")


def _x86_tls(code: bytes, address: int) -> GoTls | None:
    if fixed := _X86_FIXED.search(code):
        return GoTls(int.from_bytes(fixed[1] or fixed[2], "little", signed=True))
    if loaded := _X86_FROM_SLOT.search(code):
        distance = int.from_bytes(loaded[1], "little", signed=True)
        return GoTls(slot=address + loaded.end(1) + distance)
    return None


def _arm_tls(code: bytes, address: int) -> GoTls | None:
    words = [word for (word,) in records(struct.Struct("<I"), code)]
    if _ARM_THREAD_POINTER not in words:
        return None
    x27, slot = 0, 0
    for n in range(words.index(_ARM_THREAD_POINTER) + 1, len(words)):
        word = words[n]
        if word == _ARM_LOAD_G:
            return GoTls(slot=slot) if slot else GoTls(x27)
        if word & _ARM_MOVE_MASK in (_ARM_MOVZ, _ARM_MOVK):
            x27 |= (word >> 5 & 0xFFFF) << 16 * (word >> 21 & 3)
        elif word & _ARM_PAGE_MASK == _ARM_ADRP:
            pages = (word >> 3 & 0x1FFFFC) | (word >> 29 & 3)
            pages -= (pages & 0x100000) << 1  # its sign
            x27 = (address + 4 * n & ~0xFFF) + (pages << 12)
        elif word & _ARM_LOAD_MASK == _ARM_LDR:
            slot = x27 + (word >> 10 & 0xFFF) * 8
        elif word != _ARM_NOP:
            break
    return None
