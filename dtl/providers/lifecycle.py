"""BEGIN, END, ERROR and tick-N: the probes that dtl fires itself.

A tick comes from a thread of dtl's and not from a timer interrupt, because the kernel silently
skips an interrupt's program while the CPU is inside any other BPF program or map operation.
"""

from __future__ import annotations

from collections.abc import Sequence

from dtl.abi.linkage import Hook, Library, Once, Point, ProgramKind, Timer, header_unit
from dtl.config.options import parse_period
from dtl.providers.base import Description, Enabled, Needs, Probe, Provider, described
from dtl.providers.declaration import Declaration, Routing, fits_any

_NAMES = ("BEGIN", "END", "ERROR")
BEGIN, END, ERROR = (Probe("dtrace", "", "", name) for name in _NAMES)

_SHORTEST_PERIOD = 200_000  # nanoseconds; DTrace's limit
_TICK = "tick-"
_LISTED_TICKS = [f"{_TICK}{rate}" for rate in (1, 10, 100, 500, 1000, 5000)]
_LIBRARY = Library((header_unit("lifecycle.h"),))


class LifecycleProvider(Provider):
    name = "dtrace"

    def match(self, description: Description) -> Sequence[Probe]:
        ticks = [description.name] if period_of(description.name, _TICK) else _LISTED_TICKS
        candidates = [BEGIN, END, ERROR, *(Probe("profile", "", "", name) for name in ticks)]
        return described(candidates, description)

    def explain(self, description: Description) -> str:
        if description.name.startswith(_TICK) and not period_of(description.name, _TICK):
            return (
                "a tick takes a rate or an interval, as in tick-10hz or tick-5s, of 200us or more"
            )
        if description.name.upper() in _NAMES:
            return f"did you mean {description.name.upper()}?"
        return ""

    def refuse(self, probe: Probe, needs: Needs) -> str:
        if needs & (Needs.USER_STACK | Needs.KERNEL_STACK) and probe != ERROR:
            instead = {BEGIN: "wall-start", END: "wall-end"}.get(probe)
            self.context.hint(
                f"{probe.name} runs in dtl, so a stack there is dtl's own; "
                f"{instead or probe.name.replace(_TICK, 'wall-')} fires for each thread of a "
                "target, and 'dtl stacks' prints them all"
            )
        return ""

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        points: list[Point] = []
        for probe, number, group, wanted, *_ in enabled:
            if period := period_of(probe.name, _TICK):
                points.append(Timer(period, (number, group, True, wanted)))
            elif probe != ERROR:  # the clause that faults fires it
                points.append(Once(probe == END, (number, group, False, wanted)))
        if not points:
            return ()
        return (Hook("dtl_lifecycle", ProgramKind.DIRECT, _LIBRARY, tuple(points)),)


def period_of(name: str, prefix: str) -> int:
    """The nanoseconds that a name such as `tick-5s` asks for, or 0 if it is not such a name."""
    try:
        period = parse_period(name.removeprefix(prefix)) if name.startswith(prefix) else 0
    except ValueError:
        return 0
    return period if period >= _SHORTEST_PERIOD else 0


def _route(description: Description) -> Routing:
    name = description.name
    if description.provider == LifecycleProvider.name:
        return Routing.SOLE
    if not description.provider and (name in _NAMES or name.startswith(_TICK)):
        return Routing.SOLE
    return Routing.SHARED if fits_any(DECLARATION.names, description) else Routing.NONE


DECLARATION = Declaration(("dtrace", "profile"), LifecycleProvider, _route, range(1, 10))
