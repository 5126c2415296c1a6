"""The names of probes, as the kernel holds them."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Sequence

from dtl.kernel.control import NAME_BYTES, PROBE_NAMES
from dtl.kernel.maps import Maps
from dtl.model.values import encode
from dtl.providers.base import Probe


class ProbeNames:
    """Gives the kernel the names that `probefunc` and its kin read. Each text is stored once."""

    def __init__(self, maps: Maps) -> None:
        self._maps = maps
        self._texts: dict[str, int] = {}
        self._numbers = itertools.count()

    def publish(self, probes: Iterable[tuple[int, Probe]]) -> None:
        known = len(self._texts)
        rows = {
            struct.pack("I", number): PROBE_NAMES.pack(*map(self._text_id, _fields(probe)))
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
