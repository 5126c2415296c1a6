"""The aggregations as they would stand if nothing ever cleared them, which is what a counter is."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Iterator

from dtl.abi.layout import Shape
from dtl.config.options import Options
from dtl.model.values import Aggregation
from dtl.results.events import Delta, RawEvent
from dtl.results.naming import Namer, Names
from dtl.results.totals import Tidier, Totals, snapshot

_BESIDE_BUCKETS = 2  # series of a histogram's row: +Inf, and the count


class Lifetime:
    """It holds at most `most_series`, shared equally. The rows that came first are kept."""

    def __init__(self, most_series: int) -> None:
        self._most = most_series
        self._totals: dict[Shape, Totals] = {}
        self._namer: Namer | None = None
        self._lock = threading.Lock()
        self.refused: Counter[str] = Counter()  # how often a row was turned away, by aggregation

    def passing(self, events: Iterable[RawEvent], names: Names) -> Iterator[RawEvent]:
        """Takes note of the events, and gives them on."""
        if self._namer is None:
            self._namer = Namer(names)
            self._tidier = Tidier(self._namer)
        for event in events:
            if isinstance(event, Delta):
                with self._lock:
                    self._receive(event, self._namer)
            yield event

    def aggregations(self) -> list[Aggregation]:
        with self._lock:
            return [snapshot([totals], Options())[0] for totals in self._totals.values()]

    def _receive(self, delta: Delta, namer: Namer) -> None:
        self._tidier.tidy(self._totals.values())
        totals = self._totals.setdefault(delta.shape, Totals(delta.shape, namer))
        totals.receive(delta)
        totals.advance()
        each = 1 if delta.shape.scale is None else totals.bucket_span() + _BESIDE_BUCKETS
        if refused := totals.keep_first(self._most // len(self._totals) // each):
            self.refused[delta.shape.name] += refused
