"""What the rest of dtl knows of a processor: its registers, and its code in a neutral form."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from operator import itemgetter

from dtl.base.tuples import NamedTuple

NEAR = 130  # bytes: the reach of x86-64's short jumps, counted from their first byte


class Flow(IntEnum):
    """Where control goes after an instruction."""

    NEXT = 0
    CALL = 1
    JUMP = 2
    BRANCH = 3  # a conditional jump
    RETURN = 4
    STOP = 5  # a trap, as ud2 or brk
    INVALID = 6  # bytes that are no instruction


class Probing(IntEnum):
    """What the kernel does with an instruction that carries a uprobe."""

    EMULATED = 0
    STEPPED = 1  # a second trap, so about four times the cost
    REFUSED = 2
    UNSAFE = 3  # accepted, but some kernel would run it wrongly or fire more than once

    @property
    def possible(self) -> bool:
        return self < Probing.REFUSED


class Instruction(NamedTuple):
    address: int
    code: bytes
    mnemonic: str  # with its prefixes, as `notrack jmp`
    operands: str  # x86-64 in Intel's order
    flow: Flow = Flow.NEXT
    target: int | None = None  # of a direct call, jump or branch
    slot: int | None = None  # the fixed word that holds an indirect one's target, as in the GOT

    @property
    def end(self) -> int:
        return self.address + len(self.code)

    @property
    def text(self) -> str:
        return f"{self.mnemonic} {self.operands}".rstrip()

    @property
    def indirect(self) -> bool:
        return self.target is None and self.flow in (Flow.CALL, Flow.JUMP)


class StackEffect(NamedTuple):
    """What an instruction does to the stack, frame and link registers. A call is taken whole."""

    sp: int | None = 0  # added to the stack pointer; None if it gets some other value
    sp_from_fp: int | None = None  # that other value is the old frame pointer plus this
    fp_from_sp: int | None = None  # the frame pointer becomes the stack pointer plus this
    saves: tuple[tuple[str, int], ...] = ()  # registers stored, at offsets from the old SP
    restores: tuple[str, ...] = ()  # registers loaded from the stack
    clobbers: tuple[str, ...] = ()  # the frame or link register, if changed in any other way


class Access(IntEnum):
    NONE = 0
    LOAD = 1
    STORE = 2


class Effect(NamedTuple):
    """All that a simple instruction changes, but for the flags and the vector registers."""

    writes: tuple[str, ...] = ()  # general registers, by their full names
    sp: int = 0  # added to the stack pointer
    access: Access = Access.NONE


class Use(NamedTuple):
    """What an instruction does with one register. If in doubt, it writes and does not read."""

    reads: bool = False
    writes: bool = False


class Condition(NamedTuple):
    """When a branch is taken. Bit n of an index says whether `register & masks[n]` is non-zero,
    and the branch is taken if the bit of `table` at that index is set."""

    register: str
    masks: tuple[int, ...]
    table: int

    def inverse(self) -> Condition:
        return self._replace(table=~self.table & (1 << (1 << len(self.masks))) - 1)


def truth_table(inputs: int, function: Callable[..., object]) -> int:
    """A Condition's table, from a function of one bit for each mask."""
    rows = ([index >> n & 1 for n in range(inputs)] for index in range(1 << inputs))
    return sum(bool(function(*row)) << index for index, row in enumerate(rows))


class Reference(NamedTuple):
    """A fixed address that code computes."""

    address: int
    data: bool  # the code goes on to read or write there


class Operand(NamedTuple):
    """A value: `base + scaled * scale + displacement + symbol`, or the memory at that address."""

    base: str = ""
    displacement: int = 0
    memory: bool = False
    scaled: str = ""
    scale: int = 1
    symbol: str = ""
    shift: int = 0  # bits to drop from the base, as for %ah
    narrow: bool = False  # the scaled register holds a signed 32-bit value


class Shape(NamedTuple):
    """What a calling convention asks of a type."""

    size: int
    alignment: int
    aggregate: bool = False
    scalars: tuple[tuple[int, int, bool], ...] = ()  # (offset, size, floating); all, if it is small
    by_reference: bool = False  # a C++ class that cannot be copied as bytes


class Registers:
    """Hands out places for arguments, in the way that both conventions share."""

    FLOATING = 8

    def __init__(self, arch: Architecture) -> None:
        self._sp = arch.sp
        self.general = list(arch.arguments)
        self.floating = self.FLOATING
        self._stack, self._first = 0, arch.stack_arguments

    def take(self, shape: Shape, general: int, floating: int) -> Operand | None:
        """The value, or an aggregate's address. None if it is in no single general register."""
        if general > len(self.general) or floating > self.floating:
            return self.on_stack(shape)
        taken, self.general = self.general[:general], self.general[general:]
        self.floating -= floating
        return Operand(taken[0]) if taken and not shape.aggregate else None

    def address(self) -> Operand | None:
        return self.take(Shape(8, 8), 1, 0)

    def on_stack(self, shape: Shape) -> Operand:
        start = self._stack + -self._stack % max(shape.alignment, 8)
        self._stack = start + shape.size
        return Operand(self._sp, self._first + start, memory=not shape.aggregate)


