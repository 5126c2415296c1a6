"""Probe ids. They are never reused, as records that carry one are decoded long after."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterable, Sequence

from dtl.kernel.maps import Maps
from dtl.providers.base import Description, Probe
from dtl.providers.lifecycle import BEGIN, END, ERROR
from dtl.providers.registry import Providers
from dtl.runtime.control import NAME_BYTES
from dtl.values import encode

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


class ProbeNames:
    """Gives the kernel the names that `probefunc` and its kin read. Each text is stored once."""

    def __init__(self, maps: Maps) -> None:
        self._maps = maps
        self._texts: dict[str, int] = {}
        self._numbers = itertools.count()

    def publish(self, probes: Iterable[tuple[int, Probe]]) -> None:
        known = len(self._texts)
        rows = {
            struct.pack("I", number): struct.pack("4I", *map(self._text_id, _fields(probe)))
            for number, probe in probes
        }
        texts = {
            struct.pack("I", number): encode(text)[: NAME_BYTES - 1].ljust(NAME_BYTES, b"\0")
            for text, number in list(self._texts.items())[known:]
        }
        self._maps["name_texts"].update_many(texts)
        self._maps["probe_names"].update_many(rows)

    def retract(self, probes: Sequence[tuple[int, Probe]]) -> None:
        """Frees the rows of all of one process's probes. Their providers' names hold its pid."""
        providers = {probe.provider for _, probe in probes} & self._texts.keys()
        texts = [struct.pack("I", self._texts.pop(provider)) for provider in providers]
        self._maps["probe_names"].delete_many([struct.pack("I", number) for number, _ in probes])
        self._maps["name_texts"].delete_many(texts)

    def _text_id(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = next(self._numbers)
        return self._texts[text]


def _fields(probe: Probe) -> tuple[str, ...]:
    return probe.provider, probe.module, probe.function, probe.name
