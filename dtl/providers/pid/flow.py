"""Follows control through one function, to find its instructions and its exits.

A breakpoint written into data would corrupt the target, so bytes count as code only if control
is shown to reach them: from the entry, from a call to its landing pad, or by a table in the
function. Behind other indirect jumps, a stretch counts if it decodes soundly and is not read.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from dtl.arch.base import Flow, Instruction, Operand
from dtl.base.tuples import NamedTuple
from dtl.binary.symtab import Function, is_part
from dtl.providers.pid.code import Code
from dtl.providers.pid.outline import Approach, Outline, Transfer
from dtl.symbols.thunks import without_thunks

_ENDS_RUN = (Flow.JUMP, Flow.RETURN, Flow.STOP, Flow.INVALID)
_LOOK_BACK = 10
_MOST_PARTS = 64
_MOST_ATTEMPTS = 4


class _Stack(NamedTuple):
    """The stack and frame pointers less the stack pointer at the entry, or None if not known."""

    sp: int | None
    fp: int | None

    def meet(self, other: _Stack) -> _Stack:
        return _Stack(*(a if a == b else None for a, b in zip(self, other, strict=True)))


def explore(code: Code, function: Function, entry: int) -> Body:
    """The code that runs from `entry`, which is in the function and as a rule is its start."""
    data: frozenset[int] = frozenset()
    for _ in range(_MOST_ATTEMPTS):
        body = Body(code, function, entry, data)
        if (read := body.data_addresses()) <= data:
            break
        data |= read
    return body


class Body:
    def __init__(self, code: Code, function: Function, entry: int, data: frozenset[int]) -> None:
        self._code, self._arch = code, code.arch
        self._entry, self._data = entry, data
        self._is_go = code.is_go(function)
        self._ranges: list[tuple[int, int]] = []
        self._pads: list[tuple[int, int, int]] = []
        self._decoded: dict[int, Instruction] = {}
        self._stacks: dict[int, _Stack] = {}  # before each instruction that is reached
        self._before: dict[int, Instruction] = {}  # the instruction that ends at an address
        self._work: list[tuple[int, _Stack]] = []
        self._indirect: dict[int, Instruction] = {}
        self._complete = True
        self._calls_itself_inside = False
        for start, size in ((function.address, function.size), *function.cold):
            self._add_range(start, start + size)
        self._reach(entry, _Stack(0, None))
        # Go resumes a function that has recovered from a panic at code that nothing jumps to.
        if self._is_go or self._indirect:
            self._fill_gaps()

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [self._decoded[address] for address in sorted(self._stacks)]

    @cached_property
    def unprobeable(self) -> frozenset[int]:
        """Addresses of instructions. One that overlaps another would be changed by its probe."""
        found = {each.address for each in self._arch.unsafe_among(self.instructions)}
        end = 0
        for each in self.instructions:
            if each.address < end or not self._arch.probing(each).possible:
                found.add(each.address)
            end = max(end, each.end)
        return frozenset(found)

    def data_addresses(self) -> frozenset[int]:
        read = {each.address for each in self._arch.references(self.instructions) if each.data}
        for start, end in self._ranges:
            while (found := self._code.module.variables.next_start(start)) and found < end:
                read.add(start := found)
        return frozenset(filter(self._holds, read - {self._entry}))

    def reads_stack(self, offset: int) -> bool:
        """Whether the code loads from this far above the stack pointer that it was entered with."""
        for each in self.instructions:
            sp, fp = self._stacks[each.address]
            for operand in self._arch.loads(each):
                base = {self._arch.sp: sp, self._arch.fp: fp}.get(operand.base)
                if base is not None and base + operand.displacement == offset:
                    return True
        return False

    def outline(self) -> Outline:
        exits, loops, calls = [], [], []
        for each in self.instructions:
            if each.flow is Flow.CALL:
                calls.append(Transfer(each.address, True, target=each.target, slot=each.slot))
            elif each.target == self._entry:
                loops.append(self._transfer(each))
            elif each.flow is Flow.RETURN:
                exits.append(self._return(each))
            elif each.flow in (Flow.JUMP, Flow.BRANCH) and self._leaves(each):
                exits.append(self._transfer(each))
        exits += filter(None, (self._fall_off(end) for _, end in self._ranges))
        ranges = [list(each) for each in self._ranges]
        discreet, shared = self._discreet(), self._shared()
        system = any(each.mnemonic in self._arch.system_calls for each in self.instructions)
        traits = self._complete, discreet, system, bool(self._indirect), shared
        return Outline(ranges, exits, loops, calls, [] if shared else self._approaches(), *traits)

    def _approaches(self) -> list[Approach]:
        is_followed = self._complete and not (self._indirect or self._calls_itself_inside)
        if self._arch.link or self._is_go or not is_followed:
            return []
        from dtl.providers.pid.epilogue import Epilogues

        ways_in = {self._entry, *(pad for _, _, pad in self._pads)}
        for table in (self._code.module.functions, self._code.module.labels):
            for start, end in self._ranges:
                while (found := table.next_start(start)) and found < end:
                    ways_in.add(start := found)
        framed = {address for address, stack in self._stacks.items() if stack.fp is not None}
        epilogues = Epilogues(self._code, self.instructions, ways_in, framed, self.unprobeable)
        return epilogues.approaches()

    # Finding the code

    def _add_range(self, start: int, end: int) -> None:
        self._ranges.append((start, end))
        self._pads += self._code.landing_pads.of(start)
        # One sweep is cheaper than a call to the decoder for each block. It proves nothing.
        sweep = self._decode(start, min((end, *(at for at in self._data if at >= start))))
        self._decoded |= {each.address: each for each in sweep}

    def _decode(self, start: int, end: int) -> Iterator[Instruction]:
        module = self._code.module
        run = without_thunks(module, self._code.decode(start, end), self._holds)
        if slot := module.imports.stub_slots.get(self._entry):
            # A retpoline PLT's stub loads its slot into a register, and jumps by that.
            return (each._replace(slot=slot) if each.indirect else each for each in run)
        return run

    def _holds(self, address: int) -> bool:
        return any(start <= address < end for start, end in self._ranges)

    def _instruction(self, address: int) -> Instruction | None:
        """Decodes as far as control runs straight on. None where there is no code."""
        if address not in self._decoded:
            end = next((end for start, end in self._ranges if start <= address < end), address)
            end = min((end, *(each for each in self._data if each >= address)))
            for each in self._decode(address, end):
                if each.address in self._decoded:
                    break
                self._decoded[each.address] = each
                if each.flow in _ENDS_RUN:
                    break
        return self._decoded.get(address)

    def _reach(self, address: int, stack: _Stack) -> None:
        self._work.append((address, stack))
        while self._work:
            self._run(*self._work.pop())

    def _run(self, address: int, stack: _Stack) -> None:
        while each := self._instruction(address):
            if each.flow is Flow.INVALID:
                self._complete = False
                return
            if known := self._stacks.get(address):
                stack = known.meet(stack)
                if stack == known:
                    return
            self._stacks[address] = stack
            self._before[each.end] = each
            if each.flow is Flow.NEXT:
                stack = self._after(each, stack)
            elif not self._branch(each, stack):
                return
            address = each.end

    def _branch(self, each: Instruction, stack: _Stack) -> bool:
        """Queues where an instruction leads, and says whether control also runs on."""
        target = each.target
        if each.flow is Flow.CALL:
            self._work += [(pad, stack) for lo, hi, pad in self._pads if lo < each.end <= hi]
            if target is None or target in (self._entry, self._ranges[0][0]):
                return self._call_returns(each)
            if self._holds(target):  # as assembly does to learn the address of data
                self._calls_itself_inside = True
                pushed = None if stack.sp is None else stack.sp - self._arch.stack_arguments
                self._work.append((target, stack._replace(sp=pushed)))
                self._complete &= target == each.end
                return False
            return self._call_returns(each)
        if target is not None:
            if self._holds(target) or self._adopt(target, stack):
                self._work.append((target, stack))
        elif each.flow is Flow.JUMP and each.slot is None:
            self._indirect[each.address] = each
        return each.flow is Flow.BRANCH

    def _call_returns(self, call: Instruction) -> bool:
        """What follows a call that does not return can be data."""
        if self._code.never_returns(call.target, call.slot):
            return False
        each: Instruction | None = call
        while each and each.flow not in _ENDS_RUN:
            each = self._instruction(each.end)
            if each and each.flow is Flow.CALL:
                break
        return each is None or each.flow is not Flow.INVALID

    def _after(self, each: Instruction, stack: _Stack) -> _Stack:
        effect = self._arch.stack_effect(each)
        sp, fp = stack
        if effect.sp is not None:
            sp = None if sp is None else sp + effect.sp
        else:
            sp = None if fp is None or effect.sp_from_fp is None else fp + effect.sp_from_fp
        if effect.fp_from_sp is not None:
            fp = None if sp is None else sp + effect.fp_from_sp
        elif fp is not None and self._arch.fp in effect.restores + effect.clobbers:
            fp = None
        return stack if (sp, fp) == stack else _Stack(sp, fp)

    def _adopt(self, target: int, stack: _Stack) -> bool:
        """Takes in the code at a jump's target, if it is a cold part that no symbol ties to us."""
        part = self._code.function(target) or self._detour(target)
        if part is None or len(self._ranges) >= _MOST_PARTS:
            return False
        if not is_part(part.name):
            if part.symbols:
                return False
            code = self._code.module.read(part.address, part.size)
            comes_back = any(
                self._holds(each) and each != self._entry
                for each in self._arch.far_jumps(code, part.address)
            )
            if not comes_back and not self._is_framed(stack):
                return False
        self._add_range(part.address, part.end)
        return True

    def _detour(self, target: int) -> Function | None:
        """To avoid an erratum, a linker moves one instruction out and jumps there and back."""
        run = list(islice(self._code.decode(target, target + 32), 2))
        if len(run) == 2 and run[1].flow is Flow.JUMP and self._holds(run[1].target or 0):
            return Function(target, run[1].end - target, "")
        return None

    def _is_framed(self, stack: _Stack) -> bool:
        """Whether the function's frame is certainly up, so that a jump is no tail call."""
        # A call that never returns can pass its depth on to a case of a frameless switch.
        if any(self._stacks[address].sp == 0 for address in self._indirect if self._cases(address)):
            return False
        return stack.fp is not None if stack.sp is None else stack.sp < 0

    def _cases(self, address: int) -> bool:
        """Whether an indirect jump is by its looks one through a table of case labels."""
        run = [self._indirect[address]]
        while len(run) < _LOOK_BACK and (earlier := self._before.get(run[0].address)):
            if earlier.flow not in (Flow.NEXT, Flow.BRANCH):
                break
            run.insert(0, earlier)
        tables = (each.address for each in self._arch.references(run) if each.data)
        labels = (self._code.word(table) for table in tables)
        return self._arch.is_switch(run) or any(
            self._holds(label) and label != self._entry for label in labels
        )

    def _fill_gaps(self) -> None:
        stacks = [self._stacks[address] for address in self._indirect] or [_Stack(None, None)]
        stack = stacks[0]
        for other in stacks:
            stack = stack.meet(other)
        inner = [self._stacks[address] for address in self._indirect if self._cases(address)]
        stack = inner[0] if len(set(inner)) == 1 else stack
        tables = {address: list(self._table(address)) for address in self._data}
        for label in sorted(label for labels in tables.values() for label in labels):
            self._reach(label, stack)
        for start, end in self._ranges:  # which grow meanwhile
            for low, high in self._gaps(start, end):
                data = min((each for each in self._data if low <= each < high), default=high)
                run = list(self._decode(low, data))
                sound = self._is_sound(run)
                self._complete &= sound and (data == high or bool(tables[data]))
                for each in run if sound else ():
                    if each.address not in self._stacks and not self._arch.is_padding(each):
                        self._reach(each.address, stack)

    def _gaps(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        for address in sorted(each for each in self._stacks if start <= each < end):
            if start < address:
                yield start, address
            start = max(start, self._decoded[address].end)
        if start < end:
            yield start, end

    def _table(self, address: int) -> Iterator[int]:
        """The labels of a jump table that lies in the function itself."""
        for layout, base in ((struct.Struct("<Q"), 0), (struct.Struct("<i"), address)):
            labels, at = [], address
            while at not in labels and self._holds(at) and at not in self._stacks:
                entry = self._code.module.read(at, layout.size).ljust(layout.size, b"\xff")
                label = base + layout.unpack(entry)[0]
                at += layout.size
                if not self._holds(label) or address <= label < at:
                    break
                labels.append(label)
            if len(labels) > 1:
                yield from labels
                return

    def _is_sound(self, run: Sequence[Instruction]) -> bool:
        starts = {each.address for each in run}
        for each in run:
            if each.flow is Flow.INVALID or (not any(each.code) and each.flow is Flow.NEXT):
                return False
            if each.target is not None and (
                not self._code.module.is_code(each.target)
                or (run[0].address <= each.target < run[-1].end and each.target not in starts)
            ):
                return False
        return True

    # Describing it

    def _leaves(self, jump: Instruction) -> bool:
        if jump.target is not None:
            return not self._holds(jump.target)
        if jump.slot is not None:
            return True
        return not self._cases(jump.address) and not self._is_framed(self._stacks[jump.address])

    def _transfer(self, jump: Instruction) -> Transfer:
        possible = jump.address not in self.unprobeable
        condition = destination = None
        if jump.flow is Flow.BRANCH:
            condition = self._arch.condition(jump)
            possible &= condition is not None
        elif jump.target is None:
            destination = self._arch.destination(jump)
        # Only a jump into the middle of other code, as assembly has them, takes a frame along.
        other = self._code.function(jump.target) if jump.target is not None else None
        depth = self._depth(jump) if other and other.address != jump.target else 0
        return Transfer(
            jump.address, possible, False, depth, jump.target, jump.slot, condition, destination
        )

    def _depth(self, each: Instruction) -> int:
        return max(-(self._stacks[each.address].sp or 0), 0)

    def _return(self, each: Instruction) -> Transfer:
        possible = each.address not in self.unprobeable
        if self._calls_itself_inside and (depth := self._depth(each)):
            pushed = Operand(self._arch.sp, memory=True)
            return Transfer(each.address, possible, depth=depth, destination=pushed)
        return Transfer(each.address, possible, returns=True)

    def _fall_off(self, end: int) -> Transfer | None:
        """Assembly can run on into the next function, as __memcpy_chk does."""
        last = self._before.get(end)
        while last and last.flow is Flow.NEXT and self._arch.is_padding(last):
            last = self._before.get(last.address)
        if last is None or self._holds(end) or last.flow not in (Flow.NEXT, Flow.BRANCH):
            return None
        condition = self._arch.condition(last) if last.flow is Flow.BRANCH else None
        following = self._code.decode(end, end + 128)
        target = next((each.address for each in following if not self._arch.is_padding(each)), end)
        if last.address in self.unprobeable:  # a system call that does not return, most likely
            return None
        inverse = condition.inverse() if condition else None
        return Transfer(last.address, True, False, self._depth(last), target, None, inverse)

    def _discreet(self) -> bool:
        arch = self._arch
        for each in self.instructions:
            stack, effect = self._stacks[each.address], arch.stack_effect(each)
            switches = effect.sp is None and effect.sp_from_fp is None
            if switches or (stack.sp or 0) > 0 or arch.sees_return_address(each, *stack):
                return False
        return self._complete and not self._calls_itself_inside

    def _shared(self) -> bool:
        start, end = self._ranges[0]
        own = {each.target for each in self.instructions} | {self._entry}
        foreign = (each for each in self._code.far_targets(start, end) if each not in own)
        near = self._code.near_jumps(start + 1, end, outside=True)
        return any(each in self._stacks for each in foreign) or any(near)
