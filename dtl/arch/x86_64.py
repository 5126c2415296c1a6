"""x86-64, with the System V calling convention."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from types import MappingProxyType

from dtl.arch import x86_encoding, x86_operands
from dtl.arch.base import (
    Access,
    Architecture,
    Condition,
    Effect,
    Flow,
    Instruction,
    Operand,
    Probing,
    Reference,
    Registers,
    Shape,
    StackEffect,
    Use,
    truth_table,
)
from dtl.arch.disassembler import disassemble
from dtl.arch.x86_operands import CLASSIC, FULL_NAMES

_MASK = (1 << 64) - 1
_NUMBER = r"(?:0x[0-9a-f]+|[0-9]+)"
_ABSOLUTE = re.compile(r"(?:, |\[|\+ )(0x[0-9a-f]{6,})(\]|$)")
_READS_ONLY = frozenset(("cmp", "test", "bt", "push", "call", "jmp"))
_WRITES_FIRST = frozenset(
    """mov movabs movzx movsx movsxd lea add sub and or xor not neg inc dec shl shr sar rol ror
    bswap movd movq""".split()  # noqa: SIM905
)
_UPDATES_FIRST = frozenset(
    """add adc sub sbb and or xor not neg inc dec shl shr sar rol ror shld shrd bswap bts btr btc
    xchg xadd""".split()  # noqa: SIM905
)
# The registers that an instruction reads, and those that it writes, without naming them.
_IMPLIED: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(("cdqe", "cwde"), (("rax",), ("rax",))),
    **dict.fromkeys(("cqo", "cdq"), (("rax",), ("rdx",))),
    **dict.fromkeys(("div", "idiv"), (("rax", "rdx"), ("rax", "rdx"))),
    **dict.fromkeys(("rdtsc", "rdtscp", "cpuid", "xgetbv"), ((), ("rax", "rcx", "rdx"))),
    "mul": (("rax",), ("rax", "rdx")),
    "syscall": ((), ("rax", "rcx")),
}
_VECTOR_WRITES_FIRST = ("vmov", "vpbroadcast", "vpxor", "vpor", "vpcmpeq", "pxor", "xorps")
_NOTHING = frozenset(("nop", "endbr64", "vzeroupper"))
_FLAG_MASKS = (1 << 0, 1 << 2, 1 << 6, 1 << 7, 1 << 11)  # carry, parity, zero, sign, overflow
# The even condition codes. Each odd one is the inverse of the one before.
_CONDITIONS: tuple[Callable[[int, int, int, int, int], int], ...] = (
    lambda c, p, z, s, o: o,
    lambda c, p, z, s, o: c,
    lambda c, p, z, s, o: z,
    lambda c, p, z, s, o: c or z,
    lambda c, p, z, s, o: s,
    lambda c, p, z, s, o: p,
    lambda c, p, z, s, o: s != o,
    lambda c, p, z, s, o: z or s != o,
)


@cache
def _flag_condition(code: int) -> Condition:
    even = Condition("rfl", _FLAG_MASKS, truth_table(5, _CONDITIONS[code >> 1]))
    return even.inverse() if code & 1 else even


@cache
def _flow(mnemonic: str) -> Flow:
    name = mnemonic.rpartition(" ")[2]
    if name == "call":
        return Flow.CALL
    if name == "jmp":
        return Flow.JUMP
    if name == "ret":
        return Flow.RETURN
    if name.startswith(("j", "loop")) or name == "xbegin":
        return Flow.BRANCH
    if name in ("hlt", "int3", "ud0", "ud1", "ud2", "ud2b"):
        return Flow.STOP
    if name in ("ljmp", "lcall") or name.startswith(("retf", "iret")):
        return Flow.INVALID
    return Flow.NEXT


def _offset_from(register: str, operand: str) -> int | None:
    """N, where the operand is the memory at `[register + N]`."""
    found = re.fullmatch(rf"(?:\w+ ptr )?\[{register}(?: ([+-]) ({_NUMBER}))?\]", operand)
    if not found:
        return None
    return int(found[1] + found[2], 0) if found[1] else 0


def _immediate(operand: str) -> int | None:
    if not re.fullmatch(f"-?{_NUMBER}", operand):
        return None
    return (int(operand, 0) + (1 << 63) & _MASK) - (1 << 63)


def _transfer(address: int, code: bytes, mnemonic: str, operands: str, flow: Flow) -> Instruction:
    target = slot = None
    if operands[:1].isdigit():
        target = int(operands, 0)
    elif (offset := _offset_from("rip", operands)) is not None:
        slot = address + len(code) + offset
    return Instruction(address, code, mnemonic, operands, flow, target, slot)


def _sum_of(register: str, name: str, source: str) -> int | None:
    """N, where a mov or lea gives its destination the value `register + N`."""
    if name == "lea":
        return _offset_from(register, source)
    return 0 if name == "mov" and source == register else None


def _dereferenced(load: Instruction, following: Sequence[Instruction]) -> bool:
    """Whether the register that `load` fills is used as an address before it is filled again."""
    register = FULL_NAMES.get(load.operands.partition(", ")[0])
    for each in following if register else ():
        if each.mnemonic not in ("lea", "nop") and re.search(rf"\[.*\b{register}\b", each.operands):
            return True
        refilled = FULL_NAMES.get(each.operands.partition(", ")[0]) == register
        if each.flow not in (Flow.NEXT, Flow.BRANCH) or (refilled and each.mnemonic != "add"):
            break
    return False


def _integer_words(shape: Shape) -> set[int]:
    """Which of a small value's eight-byte words go in general registers."""
    return {at // 8 for at, _, floating in shape.scalars if not floating}


@lru_cache(maxsize=4096)
def _use(name: str, operands: str, register: str) -> Use:
    if name == "nop" or (name, operands) == ("push", "rax"):  # the push only aligns the stack
        return Use()
    first, *rest = operands.split(", ")
    is_first = FULL_NAMES.get(first) == register
    if (name in ("xor", "sub", "sbb") and rest == [first]) or (name, rest) == ("or", ["-1"]):
        return Use(writes=is_first)  # the outcome does not depend on the old value
    sources = rest if first in FULL_NAMES else (first, *rest)
    reads = any(FULL_NAMES.get(w) == register for each in sources for w in re.findall(r"\w+", each))
    if name == "imul" and not rest:
        name = "mul"
    only_read = name in _READS_ONLY or name in _IMPLIED
    updated = name in _UPDATES_FIRST or name.startswith("cmov") or (name, len(rest)) == ("imul", 1)
    implied_reads, implied_writes = _IMPLIED.get(name, ((), ()))
    return Use(
        reads or (is_first and (only_read or updated)) or register in implied_reads,
        (is_first and not only_read) or register in implied_writes,
    )


@lru_cache(maxsize=4096)
def _stack_effect(name: str, operands: str) -> StackEffect:
    first, _, second = operands.partition(", ")
    if name in ("push", "pushfq"):
        return StackEffect(-8, saves=((first, -8),) if first in FULL_NAMES else ())
    if name in ("pop", "popfq") and first != "rsp":
        return StackEffect(8, restores=(first,) if first in FULL_NAMES else ())
    if name == "leave":
        return StackEffect(None, sp_from_fp=8, restores=("rbp",))
    if name == "enter":
        return StackEffect(None, clobbers=("rbp",))
    if name in _READS_ONLY or name == "ret":
        return StackEffect()
    written = {FULL_NAMES.get(first), FULL_NAMES.get(second) if name in ("xchg", "xadd") else None}
    if "rsp" in written:
        if name in ("add", "sub") and (amount := _immediate(second)) is not None:
            return StackEffect(amount if name == "add" else -amount)
        return StackEffect(_sum_of("rsp", name, second), sp_from_fp=_sum_of("rbp", name, second))
    if name == "mov":
        if FULL_NAMES.get(second) == second and (at := _offset_from("rsp", first)) is not None:
            return StackEffect(saves=((second, at),))
        if FULL_NAMES.get(first) == first and _offset_from("rsp", second) is not None:
            return StackEffect(restores=(first,))
    if "rbp" in written:
        above = _sum_of("rsp", name, second) if first == "rbp" else None
        return StackEffect(fp_from_sp=above, clobbers=("rbp",) if above is None else ())
    return StackEffect()


class X86_64(Architecture):
    name = "x86_64"
    registers = (
        *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx"),
        *("rdx", "rsi", "rdi", "orig_rax", "rip", "cs", "rfl", "rsp", "ss"),
    )
    dwarf = (
        *("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"),
        *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip"),
    )
    sp, fp, pc, link = "rsp", "rbp", "rip", ""
    arguments = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
    go_arguments = ("rax", "rbx", "rcx", "rdi", "rsi", "r8", "r9", "r10", "r11")
    go_floating = 15
    scratch = (*arguments, "rax", "r10", "r11")
    results = ("rax", "rdx")
    result_address = "rdi"
    stack_arguments = 8
    trap_samples = (bytes.fromhex("53 5b c3"), bytes.fromhex("89c0 c3"))
    system_calls = ("syscall", "sysenter", "int")
    register_aliases = MappingProxyType(
        {f"E{name.upper()}": f"r{name}" for name in (*CLASSIC, "ip", "fl")}
        | {"PS": "rfl", "RFLAGS": "rfl", "R0": "rax", "R1": "rdx"}
    )

    def place_arguments(self, shapes: Sequence[Shape], result: Shape) -> list[Operand | None]:
        registers = Registers(self)
        if self.is_result_in_memory(result):
            registers.address()
        found = []
        for shape in shapes:
            if shape.by_reference:
                found.append(registers.address())
            elif shape.size > 16 or any(size > 8 or at % size for at, size, _ in shape.scalars):
                found.append(registers.on_stack(shape))
            else:
                words = {at // 8 for at, _, _ in shape.scalars}
                general = _integer_words(shape)
                found.append(registers.take(shape, len(general), len(words - general)))
        return found

    def result_registers(self, result: Shape) -> int:
        return 1 if self.is_result_in_memory(result) else len(_integer_words(result))

    def is_result_in_memory(self, result: Shape) -> bool:
        is_packed = any(at % size for at, size, _ in result.scalars)
        return is_packed or super().is_result_in_memory(result)

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        at = 0
        while at < len(code):
            for _, size, mnemonic, operands in disassemble(
                "CS_ARCH_X86", "CS_MODE_64", code, at, address
            ):
                if code[at] == x86_encoding.EVEX and size != x86_encoding.length(code, at):
                    break
                raw, flow = code[at : at + size], _flow(mnemonic)
                if Flow.CALL <= flow <= Flow.BRANCH:
                    yield _transfer(address + at, raw, mnemonic, operands, flow)
                else:
                    yield Instruction(address + at, raw, mnemonic, operands, flow)
                at += size
            if at < len(code):
                # capstone lacks many AVX-512 and CET instructions, but their length is regular.
                size = x86_encoding.length(code, at)
                raw = code[at : at + (size or 1)]
                listed = ", ".join(f"{byte:#04x}" for byte in raw)
                flow = Flow.NEXT if size else Flow.INVALID
                yield Instruction(address + at, raw, ".byte", listed, flow)
                at += len(raw)

    def call_before(self, code: bytes, address: int) -> Instruction | None:
        # The commonest forms come first, since the tail of one call can read as a shorter one.
        for size in (5, 6, 2, 3, 7, 4, 8):
            raw = code[-size:]
            if len(raw) == size and (raw[0] == 0xE8 or 0xFF in raw[:2]):
                found = next(self.decode(raw, address - size))
                if found.flow is Flow.CALL and found.end == address:
                    return found
        return None

    def probing(self, instruction: Instruction) -> Probing:
        if instruction.flow is Flow.INVALID:
            return Probing.REFUSED
        return x86_encoding.probing(instruction.code)

    def unsafe_among(self, function: Sequence[Instruction]) -> Iterator[Instruction]:
        # Since 6.18 the kernel can turn a five-byte nop into a call, which overwrites the red zone.
        leaf = all(each.flow is not Flow.CALL for each in function)
        if any("[rsp -" in i.operands or (leaf and "[rbp -" in i.operands) for i in function):
            yield from (i for i in function if i.mnemonic == "nop" and len(i.code) == 5)

    def sees_return_address(self, instruction: Instruction, sp: int | None, fp: int | None) -> bool:
        operands = instruction.operands
        if "rsp" not in operands and (fp is None or "rbp" not in operands):
            return False
        memory = re.sub(r".*(\[.*\]).*", r"\1", operands)
        if (offset := _offset_from("rsp", memory)) is not None:
            return sp is None or -8 < sp + offset < 8
        if fp is not None and (offset := _offset_from("rbp", memory)) is not None:
            return offset == 0 or -8 < fp + offset < 8
        copies_frame = fp is not None and operands.endswith(", rbp") and operands != "rsp, rbp"
        return copies_frame or (operands.endswith(", rsp") and not sp)

    def stack_effect(self, instruction: Instruction) -> StackEffect:
        return _stack_effect(instruction.mnemonic.rpartition(" ")[2], instruction.operands)

    def effect(self, instruction: Instruction) -> Effect | None:
        name = instruction.mnemonic.removeprefix("lock ")
        first, _, rest = instruction.operands.partition(", ")
        if name in _NOTHING:
            return Effect()
        access = Access.LOAD if "[" in instruction.operands and name != "lea" else Access.NONE
        if name in ("cmp", "test"):
            return Effect(access=access)
        if name in ("xadd", "cmpxchg") and "[" in first and rest in FULL_NAMES:
            return Effect((FULL_NAMES[rest], "rax"), access=Access.STORE)
        if not (name in _WRITES_FIRST or name.startswith(("cmov", "set", *_VECTOR_WRITES_FIRST))):
            return None
        if "[" in first:
            return Effect(access=Access.STORE)
        written = FULL_NAMES.get(first)
        if written == "rsp":
            moved = self.stack_effect(instruction).sp
            return None if moved is None else Effect(sp=moved, access=access)
        if written:
            return Effect((written,), access=access)
        return Effect(access=access) if re.match(r"[xyz]mm\d|k\d", first) else None

    def use(self, instruction: Instruction, register: str) -> Use:
        return _use(instruction.mnemonic.rpartition(" ")[2], instruction.operands, register)

    def loads(self, instruction: Instruction) -> Iterator[Operand]:
        operands = instruction.operands.split(", ")
        for each in operands[1:] if "mov" in instruction.mnemonic else operands:
            _, bracket, address = each.partition("[")
            if bracket and (found := x86_operands.from_intel(f"qword ptr [{address}")):
                yield found

    def condition(self, branch: Instruction) -> Condition | None:
        if branch.mnemonic in ("jrcxz", "jecxz"):
            return Condition("rcx", (_MASK if branch.mnemonic == "jrcxz" else 0xFFFFFFFF,), 0b01)
        code = x86_encoding.condition_code(branch.code)
        return None if code is None else _flag_condition(code)

    def destination(self, jump: Instruction) -> Operand | None:
        found = x86_operands.from_intel(jump.operands)
        if found and found.base == "rip":
            return found._replace(displacement=found.displacement + len(jump.code))
        return found

    def is_switch(self, run: Sequence[Instruction]) -> bool:
        jump = run[-1]
        if jump.mnemonic.startswith("notrack"):
            return True
        # A function's address is never a sum, but a case's is: its table holds offsets.
        writes = (i for i in reversed(run[:-1]) if i.operands.startswith(f"{jump.operands}, "))
        last = next(writes, None)
        if last and last.mnemonic == "lea":
            return bool(re.search(r"\[r\w+ \+ r", last.operands))
        return bool(last and last.mnemonic == "add" and last.operands[-3:].strip() in FULL_NAMES)

    def references(self, run: Sequence[Instruction]) -> Iterator[Reference]:
        for n, each in enumerate(run):
            if "[rip" in each.operands:
                offset = _offset_from("rip", re.sub(r".*(\[.*\]).*", r"\1", each.operands)) or 0
                read = each.mnemonic != "lea" or _dereferenced(each, run[n + 1 : n + 9])
                yield Reference(each.end + offset, read)
            elif found := _ABSOLUTE.search(each.operands):
                read = found[2] == "]" or _dereferenced(each, run[n + 1 : n + 9])
                yield Reference(int(found[1], 16), read and each.mnemonic != "lea")

    def far_transfers(self, code: bytes, address: int) -> Iterator[tuple[int, int]]:
        return x86_encoding.far_transfers(code, address)

    def near_jumps(self, code: bytes, address: int) -> Iterator[tuple[int, int]]:
        return x86_encoding.near_jumps(code, address)

    def operand(self, text: str) -> Operand | None:
        return x86_operands.from_att(text)

    def is_padding(self, instruction: Instruction) -> bool:
        return instruction.mnemonic in ("nop", "int3")
