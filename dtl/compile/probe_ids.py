"""Probe ids. They are never reused, as scripts, outputs and recordings keep them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from dtl.providers.base import Probe
from dtl.providers.registry import Providers, declarations

_FIRST_MADE_ON_DEMAND = 2000  # see Declaration.ids


class ProbeIds:
    """A probe that `dtl -l` lists has the same id in every run, so that `-i` can name it."""

    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._ids: dict[Probe, int] = {}
        self._probes: dict[int, Probe] = {}
        self._next = _FIRST_MADE_ON_DEMAND

    def id(self, probe: Probe) -> int:
        number = self._ids.get(probe)
        if number is None:
            owner = self._providers.owner(probe)
            position = self._providers[owner].position(probe) if owner.ids else None
            if position is None:
                number, self._next = self._next, self._next + 1
            else:
                number = owner.ids[position]
            self._ids[probe], self._probes[number] = number, probe
        return number

    def probe(self, number: int) -> Probe:
        return self._probes[number]

    def of_processes(self, pids: Collection[int]) -> dict[int, Probe]:
        probes = self._probes.items()
        return {id: each for id, each in probes if each.scope.is_user_code and each.pid in pids}

    def forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            del self._ids[self._probes.pop(number)]

    def listing(self) -> list[tuple[int, Probe]]:
        """The probes that exist with no target."""
        return [
            (self.id(probe), probe)
            for declared in sorted(declarations(), key=lambda each: each.ids.start)
            for probe in self._providers.listed(declared)
        ]
