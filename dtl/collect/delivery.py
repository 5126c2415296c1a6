"""Where raw events go: through the consumer to a writer or the caller, or into a recording."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, BinaryIO

from dtl.config.options import Options
from dtl.model.values import Aggregation, Event, Record
from dtl.output.text import TextWriter
from dtl.output.writer import Writer
from dtl.providers.base import Context
from dtl.results.consumer import Consumer
from dtl.results.events import RawEvent
from dtl.symbols.symbolizer import Symbolizer

if TYPE_CHECKING:
    from dtl.recording.writer import Recorder

_CHECKPOINT_INTERVAL = 2.0  # seconds of aggregated data that a killed recording can lack


class Results:
    """Each method returns the events that are left for the caller."""

    def __init__(
        self, options: Options, context: Context, writer: Writer | None, record: BinaryIO | None
    ) -> None:
        self._writer = writer
        self._symbolizer = Symbolizer(context.modules, options, context.warn)
        text = writer if isinstance(writer, TextWriter) else None
        self.consumer = Consumer(options, self._symbolizer, live=True, text=text)
        self._recorder: Recorder | None = None
        self._checkpoint = time.monotonic()
        if record is not None:
            from dtl.recording import writer as recorder

            self._recorder = recorder.Recorder(record, context.modules, options, self._symbolizer)

    def set_options(self, options: Options) -> None:
        self.consumer.options = self._symbolizer.options = options

    def checkpoint_is_due(self) -> bool:
        """Whether a recording should now be fed what the aggregations have gained."""
        if self._recorder is None or time.monotonic() < self._checkpoint + _CHECKPOINT_INTERVAL:
            return False
        self._checkpoint = time.monotonic()
        return True

    def feed(self, raw: Iterable[RawEvent]) -> list[Event]:
        if self._recorder is None:
            return _deliver(self.consumer.feed(raw), self._writer)
        left = list(self._recorder.feed(raw))
        self._recorder.flush()
        return left

    def finish(self) -> list[Event]:
        left = _deliver(self.consumer.finish(), self._writer)
        for output in (self._writer, self._recorder):
            if output:
                output.finish()
        return left

    def close(self) -> None:
        self._symbolizer.close()


def _deliver(events: Iterable[Event], writer: Writer | None) -> list[Event]:
    """Writes them all, and gives back those that belong on standard error too."""
    if writer is None:
        return list(events)
    left: list[Event] = []
    for event in events:
        writer.write(event)
        if not isinstance(event, Record | Aggregation):
            left.append(event)
    writer.flush()
    return left
