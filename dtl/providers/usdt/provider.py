"""USDT: the probes that a program declares for itself, as in python$target:::gc-start."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from dtl.abi.linkage import Hook
from dtl.abi.scope import Scope
from dtl.arch.base import Operand
from dtl.arch.machines import for_name
from dtl.base.errors import did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.binary.breakpoints import NOP10
from dtl.binary.module import Module
from dtl.binary.usdt import Note, NoteArgument, read_notes
from dtl.lang.types import Floating, Integer, Type
from dtl.providers import steps
from dtl.providers.base import (
    Argument,
    Context,
    Description,
    Enabled,
    Feature,
    Needs,
    Probe,
    Provider,
    Trap,
)
from dtl.providers.by_file import explain_no_file, provider_of, stand_ins
from dtl.providers.pid.code import Code
from dtl.providers.pid.names import matcher, shown, spellings
from dtl.providers.pid.process import Process, split_provider
from dtl.providers.steps import Breakpoint, Step, StepTable

_SEMAPHORE_BYTES = 2
_NOP = b"\x90"
_LEAST_ALIGNMENT = 4


class _Sites(NamedTuple):
    """The `site` of a probe: all the places in one function that have its name."""

    module: Module
    symbol: str
    notes: tuple[Note, ...]


def _sites_of(probe: Probe) -> _Sites:
    assert isinstance(probe.site, _Sites)
    return probe.site


def _dashed(name: str) -> str:
    return name.replace("__", "-")


class UsdtProvider(Provider):
    name = "usdt"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._table = StepTable(space=1)
        self._sites: dict[Module, list[_Sites]] = {}
        self._movable: dict[tuple[Module, int], bool] = {}

    def _processes(self, description: Description) -> tuple[str, list[int]]:
        """A pattern for the provider's name with its pid, and the processes to search."""
        field, targets = description.provider, list(self.context.targets())
        if (files := stand_ins(description, self.context)) is not None:
            return field, files
        if field.endswith("$target"):
            return field.removesuffix("$target") + "{pid}", targets
        # A provider's own name can end in a digit, so a target's pid is tried first.
        named = [pid for pid in targets if field.endswith(str(pid))]
        return field, named or split_provider(field, self.context)[1] or targets

    def _candidates(self, description: Description) -> Iterator[tuple[Probe, bool]]:
        """Every probe of the modules described, and whether its provider is the one described."""
        pattern, pids = self._processes(description)
        for pid in description.narrow(pids):
            fits = matcher(_dashed(pattern.replace("{pid}", str(pid))))
            for module in Process(pid, self.context).modules(description.module):
                for sites in self._read(module):
                    provider, name = map(_dashed, sites.notes[0][:2])
                    function = shown(sites.symbol, self.context.options.nodemangle)
                    probe = Probe(
                        provider_of(provider, pid),
                        module.name,
                        function,
                        name,
                        sites,
                        Scope.of_process(pid),
                    )
                    yield probe, bool(fits(probe.provider))

    def forget(self, pids: Collection[int], ids: Collection[int]) -> None:
        kept = set(self.context.modules)
        self._sites = {module: sites for module, sites in self._sites.items() if module in kept}

    def _read(self, module: Module) -> list[_Sites]:
        if module not in self._sites:
            groups: dict[tuple[str, str, str], list[Note]] = {}
            code = Code(module)
            for note in dict.fromkeys(read_notes(module)) if module.open_path else ():
                if doubt := _doubt(code, note):
                    module.warn(f"a USDT note of {module.path} {doubt}, and is ignored")
                    continue
                function = code.function(note.address)
                if function and function.parent:
                    function = code.function(function.parent)
                symbol = function.name if function else ""
                groups.setdefault((note.provider, note.name, symbol), []).append(note)
            self._sites[module] = [_Sites(module, k[2], tuple(v)) for k, v in groups.items()]
        return self._sites[module]

    def match(self, description: Description) -> Sequence[Probe]:
        name, function = matcher(_dashed(description.name)), matcher(description.function)
        return [
            probe
            for probe, wanted in self._candidates(description)
            if wanted
            and name(probe.name)
            and any(
                function(each) or each == description.function
                for each in spellings(_sites_of(probe).symbol)
            )
        ]

    def explain(self, description: Description) -> str:
        if not (pids := self._processes(description)[1]):
            return explain_no_file(description, self.context)
        processes = [Process(pid, self.context) for pid in pids]
        if not any(process.loaded for process in processes):
            return processes[0].why_empty()
        everything = list(
            self._candidates(description if pids[0] < 0 else description._replace(module=""))
        )
        if names := sorted({probe.name for probe, wanted in everything if wanted}):
            if any(map(matcher(_dashed(description.name)), names)):
                return "the provider has that probe, but not in that module and function"
            return (
                did_you_mean(description.name, names) or f"its probes are {', '.join(names[:20])}"
            )
        if pids[0] < 0:
            return explain_no_file(description, self.context)
        providers = sorted({probe.provider.removesuffix(str(probe.pid)) for probe, _ in everything})
        stem = split_provider(description.provider, self.context)[0]
        return (
            f"the target has no USDT provider '{stem}'; it has {', '.join(providers) or 'none'}"
            "; use -Z for one in a library that is loaded later"
        )

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        module, _, notes = _sites_of(probe)
        found = []
        for number, argument in enumerate(notes[0].arguments):
            readable = any(_operand(module, note, number) for note in notes)
            reason = f"it is at {argument.operand}, which a probe cannot reach"
            found.append(Argument(_type(argument), unavailable="" if readable else reason))
        return found

    def refuse(self, probe: Probe, needs: Needs) -> str:
        for number, argument in enumerate(self.arguments(probe)[: steps.ARGS]):
            if argument.unavailable and needs & Needs.ARG0 << number:
                return f"arg{number} cannot be read: {argument.unavailable}"
        return ""

    def trap(self, probe: Probe) -> Trap:
        module, _, notes = _sites_of(probe)
        nop = next(Code(module).decode(notes[0].address, notes[0].address + 16))
        return self.context.trap_on(nop)

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        traps: dict[tuple[int, Module], dict[int, Breakpoint]] = {}
        for each in enabled:
            module, _, notes = _sites_of(each.probe)
            found = traps.setdefault((each.probe.pid, module), {})
            for note in notes:
                past = self._distance(each.probe.pid, module, note, needs)
                earlier = found[note.address].steps if note.address in found else ()
                taken = [*earlier, *_steps(module, note, each, past)]
                found[note.address] = Breakpoint(note.address + past, taken, note.semaphore)
            for note in self._companions(module, notes[0]):
                idle = Breakpoint(note.address, [steps.arguments(from_stack=False)], note.semaphore)
                found.setdefault(note.address, idle)
        hooks: list[Hook] = []
        for (pid, module), found in traps.items():
            self._table.add(pid, module, found.values())
            hooks += self._table.hooks()
        return hooks

    def _distance(self, pid: int, module: Module, note: Note, needs: Needs) -> int:
        """1 if the probe can move on to a ten-byte nop, which the kernel makes a system call of."""
        context, address = self.context, note.address + 1
        if module.read(note.address, 1 + len(NOP10)) != _NOP + NOP10:
            return 0
        # A sample's stack cannot be walked from the kernel's trampoline.
        if context.options.noslide or context.may_change or Needs.OTHERS_WALK in needs:
            return 0
        if (module, address) not in self._movable:
            taken = any(n.address == address for sites in self._read(module) for n in sites.notes)
            self._movable[module, address] = not taken and _has_one_way_in(module, address)
        is_free = self._movable[module, address] and not Process(pid, context).debugged
        return int(is_free and context.has(Feature.LONG_NOPS))

    def _companions(self, module: Module, note: Note) -> list[Note]:
        """CPython 3.11 reaches function-entry only while the semaphore of `line` is up."""
        if (note.provider, note.name) != ("python", "function__entry"):
            return []
        versions = [module.read(each.address, 4) for each in module.variables.named("Py_Version")]
        if not any(int.from_bytes(version, "little") >> 16 == 0x030B for version in versions):
            return []
        notes = (each for sites in self._read(module) for each in sites.notes)
        return [each for each in notes if (each.provider, each.name) == ("python", "line")]


