"""What the parts of the pid provider share: where a probe is, and what is known of its process."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.binary.symtab import Symbol
from dtl.providers.base import Context, Probe
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.names import find_symbols
from dtl.providers.pid.process import Bindings, Process, Spot

if TYPE_CHECKING:
    from dtl.providers.pid.local_variables import Locals

ENTRY, RETURN, INLINE = "entry", "return", "inline"
_MOST_LISTED = 3


class Place(NamedTuple):
    """The `site` of a pid or line probe."""

    module: Module
    # One address, but for the copies of an inlined function and an IFUNC that has yet to choose.
    addresses: tuple[int, ...]
    origin: str = ""  # of inlined copies: the function's name in the debug information
    frames: tuple[int, ...] = ()  # of a line: at each address, the scope whose line it is


def place_of(probe: Probe) -> Place:
    assert isinstance(probe.site, Place)
    return probe.site


class Knowledge:
    """What lasts for the session."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.ifuncs: dict[tuple[int, Spot], tuple[Spot, ...]] = {}
        self._analyses: dict[Module, Analysis] = {}
        self._symbols: dict[tuple[Module, str], Sequence[Symbol]] = {}
        self._locals: dict[tuple[Place, str], Locals | None] = {}

    def of(self, module: Module) -> Analysis:
        if module not in self._analyses:
            self._analyses[module] = Analysis(module)
        return self._analyses[module]

    def symbols(self, module: Module, pattern: str) -> Sequence[Symbol]:
        """As `find_symbols`. A description is matched again whenever a library is loaded."""
        if (module, pattern) not in self._symbols:
            self._symbols[module, pattern] = find_symbols(module, pattern)
        return self._symbols[module, pattern]

    def locals(self, probe: Probe) -> Locals | None:
        """None without debug information."""
        from dtl.providers.pid.local_variables import Locals

        key = place_of(probe), probe.name
        if key not in self._locals:
            self._locals[key] = Locals.of(self.of(key[0].module), probe)
        return self._locals[key]

    def forget(self, pids: Collection[int], kept: Collection[Module]) -> None:
        self.ifuncs = {key: spots for key, spots in self.ifuncs.items() if key[0] not in pids}
        self._analyses = {key: each for key, each in self._analyses.items() if key in kept}
        self._symbols = {key: each for key, each in self._symbols.items() if key[0] in kept}
        self._locals = {key: each for key, each in self._locals.items() if key[0].module in kept}

    def save(self) -> None:
        for analysis in self._analyses.values():
            analysis.save()

    def bindings(self, process: Process) -> Bindings:
        def mentions(spot: Spot) -> list[int]:
            analysis = self.of(spot.module)
            return analysis.mentions(spot.address) if analysis.code.is_entry(spot.address) else []

        return Bindings(process, mentions, self.ifuncs)


def label(probe: Probe) -> str:
    return f"{probe.module}`{probe.function}"


def some(names: Sequence[str]) -> str:
    """A list for a message, as in `a, b, c and 40 more`."""
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_LISTED
    return ", ".join(distinct[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
