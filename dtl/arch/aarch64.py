"""aarch64, with the AAPCS64 calling convention."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from types import MappingProxyType

from dtl.arch.base import (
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

FULL_NAMES = MappingProxyType(
    {f"{width}{n}": f"x{n}" for n in range(31) for width in "xw"}
    | {"fp": "x29", "lr": "x30", "sp": "sp", "wsp": "sp"}
)
"""The general register of which each name is a part."""

_NUMBER = r"#(-?(?:0x[0-9a-f]+|[0-9]+))"
_READS_ONLY = ("cmp", "cmn", "tst", "ccmp", "ccmn")
_WRITES_FIRST = frozenset(
    """mov movz movn movk mvn neg add adds sub subs and ands orr eor bic lsl lsr asr ubfx sbfx
    ubfiz sbfiz sxtb sxth sxtw uxtb uxth csel cset csinc mul""".split()  # noqa: SIM905
)
_UPDATES_FIRST = ("movk", "bfi", "bfxil")
_LOADS_PAIR = ("ldp", "ldnp", "ldxp", "ldaxp")
_STORES_EXCLUSIVE = ("stx", "stlx")
_NOP = 0xD503201F
# (mask, value): b and bl, b.cond, cbz and tbz, br blr and ret, adr and adrp, loads of a literal.
_EMULATED = (
    (0x7C000000, 0x14000000),
    (0xFF000010, 0x54000000),
    (0x7C000000, 0x34000000),
    (0xFF9FFC1F, 0xD61F0000),
    (0x1F000000, 0x10000000),
    (0xBF000000, 0x18000000),
    (0xFF000000, 0x98000000),
)
# Hints that the kernel steps: xpaclri, the pac family and bti. The aut family can fault.
_STEPPED_HINTS = frozenset((7, 8, 10, 24, 25, 26, 27, 32, 34, 36, 38))
_FLAG_MASKS = (1 << 31, 1 << 30, 1 << 29, 1 << 28)
# The even condition codes. Each odd one is the inverse of the one before, but for "always".
_CONDITIONS: tuple[Callable[[int, int, int, int], int], ...] = (
    lambda n, z, c, v: z,
    lambda n, z, c, v: c,
    lambda n, z, c, v: n,
    lambda n, z, c, v: v,
    lambda n, z, c, v: c and not z,
    lambda n, z, c, v: n == v,
    lambda n, z, c, v: n == v and not z,
    lambda n, z, c, v: True,
)
# (mask, value, lowest bit of the displacement, its width): b and bl, b.cond, cbz, tbz.
_JUMPS = (
    (0x7C000000, 0x14000000, 0, 26),
    (0xFF000000, 0x54000000, 5, 19),
    (0x7E000000, 0x34000000, 5, 19),
    (0x7E000000, 0x36000000, 5, 14),
)


@cache
def _flow(mnemonic: str) -> Flow:
    if mnemonic == "bl" or mnemonic.startswith("blr"):
        return Flow.CALL
    if mnemonic in ("b", "br") or mnemonic.startswith("bra"):
        return Flow.JUMP
    if mnemonic.startswith(("b.", "bc.")) or mnemonic in ("cbz", "cbnz", "tbz", "tbnz"):
        return Flow.BRANCH
    if mnemonic.startswith("ret"):
        return Flow.RETURN
    return Flow.STOP if mnemonic in ("brk", "hlt", "udf") else Flow.NEXT


class _Slots:
    """Follows adrp and ldr through straight-line code, to find the GOT slot behind a br."""

    def __init__(self) -> None:
        self._pages: dict[str, int] = {}
        self._loaded: dict[str, int] = {}

    def step(self, mnemonic: str, operands: str) -> None:
        if mnemonic != "adrp" and not self._pages and not self._loaded:
            return
        first, _, rest = operands.partition(", ")
        first = FULL_NAMES.get(first, first)
        load = re.fullmatch(rf"\[(x\d+)(?:, {_NUMBER})?\]", rest) if mnemonic == "ldr" else None
        page = self._pages.get(load[1]) if load else None
        written = (first, rest.partition(", ")[0]) if mnemonic == "ldp" else (first,)
        for register in written:
            self._pages.pop(register, None)
            self._loaded.pop(register, None)
        if mnemonic == "adrp":
            self._pages[first] = int(rest[1:], 0)
        elif load and page is not None:
            self._loaded[first] = page + int(load[2] or "0", 0)
        elif mnemonic == "mov" and rest in self._loaded:
            self._loaded[first] = self._loaded[rest]

    def leave(self, register: str) -> int | None:
        slot = self._loaded.get(register)
        self._pages.clear()
        self._loaded.clear()
        return slot


def _memory_effect(name: str, operands: str) -> StackEffect | None:
    found = re.fullmatch(rf"(.*), \[sp(?:, {_NUMBER})?\](!)?(?:, {_NUMBER})?", operands)
    if not found:
        return None
    offset = int(found[2] or "0", 0)
    moved = offset if found[3] else int(found[4] or "0", 0)
    names = found[1].split(", ")
    whole = [(FULL_NAMES[r], n) for n, r in enumerate(names) if r in FULL_NAMES and r[0] != "w"]
    if name in ("stp", "str", "stur"):
        return StackEffect(moved, saves=tuple((r, offset + 8 * n) for r, n in whole))
    if name in ("ldp", "ldr", "ldur") and whole:
        return StackEffect(moved, restores=tuple(r for r, _ in whole))
    return StackEffect(moved, clobbers=_clobbered(name, names))


def _clobbered(name: str, operands: list[str]) -> tuple[str, ...]:
    if name.startswith("st") or name in _READS_ONLY:
        return ()
    written = (FULL_NAMES.get(each) for each in operands[: 2 if name.startswith("ldp") else 1])
    return tuple(each for each in written if each in ("x29", "x30") and each)


def _sum(name: str, operands: str) -> tuple[str, int] | None:
    """(register, N), where the instruction gives its destination the value `register + N`."""
    found = re.fullmatch(rf"\w+, (\w+)(?:, {_NUMBER}(, lsl #12)?)?", operands)
    if not found or name not in ("mov", "add", "sub"):
        return None
    amount = int(found[2] or "0", 0) << (12 if found[3] else 0)
    return FULL_NAMES.get(found[1], ""), -amount if name == "sub" else amount


@lru_cache(maxsize=4096)
def _stack_effect(name: str, operands: str) -> StackEffect:
    if (flow := _flow(name)) is not Flow.NEXT:
        return StackEffect(clobbers=("x30",) if flow is Flow.CALL else ())
    if effect := _memory_effect(name, operands):
        return effect
    names = operands.split(", ")
    source, amount = _sum(name, operands) or ("", 0)
    if names[0] == "sp" and name not in _READS_ONLY:
        if source == "sp":
            return StackEffect(amount)
        return StackEffect(None, sp_from_fp=amount if source == "x29" else None)
    if names[0] in ("x29", "fp") and source == "sp":
        return StackEffect(fp_from_sp=amount)
    return StackEffect(clobbers=_clobbered(name, names))


def _vector_registers(shape: Shape) -> int:
    """How many a value takes: one a member, if it is up to four floating-point values alike."""
    kinds = {(size, floating) for _, size, floating in shape.scalars}
    floats = len(set(shape.scalars)) if len(kinds) == 1 and kinds.pop()[1] else 0
    return floats if floats <= 4 and not shape.by_reference else 0


class Aarch64(Architecture):
    name = "aarch64"
    registers = (*(f"x{n}" for n in range(31)), "sp", "pc", "pstate")
    dwarf = registers[:33]
    sp, fp, pc, link = "sp", "x29", "pc", "x30"
    arguments = registers[:8]
    go_arguments = registers[:16]
    go_floating = 16
    scratch = registers[:19]
    results = ("x0", "x1")
    result_address = "x8"
    stack_arguments = 0
    trap_samples = (bytes.fromhex("01000014 c0035fd6"), bytes.fromhex("e00300aa c0035fd6"))
    system_calls = ("svc",)
    register_aliases = MappingProxyType(
        {f"R{n}": f"x{n}" for n in range(31)} | {"LR": "x30", "PS": "pstate"}
    )

    def place_arguments(self, shapes: Sequence[Shape], result: Shape) -> list[Operand | None]:
        registers = Registers(self)
        found = []
        for shape in shapes:
            # An argument that overflows a kind of register closes that kind to those after it.
            if floats := _vector_registers(shape):
                fits = floats <= registers.floating
                found.append(registers.take(shape, 0, floats))
                registers.floating *= fits
            elif shape.by_reference or shape.size > 16:
                found.append(registers.address())
            else:
                words = (shape.size + 7) // 8
                if words > len(registers.general):
                    registers.general.clear()
                found.append(registers.take(shape, words, 0))
        return found

    def result_registers(self, result: Shape) -> int:
        # The address of a result in memory comes in x8, and is not handed back.
        if self.is_result_in_memory(result) or _vector_registers(result):
            return 0
        return (result.size + 7) // 8

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        at, slots = 0, _Slots()
        while at < len(code):
            for _, _, mnemonic, operands in disassemble(
                "CS_ARCH_ARM64", "CS_MODE_ARM", code, at, address
            ):
                flow, target, slot = _flow(mnemonic), None, None
                if flow is Flow.NEXT:
                    slots.step(mnemonic, operands)
                else:
                    slot = slots.leave(operands.partition(",")[0])
                    if flow <= Flow.BRANCH and "#" in operands:
                        target, slot = int(operands.rpartition("#")[2], 0), None
                raw = code[at : at + 4]
                yield Instruction(address + at, raw, mnemonic, operands, flow, target, slot)
                at += 4
            if at < len(code):
                raw = code[at : at + 4]
                word = f"{int.from_bytes(raw, 'little'):#010x}"
                yield Instruction(address + at, raw, ".inst", word, Flow.INVALID)
                at += 4

    def call_before(self, code: bytes, address: int) -> Instruction | None:
        recent = code[len(code) % 4 :][-16:]  # enough for the adrp and ldr of a call by the GOT
        found = list(self.decode(recent, address - len(recent)))
        return found[-1] if found and found[-1].flow is Flow.CALL else None

    def probing(self, instruction: Instruction) -> Probing:
        word = int.from_bytes(instruction.code, "little")
        if instruction.flow in (Flow.INVALID, Flow.STOP):
            return Probing.REFUSED
        if any(word & mask == value for mask, value in _EMULATED):
            return Probing.EMULATED
        if word & 0xFFFFF01F == _NOP:
            stepped = word == _NOP or word >> 5 & 0x7F in _STEPPED_HINTS
            return Probing.STEPPED if stepped else Probing.REFUSED
        exclusive = word & 0x3F800000 == 0x08000000
        literal = word & 0x3B000000 == 0x18000000
        copies = word & 0x3B200C00 == 0x19000400
        sets_state = word & 0xFFF00000 == 0xD5100000 or word & 0xFFF8F01F == 0xD500401F
        raises = word & 0xFF000000 == 0xD4000000
        if exclusive or literal or copies or sets_state or raises:
            return Probing.REFUSED
        # What is left of the branches authenticates its target, which the kernel cannot emulate.
        return Probing.STEPPED if instruction.flow is Flow.NEXT else Probing.REFUSED

    def unsafe_among(self, function: Sequence[Instruction]) -> Iterator[Instruction]:
        # A trap between an exclusive load and its store makes the store fail, for ever.
        exclusive = False
        for each in function:
            if exclusive:
                yield each
            if each.mnemonic.startswith(("ldx", "ldax")):
                exclusive = True
            elif each.mnemonic.startswith(("stx", "stlx")) or each.flow is Flow.RETURN:
                exclusive = False

    def sees_return_address(self, instruction: Instruction, sp: int | None, fp: int | None) -> bool:
        return re.search(r"\b(x29|x30|fp|lr)\b", instruction.operands) is not None

    def stack_effect(self, instruction: Instruction) -> StackEffect:
        return _stack_effect(instruction.mnemonic, instruction.operands)

    def effect(self, instruction: Instruction) -> Effect | None:
        name = instruction.mnemonic
        if name in ("nop", "bti", *_READS_ONLY):
            return Effect()
        written = FULL_NAMES.get(instruction.operands.partition(", ")[0])
        if written is None or name not in _WRITES_FIRST:
            return None
        if written != "sp":
            return Effect((written,))
        moved = self.stack_effect(instruction).sp
        return None if moved is None else Effect(sp=moved)

    def use(self, instruction: Instruction, register: str) -> Use:
        name = instruction.mnemonic
        named = [FULL_NAMES.get(word) for word in re.findall(r"\w+", instruction.operands)]
        outputs = 2 if name.startswith(_LOADS_PAIR) else 1
        if instruction.flow or name in _READS_ONLY or name.startswith(("st", "prfm")):
            outputs = int(name.startswith(_STORES_EXCLUSIVE))  # its first operand gets the status
        writes = register in named[:outputs]
        return Use(register in named[outputs:] or (writes and name in _UPDATES_FIRST), writes)

    def loads(self, instruction: Instruction) -> Iterator[Operand]:
        name, (targets, bracket, rest) = instruction.mnemonic, instruction.operands.partition("[")
        if name.startswith("ld") and (found := self.operand(bracket + rest)):
            yield found
            if name.startswith(_LOADS_PAIR) and targets.startswith("x"):
                yield found._replace(displacement=found.displacement + 8)

    def condition(self, branch: Instruction) -> Condition | None:
        name, word = branch.mnemonic, int.from_bytes(branch.code, "little")
        if "." in name:
            even = Condition("pstate", _FLAG_MASKS, truth_table(4, _CONDITIONS[word >> 1 & 7]))
            return even.inverse() if word & 1 and word & 15 != 15 else even
        if word & 31 == 31:
            return Condition("x0", (0,), 0b10 if "nz" in name else 0b01)
        bit = word >> 31 << 5 | word >> 19 & 31
        mask = 1 << bit if name[0] == "t" else (1 << (32 << (word >> 31))) - 1
        return Condition(f"x{word & 31}", (mask,), 0b10 if "nz" in name else 0b01)

    def destination(self, jump: Instruction) -> Operand | None:
        return self.operand(jump.operands) if jump.mnemonic == "br" else None

    def is_switch(self, run: Sequence[Instruction]) -> bool:
        # A function's address is never a sum of registers, but a case's is.
        writes = (i for i in reversed(run[:-1]) if i.operands.startswith(f"{run[-1].operands}, "))
        last = next(writes, None)
        return bool(last and last.mnemonic == "add" and re.match(r"\w+, x\d+, [xw]", last.operands))

    def references(self, run: Sequence[Instruction]) -> Iterator[Reference]:
        pages: dict[str, int] = {}
        for n, each in enumerate(run):
            first, _, rest = each.operands.partition(", ")
            address = None
            if each.mnemonic == "adrp":
                pages[first] = int(rest[1:], 0)
            elif each.mnemonic.startswith("ldr") and rest.startswith("#"):
                yield Reference(int(rest[1:], 0), True)
            elif each.mnemonic == "adr":
                address = int(rest[1:], 0)
            elif each.mnemonic == "add" and (total := _sum("add", each.operands)):
                address = pages[total[0]] + total[1] if total[0] in pages else None
            if address is not None:
                read = any(re.search(rf"\[{first}\b", i.operands) for i in run[n + 1 : n + 9])
                yield Reference(address, read)

    def far_transfers(self, code: bytes, address: int) -> Iterator[tuple[int, int]]:
        for n, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
            if word & 0x1C000000 == 0x14000000:
                for mask, value, low, width in _JUMPS:
                    if word & mask == value:
                        sign = 1 << width - 1
                        words = ((word >> low & 2 * sign - 1) ^ sign) - sign
                        yield address + 4 * n, address + 4 * (n + words)

    def near_jumps(self, code: bytes, address: int) -> Iterator[tuple[int, int]]:
        return iter(())  # every word is an instruction, so far_transfers has them all

    def operand(self, text: str) -> Operand | None:
        memory = text.startswith("[") and text.endswith("]")
        first, *rest = (part.strip(" #") for part in (text[1:-1] if memory else text).split(","))
        if first in ("xzr", "wzr") or re.fullmatch(r"-?\d+|0x[0-9a-f]+", first):
            return None if memory else Operand(displacement=0 if "z" in first else int(first, 0))
        if first not in FULL_NAMES:
            return None
        found = Operand(FULL_NAMES[first], memory=memory)
        if not rest:
            return found
        if re.fullmatch(r"-?(?:\d+|0x[0-9a-f]+)", rest[0]):
            return found._replace(displacement=int(rest[0], 0))
        if low := re.fullmatch(r":lo12:([\w.$]+)(?:\+(\d+))?", rest[0]):
            return Operand(displacement=int(low[2] or 0), memory=True, symbol=low[1])
        scaled = re.fullmatch(r"(?:lsl|[su]xtw)(?: #?(\d))?", rest[1] if rest[1:] else "lsl")
        if rest[0] not in FULL_NAMES or not scaled:
            return None
        narrow = rest[0][0] == "w"
        return found._replace(
            scaled=FULL_NAMES[rest[0]], scale=1 << int(scaled[1] or 0), narrow=narrow
        )

    def is_padding(self, instruction: Instruction) -> bool:
        return instruction.mnemonic in ("nop", "udf")