def _doubt(code: Code, note: Note) -> str:
    """What is wrong with a note. The kernel writes to both of the addresses that it gives."""
    there = next(code.decode(note.address, note.address + 16), None)
    if there is None or there.mnemonic != "nop":
        return "points at no nop"
    if not code.confirmation.holds_instruction(note.address, code.function(note.address)):
        return "points inside an instruction"
    if note.semaphore and not _is_semaphore(code.module, note.semaphore):
        return "has a semaphore that is neither in .probes nor a two-byte variable"
    return ""


def _has_one_way_in(module: Module, address: int) -> bool:
    """Whether only the probe's nop leads to the long one, which can be padding after a label."""
    from dtl.providers.pid.analysis import Analysis

    analysis = Analysis(module)
    code, end = analysis.code, address + len(NOP10)
    function = code.function(address)
    if function is None or function.address == address or code.is_jumped_into(address, end):
        return False
    following = next(code.decode(end, end + 16), None)
    if end % _LEAST_ALIGNMENT and following and not code.arch.is_padding(following):
        return True
    entry = function.parent or function.address
    return code.is_entry(entry) and not analysis.outline(entry).switches


def _is_semaphore(module: Module, address: int) -> bool:
    if variable := module.variables.covering(address):
        return variable.address == address and variable.size in (0, _SEMAPHORE_BYTES)
    section = module.section(".probes")
    return section is not None and section.holds(address) and address % _SEMAPHORE_BYTES == 0


