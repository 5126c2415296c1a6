"""BEGIN, END, ERROR and tick-N: the probes that dtl fires itself.

A tick comes from a thread of dtl's and not from a timer interrupt, because the kernel silently
skips an interrupt's program while the CPU is inside any other BPF program or map operation.
"""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from dtl.linkage import Hook, Library, Once, Point, ProgramKind, Timer, header_unit
from dtl.options import parse_period
from dtl.providers.base import Description, Enabled, Needs, Probe, Provider

BEGIN, END, ERROR = (Probe("dtrace", "", "", name) for name in ("BEGIN", "END", "ERROR"))

SHORTEST_PERIOD = 200_000  # nanoseconds; DTrace's limit
_TICK = "tick-"
_LISTED_TICKS = [f"{_TICK}{rate}" for rate in (1, 10, 100, 500, 1000, 5000)]
_LIBRARY = Library((header_unit("lifecycle.h"),))


def is_lifecycle_name(name: str) -> bool:
    return name in (BEGIN.name, END.name, ERROR.name) or name.startswith(_TICK)


class LifecycleProvider(Provider):
    name = "dtrace"

    def match(self, description: Description) -> Sequence[Probe]:
        ticks = [description.name] if _period(description.name) else _LISTED_TICKS
        candidates = [BEGIN, END, ERROR, *(Probe("profile", "", "", name) for name in ticks)]
        return [probe for probe in candidates if all(map(_fits, probe[:4], description[:4]))]

    def explain(self, description: Description) -> str:
        if description.name.startswith(_TICK) and not _period(description.name):
            return (
                "a tick takes a rate or an interval, as in tick-10hz or tick-5s, of 200us or more"
            )
        if description.name.upper() in (BEGIN.name, END.name, ERROR.name):
            return f"did you mean {description.name.upper()}?"
        return ""

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        points: list[Point] = []
        for probe, number, group, wanted in enabled:
            if period := _period(probe.name):
                points.append(Timer(period, (number, group, True, wanted)))
            elif probe != ERROR:  # the clause that faults fires it
                points.append(Once(probe == END, (number, group, False, wanted)))
        if not points:
            return ()
        return (Hook("dtl_lifecycle", ProgramKind.DIRECT, _LIBRARY, tuple(points)),)


def _fits(field: str, pattern: str) -> bool:
    return not pattern or fnmatchcase(field, pattern)


def _period(name: str) -> int:
    """A tick's period in nanoseconds, or 0 if this is not the name of one."""
    try:
        period = parse_period(name[len(_TICK) :]) if name.startswith(_TICK) else 0
    except ValueError:
        return 0
    return period if period >= SHORTEST_PERIOD else 0
