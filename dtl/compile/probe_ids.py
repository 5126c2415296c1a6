"""Probe ids. They are never reused, as records that carry one are decoded long after."""

from __future__ import annotations

import functools

from dtl.providers.base import Description, Probe
from dtl.providers.lifecycle import BEGIN, END, ERROR
from dtl.providers.registry import Providers

EVERYTHING = Description("", "", "", "")
_FIRST_MADE_ON_DEMAND = 2000


class ProbeIds:
    """A probe that `dtl -l` lists has the same id in every run, so that `-i` can name it."""

    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._ids = {BEGIN: 1, END: 2, ERROR: 3}
        self._probes = {number: probe for probe, number in self._ids.items()}
        self._next = _FIRST_MADE_ON_DEMAND

    def id(self, probe: Probe) -> int:
        number = self._ids.get(probe)
        if number is None:
            # A timer can have any rate, so it is not worth loading every provider to number it.
            fixed = not probe.pid and probe.provider != "profile"
            number = self._listed.get(probe) if fixed else None
            if number is None:
                number, self._next = self._next, self._next + 1
            self._ids[probe], self._probes[number] = number, probe
        return number

    def probe(self, number: int) -> Probe:
        return self._probes[number]

    def listing(self) -> list[tuple[int, Probe]]:
        """The probes that exist with no target."""
        return [(number, probe) for probe, number in self._listed.items()]

    @functools.cached_property
    def _listed(self) -> dict[Probe, int]:
        return {probe: n for n, probe in enumerate(self._providers.match(EVERYTHING), 1)}
