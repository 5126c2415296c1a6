"""The provider interface: list probes, give their arguments, and say how to attach."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from enum import UNIQUE, Enum, IntFlag, auto, verify
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import Hook
from dtl.abi.scope import MACHINE, Extent, Scope
from dtl.arch.base import Instruction, Probing
from dtl.arch.machines import host
from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.config.options import Options

if TYPE_CHECKING:
    from dtl.binary.module import Module
    from dtl.binary.modules import Modules
    from dtl.lang.types import Type
    from dtl.providers.located import Located


class Description(NamedTuple):
    """Four patterns; an empty one matches anything. `$target` stays as written in `provider`."""

    provider: str
    module: str
    function: str
    name: str
    quoted: bool = False  # the function was written in double quotes
    within: tuple[Scope, ...] = ()  # if any are given, other scopes need not be searched

    def narrow(self, pids: Sequence[int]) -> list[int]:
        return [pid for pid in pids if not self.within or Scope.of_process(pid) in self.within]

    def __str__(self) -> str:
        function = f'"{self.function}"' if self.quoted else self.function
        return f"{self.provider}:{self.module}:{function}:{self.name}"


class Probe(NamedTuple):
    """A place that can fire. Equal probes are one probe, whichever description found them."""

    provider: str
    module: str
    function: str
    name: str
    site: Hashable = None  # the provider's own
    scope: Scope = MACHINE

    @property
    def pid(self) -> int:
        """Of a probe whose scope is one process; or the negative number that stands for a file."""
        assert self.scope.is_user_code and isinstance(self.scope.key, int)
        return self.scope.key

    def __str__(self) -> str:
        return f"{self.provider}:{self.module}:{self.function}:{self.name}"


EVERYTHING = Description("", "", "", "")


def fits(field: str, pattern: str) -> bool:
    return not pattern or fnmatchcase(field, pattern)


def described(probes: Iterable[Probe], description: Description) -> list[Probe]:
    return [
        probe
        for probe in probes
        if fits(probe.name, description.name)
        and fits(probe.function, description.function)
        and fits(probe.module, description.module)
        and fits(probe.provider, description.provider)
    ]


class Argument(NamedTuple):
    """`args[n]`, or a named value. The provider leaves a value of type `native` in the firing's
    `typed[n]`, or in `named[slot]`.

    For a struct or union, that value is its address.
    """

    native: Type
    translated: str = ""  # a D type name, as `psinfo_t *`, to which a translator converts it
    unavailable: str = ""  # why it cannot be read at this probe
    doubt: str = ""  # why its value may be false
    in_word: bool = False  # a small struct or array whose bytes are there, and not its address
    located: Located | None = None  # of one that the provider leaves for the clause to get


_C = header("firing.h")


@verify(UNIQUE)
class Needs(IntFlag):
    """What clauses read, so that a provider gathers no more."""

    NOTHING = 0
    ARG0 = 1  # argN is ARG0 << N, up to arg9
    ARG1 = 2
    ARGS = (1 << _C["DTL_ARGS"]) - 1
    TYPED = _C["DTL_NEEDS_TYPED"]  # args[]
    REGISTERS = _C["DTL_NEEDS_REGISTERS"]  # uregs[]
    USER_STACK = _C["DTL_NEEDS_USER_STACK"]  # ustack, ucaller, ustackdepth
    KERNEL_STACK = _C["DTL_NEEDS_KERNEL_STACK"]  # stack, caller, stackdepth
    NAMES = 1 << 14  # probeprov, probemod, probefunc, probename
    VTIMESTAMP = 1 << 15
    ERRNO = 1 << 16
    USER_MEMORY = 1 << 17  # copyin and its kin, and pointers into the target
    OUTPUT = 1 << 18  # writes records
    THREAD = 1 << 19  # self-> variables
    RUNTIME_FRAMES = 1 << 20  # jstack
    WHOLE_WALK = 1 << 21  # ucaller and ustackdepth, whose walks cannot be deferred
    OTHERS_WALK = 1 << 29  # of a whole script: another provider's probe takes a user stack
    SIGNALS = 1 << 30  # raise and stop


class Enabled(NamedTuple):
    """A probe that some clause wants. Its program calls `dtl_fire(f, id, group)`."""

    probe: Probe
    id: int
    group: int  # stands for the clauses that run
    needs: Needs  # of those clauses
    captures: Mapping[str, int] = {}  # the named values that they read, each with its slot
    gated: bool = False  # none of them runs unless a gate is open; see ir/gates.py


class Trap(Enum):
    """How the kernel gets to a probe's clauses and back, which is most of what a hit costs."""

    NONE = auto()  # the thread is in the kernel anyway
    EMULATED = auto()  # a breakpoint on an instruction that the kernel carries out itself
    STEPPED = auto()  # a breakpoint, and then a single step