def _type(argument: NoteArgument) -> Type:
    size = min(argument.size, 8)
    if argument.floating:
        return Floating("float" if size == 4 else "double", size)
    return Integer(f"{'' if argument.signed else 'u'}int{8 * size}_t", size, argument.signed)


def _operand(module: Module, note: Note, number: int) -> Operand | None:
    if number >= len(note.arguments):
        return Operand()
    arch = for_name(module.machine)
    operand = arch.operand(note.arguments[number].operand)
    if operand is None or not operand.symbol:
        return operand
    symbols = module.variables.named(operand.symbol) or module.functions.named(operand.symbol)
    if len({symbol.address for symbol in symbols}) != 1:
        return None
    displacement = operand.displacement + symbols[0].address
    if operand.base:  # only code at a fixed address can add a symbol to a register
        return operand._replace(displacement=displacement)
    return operand._replace(base=arch.pc, displacement=displacement - note.address)


def _steps(module: Module, note: Note, enabled: Enabled, past: int) -> list[Step]:
    slots = {n: n for n in range(steps.ARGS) if enabled.needs & Needs.ARG0 << n}
    if Needs.TYPED in enabled.needs:
        slots |= {steps.TYPED_SLOT + n: n for n in range(len(note.arguments))}
    found = [steps.arguments(from_stack=False)]
    for slot, number in slots.items():
        size, signed = note.arguments[number][:2] if number < len(note.arguments) else (8, False)
        operand = _operand(module, note, number)
        if operand and operand.base == for_name(module.machine).pc:
            operand = operand._replace(displacement=operand.displacement - past)
        found.append(steps.value(slot, operand, min(size, 8), signed))
    shown = past if enabled.needs & (Needs.REGISTERS | Needs.USER_STACK) else 0
    return [*found, steps.fire(enabled.id, enabled.group, shown)]
