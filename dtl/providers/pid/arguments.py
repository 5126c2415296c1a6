"""Where a probe finds arg0 to arg9 and args[], and how far from the entry they still hold."""

from __future__ import annotations

from functools import lru_cache

from dtl.arch.base import Access, Operand
from dtl.arch.machines import host
from dtl.base.tuples import NamedTuple
from dtl.providers import steps
from dtl.providers.base import Enabled, Needs
from dtl.providers.pid.compilers import is_go_assembly
from dtl.providers.pid.outline import Stop
from dtl.providers.pid.process import Spot
from dtl.providers.pid.target import ENTRY, INLINE, Knowledge, place_of
from dtl.providers.steps import Step, Value


class Gathering(NamedTuple):
    needs: Needs = Needs.NOTHING
    values: tuple[Value, ...] = ()  # beyond, or instead of, what the calling convention gives
    locates: bool = False  # a clause gets values from the registers by itself

    def tolerates(self, stop: Stop) -> bool:
        """Whether the script sees the same at this later instruction as at the entry."""
        if not stop.past:
            return True
        return _tolerates(self, stop.written, stop.access)

    def steps(self, enabled: Enabled, copy: int, past: int = 0, depth: int = 0) -> list[Step]:
        """For a trap `past` bytes after the probe's own address."""
        arch, needs = host(), int(self.needs)
        from_stack = bool((needs & _ARGS) >> len(arch.arguments))
        found = [steps.arguments(from_stack, depth)]
        for slot, operand, size, signed in self.values:
            if operand:
                moved = {arch.sp: depth, arch.pc: -past}.get(operand.base, 0)
                operand = operand._replace(displacement=operand.displacement + moved)
            found.append(steps.value(slot, operand, size, signed))
        if self.locates and copy:
            found.append(Step("COPY", {"number": copy}))
        shown = past if needs & _SHOWS_PLACE or self.locates else 0
        return [*found, steps.fire(enabled.id, enabled.group, shown, depth)]


# Plain numbers, as arithmetic on flags is slow and these are used for every probe.
_ARGS = int(Needs.ARGS)
_SHOWS_PLACE = int(Needs.REGISTERS | Needs.USER_STACK)
_FURTHER_RESULTS = _ARGS & ~int(Needs.ARG0 | Needs.ARG1)
_ANY_ARGUMENT = int(Needs.ARGS | Needs.TYPED)


@lru_cache(maxsize=4096)
def _tolerates(gathering: Gathering, written: tuple[str, ...], access: int) -> bool:
    arch, (needs, values, locates) = host(), gathering
    read = {name for n, name in enumerate(arch.arguments) if needs & Needs.ARG0 << n}
    read.update(r for v in values if v.operand for r in (v.operand.base, v.operand.scaled))
    if locates:
        read.update(arch.arguments, arch.go_arguments)
    if Needs.REGISTERS in needs:
        read.update(arch.registers)
    if Needs.USER_STACK in needs:
        read.update(set(arch.registers).difference(arch.scratch))
    stored = access == Access.STORE and Needs.USER_MEMORY in needs
    return not stored and read.isdisjoint(written)


def gather(knowledge: Knowledge, enabled: Enabled, spot: Spot) -> Gathering:
    needs, name = enabled.needs, enabled.probe.name
    if not int(needs) & _ANY_ARGUMENT or name not in (ENTRY, INLINE):
        return Gathering(needs, (), bool(enabled.captures))
    analysis = knowledge.of(spot.module)
    values: list[Value] = []
    if name == INLINE or Needs.TYPED in needs:
        from dtl.providers.pid.prototypes import parameters

        found = parameters(analysis, spot.address, place_of(enabled.probe).origin)
        if Needs.TYPED in needs:
            values += [
                p.value(steps.TYPED_SLOT + n) for n, p in enumerate(found[: steps.TYPED_ARGS])
            ]
        if name == INLINE:
            wanted = (n for n in range(steps.ARGS) if needs & Needs.ARG0 << n)
            values += [found[n].value(n) if n < len(found) else Value(n, None) for n in wanted]
    function = analysis.code.function(spot.address)
    if name == ENTRY and function and analysis.code.is_go(function):
        values += [
            Value(n, _go_argument(n, function.name))
            for n in range(steps.ARGS)
            if needs & Needs.ARG0 << n
        ]
    return Gathering(needs, tuple(values), bool(enabled.captures))


def _go_argument(number: int, function: str) -> Operand:
    """Go has registers of its own for arguments; its assembly takes them all on the stack."""
    arch = host()
    registers = () if is_go_assembly(function) else arch.go_arguments
    if number < len(registers):
        return Operand(registers[number])
    return Operand(arch.sp, 8 + 8 * (number - len(registers)), memory=True)


def gather_results(knowledge: Knowledge, enabled: Enabled, spot: Spot) -> steps.Results:
    """What a return probe's clauses read beyond arg0 and arg1."""
    analysis, found = knowledge.of(spot.module), steps.Results()
    if int(enabled.needs) & _FURTHER_RESULTS and (function := analysis.code.function(spot.address)):
        registers = host().go_arguments if analysis.code.is_go(function) else host().results
        count = min(analysis.returned(spot.address)[0], steps.ARGS - 1)
        found = found._replace(further=registers[1:count])
    if Needs.TYPED in enabled.needs:
        from dtl.providers.pid.results import result

        first = result(analysis, spot.address)
        found = found._replace(typed=True)
        if first and first.operand:
            _, _, size, signed = first.value(0)
            found = found._replace(size=size, signed=signed)
    return found