class Architecture(ABC):
    name: str  # as uname has it
    registers: tuple[str, ...]  # in the order of struct pt_regs, and so of a frame's regs[]
    dwarf: tuple[str, ...]  # by DWARF register number
    sp: str
    fp: str
    pc: str
    link: str  # holds the return address at a function's entry; "" if the stack does
    arguments: tuple[str, ...]
    go_arguments: tuple[str, ...]  # Go's own convention, which uses them for results too
    go_floating: int  # how many floating-point registers that convention has
    scratch: tuple[str, ...]  # registers that no unwinder needs at a function's entry
    results: tuple[str, str]  # of C and Rust
    result_address: str  # has, at the entry, where a result in memory is to go
    stack_arguments: int  # offset from the stack pointer at entry of the first one in memory
    trap_samples: tuple[bytes, bytes]  # idle functions: one starts emulated, the other stepped
    system_calls: tuple[str, ...]  # mnemonics
    register_aliases: Mapping[str, str]  # further names for uregs[], less the R_

    def place(self, register: str) -> int:
        """A register's index in a frame's regs[]."""
        return self.registers.index(register)

    def uregs(self) -> dict[str, int]:
        """The R_* constants that index uregs[]. Each is a place in a frame's regs[]."""
        names = {name.upper(): name for name in self.registers} | dict(self.register_aliases)
        names |= {"PC": self.pc, "SP": self.sp, "FP": self.fp}
        return {f"R_{alias}": self.place(name) for alias, name in names.items()}

    @abstractmethod
    def place_arguments(self, shapes: Sequence[Shape], result: Shape) -> list[Operand | None]:
        """Where C's convention has each argument at the entry, as Registers.take gives it."""

    @abstractmethod
    def result_registers(self, result: Shape) -> int:
        """How many general registers C's convention fills, with the value or with its address."""

    def is_result_in_memory(self, result: Shape) -> bool:
        return result.by_reference or result.size > 16

    @abstractmethod
    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        """A linear sweep that covers every byte. It is lazy, so a caller may stop early."""

    @abstractmethod
    def call_before(self, code: bytes, address: int) -> Instruction | None:
        """The call with which `code` ends, if it ends with one. `address` is that of its end."""

    @abstractmethod
    def probing(self, instruction: Instruction) -> Probing:
        """The answer that holds for every kernel from 6.1 on."""

    @abstractmethod
    def unsafe_among(self, function: Sequence[Instruction]) -> Iterator[Instruction]:
        """Those that could carry a probe by themselves, but not in this function."""

    @abstractmethod
    def sees_return_address(self, instruction: Instruction, sp: int | None, fp: int | None) -> bool:
        """Whether it might read a return address, of its own function or of a caller.

        `sp` and `fp` are those registers less the stack pointer at the entry, where known.
        """

    @abstractmethod
    def stack_effect(self, instruction: Instruction) -> StackEffect: ...

    @abstractmethod
    def effect(self, instruction: Instruction) -> Effect | None:
        """None for an instruction that jumps, or of whose effects dtl is not certain."""

    @abstractmethod
    def use(self, instruction: Instruction, register: str) -> Use:
        """Of an argument or result register. What a called function does is not counted."""

    @abstractmethod
    def loads(self, instruction: Instruction) -> Iterator[Operand]:
        """The addresses that it reads from, or takes, as far as they are simple to say."""

    @abstractmethod
    def condition(self, branch: Instruction) -> Condition | None:
        """None if the registers before the branch do not settle it."""

    @abstractmethod
    def destination(self, jump: Instruction) -> Operand | None:
        """Where an indirect jump goes. A base of `pc` is the jump's own address."""

    @abstractmethod
    def is_switch(self, run: Sequence[Instruction]) -> bool:
        """Whether the indirect jump that ends this run is a compiler's jump through case labels."""

    @abstractmethod
    def references(self, run: Sequence[Instruction]) -> Iterator[Reference]: ...

    @abstractmethod
    def far_transfers(self, code: bytes, address: int) -> Iterator[tuple[int, int]]:
        """(source, target) for all bytes that could be a direct call or jump, found without
        decoding. Those of `near_jumps` are left out."""

    def far_jumps(self, code: bytes, address: int) -> Iterator[int]:
        """The targets of `far_transfers`."""
        return map(itemgetter(1), self.far_transfers(code, address))

    @abstractmethod
    def near_jumps(self, code: bytes, address: int) -> Iterator[tuple[int, int]]:
        """(source, target) for all bytes that could be a jump of no more than NEAR bytes."""

    @abstractmethod
    def operand(self, text: str) -> Operand | None:
        """An operand in the assembler's syntax, as a USDT note has it."""

    @abstractmethod
    def is_padding(self, instruction: Instruction) -> bool:
        """Whether assemblers fill gaps with it."""
