"""wall-N, wall-start and wall-end: they fire for each thread of the targets, running or not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import Hook, Library, ProgramKind, Visits, data_map, header_unit
from dtl.base.errors import DtlError, did_you_mean
from dtl.lang.types import UINTPTR
from dtl.providers.base import Argument, Description, Enabled, Needs, Probe, Provider, described
from dtl.providers.declaration import Declaration, Routing
from dtl.providers.lifecycle import period_of

_PREFIX = "wall-"
START, END = (Probe("wall", "", "", _PREFIX + name) for name in ("start", "end"))
_LISTED = (START, END, *(START._replace(name=f"{_PREFIX}{rate}") for rate in (19, 97)))
_PROVIDERS = ("", "wall", "profile")

_KERNEL_FRAMES = Needs.ARG0 | Needs.TYPED | Needs.KERNEL_STACK
_REFUSED = {
    Needs.VTIMESTAMP: "vtimestamp is known only of the running thread; "
    "curthread->se.sum_exec_runtime is a thread's CPU time as of its last switch or tick",
    Needs.SIGNALS: "raise() and stop() can signal only the running thread",
}


class WallProvider(Provider):
    name = "wall"

    def match(self, description: Description) -> Sequence[Probe]:
        is_periodic = period_of(description.name, _PREFIX)
        probes = [START._replace(name=description.name)] if is_periodic else _LISTED
        return described(probes, description._replace(provider=""))

    def explain(self, description: Description) -> str:
        return did_you_mean(description.name, (START.name, END.name)) or (
            "a wall probe takes a rate or an interval, as in wall-97 or wall-10ms, of 200us or more"
        )

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        return (Argument(UINTPTR), Argument(UINTPTR))

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        return {"lock": Argument(UINTPTR)}

    def refuse(self, probe: Probe, needs: Needs) -> str:
        reason = next((reason for need, reason in _REFUSED.items() if needs & need), "")
        return reason and f"{probe.name} fires for threads that are asleep, and {reason}"

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        from dtl.providers import visits

        if problem := visits.problem():
            return self._do_without(enabled, problem)
        c = header("wall.h")
        wanted = Needs.NOTHING
        for each in enabled:
            wanted |= each.needs
        walks = bool(wanted & Needs.USER_STACK) + bool(wanted & Needs.RUNTIME_FRAMES)
        start, end = _entry_code() if wanted & _KERNEL_FRAMES else (0, 0)
        own = Library(
            (header_unit("wall.h", {"WALKS": walks}),),
            (data_map("wall_round", c.struct("wall_round").size),),
            {"entry_code": start, "entry_code_bytes": end - start},
        )
        row = c.struct("enabling").codec("probe", "group", "needs", "slots")
        unused = [0] * (c["MOST_OFFERED"] - 1)
        points = (
            Visits(
                period_of(probe.name, _PREFIX),
                probe == END,
                row.pack(number, group, read, 1 + captures.get("lock", -1), *unused),
            )
            for probe, number, group, read, captures, _ in enabled
        )
        return (Hook("dtl_wall", ProgramKind.VISIT, own.join(visits.library()), tuple(points)),)

    def _do_without(self, enabled: Sequence[Enabled], problem: str) -> Sequence[Hook]:
        """A script can still count what begins and ends within the trace."""
        if periodic := [each.probe for each in enabled if each.probe not in (START, END)]:
            raise DtlError(f"{periodic[0].name} cannot fire: {problem}")
        self.context.warn(f"{START.name} and {END.name} will not fire: {problem}")
        return ()


def _entry_code() -> tuple[int, int]:
    """Where interrupts enter the kernel; zeros if it hides its addresses."""
    from dtl.binary.kallsyms import kernel_symbols

    start, end = (kernel_symbols().address_of(f"__entry_text_{side}") for side in ("start", "end"))
    return (start, end) if start and end else (0, 0)


def _route(description: Description) -> Routing:
    """A description of all probes, or of all of profile's, gets none of these."""
    provider, _, _, name, *_ = description
    if provider == "wall" or (provider in _PROVIDERS and period_of(name, _PREFIX)):
        return Routing.SOLE
    if provider in _PROVIDERS and name.startswith(_PREFIX):
        return Routing.SOLE if name in (START.name, END.name) else Routing.SHARED
    return Routing.NONE


DECLARATION = Declaration(("wall",), WallProvider, _route, range(1950, 1960))
