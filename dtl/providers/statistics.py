"""What vminfo and sysinfo have in common. c/statistics.h is the other half."""

from __future__ import annotations

from collections.abc import Mapping

from dtl.abi.headers import header
from dtl.abi.linkage import PERF_SOFTWARE, Counter, Library, MapKind, MapSpec
from dtl.providers.base import Needs, Probe
from dtl.providers.bio import bio_library
from dtl.providers.fixed import Event, EventProvider, Parameter, Source

MIGRATIONS = Counter("the counter of migrations", PERF_SOFTWARE, 4)
MINOR_FAULTS = Counter("the counter of minor faults", PERF_SOFTWARE, 5)
MAJOR_FAULTS = Counter("the counter of major faults", PERF_SOFTWARE, 6)

_NO_TOTAL = "Linux keeps no running total for it to point to; use sum(arg0)"
_NO_CPU = "Linux has no cpu_t; use cpu or curcpu"
_PARAMETERS = (
    Parameter("uint64_t"),
    Parameter("uint64_t *", unavailable=_NO_TOTAL),
    Parameter("void *", unavailable=_NO_CPU),
)


def statistic(
    name: str,
    *sources: Source,
    values: Mapping[str, Parameter] | None = None,
    functions: tuple[str, ...] = (),
) -> Event:
    return Event(name, sources, _PARAMETERS, values or {}, functions)


class StatisticsProvider(EventProvider):
    def library(self) -> Library:
        steps = header("perf_steps.h")
        rows = steps["STEP_CPUS"] * steps["STEP_COUNTERS"]
        last_counts = MapSpec("perf_steps", MapKind.ARRAY, 4, 8, rows, transient=True)
        return bio_library().join(Library(maps=(last_counts,)))

    def refuse(self, probe: Probe, needs: Needs) -> str:
        for number, parameter in enumerate(_PARAMETERS):
            if parameter.unavailable and needs & Needs.ARG0 << number:
                return f"arg{number} is left out: {parameter.unavailable}"
        return ""
