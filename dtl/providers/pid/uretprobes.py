"""When the kernel's uretprobe, which replaces a return address, may stand in for the exits.

By default that is only where it provably cannot be noticed, by the target or by the script.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from dtl.abi.scope import Extent
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.binary.imports import PLT_SECTIONS
from dtl.binary.module import Module
from dtl.binary.symtab import is_part
from dtl.providers import steps
from dtl.providers.base import Enabled, Needs
from dtl.providers.pid.outline import Outline
from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.returns import Return, Router
from dtl.providers.pid.target import ENTRY, RETURN, Knowledge, label, place_of
from dtl.providers.steps import Step
from dtl.symbols.thunks import thunk_at

RISKS = (
    "an exception, a thread's cancellation or a switch of stacks inside such a call can kill the "
    "process, stacks can end there, and returns more than 64 deep are missed"
)
_MOST_FUNCTIONS = 32  # which also keeps nesting below the kernel's limit of 64
_SYSTEM_MODULES = ("libc.so", "libc.musl", "ld-linux", "ld-musl")
_UNFORESEEABLE = frozenset(("pthread_cancel", "dlopen", "dlmopen"))
_HANDLES_SIGNALS = frozenset(
    ("sigaction", "signal", "sigset", "bsd_signal", "sysv_signal", "__sysv_signal", "syscall")
)
_LEAVES_FRAMES = ("backtrace", "Unwind", "unw_", "__cxa_throw", "context", "longjmp", "sigaltstack")
_MOST_COMPARED = 256  # probes, each of which is held against each closure
_ABORTS = frozenset(("abort", "__assert_fail", "__stack_chk_fail", "__chk_fail"))
_SHOWS_EXIT = Needs.ARG0 | Needs.TYPED | Needs.USER_STACK


class Choice(NamedTuple):
    label: str
    steps: list[Step]
    proved: bool
    gated: bool  # it need only be set if a gate is open once the entry has fired


class Closure(NamedTuple):
    """All the code that can run during a call."""

    outlines: dict[Spot, Outline]
    aborts: bool  # the C library can run too, to end the process


class Chooser:
    """`enabled` are the pid probes of the process, and `needs` those of the whole script."""

    def __init__(
        self,
        knowledge: Knowledge,
        process: Process,
        router: Router,
        enabled: Sequence[Enabled],
        needs: Needs,
    ) -> None:
        self._knowledge, self._process, self._router = knowledge, process, router
        self._context, self._options = knowledge.context, knowledge.context.options
        self._needs, self._enabled = needs, enabled

    def choose(self, probe: Return) -> Choice | None:
        spot, needs, enabled = probe.function, probe.needs, probe.enabled
        forced = self._options.uretprobes and self._may_force
        if not forced and (self._options.noslide or not self._process_is_plain):
            return None
        outline, code = self._router.outline(spot), self._knowledge.of(spot.module).code
        if probe.siblings or Needs.REGISTERS in needs or outline.loops:
            return None
        # It would fire after the returns of functions that came by this stub, and not before.
        if self._router.is_passed_through(spot):
            return None
        # A uretprobe cannot tell which exit was taken.
        sole = outline.exits[0] if [each.returns for each in outline.exits] == [True] else None
        if (needs & _SHOWS_EXIT and not sole) or not code.is_entry(spot.address):
            return None
        closure = self._closure(spot) if self._process_is_plain else None
        if closure and self._is_met_by_walks(spot, closure):
            closure = None
        walks = Needs.USER_STACK in needs
        if not closure and (walks or not forced or not self._is_worth_risking(spot, outline)):
            return None
        offset = sole.address - spot.address if sole else 0
        found = [steps.fire_return(enabled.id, enabled.group, offset, True, probe.results)]
        if walks:
            # The exit's address must hold for every hit, and an exec of the same file moves it.
            execs = any(name.startswith(("exec", "fexec")) for name in self._imported)
            if execs or self._process.copies[spot.module] != 1:
                return None
            found.insert(0, steps.returned(self._process.address(spot) + offset))
        gated = bool(closure and enabled.gated and self._gates_stay_shut(spot, closure))
        return Choice(label(enabled.probe), found, bool(closure), gated)

    # The proof

    def _closure(self, function: Spot) -> Closure | None:
        """None unless it is all known and discreet, makes no system call, and never leads back."""
        outlines: dict[Spot, Outline] = {}
        aborts, work = False, [function]
        while work:
            if (spot := work.pop()) in outlines:
                continue
            outline = outlines[spot] = self._router.outline(spot)
            if len(outlines) > _MOST_FUNCTIONS or outline.system or not outline.discreet:
                return None
            code = self._knowledge.of(spot.module).code
            for transfer in (each for each in (*outline.calls, *outline.exits) if not each.returns):
                route = self._router.route(spot.module, transfer)
                if not route.certain or function in route.spots:
                    return None
                in_libc = all(_is_system(each.module) for each in route.spots)
                if in_libc and code.callee(transfer.target, transfer.slot) in _ABORTS:
                    aborts = True
                else:
                    work += route.spots
        return Closure(outlines, aborts)

    @cached_property
    def _imported(self) -> set[str]:
        """By all but the C library."""
        own = (each for each in self._process.loaded if each.open_path and not _is_system(each))
        return {slot.name for module in own for slot in module.imports.slots.values()}

    @cached_property
    def _handles_signals(self) -> bool:
        return bool(self._imported & _HANDLES_SIGNALS)

    @cached_property
    def _has_go(self) -> bool:
        sections = (".gopclntab", ".go.buildinfo")
        return any(module.section(name) for module in self._process.loaded for name in sections)

    @cached_property
    def _is_filtered(self) -> bool:
        """Some kernels return through a system call of their own, which a filter would punish."""
        return self._process.status("Seccomp") not in ("", "0")

    @cached_property
    def _process_is_plain(self) -> bool:
        """Whether no signal handler could unwind or switch stacks, to judge by what is imported."""
        if self._process.pid < 0:  # a file's probes are in processes that are yet to be seen
            return False
        loaded = self._process.loaded.items()
        if self._has_go or any(each.is_program and not module.needed for module, each in loaded):
            return False
        leaves = any(word in name for name in self._imported for word in _LEAVES_FRAMES)
        if self._imported & _UNFORESEEABLE or (leaves and self._handles_signals):
            return False
        return not self._is_filtered and not self._process.debugged

    def _is_met_by_walks(self, function: Spot, closure: Closure) -> bool:
        """Whether the script can take a stack while the return address is replaced.

        A walk sees through that, but not one that is finished later, nor one from the trampoline.
        """
        if Needs.USER_STACK not in self._needs:
            return False
        if Needs.OTHERS_WALK in self._needs or self._handles_signals:
            return True
        return _can_fire_within(self._walking, function, closure)

    def _gates_stay_shut(self, function: Spot, closure: Closure) -> bool:
        """Only entry probes open gates. A skipped return would be missing from counts of hits."""
        options = self._options
        if options.stats or options.hits or options.nomulti or self._handles_signals:
            return False
        return not _can_fire_within(self._entries, function, closure)

    @cached_property
    def _walking(self) -> list[Enabled]:
        return [each for each in self._enabled if Needs.USER_STACK in each.needs]

    @cached_property
    def _entries(self) -> list[Enabled]:
        return [each for each in self._enabled if each.probe.name == ENTRY]

    # Without a proof

    @cached_property
    def _may_force(self) -> bool:
        process = self._process
        if self._has_go:
            reason = "Go's runtime would die of a replaced return address"
        elif process.pid < 0:
            reason = "its probes are in processes that dtl has not seen"
        elif self._is_filtered:
            reason = "it has a seccomp filter, under which some kernels kill it at the return"
        else:
            return True
        where = f"process {process.pid}" if process.pid > 0 else "a file"
        is_alone = self._context.reach() is Extent.PROCESS and len(self._context.targets()) == 1
        message = f"-x uretprobes is refused for {where}: {reason}"
        if self._has_go and is_alone and not self._options.follow:
            raise DtlError(message)
        self._context.warn(f"{message}; its returns stand on the exits")
        return False

    def _is_worth_risking(self, spot: Spot, outline: Outline) -> bool:
        """Not if the function itself would notice, or is no real one, or has cheap exits anyway."""
        code = self._knowledge.of(spot.module).code
        function = code.function(spot.address)
        if not (function and function.symbols) or is_part(function.name) or self._peeks(spot):
            return False
        targets = (each.target for each in outline.exits if each.target is not None)
        if not all(t in spot.module.imports.stub_slots or code.is_entry(t) for t in targets):
            return False
        cheap = {each.exit for each in outline.approaches if all(s.cheap for s in each.stands)}
        return any(each.address not in cheap for each in outline.exits)

    def _peeks(self, function: Spot) -> bool:
        """Whether it reads its return address, or jumps to code that does, as `setjmp` has it."""
        seen, work = {function}, [function]
        while work:
            outline = self._router.outline(spot := work.pop())
            if not outline.discreet:
                return True
            for jump in (each for each in outline.exits if not each.returns):
                onward = set(self._router.route(spot.module, jump).spots) - seen
                seen |= onward
                work += onward
        return False


def _is_system(module: Module) -> bool:
    return module.name.startswith(_SYSTEM_MODULES)


def _can_fire_within(probes: Sequence[Enabled], function: Spot, closure: Closure) -> bool:
    """Between the function's own entry and return."""
    if len(probes) > _MOST_COMPARED:
        return True
    for each in probes:
        module, addresses, *_ = place_of(each.probe)
        for address in addresses:
            if each.probe.name in (ENTRY, RETURN) and (module, address) == function:
                continue
            inside = (s.module is module and o.holds(address) for s, o in closure.outlines.items())
            if any(inside) or _is_between(module, address):
                return True
            if closure.aborts and _is_system(module):
                return True
    return False


def _is_between(module: Module, address: int) -> bool:
    """Routes pass over PLT stubs and thunks, so a closure does not list them."""
    stubs = filter(None, map(module.section, PLT_SECTIONS))
    return any(each.holds(address) for each in stubs) or bool(thunk_at(module, address))
