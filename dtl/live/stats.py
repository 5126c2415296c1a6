"""What a session can say of its own work."""

from __future__ import annotations

from collections.abc import Mapping

from dtl.base.tuples import NamedTuple
from dtl.live.departed import Hits
from dtl.providers.base import Probe


class Stats(NamedTuple):
    probes: int  # that are live
    drops: Mapping[str, int]  # by Drop.kind
    by_probe: Mapping[Probe, Hits]  # with the option `stats`, or in an editable session
    walks: Mapping[str, int]  # with the option `stats`: stack walks, by how they ended

    @property
    def hits(self) -> int:
        return sum(hits.total for hits in self.by_probe.values())