class Feature(Enum):
    """Of the kernel's uprobes."""

    LONG_NOPS = auto()  # it emulates every nop, and makes a system call of the one of ten bytes
    SESSIONS = auto()  # a program at an entry can say whether the return is to be probed


class Context(NamedTuple):
    """What a provider may know of the session."""

    options: Options
    modules: Modules
    targets: Callable[[], Sequence[int]]  # the live processes that `$target` stands for
    warn: Warn
    hint: Warn  # like warn, but silent under -q
    editable: bool  # clauses can be added later, so no shortcut may rely on today's script
    # How the targets were chosen: as processes, by cgroup, or not at all, which leaves files.
    reach: Callable[[], Extent] = lambda: Extent.PROCESS
    provisional: Callable[[], bool] = bool  # likewise, as some clause awaits a library's types
    expected: tuple[Module, ...] = ()  # every process is to seem to have loaded these
    has: Callable[[Feature], bool] = lambda _: False

    def trap_on(self, instruction: Instruction) -> Trap:
        if host().probing(instruction) is Probing.EMULATED:
            return Trap.EMULATED
        is_emulated = instruction.mnemonic == "nop" and self.has(Feature.LONG_NOPS)
        return Trap.EMULATED if is_emulated else Trap.STEPPED

    @property
    def may_change(self) -> bool:
        """Whether another generation of clauses can come to take over from this one."""
        return self.editable or self.provisional()


class Provider(ABC):
    """One instance serves one session."""

    name: str  # as listed to a user who asks for one that does not exist

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def match(self, description: Description) -> Sequence[Probe]:
        """The probes described; none if the description is another provider's.

        It is asked again whenever a target loads a library, forks or execs. Raises DtlError
        for a description that can never be right, such as an offset inside an instruction.
        """

    def explain(self, description: Description) -> str:
        """Why nothing matched, with near names; "" if the description is another provider's."""
        return ""

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        """The probe's `args[]`."""
        return ()

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        """What the probe offers by name, as `locals->name`."""
        return {}

    def ready(self, awaited: Sequence[Description]) -> Sequence[Hook]:
        """Threads will be held while these come to match. Does beforehand what they would wait for,
        and gives the hooks, with no points, that they are likely to need."""
        return ()

    def forget(self, pids: Collection[int], ids: Collection[int]) -> None:
        """Drops what it keeps of these processes and probes, and of modules that are freed."""
        return

    def listed(self) -> Sequence[Probe]:
        """The probes that exist with no target, in the order of their ids."""
        return self.match(EVERYTHING)

    def position(self, probe: Probe) -> int | None:
        """Its index in `listed`, if it is there. A provider with a long list works it out."""
        return self._positions.get(probe)

    @cached_property
    def _positions(self) -> dict[Probe, int]:
        return {probe: n for n, probe in enumerate(self.listed())}

    def refuse(self, probe: Probe, needs: Needs) -> str:
        """Why a clause with these needs would get wrong values at this probe, or ""."""
        return ""

    def trap(self, probe: Probe) -> Trap:
        """Of a probe as it was planned. It serves only the estimates of -x stats."""
        return Trap.NONE

    @abstractmethod
    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        """How to make these probes fire. `needs` is that of the whole script.

        It is called once for each set of clauses, and then with only the probes that are new.
        """
