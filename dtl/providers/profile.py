"""profile-N: a timer interrupt on every CPU, which samples whatever is running there."""

from __future__ import annotations

from collections.abc import Sequence

from dtl.abi.linkage import Hook, Library, ProgramKind, Sampling, header_unit
from dtl.lang.types import UINTPTR
from dtl.providers.base import Argument, Description, Enabled, Needs, Probe, Provider, described
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.lifecycle import period_of

_PREFIX = "profile-"
_LISTED = [f"{_PREFIX}{rate}" for rate in (97, 199, 499, 997, 1999, 4001, 4999)]
_LONGEST_PERIOD = (1 << 63) - 1


class ProfileProvider(Provider):
    name = "profile"

    def match(self, description: Description) -> Sequence[Probe]:
        names = [description.name] if _period(description.name) else _LISTED
        return described((Probe(self.name, "", "", name) for name in names), description)

    def explain(self, description: Description) -> str:
        if description.name.startswith(_PREFIX) or description.provider == self.name:
            return (
                "a profile probe takes a rate or an interval, as in profile-997 or profile-10ms,"
                " of 200us or more"
            )
        return ""

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        return (Argument(UINTPTR), Argument(UINTPTR))

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        stacks = any(each.needs & Needs.KERNEL_STACK for each in enabled)
        library = Library((header_unit("profile.h"),), (), {"profile_kernel_stacks": stacks})
        timers = (Sampling(_period(e.probe.name), e.id << 32 | e.group) for e in enabled)
        return (Hook("dtl_profile", ProgramKind.SAMPLE, library, tuple(timers)),)


def _period(name: str) -> int:
    """In nanoseconds; 0 if this is not the name of a profile probe."""
    period = period_of(name, _PREFIX)
    return period if period <= _LONGEST_PERIOD else 0


DECLARATION = Declaration(("profile",), ProfileProvider, by_name("profile"), range(1300, 1400))
